//! Draws up the copy of a topology that a run declares on a broker. The copy routes as the original does, and keeps two
//! promises.
//!
//! **Nothing leaves it.** Every name is the run's own. Every exchange names an alternate exchange and every queue a
//! dead-letter exchange, if only one that does not exist, because an argument beats whatever policy the broker has.
//!
//! **It goes by itself.** Queues expire once unused, and an auto-delete exchange goes with its last binding. That would
//! leave exchanges that have no bindings, so those are *tethered* to an expiring *anchor* queue by a binding that
//! matches nothing. It would also leave cycles, so a binding that closes one goes to a *relay* instead: a tethered
//! exchange that passes everything on to its alternate, which takes no binding.

mod queue;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ahash::{AHashMap, AHashSet};
use leveret::{Binding, Destination, Exchange, ExchangeKind, ExchangeOptions, Queue, QueueType, Router, Topology};

pub use self::queue::{has_argument, withheld};
use super::connection::wire::short;
use super::namespace::Namespace;

/// One vhost to copy.
pub struct Original<'a> {
    pub topology: &'a Topology,
    pub publishes_to_default_exchange: bool,
    /// The queues that will have no consumer to keep them from expiring.
    pub unread: AHashSet<&'a str>,
}

/// How long a queue lasts unused.
#[derive(Clone, Copy)]
pub struct Expiry {
    pub usual: Duration,
    /// Long enough for the whole run. It is for a quorum queue with no consumer, which nothing else keeps in use.
    pub long: Duration,
}

/// What to declare, in order.
#[derive(Debug)]
pub struct Blueprint {
    pub anchor: Queue,
    /// The queue for the list of all the rest, and the exchange that leads to it.
    pub manifest: (Queue, TetheredExchange),
    pub exchanges: Vec<TetheredExchange>,
    pub queues: Vec<Queue>,
    pub bindings: Vec<Binding>,
}

#[derive(Debug)]
pub struct TetheredExchange {
    pub name: Arc<str>,
    pub options: ExchangeOptions,
    /// Bound as soon as the exchange exists, so that it expires even if set-up gets no further.
    pub tether: Binding,
    /// It gets bindings of its own, and the tether must go before any message is sent.
    pub bound: bool,
}

impl Blueprint {
    /// Copies each vhost's topology, with stand-ins for the predeclared exchanges, into its part of `run`.
    pub fn new(run: &Namespace, vhosts: &[Original], expiry: Expiry) -> Self {
        let lifetime = |vhost: &Original, queue: &Queue| match queue.settings().queue_type {
            QueueType::Stream => None,
            QueueType::Quorum if vhost.unread.contains(&*queue.name) => Some(expiry.long),
            QueueType::Quorum | QueueType::Classic => Some(expiry.usual),
        };
        // The manifest lasts as long as anything that it lists.
        let mut lifetimes =
            vhosts.iter().flat_map(|vhost| vhost.topology.queues.iter().map(move |it| lifetime(vhost, it)));
        let longest = lifetimes.try_fold(expiry.usual, |longest, lifetime| Some(longest.max(lifetime?)));
        let name = run.manifest();
        let options = ExchangeOptions::new(ExchangeKind::Fanout).auto_delete().alternate(run.own("nowhere"));
        let way_in = TetheredExchange {
            name: name.as_str().into(),
            options,
            tether: Binding::queue(&*name, &*name, ""),
            bound: false,
        };

        let mut blueprint = Self {
            anchor: queue::own(run, run.anchor(), Some(expiry.usual)),
            manifest: (queue::own(run, name, longest), way_in),
            exchanges: Vec::new(),
            queues: Vec::new(),
            bindings: Vec::new(),
        };
        for (index, vhost) in vhosts.iter().enumerate() {
            let space = run.for_vhost(index);
            blueprint
                .queues
                .extend(vhost.topology.queues.iter().map(|it| queue::copy(&space, it, lifetime(vhost, it))));
            blueprint.add_routes(&space, vhost.topology);
            blueprint.add_default_exchange(&space, vhost);
        }
        blueprint
    }

    fn add_routes(&mut self, space: &Namespace, topology: &Topology) {
        let sources: AHashSet<&str> = topology.bindings.iter().map(|binding| &*binding.source).collect();
        let mut predeclared = Router::new().topology().exchanges;
        predeclared.retain(|built_in| topology.exchanges.iter().all(|listed| listed.name != built_in.name));
        for exchange in topology.exchanges.iter().chain(&predeclared) {
            let bound = sources.contains(&*exchange.name);
            self.add_exchange(space.copy_of(&exchange.name), copy_exchange(space, exchange, bound), bound);
        }

        let closing = cycle_closers(topology);
        for target in closing.iter().map(|&(_, target)| target).collect::<BTreeSet<_>>() {
            let relay = ExchangeOptions::new(ExchangeKind::Direct).internal().alternate(space.copy_of(target));
            self.add_exchange(space.relay_to(target), relay, false);
        }
        self.bindings.extend(topology.bindings.iter().map(|binding| {
            let mut copy = copy_binding(space, binding);
            if let Destination::Exchange(target) = &binding.destination
                && closing.contains(&(&*binding.source, &**target))
            {
                copy.destination = Destination::Exchange(space.relay_to(target).into());
            }
            copy
        }));
    }

    /// A direct exchange that stands in for the default one, if anything uses that. The real one would need the queues'
    /// new names as keys, and a dead letter keeps its key.
    fn add_default_exchange(&mut self, space: &Namespace, vhost: &Original) {
        let queues = &vhost.topology.queues;
        let dead_letters_there = |queue: &Queue| queue.settings().dead_letter_exchange.as_deref() == Some("");
        if !vhost.publishes_to_default_exchange && !queues.iter().any(dead_letters_there) {
            return;
        }
        let (name, before) = (space.entrance(""), self.bindings.len());
        let reachable = queues.iter().filter(|queue| short(&queue.name).is_ok());
        self.bindings.extend(reachable.map(|queue| Binding::queue(&*name, &*space.copy_of(&queue.name), &*queue.name)));
        let options = ExchangeOptions::new(ExchangeKind::Direct).alternate(space.own("nowhere"));
        self.add_exchange(name, options, self.bindings.len() > before);
    }

    fn add_exchange(&mut self, name: String, options: ExchangeOptions, bound: bool) {
        // No message has the anchor's name as its key or as a header.
        let anchor = &*self.anchor.name;
        let tether = match options.kind {
            ExchangeKind::ConsistentHash => Binding::queue(&*name, anchor, "1"),
            _ => Binding::queue(&*name, anchor, anchor).arguments([(anchor.to_owned(), true)]),
        };
        let options = options.auto_delete().durable(true);
        self.exchanges.push(TetheredExchange { name: name.into(), options, tether, bound });
    }
}

fn copy_exchange(space: &Namespace, exchange: &Exchange, bound: bool) -> ExchangeOptions {
    let mut options = exchange.options.clone();
    options.alternate = Some(exchange.alternate().map_or_else(|| space.own("nowhere"), |name| space.copy_of(name)));
    // On these kinds a tether would match. With no bindings, all kinds route alike.
    if !bound && (options.kind == ExchangeKind::Fanout || options.kind.is_hash()) {
        options.kind = ExchangeKind::Direct;
    }
    options
}

pub fn copy_binding(space: &Namespace, binding: &Binding) -> Binding {
    let destination = match &binding.destination {
        Destination::Queue(name) => Destination::Queue(space.copy_of(name).into()),
        Destination::Exchange(name) => Destination::Exchange(space.copy_of(name).into()),
    };
    let arguments = space.copy_headers(&binding.arguments).into_iter().collect();
    Binding { source: space.copy_of(&binding.source).into(), destination, key: binding.key.clone(), arguments }
}

/// Pairs of source and destination without whose bindings no cycle is left: the back edges of a depth-first search.
fn cycle_closers(topology: &Topology) -> AHashSet<(&str, &str)> {
    let mut unexplored = AHashMap::<&str, Vec<&str>>::new();
    for binding in &topology.bindings {
        if let Destination::Exchange(target) = &binding.destination {
            unexplored.entry(&binding.source).or_default().push(target);
        }
    }
    let mut closers = AHashSet::new();
    let (mut path, mut on_path) = (Vec::new(), AHashSet::new());
    for root in topology.bindings.iter().map(|binding| &*binding.source) {
        path.push(root);
        on_path.insert(root);
        while let Some(&source) = path.last() {
            match unexplored.get_mut(source).and_then(Vec::pop) {
                Some(target) if on_path.insert(target) => path.push(target),
                Some(target) => drop(closers.insert((source, target))),
                None => {
                    on_path.remove(source);
                    path.pop();
                }
            }
        }
    }
    closers
}

#[cfg(test)]
mod tests;
