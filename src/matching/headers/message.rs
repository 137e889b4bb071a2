//! Turning a message's headers into the conditions that it meets.
//!
//! One message mostly has the same header names as the last, in the same order: the same *shape*. The names are then
//! only compared, and not looked up.

use super::condition;
use crate::hash::{read_short, window};
use crate::matching::word::{Dictionary, Word};
use crate::{Header, Value};

/// A header name, or enough of it to tell it from all others of up to sixteen bytes.
#[derive(Clone, Copy, PartialEq)]
struct Name {
    len: usize,
    ends: (u64, u64),
}

impl Name {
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

/// A header whose value some binding may test.
#[derive(Clone, Copy)]
struct Field {
    header: u32,
    column: u32,
    is_anchor: bool,
}

/// The conditions that a message meets.
#[derive(Default)]
pub(super) struct Conditions {
    /// The condition in each [slot](condition::slot_of), or a word that is no condition.
    met: Vec<Word>,
    /// The slots that have a condition, and in which some rule has its anchor.
    anchor_slots: Vec<u32>,
    /// The shape, and the edition of the index that `fields` and `anchor_slots` were made for.
    names: Vec<Name>,
    long_names: Vec<u8>,
    edition: u64,
    fields: Vec<Field>,
    encoded: Vec<u8>,
}

impl Conditions {
    #[inline(always)]
    pub(super) fn in_slot(&self, slot: u32) -> Word {
        *self.met.get(slot as usize).unwrap_or(&Word::NONE)
    }

    /// The conditions that may be the anchor of a rule.
    #[inline(always)]
    pub(super) fn anchors(&self) -> impl Iterator<Item = Word> {
        self.anchor_slots.iter().map(|&slot| self.in_slot(slot))
    }

    #[inline(always)]
    pub(super) fn is_shaped_for(&self, headers: &[Header], edition: u64) -> bool {
        let mut long_names = &self.long_names[..];
        let is_next = |((name, _), known): (&Header, &Name)| {
            name.len() == known.len
                && match name.len() {
                    ..=Name::WHOLE => Name::of(name.as_bytes()) == *known,
                    len => long_names.split_off(..len) == Some(name.as_bytes()),
                }
        };
        self.edition == edition && headers.len() == self.names.len() && headers.iter().zip(&self.names).all(is_next)
    }

    /// Adopts the shape of these headers. `edition` must change whenever the answers of the two functions may.
    #[inline(always)]
    pub(super) fn reshape(
        &mut self,
        headers: &[Header],
        edition: u64,
        column_of: impl Fn(&str) -> Option<u32>,
        has_anchors: impl Fn(u32) -> bool,
    ) {
        for field in self.fields.drain(..) {
            self.met[condition::slots(field.column)].fill(Word::NONE);
        }
        self.anchor_slots.clear();
        self.names.clear();
        self.long_names.clear();
        self.edition = edition;
        for (header, (name, _)) in (0..).zip(headers) {
            self.names.push(Name::of(name.as_bytes()));
            if name.len() > Name::WHOLE {
                self.long_names.extend_from_slice(name.as_bytes());
            }
            // RabbitMQ takes `BCC` off a message before it is matched.
            let Some(column) = column_of(name).filter(|_| name != "BCC") else { continue };
            let slots = condition::slots(column);
            let (value_slot, presence_slot) = (slots.start as u32, slots.start as u32 + 1);
            if self.met.len() < slots.end {
                self.met.resize(slots.end, Word::NONE);
            }
            // Of a repeated name, the first counts.
            if std::mem::replace(&mut self.met[presence_slot as usize], condition::presence(column)) != Word::NONE {
                continue;
            }
            let is_anchor = has_anchors(value_slot);
            self.fields.push(Field { header, column, is_anchor });
            if is_anchor {
                self.anchor_slots.push(value_slot);
            }
            if has_anchors(presence_slot) {
                self.anchor_slots.push(presence_slot);
            }
        }
    }

    /// The headers must have the present shape.
    #[inline(always)]
    pub(super) fn read_values(&mut self, headers: &[Header], long_values: &Dictionary) {
        let met = &mut self.met[..];
        for &Field { header, column, .. } in &self.fields {
            let (_, value) = &headers[header as usize];
            met[condition::slots(column).start] = equality(column, value, &mut self.encoded, long_values);
        }
    }

    /// Appends the conditions that would be looked up as anchors if these headers had the present shape.
    #[inline(always)]
    pub(super) fn guess_anchors(&mut self, headers: &[Header], long_values: &Dictionary, anchors: &mut Vec<Word>) {
        for field in self.fields.iter().filter(|field| field.is_anchor) {
            // A compound value may be nested too deeply to read: the message has not been checked yet.
            if let Some((_, value @ (Value::Str(_) | Value::Int(_)))) = headers.get(field.header as usize) {
                anchors.push(equality(field.column, value, &mut self.encoded, long_values));
            }
        }
    }
}

#[inline(always)]
fn equality(column: u32, value: &Value, spare: &mut Vec<u8>, long_values: &Dictionary) -> Word {
    condition::equality(column, value, spare, |text| long_values.number(text))
}
