//! Headers bindings filed under their most selective condition, their *anchor*.
//!
//! A message looks up only the conditions that anchor something, and compares the few other conditions that it finds
//! there with its own. That is the cheapest way while the lists are short. A binding that would make one long is
//! left to the trie.

use super::condition::{self, SLOTS};
use super::shape::Conditions;
use crate::buffer::Buffer;
use crate::cpu::{each_line, ones, prefetch};
use crate::hash::Seed;
use crate::matching::Hit;
use crate::matching::targets::{Change, Target};
use crate::matching::word::Word;
use crate::persistent::{Slot, Table};
use std::sync::Arc;

/// The most conditions under one anchor. A few steps through the trie cost about as much.
const MAX_TESTS: usize = 24;
const CANDIDATES: usize = 128;

/// One condition of a binding. Its conditions follow each other.
#[derive(Clone, Copy, PartialEq)]
struct Test {
    word: Word,
    target: Target,
    slot: u8,
    is_last: bool,
}

#[derive(Clone)]
struct Anchor {
    word: Word,
    tests: Arc<[Test]>,
}

impl Slot for Anchor {
    fn vacant() -> Self {
        Self { word: Word::default(), tests: Arc::default() }
    }

    fn hash(&self, seed: &Seed) -> u64 {
        seed.finish(self.word.hash(seed))
    }
}

/// A condition of a message, and the message's place in its chunk.
pub(crate) type Lookup = (Word, usize);

#[derive(Clone)]
pub(super) struct Anchors {
    table: Table<Anchor>,
    /// How many bindings each [slot](condition::slot_of) anchors, and a bit for each that anchors any.
    counts: Arc<[u32; SLOTS]>,
    slots: u64,
}

impl Default for Anchors {
    fn default() -> Self {
        Self { table: Table::default(), counts: Arc::new([0; SLOTS]), slots: 0 }
    }
}

impl Anchors {
    /// Adds or removes a binding whose anchor comes first. Returns `false` if it has no place here, or is not here.
    pub(super) fn update(&mut self, change: Change, conditions: &[Word], target: Target) -> bool {
        let Some((word, anchor_slot)) = conditions.first().and_then(|&word| Some((word, condition::slot_of(word)?)))
        else {
            return false;
        };
        // A binding with one condition tests its anchor again, so that it has a test to end with.
        let others = &conditions[usize::from(conditions.len() > 1)..];
        let test = |(count, &word)| {
            Some(Test { word, target, slot: condition::slot_of(word)?, is_last: count == others.len() })
        };
        let Some(binding) = (1..).zip(others).map(test).collect::<Option<Vec<_>>>() else { return false };

        let hash = self.hash(word);
        let before = self.table.find(hash, |anchor| anchor.word == word).map_or(&[][..], |anchor| &anchor.tests);
        let mut bindings = Vec::from_iter(before.split_inclusive(|test| test.is_last));
        match (change, bindings.iter().position(|other| *other == binding)) {
            (Change::Add, _) if before.len() + binding.len() <= MAX_TESTS => bindings.push(&binding),
            (Change::Remove, Some(at)) => drop(bindings.remove(at)),
            _ => return false,
        }
        let anchor = (!bindings.is_empty()).then(|| Anchor { word, tests: bindings.concat().into() });
        self.table.set(hash, |anchor| anchor.word == word, anchor);

        let count = &mut Arc::make_mut(&mut self.counts)[usize::from(anchor_slot)];
        *count = change.count(*count).unwrap_or(0);
        self.slots = self.slots & !(1 << anchor_slot) | u64::from(*count > 0) << anchor_slot;
        true
    }

    #[inline(always)]
    fn hash(&self, word: Word) -> u64 {
        self.table.seed().finish(word.hash(self.table.seed()))
    }

    #[inline(never)]
    pub(super) fn find(&self, conditions: &Conditions, lookups: &mut Buffer<Lookup>, hits: &mut Buffer<Hit>) {
        lookups.clear();
        let mut appender = lookups.append(conditions.word_count());
        for (at, met) in conditions.each().enumerate() {
            ones(self.slots & met.slots()).for_each(|slot| appender.push_if(true, (met.in_slot(slot), at)));
        }
        drop(appender);
        for lookups in lookups.chunks(CANDIDATES) {
            let (hash, is_wanted) =
                (|&(word, _): &Lookup| self.hash(word), |&(word, _): &Lookup, anchor: &Anchor| anchor.word == word);
            let start_loading =
                |anchor: &Anchor| each_line(anchor.tests.as_ptr().cast(), size_of_val(&*anchor.tests), prefetch);
            self.table.filter::<_, CANDIDATES>(
                lookups,
                hash,
                is_wanted,
                start_loading,
                #[inline(always)]
                |&(_, at), anchor| {
                    let (met, mut hits, mut passes) = (conditions.of(at), hits.append(anchor.tests.len()), true);
                    for test in anchor.tests.iter() {
                        passes &= met.in_slot(test.slot.into()) == test.word;
                        hits.push_if(passes & test.is_last, Hit { target: test.target, message: met.message });
                        passes |= test.is_last;
                    }
                },
            );
        }
    }
}
