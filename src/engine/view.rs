//! A snapshot together with the queues and counters that its ids stand for.

use super::channel::Channel;
use super::stats::MessageMeter;
use crate::persistent::Slab;
use crate::router::Event;
use crate::{ExchangeId, QueueId, Snapshot};
use std::sync::Arc;

pub(super) struct View<T> {
    pub(super) snapshot: Arc<Snapshot>,
    /// The snapshot's, kept at hand.
    pub(super) queue_slots: usize,
    /// How many exchanges and queues have come or gone in all.
    pub(super) declarations: u64,
    channels: Slab<Arc<Channel<T>>>,
    meters: Slab<Arc<MessageMeter>>,
}

impl<T> View<T> {
    /// The view of a snapshot that has exchanges only.
    pub(super) fn new(snapshot: &Arc<Snapshot>, stripes: usize) -> Self {
        let empty = Self {
            snapshot: Arc::clone(snapshot),
            queue_slots: 0,
            declarations: 0,
            channels: Slab::default(),
            meters: Slab::default(),
        };
        let events = snapshot.exchanges().map(|(id, _)| Event::ExchangeDeclared(id));
        empty.after(snapshot, events, stripes, &mut Vec::new())
    }

    /// The view of the snapshot that `events` led to. The channels of deleted queues go to `deleted`.
    pub(super) fn after(
        &self,
        snapshot: &Arc<Snapshot>,
        events: impl IntoIterator<Item = Event>,
        stripes: usize,
        deleted: &mut Vec<Arc<Channel<T>>>,
    ) -> Self {
        let (mut channels, mut meters) = (self.channels.clone(), self.meters.clone());
        let mut declarations = self.declarations;
        for event in events {
            declarations += 1;
            match event {
                Event::ExchangeDeclared(id) => drop(meters.set(id.index(), Some(Arc::new(MessageMeter::new(stripes))))),
                Event::ExchangeDeleted(id) => drop(meters.set(id.index(), None)),
                Event::QueueDeclared(id) => {
                    // It has no entry if the same commit deleted it again.
                    let entry = snapshot.queues.get(id.index()).filter(|entry| entry.id == id);
                    channels.set(id.index(), entry.map(|entry| Arc::new(Channel::new(Arc::clone(entry)))));
                }
                Event::QueueDeleted(id) => deleted.extend(channels.set(id.index(), None)),
            }
        }
        Self { snapshot: Arc::clone(snapshot), queue_slots: snapshot.queue_slots(), declarations, channels, meters }
    }

    /// The channel of a queue that this view's snapshot named.
    #[inline]
    pub(super) fn channel(&self, id: QueueId) -> &Arc<Channel<T>> {
        self.channels.get(id.index()).expect("every queue has a channel")
    }

    pub(super) fn channel_named(&self, name: &str) -> Option<&Arc<Channel<T>>> {
        self.snapshot.queue_id(name).map(|id| self.channel(id))
    }

    pub(super) fn channels(&self) -> impl Iterator<Item = &Channel<T>> {
        self.channels.iter().map(|channel| &**channel)
    }

    /// The counters of an exchange that this view's snapshot named.
    #[inline]
    pub(super) fn meter(&self, id: ExchangeId) -> &MessageMeter {
        self.meters.get(id.index()).expect("every exchange has a meter")
    }
}
