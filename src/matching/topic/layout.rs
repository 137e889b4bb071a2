//! A pattern's *layout*: where its wildcards and its literal words stand, whatever those words are.
//!
//! `*.orders.#` and `*.stock.#` share a layout: at least two words, of which the second is literal. A layout tells
//! which words of a key to read and how many words the key must have, so a pattern is fully described by its layout and
//! its literal words. A word's *place* is its index in the key, counted from zero.

use super::split::{EVERY_PLACE, KeySpan, MAX_LAYOUT_WORDS, layout_window};
use crate::hash::hash_any;
use crate::matching::word::Word;
use arrayvec::ArrayVec;
use std::sync::Arc;

/// A layout with words between two `#` needs a lookup for each place where those words could stand, which is about
/// three in a key of everyday length.
const SLIDING_COST: usize = 3;

/// One word of a pattern.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) enum Token {
    Literal(Word),
    Star,
    Hash,
}

/// How many words a key must have.
#[derive(Clone, Copy)]
pub(super) struct Length {
    least: u32,
    /// How many more words the key may have: none, or any number.
    most_spare: u32,
}

impl Length {
    /// How many words of a key are left for the `#`. The count wraps around if the key is too short.
    #[inline(always)]
    pub(super) fn spare(self, span: KeySpan) -> u32 {
        u32::from(span.count).wrapping_sub(self.least)
    }

    #[inline(always)]
    pub(super) fn fits(self, span: KeySpan) -> bool {
        self.spare(span) <= self.most_spare
    }
}

/// The places of some of a pattern's literal words in the shortest key that matches, where each `#` stands for no word.
type Places = ArrayVec<u8, MAX_LAYOUT_WORDS>;

#[derive(Clone)]
pub(super) struct Layout {
    /// `head` has the places of the literal words before the first `#`, `tail` those after the last `#`, and `middle`
    /// those between two `#`. A pattern's literal words are stored in that order: head, tail, middle.
    pub(super) head: Places,
    pub(super) tail: Places,
    pub(super) middle: Places,
    pub(super) length: Length,
    /// The pattern with its literal words left blank.
    outline: Arc<[Token]>,
    /// A hash of the outline that is never zero.
    pub(super) fingerprint: u64,
}

impl PartialEq for Layout {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint && self.outline == other.outline
    }
}

impl Layout {
    /// A pattern's layout and its literal words, unless the pattern is too long or has too many `#`.
    pub(super) fn of(pattern: &[Token]) -> Option<(Self, Vec<Word>)> {
        let hashes = pattern.iter().filter(|&&token| token == Token::Hash).count();
        if hashes > 2 || pattern.len() > MAX_LAYOUT_WORDS {
            return None;
        }
        let (mut head, mut tail, mut middle) = (Places::new(), Places::new(), Places::new());
        let (mut literals, mut passed, mut words) = (Vec::with_capacity(pattern.len()), 0, 0);
        for &token in pattern {
            if let Token::Literal(word) = token {
                let places = match passed {
                    0 => &mut head,
                    _ if passed == hashes => &mut tail,
                    _ => &mut middle,
                };
                places.push(words);
                literals.push(word);
            }
            passed += usize::from(token == Token::Hash);
            words += u8::from(token != Token::Hash);
        }
        literals[head.len()..].rotate_left(middle.len());

        let length = Length { least: words.into(), most_spare: if hashes > 0 { u32::MAX / 2 } else { 0 } };
        let blank = |token| if let Token::Literal(_) = token { Token::Literal(Word::NONE) } else { token };
        let outline: Arc<[Token]> = pattern.iter().copied().map(blank).collect();
        Some((Self { head, tail, middle, length, fingerprint: hash_any(&outline) | 1, outline }, literals))
    }

    /// The inverse of [`of`](Self::of).
    pub(super) fn pattern(&self, literals: &[Word]) -> Vec<Token> {
        let mut literals = literals.to_vec();
        literals[self.head.len()..].rotate_right(self.middle.len());
        let mut literals = literals.into_iter().map(Token::Literal);
        let fill = |&token| if let Token::Literal(_) = token { literals.next() } else { Some(token) };
        self.outline.iter().filter_map(fill).collect()
    }

    /// Whether no literal word follows a `#`.
    #[inline(always)]
    pub(super) fn is_all_head(&self) -> bool {
        self.tail.len() | self.middle.len() == 0
    }

    /// How many lookups this layout is estimated to cost a message.
    pub(super) fn cost(&self) -> usize {
        if self.middle.is_empty() { 1 } else { SLIDING_COST }
    }

    /// A bit for each place of a key that this layout may read.
    pub(super) fn places_read(&self) -> u64 {
        if self.is_all_head() { self.head.iter().fold(0, |bits, place| bits | 1 << place) } else { EVERY_PLACE }
    }

    /// Whether a key of a fitting length has these literal words, if the first `#` takes `slide` words.
    #[inline(always)]
    pub(super) fn confirms(&self, mut literals: &[Word], span: KeySpan, slide: u32, words: &[Word]) -> bool {
        let mut has_next = |places: &[u8], shift: u32| {
            let (words, expected) = (layout_window(words, span.first + shift), literals.split_off(..places.len()));
            let is_there = |(&place, literal): (&u8, &Word)| words[usize::from(place) % MAX_LAYOUT_WORDS] == *literal;
            expected.is_some_and(|expected| places.iter().zip(expected).all(is_there))
        };
        has_next(&self.head, 0)
            && (self.is_all_head() || (has_next(&self.tail, self.length.spare(span)) && has_next(&self.middle, slide)))
    }
}
