//! A headers exchange.
//!
//! A binding becomes *rules*, each a set of [conditions](condition) that must all be met: one rule if it says `all`,
//! and one for each condition if it says `any`. A rule with a selective condition is filed under that, its
//! [anchor](anchors). The rest are ruled out together, by [bitsets](bitsets).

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

/// A header name that bindings test.
#[derive(Clone, Copy, Default)]
struct Column {
    number: u32,
    tests: u32,
}

#[derive(Clone, Default)]
pub(crate) struct HeaderIndex {
    rules: Rules,
    columns: TextMap<Column>,
    /// Each column's number, less one. The lowest are used first, which keeps [`Conditions`] small.
    numbers: Slab<()>,
    long_values: Dictionary,
    /// The `all` bindings with nothing to test.
    every_message: Option<Target>,
    /// Unique in the process, and new after each change. Zero before the first.
    edition: u64,
}

impl HeaderIndex {
    /// Whether a binding can be added.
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

    /// Counts a use more or less of a test's name and value, and returns its condition.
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

    /// Whether matching can expect no cache misses.
    pub(crate) fn fits_cache(&self) -> bool {
        self.rules.anchors().fit_cache()
    }

    /// Starts loading the anchors of a chunk, on the guess that its messages have the shape of the last one.
    pub(crate) fn prefetch(&self, inputs: &[Input], Workspace { conditions, likely_anchors }: &mut Workspace) {
        if inputs.len() > 1 {
            likely_anchors.clear();
            conditions.guess_anchors(inputs, &self.long_values, likely_anchors);
            self.rules.anchors().prefetch(likely_anchors);
        }
    }
}
