//! An MQTT or a NATS exchange: the [topic matcher](super::topic), behind a check of each key.
//!
//! A key that the protocol forbids matches nothing, as on a real server. Nearly all keys are printable ASCII, and a few
//! vector instructions show that such a key is allowed. Only the other keys go through the protocol's full rules.
//!
//! In MQTT, a key that starts with `$` matches only patterns that start with `$`, and those patterns match no other
//! key. The `$` patterns therefore have a table of their own, and the first byte of a key selects the table.

use super::hit::{CHUNK, Hit, Input};
use super::syntax::Syntax;
use super::targets::{Change, Target};
use super::topic::{Topic, Workspace};
use super::word::padded_to_sixteen;
use crate::buffer::Buffer;
use crate::cpu::positions_of;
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
        if inputs.iter().all(|input| self.is_for(&self.ordinary, input.key)) {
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
        Scan::<true>::passes(key)
    } else {
        Scan::<false>::passes(key) && first != b'.' && last != b'.'
    }
}

/// Reads a key sixteen bytes at a time, and looks for bytes that the protocol may forbid. The protocol is MQTT if
/// `IS_MQTT` is true, and NATS otherwise.
///
/// The loops over sixteen bytes are written so that each step compiles to one vector instruction.
struct Scan<const IS_MQTT: bool> {
    /// For each of the sixteen lanes, the greatest distance of a byte above [`Self::LOWEST`]. A lower byte wraps
    /// around.
    greatest: [u8; 16],
    adjacent_dots: u32,
}

impl<const IS_MQTT: bool> Scan<IS_MQTT> {
    /// The lowest byte that passes. MQTT allows a space, and NATS does not.
    const LOWEST: u8 = if IS_MQTT { b' ' } else { b'!' };
    /// The windows overlap by a byte, so that any two adjacent bytes are together in one window.
    const STEP: usize = 15;

    #[inline(always)]
    fn passes(key: &[u8]) -> bool {
        let (mut scan, mut lanes_in_key) = (Self { greatest: [0; 16], adjacent_dots: 0 }, 0xffff);
        if let Some(last) = key.len().checked_sub(16) {
            // Three windows cover most keys. Reading all three regardless is cheaper than a mispredicted branch on the
            // length.
            scan.read(window(key, 0));
            scan.read(window(key, Self::STEP.min(last)));
            scan.read(window(key, last));
            let mut from = 2 * Self::STEP;
            while from < last {
                scan.read(window(key, from));
                from += Self::STEP;
            }
        } else {
            scan.read(&padded_to_sixteen(key));
            lanes_in_key = (1 << key.len()) - 1;
        }
        let limit = b'~' - Self::LOWEST;
        for greatest in &mut scan.greatest {
            *greatest = limit.max(*greatest);
        }
        (!positions_of(limit, &scan.greatest) & lanes_in_key) | scan.adjacent_dots == 0
    }

    #[inline(always)]
    fn read(&mut self, bytes: &[u8; 16]) {
        for (greatest, &byte) in self.greatest.iter_mut().zip(bytes) {
            // `#` and `+` differ in one bit, so one comparison finds both.
            let wildcard = if IS_MQTT && byte | 8 == b'+' { u8::MAX } else { 0 };
            *greatest = (*greatest).max(byte.wrapping_sub(Self::LOWEST) | wildcard);
        }
        if !IS_MQTT {
            let dots = positions_of(b'.', bytes);
            self.adjacent_dots |= dots & dots >> 1;
        }
    }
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
