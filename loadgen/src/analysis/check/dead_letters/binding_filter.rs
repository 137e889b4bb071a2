//! Picks out the bindings of an exchange that a set of messages could match, without trying every binding.
//!
//! A *requirement* holds for every message of a set: for example, the second word of the key is `eu`, or the header
//! `tenant` is 7. Each requirement fixes the value in one *place*, which is a word of the key or a header. A binding
//! has requirements too, and cannot match if it needs another value in the same place. The filter is a decision tree
//! that branches on places. A part of the tree is built only when a question first needs it.

use std::hash::Hash;

use ahash::{AHashMap, RandomState};
use leveret::Value;

use crate::routing::search::{Condition, Table};

/// Comparing this many bindings one by one is cheaper than building another level of the tree.
const FEW: usize = 2;
/// How many requirements are consulted. This bounds the depth of the tree, and the first few already rule out most
/// bindings.
const MOST_REQUIREMENTS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Word(usize),
    WordFromEnd(usize),
    Header(u64),
}

/// Names and values are kept as hashes. A collision only lets a binding through to be tried.
#[derive(Clone, Copy)]
pub(super) struct Requirement(Place, u64);

impl Requirement {
    pub fn header(name: &str, value: &Value<'_>) -> Self {
        Self(Place::Header(hash(name)), hash(value))
    }

    pub fn of_key(key: &str, has_wildcards: bool) -> Vec<Self> {
        let from = |words: &mut dyn Iterator<Item = &str>, place: fn(usize) -> Place| -> Vec<_> {
            // Past a `#`, a word has no fixed place.
            let placed = words.take_while(|&word| !has_wildcards || word != "#").enumerate();
            let literal = placed.filter(|&(_, word)| !has_wildcards || word != "*");
            literal.map(|(at, word)| Self(place(at), hash(word))).collect()
        };
        [from(&mut key.split('.'), Place::Word), from(&mut key.rsplit('.'), Place::WordFromEnd)].concat()
    }

    pub fn of(condition: &Condition<'_>) -> Vec<Self> {
        match condition {
            Condition::Key(pattern) => Self::of_key(pattern.text(), pattern.has_wildcards()),
            _ => condition.tests().iter().filter_map(|test| Some(Self::header(test.name, test.value?))).collect(),
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    RandomState::with_seeds(1, 2, 3, 4).hash_one(value)
}

/// A node of the decision tree. Its members are binding conditions of one exchange, given as indexes into the
/// exchange's table.
#[derive(Default)]
pub(super) struct BindingFilter {
    members: Vec<u32>,
    /// For each place that was asked about, the members grouped by the value that they need there, if any.
    splits: Vec<(Place, AHashMap<Option<u64>, BindingFilter>)>,
}

impl BindingFilter {
    pub fn new(table: &Table<'_>) -> Self {
        Self { members: (0..).take(table.conditions.len()).collect(), splits: Vec::new() }
    }

    /// Appends the members that agree with `requirements`, and perhaps some that do not.
    pub fn select(&mut self, table: &Table<'_>, requirements: &[Requirement], found: &mut Vec<u32>) {
        match &requirements[..requirements.len().min(MOST_REQUIREMENTS)] {
            [Requirement(place, value), rest @ ..] if self.members.len() > FEW => {
                let split = self.split(table, *place);
                for needed in [Some(*value), None] {
                    if let Some(part) = split.get_mut(&needed) {
                        part.select(table, rest, found);
                    }
                }
            }
            _ => found.extend(
                self.members.iter().filter(|&&member| agree(requirements, &Requirement::of(table.condition(member)))),
            ),
        }
    }

    fn split(&mut self, table: &Table<'_>, place: Place) -> &mut AHashMap<Option<u64>, Self> {
        let at = self.splits.iter().position(|(known, _)| *known == place).unwrap_or_else(|| {
            let mut parts = AHashMap::<_, Self>::new();
            for &member in &self.members {
                let needed = Requirement::of(table.condition(member))
                    .iter()
                    .find(|requirement| requirement.0 == place)
                    .map(|requirement| requirement.1);
                parts.entry(needed).or_default().members.push(member);
            }
            self.splits.push((place, parts));
            self.splits.len() - 1
        });
        &mut self.splits[at].1
    }
}

fn agree(some: &[Requirement], others: &[Requirement]) -> bool {
    some.iter()
        .take(MOST_REQUIREMENTS)
        .all(|requirement| others.iter().all(|other| requirement.0 != other.0 || requirement.1 == other.1))
}
