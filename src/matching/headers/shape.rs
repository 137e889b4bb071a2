//! Turning messages' headers into the conditions that they meet.
//!
//! Neighbouring messages mostly have the same header names in the same order. The names are then looked up once, as
//! a [`Shape`], and only the values are read for each message.

use super::condition::{self, SLOTS};
use crate::Header;
use crate::buffer::Buffer;
use crate::hash::same_text;
use crate::matching::Input;
use crate::matching::word::{Dictionary, Word};

/// Header names fall into so many classes, by their columns.
pub(super) const CLASSES: usize = 8;

/// How bindings use a header name.
pub(super) struct Usage {
    pub(super) column: u32,
    pub(super) tests_presence: bool,
}

/// One condition of a shape. They are numbered from one, and zero means none.
#[derive(Clone, Copy, Default)]
struct Field {
    column: u32,
    header: u16,
    previous_in_class: u16,
    is_presence: bool,
}

#[derive(Clone, Copy)]
struct Shape {
    /// Where its fields start in [`Conditions::fields`].
    first: usize,
    last_in_class: [u16; CLASSES],
    in_slot: [u16; SLOTS],
    /// A bit for each slot that has a field, and two for each class that has one.
    slots: u64,
    classes: u32,
}

impl Default for Shape {
    fn default() -> Self {
        Self { first: 0, last_in_class: [0; CLASSES], in_slot: [0; SLOTS], slots: 0, classes: 0 }
    }
}

#[derive(Clone, Copy, Default)]
struct Row {
    first_word: u32,
    shape: u8,
    message: u8,
}

/// The conditions that each message of a chunk meets.
#[derive(Default)]
pub(crate) struct Conditions {
    shapes: Vec<Shape>,
    fields: Buffer<Field>,
    rows: Buffer<Row>,
    /// For each message, a word that is no condition, then one for each field of its shape.
    words: Buffer<Word>,
    encoded: Vec<u8>,
    /// The names of the last shape, and the [edition](Conditions::read) that it was made for.
    names: Names,
    edition: u64,
}

#[derive(Default)]
struct Names {
    text: Vec<u8>,
    lengths: Vec<usize>,
}

/// The conditions that one message meets.
pub(super) struct Met<'a> {
    pub(super) message: u8,
    shape: &'a Shape,
    fields: &'a Buffer<Field>,
    words: &'a [Word],
}

impl Met<'_> {
    #[inline(always)]
    pub(super) fn slots(&self) -> u64 {
        self.shape.slots
    }

    #[inline(always)]
    pub(super) fn in_slot(&self, slot: usize) -> Word {
        self.words[usize::from(self.shape.in_slot[slot % SLOTS])]
    }

    /// Two bits for each class that has a condition.
    #[inline(always)]
    pub(super) fn classes(&self) -> u32 {
        self.shape.classes
    }

    #[inline(always)]
    pub(super) fn in_class(&self, class: usize) -> impl Iterator<Item = Word> {
        let mut number = usize::from(self.shape.last_in_class[class % CLASSES]);
        std::iter::from_fn(move || {
            let previous = self.fields[self.shape.first + number.checked_sub(1)?].previous_in_class;
            Some(self.words[std::mem::replace(&mut number, previous.into())])
        })
    }
}

impl Conditions {
    #[inline(always)]
    pub(super) fn of(&self, place: usize) -> Met<'_> {
        let Row { first_word, shape, message } = self.rows[place];
        Met {
            message,
            shape: &self.shapes[usize::from(shape)],
            fields: &self.fields,
            words: &self.words[first_word as usize..],
        }
    }

    #[inline(always)]
    pub(super) fn each(&self) -> impl Iterator<Item = Met<'_>> {
        (0..self.rows.len()).map(|place| self.of(place))
    }

    pub(super) fn word_count(&self) -> usize {
        self.words.len()
    }

    /// `edition` must change whenever the answers of `usage` may.
    #[inline(always)]
    pub(super) fn read(
        &mut self,
        mut inputs: &[Input],
        edition: u64,
        usage: impl Fn(&str) -> Option<Usage>,
        long_values: &Dictionary,
    ) {
        let Self { shapes, fields, rows, words, encoded, names, .. } = self;
        if std::mem::replace(&mut self.edition, edition) != edition || shapes.len() > 1 {
            shapes.clear();
            fields.clear();
        }
        rows.clear();
        words.clear();
        let mut rows = rows.append(inputs.len());
        while let [Input { headers, .. }, later @ ..] = inputs {
            if shapes.is_empty() || !names.are_those_of(headers) {
                names.replace(headers);
                shapes.push_mut(Shape { first: fields.len(), ..Shape::default() }).describe(headers, &usage, fields);
            }
            let alike;
            (alike, inputs) =
                inputs.split_at(1 + later.iter().take_while(|input| names.are_those_of(input.headers)).count());
            let number = shapes.len() as u8 - 1;
            let (fields, mut first_word) = (&fields[shapes[usize::from(number)].first..], words.len() as u32);
            let mut words = words.append(alike.len() * (1 + fields.len()));
            for input in alike {
                rows.push_if(true, Row { first_word, shape: number, message: input.message });
                first_word += 1 + fields.len() as u32;
                words.push_if(true, Word::default());
                for &Field { column, header, is_presence, .. } in fields {
                    let (_, value) = &input.headers[usize::from(header)];
                    let word = match is_presence {
                        true => condition::presence(column),
                        false => condition::equality(column, value, encoded, |text| long_values.number(text)),
                    };
                    words.push_if(true, word);
                }
            }
        }
    }
}

impl Shape {
    #[inline(always)]
    fn describe(&mut self, headers: &[Header], usage: impl Fn(&str) -> Option<Usage>, fields: &mut Buffer<Field>) {
        let mut fields = fields.append(2 * headers.len());
        let mut count = 0;
        for (header, (name, _)) in (0..).zip(headers) {
            let Some(Usage { column, tests_presence }) = usage(name) else { continue };
            let class = column as usize % CLASSES;
            let is_repeat =
                self.last_in_class[class] != 0 && headers[..header.into()].iter().any(|(earlier, _)| earlier == name);
            if is_repeat || name == "BCC" {
                continue;
            }
            let mut add = |is_presence| {
                count += 1;
                let previous_in_class = std::mem::replace(&mut self.last_in_class[class], count);
                fields.push_if(true, Field { column, header, previous_in_class, is_presence });
                if let Some(slot) = condition::slot(column, is_presence) {
                    self.in_slot[usize::from(slot)] = count;
                    self.slots |= 1 << slot;
                }
            };
            add(false);
            if tests_presence {
                add(true);
            }
            self.classes |= 0b11 << (2 * class);
        }
    }
}

impl Names {
    #[inline(always)]
    fn are_those_of(&self, headers: &[Header]) -> bool {
        let mut text = &self.text[..];
        headers.len() == self.lengths.len()
            && headers.iter().zip(&self.lengths).all(|((name, _), &length)| {
                let known;
                (known, text) = text.split_at(length);
                same_text(known, name.as_bytes())
            })
    }

    fn replace(&mut self, headers: &[Header]) {
        self.text.clear();
        self.lengths.clear();
        for (name, _) in headers {
            self.text.extend_from_slice(name.as_bytes());
            self.lengths.push(name.len());
        }
    }
}
