//! [`Scratch`], a thread's working space for routing, and the calls that route a single message with it.
//!
//! An answer is returned as a slice, which points into the scratch space, the cache or the snapshot. So routing needs
//! no allocation once the buffers have grown.

use super::routes::COPIED_LIST;
use super::single::{Found, Ready, Work};
use super::{ExchangeEntry, Routes, Snapshot};
use crate::buffer::Buffer;
use crate::matching::{Hit, Members};
use crate::{ExchangeId, ExchangeRef, Header, QueueId, RouteError};
use std::fmt;

/// One thread's working space for routing, and its cache of recent keys.
///
/// It starts with nothing on the heap, and grows to fit the traffic. It can serve any snapshot of any router.
#[derive(Default)]
pub struct Scratch {
    pub(super) work: Work,
    pub(super) chunk_hits: Buffer<Hit>,
    pub(super) routes: Routes,
    kept: Kept,
}

/// Holds the answer to a single message, unless that answer is in the cache or the snapshot.
pub(super) struct Kept {
    one: [QueueId; 1],
    queues: Vec<QueueId>,
    list: Option<Members>,
}

impl Default for Kept {
    fn default() -> Self {
        Self { one: [QueueId::from_bits(0)], queues: Vec::new(), list: None }
    }
}

impl Kept {
    /// Returns a list's queues in a form that outlives the snapshot, by sharing or copying the list. That costs nothing
    /// if the same list is already shared.
    #[inline(always)]
    pub(super) fn hold(&mut self, members: &Members) -> &[QueueId] {
        if !self.list.as_ref().is_some_and(|list| list.is(members)) {
            if self.list.is_some() && members.queues().len() <= COPIED_LIST {
                self.queues.clear();
                self.queues.extend_from_slice(members.queues());
                return &self.queues;
            }
            self.list = Some(members.clone());
        }
        self.list.as_ref().map_or(&[], Members::queues)
    }
}

impl Scratch {
    /// An empty scratch space, which has allocated nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The exchanges that the last single message visited after the one that it was published to.
    #[inline]
    pub(crate) fn passed(&self) -> &[ExchangeId] {
        &self.work.walk.passed
    }

    /// Routes one message. If one of the snapshot's lists is the whole answer, `lend` turns that list into the returned
    /// slice.
    #[inline(always)]
    pub(super) fn route<'s, 't>(
        &'s mut self,
        snapshot: &'t Snapshot,
        entry: &'t ExchangeEntry,
        key: &[u8],
        headers: &[Header],
        lend: impl FnOnce(&'s mut Kept, &'t Members) -> &'s [QueueId],
    ) -> Result<&'s [QueueId], RouteError> {
        match snapshot.quick_lookup(entry, key, headers, &mut self.work) {
            Some(Ready::AtMostOne(queue, found)) => {
                self.kept.one = [queue];
                Ok(&self.kept.one[..usize::from(found)])
            }
            Some(Ready::Listed(members)) => Ok(lend(&mut self.kept, members)),
            Some(Ready::Cached(queues)) => Ok(self.work.recent.queues(queues)),
            None => self.search(snapshot, entry, key, headers, lend),
        }
    }

    #[inline(never)]
    fn search<'s, 't>(
        &'s mut self,
        snapshot: &'t Snapshot,
        entry: &'t ExchangeEntry,
        key: &[u8],
        headers: &[Header],
        lend: impl FnOnce(&'s mut Kept, &'t Members) -> &'s [QueueId],
    ) -> Result<&'s [QueueId], RouteError> {
        self.kept.queues.clear();
        Ok(match snapshot.search(entry, key, headers, &mut self.work, &mut self.kept.queues)? {
            Found::Listed(members) => lend(&mut self.kept, members),
            Found::Appended => &self.kept.queues,
        })
    }
}

impl Snapshot {
    /// The queues that get a message, each once and in no particular order.
    ///
    /// Never waits. For many messages, [`route_batch`](Self::route_batch) is faster.
    #[inline(always)]
    pub fn route<'s, 'e>(
        &self,
        exchange: impl Into<ExchangeRef<'e>>,
        key: impl AsRef<[u8]>,
        headers: &[Header],
        scratch: &'s mut Scratch,
    ) -> Result<&'s [QueueId], RouteError> {
        let entry = self.entrance(exchange.into())?;
        self.route_from(entry, key.as_ref(), headers, scratch)
    }

    /// [`route`](Self::route) from an exchange that [`entrance`](Self::entrance) has returned.
    #[inline(always)]
    pub(crate) fn route_from<'s>(
        &self,
        entry: &ExchangeEntry,
        key: &[u8],
        headers: &[Header],
        scratch: &'s mut Scratch,
    ) -> Result<&'s [QueueId], RouteError> {
        scratch.route(self, entry, key, headers, Kept::hold)
    }

    /// [`route`](Self::route) for a caller that holds the snapshot for as long as it uses the answer. The answer can
    /// then point into the snapshot.
    #[inline(always)]
    pub(crate) fn route_in_place<'s>(
        &'s self,
        exchange: ExchangeRef,
        key: &[u8],
        headers: &[Header],
        scratch: &'s mut Scratch,
    ) -> Result<&'s [QueueId], RouteError> {
        scratch.route(self, self.entrance(exchange)?, key, headers, |_, members| members.queues())
    }
}

impl fmt::Debug for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scratch").finish_non_exhaustive()
    }
}
