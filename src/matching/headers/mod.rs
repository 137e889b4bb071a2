//! A headers exchange: finds the bindings whose arguments a message's headers satisfy.
//!
//! A binding becomes *rules*, each a set of [conditions](condition) that must all be met. A binding with `x-match=all`
//! becomes one rule, and a binding with `x-match=any` becomes one rule for each condition.
//!
//! There are two indexes. A rule with a selective condition is stored in a hash table under that condition, which is
//! called the rule's [anchor](anchors), so only messages that meet the condition look at the rule. All other rules are
//! tested together with [bitsets]. The [rules] module chooses between the two.

mod anchors;
mod arguments;
mod bitsets;
mod condition;
mod message;
mod rules;

pub use self::arguments::{HeaderTests, MatchMode};

use self::message::Conditions;
use self::rules::Rules;
use super::hit::{Hit, Input};
use super::targets::{Change, Target};
use super::word::{Dictionary, Word};
use crate::buffer::Buffer;
use crate::limits::{LimitError, MAX_TESTED_NAMES};
use crate::persistent::{Slab, TextMap};
use crate::{Header, Value};

/// Buffers that matching reuses.
#[derive(Default)]
pub(crate) struct Workspace {
    conditions: Conditions,
    likely_anchors: Vec<Word>,
}

/// A header name that bindings test: the number that stands for the name in a condition, and how many tests use the
/// name.
#[derive(Clone, Copy, Default)]
struct Column {
    number: u32,
    tests: u32,
}

#[derive(Clone, Default)]
pub(crate) struct HeaderIndex {
    rules: Rules,
    columns: TextMap<Column>,
    /// The column numbers that are in use. Columns start at one, so column `n` is at index `n - 1`. The lowest free
    /// number is used first, which keeps [`Conditions`] small.
    numbers: Slab<()>,
    long_values: Dictionary,
    /// The `all` bindings with nothing to test.
    every_message: Option<Target>,
    /// A number that is unique in the process and new after each change. A workspace remembers the columns of the last
    /// message's header names, and this number tells whether those columns still hold. It is zero until the first
    /// change.
    edition: u64,
}

impl HeaderIndex {
    /// Fails if adding the binding could take the exchange past its limit on the number of header names that it tests.
    pub(super) fn check(&self, binding: &HeaderTests) -> Result<(), LimitError> {
        if self.numbers.end() + binding.tests.len() > MAX_TESTED_NAMES {
            return Err(LimitError::TooManyTestedNames);
        }
        Ok(())
    }

    pub(super) fn update(
        &mut self,
        change: Change,
        binding: &HeaderTests,
        mut apply: impl FnMut(Option<Target>) -> Option<Target>,
    ) {
        let conditions: Vec<Word> = binding.tests.iter().map(|test| self.count_test(change, test)).collect();
        match binding.mode {
            MatchMode::Any => conditions.chunks(1).for_each(|rule| self.rules.update(rule, &mut apply)),
            MatchMode::All if conditions.is_empty() => self.every_message = apply(self.every_message),
            MatchMode::All => self.rules.update(&conditions, apply),
        }
        self.edition = crate::id::unique_number();
    }

    /// Counts one more or one less use of a test's name and value, and returns the test's condition.
    fn count_test(&mut self, change: Change, (name, value): &Header) -> Word {
        let column = self.columns.get(name.as_bytes()).unwrap_or_else(|| {
            let index = self.numbers.first_vacant();
            self.numbers.set(index, Some(()));
            Column { number: index as u32 + 1, tests: 0 }
        });
        let word = if *value == Value::Void {
            condition::presence(column.number)
        } else {
            condition::equality(column.number, value, &mut Vec::new(), |text| self.long_values.apply(change, text))
        };
        let remaining = change.count(column.tests).map(|tests| Column { tests, ..column });
        if remaining.is_none() {
            self.numbers.set(column.number as usize - 1, None);
        }
        self.columns.set(name.as_bytes(), remaining);
        word
    }

    /// Appends the hits of one message.
    #[inline(always)]
    pub(super) fn find(&self, headers: &[Header], workspace: &mut Workspace, hits: &mut Buffer<Hit>) {
        let conditions = &mut workspace.conditions;
        if self.edition == 0 || !conditions.read(headers, self.edition, &self.long_values) {
            self.reshape(headers, conditions);
        }
        if let Some(target) = self.every_message {
            hits.push(Hit::only(target));
        }
        self.rules.find(conditions.met(), hits);
    }

    #[inline(never)]
    fn reshape(&self, headers: &[Header], conditions: &mut Conditions) {
        let column_of = |name: &str| self.columns.get(name.as_bytes()).map(|column| column.number);
        let has_anchors = |slot| self.rules.anchors().has_any_in(slot);
        conditions.reshape(headers, self.edition, &self.long_values, column_of, has_anchors);
    }

    /// Whether the index is small enough to stay in the processor's caches.
    pub(crate) fn fits_cache(&self) -> bool {
        self.rules.anchors().fit_cache()
    }

    /// Starts loading the anchors of a chunk, on the guess that the chunk's messages have the last message's header
    /// names.
    pub(crate) fn prefetch(&self, inputs: &[Input], Workspace { conditions, likely_anchors }: &mut Workspace) {
        if inputs.len() > 1 {
            likely_anchors.clear();
            conditions.guess_anchors(inputs, &self.long_values, likely_anchors);
            self.rules.anchors().prefetch(likely_anchors);
        }
    }
}
