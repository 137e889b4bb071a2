//! A whole topology, frozen, and routing on it.

mod admit;
mod batch;
mod cache;
mod dead_letter;
mod marks;
mod routes;
mod trace;
mod walk;

pub(crate) use admit::check_message;
pub use admit::routing_keys;
pub use batch::Query;
pub use dead_letter::{DeadLetter, DeadLetterError, Death, DeathReason, Dying};
pub use routes::Routes;
pub use trace::Hop;

use crate::matching::{Matcher, Target};
use crate::persistent::{Slab, TextMap};
use crate::{Exchange, ExchangeId, ExchangeKind, ExchangeRef, Header, Queue, QueueId, RouteError};
use std::{fmt, sync::Arc};

#[derive(Clone)]
pub(crate) struct ExchangeEntry {
    pub(crate) id: ExchangeId,
    pub(crate) declared: Arc<Exchange>,
    pub(crate) matcher: Matcher,
}

pub(crate) struct QueueEntry {
    pub(crate) id: QueueId,
    pub(crate) declared: Queue,
    pub(crate) settings: crate::QueueSettings,
}

/// A topology at one moment. It never changes, so any number of threads can route on it.
///
/// Get one from [`Router::snapshot`](crate::Router::snapshot). Successive snapshots share all that they have in
/// common.
///
/// ```
/// use leveret::{Router, Scratch};
///
/// let router = Router::new();
/// let errors = router.declare_queue("errors")?;
/// router.bind("amq.topic", "errors", "#.error")?;
/// let before = router.snapshot();
/// router.delete_queue("errors")?;
///
/// let mut scratch = Scratch::new();
/// assert_eq!(before.route("amq.topic", "db.error", &[], &mut scratch)?, [errors]);
/// assert_eq!(router.snapshot().route("amq.topic", "db.error", &[], &mut scratch)?, []);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Snapshot {
    /// Unique in the process, so that a [`Scratch`] can tell whether its cached answers hold.
    pub(crate) version: u64,
    pub(crate) exchanges: Slab<Arc<ExchangeEntry>>,
    pub(crate) exchange_names: TextMap<Target>,
    pub(crate) queues: Slab<Arc<QueueEntry>>,
    /// Also the bindings of the default exchange.
    pub(crate) queue_names: TextMap<Target>,
    pub(crate) binding_count: usize,
    pub(crate) plugin_count: usize,
}

/// One thread's working space for routing, and its cache of recent keys.
///
/// Routing allocates only while this grows to fit the traffic. It can serve any snapshot of any router.
#[derive(Default)]
pub struct Scratch {
    walk: walk::Walk,
    cache: cache::Cache,
    chunk_hits: crate::buffer::Buffer<crate::matching::Hit>,
    routes: Routes,
}

impl Scratch {
    /// An empty one.
    pub fn new() -> Self {
        Self::default()
    }
}

impl ExchangeEntry {
    #[inline]
    pub(crate) fn is_default(&self) -> bool {
        self.id.index == 0
    }

    /// Whether matching goes by the key, and costs more than looking that up in a cache.
    #[inline]
    fn is_worth_caching(&self) -> bool {
        matches!(self.declared.options.kind, ExchangeKind::Topic | ExchangeKind::ConsistentHash)
            && !self.matcher.reads_headers()
    }
}

impl Snapshot {
    /// The queues that get a message, each once and in no particular order.
    ///
    /// Never waits. For many messages, [`route_batch`](Self::route_batch) is faster.
    #[inline]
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

    pub(crate) fn route_from<'s>(
        &self,
        entry: &ExchangeEntry,
        key: &[u8],
        headers: &[Header],
        scratch: &'s mut Scratch,
    ) -> Result<&'s [QueueId], RouteError> {
        let Scratch { walk, cache, routes, .. } = scratch;
        routes.queues.clear();
        Ok(match self.route_one(entry, key, headers, walk, cache, &mut routes.queues)? {
            Some(cached) => cache.queues(cached),
            None => &routes.queues,
        })
    }

    /// Appends a message's queues to `queues`, or else tells where the cache has them.
    #[inline(always)]
    fn route_one(
        &self,
        entry: &ExchangeEntry,
        key: &[u8],
        headers: &[Header],
        walk: &mut walk::Walk,
        cache: &mut cache::Cache,
        queues: &mut Vec<QueueId>,
    ) -> Result<Option<cache::Answer>, RouteError> {
        let message = walk::Subject { key, headers, has_more_keys: check_message(key, headers)? };
        let mut missed = None;
        if entry.is_worth_caching() && !message.has_more_keys && cache.is_awake_for(self.version, 1) {
            let key = cache.key(entry.id, key);
            match cache.get(&key) {
                Some(answer) => return Ok(Some(answer)),
                None => missed = Some(key),
            }
        }
        let start = queues.len();
        let depends_on = walk.run(self, entry, &message, queues, &mut ())?;
        if let Some(key) = missed {
            cache.offer(&key, &queues[start..], depends_on);
        }
        Ok(None)
    }

    /// The exchange that a publish names, if it takes publishes.
    #[inline(always)]
    pub(crate) fn entrance(&self, exchange: ExchangeRef) -> Result<&ExchangeEntry, RouteError> {
        let entry = match exchange {
            ExchangeRef::Id(id) => self.entry(id).ok_or(RouteError::StaleExchange)?,
            ExchangeRef::Name(name) => {
                self.entry_named(name).ok_or_else(|| RouteError::UnknownExchange(name.into()))?
            }
        };
        if entry.declared.options.internal {
            return Err(RouteError::InternalExchange(entry.declared.name.to_string()));
        }
        Ok(entry)
    }

    #[inline(always)]
    pub(crate) fn entry(&self, id: ExchangeId) -> Option<&ExchangeEntry> {
        self.exchanges.get(id.index()).map(|entry| &**entry).filter(|entry| entry.id == id)
    }

    #[inline]
    pub(crate) fn entry_named(&self, name: &str) -> Option<&ExchangeEntry> {
        self.entry(self.exchange_id(name)?)
    }

    /// The id of the exchange with this name.
    #[inline]
    pub fn exchange_id(&self, name: &str) -> Option<ExchangeId> {
        self.exchange_names.get(name.as_bytes()).map(Target::as_exchange)
    }

    /// The id of the queue with this name.
    pub fn queue_id(&self, name: &str) -> Option<QueueId> {
        self.queue_names.get(name.as_bytes()).map(Target::as_queue)
    }

    /// The exchange with this id, unless it is stale.
    pub fn exchange(&self, id: ExchangeId) -> Option<&Exchange> {
        self.entry(id).map(|entry| &*entry.declared)
    }

    /// The queue with this id, unless it is stale.
    pub fn queue(&self, id: QueueId) -> Option<&Queue> {
        self.queues.get(id.index()).filter(|entry| entry.id == id).map(|entry| &entry.declared)
    }

    /// The settings in force on the queue with this id, unless it is stale.
    pub fn queue_settings(&self, id: QueueId) -> Option<&crate::QueueSettings> {
        self.queues.get(id.index()).filter(|entry| entry.id == id).map(|entry| &entry.settings)
    }

    /// The name of the queue with this id, unless it is stale.
    pub fn queue_name(&self, id: QueueId) -> Option<&str> {
        self.queue(id).map(|queue| &*queue.name)
    }

    /// Every exchange, the predeclared ones included, by index.
    pub fn exchanges(&self) -> impl Iterator<Item = (ExchangeId, &Exchange)> {
        self.exchanges.iter().map(|entry| (entry.id, &*entry.declared))
    }

    /// Every queue, by index.
    pub fn queues(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.queues.iter().map(|entry| (entry.id, &entry.declared))
    }

    /// The length of an array that every [`QueueId::index`] here fits.
    pub fn queue_slots(&self) -> usize {
        self.queues.end()
    }

    /// How many bindings there are. [`Router::topology`](crate::Router::topology) lists them.
    pub fn binding_count(&self) -> usize {
        self.binding_count
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("bindings", &self.binding_count).finish_non_exhaustive()
    }
}

impl fmt::Debug for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scratch").finish_non_exhaustive()
    }
}
