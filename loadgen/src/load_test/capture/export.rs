//! Puts together one vhost's definitions from the management API's lists.
//!
//! The broker's own export is for administrators only, and holds password hashes and the URIs of shovels. The lists
//! are open to a user with the tag `monitoring`, and hold no credentials.

use ahash::AHashSet;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::trace::is_trace_queue;
use crate::input::management::{Client, escaped};
use crate::routing::describe;
use crate::support::terminal::quote;

const EXCHANGE_FIELDS: [&str; 7] = ["name", "vhost", "type", "durable", "auto_delete", "internal", "arguments"];
const QUEUE_FIELDS: [&str; 7] = ["name", "vhost", "type", "durable", "auto_delete", "exclusive", "arguments"];
const VHOSTS_NAMED: usize = 10;

pub struct Export {
    /// The contents of a `definitions.json`.
    pub definitions: Value,
    /// Exclusive and server-named queues, which belong to one connection and cannot be imported.
    pub private_queues: usize,
}

#[derive(Deserialize)]
pub struct Vhost {
    pub name: String,
    default_queue_type: Option<String>,
}

/// The vhost that was `asked` for, or else the only one that has queues.
pub fn choose_vhost(client: &Client, asked: Option<&str>) -> Result<Vhost> {
    let mut vhosts: Vec<Vhost> = client.get("vhosts?columns=name,default_queue_type")?;
    let listed = |vhosts: &[Vhost]| {
        describe::names(&Vec::from_iter(vhosts.iter().map(|vhost| &vhost.name)), VHOSTS_NAMED).to_string()
    };
    ensure!(!vhosts.is_empty(), "the user has access to no vhost");
    if let Some(asked) = asked {
        let place = vhosts.iter().position(|vhost| vhost.name == asked);
        let place =
            place.with_context(|| format!("the user sees no vhost {}, but only {}", quote(asked), listed(&vhosts)))?;
        return Ok(vhosts.swap_remove(place));
    }
    if vhosts.len() > 1 {
        let queues: Vec<Value> = client.list("queues", &["vhost"])?;
        let in_use: AHashSet<_> = queues.iter().filter_map(|queue| queue["vhost"].as_str()).collect();
        vhosts.retain(|vhost| in_use.contains(&*vhost.name));
    }
    ensure!(vhosts.len() <= 1, "choose a vhost with --vhost: {}", listed(&vhosts));
    vhosts.pop().context("the user sees no vhost that has queues")
}

pub fn read(client: &Client, vhost: &Vhost, version: &str) -> Result<Export> {
    let path = |list: &str| format!("{list}/{}", escaped(&vhost.name));
    let text = |object: &Value, field: &str| object[field].as_str().unwrap_or_default().to_owned();
    let is_brokers_own = |object: &Value| text(object, "name").starts_with("amq.");

    let mut exchanges: Vec<Value> = client.list(&path("exchanges"), &EXCHANGE_FIELDS)?;
    exchanges.retain(|exchange| !is_brokers_own(exchange) && exchange["name"] != "");

    let mut listed: Vec<Value> = client.list(&path("queues"), &QUEUE_FIELDS)?;
    listed.retain(|queue| !is_trace_queue(&text(queue, "name")));
    let (private, queues): (Vec<_>, Vec<_>) =
        listed.into_iter().partition(|queue| is_brokers_own(queue) || queue["exclusive"] == true);
    let queue_names: AHashSet<_> = queues.iter().map(|queue| text(queue, "name")).collect();
    let exchange_names: AHashSet<_> = exchanges.iter().map(|exchange| text(exchange, "name")).collect();

    // The lists are read one after another, so a binding may be newer than the list of its ends.
    let has_exchange = |name: String| name.starts_with("amq.") || exchange_names.contains(&name);
    let mut bindings: Vec<Value> = client.get(&path("bindings"))?;
    bindings.retain(|binding| {
        let (destination, is_queue) = (text(binding, "destination"), binding["destination_type"] == "queue");
        let has_destination = if is_queue { queue_names.contains(&destination) } else { has_exchange(destination) };
        has_destination && has_exchange(text(binding, "source"))
    });
    for binding in bindings.iter_mut().filter_map(Value::as_object_mut) {
        binding.remove("properties_key");
    }

    let operator_policies: Vec<Value> = client.get(&path("operator-policies"))?;
    let metadata = Value::from_iter(vhost.default_queue_type.as_deref().map(|kind| ("default_queue_type", kind)));
    let definitions = json!({
        "rabbit_version": version,
        "vhosts": [{"name": vhost.name, "metadata": metadata}],
        "exchanges": exchanges,
        "queues": Value::from_iter(queues.iter().map(queue_definition)),
        "bindings": bindings,
        "policies": client.get::<Vec<Value>>(&path("policies"))?,
        "parameters": Value::from_iter(operator_policies.iter().map(operator_policy_definition)),
    });
    Ok(Export { definitions, private_queues: private.len() })
}

/// An import takes a queue's type from its arguments alone.
fn queue_definition(listed: &Value) -> Value {
    let mut arguments = listed["arguments"].as_object().cloned().unwrap_or_default();
    if let Some(kind @ ("classic" | "quorum" | "stream")) = listed["type"].as_str() {
        arguments.insert("x-queue-type".into(), kind.into());
    }
    json!({
        "name": listed["name"],
        "vhost": listed["vhost"],
        "durable": listed["durable"],
        "auto_delete": listed["auto_delete"],
        "arguments": arguments,
    })
}

/// An export holds an operator policy as a runtime parameter.
fn operator_policy_definition(listed: &Value) -> Value {
    let value = Value::from_iter(["pattern", "apply-to", "definition", "priority"].map(|it| (it, listed[it].clone())));
    json!({"component": "operator_policy", "vhost": listed["vhost"], "name": listed["name"], "value": value})
}
