//! Judges a queue's arguments and a policy by the [table](super::rules).

use super::rules::{Policies, RULES, Rule, Values};
use super::{Fault, Version};
use crate::definitions::error::Quoted;
use crate::definitions::json::kind_of;
use crate::definitions::pattern;
use crate::headers::find;
use crate::settings::{ApplyTo, Feature};
use crate::{Header, QueueType, Value};

/// The most bytes in a policy's pattern, since 4.3.
const MAX_PATTERN_BYTES: usize = 1024;
/// RabbitMQ's importer pays no heed when declaring a queue fails in certain ways.
const FAILS_SILENTLY: &str = "the import may report success, but makes no queue";

fn rules_for(name: &str) -> impl Iterator<Item = &'static Rule> + Clone {
    RULES.iter().filter(move |rule| rule.name == name)
}

/// The fault of a value that `name` does not take.
pub(super) fn check_value(name: &str, value: &Value<'_>, values: Values) -> Option<Fault> {
    if values.admit(value) {
        return None;
    }
    let (found, unquoted) = match value {
        Value::Str(text) => {
            (Quoted(text).to_string(), text.parse().map(Value::Int).or(text.parse().map(Value::Bool)).ok())
        }
        Value::Int(number) => (number.to_string(), None),
        other => (kind_of(other).to_owned(), None),
    };
    let remedy = match unquoted {
        Some(value) if values.admit(&value) => format!("Remove the quotes around {found}."),
        _ => format!("Correct {name:?}, or remove it."),
    };
    Some(Fault::new(format!("{name:?} must be {values}, not {found}"), remedy))
}

/// What a queue is declared with, besides its arguments.
pub(super) struct Declared {
    pub durable: bool,
    pub auto_delete: bool,
    pub default_type: QueueType,
}

pub(super) fn check_queue(queue: &Declared, arguments: &[Header<'_>], version: Version, faults: &mut Vec<Fault>) {
    let can_be_replicated = queue.durable && !queue.auto_delete;
    let stated =
        find(arguments, "x-queue-type").map(|name| name.as_str().and_then(QueueType::parse).unwrap_or_default());
    let queue_type = stated.unwrap_or(if can_be_replicated { queue.default_type } else { QueueType::Classic });
    faults.extend(arguments.iter().filter_map(|(name, value)| check_argument(name, value, queue_type, version)));

    let has = |argument| find(arguments, argument).is_some();
    if has("x-dead-letter-routing-key") && !has("x-dead-letter-exchange") {
        faults.push(Fault::new(
            r#""x-dead-letter-routing-key" needs the argument "x-dead-letter-exchange", even if a policy gives one"#,
            r#"Add "x-dead-letter-exchange", or move the key into the policy."#,
        ));
    }
    if let (QueueType::Stream, Some(size)) = (queue_type, find(arguments, "x-stream-filter-size-bytes")) {
        faults.extend(check_value("x-stream-filter-size-bytes", size, Values::Between(16, 255)));
    }
    if queue_type != QueueType::Classic && !can_be_replicated {
        faults.push(Fault::new(
            format!("a {queue_type} queue must be durable and not auto-delete; {FAILS_SILENTLY}"),
            r#"Set "durable": true and "auto_delete": false, or make it a classic queue."#,
        ));
    } else if !queue.durable && !version.has(Feature::TransientQueues) {
        faults.push(Fault::new(
            format!("since 4.3 a queue must be durable, unless it is exclusive; {FAILS_SILENTLY}"),
            r#"Set "durable": true, with "x-expires" if it should go when unused."#,
        ));
    }
}

/// An argument that no queue type knows is kept and ignored.
fn check_argument(argument: &str, value: &Value<'_>, queue_type: QueueType, version: Version) -> Option<Fault> {
    let mut rules = rules_for(argument.strip_prefix("x-")?).filter(|rule| !rule.argument_of.is_empty());
    let Some(rule) = rules.clone().find(|rule| rule.holds_on(version)) else {
        return rules.any(|rule| rule.since() < version).then(|| {
            let Fault { why, remedy } = withdrawn(argument);
            Fault::new(format!("{why}; {FAILS_SILENTLY}"), remedy)
        });
    };
    if rule.argument_of.contains(&queue_type) {
        return check_value(argument, value, rule.values);
    }
    let types = Vec::from_iter(rule.argument_of.iter().map(|it| it.as_str())).join(" or ");
    Some(Fault::new(
        format!("a {queue_type} queue does not take {argument:?}"),
        format!(r#"Remove {argument:?}, or set "x-queue-type" to {types}."#),
    ))
}

fn withdrawn(setting: &str) -> Fault {
    let successor = setting.replace("master", "leader");
    Fault::new(
        format!("{setting:?} is no longer accepted"),
        format!(r#"Use {successor:?}, with "client-local" or "balanced"."#),
    )
}

/// `fields` are those of a policy, or of an operator policy's `value`.
pub(super) fn check_policy(fields: &[Header<'_>], operator: bool, version: Version, faults: &mut Vec<Fault>) {
    let missing = |field: &str| Fault::new(format!("{field:?} is missing"), format!("Add {field:?}."));
    faults.extend(find(fields, "pattern").map_or_else(|| Some(missing("pattern")), |it| check_pattern(it, version)));
    match find(fields, "priority") {
        None if operator => faults.push(missing("priority")),
        None | Some(Value::Float(_)) => {}
        Some(priority) => faults.extend(check_value("priority", priority, Values::Between(i64::MIN, i64::MAX))),
    }
    if let Some(apply_to) = find(fields, "apply-to") {
        faults.extend(check_value("apply-to", apply_to, Values::OneOf(&ApplyTo::NAMES)));
    }
    match find(fields, "definition") {
        Some(Value::Table(definition)) if !definition.is_empty() => {
            check_definition(definition, operator, version, faults)
        }
        _ => faults.push(Fault::new(r#"its "definition" has no settings"#, "Give it a setting, or remove the policy.")),
    }
    if operator {
        let known = ["pattern", "priority", "apply-to", "definition"];
        faults.extend(fields.iter().filter(|(name, _)| !known.contains(&&**name)).map(|(name, _)| {
            Fault::new(format!(r#"its "value" has the unknown field {}"#, Quoted(name)), "Remove that field.")
        }));
    }
}

fn check_pattern(value: &Value<'_>, version: Version) -> Option<Fault> {
    let Some(text) = value.as_str() else { return check_value("pattern", value, Values::Text) };
    if text.len() > MAX_PATTERN_BYTES && version.has(Feature::SizeLimits) {
        let why = format!("since 4.3 a pattern has {MAX_PATTERN_BYTES} bytes at most, and this one has {}", text.len());
        return Some(Fault::new(why, "Shorten the pattern, or split the policy into several."));
    }
    let Err(pattern::Fault::Invalid(cause)) = pattern::compile(text) else { return None };
    let remedy = if text.starts_with('*') { r#"Write ".*" for "*"."# } else { "Correct the pattern." };
    Some(Fault::new(format!("the pattern {} is no regular expression: {cause}", Quoted(text)), remedy))
}

fn check_definition(definition: &[Header<'_>], operator: bool, version: Version, faults: &mut Vec<Fault>) {
    let (mirroring, others): (Vec<_>, Vec<_>) =
        definition.iter().partition(|(name, _)| name.starts_with("ha-") && !version.has(Feature::MirroredQueues));
    if !mirroring.is_empty() {
        let names = Vec::from_iter(mirroring.iter().map(|(name, _)| Quoted(name).to_string())).join(", ");
        faults.push(Fault::new(
            format!("RabbitMQ 4 has no mirrored queues ({names})"),
            "Remove the ha- settings, and the policy if that empties it; use quorum queues for replication.",
        ));
    }
    faults.extend(others.into_iter().filter_map(|(name, value)| check_setting(name, value, operator, version)));
    if version.has(Feature::MirroredQueues) {
        faults.extend(check_mirroring(definition));
    }
    if version.has(Feature::DelayedRetry) {
        faults.extend(check_delayed_retry(definition));
    }
    if definition.iter().filter(|(name, _)| name.starts_with("federation-upstream")).count() > 1 {
        faults.push(Fault::new("it names its federation upstreams in more than one way", "Keep one of them."));
    }
}

fn check_setting(name: &str, value: &Value<'_>, operator: bool, version: Version) -> Option<Fault> {
    let of_policies = |name| rules_for(name).filter(|rule| rule.policies != Policies::None);
    let quoted = Quoted(name);
    Some(match of_policies(name).find(|rule| rule.holds_on(version)) {
        Some(rule) if operator && rule.policies < Policies::OperatorToo => {
            Fault::new(format!("an operator policy cannot set {quoted}"), "Move it to an ordinary policy.")
        }
        Some(rule) => return check_value(name, value, rule.values),
        None if of_policies(name).any(|rule| rule.since() < version) => withdrawn(name),
        None => {
            let plain = name.strip_prefix("x-").unwrap_or(name);
            let remedy = match (of_policies(plain).next(), rules_for(plain).next()) {
                (Some(rule), _) if plain == name => format!("Remove it, or use RabbitMQ {}.", rule.since()),
                (Some(_), _) => format!("Write {plain:?}: a policy leaves off the x-."),
                (None, Some(_)) => format!(r#"Give the queues the argument "x-{plain}"; no policy can set it."#),
                (None, None) => format!("Correct {quoted}, or remove it."),
            };
            Fault::new(format!("{quoted} is no policy setting"), remedy)
        }
    })
}

/// The settings of delayed retries depend on one another.
fn check_delayed_retry(definition: &[Header<'_>]) -> Option<Fault> {
    find(definition, "delayed-retry-type").filter(|kind| kind.as_str() != Some("disabled"))?;
    match (find(definition, "delayed-retry-min"), find(definition, "delayed-retry-max")) {
        (None | Some(Value::Int(0)), _) => Some(Fault::new(
            r#"delayed retries need a "delayed-retry-min" above 0"#,
            r#"Set "delayed-retry-min" to the first delay, in milliseconds."#,
        )),
        (Some(Value::Int(min)), Some(Value::Int(max))) if max < min => {
            Some(Fault::new(r#""delayed-retry-max" is below "delayed-retry-min""#, "Raise it, or remove it."))
        }
        _ => None,
    }
}

/// The settings of mirroring depend on one another.
fn check_mirroring(definition: &[Header<'_>]) -> Option<Fault> {
    let is_mirrored = definition.iter().any(|(name, _)| name.starts_with("ha-"));
    let are_names = |nodes: &[Value]| !nodes.is_empty() && nodes.iter().all(|node| node.as_str().is_some());
    let why = match (find(definition, "ha-mode").map(Value::as_str), find(definition, "ha-params")) {
        (None, _) if is_mirrored => r#"the other ha- settings need "ha-mode""#,
        (Some(Some("all")), Some(_)) => r#"the mode "all" takes no "ha-params""#,
        (Some(Some("exactly")), count) if !matches!(count, Some(Value::Int(1..))) => {
            r#"the mode "exactly" needs a number from 1 up as "ha-params""#
        }
        (Some(Some("nodes")), nodes) if !matches!(nodes, Some(Value::Array(nodes)) if are_names(nodes)) => {
            r#"the mode "nodes" needs a list of nodes as "ha-params""#
        }
        _ => return None,
    };
    Some(Fault::new(why, r#"Make "ha-mode" and "ha-params" agree."#))
}
