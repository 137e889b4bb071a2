//! Where a pattern's wildcards stand.
//!
//! `*.orders.#` and `*.stock.#` share a *layout*: two words at least, of which the second is literal.

use super::split::{EVERY_PLACE, Entry, REACH, Sentence};
use crate::hash::hash_any;
use crate::matching::word::Word;
use std::sync::Arc;

/// A layout with words between two `#` needs a lookup for each place where they could stand.
const SLIDING_COST: usize = 3;

/// One word of a pattern.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) enum Token {
    Literal(Word),
    Star,
    Hash,
}

/// Where a literal word stands: before the first `#`, after the last, or between the two.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    #[default]
    Head,
    Tail,
    Middle,
}

#[derive(Clone)]
pub(super) struct Layout {
    /// Each literal word's place when every `#` takes nothing, and its part. They are ordered by part.
    places: [u8; REACH],
    parts: [Part; REACH],
    /// Where in `places` the head, the tail and the middle end.
    ends: [u8; 3],
    words: u32,
    /// How many more words a key may have: none, or any number.
    most_spare: u32,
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
    /// A pattern's layout and its literal words, unless it is too long or has too many `#`.
    pub(super) fn of(pattern: &[Token]) -> Option<(Self, Vec<Word>)> {
        let hashes = pattern.iter().filter(|&&token| token == Token::Hash).count();
        if hashes > 2 || pattern.len() > REACH {
            return None;
        }
        let (mut literals, mut passed, mut words) = (Vec::with_capacity(pattern.len()), 0, 0);
        for &token in pattern {
            let part = match passed {
                0 => Part::Head,
                _ if passed == hashes => Part::Tail,
                _ => Part::Middle,
            };
            if let Token::Literal(word) = token {
                literals.push((part, words, word));
            }
            passed += usize::from(token == Token::Hash);
            words += u8::from(token != Token::Hash);
        }
        literals.sort_by_key(|&(part, ..)| part);

        let blank = |token| if let Token::Literal(_) = token { Token::Literal(Word::default()) } else { token };
        let outline: Arc<[Token]> = pattern.iter().copied().map(blank).collect();
        let end = |last| literals.partition_point(|&(part, ..)| part <= last) as u8;
        let layout = Self {
            places: std::array::from_fn(|at| literals.get(at).map_or(0, |&(_, place, _)| place)),
            parts: std::array::from_fn(|at| literals.get(at).map_or(Part::Head, |&(part, ..)| part)),
            ends: [Part::Head, Part::Tail, Part::Middle].map(end),
            words: words.into(),
            most_spare: if hashes > 0 { u32::MAX / 2 } else { 0 },
            fingerprint: hash_any(&outline) | 1,
            outline,
        };
        Some((layout, literals.into_iter().map(|(.., word)| word).collect()))
    }

    /// The inverse of [`of`](Self::of).
    pub(super) fn pattern(&self, literals: &[Word]) -> Vec<Token> {
        let mut literals = literals.to_vec();
        literals[self.head().len()..].rotate_right(self.middle().len());
        let mut literals = literals.into_iter().map(Token::Literal);
        let fill = |&token| if let Token::Literal(_) = token { literals.next() } else { Some(token) };
        self.outline.iter().filter_map(fill).collect()
    }

    #[inline(always)]
    pub(super) fn head(&self) -> &[u8] {
        &self.places[..self.ends[0].into()]
    }

    #[inline(always)]
    pub(super) fn tail(&self) -> &[u8] {
        &self.places[self.ends[0].into()..self.ends[1].into()]
    }

    #[inline(always)]
    pub(super) fn middle(&self) -> &[u8] {
        &self.places[self.ends[1].into()..self.ends[2].into()]
    }

    /// Whether no literal word follows a `#`.
    #[inline(always)]
    pub(super) fn is_all_head(&self) -> bool {
        self.ends[0] == self.ends[2]
    }

    /// How many lookups it is reckoned to cost a message.
    pub(super) fn cost(&self) -> usize {
        if self.middle().is_empty() { 1 } else { SLIDING_COST }
    }

    /// A bit for each place of a key that it may read.
    pub(super) fn places_read(&self) -> u64 {
        if self.is_all_head() { self.head().iter().fold(0, |bits, place| bits | 1 << place) } else { EVERY_PLACE }
    }

    /// How many words of a key are left for the `#`. It wraps around if the key is too short.
    #[inline(always)]
    pub(super) fn spare(&self, sentence: Sentence) -> u32 {
        u32::from(sentence.count).wrapping_sub(self.words)
    }

    /// Whether a key has a number of words that can match.
    #[inline(always)]
    pub(super) fn fits(&self, sentence: Sentence) -> bool {
        self.spare(sentence) <= self.most_spare
    }

    /// Whether a key that [fits](Self::fits) has these literal words, if the first `#` takes `slide` words.
    #[inline(always)]
    pub(super) fn confirms(&self, literals: &[Word], sentence: Sentence, slide: u32, words: &[Entry]) -> bool {
        let Some(last) = literals.len().checked_sub(1) else { return true };
        let starts = [0, self.spare(sentence), slide].map(|shift| sentence.first + shift);
        let differs = |at: usize| {
            let place = starts[self.parts[at % REACH] as usize] + u32::from(self.places[at % REACH]);
            let (word, literal) = (words[place as usize].word, literals[at]);
            (word.low ^ literal.low) | (word.high ^ literal.high)
        };
        // Most patterns have up to three literals. Comparing one twice is cheaper than mispredicting how many.
        let difference = differs(0) | differs(last.min(1)) | differs(last);
        (2..last).fold(difference, |difference, at| difference | differs(at)) == 0
    }
}
