//! The messages to try when the user gives none.

use std::borrow::Cow;

use ahash::AHashMap;
use leveret::{Destination, Exchange, ExchangeKind, Topology};

use crate::messages::Publish;
use crate::traffic::{self, Purpose};
use crate::vhost::Vhost;

/// A key that hardly any binding matches, which shows where an exchange sends the rest.
const STRAY_KEY: &str = "no-binding-matches-this";
/// How many bindings with one condition get messages of their own.
const MOST_ALIKE: usize = 4;

/// Messages for the bindings of `own`, and for what else it has that `other` lacks: a key that matches nothing for
/// each such exchange, and each such queue's name for the default exchange.
pub(super) fn messages(own: Vhost<'_>, other: Vhost<'_>, seed: u64) -> impl Iterator<Item = Publish> {
    let is_edited = move |exchange: &Exchange| {
        let lacks_alternate = |name| own.exchange(name).is_some() && other.exchange(name).is_none();
        other.exchange(&exchange.name) != Some(exchange) || exchange.alternate().is_some_and(lacks_alternate)
    };
    let exchanges = own.snapshot.exchanges().map(|(_, exchange)| exchange);
    let strays = (exchanges.filter(move |exchange| !exchange.options.internal && is_edited(exchange)))
        .map(|exchange| Publish::new(&*exchange.name, STRAY_KEY));
    let by_name = (own.topology.queues.iter().filter(move |queue| other.snapshot.queue_id(&queue.name).is_none()))
        .map(|queue| Publish::new("", &*queue.name));
    traffic::from_bindings(&thinned(own), seed, Purpose::Diff).into_iter().chain(strays).chain(by_name)
}

/// The topology with only the first few queue bindings of each condition. A message for one of them matches them all,
/// and one each for 100,000 queues on a fanout would make ten billion copies.
fn thinned(vhost: Vhost<'_>) -> Cow<'_, Topology> {
    let Topology { exchanges, queues, bindings } = vhost.topology;
    let mut counts = AHashMap::with_capacity(bindings.len());
    let kept: Vec<_> = (bindings.iter())
        .filter(|&binding| {
            let condition = match (vhost.kind_of(binding), &binding.destination) {
                (ExchangeKind::ConsistentHash, _) | (_, Destination::Exchange(_)) => return true,
                (ExchangeKind::Direct | ExchangeKind::Topic, _) => (Some(&binding.key), None),
                (ExchangeKind::Headers, _) => (None, Some(&binding.arguments)),
                _ => (None, None),
            };
            *counts.entry((&binding.source, condition)).and_modify(|count| *count += 1).or_insert(1) <= MOST_ALIKE
        })
        .collect();
    if kept.len() == bindings.len() {
        return Cow::Borrowed(vhost.topology);
    }
    let bindings = kept.into_iter().cloned().collect();
    Cow::Owned(Topology { exchanges: exchanges.clone(), queues: queues.clone(), bindings })
}
