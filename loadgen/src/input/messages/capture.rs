//! Messages as RabbitMQ records them: in the tracing plugin's JSON log, and in the management API's "get messages",
//! whether from an ordinary queue or from one that is bound to the firehose.

use anyhow::{Context, Result, bail};
use leveret::{Header, Headers, Value};

use super::properties;
use crate::routing::Publish;

/// The exchange to which the firehose publishes a copy of each publish and each delivery.
const FIREHOSE: &str = "amq.rabbitmq.trace";

/// The publish that a record tells of, given what its plain fields say. `None` for the record of a delivery.
pub(super) fn complete(
    plain: Publish,
    routing_keys: Option<&[String]>,
    properties: Option<&Value<'static>>,
) -> Result<Option<Publish>> {
    let headers = table(field(table(properties), "headers"));
    let plain = with_properties(plain, table(properties))?;
    Ok(match routing_keys {
        Some(keys) => Some(with_keys(plain, keys.iter().map(String::as_str), headers)),
        None if headers.is_empty() => Some(plain),
        None if plain.exchange == FIREHOSE => from_firehose(&plain.routing_key, headers)?,
        None => Some(plain.headers(Headers::from_iter(headers.to_vec()))),
    })
}

/// The firehose wraps a message: its own exchange, keys and properties are among the copy's headers.
fn from_firehose(key: &str, wrapper: &[Header<'static>]) -> Result<Option<Publish>> {
    if key.starts_with("deliver.") {
        return Ok(None);
    }
    let text = |name| field(wrapper, name).and_then(Value::as_str);
    let exchange = text("exchange_name").context(r#"a firehose message has no header "exchange_name""#)?;
    let Some(Value::Array(keys)) = field(wrapper, "routing_keys") else {
        bail!(r#"a firehose message has no header "routing_keys""#)
    };
    let plain = Publish { vhost: text("vhost").map(str::to_owned), ..Publish::new(exchange, "") };
    let recorded = table(field(wrapper, "properties"));
    let headers = table(field(recorded, "headers"));
    Ok(Some(with_keys(with_properties(plain, recorded)?, keys.iter().filter_map(Value::as_str), headers)))
}

/// Takes the priority and the expiration from a table of AMQP's properties, unless the message has its own.
fn with_properties(plain: Publish, recorded: &[Header<'static>]) -> Result<Publish> {
    let given = |name| field(recorded, name).filter(|value| **value != Value::Void);
    let priority = given("priority").map(properties::priority).transpose()?;
    let expiration = given("expiration").map(properties::expiration).transpose()?;
    Ok(Publish { priority: plain.priority.or(priority), expiration: plain.expiration.or(expiration), ..plain })
}

/// RabbitMQ has removed `BCC` by the time it records a message, but the keys still show what it held.
fn with_keys<'k>(plain: Publish, mut keys: impl Iterator<Item = &'k str>, headers: &[Header<'static>]) -> Publish {
    let routing_key = keys.next().unwrap_or_default().to_owned();
    let disclosed: ahash::AHashSet<_> = leveret::explain::routing_keys(routing_key.as_bytes(), headers).collect();
    let hidden = keys.filter(|key| !disclosed.contains(key.as_bytes()));
    let hidden = Vec::from_iter(hidden.map(|key| Value::from(key.to_owned())));
    let bcc = (!hidden.is_empty()).then(|| ("BCC".into(), hidden.into()));
    let headers = headers.iter().cloned().chain(bcc).collect();
    Publish { routing_key, headers, ..plain }
}

/// Erlang writes an empty table as `[]`, so whatever is no table counts as an empty one.
fn table<'v>(value: Option<&'v Value<'static>>) -> &'v [Header<'static>] {
    if let Some(Value::Table(fields)) = value { fields } else { &[] }
}

fn field<'v>(table: &'v [Header<'static>], name: &str) -> Option<&'v Value<'static>> {
    table.iter().find(|(found, _)| found == name).map(|(_, value)| value)
}
