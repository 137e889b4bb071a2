//! One vhost's entries, checked against each other once all of them have been read.

use std::collections::hash_map::Entry;
use std::sync::{Arc, LazyLock};

use ahash::AHashMap;

use super::error::{Cause, Quoted, Warnings};
use super::policy::{self, Rules};
use super::queue;
use crate::matching::consistent_hash::parse_weight;
use crate::topology::ALTERNATE;
use crate::{
    ApplyTo, Binding, Destination, Exchange, ExchangeKind, HeaderTests, Queue, QueueOptions, QueueType, Router,
    Topology, TopologyError, limits,
};

const RESERVED_PREFIX: &str = "amq.";
const GENERATED_PREFIX: &str = "amq.gen-";

static PREDECLARED: LazyLock<Vec<Exchange>> = LazyLock::new(|| Router::new().topology().exchanges);

/// What is known of a binding besides the binding itself.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// Its place in the file's `bindings`.
    pub index: u32,
    pub has_key: bool,
}

#[derive(Default)]
pub(super) struct Draft {
    /// Whether the file's `vhosts` has it.
    pub listed: bool,
    /// The type of queues that name none.
    pub queue_type: QueueType,
    topology: Topology,
    /// Positions in `topology`.
    exchanges: AHashMap<Arc<str>, usize>,
    queues: AHashMap<Arc<str>, usize>,
    origins: Vec<Origin>,
}

impl Draft {
    pub fn add_exchange(&mut self, exchange: Exchange, warnings: &mut Warnings) -> Result<(), Cause> {
        let name = Quoted(&exchange.name);
        if predeclared(&exchange.name).is_some() {
            return Ok(());
        }
        if exchange.name.starts_with(RESERVED_PREFIX) {
            warnings.add(format_args!("exchange {name} is left out, as in RabbitMQ: the name is reserved"));
            return Ok(());
        }
        let options = &exchange.options;
        (options.alternate.as_deref().map_or(Ok(()), limits::check_name))
            .and(limits::check_headers(&options.arguments))
            .map_err(|error| format!("exchange {name}: {error}"))?;
        match self.exchanges.entry(exchange.name.clone()) {
            Entry::Vacant(slot) => {
                slot.insert(self.topology.exchanges.len());
                self.topology.exchanges.push(exchange);
            }
            Entry::Occupied(slot) => {
                let (first, second) = (&self.topology.exchanges[*slot.get()].options, &exchange.options);
                if first.kind != second.kind {
                    let [first, second] = [first, second].map(|options| Quoted(options.kind.as_str()));
                    return Err(format!("exchange {name} is declared twice, with the types {first} and {second}"));
                }
                if (first.internal, &first.alternate) != (second.internal, &second.alternate) {
                    return Err(format!(
                        r#"exchange {name} is declared twice, with a different "internal" or alternate exchange"#
                    ));
                }
                if first != second {
                    warnings.add(format_args!("exchange {name} is declared twice, differently; the first is used"));
                }
            }
        }
        Ok(())
    }

    pub fn add_queue(&mut self, queue: Queue, warnings: &mut Warnings) {
        let name = Quoted(&queue.name);
        if is_reserved_queue(&queue.name) {
            warnings.add(format_args!("queue {name} is left out: the name is reserved"));
            return;
        }
        match self.queues.entry(queue.name.clone()) {
            Entry::Vacant(slot) => {
                slot.insert(self.topology.queues.len());
                self.topology.queues.push(queue);
            }
            Entry::Occupied(slot) if self.topology.queues[*slot.get()] != queue => {
                warnings.add(format_args!("queue {name} is declared twice, differently; the first is used"));
            }
            Entry::Occupied(_) => {}
        }
    }

    pub fn add_binding(&mut self, binding: Binding, origin: Origin) {
        self.topology.bindings.push(binding);
        self.origins.push(origin);
    }

    pub fn finish(mut self, vhost: &str, rules: &mut Rules, warnings: &mut Warnings) -> Result<Topology, Cause> {
        self.resolve_bindings(vhost, warnings)?;
        let Self { mut topology, queue_type, .. } = self;
        topology.exchanges.extend(PREDECLARED.iter().cloned());
        for exchange in &mut topology.exchanges {
            let policies = rules.matching(ApplyTo::Exchanges, &exchange.name)?;
            policy::warn_of_ties(&policies, ApplyTo::Exchanges, &exchange.name, warnings);
            exchange.policy_alternate = policy::alternate(&policies).map(str::to_owned);
            exchange.options.policies = policies;
        }
        topology.exchanges.retain(|exchange| !exchange.is_predeclared() || has_exchange_policy(exchange));
        for queue in &mut topology.queues {
            queue::settle_type(&mut queue.options, queue_type);
            let object = queue.options.type_in_force().into();
            queue.options.policies = rules.matching(object, &queue.name)?;
            policy::warn_of_ties(&queue.options.policies, object, &queue.name, warnings);
            limits::check_headers(&queue.options.arguments)
                .map_err(|error| format!("queue {} in vhost {}: {error}", Quoted(&queue.name), Quoted(vhost)))?;
        }
        Ok(topology)
    }

    /// Keeps the bindings that can carry a message, in place and in order.
    fn resolve_bindings(&mut self, vhost: &str, warnings: &mut Warnings) -> Result<(), Cause> {
        let mut bindings = std::mem::take(&mut self.topology.bindings);
        let mut kept = 0;
        for (position, origin) in std::mem::take(&mut self.origins).into_iter().enumerate() {
            let binding = &bindings[position];
            let place = || {
                let [source, destination, vhost] = [&binding.source, binding.destination.name(), vhost].map(Quoted);
                format!("bindings[{}] ({source} to {destination} in vhost {vhost})", origin.index)
            };
            match self.resolve(binding, origin, warnings).map_err(|cause| format!("{}: {cause}", place()))? {
                Verdict::Keep => {
                    bindings.swap(kept, position);
                    kept += 1;
                }
                Verdict::Implied => {}
                Verdict::LeaveOut(reason) => warnings.add(format_args!("{} is left out: {reason}", place())),
            }
        }
        bindings.truncate(kept);
        bindings.shrink_to_fit();
        self.topology.bindings = bindings;
        Ok(())
    }

    fn resolve(&mut self, binding: &Binding, origin: Origin, warnings: &mut Warnings) -> Result<Verdict, Cause> {
        let Binding { source, destination, key, .. } = binding;
        // The management API lists these, and files made from its answers keep them.
        if source.is_empty() && matches!(destination, Destination::Queue(queue) if **queue == **key) {
            return Ok(Verdict::Implied);
        }
        let reserved = |exchange: &str| {
            exchange.is_empty() || (exchange.starts_with(RESERVED_PREFIX) && predeclared(exchange).is_none())
        };
        if reserved(source) || matches!(destination, Destination::Exchange(exchange) if reserved(exchange)) {
            return Ok(Verdict::LeaveOut("it joins the default exchange, or one of the broker's own"));
        }

        let kind = self.kind_of(source)?;
        check_binding(binding, kind).map_err(|error| error.to_string())?;
        let can_match = origin.has_key || !matches!(kind, ExchangeKind::Direct | ExchangeKind::Topic);
        match destination {
            Destination::Exchange(exchange) => drop(self.kind_of(exchange)?),
            Destination::Queue(queue) if self.queues.contains_key(queue) => {}
            Destination::Queue(queue) if is_reserved_queue(queue) => {
                return Ok(Verdict::LeaveOut("the queue's name is reserved"));
            }
            Destination::Queue(queue) => self.add_absent_queue(queue, warnings)?,
        }
        Ok(if can_match { Verdict::Keep } else { Verdict::LeaveOut(r#"with no "routing_key" it matches nothing"#) })
    }

    fn kind_of(&self, name: &str) -> Result<&ExchangeKind, Cause> {
        let declared = self.exchanges.get(name).map(|&position| &self.topology.exchanges[position]);
        declared.or_else(|| predeclared(name)).map(|exchange| &exchange.options.kind).ok_or_else(|| {
            format!(
                "exchange {} is not declared, and its type cannot be guessed. If it is internal: \
                 `rabbitmqctl export_definitions` leaves those out, but the HTTP export (/api/definitions) has them",
                Quoted(name)
            )
        })
    }

    /// `rabbitmqctl export_definitions` leaves out exclusive queues but keeps their bindings.
    fn add_absent_queue(&mut self, name: &Arc<str>, warnings: &mut Warnings) -> Result<(), Cause> {
        let queue = Quoted(name);
        if self.exchanges.contains_key(name) {
            return Err(format!(
                r#"there is no queue {queue}, but there is such an exchange; declare the queue or set "destination_type" to "exchange""#
            ));
        }
        warnings.add(format_args!("queue {queue} is bound but not declared (an exclusive queue?); it is added"));
        self.add_queue(Queue { name: name.clone(), options: QueueOptions::default() }, warnings);
        Ok(())
    }
}

enum Verdict {
    Keep,
    /// Every topology has it already.
    Implied,
    LeaveOut(&'static str),
}

fn check_binding(binding: &Binding, kind: &ExchangeKind) -> Result<(), TopologyError> {
    limits::check_binding(&binding.key, &binding.arguments)?;
    match kind {
        ExchangeKind::Headers => HeaderTests::of(&binding.arguments).map(drop),
        ExchangeKind::ConsistentHash => parse_weight(&binding.key).map(drop),
        _ => Ok(()),
    }
}

/// Whether a policy that matches it has something to say to an exchange. Catch-all policies for queues match too.
fn has_exchange_policy(exchange: &Exchange) -> bool {
    let mut settings = exchange.policies().flat_map(|(policy, _)| policy.definition.iter());
    settings.any(|(name, _)| name == ALTERNATE || name.starts_with("federation-"))
}

fn predeclared(name: &str) -> Option<&'static Exchange> {
    PREDECLARED.iter().find(|exchange| &*exchange.name == name)
}

fn is_reserved_queue(name: &str) -> bool {
    name.is_empty() || (name.starts_with(RESERVED_PREFIX) && !name.starts_with(GENERATED_PREFIX))
}
