//! One vhost loaded for questions rather than for traffic: what `route`, `check` and `diff` work on.

use std::sync::Arc;

use anyhow::Result;
use leveret::explain::BindingIndex;
use leveret::{Binding, Destination, Exchange, ExchangeId, ExchangeKind, QueueId, Router, Snapshot, Topology};

use super::publish::Publish;

/// The routing tables of `topology`.
pub fn load(topology: &Topology) -> Result<Arc<Snapshot>> {
    let router = Router::new();
    router.load(topology)?;
    Ok(router.snapshot())
}

/// A topology beside the snapshot that was loaded from it.
#[derive(Clone, Copy)]
pub struct Vhost<'a> {
    pub topology: &'a Topology,
    pub snapshot: &'a Snapshot,
}

impl<'a> Vhost<'a> {
    pub fn exchange(self, name: &str) -> Option<&'a Exchange> {
        self.snapshot.exchange(self.snapshot.exchange_id(name)?)
    }

    pub fn exchange_names(self) -> impl Iterator<Item = &'a str> {
        self.snapshot.exchanges().map(|(_, exchange)| &*exchange.name)
    }

    /// The type of the exchange that one of this topology's bindings starts from.
    pub fn kind_of(self, binding: &Binding) -> &'a ExchangeKind {
        &self.exchange(&binding.source).expect("the topology loaded, so its sources exist").options.kind
    }

    /// A queue's dead-letter exchange and key.
    pub fn dead_letter_route(self, queue: QueueId) -> Option<(&'a str, Option<&'a str>)> {
        let settings = self.snapshot.queue_settings(queue)?;
        Some((settings.dead_letter_exchange.as_deref()?, settings.dead_letter_key.as_deref()))
    }

    pub fn has(self, destination: &Destination) -> bool {
        match destination {
            Destination::Queue(name) => self.snapshot.queue_id(name).is_some(),
            Destination::Exchange(name) => self.snapshot.exchange_id(name).is_some(),
        }
    }
}

/// Some bindings, to be asked which of them match at one exchange, wherever they lead and whoever may publish there.
pub struct Watched {
    index: BindingIndex,
}

impl Watched {
    /// `bindings` start from exchanges of `snapshot`.
    pub fn new(snapshot: &Snapshot, bindings: impl IntoIterator<Item = Binding>) -> Result<Self> {
        let (mut exchanges, mut seen) = (Vec::new(), ahash::AHashSet::new());
        let anywhere = Destination::Queue("".into());
        let bindings = bindings.into_iter().filter_map(|binding| {
            let id = snapshot.exchange_id(&binding.source)?;
            let source = Self::stand_in(id);
            if seen.insert(id) {
                let options = snapshot.exchange(id)?.options.kind.clone().into();
                exchanges.push(Exchange { name: source.as_str().into(), options, policy_alternate: None });
            }
            Some(Binding { source: source.into(), destination: anywhere.clone(), ..binding })
        });
        let bindings = bindings.collect();
        Ok(Self { index: BindingIndex::new(&Topology { exchanges, queues: Vec::new(), bindings })? })
    }

    /// The positions, among the bindings given, of those from `exchange` that match `message`.
    pub fn matching(&mut self, exchange: ExchangeId, message: &Publish) -> Vec<usize> {
        // An exchange with no watched binding is unknown to the index.
        let exchange = Self::stand_in(exchange);
        let matching = self.index.matching(&exchange, &message.routing_key, &message.headers);
        matching.into_iter().flatten().collect()
    }

    /// A predeclared exchange cannot be declared again without its `internal` flag, so each goes by a number.
    fn stand_in(exchange: ExchangeId) -> String {
        exchange.index().to_string()
    }
}
