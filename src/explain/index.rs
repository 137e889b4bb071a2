//! Which bindings a message matches.
//!
//! The router answers with queues and forgets which bindings led to them. So a private router gets the same
//! exchanges and the same bindings between them, but a *probe* queue for each distinct condition in place of the
//! real queues. The probes that a message reaches then name the conditions it met. Bindings with the same condition
//! share a probe, so that 100,000 queues on one fanout cost no more than one.

use std::sync::Arc;

use ahash::AHashMap;

use crate::{
    Binding, Destination, Exchange, ExchangeKind, Header, Headers, Queue, QueueOptions, RouteError, Router, Scratch,
    Snapshot, Topology, TopologyError,
};

/// Finds the bindings that a message matches on its whole walk, for about the price of routing it.
///
/// ```
/// use leveret::Router;
/// use leveret::explain::BindingIndex;
///
/// let router = Router::new();
/// router.declare_queue("log")?;
/// for pattern in ["kern.*", "#.critical", "auth.*"] {
///     router.bind("amq.topic", "log", pattern)?;
/// }
/// let topology = router.topology();
/// let mut index = BindingIndex::new(&topology)?;
///
/// let positions = index.matching("amq.topic", "kern.critical", &[])?;
/// let mut patterns: Vec<&str> = positions.map(|position| &*topology.bindings[position].key).collect();
/// patterns.sort();
/// assert_eq!(patterns, ["#.critical", "kern.*"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct BindingIndex {
    probes: Probes,
    /// The bindings of probe `p` are `members[starts[p]..starts[p + 1]]`.
    members: Vec<usize>,
    starts: Vec<usize>,
}

impl BindingIndex {
    /// Indexes `topology`, in about the time that loading it takes. Its queues are not looked at.
    ///
    /// # Errors
    /// If its exchanges or bindings do not load.
    pub fn new(topology: &Topology) -> Result<Self, TopologyError> {
        let probes = Probes::new(topology)?;
        let mut members: Vec<usize> = (0..probes.of_binding.len()).collect();
        members.sort_by_key(|&binding| probes.of_binding[binding]);
        let mut starts = vec![0];
        for group in members.chunk_by(|&a, &b| probes.of_binding[a] == probes.of_binding[b]) {
            starts.push(starts[starts.len() - 1] + group.len());
        }
        Ok(Self { probes, members, starts })
    }

    /// The positions in [`Topology::bindings`] of the bindings that this message matches, in no particular order.
    ///
    /// # Errors
    /// The same refusals as [`Snapshot::route`].
    pub fn matching(
        &mut self,
        exchange: &str,
        key: impl AsRef<[u8]>,
        headers: &[Header<'_>],
    ) -> Result<impl Iterator<Item = usize>, RouteError> {
        let Self { probes, members, starts } = self;
        let (members, starts) = (&*members, &*starts);
        let reached = probes.reached(exchange, key.as_ref(), headers)?;
        Ok(reached.flat_map(move |probe| &members[starts[probe]..starts[probe + 1]]).copied())
    }
}

/// The private router. Probes are numbered from zero, and their queues are named after the numbers.
#[derive(Debug)]
pub(super) struct Probes {
    snapshot: Arc<Snapshot>,
    scratch: Scratch,
    /// The probe of each binding.
    pub(super) of_binding: Vec<usize>,
    /// The probe of each queue id.
    of_queue: Vec<usize>,
}

/// All that decides whether a binding of a given exchange matches.
#[derive(PartialEq, Eq, Hash)]
enum Condition<'t> {
    Always,
    Key(&'t str),
    Arguments(&'t Headers),
    /// Consistent hashing picks a destination rather than a binding.
    Picked(&'t Destination),
}

impl<'t> Condition<'t> {
    fn of(binding: &'t Binding, kind: &ExchangeKind) -> Self {
        match kind {
            ExchangeKind::Direct | ExchangeKind::Topic | ExchangeKind::Mqtt | ExchangeKind::Nats => {
                Self::Key(&binding.key)
            }
            ExchangeKind::Headers => Self::Arguments(&binding.arguments),
            ExchangeKind::ConsistentHash | ExchangeKind::ModulusHash => Self::Picked(&binding.destination),
            ExchangeKind::Fanout | ExchangeKind::Plugin(_) => Self::Always,
        }
    }
}

impl Probes {
    pub(super) fn new(topology: &Topology) -> Result<Self, TopologyError> {
        let router = Router::new();
        router.load(&Topology { exchanges: topology.exchanges.clone(), ..Topology::default() })?;
        let (probed, of_binding) = with_probes(&topology.bindings, &router.snapshot());
        router.load(&probed)?;

        let snapshot = router.snapshot();
        let mut of_queue = vec![0; snapshot.queue_slots()];
        for (id, queue) in snapshot.queues() {
            of_queue[id.index()] = queue.name.parse().expect("probe queues are named by number");
        }
        Ok(Self { snapshot, scratch: Scratch::new(), of_binding, of_queue })
    }

    /// A bound on the probes' numbers.
    pub(super) fn count(&self) -> usize {
        self.of_queue.len()
    }

    pub(super) fn reached(
        &mut self,
        exchange: &str,
        key: &[u8],
        headers: &[Header<'_>],
    ) -> Result<impl Iterator<Item = usize> + use<'_>, RouteError> {
        let queues = self.snapshot.route(exchange, key, headers, &mut self.scratch)?;
        // The default exchange has no bindings, but would deliver to a probe whose name happens to be the key.
        let queues = if exchange.is_empty() { &[] } else { queues };
        let of_queue = &self.of_queue;
        Ok(queues.iter().map(|queue| of_queue[queue.index()]))
    }
}

/// What to load on top of `exchanges` in place of `bindings`, and the probe of each binding.
fn with_probes(bindings: &[Binding], exchanges: &Snapshot) -> (Topology, Vec<usize>) {
    let mut probed = Topology::default();
    let mut probes = AHashMap::with_capacity(bindings.len());
    let mut of_binding = Vec::with_capacity(bindings.len());
    let mut unused_names = (0u64..).map(|n| format!("relay-{n}")).filter(|name| exchanges.exchange_id(name).is_none());
    let ranked = std::cell::OnceCell::new();

    for binding in bindings {
        let source = exchanges.exchange_id(&binding.source);
        // An unknown source is left for `load` to refuse.
        let kind = source.and_then(|id| exchanges.exchange(id)).map_or(&ExchangeKind::Direct, |e| &e.options.kind);
        let next = probed.queues.len();
        let probe = *probes.entry((source, Condition::of(binding, kind))).or_insert(next);
        of_binding.push(probe);

        if *kind == ExchangeKind::ModulusHash {
            let rank = ranked.get_or_init(|| ranked_destinations(bindings))[&binding.destination];
            add_ranked_probe(&mut probed, binding, probe, rank);
            continue;
        }
        let (onward, picks_one) =
            (matches!(binding.destination, Destination::Exchange(_)), *kind == ExchangeKind::ConsistentHash);
        if onward && !picks_one {
            probed.bindings.push(binding.clone());
        }
        if probe != next {
            continue;
        }
        let name: Arc<str> = probe.to_string().into();
        probed.queues.push(Queue { name: name.clone(), options: QueueOptions::default() });
        let mut destination = Destination::Queue(name);
        if onward && picks_one {
            // A second binding would take buckets of its own, so one leads to a fanout that feeds both.
            let relay: Arc<str> = unused_names.next().unwrap_or_default().into();
            for destination in [destination, binding.destination.clone()] {
                probed.bindings.push(Binding { source: relay.clone(), destination, ..binding.clone() });
            }
            let options = ExchangeKind::Fanout.into();
            probed.exchanges.push(Exchange { name: relay.clone(), options, policy_alternate: None });
            destination = Destination::Exchange(relay);
        }
        probed.bindings.push(Binding { destination, ..binding.clone() });
    }
    (probed, of_binding)
}

/// The place of each destination in the order that a modulus hash goes by.
fn ranked_destinations(bindings: &[Binding]) -> AHashMap<&Destination, usize> {
    let mut destinations = Vec::from_iter(bindings.iter().map(|binding| &binding.destination));
    destinations.sort_by_key(|destination| (matches!(destination, Destination::Queue(_)), destination.name()));
    destinations.into_iter().zip(0..).collect()
}

/// Puts a fanout, whose name sorts as the destination's does, between a modulus hash and the probe.
fn add_ranked_probe(probed: &mut Topology, binding: &Binding, probe: usize, rank: usize) {
    let relay: Arc<str> = format!("ranked-relay-{rank:020}-{probe}").into();
    if probe == probed.queues.len() {
        let name: Arc<str> = probe.to_string().into();
        probed.queues.push(Queue { name: name.clone(), options: QueueOptions::default() });
        probed.exchanges.push(Exchange {
            name: relay.clone(),
            options: ExchangeKind::Fanout.into(),
            policy_alternate: None,
        });
        probed.bindings.push(Binding::queue(relay.clone(), name, ""));
        if let Destination::Exchange(onward) = &binding.destination {
            probed.bindings.push(Binding::exchange(relay.clone(), onward.clone(), ""));
        }
    }
    probed.bindings.push(Binding { destination: Destination::Exchange(relay), ..binding.clone() });
}
