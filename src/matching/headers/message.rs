//! Turns a message's headers into the conditions that the message meets.
//!
//! The names of a message's headers, in their order, are the message's *shape*. Most messages have the same shape as
//! the message before, so the last shape is kept with the column of each name. The names then only have to be compared,
//! and not looked up.

use super::condition;
use crate::hash::{read_short, window};
use crate::matching::hit::Input;
use crate::matching::word::{Dictionary, Word};
use crate::{Header, Value};

/// A header name, as its length and the bytes at both ends. That identifies a name of up to [`Name::WHOLE`] bytes.
#[derive(Clone, Copy, PartialEq)]
struct Name {
    len: usize,
    ends: (u64, u64),
}

impl Name {
    /// The longest name that the two ends cover completely. A longer name is compared byte by byte.
    const WHOLE: usize = 16;

    #[inline(always)]
    fn of(name: &[u8]) -> Self {
        let four = |start| u32::from_le_bytes(*window(name, start)).into();
        let eight = |start| u64::from_le_bytes(*window(name, start));
        let ends = match name.len() {
            len @ 8.. => (eight(0), eight(len - 8)),
            len @ 4.. => (four(0), four(len - 4)),
            _ => (read_short(name), 0),
        };
        Self { len: name.len(), ends }
    }
}

/// One header of a shape.
#[derive(Clone, Copy)]
struct Field {
    name: Name,
    /// The header's column, or zero if no binding can test the header.
    column: u32,
    is_anchor: bool,
}

/// The conditions that a message meets.
#[derive(Clone, Copy)]
pub(super) struct MetConditions<'a> {
    by_slot: &'a [Word],
    anchor_slots: &'a [u32],
}

impl MetConditions<'_> {
    /// The condition in a [slot](condition::slots), or [`Word::NONE`].
    #[inline(always)]
    pub(super) fn in_slot(self, slot: u32) -> Word {
        self.by_slot[(slot as usize).min(self.by_slot.len() - 1)]
    }

    /// The conditions that may be the anchor of a rule.
    #[inline(always)]
    pub(super) fn anchors(self) -> impl Iterator<Item = Word> {
        self.anchor_slots.iter().map(move |&slot| self.in_slot(slot))
    }
}

/// The shape of the last message, and its conditions.
#[derive(Default)]
pub(super) struct Conditions {
    /// The message's condition in each slot. The last entry stays empty, and stands for all later slots.
    by_slot: Vec<Word>,
    /// The slots that have a condition, and in which some rule has its anchor.
    anchor_slots: Vec<u32>,
    fields: Vec<Field>,
    long_names: Vec<u8>,
    /// The edition of the index that the shape was made for.
    edition: u64,
    encoded: Vec<u8>,
}

impl Conditions {
    /// Reads a message's conditions. Returns false if the message does not have the remembered shape.
    #[inline(always)]
    pub(super) fn read(&mut self, headers: &[Header], edition: u64, long_values: &Dictionary) -> bool {
        if self.edition != edition || headers.len() != self.fields.len() {
            return false;
        }
        let (by_slot, mut long_names) = (&mut self.by_slot[..], &self.long_names[..]);
        for ((name, value), &Field { name: known, column, .. }) in headers.iter().zip(&self.fields) {
            let is_known = match name.len() {
                len if len != known.len => false,
                ..=Name::WHOLE => Name::of(name.as_bytes()) == known,
                len => long_names.split_off(..len) == Some(name.as_bytes()),
            };
            if !is_known {
                return false;
            }
            if column != 0 {
                by_slot[condition::slots(column).start] = equality(column, value, &mut self.encoded, long_values);
            }
        }
        true
    }

    /// The conditions of the message that was read last.
    #[inline(always)]
    pub(super) fn met(&self) -> MetConditions<'_> {
        assert!(!self.by_slot.is_empty());
        MetConditions { by_slot: &self.by_slot, anchor_slots: &self.anchor_slots }
    }

    /// Adopts the shape of these headers, and reads the headers. `edition` must change whenever `column_of` or
    /// `has_anchors` may answer differently.
    #[inline(always)]
    pub(super) fn reshape(
        &mut self,
        headers: &[Header],
        edition: u64,
        long_values: &Dictionary,
        column_of: impl Fn(&str) -> Option<u32>,
        has_anchors: impl Fn(u32) -> bool,
    ) {
        self.make_room(0);
        for field in self.fields.drain(..) {
            self.by_slot[condition::slots(field.column)].fill(Word::NONE);
        }
        self.anchor_slots.clear();
        self.long_names.clear();
        self.edition = edition;
        for (name, value) in headers {
            if name.len() > Name::WHOLE {
                self.long_names.extend_from_slice(name.as_bytes());
            }
            let mut field = Field { name: Name::of(name.as_bytes()), column: 0, is_anchor: false };
            // RabbitMQ takes `BCC` off a message before matching. If a name is repeated, the first header counts.
            if let Some(column) = column_of(name).filter(|&column| name != "BCC" && self.is_empty_in(column)) {
                self.make_room(column);
                let (slots, value) =
                    (condition::slots(column), equality(column, value, &mut self.encoded, long_values));
                self.by_slot[slots.clone()].copy_from_slice(&[value, condition::presence(column)]);
                self.anchor_slots.extend(slots.clone().map(|slot| slot as u32).filter(|&slot| has_anchors(slot)));
                field = Field { column, is_anchor: has_anchors(slots.start as u32), ..field };
            }
            self.fields.push(field);
        }
    }

    #[inline(always)]
    fn is_empty_in(&self, column: u32) -> bool {
        self.met().in_slot(condition::slots(column).start as u32) == Word::NONE
    }

    #[inline(always)]
    fn make_room(&mut self, column: u32) {
        let len = condition::slots(column).end + 1;
        if self.by_slot.len() < len {
            self.by_slot.resize(len, Word::NONE);
        }
    }

    /// Appends the conditions that the messages in `inputs` would look up as anchors if they had the remembered shape.
    #[inline(always)]
    pub(super) fn guess_anchors(&mut self, inputs: &[Input], long_values: &Dictionary, anchors: &mut Vec<Word>) {
        for (at, field) in self.fields.iter().enumerate().filter(|(_, field)| field.is_anchor) {
            for input in inputs {
                // A compound value may be nested too deeply to read: the message has not been checked yet.
                if let Some((_, value @ (Value::Str(_) | Value::Int(_)))) = input.headers.get(at) {
                    anchors.push(equality(field.column, value, &mut self.encoded, long_values));
                }
            }
        }
    }
}

#[inline(always)]
fn equality(column: u32, value: &Value, spare: &mut Vec<u8>, long_values: &Dictionary) -> Word {
    condition::equality(column, value, spare, |text| if long_values.is_empty() { 0 } else { long_values.number(text) })
}
