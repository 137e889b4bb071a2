//! The writer's side of a topology: the newest snapshot, and the [`Ledger`] of its bindings. Every
//! [`Edit`](super::Edit) starts from an [`Editor`] and commits to it.

use super::ledger::Ledger;
use super::recent::RecentQueues;
use crate::matching::Target;
use crate::{Binding, Destination, ExchangeId, ExchangeKind, QueueId, Snapshot, Topology};
use std::sync::Arc;

/// One change that a commit has made. The engine uses these to keep its queues and counters in step.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    ExchangeDeclared(ExchangeId),
    ExchangeDeleted(ExchangeId),
    QueueDeclared(QueueId),
    QueueDeleted(QueueId),
    /// A binding from the exchange with this index. The bindings from a deleted exchange are removed without an event.
    Bound(u32, Target),
    Unbound(u32, Target),
    AlternateChanged(ExchangeId),
}

pub(crate) struct Editor {
    current: Arc<Snapshot>,
    pub(super) ledger: Ledger,
    pub(super) recent_queues: RecentQueues,
    /// The generation of the newest id. It is not rolled back, so an id from a failed edit never names anything.
    last_generation: u32,
}

impl Editor {
    /// A topology with nothing in it. [`Editor::new`] adds the predeclared exchanges, by an edit.
    pub(super) fn empty() -> Self {
        let empty = Snapshot {
            version: 0,
            exchanges: Default::default(),
            exchange_names: Default::default(),
            exchange_hints: Default::default(),
            queues: Default::default(),
            queue_names: Default::default(),
            binding_count: 0,
            plugin_count: 0,
        };
        let (ledger, recent_queues) = Default::default();
        Self { current: Arc::new(empty), ledger, recent_queues, last_generation: 0 }
    }

    pub(crate) fn current(&self) -> &Arc<Snapshot> {
        &self.current
    }

    pub(super) fn next_generation(&mut self) -> u32 {
        self.last_generation = self.last_generation.wrapping_add(1);
        self.last_generation
    }

    /// Makes a draft current. Returns whether the draft has any change.
    pub(super) fn adopt(&mut self, draft: &mut Arc<Snapshot>) -> bool {
        self.ledger.commit();
        if Arc::ptr_eq(draft, &self.current) {
            return false;
        }
        Arc::make_mut(draft).version = crate::id::unique_number();
        std::mem::swap(&mut self.current, draft);
        true
    }

    /// The index of the source exchange of each binding that leads to a queue or an exchange.
    pub(crate) fn sources_of(&self, destination: impl Into<Target>) -> impl Iterator<Item = usize> {
        self.ledger.sources_of(destination.into().slot()).map(|source| source as usize)
    }

    pub(crate) fn topology(&self) -> Topology {
        let snapshot = &*self.current;
        let exchange = |index: usize| &snapshot.exchanges.get(index).expect("a binding's ends exist").declared;
        let destination = |slot| match Target::parse_slot(slot) {
            (index, true) => Destination::Exchange(exchange(index).name.clone()),
            (index, false) => {
                Destination::Queue(snapshot.queues.get(index).expect("a binding's ends exist").declared.name.clone())
            }
        };
        let mut lines = Vec::from_iter(self.ledger.iter());
        lines.sort_by_key(|&(ends, details)| {
            let (key, arguments, order) = details.parts();
            let is_ordered = exchange(ends.source as usize).options.kind == ExchangeKind::ConsistentHash;
            (ends.source, is_ordered.then_some(order), ends.destination, key, arguments)
        });
        let bindings = lines.into_iter().map(|(ends, details)| Binding {
            source: exchange(ends.source as usize).name.clone(),
            destination: destination(ends.destination),
            key: details.parts().0.into(),
            arguments: details.parts().1.clone(),
        });
        Topology {
            exchanges: snapshot.exchanges().map(|(_, exchange)| exchange.clone()).collect(),
            queues: snapshot.queues().map(|(_, queue)| queue.clone()).collect(),
            bindings: bindings.collect(),
        }
    }
}
