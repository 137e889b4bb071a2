//! An MQTT or a NATS exchange: the [topic matcher](super::topic), behind a check of each key.
//!
//! A key that the protocol forbids matches nothing, as on a real server. Nearly all keys are printable ASCII, and a few
//! vector instructions show that such a key is allowed. Only the other keys go through the protocol's full rules.
//!
//! In MQTT, a key that starts with `$` matches only patterns that start with `$`, and those patterns match no other key.
//! The `$` patterns therefore have a table of their own, and the first byte of a key selects the table.

use super::hit::{CHUNK, Hit, Input};
use super::syntax::Syntax;
use super::targets::{Change, Target};
use super::topic::{Topic, Workspace};
use super::word::padded_to_sixteen;
use crate::buffer::Buffer;
use crate::cpu::{positions_of, with_wide_instructions};
use crate::hash::window;
use arrayvec::ArrayVec;
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct Subjects {
    ordinary: Topic,
    /// The patterns that start with `$` on an MQTT exchange. The table is made for the first such pattern.
    reserved: Option<Arc<Topic>>,
}

impl Subjects {
    pub(super) fn new(syntax: Syntax) -> Self {
        Self { ordinary: Topic::new(syntax), reserved: None }
    }

    #[inline(always)]
    pub(super) fn syntax(&self) -> Syntax {
        self.ordinary.syntax()
    }

    /// Replaces what a pattern leads to. The pattern must be one that the protocol allows.
    pub(super) fn update(
        &mut self,
        change: Change,
        pattern: &str,
        apply: impl FnOnce(Option<Target>) -> Option<Target>,
    ) {
        let syntax = self.syntax();
        let table = if syntax.is_reserved(pattern.as_bytes()) {
            Arc::make_mut(self.reserved.get_or_insert_with(|| Arc::new(Topic::new(syntax))))
        } else {
            &mut self.ordinary
        };
        table.update(change, pattern, apply);
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &Topic> {
        std::iter::once(&self.ordinary).chain(self.reserved.as_deref())
    }

    /// The table whose patterns can match a key. There is none for a forbidden key.
    #[inline(always)]
    fn table_for(&self, key: &[u8]) -> Option<&Topic> {
        let syntax = self.syntax();
        if !is_surely_allowed(syntax, key) && syntax.check_key(key).is_err() {
            return None;
        }
        if syntax.is_reserved(key) { self.reserved.as_deref() } else { Some(&self.ordinary) }
    }

    /// Appends the hits of one key.
    #[inline(always)]
    pub(super) fn find(&self, key: &[u8], workspace: &mut Workspace, hits: &mut Buffer<Hit>) {
        if let Some(table) = self.table_for(key) {
            table.find(key, workspace, hits);
        }
    }

    /// Appends the hits of a chunk, in no particular order.
    pub(crate) fn find_each(&self, inputs: &[Input], workspace: &mut Workspace, hits: &mut Buffer<Hit>) {
        let all_are_ordinary = with_wide_instructions(
            #[inline(always)]
            || {
                for input in inputs {
                    if !self.is_for(&self.ordinary, input.key) {
                        return false;
                    }
                }
                true
            },
        );
        if all_are_ordinary {
            return self.ordinary.find_each(inputs, workspace, hits);
        }
        for table in self.tables() {
            // The table sees only its own keys, so the hits must be given their places in the whole chunk afterwards.
            let own = inputs.iter().zip(0..).filter(|(input, _)| self.is_for(table, input.key));
            let (own_inputs, places): (ArrayVec<Input, CHUNK>, ArrayVec<u8, CHUNK>) = own.map(|(a, b)| (*a, b)).unzip();
            let first_hit = hits.len();
            table.find_each(&own_inputs, workspace, hits);
            for hit in &mut hits[first_hit..] {
                hit.message = places[usize::from(hit.message)];
            }
        }
    }

    #[inline(always)]
    fn is_for(&self, table: &Topic, key: &[u8]) -> bool {
        self.table_for(key).is_some_and(|found| std::ptr::eq(found, table))
    }
}

/// A quick test that passes every allowed key of printable ASCII, and no forbidden key.
#[inline(always)]
fn is_surely_allowed(syntax: Syntax, key: &[u8]) -> bool {
    let (Some(&first), Some(&last)) = (key.first(), key.last()) else { return false };
    if syntax == Syntax::Mqtt {
        // `#` and `+` differ in one bit, so one comparison finds both.
        let is_suspect = |byte: u8| (byte.wrapping_sub(b' ') > b'~' - b' ') | (byte | 8 == b'+');
        !scan(key, is_suspect).has_suspect_byte
    } else {
        let found = scan(key, |byte| byte <= b' ');
        !(found.has_suspect_byte | found.has_adjacent_dots | (first == b'.') | (last == b'.'))
    }
}

/// What [`scan`] found in a key. The compiler drops the work for a field that the caller does not read.
struct Scan {
    has_suspect_byte: bool,
    has_adjacent_dots: bool,
}

/// Reads a key sixteen bytes at a time. The windows overlap, so that any two adjacent bytes are together in one window.
#[inline(always)]
fn scan(key: &[u8], is_suspect: impl Fn(u8) -> bool) -> Scan {
    const STEP: usize = 15;
    let (mut suspects, mut adjacent_dots) = ([0_u8; 16], 0);
    let mut read = |bytes: &[u8; 16]| {
        for at in 0..16 {
            suspects[at] |= if is_suspect(bytes[at]) { u8::MAX } else { 0 };
        }
        let dots = positions_of(b'.', bytes);
        adjacent_dots |= dots & dots >> 1;
    };
    let mut in_key = u32::MAX;
    if let Some(last) = key.len().checked_sub(16) {
        // Four windows cover most keys, and reading all four regardless avoids a mispredicted branch on the length.
        read(window(key, 0));
        read(window(key, STEP.min(last)));
        read(window(key, (2 * STEP).min(last)));
        read(window(key, last));
        let mut from = 3 * STEP;
        while from < last {
            read(window(key, from));
            from += STEP;
        }
    } else {
        read(&padded_to_sixteen(key));
        in_key = (1 << key.len()) - 1;
    }
    Scan { has_suspect_byte: positions_of(u8::MAX, &suspects) & in_key != 0, has_adjacent_dots: adjacent_dots != 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_test_agrees_with_the_full_rules_at_every_place_and_length() {
        let pieces: [&[u8]; 13] =
            [b"+", b"#", b"*", b"$", b" ", b"\t", b"\0", b"\x7f", b"\xff", b".", b"..", b"//", b"~"];
        for syntax in [Syntax::Mqtt, Syntax::Nats] {
            for (piece, len) in pieces.into_iter().flat_map(|piece| (0..100).map(move |len| (piece, len))) {
                for at in 0..=len {
                    let key = [&vec![b'a'; at], piece, &vec![b'a'; len - at]].concat();
                    let (quick, full) = (is_surely_allowed(syntax, &key), syntax.check_key(&key).is_ok());
                    let is_printable = piece.iter().all(|byte| (b' '..=b'~').contains(byte));
                    assert!(quick == full || (full && !is_printable), "{syntax:?}: {}", key.escape_ascii());
                }
            }
        }
    }
}
