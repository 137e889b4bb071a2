//! Writes definitions in the form RabbitMQ imports.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use serde::Serialize;

use super::Definitions;
use super::exchange::DELAYED_TYPE;
use super::loader::OPERATOR_POLICY;
use super::policy::{self, Deadline, Rules};
use crate::settings::{ApplyTo, Policy, Version};
use crate::topology::ALTERNATE;
use crate::{Binding, Destination, Exchange, Headers, Queue, QueueType, Topology};

/// Enough to keep made-up policies few, and few enough to keep their patterns within PCRE's size limit.
const NAMES_PER_POLICY: usize = 32;

pub(super) fn write(definitions: &Definitions, writer: impl Write) -> io::Result<()> {
    let all_policies = with_policies_in_use(definitions);
    let (policies, deadline) = (policy::by_vhost(&all_policies), Deadline::start());
    let mut vhosts: Vec<_> = (definitions.vhosts.iter())
        .map(|(name, topology)| {
            let policies = policies.get(&**name).map_or(&[][..], Vec::as_slice);
            let of_queues = topology.queues.iter().map(|queue| queue.options.default_type);
            let default_type = of_queues.fold(definitions.default_queue_type(name), QueueType::max);
            Vhost { name, topology, default_type, rules: Rules::compile(policies, deadline).ok() }
        })
        .collect();
    let priority = all_policies.iter().map(|policy| policy.priority.saturating_add(1)).max().unwrap_or(0);
    let made_up: Vec<_> = vhosts.iter_mut().flat_map(|vhost| vhost.missing_policies(priority)).collect();
    let (operator, ordinary): (Vec<_>, _) = all_policies.iter().chain(&made_up).partition(|policy| policy.operator);

    let mut out = BufWriter::new(writer);
    out.write_all(b"{")?;
    if let Some(version) = definitions.stated_version.or_else(|| definitions.vhosts.values().find_map(version_to_state))
    {
        write!(out, "\n  \"rabbit_version\": \"{version}\",")?;
    }
    section(&mut out, "", "vhosts", vhosts.iter().map(Vhost::entry))?;
    section(&mut out, ",", "parameters", operator.into_iter().map(ParameterEntry::of))?;
    section(&mut out, ",", "policies", ordinary.into_iter().map(PolicyEntry::of))?;
    section(&mut out, ",", "exchanges", vhosts.iter().flat_map(Vhost::exchanges))?;
    section(&mut out, ",", "queues", vhosts.iter().flat_map(Vhost::queues))?;
    section(&mut out, ",", "bindings", vhosts.iter().flat_map(Vhost::bindings))?;
    out.write_all(b"\n}\n")?;
    out.flush()
}

/// The version that a file must name for these queues to read back with the same behaviour, if it must name one.
pub(super) fn version_to_state(topology: &Topology) -> Option<Version> {
    Some(topology.queues.first()?.options.version).filter(|version| *version != Version::NEWEST)
}

/// A vhost that came from a router has its policies only on its exchanges and queues.
fn with_policies_in_use(definitions: &Definitions) -> Vec<Policy> {
    let listed = policy::by_vhost(&definitions.policies);
    let unlisted = definitions.vhosts.iter().filter(|(name, _)| !listed.contains_key(name.as_str()));
    let in_use = unlisted.flat_map(|(name, topology)| policy::in_use(topology, name));
    definitions.policies.iter().cloned().chain(in_use).collect()
}

fn section(
    out: &mut impl Write,
    separator: &str,
    name: &str,
    entries: impl Iterator<Item = impl Serialize>,
) -> io::Result<()> {
    write!(out, "{separator}\n  \"{name}\": [")?;
    let mut empty = true;
    for entry in entries {
        out.write_all(if empty { b"\n    " } else { b",\n    " })?;
        serde_json_lenient::to_writer(&mut *out, &entry)?;
        empty = false;
    }
    out.write_all(if empty { b"]" } else { b"\n  ]" })
}

struct Vhost<'d> {
    name: &'d str,
    topology: &'d Topology,
    default_type: QueueType,
    /// What the policies already account for. If that cannot be worked out, everything is spelt out.
    rules: Option<Rules>,
}

impl Vhost<'_> {
    fn entry(&self) -> VhostEntry<'_> {
        let stated = Some(self.default_type).filter(|default| *default != QueueType::Classic);
        VhostEntry { name: self.name, metadata: stated.map(|it| Headers::from([("default_queue_type", it.as_str())])) }
    }

    /// Policies for the alternate exchanges that were set through the API rather than by a policy.
    fn missing_policies(&mut self, priority: i64) -> Vec<Policy> {
        let mut by_alternate = BTreeMap::<_, Vec<_>>::new();
        for Exchange { name, policy_alternate, .. } in &self.topology.exchanges {
            let Some(alternate) = policy_alternate else { continue };
            let given = self.rules.as_mut().and_then(|rules| rules.matching(ApplyTo::Exchanges, name).ok());
            if given.as_ref().and_then(policy::alternate) != Some(alternate) {
                by_alternate.entry(alternate).or_default().push(fancy_regex::escape(name));
            }
        }
        (by_alternate.iter())
            .flat_map(|(&alternate, names)| names.chunks(NAMES_PER_POLICY).map(move |names| (alternate, names)))
            .enumerate()
            .map(|(index, (alternate, names))| Policy {
                vhost: self.name.to_owned(),
                name: format!("leveret-alternate-{priority}-{index}"),
                pattern: format!("^({})$", names.join("|")),
                apply_to: ApplyTo::Exchanges,
                priority,
                definition: Headers::from([(ALTERNATE, alternate.clone())]),
                operator: false,
            })
            .collect()
    }

    fn exchanges(&self) -> impl Iterator<Item = ExchangeEntry<'_>> {
        self.topology.exchanges.iter().filter(|exchange| !exchange.is_predeclared()).map(|exchange| {
            let options = &exchange.options;
            let mut arguments: BTreeMap<_, _> = options.arguments.iter().cloned().collect();
            if let Some(alternate) = &options.alternate {
                arguments.insert(ALTERNATE.into(), alternate.clone().into());
            }
            if options.is_delayed() {
                arguments.insert(DELAYED_TYPE.into(), options.kind.to_string().into());
            }
            ExchangeEntry {
                vhost: self.name,
                name: &exchange.name,
                r#type: options.declared_type.as_deref().unwrap_or(options.kind.as_str()),
                durable: options.durable,
                auto_delete: options.auto_delete,
                internal: options.internal,
                arguments: arguments.into_iter().collect(),
            }
        })
    }

    fn queues(&self) -> impl Iterator<Item = QueueEntry<'_>> {
        self.topology.queues.iter().map(|Queue { name, options }| QueueEntry {
            vhost: self.name,
            name,
            durable: options.durable,
            auto_delete: options.auto_delete,
            arguments: options.to_arguments_under(self.default_type),
        })
    }

    fn bindings(&self) -> impl Iterator<Item = BindingEntry<'_>> {
        self.topology.bindings.iter().map(|Binding { source, destination, key, arguments }| BindingEntry {
            vhost: self.name,
            source,
            destination: destination.name(),
            destination_type: match destination {
                Destination::Queue(_) => "queue",
                Destination::Exchange(_) => "exchange",
            },
            routing_key: key,
            arguments,
        })
    }
}

#[derive(Serialize)]
struct VhostEntry<'d> {
    name: &'d str,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<Headers>,
}

#[derive(Serialize)]
struct ExchangeEntry<'d> {
    vhost: &'d str,
    name: &'d str,
    r#type: &'d str,
    durable: bool,
    auto_delete: bool,
    internal: bool,
    arguments: Headers,
}

#[derive(Serialize)]
struct QueueEntry<'d> {
    vhost: &'d str,
    name: &'d str,
    durable: bool,
    auto_delete: bool,
    arguments: Headers,
}

#[derive(Serialize)]
struct BindingEntry<'d> {
    vhost: &'d str,
    source: &'d str,
    destination: &'d str,
    destination_type: &'static str,
    routing_key: &'d str,
    arguments: &'d Headers,
}

#[derive(Serialize)]
struct PolicyEntry<'d> {
    vhost: &'d str,
    name: &'d str,
    #[serde(flatten)]
    body: PolicyBody<'d>,
}

impl<'d> PolicyEntry<'d> {
    fn of(policy: &'d Policy) -> Self {
        let Policy { vhost, name, pattern, apply_to, priority, definition, .. } = policy;
        Self { vhost, name, body: PolicyBody { pattern, apply_to: apply_to.as_str(), priority: *priority, definition } }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct PolicyBody<'d> {
    pattern: &'d str,
    apply_to: &'static str,
    priority: i64,
    definition: &'d Headers,
}

#[derive(Serialize)]
struct ParameterEntry<'d> {
    vhost: &'d str,
    component: &'static str,
    name: &'d str,
    value: PolicyBody<'d>,
}

impl<'d> ParameterEntry<'d> {
    fn of(policy: &'d Policy) -> Self {
        let PolicyEntry { vhost, name, body } = PolicyEntry::of(policy);
        Self { vhost, component: OPERATOR_POLICY, name, value: body }
    }
}
