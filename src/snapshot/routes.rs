//! The answers for a batch of messages.
//!
//! The queues of all the messages are stored in one vector, and each message has a [`Span`] of it. Long lists and
//! errors are kept in a second vector, so that they need not be copied.

use super::cache::Cache;
use super::single::{Found, Ready};
use crate::matching::Members;
use crate::{ExchangeId, QueueId, RouteError};
use std::{fmt, ops::Range};

/// A list with more queues than this is shared with the snapshot. Copying a shorter one costs less than the atomic
/// operations on its reference count.
pub(super) const COPIED_LIST: usize = 64;

/// A range of [`Routes::queues`]. If `end` is `usize::MAX`, then `start` is an index into [`Routes::aside`] instead.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    pub(super) start: usize,
    pub(super) end: usize,
}

/// The queues of each message in a batch, in the order of the messages.
#[derive(Clone, Default)]
pub struct Routes {
    /// Messages with the same queues may share a range, and parts may belong to no message.
    pub(super) queues: Vec<QueueId>,
    pub(super) spans: Vec<Span>,
    /// The answers that are long lists or refusals.
    aside: Vec<Result<Members, RouteError>>,
    /// The address and the span of the last list that was an answer. Consecutive messages often have the same list.
    last_list: (usize, Span),
    /// Each message that passed through further exchanges, in rising order, with the range of those exchanges in
    /// `passed`.
    passed_ranges: Vec<(usize, Range<usize>)>,
    passed: Vec<ExchangeId>,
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

    /// What [`get`](Self::get) returns, for each message in turn.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Result<&[QueueId], &RouteError>> {
        self.spans.iter().map(|&span| self.resolve(span))
    }

    #[inline(always)]
    fn resolve(&self, span: Span) -> Result<&[QueueId], &RouteError> {
        match self.queues.get(span.start..span.end) {
            Some(queues) => Ok(queues),
            None => self.aside[span.start].as_ref().map(Members::queues),
        }
    }

    pub(crate) fn has_passed_any(&self) -> bool {
        !self.passed_ranges.is_empty()
    }

    /// The exchanges that a message visited after the one that it was published to.
    #[inline]
    pub(crate) fn passed(&self, message: usize) -> &[ExchangeId] {
        match self.passed_ranges.binary_search_by_key(&message, |&(message, _)| message) {
            Ok(at) => &self.passed[self.passed_ranges[at].1.clone()],
            Err(_) => &[],
        }
    }

    pub(super) fn clear(&mut self) {
        self.queues.clear();
        self.spans.clear();
        self.aside.clear();
        self.last_list = Default::default();
        self.passed_ranges.clear();
        self.passed.clear();
    }

    /// Stores an answer that a quick lookup has found.
    #[inline(always)]
    pub(super) fn keep_ready(&mut self, answer: Ready, recent: &Cache) -> Span {
        let start = self.queues.len();
        match answer {
            Ready::AtMostOne(queue, found) => {
                self.queues.push(queue);
                Span { start, end: start + usize::from(found) }
            }
            Ready::Listed(members) => self.keep_list(members),
            Ready::Cached(queues) => {
                recent.append_padded(queues, &mut self.queues);
                Span { start, end: start + queues.len as usize }
            }
        }
    }

    /// Stores the answer that `search` gives. `search` is passed the vector to append to.
    #[inline(always)]
    pub(super) fn keep_found<'t>(
        &mut self,
        search: impl FnOnce(&mut Vec<QueueId>) -> Result<Found<'t>, RouteError>,
    ) -> Span {
        let start = self.queues.len();
        match search(&mut self.queues) {
            Ok(Found::Listed(members)) => self.keep_list(members),
            Ok(Found::Appended) => Span { start, end: self.queues.len() },
            Err(error) => self.set_aside(Err(error)),
        }
    }

    #[inline(always)]
    pub(super) fn keep_list(&mut self, members: &Members) -> Span {
        let address = std::ptr::from_ref(members).addr();
        if self.last_list.0 != address {
            self.last_list = (address, self.keep_new_list(members));
        }
        self.last_list.1
    }

    fn keep_new_list(&mut self, members: &Members) -> Span {
        if members.queues().len() > COPIED_LIST {
            self.set_aside(Ok(members.clone()))
        } else {
            let start = self.queues.len();
            self.queues.extend_from_slice(members.queues());
            Span { start, end: self.queues.len() }
        }
    }

    #[cold]
    pub(super) fn set_aside(&mut self, answer: Result<Members, RouteError>) -> Span {
        self.aside.push(answer);
        Span { start: self.aside.len() - 1, end: usize::MAX }
    }

    /// Messages must be noted in rising order.
    #[inline(always)]
    pub(super) fn note_passed(&mut self, message: usize, passed: &[ExchangeId]) {
        if !passed.is_empty() {
            self.passed_ranges.push((message, self.passed.len()..self.passed.len() + passed.len()));
            self.passed.extend_from_slice(passed);
        }
    }
}

impl fmt::Debug for Routes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
