//! Translates each kind of the Messaging Topology Operator into the entries of a definitions file.
//!
//! The defaults are those of the operator's resource definitions, and of the client with which it calls the broker.

use anyhow::{Result, ensure};
use leveret::limits::MAX_NAME_BYTES;
use serde_json::{Map, Value as Json, json};

use super::spec::Spec;

/// One short resource can stand for this many queues, so the number needs a limit. Real streams have a few dozen.
const MAX_PARTITIONS: i64 = 1_000;

/// Entries of a definitions file, each with its section.
pub(super) type Entries = Vec<(&'static str, Json)>;

/// One resource that is being translated.
pub(super) struct Resource<'a> {
    pub line: usize,
    /// Its `metadata.name`.
    pub name: &'a str,
    /// The vhost that its entries belong to.
    pub vhost: String,
    pub spec: Spec<'a>,
}

type Translate = fn(&mut Resource<'_>) -> Result<Entries>;

/// The kinds that describe a topology.
pub(super) const KINDS: [(&str, Translate); 9] = [
    ("Vhost", vhost),
    ("Exchange", exchange),
    ("Queue", queue),
    ("Binding", binding),
    ("Policy", policy),
    ("OperatorPolicy", operator_policy),
    ("SuperStream", super_stream),
    ("Shovel", shovel),
    ("Federation", federation),
];

fn vhost(Resource { spec, .. }: &mut Resource<'_>) -> Result<Entries> {
    spec.pass_over(&["tracing", "tags"]);
    let name = spec.required_text("name")?;
    let metadata = Json::from_iter(spec.text("defaultQueueType")?.map(|kind| ("default_queue_type", kind)));
    let mut entries = vec![("vhosts", json!({"name": name, "metadata": metadata}))];
    let limits = Map::from_iter(spec.table("limits")?.into_iter().map(|(what, most)| (format!("max-{what}"), most)));
    if !limits.is_empty() {
        entries.push(parameter("vhost-limits", &name, "limits", limits.into()));
    }
    Ok(entries)
}

fn exchange(Resource { vhost, spec, .. }: &mut Resource<'_>) -> Result<Entries> {
    let entry = json!({
        "vhost": vhost,
        "name": spec.required_text("name")?,
        "type": spec.text_or("type", "direct")?,
        "durable": spec.flag("durable")?,
        "auto_delete": spec.flag("autoDelete")?,
        "arguments": spec.table("arguments")?,
    });
    Ok(vec![("exchanges", entry)])
}

fn queue(Resource { vhost, spec, .. }: &mut Resource<'_>) -> Result<Entries> {
    spec.pass_over(&["deleteIfEmpty", "deleteIfUnused"]);
    let mut arguments = spec.table("arguments")?;
    if let Some(kind) = spec.text("type")?.filter(|kind| !kind.is_empty()) {
        arguments.insert("x-queue-type".into(), kind.into());
    }
    let entry = json!({
        "vhost": vhost,
        "name": spec.required_text("name")?,
        "durable": spec.flag("durable")?,
        "auto_delete": spec.flag("autoDelete")?,
        "arguments": arguments,
    });
    Ok(vec![("queues", entry)])
}

fn binding(Resource { vhost, spec, .. }: &mut Resource<'_>) -> Result<Entries> {
    let entry = json!({
        "vhost": vhost,
        "source": spec.required_text("source")?,
        "destination": spec.required_text("destination")?,
        // The operator's client binds to an exchange unless it is told "queue".
        "destination_type": spec.text_or("destinationType", "exchange")?,
        "routing_key": spec.text_or("routingKey", "")?,
        "arguments": spec.table("arguments")?,
    });
    Ok(vec![("bindings", entry)])
}

fn policy(Resource { vhost, spec, .. }: &mut Resource<'_>) -> Result<Entries> {
    let mut entry = policy_body(spec, "all")?;
    entry["vhost"] = json!(vhost);
    entry["name"] = spec.required_text("name")?.into();
    Ok(vec![("policies", entry)])
}

fn operator_policy(Resource { vhost, spec, .. }: &mut Resource<'_>) -> Result<Entries> {
    Ok(vec![parameter("operator_policy", vhost, &spec.required_text("name")?, policy_body(spec, "queues")?)])
}

fn policy_body(spec: &mut Spec<'_>, default_target: &str) -> Result<Json> {
    Ok(json!({
        "pattern": spec.required_text("pattern")?,
        "apply-to": spec.text_or("applyTo", default_target)?,
        "priority": spec.integer("priority")?.unwrap_or(0),
        "definition": spec.table("definition")?,
    }))
}

/// A direct exchange with a stream for each partition. The operator names them after the resource's `metadata.name`,
/// although it requires a `spec.name` too.
fn super_stream(Resource { line, name, vhost, spec }: &mut Resource<'_>) -> Result<Entries> {
    spec.required_text("name")?;
    ensure!(!name.is_empty(), "line {line}: the resource has no \"metadata.name\"");
    let fits = name.len().max(vhost.len()) <= MAX_NAME_BYTES;
    ensure!(fits, "line {line}: a name has at most {MAX_NAME_BYTES} bytes");
    let partitions = spec.integer("partitions")?.unwrap_or(3);
    ensure!(
        (1..=MAX_PARTITIONS).contains(&partitions),
        "line {line}: \"partitions\" must be from 1 to {MAX_PARTITIONS}"
    );
    let mut keys = spec.texts("routingKeys")?;
    if keys.is_empty() {
        keys.extend((0..partitions).map(|index| index.to_string()));
    }
    ensure!(
        keys.len() as i64 == partitions,
        "line {line}: there are {partitions} partitions, and each needs one routing key"
    );

    let mut entries = vec![("exchanges", json!({"vhost": vhost, "name": name, "type": "direct", "durable": true}))];
    for (index, key) in keys.iter().enumerate() {
        let stream = format!("{name}-{key}");
        let queue = json!({"vhost": vhost, "name": stream, "durable": true, "arguments": {"x-queue-type": "stream"}});
        let binding = json!({
            "vhost": vhost,
            "source": name,
            "destination": stream,
            "destination_type": "queue",
            "routing_key": key,
            "arguments": {"x-stream-partition-order": index},
        });
        entries.extend([("queues", queue), ("bindings", binding)]);
    }
    Ok(entries)
}

fn shovel(resource: &mut Resource<'_>) -> Result<Entries> {
    link("shovel", resource)
}

fn federation(resource: &mut Resource<'_>) -> Result<Entries> {
    link("federation-upstream", resource)
}

/// The fields of a link are the plugin's own, in camel case. Its URIs are in a Secret, which is not read.
fn link(component: &str, Resource { vhost, spec, .. }: &mut Resource<'_>) -> Result<Entries> {
    spec.pass_over(&["uriSecret"]);
    let name = spec.required_text("name")?;
    let value = spec.rest()?.into_iter().map(|(field, value)| (with_hyphens(field), value)).collect();
    Ok(vec![parameter(component, vhost, &name, value)])
}

fn parameter(component: &str, vhost: &str, name: &str, value: Json) -> (&'static str, Json) {
    ("parameters", json!({"component": component, "vhost": vhost, "name": name, "value": value}))
}

/// `messageTTL` as `message-ttl`.
fn with_hyphens(camel_case: &str) -> String {
    let mut name = String::new();
    for letter in camel_case.chars() {
        if letter.is_ascii_uppercase() && name.ends_with(|last: char| last.is_ascii_lowercase()) {
            name.push('-');
        }
        name.push(letter);
    }
    name.to_ascii_lowercase()
}
