//! An exchange's entry.

use super::entry::{Entry, flag};
use super::error::{Cause, Quoted};
use super::json::to_headers;
use super::warning::{Warn, WarningRule};
use crate::topology::{ALTERNATE, DELAYED};
use crate::{ExchangeKind, ExchangeOptions, Value};

pub(super) const DELAYED_TYPE: &str = "x-delayed-type";
const DELAYED_IN_LAVINMQ: &str = "x-delayed-exchange";
/// It holds back only what has already crossed a federation link, so for a local publish it is a fanout.
const FEDERATION_UPSTREAM: &str = "x-federation-upstream";
const MQTT_IN_LAVINMQ: &str = "mqtt";

pub(super) fn read(entry: &mut Entry<'_>, warn: Warn) -> Result<ExchangeOptions, Cause> {
    let mut arguments = Entry { fields: entry.table("arguments")? };
    let alternate = match arguments.take(ALTERNATE)? {
        Some(Value::Str(alternate)) => Some(alternate.into_owned()),
        Some(_) => {
            warn(WarningRule::BadValue, "its alternate-exchange is not a string, so it is ignored");
            None
        }
        None => None,
    };
    arguments.fields.sort();
    let arguments = to_headers(arguments.fields);

    let (kind, declared_type) = match &*entry.required_text("type")? {
        delayed @ (DELAYED | DELAYED_IN_LAVINMQ) => match arguments.get(DELAYED_TYPE).and_then(Value::as_str) {
            Some(name) => (parse_kind(name).map_err(|cause| format!("{DELAYED_TYPE}: {cause}"))?, Some(DELAYED)),
            None => return Err(format!("type {delayed} needs the argument {DELAYED_TYPE:?}")),
        },
        FEDERATION_UPSTREAM => (ExchangeKind::Fanout, Some(FEDERATION_UPSTREAM)),
        name => (parse_kind(name)?, None),
    };
    if let ExchangeKind::Plugin(plugin) = &kind {
        let text = format!("type {} is not supported; a message that reaches it is an error", Quoted(plugin));
        warn(WarningRule::UnsupportedType, &text);
    }
    if kind == ExchangeKind::ConsistentHash && arguments.get("hash-property").is_some() {
        let text = "messages have no properties here, so hash-property does not spread them as RabbitMQ would";
        warn(WarningRule::DifferentHash, text);
    }

    let internal = match entry.take("internal")? {
        Some(Value::Bool(internal)) => internal,
        Some(quoted) if flag("internal", &quoted)? => {
            warn(WarningRule::BadValue, r#""internal": "true" has no effect in RabbitMQ, nor here; remove the quotes"#);
            false
        }
        _ => false,
    };

    Ok(ExchangeOptions {
        internal,
        auto_delete: entry.flag("auto_delete")?.unwrap_or(false),
        durable: entry.flag("durable")?.unwrap_or(true),
        alternate,
        declared_type: declared_type.map(str::to_owned),
        arguments,
        ..kind.into()
    })
}

pub(super) fn parse_kind(name: &str) -> Result<ExchangeKind, Cause> {
    use ExchangeKind::{ConsistentHash, Direct, Fanout, Headers, ModulusHash, Plugin, Topic};
    [Direct, Fanout, Topic, Headers, ConsistentHash, ModulusHash]
        .into_iter()
        .find(|kind| kind.as_str() == name)
        .or_else(|| (name.starts_with("x-") || name == MQTT_IN_LAVINMQ).then(|| Plugin(name.to_owned())))
        .ok_or_else(|| {
            format!("unknown type {}; expected direct, fanout, topic, headers or a plugin's x-…", Quoted(name))
        })
}

/// Gives the arguments that only LavinMQ knows their effect.
pub(super) fn read_as_lavinmq(options: &mut ExchangeOptions, warn: Warn) {
    let (mut alternate, mut arguments) = (None, Vec::new());
    for (name, value) in options.arguments.iter() {
        match (&**name, value.as_str()) {
            ("x-alternate-exchange", Some(exchange)) => alternate = Some(exchange.to_owned()),
            ("x-hash-on", Some(_)) => arguments.push(("hash-header".into(), value.clone())),
            _ => arguments.push((name.clone(), value.clone())),
        }
    }
    arguments.sort();
    options.arguments = arguments.into_iter().collect();
    options.alternate = alternate.or(options.alternate.take());
    if options.kind == ExchangeKind::ConsistentHash {
        warn(WarningRule::DifferentHash, "LavinMQ's hash ring differs from RabbitMQ's, which is the one used here");
    }
}

/// What stands in for an internal exchange, which LavinMQ's export leaves out although it has its bindings.
pub(super) fn left_out_by_lavinmq(name: &str, warn: Warn) -> ExchangeOptions {
    let text =
        "LavinMQ leaves internal exchanges out of its export; it is added, and a message that reaches it is an error";
    warn(WarningRule::UnsupportedType, text);
    let kind = if name.starts_with("mqtt.") { MQTT_IN_LAVINMQ } else { "x-unknown" };
    ExchangeOptions::new(ExchangeKind::Plugin(kind.to_owned())).internal()
}
