//! The data of a [`Snapshot`], and looking up its exchanges and queues by name or by id.
//!
//! The tables are [persistent](crate::persistent), so an edit copies only the parts that it changes.

use super::entry::ExchangeEntry;
use super::hints::{Hints, ShortName};
use crate::matching::Target;
use crate::persistent::{Slab, TextMap};
use crate::topology::without_line_breaks;
use crate::{Exchange, ExchangeId, ExchangeRef, Queue, QueueId, RouteError};
use std::{fmt, sync::Arc};

pub(crate) struct QueueEntry {
    pub(crate) id: QueueId,
    pub(crate) declared: Queue,
    /// Shared by queues that were declared alike.
    pub(crate) settings: Arc<crate::QueueSettings>,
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
    /// Unique in the process, so that a `Scratch` can tell whether it has checked a cached answer on this snapshot.
    pub(crate) version: u64,
    pub(crate) exchanges: Slab<Arc<ExchangeEntry>>,
    pub(crate) exchange_names: TextMap<Target>,
    pub(crate) exchange_hints: Hints,
    pub(crate) queues: Slab<Arc<QueueEntry>>,
    /// The queues by name. This table also serves as the bindings of the default exchange.
    pub(crate) queue_names: TextMap<Target>,
    pub(crate) binding_count: usize,
    /// How many exchanges have a plugin's type that cannot be routed.
    pub(crate) plugin_count: usize,
}

impl Snapshot {
    /// The exchange that a publish names, if it takes publishes.
    #[inline(always)]
    pub(crate) fn entrance(&self, exchange: ExchangeRef) -> Result<&ExchangeEntry, RouteError> {
        let entry = match exchange {
            ExchangeRef::Id(id) => self.entry(id),
            ExchangeRef::Name(name) => self.guess_entry(name).or_else(|| self.look_up_entrance(name)),
        };
        match (entry, exchange) {
            (Some(entry), _) if !entry.is_internal => Ok(entry),
            (Some(entry), _) => Err(refusal(RouteError::InternalExchange, &entry.declared.name)),
            (None, ExchangeRef::Name(name)) => Err(refusal(RouteError::UnknownExchange, name)),
            (None, ExchangeRef::Id(_)) => Err(RouteError::StaleExchange),
        }
    }

    /// RabbitMQ refuses a publish to `"amq.direct\n"`, so a built-in exchange is found only under its exact name.
    #[inline(never)]
    fn look_up_entrance(&self, name: &str) -> Option<&ExchangeEntry> {
        match self.exchange_names.get(name.as_bytes()) {
            Some(exchange) => self.entry(exchange.as_exchange()),
            None => self.entry_named(name).filter(|entry| !entry.declared.is_predeclared()),
        }
    }

    /// The exchange with exactly this name, if the hints lead to it.
    #[inline(always)]
    fn guess_entry(&self, name: &str) -> Option<&ExchangeEntry> {
        let name = ShortName::of(name)?;
        let guess = self.exchanges.get(self.exchange_hints.guess(&name))?;
        guess.short_name.is(&name).then_some(guess)
    }

    #[inline(always)]
    pub(crate) fn entry(&self, id: ExchangeId) -> Option<&ExchangeEntry> {
        self.exchanges.get(id.index()).map(|entry| &**entry).filter(|entry| entry.id == id)
    }

    pub(crate) fn entry_named(&self, name: &str) -> Option<&ExchangeEntry> {
        self.entry(self.exchange_id(name)?)
    }

    /// The id of the exchange with this name. Line breaks in a name are dropped, as when it is declared.
    pub fn exchange_id(&self, name: &str) -> Option<ExchangeId> {
        let found = self.exchange_names.get(name.as_bytes()).map(Target::as_exchange);
        found.or_else(|| self.exchange_id(&without_line_breaks(name)?))
    }

    /// The id of the queue with this name. Line breaks in a name are dropped, as when it is declared.
    pub fn queue_id(&self, name: &str) -> Option<QueueId> {
        let found = self.queue_names.get(name.as_bytes()).map(Target::as_queue);
        found.or_else(|| self.queue_id(&without_line_breaks(name)?))
    }

    /// The exchange with this id, or `None` if it has been deleted.
    pub fn exchange(&self, id: ExchangeId) -> Option<&Exchange> {
        self.entry(id).map(|entry| &*entry.declared)
    }

    pub(crate) fn queue_entry(&self, id: QueueId) -> Option<&QueueEntry> {
        self.queues.get(id.index()).map(|entry| &**entry).filter(|entry| entry.id == id)
    }

    /// The queue with this id, or `None` if it has been deleted.
    pub fn queue(&self, id: QueueId) -> Option<&Queue> {
        self.queue_entry(id).map(|entry| &entry.declared)
    }

    /// The settings in force on the queue with this id, or `None` if the queue has been deleted.
    pub fn queue_settings(&self, id: QueueId) -> Option<&crate::QueueSettings> {
        self.queue_entry(id).map(|entry| &*entry.settings)
    }

    /// The name of the queue with this id, or `None` if the queue has been deleted.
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

    /// One more than the highest [`QueueId::index`] in this snapshot: the length of an array with a place for every
    /// queue.
    pub fn queue_slots(&self) -> usize {
        self.queues.end()
    }

    /// How many bindings there are. [`Router::topology`](crate::Router::topology) lists them.
    pub fn binding_count(&self) -> usize {
        self.binding_count
    }
}

#[cold]
fn refusal(kind: fn(String) -> RouteError, exchange: &str) -> RouteError {
    kind(exchange.into())
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("bindings", &self.binding_count).finish_non_exhaustive()
    }
}
