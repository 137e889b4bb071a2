//! A queue, and what it is declared with.

use super::{Policies, Policy, QueueType, Version};
use crate::Headers;
use std::{fmt, sync::Arc, time::Duration};

/// What a full queue does with the next message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overflow {
    /// Holds back those who publish to it. Nothing is lost.
    #[default]
    Block,
    /// Drops its oldest message, or dead-letters it.
    DropHead,
    /// Refuses the new message. Other queues keep their copies.
    RejectPublish,
    /// Refuses the new message and dead-letters it. A quorum queue does [`DropHead`](Self::DropHead) instead.
    RejectPublishDlx,
}

impl Overflow {
    /// RabbitMQ's name for it, such as `drop-head`. It has none for `block`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Block => "block",
            Self::DropHead => "drop-head",
            Self::RejectPublish => "reject-publish",
            Self::RejectPublishDlx => "reject-publish-dlx",
        }
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        [Self::DropHead, Self::RejectPublish, Self::RejectPublishDlx].into_iter().find(|known| known.as_str() == name)
    }
}

impl fmt::Display for Overflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A declared queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Queue {
    /// Its name.
    pub name: Arc<str>,
    /// What it was declared with.
    pub options: QueueOptions,
}

/// What a queue is declared with. A [`Router`](crate::Router) only records these; an engine acts on them.
///
/// A setting can be given by its method or as RabbitMQ's argument, and the method wins. Policies have a say too, so
/// ask [`Queue::settings`](crate::Queue::settings) what is in force.
///
/// ```
/// use leveret::{QueueOptions, Router};
/// use std::time::Duration;
///
/// let router = Router::new();
/// let wait = router.declare_queue_with("wait", QueueOptions::default().message_ttl(Duration::from_secs(5)))?;
/// let again = router.declare_queue_with("wait", QueueOptions::default().arguments([("x-message-ttl", 5000)]))?;
/// assert_eq!(wait, again);
/// # Ok::<(), leveret::TopologyError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueOptions {
    /// How many messages fill it (`x-max-length`).
    pub capacity: Option<usize>,
    /// What it does when full (`x-overflow`). [`Overflow::Block`] gives way to an argument or a policy, and a limit
    /// from one of those drops the head by default, as on RabbitMQ.
    pub overflow: Overflow,
    /// Its type (`x-queue-type`).
    pub queue_type: Option<QueueType>,
    /// It is deleted when its consumer leaves.
    pub auto_delete: bool,
    /// Kept for export. Nothing here is written to disk.
    pub durable: bool,
    /// RabbitMQ's arguments. [`Queue::ignored_settings`](crate::Queue::ignored_settings) names those without effect.
    pub arguments: Headers,
    /// The type that its vhost gives to queues that state none.
    pub(crate) default_type: QueueType,
    /// The version of RabbitMQ whose rules it follows.
    pub(crate) version: Version,
    pub(crate) policies: Policies,
    pub(crate) extras: Option<Arc<Extras>>,
}

/// The options that most queues do without. They lie behind a pointer, because every queue holds its options.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extras {
    pub(crate) max_bytes: Option<u64>,
    pub(crate) message_ttl: Option<Duration>,
    pub(crate) delivery_limit: Option<u32>,
    pub(crate) max_priority: Option<u8>,
    pub(crate) dead_letter_exchange: Option<Arc<str>>,
    pub(crate) dead_letter_key: Option<Arc<str>>,
}

impl Extras {
    pub(crate) fn unless_empty(self) -> Option<Arc<Self>> {
        (self != Self::default()).then(|| Arc::new(self))
    }
}

impl QueueOptions {
    /// The capacity that an engine gives by default to a queue that states none.
    pub const DEFAULT_CAPACITY: usize = 65_536;

    /// Sets how many messages fill the queue.
    pub fn capacity(self, messages: usize) -> Self {
        Self { capacity: Some(messages), ..self }
    }

    /// Sets how many bytes of payload fill the queue (`x-max-length-bytes`).
    pub fn max_bytes(self, bytes: u64) -> Self {
        self.with_extra(|extras| extras.max_bytes = Some(bytes))
    }

    /// Sets what the queue does when full.
    pub fn overflow(self, overflow: Overflow) -> Self {
        Self { overflow, ..self }
    }

    /// Expires a message that has waited this long, rounded up to whole milliseconds (`x-message-ttl`).
    pub fn message_ttl(self, ttl: Duration) -> Self {
        self.with_extra(|extras| extras.message_ttl = Some(ttl))
    }

    /// Gives up on a message that is put back more than `returns` times, so it is delivered `returns + 1` times at
    /// most (`x-delivery-limit`). RabbitMQ has this only for quorum queues; here it works on a classic queue too.
    pub fn delivery_limit(self, returns: u32) -> Self {
        self.with_extra(|extras| extras.delivery_limit = Some(returns))
    }

    /// Publishes to this exchange, if it exists at the time, what is rejected, expires, overflows or passes the
    /// delivery limit (`x-dead-letter-exchange`).
    pub fn dead_letter_exchange(self, exchange: impl AsRef<str>) -> Self {
        self.with_extra(|extras| extras.dead_letter_exchange = Some(exchange.as_ref().into()))
    }

    /// Gives dead letters this routing key, in place of their own key, `CC` and `BCC` (`x-dead-letter-routing-key`).
    pub fn dead_letter_key(self, key: impl AsRef<str>) -> Self {
        self.with_extra(|extras| extras.dead_letter_key = Some(key.as_ref().into()))
    }

    /// Gives a classic queue the priorities from 0 to `max` (`x-max-priority`). A quorum queue has
    /// [priorities of its own](crate::policy::Priorities), whatever this says.
    pub fn max_priority(self, max: u8) -> Self {
        self.with_extra(|extras| extras.max_priority = Some(max))
    }

    /// Sets the type.
    pub fn queue_type(self, queue_type: QueueType) -> Self {
        Self { queue_type: Some(queue_type), ..self }
    }

    /// Deletes the queue when its consumer leaves.
    pub fn auto_delete(self) -> Self {
        Self { auto_delete: true, ..self }
    }

    /// Sets whether an export calls the queue durable.
    pub fn durable(self, durable: bool) -> Self {
        Self { durable, ..self }
    }

    /// Sets RabbitMQ's arguments.
    pub fn arguments(self, arguments: impl Into<Headers>) -> Self {
        Self { arguments: arguments.into(), ..self }
    }

    /// Puts the queue under these policies, whose patterns are taken to match its name.
    pub fn policies(self, policies: impl IntoIterator<Item = Policy>) -> Self {
        Self { policies: policies.into_iter().map(Arc::new).collect(), ..self }
    }

    fn with_extra(mut self, set: impl FnOnce(&mut Extras)) -> Self {
        set(Arc::make_mut(self.extras.get_or_insert_default()));
        self
    }
}

impl Default for QueueOptions {
    fn default() -> Self {
        Self {
            capacity: None,
            overflow: Overflow::Block,
            queue_type: None,
            auto_delete: false,
            durable: true,
            arguments: Headers::new(),
            default_type: QueueType::Classic,
            version: Version::default(),
            policies: Policies::default(),
            extras: None,
        }
    }
}
