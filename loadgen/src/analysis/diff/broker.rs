//! The internal exchanges to which a broker publishes its own events, log and firehose.
//!
//! No client may publish there, so the proof would take their bindings for dead. Each gets a public inlet instead.

use leveret::{Binding, Exchange, ExchangeKind, ExchangeOptions, Topology};

use crate::input::Source;
use crate::routing::Publish;

const EXCHANGES: [&str; 3] = ["amq.rabbitmq.event", "amq.rabbitmq.log", "amq.rabbitmq.trace"];
/// What an inlet has before the name of its exchange.
const INLET: &str = "(the broker to) ";

/// Gives every vhost an inlet for each of these exchanges that either file binds from.
pub(super) fn add_inlets(sources: [&mut Source; 2]) {
    let mut topologies = Vec::from_iter(sources.into_iter().flat_map(|source| source.definitions.vhosts.values_mut()));
    for name in EXCHANGES {
        if topologies.iter().flat_map(|topology| &topology.bindings).any(|binding| *binding.source == *name) {
            topologies.iter_mut().for_each(|topology| add_inlet(topology, name));
        }
    }
}

fn add_inlet(topology: &mut Topology, name: &str) {
    let exchange = |name: &str, options| Exchange { name: name.into(), options, policy_alternate: None };
    if !topology.exchanges.iter().any(|exchange| *exchange.name == *name) {
        topology.exchanges.push(exchange(name, ExchangeOptions::new(ExchangeKind::Topic).internal()));
    }
    let inlet = format!("{INLET}{name}");
    topology.exchanges.push(exchange(&inlet, ExchangeKind::Fanout.into()));
    topology.bindings.push(Binding::exchange(inlet, name, ""));
}

pub(super) fn is_inlet(name: &str) -> bool {
    name.starts_with(INLET)
}

/// Names the exchange itself in a message to its inlet.
pub(super) fn hide_inlet(message: &mut Publish) {
    if is_inlet(&message.exchange) {
        message.exchange.drain(..INLET.len());
    }
}
