//! What goes into a matcher and what comes out.
//!
//! A matcher reads one message, or a *chunk* of messages that go to the same exchange, and appends a [`Hit`] for each
//! key, pattern or set of conditions that matches.

use super::targets::Target;
use crate::Header;

/// The most messages that are matched together: enough to overlap cache misses, and few enough that the working
/// space stays in the first-level cache.
pub(crate) const CHUNK: usize = 64;

/// What a matcher reads of a message.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) headers: &'a [Header<'a>],
}

/// One match of one message. Several hits of a message may lead to the same queue.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hit {
    pub(crate) target: Target,
    /// The message's position in its chunk.
    pub(crate) message: u8,
}

impl Hit {
    /// A hit of a message that is matched by itself, outside a chunk.
    #[inline(always)]
    pub(crate) fn only(target: Target) -> Self {
        Self { target, message: 0 }
    }
}
