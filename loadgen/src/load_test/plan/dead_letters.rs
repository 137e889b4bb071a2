//! Where dead letters may go, and which queues are there only to delay them.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use leveret::dead_letter::Dying;
use leveret::{DeathReason, Destination, ExchangeKind, Scratch, Topology};

use super::predict::Predictor;
use super::queue::Queue;
use crate::analysis::check::names::is_for_delays;

/// How the queues that have a dead-letter exchange are fed.
#[derive(Default)]
pub struct DeadLetterPaths {
    /// They have no binding.
    unbound: AHashSet<usize>,
    /// Each of their bindings is from an exchange that dead letters pass.
    on_the_way: AHashSet<usize>,
    /// Each of their bindings is from an exchange with a name such as `retry` or `wait`.
    behind_delay_exchanges: AHashSet<usize>,
}

impl DeadLetterPaths {
    /// Sets each queue's `onward`.
    pub fn trace<'a>(queues: &mut [Queue], vhosts: impl Iterator<Item = (&'a Topology, &'a Predictor)>) -> Self {
        let mut paths = Self::default();
        for (vhost, (topology, predictor)) in vhosts.enumerate() {
            let own = queues.partition_point(|it| it.vhost < vhost)..queues.partition_point(|it| it.vhost <= vhost);
            if queues[own.clone()].iter().all(|queue| queue.settings.dead_letter_exchange.is_none()) {
                continue;
            }
            let mut tracer = Tracer::new(topology, predictor);
            for queue in &mut queues[own.clone()] {
                queue.onward = tracer.onward(queue);
            }
            paths.unbound.extend(own.clone().filter(|&queue| queues[queue].settings.dead_letter_exchange.is_some()));
            paths.note_bindings(topology, &tracer);
        }
        paths
    }

    fn note_bindings(&mut self, topology: &Topology, tracer: &Tracer) {
        for binding in &topology.bindings {
            let Destination::Queue(name) = &binding.destination else { continue };
            let Some(queue) = tracer.index_of(name).map(|queue| queue as usize) else { continue };
            if self.unbound.remove(&queue) {
                self.on_the_way.insert(queue);
                self.behind_delay_exchanges.insert(queue);
            }
            if self.behind_delay_exchanges.contains(&queue) && !is_for_delays(&binding.source) {
                self.behind_delay_exchanges.remove(&queue);
            }
            if !tracer.passed.contains(&*binding.source) {
                self.on_the_way.remove(&queue);
            }
        }
    }

    /// The queues that are delay queues whatever feeds them. A delay queue that applications publish to has the very
    /// shape of a work queue with a TTL, so only a name can tell the two apart.
    fn evident_delay_queues<'a>(&'a self, queues: &'a [Queue]) -> impl Iterator<Item = usize> + 'a {
        (0..queues.len()).filter(|&queue| could_delay(&queues[queue])).filter(|queue| {
            self.unbound.contains(queue)
                || self.behind_delay_exchanges.contains(queue)
                || is_for_delays(&queues[*queue].name)
        })
    }

    /// The evident ones, and those that dead letters may reach and no published message does.
    pub fn delay_queues_by_traffic(&self, queues: &[Queue]) -> Vec<usize> {
        let mut seen = AHashSet::new();
        let lists = queues.iter().filter_map(|queue| queue.onward.as_ref()).filter(|list| seen.insert(list.as_ptr()));
        let fed = lists.flat_map(|list| list.iter().map(|&queue| queue as usize));
        let fed = fed.filter(|&queue| could_delay(&queues[queue]) && queues[queue].intake.is_none());
        fed.chain(self.evident_delay_queues(queues)).collect()
    }

    /// In ascending order. With no real traffic to go by, a work queue with a TTL and its delay queue look alike, so
    /// this follows dead letters only from queues that cannot be delay queues themselves, and on through those that are.
    pub fn delay_queues_by_topology(&self, queues: &[Queue]) -> Vec<usize> {
        let (mut found, mut seen) = (AHashSet::from_iter(self.evident_delay_queues(queues)), AHashSet::new());
        let mut senders: Vec<_> =
            (0..queues.len()).filter(|it| !could_delay(&queues[*it]) || found.contains(it)).collect();
        while let Some(sender) = senders.pop() {
            let Some(onward) = queues[sender].onward.as_ref().filter(|list| seen.insert(list.as_ptr())) else {
                continue;
            };
            // Dead letters that can reach a work queue go back among the ordinary messages.
            if onward
                .iter()
                .any(|&queue| queues[queue as usize].onward.is_some() && !could_delay(&queues[queue as usize]))
            {
                continue;
            }
            let fed = onward.iter().map(|&queue| queue as usize);
            let fed = fed.filter(|queue| self.on_the_way.contains(queue) && could_delay(&queues[*queue]));
            senders.extend(fed.filter(|&queue| found.insert(queue)));
        }
        let mut found = Vec::from_iter(found);
        found.sort_unstable();
        found
    }
}

/// Sets each queue's `gets_dead_letters` and `senders_keep_refused`.
pub fn mark_recipients(queues: &mut [Queue]) {
    // Many queues share one list, which is gone through once for each kind of sender.
    let mut seen = AHashSet::new();
    let senders = queues.iter().filter(|queue| queue.may_drop() || queue.may_refuse());
    let lists = senders.filter_map(|queue| Some((queue.onward.clone()?, queue.settings.dead_letters_at_least_once)));
    let lists: Vec<_> = lists.filter(|(list, keeps)| seen.insert((list.as_ptr(), *keeps))).collect();
    for (list, keeps) in lists {
        for &index in list.iter() {
            let queue = &mut queues[index as usize];
            queue.senders_keep_refused = keeps && (queue.senders_keep_refused || !queue.gets_dead_letters);
            queue.gets_dead_letters = true;
        }
    }
}

fn could_delay(queue: &Queue) -> bool {
    queue.passes_on_by_expiry() && !queue.is_described_by_name
}

/// Follows one vhost's bindings from its dead-letter exchanges.
struct Tracer<'a> {
    predictor: &'a Predictor,
    bound_to: AHashMap<&'a str, Vec<&'a Destination>>,
    reaches: AHashMap<Arc<str>, Reach>,
    /// The exchanges that some dead letter may pass.
    passed: AHashSet<&'a str>,
    scratch: Scratch,
}

/// All that lies behind an exchange.
struct Reach {
    queues: Arc<[u32]>,
    /// The key alone decides which of them a message gets to.
    goes_by_key: bool,
}

impl<'a> Tracer<'a> {
    fn new(topology: &'a Topology, predictor: &'a Predictor) -> Self {
        let mut bound_to = AHashMap::<_, Vec<_>>::new();
        topology
            .bindings
            .iter()
            .for_each(|binding| bound_to.entry(&*binding.source).or_default().push(&binding.destination));
        Self { predictor, bound_to, reaches: AHashMap::new(), passed: AHashSet::new(), scratch: Scratch::new() }
    }

    fn index_of(&self, queue: &str) -> Option<u32> {
        Some(self.predictor.index_of(self.predictor.snapshot.queue_id(queue)?))
    }

    fn onward(&mut self, queue: &Queue) -> Option<Arc<[u32]>> {
        let (exchange, snapshot) = (queue.settings.dead_letter_exchange.as_ref()?, &self.predictor.snapshot);
        if !self.reaches.contains_key(exchange) {
            let reach = self.explore(exchange);
            self.reaches.insert(exchange.clone(), reach);
        }
        let reach = &self.reaches[exchange];
        if !reach.goes_by_key || queue.settings.dead_letter_key.is_none() {
            return Some(reach.queues.clone());
        }
        let any_message = Dying { exchange: "", key: b"", headers: &[], deaths: &[] };
        let letter = snapshot.dead_letter(
            snapshot.queue_id(&queue.name)?,
            DeathReason::Rejected,
            any_message,
            &mut self.scratch,
        );
        Some(letter.ok()?.queues.iter().map(|&id| self.predictor.index_of(id)).collect())
    }

    fn explore(&mut self, start: &str) -> Reach {
        let snapshot = &*self.predictor.snapshot;
        let (mut queues, mut goes_by_key) = (Vec::new(), true);
        let (mut pending, mut seen) = (vec![start], AHashSet::new());
        while let Some(name) = pending.pop() {
            let exchange = snapshot.exchange_id(name).and_then(|id| snapshot.exchange(id));
            let Some(exchange) = exchange.filter(|_| seen.insert(name)) else { continue };
            self.passed.insert(&exchange.name);
            goes_by_key &=
                matches!(exchange.options.kind, ExchangeKind::Direct | ExchangeKind::Fanout | ExchangeKind::Topic);
            pending.extend(exchange.alternate());
            if name.is_empty() {
                queues.extend(snapshot.queues().map(|(id, _)| self.predictor.index_of(id)));
            }
            for destination in self.bound_to.get(name).into_iter().flatten() {
                match destination {
                    Destination::Queue(queue) => queues.extend(self.index_of(queue)),
                    Destination::Exchange(next) => pending.push(next),
                }
            }
        }
        queues.sort_unstable();
        queues.dedup();
        Reach { queues: queues.into(), goes_by_key }
    }
}
