//! The copy of a topology that a run declares on a broker. It routes as the original does, and keeps two promises.
//!
//! **Nothing leaves it.** Every name is the run's own. Every exchange names an alternate exchange and every queue a
//! dead-letter exchange, if only one that does not exist, because an argument beats whatever policy the broker has.
//!
//! **It goes by itself.** Queues expire once unused, and an auto-delete exchange goes with its last binding. That would
//! leave exchanges that have no bindings, so those are *tethered* to an expiring *anchor* queue by a binding that
//! matches nothing. It would also leave cycles, so a binding that closes one goes to a *relay* instead: a tethered
//! exchange that passes everything on to its alternate, which takes no binding.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ahash::{AHashMap, AHashSet};
use leveret::{
    Binding, Destination, Exchange, ExchangeKind, ExchangeOptions, Headers, Queue, QueueOptions, Router, Topology,
    Value,
};

use super::namespace::Namespace;

const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
const DEAD_LETTER_KEY: &str = "x-dead-letter-routing-key";

/// What to declare, in order.
#[derive(Debug)]
pub struct Blueprint {
    pub anchor: Queue,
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
    pub fn new(run: &Namespace, vhosts: &[&Topology], expiry: Duration) -> Self {
        let anchor_arguments = Headers::from([("x-queue-type", "classic".into()), expires(expiry)]);
        let anchor =
            Queue { name: run.own("anchor").into(), options: QueueOptions::default().arguments(anchor_arguments) };
        let mut blueprint = Self { anchor, exchanges: Vec::new(), queues: Vec::new(), bindings: Vec::new() };
        for (index, topology) in vhosts.iter().enumerate() {
            blueprint.add(&run.for_vhost(index), topology, expiry);
        }
        blueprint
    }

    fn add(&mut self, space: &Namespace, topology: &Topology, expiry: Duration) {
        let sources: AHashSet<&str> = topology.bindings.iter().map(|binding| &*binding.source).collect();
        let mut predeclared = Router::new().topology().exchanges;
        predeclared.retain(|built_in| topology.exchanges.iter().all(|listed| listed.name != built_in.name));
        for exchange in topology.exchanges.iter().chain(&predeclared) {
            let bound = sources.contains(&*exchange.name);
            self.add_exchange(space.copy_of(&exchange.name), copy_exchange(space, exchange, bound), bound);
        }
        self.queues.extend(topology.queues.iter().map(|queue| copy_queue(space, queue, expiry)));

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

fn copy_queue(space: &Namespace, queue: &Queue, expiry: Duration) -> Queue {
    let mut options =
        QueueOptions::default().durable(queue.options.durable).arguments(queue.effective_options().to_arguments());
    // A stream refuses all of these arguments, and never dead-letters.
    if !is_stream(&options) {
        let mut arguments: BTreeMap<&str, Value<'static>> =
            options.arguments.iter().map(|(name, value)| (&**name, value.clone())).collect();
        arguments.extend(dead_letter_arguments(space, &options.arguments));
        arguments.extend([expires(expiry)]);
        options.arguments = arguments.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    }
    Queue { name: space.copy_of(&queue.name).into(), options }
}

pub fn copy_binding(space: &Namespace, binding: &Binding) -> Binding {
    let destination = match &binding.destination {
        Destination::Queue(name) => Destination::Queue(space.copy_of(name).into()),
        Destination::Exchange(name) => Destination::Exchange(space.copy_of(name).into()),
    };
    Binding { source: space.copy_of(&binding.source).into(), destination, ..binding.clone() }
}

pub fn is_stream(options: &QueueOptions) -> bool {
    text(&options.arguments, "x-queue-type") == Some("stream")
}

type Argument = (&'static str, Value<'static>);

fn expires(after: Duration) -> Argument {
    ("x-expires", Value::Int(after.as_millis() as i64))
}

fn dead_letter_arguments(space: &Namespace, arguments: &Headers) -> Vec<Argument> {
    match (text(arguments, DEAD_LETTER_EXCHANGE), text(arguments, DEAD_LETTER_KEY)) {
        (Some(""), Some(queue)) => {
            vec![(DEAD_LETTER_EXCHANGE, "".into()), (DEAD_LETTER_KEY, space.copy_of(queue).into())]
        }
        // Through the default exchange, a message's own key could name a real queue.
        (Some(""), None) | (None, _) => vec![(DEAD_LETTER_EXCHANGE, space.own("nowhere").into())],
        (Some(exchange), _) => vec![(DEAD_LETTER_EXCHANGE, space.copy_of(exchange).into())],
    }
}

fn text<'a>(arguments: &'a Headers, name: &str) -> Option<&'a str> {
    arguments.get(name)?.as_str()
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
