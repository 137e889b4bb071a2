//! A subscriber's patterns, which it can change while it receives.
//!
//! All of a consumer's patterns are bindings to one queue, so a message arrives once and in order however many of them
//! match. The topology routes by those bindings as by any others. The consumer also keeps [a record of its
//! own](SubscriberBindings), which gives each binding an id and tells which ids a delivery matches.
//!
//! In the public docs below, a *subscription* is one such pattern with its id. It has nothing to do with the
//! `Subscription` type, which stands for one of the consumer's queues.

use super::consumer::Consumer;
use crate::engine::message::Delivery;
use crate::snapshot::SubscriberBindings;
use crate::{BindingId, Edit, Exchange, ExchangeId, QueueId, QueueOptions, TopologyError};
use std::sync::Arc;

/// # Subscribing
impl<T> Consumer<T> {
    /// Subscribes to the messages on `exchange` that match `pattern`, from the next publish on. Waits for other changes
    /// to the topology, and never for a publisher.
    ///
    /// Every call returns a new id, even for a pattern that is already bound, and a pattern stays bound until all of
    /// its ids have been [unbound](Self::unbind). A message arrives once, however many patterns match it.
    ///
    /// All patterns lead to one queue, which the first call chooses:
    ///
    /// | The consumer has | The patterns lead to |
    /// | --- | --- |
    /// | One queue, as after [`subscribe`](crate::Engine::subscribe) or [`consume`](crate::Engine::consume) | That queue. The bindings last as long as the queue, even if the consumer goes first. |
    /// | No queue, or several | A new queue with the default options, which is deleted when the consumer is dropped |
    ///
    /// If that queue is deleted or the consumer leaves it, the next call forgets the old ids and chooses again.
    ///
    /// ```
    /// use leveret::{Engine, ExchangeKind};
    ///
    /// let engine = Engine::start()?;
    /// engine.declare_exchange("sensors", ExchangeKind::Mqtt)?;
    /// let mut client = engine.consumer();
    /// let hall = client.bind("sensors", "hall/#")?;
    /// let humidity = client.bind("sensors", "+/humidity")?;
    ///
    /// engine.publish("sensors", "hall/humidity", 40)?;
    /// let delivery = client.recv()?;
    /// assert!(client.matched(&delivery).eq([hall, humidity]));
    ///
    /// client.unbind(hall);
    /// assert!(engine.publish("sensors", "hall/light", 300)?.is_unroutable());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn bind(&mut self, exchange: &str, pattern: &str) -> Result<BindingId, TopologyError> {
        self.round_robin.handle_requests();
        if !self.bindings.queue.is_some_and(|queue| self.live_queues().any(|live| live == queue)) {
            self.bindings = SubscriberBindings::default();
        }
        let ids = match self.bindings.queue.or_else(|| self.only_queue()) {
            Some(queue) => self.bind_queue(queue, exchange, &[pattern]),
            None => self.bind_new_queue(QueueOptions::default(), exchange, &[pattern]),
        };
        Ok(ids?[0])
    }

    /// Ends a subscription, and returns whether this consumer had it. Waits for other changes to the topology.
    ///
    /// Messages that are already in the queue still arrive. [`matched`](Self::matched) tells whether they are still
    /// wanted.
    pub fn unbind(&mut self, id: BindingId) -> bool {
        let Some((exchange, pattern, is_still_used)) = self.bindings.remove(id) else { return false };
        if let (Some(queue), false) = (self.bindings.queue, is_still_used) {
            let unbound = self.round_robin.core.edit(|edit| remove_binding(edit, exchange, queue, &pattern));
            unbound.expect("a binding that was accepted can be removed");
        }
        true
    }

    /// The ids of the subscriptions that match a delivery, oldest first. Never waits.
    ///
    /// The answer goes by the subscriptions as they are now. So it can include one that was made after the message was
    /// queued, and it is empty if all that matched have been unbound since. It is also empty for a delivery from
    /// another of the consumer's queues.
    ///
    /// The cost does not grow with the number of patterns that do not match. The work is done in buffers that each
    /// thread makes once, so the call allocates only if it meets a longer key or more matches than the thread has room
    /// for.
    pub fn matched(&self, delivery: &Delivery<T>) -> impl Iterator<Item = BindingId> + use<T> {
        self.round_robin.core.with_view(|view| {
            let is_ours = self.bindings.queue == Some(delivery.queue_id());
            let first = view.snapshot.entry_named(delivery.exchange()).filter(|_| is_ours);
            // These headers include `BCC`, which routed the message but is hidden from the delivery's own headers.
            let headers = delivery.as_dying().headers;
            self.bindings.matching(&view.snapshot, first, delivery.routing_key().as_bytes(), headers)
        })
    }

    /// The id, the exchange and the pattern of each subscription, oldest first. The patterns that were given to
    /// [`subscribe`](crate::Engine::subscribe) are among them.
    pub fn bindings(&self) -> impl Iterator<Item = (BindingId, &str, &str)> {
        self.bindings.iter()
    }

    fn live_queues(&self) -> impl Iterator<Item = QueueId> {
        self.round_robin.subscriptions().filter(|joined| !joined.queue.is_deleted()).map(|joined| joined.id)
    }

    fn only_queue(&self) -> Option<QueueId> {
        let mut queues = self.live_queues();
        queues.next().filter(|_| queues.next().is_none())
    }

    /// Makes a queue that is deleted with this consumer, and binds the queue. A failure leaves no queue behind.
    pub(in crate::engine) fn bind_new_queue(
        &mut self,
        options: QueueOptions,
        exchange: &str,
        patterns: &[impl AsRef<str>],
    ) -> Result<Vec<BindingId>, TopologyError> {
        let (queue, name) = self.round_robin.core.edit(|edit| {
            let queue = edit.declare_queue_with("", options.durable(false).auto_delete())?;
            queue_name(edit, queue).map(|name| (queue, name))
        })?;
        // The consumer joins before the queue is bound, so that it is told of every message that the queue drops.
        self.join(&name).map_err(|_| TopologyError::UnknownQueue(name.clone()))?;
        self.bind_queue(queue, exchange, patterns).inspect_err(|_| _ = self.leave(&name))
    }

    /// Binds all of the patterns in one commit, or none.
    fn bind_queue(
        &mut self,
        queue: QueueId,
        exchange: &str,
        patterns: &[impl AsRef<str>],
    ) -> Result<Vec<BindingId>, TopologyError> {
        let (id, declared) = self.round_robin.core.edit(|edit| add_bindings(edit, exchange, queue, patterns))?;
        self.bindings.queue = Some(queue);
        Ok(patterns.iter().map(|pattern| self.bindings.insert(id, &declared, pattern.as_ref())).collect())
    }
}

fn queue_name(edit: &Edit, queue: QueueId) -> Result<String, TopologyError> {
    edit.draft().queue_name(queue).map(String::from).ok_or_else(|| TopologyError::UnknownQueue(format!("{queue:?}")))
}

/// Binds the queue with each pattern. Returns the exchange that the name meant in this edit.
fn add_bindings(
    edit: &mut Edit,
    exchange: &str,
    queue: QueueId,
    patterns: &[impl AsRef<str>],
) -> Result<(ExchangeId, Arc<Exchange>), TopologyError> {
    let queue = queue_name(edit, queue)?;
    patterns.iter().try_for_each(|pattern| edit.bind(exchange, &queue, pattern.as_ref()))?;
    let entry = edit.draft().entry_named(exchange).ok_or_else(|| TopologyError::UnknownExchange(exchange.into()))?;
    Ok((entry.id, entry.declared.clone()))
}

/// Removes a binding. It goes by ids, so that an exchange or a queue that was deleted and declared again keeps its own
/// bindings.
fn remove_binding(edit: &mut Edit, exchange: ExchangeId, queue: QueueId, pattern: &str) -> Result<(), TopologyError> {
    let (Some(exchange), Some(queue)) = (edit.draft().exchange(exchange), edit.draft().queue(queue)) else {
        return Ok(());
    };
    let (exchange, queue) = (exchange.name.clone(), queue.name.clone());
    edit.unbind(&exchange, &queue, pattern)
}
