//! The engine's own calls.

mod builder;
mod manage;

pub use builder::Builder;

use super::consume::{Consumer, SharedConsumer};
use super::core::Core;
use super::deliver::Outcome;
use super::error::{ConsumeError, EngineError, PublishError};
use super::message::Message;
use super::publish::{self, Publisher, SendResult, WhenFull, only_payload};
use super::queue::Queue;
use super::stats::{EngineStats, ExchangeStats, GeneratedQueues, Metrics, QueueStats};
use super::topology::View;
use crate::router::single_edits;
use crate::sync::wait::deadline_after;
use crate::sync::{Mutex, lock, thread};
use crate::{Edit, ExchangeId, ExchangeRef, QueueId, QueueOptions, Snapshot, Topology, TopologyError};
use std::{fmt, sync::Arc, time::Duration};

/// A message bus for payloads of type `T`, with RabbitMQ's routing and queues.
///
/// Clones are the same engine. Dropping the last [shuts it down](Self::shutdown).
///
/// ```
/// let engine = leveret::Engine::start()?;
/// for queue in ["audit", "mail"] {
///     engine.declare_queue(queue)?;
///     engine.bind("amq.fanout", queue, "")?;
/// }
/// assert_eq!(engine.publish("amq.fanout", "", String::from("signed up"))?.queues, 2);
/// assert_eq!(engine.consume("audit")?.recv()?.payload(), "signed up");
/// assert_eq!(engine.consume("mail")?.recv()?.into_payload(), "signed up");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Engine<T>(Arc<Owner<T>>);

/// What only `Engine` handles keep alive. Publishers and consumers do not keep the workers running.
struct Owner<T> {
    core: Arc<Core<T>>,
    threads: Mutex<Vec<thread::JoinHandle<()>>>,
    thread_ids: Vec<thread::ThreadId>,
}

impl<T> Engine<T> {
    pub(super) fn new(core: Arc<Core<T>>, threads: Vec<thread::JoinHandle<()>>) -> Self {
        let thread_ids = threads.iter().map(|thread| thread.thread().id()).collect();
        Self(Arc::new(Owner { core, threads: Mutex::new(threads), thread_ids }))
    }

    pub(super) fn core(&self) -> &Arc<Core<T>> {
        &self.0.core
    }
}

/// # Publishing
///
/// These calls deliver a message before they return, and tell what became of it. So calls that follow one another keep
/// their order, from whichever threads. A [`Publisher`] is faster for a stream.
impl<T> Engine<T> {
    /// A new publisher.
    pub fn publisher(&self) -> Publisher<T> {
        Publisher::new(Arc::clone(self.core()))
    }

    /// [`send`](Self::send) for a message with no headers. A refusal hands the payload back.
    #[inline]
    pub fn publish<'e>(
        &self,
        exchange: impl Into<ExchangeRef<'e>>,
        routing_key: &str,
        payload: T,
    ) -> Result<Outcome, PublishError<T>> {
        self.send(Message::new(exchange.into(), routing_key, payload)).map_err(only_payload)
    }

    /// [`publish`](Self::publish) if there is room now. Never waits.
    #[inline]
    pub fn try_publish<'e>(
        &self,
        exchange: impl Into<ExchangeRef<'e>>,
        routing_key: &str,
        payload: T,
    ) -> Result<Outcome, PublishError<T>> {
        self.try_send(Message::new(exchange.into(), routing_key, payload)).map_err(only_payload)
    }

    /// [`publish`](Self::publish) on any runtime.
    #[inline]
    pub fn publish_async<'e>(
        &self,
        exchange: impl Into<ExchangeRef<'e>>,
        routing_key: &'e str,
        payload: T,
    ) -> impl Future<Output = Result<Outcome, PublishError<T>>> {
        publish::send_async(self.core(), Message::new(exchange, routing_key, payload), only_payload)
    }

    /// Publishes a message, waiting for room. One that is mandatory comes back in the error if no queue takes it.
    ///
    /// ```
    /// use leveret::{Engine, Message, Overflow, QueueOptions, Refusal};
    ///
    /// let engine = Engine::start()?;
    /// engine.declare_queue_with("jobs", QueueOptions::default().capacity(1).overflow(Overflow::RejectPublish))?;
    /// assert_eq!(engine.send(Message::new("", "jobs", 1))?.queues, 1);
    /// assert!(engine.send(Message::new("", "jobs", 2))?.is_refused());
    /// assert!(engine.send(Message::new("", "nowhere", 3))?.is_unroutable());
    ///
    /// let error = engine.send(Message::new("", "jobs", 4).mandatory()).unwrap_err();
    /// assert_eq!((error.refusal, error.message.payload), (Refusal::Rejected, 4));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn send(&self, message: Message<T>) -> SendResult<Outcome, T> {
        publish::send(self.core(), message, WhenFull::WaitUntil(None))
    }

    /// [`send`](Self::send) if there is room now. Never waits.
    #[inline]
    pub fn try_send(&self, message: Message<T>) -> SendResult<Outcome, T> {
        publish::send(self.core(), message, WhenFull::Refuse)
    }

    /// [`send`](Self::send), waiting at most so long for room.
    pub fn send_timeout(&self, message: Message<T>, timeout: Duration) -> SendResult<Outcome, T> {
        publish::send(self.core(), message, WhenFull::WaitUntil(deadline_after(timeout)))
    }

    /// [`send`](Self::send) on any runtime. If the future is dropped before it is ready, nothing has been published.
    #[inline]
    pub fn send_async(&self, message: Message<'_, T>) -> impl Future<Output = SendResult<Outcome, T>> {
        publish::send_async(self.core(), message, |error| error)
    }
}

/// # Consuming
impl<T> Engine<T> {
    /// A consumer of one queue, which must have no other.
    pub fn consume(&self, queue: &str) -> Result<Consumer<T>, ConsumeError> {
        let mut consumer = self.consumer();
        consumer.join(queue).map(|()| consumer)
    }

    /// A consumer with no queues yet.
    pub fn consumer(&self) -> Consumer<T> {
        Consumer::new(Arc::clone(self.core()))
    }

    /// One of several consumers of a queue, with acknowledgements.
    pub fn share(&self, queue: &str) -> Result<SharedConsumer<T>, ConsumeError> {
        SharedConsumer::new(self.core(), queue)
    }

    /// A consumer of a new queue, which is bound with each of the patterns, and is deleted when the consumer is dropped.
    /// While that queue is full it holds publishers back; [`subscribe_with`](Self::subscribe_with) can have it drop.
    ///
    /// ```
    /// let engine = leveret::Engine::start()?;
    /// let mut alarms = engine.subscribe("amq.topic", ["*.fire", "*.flood"])?;
    /// engine.publish("amq.topic", "cellar.flood", ())?;
    /// assert_eq!(alarms.recv()?.routing_key(), "cellar.flood");
    ///
    /// drop(alarms);
    /// assert!(engine.topology().queues.is_empty());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn subscribe(
        &self,
        exchange: &str,
        patterns: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Consumer<T>, TopologyError> {
        self.subscribe_with(exchange, patterns, QueueOptions::default())
    }

    /// [`subscribe`](Self::subscribe), with options for the queue. [`Delivery::missed`](crate::Delivery::missed) tells
    /// what one that drops has lost.
    pub fn subscribe_with(
        &self,
        exchange: &str,
        patterns: impl IntoIterator<Item = impl AsRef<str>>,
        options: QueueOptions,
    ) -> Result<Consumer<T>, TopologyError> {
        let mut consumer = self.consumer();
        consumer.bind_new_queue(options, exchange, &Vec::from_iter(patterns))?;
        Ok(consumer)
    }
}

/// # The topology
impl<T> Engine<T> {
    /// Makes several changes as one commit, as [`Router::edit`](crate::Router::edit) does. Each message is routed
    /// by the topology that was in force when it was published. Deleting a queue drops its messages.
    ///
    /// Waits for other writers. `changes` must not edit or list this engine except through its argument.
    pub fn edit<R, E>(&self, changes: impl FnOnce(&mut Edit) -> Result<R, E>) -> Result<R, E> {
        self.core().edit(changes)
    }

    single_edits!();

    /// A handle that publishers can use in place of an exchange's name.
    pub fn exchange_id(&self, name: &str) -> Option<ExchangeId> {
        self.core().with_view(|view| view.snapshot.exchange_id(name))
    }

    /// The topology as it is now. Never waits.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.core().with_view(|view| Arc::clone(&view.snapshot))
    }

    /// A copy of every exchange, queue and binding. Writers wait while it is made.
    pub fn topology(&self) -> Topology {
        self.core().topology()
    }
}

/// # Counters
impl<T> Engine<T> {
    /// How many threads route for busy publishers.
    pub fn workers(&self) -> usize {
        self.core().settings.workers
    }

    /// The engine's counters. This reads the depth of every queue.
    ///
    /// ```
    /// let engine = leveret::Engine::start()?;
    /// engine.declare_queue("jobs")?;
    /// engine.publish("", "jobs", ())?;
    /// engine.publish("", "nowhere", ())?;
    /// let stats = engine.stats();
    /// assert_eq!((stats.published, stats.unroutable, stats.depth), (2, 1, 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stats(&self) -> EngineStats {
        let (core, view) = (self.core(), self.core().view());
        EngineStats::read(|count| core.tallies.get(count), core.all_queues(&view).map(|queue| queue.stats()))
    }

    /// An exchange's counters.
    pub fn exchange_stats(&self, name: &str) -> Option<ExchangeStats> {
        self.core().with_view(|view| view.snapshot.exchange_id(name).map(|id| exchange_stats(view, id)))
    }

    /// A queue's counters.
    pub fn queue_stats(&self, name: &str) -> Option<QueueStats> {
        self.core().with_view(|view| view.queue_named(name).map(|queue| queue.stats()))
    }

    /// The counters of the queue with this id, unless it is stale.
    pub fn queue_stats_by_id(&self, id: QueueId) -> Option<QueueStats> {
        self.core().with_view(|view| view.find_queue(id).map(|queue| queue.stats()))
    }

    /// Every queue's counters, by index.
    pub fn all_queue_stats(&self) -> Vec<(QueueId, QueueStats)> {
        self.core().view().queues.iter().map(|queue| (queue.id(), queue.stats())).collect()
    }

    /// How long the oldest message that is ready in a queue has been so, to within 20 ms. Returns `None` if no message is
    /// ready, or there is no such queue. A retry counts from the end of its delay.
    pub fn oldest_age(&self, queue: &str) -> Option<Duration> {
        self.core().queue_named(queue)?.oldest_age(&self.core().rules)
    }

    /// All counters, with the names of their exchanges and queues.
    pub fn metrics(&self) -> Metrics {
        let (core, view) = (self.core(), self.core().view());
        let is_generated = |queue: &&Arc<Queue<T>>| GeneratedQueues::is_generated(queue.name());
        let age = |queue: &Arc<Queue<T>>| queue.oldest_age(&core.rules).unwrap_or_default();
        let named = || view.queues.iter().filter(|queue| !is_generated(queue));
        let mut queues = Vec::from_iter(named().map(|queue| (Arc::clone(queue.name()), queue.stats())));
        let mut oldest_ages = Vec::from_iter(named().map(|queue| (Arc::clone(queue.name()), age(queue))));
        let living = || core.view().queues.iter().filter(is_generated).map(|queue| queue.stats()).collect();
        if let Some((name, sum)) = core.generated_queues.sum(living) {
            let oldest = view.queues.iter().filter(is_generated).map(age).max();
            oldest_ages.push((Arc::clone(&name), oldest.unwrap_or_default()));
            queues.push((name, sum));
        }
        let exchanges = view.snapshot.exchanges().map(|(id, it)| (Arc::clone(&it.name), exchange_stats(&view, id)));
        Metrics { engine: self.stats(), exchanges: exchanges.collect(), queues, oldest_ages }
    }
}

fn exchange_stats<T>(view: &View<T>, id: ExchangeId) -> ExchangeStats {
    ExchangeStats::read(|count| view.counts_of(id).get(count))
}

/// # Ending
impl<T> Engine<T> {
    /// Waits until the work is done, and returns how many messages are left in queues. The engine stays open, so
    /// consumers can still forward and reply. Stop other publishers first, and [`shutdown`](Self::shutdown) afterwards.
    ///
    /// | A drain waits for | Until |
    /// | --- | --- |
    /// | A queue that has a consumer | It has no message, whether ready, delayed or held |
    /// | A [`Consumer`] that has received a message, and so may publish another | It asks for the next and finds none, or is dropped. A consumer that the draining thread itself received from is not waited for. |
    /// | A queue with no consumer | No message in it can expire to a dead-letter exchange |
    ///
    /// A queue that drops or refuses messages never holds anyone back for long. If such a queue has a `Consumer`, the
    /// drain stops waiting for it once no such consumer has taken a message for 200 ms.
    pub fn drain(&self) -> u64 {
        self.core().drain(None).expect("there is no deadline")
    }

    /// [`drain`](Self::drain), or `None` if the work is not done in time.
    pub fn drain_timeout(&self, timeout: Duration) -> Option<u64> {
        self.core().drain(deadline_after(timeout))
    }

    /// [`drain`](Self::drain) on any runtime. It cannot tell tasks apart, so drop first any [`Consumer`] that this task
    /// has awaited a message from. With a [`ManualClock`](crate::ManualClock), it does not wait at all for the `Consumer`
    /// of a queue that drops or refuses messages.
    pub async fn drain_async(&self) -> u64 {
        self.core().drain_async().await
    }

    /// Refuses further publishes, routes all that was accepted, and stops the workers. It never waits for a
    /// consumer.
    ///
    /// Consumers empty their queues, and see the end once nothing can reach those queues any more: no held message, no
    /// retry, no delayed message and no dead letter. To end sooner, call [`take_remaining`](Self::take_remaining).
    pub fn shutdown(&self) -> Result<(), EngineError> {
        self.0.shutdown()
    }
}

impl<T> Owner<T> {
    fn shutdown(&self) -> Result<(), EngineError> {
        self.core.close();
        // A worker can get here from a payload's destructor. It must wait neither for itself nor for one who does.
        if !self.thread_ids.contains(&thread::current().id()) {
            // The lock is held throughout, so that a second caller also waits. The first panic is in `failure`.
            lock(&self.threads).drain(..).for_each(|worker| drop(worker.join()));
        }
        self.core.failure.get().cloned().map_or(Ok(()), Err)
    }
}

impl<T> Drop for Owner<T> {
    fn drop(&mut self) {
        let _ = self.shutdown();
        self.core.disown();
    }
}

impl<T> Clone for Engine<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for Engine<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Engine").field(&self.core().settings).field(&self.snapshot()).finish()
    }
}
