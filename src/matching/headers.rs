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
use super::trie::{Cursor, Node, Probe, Step, Trie};
use super::word::{Dictionary, Word};
use super::{Hit, Input, Workspace};
use crate::cpu::ones;
use crate::hash::same_text;
use crate::limits::{LimitError, MAX_TESTED_NAMES};
use crate::persistent::{Pair, Table, TextMap};
use crate::{Header, Value};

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

/// The conditions that a list of header names gives rise to. Neighbouring messages mostly share one.
#[derive(Clone, Copy, Default)]
struct Shape {
    /// Its range of [`Conditions::fields`].
    first: usize,
    end: usize,
    /// For each class, the number of its last field, counting from one, or zero.
    last: [u16; CLASSES],
    labels: u32,
}

/// One condition of a [`Shape`].
#[derive(Clone, Copy, Default)]
struct Field {
    column: u32,
    header: u16,
    /// The number of the field before it in the same class, or zero.
    previous: u16,
    is_presence: bool,
}

/// The conditions that a chunk of messages meets.
#[derive(Default)]
pub(super) struct Conditions {
    shapes: Buffer<Shape>,
    fields: Buffer<Field>,
    /// For each message, a word for each field of its shape.
    words: Buffer<Word>,
    encoded: Vec<u8>,
}

// Above its message, a cursor holds the number of its shape and the index of its first word.
const SHAPE_SHIFT: u32 = 8;
const WORDS_SHIFT: u32 = 32;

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
        let word = if *value == Value::Void {
            column.presence_tests = change.count(column.presence_tests).unwrap_or(0);
            condition::presence(column.number)
        } else {
            condition::equality(column.number, value, &mut Vec::new(), |text| self.long_values.apply(change, text))
        };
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

    pub(super) fn find(&self, inputs: &[Input], workspace: &mut Workspace, hits: &mut Buffer<Hit>) {
        self.read(inputs, workspace);
        if let Some(target) = self.every_message {
            inputs.iter().for_each(|input| hits.push(Hit { target, message: input.message }));
        }
        let Conditions { shapes, fields, words, .. } = &workspace.conditions;
        let (shapes, fields, words) = (&**shapes, &**fields, &**words);
        let expand = |node: Node, cursor: Cursor, probes: &mut Buffer<Probe>| {
            let shape = &shapes[(cursor >> SHAPE_SHIFT) as usize % 256];
            let mut probes = probes.append(2 * (shape.end - shape.first));
            for label in ones((node.labels() & shape.labels).into()) {
                let mut number = usize::from(shape.last[label / 2 % CLASSES]);
                while let Some(at) = number.checked_sub(1) {
                    probes
                        .push_if(true, node.probe(label as u32, words[(cursor >> WORDS_SHIFT) as usize + at], cursor));
                    number = fields[shape.first + at].previous.into();
                }
            }
        };
        self.trie.search::<ENDINGS>(&mut workspace.frontier, expand, hits);
    }

    /// Works out each message's conditions, and puts it at the root.
    #[inline(never)]
    fn read(&self, inputs: &[Input], workspace: &mut Workspace) {
        let Conditions { shapes, fields, words, encoded } = &mut workspace.conditions;
        shapes.clear();
        fields.clear();
        words.clear();
        let mut reached = workspace.frontier.reached.append(inputs.len());
        for alike in inputs.chunk_by(|a, b| have_same_names(a.headers, b.headers)) {
            let (shape, mut cursor) =
                (self.shape_of(alike[0].headers, fields), (shapes.len() as Cursor) << SHAPE_SHIFT);
            shapes.push(shape);
            cursor |= (words.len() as Cursor) << WORDS_SHIFT;
            let fields = &fields[shape.first..];
            let mut words = words.append(alike.len() * fields.len());
            for input in alike {
                reached.push_if(true, (self.trie.root(), cursor | Cursor::from(input.message)));
                cursor += (fields.len() as Cursor) << WORDS_SHIFT;
                for &Field { column, header, is_presence, .. } in fields {
                    let (_, value) = &input.headers[usize::from(header)];
                    let word = match is_presence {
                        true => condition::presence(column),
                        false => condition::equality(column, value, encoded, |text| self.long_values.number(text)),
                    };
                    words.push_if(true, word);
                }
            }
        }
    }

    #[inline(always)]
    fn shape_of(&self, headers: &[Header], all_fields: &mut Buffer<Field>) -> Shape {
        let mut shape = Shape { first: all_fields.len(), ..Shape::default() };
        for (header, (name, _)) in (0..).zip(headers) {
            let Some(Column { number: column, presence_tests, .. }) = self.columns.get(name.as_bytes()) else {
                continue;
            };
            let class = column as usize % CLASSES;
            let is_repeat =
                shape.last[class] != 0 && all_fields[shape.first..].iter().any(|field| field.column == column);
            if is_repeat || name == "BCC" {
                continue;
            }
            let mut add = |is_presence| {
                all_fields.push(Field { column, header, previous: shape.last[class], is_presence });
                shape.last[class] = (all_fields.len() - shape.first) as u16;
            };
            add(false);
            if presence_tests > 0 {
                add(true);
            }
            shape.labels |= 0b11 << (2 * class);
        }
        Shape { end: all_fields.len(), ..shape }
    }
}

#[inline(always)]
fn have_same_names(a: &[Header], b: &[Header]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|((a, _), (b, _))| same_text(a.as_bytes(), b.as_bytes()))
}
