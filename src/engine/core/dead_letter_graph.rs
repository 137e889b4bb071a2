//! A graph of which queues' dead letters can reach which other queues.
//!
//! After an engine has ended, a consumer gets `Closed` only when no message can reach its queue any more. Searching
//! this graph backwards from that queue finds the queues that the consumer has to wait for.
//!
//! The nodes are queues and exchanges. The edges are bindings, alternate exchanges and dead-letter exchanges. The graph
//! may have too many edges, but never too few: for example, a queue with no dead-letter key is assumed to send every
//! key.

use crate::dead_letter::Dying;
use crate::{DeathReason, Destination, ExchangeId, ExchangeKind, QueueId, Scratch, Snapshot, Topology};
use ahash::{AHashMap, AHashSet};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    Queue(QueueId),
    Exchange(ExchangeId),
}

pub(in crate::engine) struct DeadLetterGraph {
    /// The version of the view that the graph was built from.
    pub(in crate::engine) version: u64,
    /// For each queue and exchange, the nodes that can pass it a message.
    senders: AHashMap<Node, Vec<Node>>,
}

impl DeadLetterGraph {
    pub(in crate::engine) fn new(version: u64, snapshot: &Snapshot, topology: &Topology) -> Self {
        let mut senders = AHashMap::<Node, Vec<Node>>::new();
        let mut link = |from: Option<Node>, to: Option<Node>| {
            if let Some((from, to)) = from.zip(to) {
                senders.entry(to).or_default().push(from);
            }
        };
        let exchange = |name: &str| snapshot.exchange_id(name).map(Node::Exchange);
        for binding in &topology.bindings {
            let destination = match &binding.destination {
                Destination::Queue(name) => snapshot.queue_id(name).map(Node::Queue),
                Destination::Exchange(name) => exchange(name),
            };
            link(exchange(&binding.source), destination);
        }
        for (id, declared) in snapshot.exchanges() {
            link(Some(Node::Exchange(id)), declared.alternate().and_then(exchange));
        }
        let mut scratch = Scratch::new();
        for (id, _) in snapshot.queues() {
            let queue = Some(Node::Queue(id));
            link(exchange(""), queue);
            let Some(dead_letter_exchange) =
                snapshot.queue_settings(id).and_then(|it| it.dead_letter_exchange.as_ref())
            else {
                continue;
            };
            match fixed_destinations(snapshot, id, &mut scratch) {
                Some(destinations) => destinations.into_iter().for_each(|to| link(queue, Some(Node::Queue(to)))),
                None => link(queue, exchange(dead_letter_exchange)),
            }
        }
        Self { version, senders }
    }

    /// The other queues whose dead letters can get into `queue`. The search continues through a queue on the way only
    /// if `passes_on` is true for that queue.
    pub(in crate::engine) fn sources(&self, queue: QueueId, passes_on: impl Fn(QueueId) -> bool) -> Vec<QueueId> {
        let start = Node::Queue(queue);
        let (mut seen, mut next, mut sources) = (AHashSet::from([start]), vec![start], Vec::new());
        while let Some(node) = next.pop() {
            for &sender in self.senders.get(&node).into_iter().flatten().filter(|&&sender| seen.insert(sender)) {
                if let Node::Queue(source) = sender {
                    sources.push(source);
                    if !passes_on(source) {
                        continue;
                    }
                }
                next.push(sender);
            }
        }
        sources
    }
}

/// The queues that all of a queue's dead letters go to, if that depends neither on their keys nor on their headers.
fn fixed_destinations(snapshot: &Snapshot, queue: QueueId, scratch: &mut Scratch) -> Option<Vec<QueueId>> {
    use ExchangeKind::{Direct, Fanout, Mqtt, Nats, Topic};
    snapshot.queue_settings(queue)?.dead_letter_key.as_ref()?;
    let message = Dying { exchange: "", key: &[], headers: &[], deaths: &[] };
    let letter = snapshot.dead_letter(queue, DeathReason::Rejected, message, scratch).ok()?;
    let goes_by_key = |id| {
        let options = snapshot.exchange(id).map(|exchange| &exchange.options);
        options.is_some_and(|it| matches!(it.kind, Direct | Fanout | Topic | Mqtt | Nats) && !it.is_delayed())
    };
    let hops = snapshot.trace_dead_letter(&letter).ok()?;
    hops.iter().all(|hop| goes_by_key(hop.exchange)).then_some(letter.queues)
}
