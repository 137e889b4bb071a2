//! Packs a *condition*, which is a header's name with a value, into one [`Word`]. A message meets a binding's condition
//! exactly when the two words are equal.
//!
//! Each header name that bindings test is given a number, which is called its *column*. Columns start at one. From the
//! lowest byte up, a word has twelve bytes of value, three bytes for the column, and one byte for the kind of value.

use crate::Value;
use crate::hash::{read_short, window};
use crate::matching::word::Word;
use std::ops::Range;

/// The longest string that fits in the word beside the column and the kind. The kind of such a string is its length.
const INLINE: usize = 12;

#[repr(u8)]
enum Kind {
    Present = INLINE as u8 + 1,
    Void,
    Bool,
    Int,
    Float,
    LongString,
    Compound,
}

/// How many header names the three bytes of a column can tell apart.
const COLUMNS: u32 = 1 << 24;

#[inline(always)]
fn word(column: u32, kind: u8, value: u128) -> Word {
    Word::new(kind, u128::from(column) << (8 * INLINE) | value)
}

/// A message meets at most one condition in each *slot*. A column has two slots: one for the header's value, and one
/// for the header's presence.
#[inline(always)]
pub(super) fn slots(column: u32) -> Range<usize> {
    2 * column as usize..2 * column as usize + 2
}

pub(super) fn slot_of(condition: Word) -> u32 {
    let column = (condition.high >> 32) as u32 % COLUMNS;
    slots(column).start as u32 + u32::from(condition == presence(column))
}

/// The condition that a header is there, whatever its value.
#[inline(always)]
pub(super) fn presence(column: u32) -> Word {
    word(column, Kind::Present as u8, 0)
}

/// The condition that a header has this value. If the value does not fit, `number` gives its number in the dictionary.
#[inline(always)]
pub(super) fn equality(column: u32, value: &Value, spare: &mut Vec<u8>, number: impl FnOnce(&[u8]) -> u64) -> Word {
    // Only the commonest kinds are tested here. A `match` on all kinds would compile to a jump table, which the
    // processor mispredicts more often than these few comparisons.
    match value {
        Value::Str(text) if text.len() <= INLINE => word(column, text.len() as u8, inline(text.as_bytes())),
        Value::Int(number) => word(column, Kind::Int as u8, u128::from(*number as u64)),
        Value::Bool(flag) => word(column, Kind::Bool as u8, u128::from(*flag)),
        _ => rarer_equality(column, value, spare, number),
    }
}

#[inline(never)]
fn rarer_equality(column: u32, value: &Value, spare: &mut Vec<u8>, number: impl FnOnce(&[u8]) -> u64) -> Word {
    let (kind, value) = match value {
        Value::Str(text) => (Kind::LongString, number(text.as_bytes())),
        Value::Bytes(bytes) if bytes.len() <= INLINE => return word(column, bytes.len() as u8, inline(bytes)),
        Value::Bytes(bytes) => (Kind::LongString, number(bytes)),
        Value::Float(number) => (Kind::Float, number.to_bits()),
        Value::Void => (Kind::Void, 0),
        _ => (Kind::Compound, number(compound(value, spare))),
    };
    word(column, kind as u8, value.into())
}

/// Packs a short string as three overlapping windows, so that all lengths from four up take the same path.
#[inline(always)]
fn inline(text: &[u8]) -> u128 {
    let Some(last) = text.len().checked_sub(4) else { return read_short(text).into() };
    let four = |start| u128::from(u32::from_le_bytes(*window(text, start)));
    four(0) | four(last.min(4)) << 32 | four(last) << 64
}

fn compound<'s>(value: &Value, bytes: &'s mut Vec<u8>) -> &'s [u8] {
    bytes.clear();
    // At the top level, RabbitMQ cannot tell an empty array from an empty table.
    if !matches!(value, Value::Array(items) if items.is_empty())
        && !matches!(value, Value::Table(fields) if fields.is_empty())
    {
        encode(value, bytes);
    }
    bytes
}

/// Writes a value so that different values never give the same bytes.
fn encode(value: &Value, bytes: &mut Vec<u8>) {
    fn head(kind: u8, number: u64, bytes: &mut Vec<u8>) {
        bytes.push(kind);
        bytes.extend(number.to_le_bytes());
    }
    fn string(text: &str, bytes: &mut Vec<u8>) {
        head(b'S', text.len() as u64, bytes);
        bytes.extend(text.as_bytes());
    }
    match value {
        Value::Void => bytes.push(b'V'),
        Value::Bool(flag) => head(b't', u64::from(*flag), bytes),
        Value::Int(number) => head(b'l', *number as u64, bytes),
        Value::Float(number) => head(b'd', number.to_bits(), bytes),
        Value::Str(text) => string(text, bytes),
        Value::Bytes(data) => {
            head(b'x', data.len() as u64, bytes);
            bytes.extend(data);
        }
        Value::Array(items) => {
            head(b'A', items.len() as u64, bytes);
            items.iter().for_each(|item| encode(item, bytes));
        }
        Value::Table(fields) => {
            head(b'F', fields.len() as u64, bytes);
            for (name, field) in fields {
                string(name, bytes);
                encode(field, bytes);
            }
        }
    }
}
