//! A headers exchange: bindings with a selective condition under their [anchors](super::anchors), and a [`Trie`]
//! for the rest.
//!
//! An `any` binding counts as one `all` binding for each of its conditions. In the trie, a binding is a path with a
//! condition on each edge, so where nothing is selective, bindings share their first edges and are ruled out together.
//! A label is the class of a condition's header plus whether the edge ends a path. A node therefore tells which few of
//! a message's headers are worth trying.

mod anchors;
mod arguments;
mod condition;
mod shape;

use self::anchors::Anchors;
pub use self::arguments::{HeaderTests, MatchMode};
use self::shape::{CLASSES, Usage};
use crate::buffer::Buffer;
use crate::cpu::ones;
use crate::limits::{LimitError, MAX_TESTED_NAMES};
use crate::matching::targets::{Change, Lists, Target};
use crate::matching::trie::{Cursor, Frontier, Node, Probe, Step, Trie};
use crate::matching::word::{Dictionary, Word};
use crate::matching::{Hit, Input, Workspace};
use crate::persistent::{Slab, TextMap};
use crate::{Header, Value};
pub(super) use {anchors::Lookup, shape::Conditions};

const ENDINGS: u32 = 0xaaaa;

/// A header name that bindings test.
#[derive(Clone, Copy, Default)]
struct Column {
    number: u32,
    tests: u32,
    presence_tests: u32,
    /// A bit for the hash of each value ever tested. The more bits, the more selective the header.
    variety: u32,
}

#[derive(Clone, Default)]
pub(crate) struct HeaderIndex {
    anchors: Anchors,
    trie: Trie,
    columns: TextMap<Column>,
    /// Each column's number, less one. The lowest are used first, since only they have a [slot](condition::slot).
    numbers: Slab<()>,
    /// Changes with `columns`, and is never the same for two different ones.
    edition: u64,
    long_values: Dictionary,
    /// The `all` bindings with nothing to test.
    every_message: Option<Target>,
}

impl HeaderIndex {
    /// Which of a new binding's tests should be its anchor.
    pub(super) fn choose_anchor(&self, binding: &HeaderTests) -> Result<u32, LimitError> {
        if self.numbers.end() + binding.tests.len() > MAX_TESTED_NAMES {
            return Err(LimitError::TooManyTestedNames);
        }
        let promise = |(name, value): &Header| {
            let variety = self.columns.get(name.as_bytes()).map_or(0, |column| column.variety.count_ones());
            (!matches!(value, Value::Void | Value::Bool(_)), variety)
        };
        Ok((0..).zip(&binding.tests).max_by_key(|(_, test)| promise(test)).map_or(0, |(at, _)| at))
    }

    pub(super) fn update(
        &mut self,
        change: Change,
        binding: &HeaderTests,
        anchor: u32,
        target: Target,
        lists: &mut Lists,
    ) {
        let mut words: Vec<Word> = binding.tests.iter().map(|test| self.count_condition(change, test)).collect();
        let mut update = |words: &[Word]| {
            if !self.anchors.update(change, words, target) {
                let step = |(count, &word)| Step {
                    label: condition::column_of(word) % CLASSES as u32 * 2 + u32::from(count == words.len()),
                    word,
                };
                self.trie
                    .update(&Vec::from_iter((1..).zip(words).map(step)), |before| lists.apply(before, change, target));
            }
        };
        match binding.mode {
            MatchMode::Any => words.chunks(1).for_each(update),
            MatchMode::All if words.is_empty() => self.every_message = lists.apply(self.every_message, change, target),
            MatchMode::All => {
                words[..=anchor as usize].rotate_right(1);
                update(&words);
            }
        }
    }

    /// Counts a use more or less of a test's name and value, and returns its condition.
    fn count_condition(&mut self, change: Change, (name, value): &Header) -> Word {
        let mut column = self.columns.get(name.as_bytes()).unwrap_or_else(|| {
            let index = self.numbers.first_vacant();
            self.numbers.set(index, Some(()));
            Column { number: index as u32 + 1, ..Column::default() }
        });
        let word = if *value == Value::Void {
            column.presence_tests = change.count(column.presence_tests).unwrap_or(0);
            condition::presence(column.number)
        } else {
            condition::equality(column.number, value, &mut Vec::new(), |text| self.long_values.apply(change, text))
        };
        column.variety |= 1 << (crate::hash::hash_any((word.low, word.high)) % u64::from(u32::BITS));
        let remaining = change.count(column.tests).map(|tests| Column { tests, ..column });
        if remaining.is_none() {
            self.numbers.set(column.number as usize - 1, None);
        }
        self.columns.set(name.as_bytes(), remaining);
        self.edition = crate::id::unique_number();
        word
    }

    #[inline(never)]
    pub(super) fn find(&self, inputs: &[Input], workspace: &mut Workspace, hits: &mut Buffer<Hit>) {
        let Workspace { conditions, lookups, frontier, .. } = workspace;
        conditions.read(
            inputs,
            self.edition,
            #[inline(always)]
            |name| {
                let column = self.columns.get(name.as_bytes())?;
                Some(Usage { column: column.number, tests_presence: column.presence_tests > 0 })
            },
            &self.long_values,
        );
        if let Some(target) = self.every_message {
            inputs.iter().for_each(|input| hits.push(Hit { target, message: input.message }));
        }
        self.anchors.find(conditions, lookups, hits);
        if !self.trie.is_empty() {
            self.search_trie(conditions, frontier, hits);
        }
    }

    #[inline(never)]
    fn search_trie(&self, conditions: &Conditions, frontier: &mut Frontier, hits: &mut Buffer<Hit>) {
        // Above its message, a cursor holds the message's place in the chunk.
        for (place, met) in (0..).zip(conditions.each()) {
            frontier.reached.push((self.trie.root(), place << 8 | Cursor::from(met.message)));
        }
        let expand = |node: Node, cursor: Cursor, probes: &mut Buffer<Probe>| {
            let met = conditions.of(cursor as usize >> 8);
            for label in ones((node.labels() & met.classes()).into()) {
                met.in_class(label / 2).for_each(|word| probes.push(node.probe(label as u32, word, cursor)));
            }
        };
        self.trie.search::<ENDINGS>(frontier, expand, hits);
    }
}
