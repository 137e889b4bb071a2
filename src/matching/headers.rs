//! Headers bindings as paths in a [`Trie`], with a condition on each edge.
//!
//! An `all` binding is one path that starts at its most selective condition, so a message meets few paths that it
//! will fail. Where no condition is selective, bindings share their first edges and are ruled out together.
//! An `any` binding is a path of one edge for each condition.
//!
//! Header names are numbered as *columns*, and columns fall into eight classes. A label is a class plus whether the
//! edge ends a path, so a node tells which few of a message's headers are worth trying.

use super::buffer::Buffer;
use super::condition::{self, COLUMNS};
use super::header_tests::{HeaderTests, MatchMode};
use super::targets::{Change, Target};
use super::trie::{Cursor, Frontier, Step, Trie};
use super::word::{Dictionary, Word};
use super::{Hit, Workspace};
use crate::Header;
use crate::limits::{LimitError, MAX_TESTED_NAMES};
use crate::persistent::{Pair, Table, TextMap};

const CLASSES: usize = 8;
const ENDINGS: u32 = 0xaaaa;

#[derive(Clone, Copy, Default)]
struct Column {
    number: u32,
    tests: u32,
    presence_tests: u32,
    /// A bit for the hash of each value ever tested. The more bits, the more selective the header.
    variety: u32,
}

/// The conditions that one message meets.
#[derive(Clone, Copy, Default)]
pub(super) struct Met {
    /// For each class, the index of its latest condition, or zero.
    latest: [u32; CLASSES],
    labels: u32,
}

/// A condition that a message meets, and the index of the one before it in the same class.
pub(super) type Linked = (Word, u32);

#[derive(Clone, Default)]
pub(super) struct HeaderIndex {
    trie: Trie,
    columns: TextMap<Column>,
    numbers_in_use: Table<Pair<()>>,
    last_number: u32,
    long_values: Dictionary,
    /// The `all` bindings with nothing to test.
    every_message: Option<Target>,
}

fn label(word: Word, ends: bool) -> u32 {
    condition::column_of(word) % CLASSES as u32 * 2 + u32::from(ends)
}

impl HeaderIndex {
    /// Which of a new binding's tests its path should start with.
    pub(super) fn choose_first(&self, binding: &HeaderTests) -> Result<u32, LimitError> {
        if self.numbers_in_use.len() + binding.tests.len() > MAX_TESTED_NAMES {
            return Err(LimitError::TooManyTestedNames);
        }
        let variety = |name: &str| self.columns.get(name.as_bytes()).map_or(0, |column| column.variety.count_ones());
        Ok((0..).zip(&binding.tests).max_by_key(|(_, (name, _))| variety(name)).map_or(0, |(at, _)| at))
    }

    pub(super) fn update(
        &mut self,
        change: Change,
        binding: &HeaderTests,
        first: u32,
        mut apply: impl FnMut(Option<Target>) -> Option<Target>,
    ) {
        let mut words: Vec<Word> = binding.tests.iter().map(|test| self.count_condition(change, test)).collect();
        match binding.mode {
            MatchMode::Any => {
                for word in words {
                    self.trie.update(&[Step { label: label(word, true), word }], &mut apply);
                }
            }
            MatchMode::All if words.is_empty() => self.every_message = apply(self.every_message),
            MatchMode::All => {
                words[..=first as usize].rotate_right(1);
                let step = |(count, &word)| Step { label: label(word, count == words.len()), word };
                self.trie.update(&Vec::from_iter((1..).zip(&words).map(step)), apply);
            }
        }
    }

    /// Counts a use more or less of a test's name and value, and returns its condition.
    fn count_condition(&mut self, change: Change, (name, value): &Header) -> Word {
        let mut column = self.columns.get(name.as_bytes()).unwrap_or_else(|| self.new_column());
        let word =
            condition::equality(column.number, value, &mut Vec::new(), |text| self.long_values.apply(change, text));
        if word == condition::presence(column.number) {
            column.presence_tests = change.count(column.presence_tests).unwrap_or(0);
        }
        column.variety |= 1 << (self.numbers_in_use.seed().hash([word.low, word.high, 0]) % 32);
        let remaining = change.count(column.tests).map(|tests| Column { tests, ..column });
        if remaining.is_none() {
            self.numbers_in_use.put(column.number.into(), None);
        }
        self.columns.set(name.as_bytes(), remaining);
        word
    }

    fn new_column(&mut self) -> Column {
        loop {
            self.last_number = self.last_number % (COLUMNS - 1) + 1;
            if self.numbers_in_use.get(self.last_number.into()).is_none() {
                self.numbers_in_use.put(self.last_number.into(), Some(()));
                return Column { number: self.last_number, ..Column::default() };
            }
        }
    }

    #[inline(always)]
    pub(super) fn find<'a>(
        &self,
        messages: impl Iterator<Item = (u8, &'a [Header<'a>])>,
        workspace: &mut Workspace,
        hits: &mut Buffer<Hit>,
    ) {
        let Workspace { frontier, met, conditions, encoded, .. } = workspace;
        met.clear();
        conditions.clear();
        conditions.push(Linked::default());
        for (message, headers) in messages {
            frontier.reached.push((self.trie.root(), (met.len() as Cursor) << 8 | Cursor::from(message)));
            met.push(self.read(headers, conditions, encoded));
            if let Some(target) = self.every_message {
                hits.push(Hit { target, message });
            }
        }
        self.search(met, conditions, frontier, hits);
    }

    fn read(&self, headers: &[Header], conditions: &mut Buffer<Linked>, encoded: &mut Vec<u8>) -> Met {
        let mut met = Met::default();
        for (name, value) in headers {
            let Some(column) = self.columns.get(name.as_bytes()) else { continue };
            let class = column.number as usize % CLASSES;
            let latest = &mut met.latest[class];
            let repeated = chain(conditions, *latest).any(|word| condition::column_of(word) == column.number);
            if repeated || name == "BCC" {
                continue;
            }
            let mut add = |word| {
                let before = std::mem::replace(latest, conditions.len() as u32);
                conditions.push((word, before));
            };
            let word = condition::equality(column.number, value, encoded, |text| self.long_values.number(text));
            add(word);
            if column.presence_tests > 0 && word != condition::presence(column.number) {
                add(condition::presence(column.number));
            }
            met.labels |= 0b11 << (2 * class);
        }
        met
    }

    fn search(&self, met: &[Met], conditions: &[Linked], frontier: &mut Frontier, hits: &mut Buffer<Hit>) {
        self.trie.search::<ENDINGS>(
            frontier,
            |node, cursor, probes| {
                let met = &met[cursor as usize >> 8];
                let mut labels = node.labels() & met.labels;
                while labels != 0 {
                    let label = labels.trailing_zeros();
                    labels &= labels - 1;
                    for word in chain(conditions, met.latest[label as usize / 2 % CLASSES]) {
                        probes.push(node.probe(label, word, cursor));
                    }
                }
            },
            hits,
        );
    }
}

/// The conditions of one class, from the one at `at` back.
#[inline(always)]
fn chain(conditions: &[Linked], mut at: u32) -> impl Iterator<Item = Word> {
    std::iter::from_fn(move || {
        let word;
        (word, at) = *(at != 0).then(|| &conditions[at as usize])?;
        Some(word)
    })
}
