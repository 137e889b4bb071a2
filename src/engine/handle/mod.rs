//! [`Engine`], the handle through which a program does everything else.
//!
//! The calls here are thin: they pass on to the shared [`Core`], or make a publisher or a consumer. [`builder`] starts
//! an engine, and [`manage`] has the calls that act on the messages in a queue.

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
/// Clones are handles to the same engine. Dropping the last handle [shuts the engine down](Self::shutdown).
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

/// The part of an engine that only `Engine` handles keep alive. Dropping it shuts the engine down, so publishers and
/// consumers do not keep the workers running.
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
/// their order, even from different threads. A [`Publisher`] is faster for a stream of messages.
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

    /// The async form of [`publish`](Self::publish). It works on any runtime.
    #[inline]
    pub fn publish_async<'e>(
        &self,
        exchange: impl Into<ExchangeRef<'e>>,
        routing_key: &'e str,
        payload: T,
    ) -> impl Future<Output = Result<Outcome, PublishError<T>>> {
        publish::send_async(self.core(), Message::new(exchange, routing_key, payload), only_payload)
    }

    /// Publishes a message, and waits for room if one of its queues is full and has the default policy,
    /// [`Overflow::Block`](crate::Overflow::Block). A mandatory message comes back in the error if no queue takes it.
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

    /// [`send`](Self::send), but waits for room only until the timeout.
    pub fn send_timeout(&self, message: Message<T>, timeout: Duration) -> SendResult<Outcome, T> {
        publish::send(self.core(), message, WhenFull::WaitUntil(deadline_after(timeout)))
    }

    /// The async form of [`send`](Self::send). It works on any runtime. If the future is dropped before it is ready,
    /// nothing has been published.
    #[inline]
    pub fn send_async(&self, message: Message<'_, T>) -> impl Future<Output = SendResult<Outcome, T>> {
        publish::send_async(self.core(), message, |error| error)
    }
}

/// # Consuming
impl<T> Engine<T> {
    /// Makes the sole consumer of a queue. Fails if the queue already has a consumer.
    pub fn consume(&self, queue: &str) -> Result<Consumer<T>, ConsumeError> {
        let mut consumer = self.consumer();
        consumer.join(queue).map(|()| consumer)
    }

    /// Makes a consumer that has no queues yet. [`Consumer::join`] adds a queue.
    pub fn consumer(&self) -> Consumer<T> {
        Consumer::new(Arc::clone(self.core()))
    }

    /// Makes a consumer that competes with others for a queue's messages, and acknowledges each one.
    pub fn share(&self, queue: &str) -> Result<SharedConsumer<T>, ConsumeError> {
        SharedConsumer::new(self.core(), queue)
    }

    /// Declares a new queue, binds it with each of the patterns, and returns its consumer. The queue is deleted when
    /// the consumer is dropped. While the queue is full, its publishers wait. To drop messages instead, use
    /// [`subscribe_with`](Self::subscribe_with).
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

    /// [`subscribe`](Self::subscribe), with options for the queue. If the queue drops messages,
    /// [`Delivery::missed`](crate::Delivery::missed) tells how many.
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
    /// Waits for any other edit to end. `changes` must not edit or list this engine's topology except through its
    /// argument, since that would deadlock.
    pub fn edit<R, E>(&self, changes: impl FnOnce(&mut Edit) -> Result<R, E>) -> Result<R, E> {
        self.core().edit(changes)
    }

    single_edits!();

    /// An exchange's id, which publishers can use in place of its name to save looking the name up.
    pub fn exchange_id(&self, name: &str) -> Option<ExchangeId> {
        self.core().with_view(|view| view.snapshot.exchange_id(name))
    }

    /// The topology as it is now. Never waits.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.core().with_view(|view| Arc::clone(&view.snapshot))
    }

    /// A copy of every exchange, queue and binding. Edits wait while the copy is made.
    pub fn topology(&self) -> Topology {
        self.core().topology()
    }
}

/// # Counters
impl<T> Engine<T> {
    /// How many [worker threads](Builder::workers) the engine has.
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

    /// The counters of the queue with this id, or `None` if that queue has been deleted.
    pub fn queue_stats_by_id(&self, id: QueueId) -> Option<QueueStats> {
        self.core().with_view(|view| view.find_queue(id).map(|queue| queue.stats()))
    }

    /// Every queue's counters, in the order of [`QueueId::index`].
    pub fn all_queue_stats(&self) -> Vec<(QueueId, QueueStats)> {
        self.core().view().queues.iter().map(|queue| (queue.id(), queue.stats())).collect()
    }

    /// How long a queue's oldest ready message has been ready, to within 20 ms. Returns `None` if no message is ready,
    /// or there is no such queue. The age of a delayed or retried message counts from the end of its delay.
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
    /// Waits until the consumers have finished their work, and returns how many messages are still in queues, such as
    /// those that have no consumer.
    ///
    /// The engine stays open meanwhile, so consumers can still forward messages and reply to them. Stop all other
    /// publishers before the drain, and call [`shutdown`](Self::shutdown) after it.
    ///
    /// The work is finished when all of this is true:
    ///
    /// - Every accepted message has reached its queues.
    /// - No queue that has a consumer has a message, whether ready or delayed, and no shared consumer holds one.
    /// - No queued message is still due to expire into a dead-letter exchange.
    /// - Every [`Consumer`] that has received a message has since asked for another and found none, or has been
    ///   dropped. Until then, it might still publish something in response. This does not apply to a consumer that was
    ///   last used by the thread that calls `drain`.
    ///
    /// There is one exception, so that a stuck subscriber cannot hold up the end of a program. The drain waits for the
    /// `Consumer`s of queues that drop or refuse messages only while they make progress. It stops waiting for them once
    /// none has taken a message for 200 ms.
    pub fn drain(&self) -> u64 {
        self.core().drain(None).expect("there is no deadline")
    }

    /// [`drain`](Self::drain), but returns `None` if the work is not finished within the timeout. Once the time is up,
    /// the `Consumer`s of queues that drop or refuse messages do not count as unfinished work.
    pub fn drain_timeout(&self, timeout: Duration) -> Option<u64> {
        self.core().drain(deadline_after(timeout))
    }

    /// [`drain`](Self::drain) on any async runtime. It differs in two ways:
    ///
    /// - It cannot tell which task a [`Consumer`] belongs to. If the draining task has itself received a message
    ///   through a consumer's async calls, it must drop that consumer first. Otherwise the drain may wait for ever for
    ///   the consumer to ask for another message.
    /// - With a [`ManualClock`](crate::ManualClock), it does not wait at all for the `Consumer` of a queue that drops
    ///   or refuses messages.
    pub async fn drain_async(&self) -> u64 {
        self.core().drain_async().await
    }

    /// Refuses further publishes, delivers every accepted message to its queues, and stops the workers. It never waits
    /// for a consumer. It returns an error if a worker has panicked.
    ///
    /// Consumers can still empty their queues. A consumer gets `Closed` once its queues are empty and no message can
    /// reach them any more. So it keeps waiting while a shared consumer could put a message back, a retry or a delayed
    /// message is still due, or a dead letter could arrive. To end sooner, call
    /// [`take_remaining`](Self::take_remaining).
    pub fn shutdown(&self) -> Result<(), EngineError> {
        self.0.shutdown()
    }
}

impl<T> Owner<T> {
    fn shutdown(&self) -> Result<(), EngineError> {
        self.core.close();
        // A worker can get here from a payload's destructor, and must then skip the joining. It would deadlock by
        // joining itself, or by waiting for `threads` while another thread holds that lock and joins this worker.
        if !self.thread_ids.contains(&thread::current().id()) {
            // The lock is held throughout, so that a second caller also waits. The results of `join` can be ignored,
            // because `core.failure` records the first panic of a worker.
            lock(&self.threads).drain(..).for_each(|worker| drop(worker.join()));
        }
        self.core.failure.get().cloned().map_or(Ok(()), Err)
    }
}

impl<T> Drop for Owner<T> {
    fn drop(&mut self) {
        let _ = self.shutdown();
        self.core.note_ownerless();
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
