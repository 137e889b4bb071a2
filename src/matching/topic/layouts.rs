//! Topic patterns that are matched with one lookup for all that share a [`Layout`].
//!
//! A key's words at a layout's literal places are hashed and looked up, however many patterns have that layout. The
//! lookups do not depend on each other as the steps through a trie do. But every layout costs one, so only so many
//! are admitted here, which for most exchanges is all of them.

use super::filter::{Filter, may_contain};
use super::layout::{Layout, Token};
use super::split::{Entry, REACH, Sentence, Words};
use crate::buffer::{Appender, Buffer};
use crate::cpu::{each_line, prefetch};
use crate::hash::Seed;
use crate::matching::Hit;
use crate::matching::targets::{Change, Target};
use crate::matching::word::Word;
use crate::persistent::{Slot, Table};
use std::sync::Arc;

/// The most lookups that the layouts may cost a message. A search of the trie costs about as much.
pub(super) const MAX_COST: usize = 32;
/// These bits of a pattern's key are its layout's number, so that equal keys always mean the same layout. The
/// filter reads none of them.
const NUMBER_SHIFT: u32 = 16;
const NUMBER_BITS: u64 = (MAX_COST as u64 - 1) << NUMBER_SHIFT;

#[derive(Clone)]
struct Admitted {
    layout: Layout,
    patterns: usize,
}

#[derive(Clone)]
struct Pattern {
    /// The mixed hashes of the literal words, and the layout's number.
    key: u64,
    literals: Option<Arc<[Word]>>,
    target: Target,
}

impl Slot for Pattern {
    fn vacant() -> Self {
        Self { key: 0, literals: None, target: Target::default() }
    }

    fn hash(&self, seed: &Seed) -> u64 {
        seed.finish(self.key)
    }
}

/// One way to lay a layout over a key.
#[derive(Clone, Copy, Default)]
pub(super) struct Attempt {
    key: u64,
    message: u8,
    /// How many words the first `#` takes.
    slide: u16,
}

#[derive(Clone, Default)]
pub(super) struct Layouts {
    /// By number. One without patterns is a vacancy.
    admitted: Arc<[Admitted]>,
    patterns: Table<Pattern>,
    filter: Filter,
    cost: usize,
    /// How many layouts have words between two `#`.
    sliding: usize,
    places_read: u64,
}

#[inline(always)]
fn mix(hash: u64, word_hash: u64) -> u64 {
    hash.rotate_left(23) ^ word_hash
}

#[inline(always)]
fn mix_in(hash: u64, places: &[u8], words: &[Entry; REACH]) -> u64 {
    places.iter().fold(hash, |hash, &place| mix(hash, words[usize::from(place) % REACH].hash))
}

/// Where the mixing starts, so that the same words in two layouts do not meet in the filter.
#[inline(always)]
fn start(layout: &Layout) -> u64 {
    layout.fingerprint
}

#[inline(always)]
fn key(mixed: u64, number: usize) -> u64 {
    mixed & !NUMBER_BITS | (number as u64) << NUMBER_SHIFT
}

#[inline(always)]
fn number_in(key: u64) -> usize {
    ((key & NUMBER_BITS) >> NUMBER_SHIFT) as usize
}

impl Layouts {
    pub(super) fn len(&self) -> usize {
        self.patterns.len()
    }

    pub(super) fn cost(&self) -> usize {
        self.cost
    }

    #[inline(always)]
    pub(super) fn seed(&self) -> &Seed {
        self.patterns.seed()
    }

    /// A bit for each place of a key that a layout reads.
    #[inline(always)]
    pub(super) fn places_read(&self) -> u64 {
        self.places_read
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Layout> {
        self.admitted.iter().filter(|admitted| admitted.patterns > 0).map(|admitted| &admitted.layout)
    }

    pub(super) fn has(&self, layout: &Layout) -> bool {
        self.iter().any(|admitted| admitted == layout)
    }

    pub(super) fn has_room_for(&self, layout: &Layout) -> bool {
        self.cost + layout.cost() <= MAX_COST
    }

    pub(super) fn for_each(&self, mut visit: impl FnMut(&Layout, &[Token], Target)) {
        self.patterns.for_each(|pattern| {
            let layout = &self.admitted[number_in(pattern.key)].layout;
            visit(layout, &layout.pattern(pattern.literals.as_deref().unwrap_or_default()), pattern.target);
        });
    }

    /// The key that a pattern has or would get, and the pattern that has that key.
    fn locate(&self, layout: &Layout, literals: &[Word]) -> (u64, Option<&Pattern>) {
        let is_it = |admitted: &Admitted| admitted.patterns > 0 && admitted.layout == *layout;
        let vacancy = || self.admitted.iter().take_while(|admitted| admitted.patterns > 0).count();
        let number = self.admitted.iter().position(is_it).unwrap_or_else(vacancy);
        let key = key(literals.iter().fold(start(layout), |hash, word| mix(hash, word.half_hash(self.seed()))), number);
        (key, self.patterns.find(self.seed().finish(key), |pattern| pattern.has(key)))
    }

    /// Whether another pattern has this one's key. A lookup finds one pattern only, so this one must go elsewhere.
    pub(super) fn would_collide(&self, layout: &Layout, literals: &[Word]) -> bool {
        self.locate(layout, literals).1.is_some_and(|other| other.literals.as_deref() != Some(literals))
    }

    /// Replaces what a pattern leads to. Its layout must be here or have room, and it must not collide.
    pub(super) fn update(
        &mut self,
        layout: Layout,
        literals: Vec<Word>,
        apply: impl FnOnce(Option<Target>) -> Option<Target>,
    ) {
        let (key, before) = self.locate(&layout, &literals);
        let before = before.map(|pattern| pattern.target);
        let after = apply(before);
        let entry = after.map(|target| Pattern { key, literals: Some(literals.into()), target });
        self.patterns.set(self.seed().finish(key), |pattern| pattern.has(key), entry);
        let Some(change) = Change::between(before, after) else { return };

        if change == Change::Add {
            self.filter.insert(key);
        }
        if self.filter.is_worn_out(self.len()) {
            self.filter = Filter::of(self.len(), |insert| self.patterns.for_each(|pattern| insert(pattern.key)));
        }
        self.count(change, number_in(key), layout);
    }

    /// Counts a pattern more or less of a layout, which comes with its first and goes with its last.
    fn count(&mut self, change: Change, number: usize, layout: Layout) {
        let mut patterns = self.admitted.get(number).map_or(0, |admitted| admitted.patterns);
        let is_new = patterns == 0;
        change.tally(&mut patterns);
        if !is_new && patterns > 0 {
            Arc::make_mut(&mut self.admitted)[number].patterns = patterns;
            return;
        }
        let mut all = self.admitted.to_vec();
        all.splice(number..all.len().min(number + 1), [Admitted { layout, patterns }]);
        while all.pop_if(|admitted| admitted.patterns == 0).is_some() {}
        self.admitted = all.into();
        self.cost = self.iter().map(Layout::cost).sum();
        self.sliding = self.iter().filter(|layout| !layout.middle().is_empty()).count();
        self.places_read = self.iter().fold(0, |places, layout| places | layout.places_read());
    }

    #[inline(always)]
    pub(super) fn find(
        &self,
        sentences: &[Sentence],
        words: &Words,
        attempts: &mut Buffer<Attempt>,
        hits: &mut Buffer<Hit>,
    ) {
        attempts.clear();
        self.attempt(sentences, words, attempts);
        let (mut hits, admitted, words) = (hits.append(attempts.len()), &*self.admitted, words.all());
        self.patterns.filter(
            attempts,
            |attempt| self.seed().finish(attempt.key),
            |attempt, pattern| attempt.key == pattern.key,
            |pattern| pattern.literals.iter().for_each(|words| each_line(words.as_ptr().cast(), 128, prefetch)),
            #[inline(always)]
            |attempt, pattern| {
                let Some(literals) = pattern.literals.as_deref() else { return };
                let (layout, sentence) =
                    (&admitted[number_in(attempt.key)].layout, sentences[usize::from(attempt.message)]);
                // Equal hashes prove nothing, so the words themselves are compared.
                if layout.confirms(literals, sentence, attempt.slide.into(), words) {
                    hits.push_if(true, sentence.hit(pattern.target));
                }
            },
        );
    }

    /// Lays every layout over every key, and keeps the attempts that pass the filter.
    #[inline(always)]
    fn attempt(&self, sentences: &[Sentence], words: &Words, attempts: &mut Buffer<Attempt>) {
        // A sliding layout makes up to one attempt for each word, and any other a single one.
        let most = |sentence: &Sentence| self.admitted.len() + self.sliding * usize::from(sentence.count);
        let mut attempts = attempts.append(sentences.iter().map(most).sum());
        for (number, Admitted { layout, patterns }) in self.admitted.iter().enumerate() {
            let mut pass =
                Pass { layout, number, sentences, words, filter: self.filter.words(), attempts: &mut attempts };
            // The usual layouts get a loop with no branch in it.
            match *layout.head() {
                _ if *patterns == 0 => {}
                _ if !layout.is_all_head() => pass.over_any(),
                [a] => pass.over_head(&[a]),
                [a, b] => pass.over_head(&[a, b]),
                [a, b, c] => pass.over_head(&[a, b, c]),
                [a, b, c, d] => pass.over_head(&[a, b, c, d]),
                ref head => pass.over_head(head),
            }
        }
    }
}

impl Pattern {
    fn has(&self, key: u64) -> bool {
        self.key == key && self.literals.is_some()
    }
}

/// One layout's pass over the keys.
struct Pass<'a, 'b> {
    layout: &'a Layout,
    number: usize,
    sentences: &'a [Sentence],
    words: &'a Words,
    filter: &'a [u64],
    attempts: &'a mut Appender<'b, Attempt>,
}

impl Pass<'_, '_> {
    #[inline(always)]
    fn offer(&mut self, fits: bool, mixed: u64, message: u8, slide: u32) {
        let attempt = Attempt { key: key(mixed, self.number), message, slide: slide as u16 };
        self.attempts.push_if(fits & may_contain(self.filter, mixed), attempt);
    }

    #[inline(always)]
    fn over_head(&mut self, head: &[u8]) {
        for &sentence in self.sentences {
            let mixed = mix_in(start(self.layout), head, self.words.from(sentence.first));
            self.offer(self.layout.fits(sentence), mixed, sentence.message, 0);
        }
    }

    #[inline(always)]
    fn over_any(&mut self) {
        let (layout, words) = (self.layout, self.words);
        let (head, tail, middle) = (layout.head(), layout.tail(), layout.middle());
        for &sentence in self.sentences.iter().filter(|&&sentence| layout.fits(sentence)) {
            let (Sentence { first, message, .. }, spare) = (sentence, layout.spare(sentence));
            let ends = mix_in(mix_in(start(layout), head, words.from(first)), tail, words.from(first + spare));
            match *middle {
                [] => self.offer(true, ends, message, 0),
                [place] => {
                    let places = &words.all()[first as usize + usize::from(place)..][..=spare as usize];
                    (0..).zip(places).for_each(|(slide, word)| self.offer(true, mix(ends, word.hash), message, slide));
                }
                _ => {
                    for slide in 0..spare + 1 {
                        self.offer(true, mix_in(ends, middle, words.from(first + slide)), message, slide);
                    }
                }
            }
        }
    }
}
