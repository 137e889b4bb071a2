//! The first index of topic patterns, in which all patterns that share a [`Layout`] cost one lookup together.
//!
//! A pattern is stored in a hash table under the hash of its literal words. To match a key, the key's words at each
//! layout's literal places are hashed and looked up. Unlike the steps through a trie, these lookups do not wait for
//! each other. But every layout costs every message a lookup, so only a limited number of layouts is admitted. Most
//! exchanges need no more.

use super::attempts::{Attempt, Plan, hash_of};
use super::filter::Filter;
use super::layout::{Layout, Token};
use super::split::{KeySpan, Words};
use crate::buffer::Buffer;
use crate::cpu::{each_line, prefetch};
use crate::hash::Seed;
use crate::matching::hit::Hit;
use crate::matching::targets::{Change, Target};
use crate::matching::word::Word;
use crate::persistent::{Slot, Table};
use std::sync::Arc;

/// The most lookups that the layouts may cost a message. Matching by prefixes costs about as much.
pub(super) const MAX_COST: usize = 32;
/// A pattern's *table key* is the hash of its literal words, with these bits replaced by its layout's number. Equal
/// table keys therefore always mean the same layout. The Bloom filter reads none of these bits.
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

#[derive(Clone, Default)]
pub(super) struct Layouts {
    /// The layouts, by number. A layout without patterns marks a number that is free.
    admitted: Arc<[Admitted]>,
    patterns: Table<Pattern>,
    filter: Filter,
    cost: usize,
    plan: Arc<Plan>,
    places_read: u64,
}

#[inline(always)]
fn key(hash: u64, number: usize) -> u64 {
    hash & !NUMBER_BITS | (number as u64) << NUMBER_SHIFT
}

#[inline(always)]
fn number_in(key: u64) -> usize {
    ((key & NUMBER_BITS) >> NUMBER_SHIFT) as usize
}

impl Layouts {
    pub(super) fn len(&self) -> usize {
        self.patterns.len()
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.patterns.is_empty()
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

    /// The most patterns that one routing key can match. That is one for each layout, except that all the patterns of a
    /// layout with words between two `#` can match at once.
    pub(super) fn most_matched(&self) -> usize {
        let most = |Admitted { layout, patterns }: &Admitted| {
            if layout.middle.is_empty() { 1.min(*patterns) } else { *patterns }
        };
        self.admitted.iter().map(most).sum()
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

    /// The table key for a pattern, and the pattern that is now stored under that key. On a collision the two patterns
    /// differ.
    fn locate(&self, layout: &Layout, literals: &[Word]) -> (u64, Option<&Pattern>) {
        let is_it = |admitted: &Admitted| admitted.patterns > 0 && admitted.layout == *layout;
        let vacancy = || self.admitted.iter().take_while(|admitted| admitted.patterns > 0).count();
        let number = self.admitted.iter().position(is_it).unwrap_or_else(vacancy);
        let key =
            key(hash_of(layout, &Vec::from_iter(literals.iter().map(|word| word.half_hash(self.seed())))), number);
        (key, self.patterns.find(self.seed().finish(key), |pattern| pattern.has(key)).filter(|_| number < MAX_COST))
    }

    pub(super) fn get(&self, layout: &Layout, literals: &[Word]) -> Option<Target> {
        let pattern = self.locate(layout, literals).1.filter(|pattern| pattern.literals.as_deref() == Some(literals));
        pattern.map(|pattern| pattern.target)
    }

    /// Whether a pattern is here or can be added. A lookup finds only one pattern, so a pattern cannot be added if
    /// another pattern has the same table key.
    pub(super) fn can_take(&self, layout: &Layout, literals: &[Word]) -> bool {
        (self.has(layout) || self.has_room_for(layout))
            && self.locate(layout, literals).1.is_none_or(|other| other.literals.as_deref() == Some(literals))
    }

    /// Replaces what a pattern leads to. [`can_take`](Self::can_take) must hold for the pattern.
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
        if self.filter.needs_rebuilding(self.len()) {
            self.filter = Filter::of(self.len(), |insert| self.patterns.for_each(|pattern| insert(pattern.key)));
        }
        self.count(change, number_in(key), layout);
    }

    /// Counts one more or one less pattern of a layout. A layout is admitted with its first pattern and removed with
    /// its last.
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
        let numbered = self.admitted.iter().enumerate().filter(|(_, admitted)| admitted.patterns > 0);
        self.plan = Arc::new(Plan::of(numbered.map(|(number, admitted)| (number, &admitted.layout))));
        self.places_read = self.iter().fold(0, |places, layout| places | layout.places_read());
    }

    /// Appends the hits of up to `N` keys.
    #[inline(always)]
    pub(super) fn find<const N: usize>(
        &self,
        spans: &[KeySpan],
        words: &Words,
        attempts: &mut Buffer<Attempt>,
        hits: &mut Buffer<Hit>,
    ) {
        attempts.clear();
        let mut kept = attempts.append(spans.iter().map(|&span| self.plan.most_attempts(span)).sum());
        for &span in spans {
            self.plan.attempt(span, words.hashes(), self.filter.words(), &mut kept);
        }
        drop(kept);

        let key_of = |attempt: &Attempt| key(attempt.hash, attempt.layout());
        self.patterns.filter::<_, N>(
            attempts,
            |attempt| self.seed().finish(key_of(attempt)),
            |attempt, pattern| key_of(attempt) == pattern.key,
            |pattern| pattern.literals.iter().for_each(|words| each_line(words.as_ptr().cast(), 128, prefetch)),
            #[inline(always)]
            |attempt, pattern| {
                let (layout, span) = (&self.admitted[attempt.layout()].layout, spans[attempt.message() % N]);
                // Equal hashes prove nothing, so the words themselves are compared.
                if let Some(literals) = &pattern.literals
                    && layout.confirms(literals, span, attempt.slide(), words.all())
                {
                    hits.push(span.hit(pattern.target));
                }
            },
        );
    }
}

impl Pattern {
    fn has(&self, key: u64) -> bool {
        self.key == key && self.literals.is_some()
    }
}
