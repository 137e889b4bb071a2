//! A publisher that is far ahead of its worker does the matching for it, where it would soon have had to wait.
//!
//! The worker still delivers, so order and back-pressure are the same either way.

use super::envelope::Blank;
use crate::{Routes, Scratch, Snapshot};

/// Smaller batches are not worth the allocation for their routes.
const LEAST_MESSAGES: usize = 32;
/// Routes wait in the ring, so they must not take much more memory than their messages.
const MOST_QUEUES_EACH: usize = 32;
const MOST_MESSAGES: usize = 512;

#[derive(Default)]
pub(super) struct Assistant {
    scratch: Option<Box<Scratch>>,
    /// How many more batches to leave alone, after one whose fan-out was too wide.
    rest: u8,
}

impl Assistant {
    /// The routes of the last of `messages`, if the worker needs help and that is worth giving.
    #[inline]
    pub(super) fn route_if<T>(
        &mut self,
        needs_help: impl FnOnce() -> bool,
        messages: &[Blank<T>],
        snapshot: &Snapshot,
    ) -> Option<Routes> {
        if messages.len() < LEAST_MESSAGES || !needs_help() {
            return None;
        }
        if self.rest > 0 {
            self.rest -= 1;
            return None;
        }
        let messages = &messages[messages.len().saturating_sub(MOST_MESSAGES)..];
        let routes =
            snapshot.route_batch(messages.iter().map(|message| message.query()), self.scratch.get_or_insert_default());
        if routes.size() > MOST_QUEUES_EACH * messages.len() {
            (self.scratch, self.rest) = (None, u8::MAX);
            return None;
        }
        Some(routes.clone())
    }
}
