//! Rings, workers, queues and consumers around a topology. `docs/design.md` follows a message through them.

mod account;
mod assistant;
mod batch;
mod budget;
mod builder;
mod channel;
mod collector;
mod consumer;
mod courier;
mod dispatch;
mod envelope;
mod error;
mod hub;
mod intake;
mod lane;
mod membership;
mod message;
#[cfg(all(test, leveret_loom))]
mod models;
mod offer;
mod pacer;
mod parcel;
mod publisher;
mod registry;
mod ring;
mod shard;
mod sorter;
mod spares;
mod stats;
mod view;

pub use account::Flushed;
pub use batch::{Batch, Group};
pub use builder::Builder;
pub use consumer::Consumer;
pub use envelope::Envelope;
pub use error::{ConsumeError, EngineError, PublishError, RecvError, Refusal};
pub use membership::Membership;
pub use message::{Delivery, Message, Returned};
pub use publisher::Publisher;
pub use stats::{EngineStats, ExchangeStats, QueueStats};

use crate::router::single_edits;
use crate::sync::{Mutex, lock, thread};
use crate::{Edit, ExchangeId, QueueId, Snapshot, Topology, TopologyError};
use builder::Settings;
use collector::Collector;
use hub::Hub;
use intake::Intake;
use std::{fmt, io, sync::Arc};

/// A message bus for payloads of type `T`, with RabbitMQ's routing.
///
/// Share it by reference or in an `Arc`. Dropping it [shuts it down](Self::shutdown).
///
/// ```
/// let engine = leveret::Engine::start()?;
/// for queue in ["audit", "mail"] {
///     engine.declare_queue(queue)?;
///     engine.bind("amq.fanout", queue, "")?;
/// }
/// engine.publisher().publish("amq.fanout", "", String::from("signed up"))?;
/// assert_eq!(engine.consume("audit")?.recv()?.payload(), "signed up");
/// assert_eq!(engine.consume("mail")?.recv()?.into_payload(), "signed up");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Engine<T> {
    hub: Arc<Hub<T>>,
    threads: Mutex<Vec<thread::JoinHandle<()>>>,
    thread_ids: Vec<thread::ThreadId>,
}

impl<T: Send + Sync + 'static> Engine<T> {
    /// Starts an engine with the defaults of [`Builder`].
    pub fn start() -> io::Result<Self> {
        Builder::new().start()
    }
}

impl<T> Engine<T> {
    /// A new publisher.
    pub fn publisher(&self) -> Publisher<T> {
        Publisher(Intake::new(Arc::clone(&self.hub)))
    }

    /// A consumer of one queue, which must have no other.
    pub fn consume(&self, queue: &str) -> Result<Consumer<T>, ConsumeError> {
        let mut consumer = self.consumer();
        consumer.join(queue).map(|()| consumer)
    }

    /// A consumer with no queues yet.
    pub fn consumer(&self) -> Consumer<T> {
        Consumer(Collector::new(Arc::clone(&self.hub)))
    }

    /// Makes several changes as one commit, as [`Router::edit`](crate::Router::edit) does. Each message is routed
    /// by the topology that was in force when it was published. Deleting a queue drops its messages.
    ///
    /// Waits for other writers, and never for a publisher or a consumer. `changes` must not edit or list this engine
    /// except through its argument, nor drop the consumer of an auto-delete queue.
    pub fn edit<R, E>(&self, changes: impl FnOnce(&mut Edit) -> Result<R, E>) -> Result<R, E> {
        self.hub.edit(changes)
    }

    single_edits!();

    /// Drops a queue's messages, and returns how many there were. Those that are still in a ring arrive later, so
    /// [`flush`](Publisher::flush) first if that matters.
    pub fn purge(&self, queue: &str) -> Result<u64, TopologyError> {
        let channel = self.hub.channel_named(queue).ok_or_else(|| TopologyError::UnknownQueue(queue.into()))?;
        Ok(self.hub.purge(&channel))
    }

    /// A handle that publishers can use in place of an exchange's name.
    pub fn exchange_id(&self, name: &str) -> Option<ExchangeId> {
        self.hub.view.load().snapshot.exchange_id(name)
    }

    /// The topology as it is now. Never waits.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        Arc::clone(&self.hub.view.load().snapshot)
    }

    /// A copy of every exchange, queue and binding. Writers wait while it is made.
    pub fn topology(&self) -> Topology {
        self.hub.topology()
    }

    /// How many threads route.
    pub fn workers(&self) -> usize {
        self.hub.settings.workers
    }

    /// The engine's counters. This reads the depth of every queue.
    ///
    /// ```
    /// let engine = leveret::Builder::new().workers(0).start()?;
    /// engine.declare_queue("jobs")?;
    /// engine.publisher().publish("", "jobs", ())?;
    /// engine.publisher().publish("", "nowhere", ())?;
    /// let stats = engine.stats();
    /// assert_eq!((stats.published, stats.unroutable, stats.depth), (2, 1, 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stats(&self) -> EngineStats {
        let view = self.hub.view.load_full();
        EngineStats::read(&self.hub.messages, &self.hub.copies, view.channels().map(|channel| channel.stats().depth))
    }

    /// The counters of the messages that were published to an exchange.
    pub fn exchange_stats(&self, name: &str) -> Option<ExchangeStats> {
        let view = self.hub.view.load();
        view.snapshot.exchange_id(name).map(|id| ExchangeStats::read(view.meter(id)))
    }

    /// A queue's counters.
    pub fn queue_stats(&self, name: &str) -> Option<QueueStats> {
        self.hub.channel_named(name).map(|channel| channel.stats())
    }

    /// Every queue's counters, by index.
    pub fn all_queue_stats(&self) -> Vec<(QueueId, QueueStats)> {
        self.hub.view.load_full().channels().map(|channel| (channel.queue.id, channel.stats())).collect()
    }

    /// Refuses further publishes, routes all that was accepted, and stops the workers. It never waits for a
    /// consumer: they drain their queues and then see the end.
    pub fn shutdown(&self) -> Result<(), EngineError> {
        self.hub.close();
        // A worker can get here from a payload's destructor. It must wait neither for itself nor for one who does.
        if !self.thread_ids.contains(&thread::current().id()) {
            // The lock is held throughout, so that a second caller also waits. The first panic is in `failure`.
            lock(&self.threads).drain(..).for_each(|worker| drop(worker.join()));
        }
        self.hub.failure.get().cloned().map_or(Ok(()), Err)
    }
}

impl<T> Drop for Engine<T> {
    fn drop(&mut self) {
        let _ = self.shutdown();
        self.hub.abandon();
    }
}

impl<T> fmt::Debug for Engine<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Engine").field(&self.hub.settings).field(&self.snapshot()).finish()
    }
}
