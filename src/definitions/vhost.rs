//! One vhost's entries, checked against each other once all of them have been read.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use ahash::AHashMap;

use super::error::{Cause, Quoted};
use super::policy::{self, Rules};
use super::warning::{Object, WarningRule, Warnings};
use super::{exchange, queue};
use crate::matching::HeaderTests;
use crate::matching::consistent_hash::parse_weight;
use crate::settings::{ApplyTo, Target, Version};
use crate::topology::{ALTERNATE, GENERATED_PREFIX, OPTIONAL_EXCHANGES, RESERVED_PREFIX};
use crate::{
    Binding, Destination, Exchange, ExchangeKind, ExchangeOptions, Queue, QueueOptions, QueueType, Router, Topology,
    TopologyError, limits,
};

const DECLARED_TWICE: &str = " is declared twice, differently; the first is used";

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
    name: Arc<str>,
    /// Whether the file's `vhosts` has it.
    pub listed: bool,
    /// The type of queues that name none.
    pub queue_type: QueueType,
    pub is_from_lavinmq: bool,
    pub version: Version,
    topology: Topology,
    /// Positions in `topology`.
    exchanges: AHashMap<Arc<str>, usize>,
    queues: AHashMap<Arc<str>, usize>,
    origins: Vec<Origin>,
    undeclared_queues: BTreeSet<Arc<str>>,
}

impl Draft {
    pub fn new(name: &Arc<str>) -> Self {
        Self { name: name.clone(), ..Self::default() }
    }

    pub fn add_exchange(&mut self, exchange: Exchange, warnings: &mut Warnings) -> Result<(), Cause> {
        let object = Object::Exchange(exchange.name.clone());
        if predeclared(&exchange.name).is_some() {
            return Ok(());
        }
        if is_reserved_exchange(&exchange.name) {
            let text = " is left out, as in RabbitMQ: the name is reserved";
            warnings.about(&self.name, object, WarningRule::ReservedName, text);
            return Ok(());
        }
        match self.exchanges.entry(exchange.name.clone()) {
            Entry::Vacant(slot) => {
                slot.insert(self.topology.exchanges.len());
                self.topology.exchanges.push(exchange);
            }
            Entry::Occupied(slot) => {
                let (first, second) = (&self.topology.exchanges[*slot.get()].options, &exchange.options);
                if first.kind != second.kind {
                    let [first, second] = [first, second].map(|options| Quoted(options.kind.as_str()));
                    return Err(format!("{object} is declared twice, with the types {first} and {second}"));
                }
                if (first.internal, &first.alternate) != (second.internal, &second.alternate) {
                    return Err(format!(
                        r#"{object} is declared twice, with a different "internal" or alternate exchange"#
                    ));
                }
                if first != second {
                    warnings.about(&self.name, object, WarningRule::DeclaredTwice, DECLARED_TWICE);
                }
            }
        }
        Ok(())
    }

    pub fn add_queue(&mut self, queue: Queue, warnings: &mut Warnings) {
        let object = Object::Queue(queue.name.clone());
        if is_reserved_queue(&queue.name) {
            return warnings.about(&self.name, object, WarningRule::ReservedName, " is left out: the name is reserved");
        }
        match self.queues.entry(queue.name.clone()) {
            Entry::Vacant(slot) => {
                slot.insert(self.topology.queues.len());
                self.topology.queues.push(queue);
            }
            Entry::Occupied(slot) if self.topology.queues[*slot.get()] != queue => {
                warnings.about(&self.name, object, WarningRule::DeclaredTwice, DECLARED_TWICE);
            }
            Entry::Occupied(_) => {}
        }
    }

    pub fn add_binding(&mut self, binding: Binding, origin: Origin) {
        self.topology.bindings.push(binding);
        self.origins.push(origin);
    }

    /// Gives too the names of the queues that were added for their bindings.
    pub fn finish(
        mut self,
        rules: &mut Rules,
        warnings: &mut Warnings,
    ) -> Result<(Topology, BTreeSet<Arc<str>>), Cause> {
        self.resolve_bindings(warnings)?;
        self.settle_exchanges(rules, warnings)?;
        self.settle_queues(rules, warnings)?;
        self.warn_of_ignored_settings(warnings);
        Ok((self.topology, self.undeclared_queues))
    }

    fn settle_exchanges(&mut self, rules: &mut Rules, warnings: &mut Warnings) -> Result<(), Cause> {
        let (vhost, exchanges) = (&self.name, &mut self.topology.exchanges);
        exchanges.extend(PREDECLARED.iter().cloned());
        for Exchange { name, options, policy_alternate } in exchanges.iter_mut() {
            let object = Object::Exchange(name.clone());
            if self.is_from_lavinmq {
                exchange::read_as_lavinmq(options, &mut warnings.of(vhost, &object));
            }
            (options.alternate.as_deref().map_or(Ok(()), limits::check_name))
                .and(limits::check_headers(&options.arguments))
                .map_err(|error| format!("{object} in vhost {}: {error}", Quoted(vhost)))?;
            options.policies = rules.matching(ApplyTo::Exchanges, name)?;
            *policy_alternate = policy::alternate(&options.policies).map(str::to_owned);
            if let Some(tie) = policy::tie(&options.policies, ApplyTo::Exchanges.into(), name) {
                warnings.add(WarningRule::PolicyTie, Some(vhost), Some(object), format_args!("{tie}"));
            }
        }
        exchanges.retain(|exchange| !exchange.is_predeclared() || has_exchange_policy(exchange));
        Ok(())
    }

    fn settle_queues(&mut self, rules: &mut Rules, warnings: &mut Warnings) -> Result<(), Cause> {
        for Queue { name, options } in &mut self.topology.queues {
            let object = Object::Queue(name.clone());
            queue::settle_type(options, self.queue_type, &mut warnings.of(&self.name, &object));
            limits::check_headers(&options.arguments)
                .map_err(|error| format!("{object} in vhost {}: {error}", Quoted(&self.name)))?;
            options.version = self.version;
            let target = Target::from(&*options);
            options.policies = rules.matching(target.kind, name)?;
            if let Some(tie) = policy::tie(&options.policies, target, name) {
                warnings.add(WarningRule::PolicyTie, Some(&self.name), Some(object), format_args!("{tie}"));
            }
        }
        Ok(())
    }

    /// One warning for each setting, however many queues or exchanges have it.
    fn warn_of_ignored_settings(&self, warnings: &mut Warnings) {
        let Topology { exchanges, queues, .. } = &self.topology;
        let of_queues = queues.iter().map(|it| (Object::Queue(it.name.clone()), it.ignored_settings()));
        let of_exchanges = exchanges.iter().map(|it| (Object::Exchange(it.name.clone()), it.ignored_settings()));
        let mut holders = BTreeMap::new();
        for (object, settings) in of_queues.chain(of_exchanges) {
            for setting in settings {
                holders.entry(setting).and_modify(|(_, others)| *others += 1).or_insert((object.clone(), 0));
            }
        }
        for (setting, (first, others)) in holders {
            let others = if others > 0 { format!(" and {others} more") } else { String::new() };
            let value = if setting == "x-queue-type" { r#": "stream""# } else { "" };
            let text = format_args!("{others}: the engine does not act on {}{value}", Quoted(setting));
            warnings.about(&self.name, first, WarningRule::IgnoredSetting, text);
        }
    }

    /// Keeps the bindings that can carry a message, in place and in order.
    fn resolve_bindings(&mut self, warnings: &mut Warnings) -> Result<(), Cause> {
        let (mut bindings, vhost) = (std::mem::take(&mut self.topology.bindings), self.name.clone());
        let mut kept = 0;
        for (position, origin) in std::mem::take(&mut self.origins).into_iter().enumerate() {
            let binding = &bindings[position];
            let place = || {
                let [source, destination, vhost] = [&binding.source, binding.destination.name(), &vhost].map(Quoted);
                format!("bindings[{}] ({source} to {destination} in vhost {vhost})", origin.index)
            };
            match self.resolve(binding, origin, warnings).map_err(|cause| format!("{}: {cause}", place()))? {
                Verdict::Keep => {
                    bindings.swap(kept, position);
                    kept += 1;
                }
                Verdict::Implied => {}
                Verdict::LeaveOut(reason) => warnings.add(
                    WarningRule::BindingLeftOut,
                    Some(&vhost),
                    Some(Object::from(&binding.destination)),
                    format_args!("{} is left out: {reason}", place()),
                ),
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
        let is_unbindable = |exchange: &str| exchange.is_empty() || is_reserved_exchange(exchange);
        if is_unbindable(source) || matches!(destination, Destination::Exchange(exchange) if is_unbindable(exchange)) {
            return Ok(Verdict::LeaveOut("it joins the default exchange, or one with a reserved name"));
        }

        let kind = self.kind_of(source, warnings)?;
        check_binding(binding, kind).map_err(|error| error.to_string())?;
        let can_match = origin.has_key || !matches!(kind, ExchangeKind::Direct | ExchangeKind::Topic);
        match destination {
            Destination::Exchange(exchange) => drop(self.kind_of(exchange, warnings)?),
            Destination::Queue(queue) if self.queues.contains_key(queue) => {}
            Destination::Queue(queue) if is_reserved_queue(queue) => {
                return Ok(Verdict::LeaveOut("the queue's name is reserved"));
            }
            Destination::Queue(queue) => self.add_absent_queue(queue, warnings)?,
        }
        Ok(if can_match { Verdict::Keep } else { Verdict::LeaveOut(r#"with no "routing_key" it matches nothing"#) })
    }

    fn kind_of(&mut self, name: &Arc<str>, warnings: &mut Warnings) -> Result<&ExchangeKind, Cause> {
        if let Some(&position) = self.exchanges.get(name) {
            return Ok(&self.topology.exchanges[position].options.kind);
        }
        if let Some(exchange) = predeclared(name) {
            return Ok(&exchange.options.kind);
        }
        self.add_absent_exchange(name, warnings)?;
        self.kind_of(name, warnings)
    }

    /// No export has the exchanges that a broker makes for its own events and logs.
    fn add_absent_exchange(&mut self, name: &Arc<str>, warnings: &mut Warnings) -> Result<(), Cause> {
        let object = Object::Exchange(name.clone());
        let options = if OPTIONAL_EXCHANGES.contains(&&**name) {
            ExchangeOptions::new(ExchangeKind::Topic).internal()
        } else if self.is_from_lavinmq {
            exchange::left_out_by_lavinmq(name, &mut warnings.of(&self.name, &object))
        } else {
            return Err(format!(
                "{object} is not declared, and its type cannot be guessed. If it is internal: \
                 `rabbitmqctl export_definitions` leaves those out, but the HTTP export (/api/definitions) has them"
            ));
        };
        self.add_exchange(Exchange { name: name.clone(), options, policy_alternate: None }, warnings)
    }

    /// `rabbitmqctl export_definitions` leaves out exclusive queues but keeps their bindings.
    fn add_absent_queue(&mut self, name: &Arc<str>, warnings: &mut Warnings) -> Result<(), Cause> {
        let queue = Object::Queue(name.clone());
        if self.exchanges.contains_key(name) {
            return Err(format!(
                r#"there is no {queue}, but there is such an exchange; declare the queue or set "destination_type" to "exchange""#
            ));
        }
        let text = " is bound but not declared (an exclusive queue?); it is added";
        warnings.about(&self.name, queue, WarningRule::UndeclaredQueue, text);
        self.undeclared_queues.insert(name.clone());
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

pub(super) fn predeclared(name: &str) -> Option<&'static Exchange> {
    PREDECLARED.iter().find(|exchange| &*exchange.name == name)
}

fn is_reserved_exchange(name: &str) -> bool {
    name.starts_with(RESERVED_PREFIX) && predeclared(name).is_none() && !OPTIONAL_EXCHANGES.contains(&name)
}

fn is_reserved_queue(name: &str) -> bool {
    name.is_empty() || (name.starts_with(RESERVED_PREFIX) && !name.starts_with(GENERATED_PREFIX))
}
