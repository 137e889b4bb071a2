//! Topic patterns that are matched with one lookup for all that have their wildcards in the same places.
//!
//! `*.orders.#` and `*.stock.#` share a *layout*: two words at least, of which the second is literal. A key's words
//! at a layout's literal places are hashed and looked up, however many patterns have that layout. The lookups do not
//! depend on each other as the steps through a trie do. But every layout costs one, so only the first few are
//! admitted here, which for most exchanges is all of them.

use super::split::{REACH, Sentence, Words};
use crate::buffer::Buffer;
use crate::cpu::{each_line, prefetch};
use crate::hash::Seed;
use crate::matching::Hit;
use crate::matching::targets::Target;
use crate::matching::word::Word;
use crate::persistent::{Slot, Table};
use arrayvec::ArrayVec;
use std::sync::Arc;

/// The most lookups that the layouts may cost a message. A search of the trie costs about as much.
const MAX_COST: usize = 16;
/// A layout with words between two `#` needs a lookup for each place where they could stand.
const SLIDING_COST: usize = 3;
/// If the layouts run out with no more patterns than this, most later ones would not fit either.
const SCATTERED_PATTERNS: usize = 3 * MAX_COST;
/// How many attempts are looked up before their words are compared.
const CANDIDATES: usize = 128;

/// One word of a pattern.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Token {
    Literal(Word),
    Star,
    Hash,
}

/// Where a pattern's literal words stand when each `#` takes nothing.
#[derive(Clone, Default, PartialEq)]
struct Layout {
    /// Before the first `#`, between the two, and after the last.
    head: ArrayVec<u8, REACH>,
    middle: ArrayVec<u8, REACH>,
    tail: ArrayVec<u8, REACH>,
    words: usize,
    /// How many more words a key may have: none, or any number.
    most_spare: usize,
    /// The pattern with its literal words left blank.
    outline: Box<[Token]>,
}

impl Layout {
    /// A pattern's layout and its literal words (head, tail, middle), unless it is too long or has too many `#`.
    fn of(pattern: &[Token]) -> Option<(Self, Vec<Word>)> {
        let hashes = pattern.iter().filter(|&&token| token == Token::Hash).count();
        if hashes > 2 || pattern.len() > REACH {
            return None;
        }
        let mut layout = Self { most_spare: if hashes > 0 { usize::MAX / 2 } else { 0 }, ..Self::default() };
        let (mut literals, mut passed) = (Vec::new(), 0);
        for &token in pattern {
            if let Token::Literal(word) = token {
                let places = match passed {
                    0 => &mut layout.head,
                    _ if passed == hashes => &mut layout.tail,
                    _ => &mut layout.middle,
                };
                places.push(layout.words as u8);
                literals.push(word);
            }
            passed += usize::from(token == Token::Hash);
            layout.words += usize::from(token != Token::Hash);
        }
        let blank = |token| if let Token::Literal(_) = token { Token::Literal(Word::default()) } else { token };
        layout.outline = pattern.iter().copied().map(blank).collect();
        literals[layout.head.len()..].rotate_left(layout.middle.len());
        Some((layout, literals))
    }

    /// The inverse of [`of`](Self::of).
    fn pattern(&self, literals: &[Word]) -> Vec<Token> {
        let mut literals = literals.to_vec();
        literals[self.head.len()..].rotate_right(self.middle.len());
        let mut literals = literals.into_iter().map(Token::Literal);
        self.outline
            .iter()
            .filter_map(|&token| if let Token::Literal(_) = token { literals.next() } else { Some(token) })
            .collect()
    }

    /// How many words of a key are left for the `#`. It wraps around if the key is too short.
    #[inline(always)]
    fn spare(&self, sentence: Sentence) -> usize {
        usize::from(sentence.count).wrapping_sub(self.words)
    }

    fn cost(&self) -> usize {
        if self.middle.is_empty() { 1 } else { SLIDING_COST }
    }
}

#[derive(Clone)]
struct Admitted {
    layout: Layout,
    /// Below [`MAX_COST`]. It is part of every hash, so equal hashes always mean the same layout.
    id: u64,
    patterns: usize,
}

#[derive(Clone)]
struct Pattern {
    hash: u64,
    /// The literal words.
    words: Option<Arc<[Word]>>,
    target: Target,
}

impl Slot for Pattern {
    fn vacant() -> Self {
        Self { hash: 0, words: None, target: Target::default() }
    }

    fn hash(&self, _: &Seed) -> u64 {
        self.hash
    }
}

/// One way to lay a layout over a key.
#[derive(Clone, Copy, Default)]
pub(crate) struct Attempt {
    hash: u64,
    /// A byte each for the numbers of the sentence and the layout, then how many words the first `#` takes.
    what: usize,
}

const LAYOUT_SHIFT: u32 = 8;
const SLIDE_SHIFT: u32 = 16;

#[derive(Clone, Default)]
pub(super) struct Layouts {
    admitted: Arc<Vec<Admitted>>,
    patterns: Table<Pattern>,
    /// The patterns have turned out to share no layouts, so none is admitted.
    is_closed: bool,
}

#[inline(always)]
fn mix(hash: u64, word_hash: u64) -> u64 {
    hash.rotate_left(23) ^ word_hash
}

/// Bits of a hash that hardly affect its place in a table.
const ID_SHIFT: u32 = 16;
const ID_BITS: u64 = (MAX_COST.next_power_of_two() as u64 - 1) << ID_SHIFT;

#[inline(always)]
fn finish(mixed: u64, id: u64, seed: &Seed) -> u64 {
    seed.finish(mixed) & !ID_BITS | id << ID_SHIFT
}

impl Layouts {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    #[inline]
    pub(super) fn seed(&self) -> &Seed {
        self.patterns.seed()
    }

    /// Hands over every pattern if the layouts have stopped paying for their lookups.
    pub(super) fn evict_if_closed(&mut self, mut adopt: impl FnMut(&[Token], Target)) {
        if !self.is_closed {
            return;
        }
        let admitted = std::mem::take(&mut self.admitted);
        std::mem::take(&mut self.patterns).for_each(|pattern| {
            let literals = pattern.words.as_deref().unwrap_or_default();
            let is_owner = |admitted: &&Admitted| admitted.id << ID_SHIFT == pattern.hash & ID_BITS;
            let owner = admitted.iter().find(is_owner).expect("a pattern has its layout");
            adopt(&owner.layout.pattern(literals), pattern.target);
        });
    }

    pub(super) fn reopen(&mut self) {
        self.is_closed = false;
    }

    /// Replaces what a pattern leads to. Hands `change` back if the pattern is not here and cannot be.
    pub(super) fn update<F: FnOnce(Option<Target>) -> Option<Target>>(
        &mut self,
        pattern: &[Token],
        change: F,
    ) -> Result<(), F> {
        let Some((layout, literals)) = Layout::of(pattern) else { return Err(change) };
        let known = self.admitted.iter().position(|admitted| admitted.layout == layout);
        let cost: usize = self.admitted.iter().map(|admitted| admitted.layout.cost()).sum();
        if known.is_none() && (self.is_closed || cost + layout.cost() > MAX_COST) {
            self.is_closed |= self.patterns.len() <= SCATTERED_PATTERNS;
            return Err(change);
        }
        let seed = self.patterns.seed();
        let is_free = |id: &u64| self.admitted.iter().all(|admitted| admitted.id != *id);
        let id = known.map(|at| self.admitted[at].id).or_else(|| (0..).find(is_free)).expect("some id is free");
        let hash = finish(literals.iter().fold(id, |hash, word| mix(hash, word.hash(seed))), id, seed);
        let words: Arc<[Word]> = literals.into();
        let before = self.patterns.find(hash, |other| other.hash == hash);
        if before.is_some_and(|other| other.words.as_ref() != Some(&words)) {
            return Err(change);
        }
        let before = before.map(|pattern| pattern.target);
        let after = change(before);
        let entry = after.map(|target| Pattern { hash, words: Some(words), target });
        self.patterns.set(hash, |other| other.hash == hash, entry);

        let admitted = Arc::make_mut(&mut self.admitted);
        let at = known.unwrap_or_else(|| {
            admitted.push(Admitted { layout, id, patterns: 0 });
            admitted.len() - 1
        });
        admitted[at].patterns = admitted[at].patterns + usize::from(after.is_some()) - usize::from(before.is_some());
        admitted.retain(|admitted| admitted.patterns > 0);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn find(&self, words: &Words, attempts: &mut Buffer<Attempt>, hits: &mut Buffer<Hit>) {
        if let [sentence] = *words.sentences {
            return self.find_one(sentence, words, hits);
        }
        attempts.clear();
        for (number, admitted) in self.admitted.iter().enumerate() {
            admitted.attempt_all(number << LAYOUT_SHIFT, words, self.seed(), attempts);
        }
        attempts.chunks(CANDIDATES).for_each(|attempts| self.look_up(attempts, words, hits));
    }

    #[inline(always)]
    fn find_one(&self, sentence: Sentence, words: &Words, hits: &mut Buffer<Hit>) {
        for admitted in self.admitted.iter() {
            admitted.for_each_hash(sentence, words, self.seed(), |hash, slide| {
                if let Some(pattern) = self.patterns.find(hash, |pattern| pattern.hash == hash) {
                    hits.append(1).push_if(admitted.confirms(pattern, sentence, slide, words), pattern.hit(sentence));
                }
            });
        }
    }

    #[inline(never)]
    fn look_up(&self, attempts: &[Attempt], words: &Words, hits: &mut Buffer<Hit>) {
        let (mut hits, sentences) = (hits.append(attempts.len()), &*words.sentences);
        self.patterns.filter::<_, CANDIDATES>(
            attempts,
            |attempt| attempt.hash,
            |attempt, pattern| attempt.hash == pattern.hash,
            |pattern| pattern.words.iter().for_each(|words| each_line(words.as_ptr().cast(), 128, prefetch)),
            #[inline(always)]
            |&Attempt { what, .. }, pattern| {
                let (sentence, admitted) = (sentences[what % 256], &self.admitted[(what >> LAYOUT_SHIFT) % 256]);
                hits.push_if(admitted.confirms(pattern, sentence, what >> SLIDE_SHIFT, words), pattern.hit(sentence));
            },
        );
    }
}

impl Pattern {
    #[inline(always)]
    fn hit(&self, sentence: Sentence) -> Hit {
        Hit { target: self.target, message: sentence.message }
    }
}

/// The words that a layout can reach from one start.
#[inline(always)]
fn reach(words: &Words, start: usize) -> &[(Word, u64); REACH] {
    words.all[start..].first_chunk().expect("the words are padded")
}

#[inline(always)]
fn mix_in(hash: u64, places: &[u8], words: &[(Word, u64); REACH]) -> u64 {
    places.iter().fold(hash, |hash, &place| mix(hash, words[usize::from(place) % REACH].1))
}

impl Admitted {
    /// Passes on the hash of each way to lay this layout over a key, and how many words the first `#` then takes.
    #[inline(always)]
    fn for_each_hash(&self, sentence: Sentence, words: &Words, seed: &Seed, mut visit: impl FnMut(u64, usize)) {
        let Layout { head, middle, tail, .. } = &self.layout;
        let (first, spare) = (sentence.first as usize, self.layout.spare(sentence));
        if spare > self.layout.most_spare {
            return;
        }
        let mut ends = mix_in(self.id, head, reach(words, first));
        if !tail.is_empty() {
            ends = mix_in(ends, tail, reach(words, first + spare));
        }
        if middle.is_empty() {
            return visit(finish(ends, self.id, seed), 0);
        }
        (0..spare + 1)
            .for_each(|slide| visit(finish(mix_in(ends, middle, reach(words, first + slide)), self.id, seed), slide));
    }

    #[inline(never)]
    fn attempt_all(&self, what: usize, words: &Words, seed: &Seed, attempts: &mut Buffer<Attempt>) {
        let Layout { head, middle, tail, .. } = &self.layout;
        match (&head[..], middle.len() + tail.len()) {
            (&[a], 0) => self.attempt_head([a], what, words, seed, attempts),
            (&[a, b], 0) => self.attempt_head([a, b], what, words, seed, attempts),
            (&[a, b, c], 0) => self.attempt_head([a, b, c], what, words, seed, attempts),
            (&[a, b, c, d], 0) => self.attempt_head([a, b, c, d], what, words, seed, attempts),
            (head, 0) => self.attempt_head(head, what, words, seed, attempts),
            _ => {
                let mut attempts =
                    attempts.append(words.sentences.iter().map(|sentence| usize::from(sentence.count)).sum());
                for (what, &sentence) in (what..).zip(words.sentences.iter()) {
                    self.for_each_hash(sentence, words, seed, |hash, slide| {
                        attempts.push_if(true, Attempt { hash, what: what | slide << SLIDE_SHIFT });
                    });
                }
            }
        }
    }

    /// The usual case, with no literal word after a `#`, as a loop with no branch in it.
    #[inline(always)]
    fn attempt_head(
        &self,
        head: impl AsRef<[u8]>,
        what: usize,
        words: &Words,
        seed: &Seed,
        attempts: &mut Buffer<Attempt>,
    ) {
        let mut attempts = attempts.append(words.sentences.len());
        for (what, &sentence) in (what..).zip(words.sentences.iter()) {
            let hash = finish(mix_in(self.id, head.as_ref(), reach(words, sentence.first as usize)), self.id, seed);
            attempts.push_if(self.layout.spare(sentence) <= self.layout.most_spare, Attempt { hash, what });
        }
    }

    /// Compares the words themselves, since equal hashes prove nothing.
    #[inline(always)]
    fn confirms(&self, pattern: &Pattern, sentence: Sentence, slide: usize, words: &Words) -> bool {
        let Some(mut stored) = pattern.words.as_deref() else { return false };
        let mut difference = 0;
        let Layout { head, middle, tail, .. } = &self.layout;
        let mut compare = |places: &[u8], shift: usize| {
            let words = reach(words, sentence.first as usize + shift);
            for (&place, expected) in places.iter().zip(stored) {
                let (word, _) = &words[usize::from(place) % REACH];
                difference |= (word.low ^ expected.low) | (word.high ^ expected.high);
            }
            stored = stored.get(places.len()..).unwrap_or_default();
        };
        compare(head, 0);
        if middle.len() + tail.len() > 0 {
            compare(tail, self.layout.spare(sentence));
            compare(middle, slide);
        }
        difference == 0
    }
}
