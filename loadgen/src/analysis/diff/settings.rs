//! Settings that differ on the exchanges and queues that both topologies have, and on policies and parameters.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leveret::policy::{Origin, Policy, Setting, Standing};
use leveret::{Exchange, Header, Queue, Snapshot, Value};

use super::report::{SettingChange, SettingEdit};
use super::side::Side;
use crate::routing::follow;
use crate::support::terminal::quote;

const ARGUMENT: &str = "argument";
const DEFAULT: &str = "default";
const DECLARATION: &str = "declaration";

/// The settings of one exchange or queue, by their names in a policy.
#[derive(Default)]
struct Sheet {
    /// Each value in force, and where it came from.
    in_force: BTreeMap<String, (Value<'static>, String)>,
    /// What the declaration says, under the name that it uses.
    declared: BTreeMap<String, Header<'static>>,
    /// The settings for which Leveret knows whether an argument or a policy wins.
    resolved: BTreeSet<String>,
}

pub(super) fn changes(old: &Snapshot, new: &Snapshot) -> Vec<SettingChange> {
    let exchanges = old.exchanges().filter_map(|(_, before)| {
        let after = new.exchange(new.exchange_id(&before.name)?).filter(|&after| after != before)?;
        Some(("exchange", &before.name, [before, after].map(Sheet::of_exchange)))
    });
    let queues = old.queues().filter_map(|(_, before)| {
        let after = new.queue(new.queue_id(&before.name)?).filter(|&after| after != before)?;
        Some(("queue", &before.name, [before, after].map(Sheet::of_queue)))
    });
    let mut changes = Vec::new();
    for (kind, name, [before, after]) in exchanges.chain(queues) {
        changes.extend(before.edits(&after).map(|edit| SettingChange::new(kind, Arc::clone(name), edit)));
    }
    changes.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
    changes
}

/// A change to the type of the queues that applications will declare.
pub(super) fn of_vhost(sides: [&Side<'_>; 2]) -> Option<SettingChange> {
    let [old, new] = sides.map(|side| side.definitions.default_queue_type(side.name));
    // The export of one vhost has no name and no settings of that vhost.
    let is_same_vhost =
        sides[0].name == sides[1].name && sides.iter().all(|side| side.exists() && !side.definitions.is_nameless);
    let edit = declared_edit("default-queue-type", [old, new].map(|it| it.as_str().into()));
    (is_same_vhost && old != new).then(|| SettingChange::new("vhost", sides[1].name.into(), edit))
}

/// An edit that an import can make.
fn declared_edit(setting: &str, values: [Value<'static>; 2]) -> SettingEdit {
    let [(old, old_origin), (new, new_origin)] = values.map(|value| (Some(value), Some(DECLARATION.to_owned())));
    SettingEdit { setting: setting.into(), old, new, old_origin, new_origin, redeclare: false }
}

/// The queues that one file declares, and the other only binds. Loading makes those up, so they look alike.
pub(super) fn of_undeclared_queues(sides: [&Side<'_>; 2]) -> Vec<SettingChange> {
    let [old, new] = sides.map(Side::undeclared_queues);
    let is_in_both = |name: &str| sides.iter().all(|side| side.snapshot.queue_id(name).is_some());
    let changes = old.symmetric_difference(&new).filter(|name| is_in_both(name)).map(|&name| {
        let edit = declared_edit("declared", [&old, &new].map(|undeclared| (!undeclared.contains(name)).into()));
        SettingChange::new("queue", Arc::clone(name), edit)
    });
    changes.collect()
}

/// Changes to policies that show on no exchange or queue, and so are there for what applications will declare.
pub(super) fn of_idle_policies(sides: [&Side<'_>; 2]) -> Vec<SettingChange> {
    let mut sheets = BTreeMap::<_, [Sheet; 2]>::new();
    for (place, side) in sides.into_iter().enumerate() {
        for policy in side.definitions.policies.iter().filter(|policy| policy.vhost == side.name) {
            sheets.entry((policy.operator, &*policy.name)).or_default()[place] = Sheet::of_policy(policy);
        }
    }
    let [old, new] = sides;
    for policy in at_work(old, new).chain(at_work(new, old)) {
        sheets.remove(&(policy.operator, &*policy.name));
    }
    let changes = sheets.iter().flat_map(|(&(_, name), [before, after])| {
        before.edits(after).map(move |edit| SettingChange::new("policy", name.into(), edit))
    });
    changes.collect()
}

/// Changes to shovels, federation upstreams and the vhost's limits.
pub(super) fn of_parameters(sides: [&Side<'_>; 2]) -> Vec<SettingChange> {
    let mut values = BTreeMap::<_, [Option<&Value<'static>>; 2]>::new();
    for (place, side) in sides.into_iter().enumerate() {
        for parameter in side.definitions.parameters.iter().filter(|parameter| parameter.vhost == side.name) {
            values.entry((parameter.component, &*parameter.name)).or_default()[place] = Some(&parameter.value);
        }
    }
    let mut changes = Vec::new();
    for ((component, name), values) in values {
        // One that is edited is compared field by field. One that is added or removed is shown whole.
        let [before, after] = match values {
            [Some(Value::Table(old)), Some(Value::Table(new))] => [old, new].map(|it| Sheet::of_fields(it.to_vec())),
            _ => values.map(|value| Sheet::of_fields(value.map(|value| ("contents".into(), value.clone())))),
        };
        changes.extend(before.edits(&after).map(|edit| SettingChange::new(component, name.into(), edit)));
    }
    changes
}

/// The sorted names of the queues that a cluster replicates before the change, and not after it.
pub(super) fn no_longer_replicated([old, new]: [&Side<'_>; 2]) -> Vec<Arc<str>> {
    let replicated = old.snapshot.queues().filter(|(_, queue)| queue.is_replicated());
    let still_there = replicated.filter_map(|(_, queue)| new.snapshot.queue_id(&queue.name));
    new.sorted_names(still_there.filter(|&id| new.snapshot.queue(id).is_some_and(|queue| !queue.is_replicated())))
}

/// The policies that give settings to an exchange or a queue, unless only this side has that and it is ignored.
fn at_work<'a>(side: &'a Side<'_>, other: &'a Side<'_>) -> impl Iterator<Item = &'a Policy> {
    let exchanges = side.snapshot.exchanges().map(|(_, exchange)| exchange);
    let of_exchanges = exchanges
        .filter(|it| other.snapshot.exchange_id(&it.name).is_some() || !side.ignore.matches(&it.name))
        .flat_map(|exchange| winners(exchange.policies()))
        // Its settings for queues are at work only if it wins on a queue too.
        .filter(|policy| policy.definition.iter().all(|(name, _)| is_for_exchanges(name)));
    let queues = side.snapshot.queues().map(|(_, queue)| queue);
    let of_queues = queues
        .filter(|it| other.snapshot.queue_id(&it.name).is_some() || !side.ignore.matches(&it.name))
        .flat_map(|queue| winners(queue.policies()));
    of_exchanges.chain(of_queues)
}

fn winners<'p>(policies: impl Iterator<Item = (&'p Policy, Standing<'p>)>) -> impl Iterator<Item = &'p Policy> {
    policies.filter(|(_, standing)| *standing == Standing::Wins).map(|(policy, _)| policy)
}

/// A policy for everything matches exchanges too, with settings that only queues have.
fn is_for_exchanges(setting: &str) -> bool {
    setting.starts_with("federation-") || matches!(setting, "alternate-exchange" | "shards-per-node" | "routing-key")
}

impl Sheet {
    fn of_fields(fields: impl IntoIterator<Item = Header<'static>>) -> Self {
        let in_force = fields.into_iter().map(|(name, value)| (name.into_owned(), (value, DECLARATION.to_owned())));
        Self { in_force: in_force.collect(), ..Self::default() }
    }

    fn of_policy(policy: &Policy) -> Self {
        let fields: [Header; 4] = [
            ("pattern".into(), policy.pattern.clone().into()),
            ("apply-to".into(), policy.apply_to.as_str().into()),
            ("priority".into(), policy.priority.into()),
            ("definition".into(), Value::Table(policy.definition.to_vec().into())),
        ];
        let whole = (Value::Table(fields.into()), "in force on nothing yet".to_owned());
        Self { in_force: [("contents".to_owned(), whole)].into(), ..Self::default() }
    }

    fn of_exchange(exchange: &Exchange) -> Self {
        let (mut sheet, options) = (Self::default(), &exchange.options);
        sheet.declare_field("type", options.declared_type.as_deref().unwrap_or(options.kind.as_str()));
        sheet.declare_field("durable", options.durable);
        sheet.declare_field("auto_delete", options.auto_delete);
        sheet.declare_field("internal", options.internal);
        exchange.alternate_setting().into_iter().for_each(|setting| sheet.set(setting));
        let alternate = options.alternate.clone().map(|name| ("alternate-exchange".into(), name.into()));
        for (name, value) in alternate.iter().chain(options.arguments.iter()) {
            sheet.declare_argument(name, name, value);
        }
        sheet.inherit(exchange.policies(), is_for_exchanges);
        sheet
    }

    fn of_queue(queue: &Queue) -> Self {
        let mut sheet = Self::default();
        queue.all_settings().for_each(|setting| sheet.set(setting));
        if let Some((_, origin)) = sheet.in_force.get_mut("overflow").filter(|_| follow::has_replaced_overflow(queue)) {
            *origin = format!("a quorum queue has no reject-publish-dlx, which the {origin} asks for");
        }
        sheet.declare_field("durable", queue.options.durable);
        sheet.declare_field("auto_delete", queue.options.auto_delete);
        // Whether an export spells the type out depends on the broker's version, so the type in force counts.
        sheet.declare_field("queue-type", queue.settings().queue_type.as_str());
        for (name, value) in queue.options.to_arguments().iter().filter(|(name, _)| name != "x-queue-type") {
            // Without `x-` a broker ignores the argument, and it must not pass for the setting.
            sheet.declare_argument(
                &name.strip_prefix("x-").map_or_else(|| format!("{name} (no x-)"), Into::into),
                name,
                value,
            );
        }
        sheet.inherit(queue.policies(), |name| name != "alternate-exchange");
        sheet
    }

    fn set(&mut self, Setting { name, value, origin }: Setting<'_>) {
        self.in_force.insert(name.to_owned(), (value.into_owned(), describe(origin)));
        self.resolved.insert(name.to_owned());
    }

    fn declare_field<'v>(&mut self, name: &'static str, value: impl Into<Value<'v>>) {
        let value = value.into().into_owned();
        self.in_force.entry(name.to_owned()).or_insert_with(|| (value.clone(), DECLARATION.into()));
        self.declared.insert(name.to_owned(), (name.into(), value));
    }

    fn declare_argument(&mut self, setting: &str, argument: &str, value: &Value<'static>) {
        self.in_force.entry(setting.to_owned()).or_insert_with(|| (value.clone(), ARGUMENT.into()));
        self.declared.insert(setting.to_owned(), (argument.to_owned().into(), value.clone()));
    }

    /// Adds what the winning policies say beyond the settings that Leveret knows, such as federation.
    fn inherit<'p>(&mut self, policies: impl Iterator<Item = (&'p Policy, Standing<'p>)>, applies: fn(&str) -> bool) {
        for policy in winners(policies) {
            for (name, value) in policy.definition.iter().filter(|(name, _)| applies(name)) {
                // How an argument and the two kinds of policy merge is not known for these, so none may hide another.
                let name = if self.resolved.contains(&**name) {
                    name.to_string()
                } else if policy.operator {
                    format!("{name} (operator)")
                } else if self.declared.contains_key(&**name) {
                    format!("{name} (policy)")
                } else {
                    name.to_string()
                };
                self.in_force.entry(name).or_insert_with(|| (value.clone(), describe(Origin::Policy(policy))));
            }
        }
    }

    fn edits<'s>(&'s self, new: &'s Self) -> impl Iterator<Item = SettingEdit> {
        let names: BTreeSet<_> = self.in_force.keys().chain(new.in_force.keys()).collect();
        names.into_iter().filter_map(move |name| {
            let declared = [self, new].map(|sheet| sheet.declared.get(name));
            let redeclare = declared[0] != declared[1];
            let mut setting = name.clone();
            let mut values = [self, new].map(|sheet| sheet.in_force.get(name).cloned().unzip());
            if values[0].0 == values[1].0 {
                // The same value is in force, but a changed argument is refused all the same.
                setting = declared.into_iter().flatten().next().filter(|_| redeclare)?.0.to_string();
                // A side without the argument keeps showing what is in force there.
                for (shown, argument) in values.iter_mut().zip(declared) {
                    if let Some((_, value)) = argument {
                        *shown = (Some(value.clone()), Some(ARGUMENT.to_owned()));
                    }
                }
            }
            let [(old, old_origin), (new, new_origin)] = values;
            // The default overflow comes and goes with a limit, which is listed itself.
            if name == "overflow" && [&old_origin, &new_origin].into_iter().flatten().all(|origin| origin == DEFAULT) {
                return None;
            }
            Some(SettingEdit { setting, old, new, old_origin, new_origin, redeclare })
        })
    }
}

fn describe(origin: Origin<'_>) -> String {
    match origin {
        Origin::Options => DECLARATION.into(),
        Origin::Argument => ARGUMENT.into(),
        Origin::Policy(policy) if policy.operator => format!("operator policy {}", quote(&policy.name)),
        Origin::Policy(policy) => format!("policy {}", quote(&policy.name)),
        Origin::Default => DEFAULT.into(),
    }
}
