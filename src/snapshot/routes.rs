//! The answers for a batch of messages.

use crate::{QueueId, RouteError};

/// A range of [`Routes::queues`], or with an impossible end, the place of an error.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    pub(super) start: usize,
    pub(super) end: usize,
}

/// The queues of each message in a batch, in the order of the messages.
#[derive(Clone, Debug, Default)]
pub struct Routes {
    /// Messages with the same queues may share a range, and parts may belong to no message.
    pub(super) queues: Vec<QueueId>,
    pub(super) spans: Vec<Span>,
    errors: Vec<RouteError>,
}

impl Routes {
    /// How many messages were routed.
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Whether the batch was empty.
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// The queues of one message, or why it cannot be routed.
    ///
    /// # Panics
    ///
    /// If `message` is not below [`len`](Self::len).
    #[inline]
    pub fn get(&self, message: usize) -> Result<&[QueueId], &RouteError> {
        self.resolve(self.spans[message])
    }

    /// The same for each message in turn.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Result<&[QueueId], &RouteError>> {
        self.spans.iter().map(|&span| self.resolve(span))
    }

    #[inline(always)]
    pub(super) fn resolve(&self, span: Span) -> Result<&[QueueId], &RouteError> {
        self.queues.get(span.start..span.end).ok_or_else(|| &self.errors[span.start])
    }

    /// How many queue ids it stores.
    pub(crate) fn size(&self) -> usize {
        self.queues.len()
    }

    pub(super) fn clear(&mut self) {
        self.queues.clear();
        self.spans.clear();
        self.errors.clear();
    }

    /// The queues that were appended since there were `start` of them.
    #[inline(always)]
    pub(super) fn since(&self, start: usize) -> Span {
        Span { start, end: self.queues.len() }
    }

    #[cold]
    pub(super) fn refusal(&mut self, error: RouteError) -> Span {
        self.errors.push(error);
        Span { start: self.errors.len() - 1, end: usize::MAX }
    }
}
