//! An exchange's entry.

use super::entry::{Entry, flag};
use super::error::{Cause, Quoted, Warnings};
use super::json::to_headers;
use crate::topology::ALTERNATE;
use crate::{ExchangeKind, ExchangeOptions, Value};

pub(super) const DELAYED_TYPE: &str = "x-delayed-type";
const DELAYED: &str = "x-delayed-message";
const DELAYED_IN_LAVINMQ: &str = "x-delayed-exchange";

pub(super) fn read(name: &str, entry: &mut Entry<'_>, warnings: &mut Warnings) -> Result<ExchangeOptions, Cause> {
    let mut warn = |warning: &str| warnings.add(format_args!("exchange {}: {warning}", Quoted(name)));

    let mut arguments = Entry { fields: entry.table("arguments")? };
    let alternate = match arguments.take(ALTERNATE)? {
        Some(Value::Str(alternate)) => Some(alternate.into_owned()),
        Some(_) => {
            warn("its alternate-exchange is not a string, so it is ignored");
            None
        }
        None => None,
    };
    arguments.fields.sort();
    let arguments = to_headers(arguments.fields);

    let type_name = entry.required_text("type")?;
    let delayed = [DELAYED, DELAYED_IN_LAVINMQ].contains(&&*type_name);
    let kind = match arguments.get(DELAYED_TYPE).and_then(Value::as_str) {
        _ if !delayed => parse_kind(&type_name)?,
        Some(routes_as) => parse_kind(routes_as).map_err(|cause| format!("{DELAYED_TYPE}: {cause}"))?,
        None => return Err(format!("type {type_name} needs the argument {DELAYED_TYPE:?}")),
    };
    if let ExchangeKind::Plugin(plugin) = &kind {
        warn(&format!("type {} is not supported; a message that reaches it is an error", Quoted(plugin)));
    }
    if kind == ExchangeKind::ConsistentHash && arguments.get("hash-property").is_some() {
        warn("messages have no properties here, so hash-property does not spread them as RabbitMQ would");
    }

    let internal = match entry.take("internal")? {
        Some(Value::Bool(internal)) => internal,
        Some(quoted) if flag("internal", &quoted)? => {
            warn(r#""internal": "true" has no effect in RabbitMQ, nor here; remove the quotes"#);
            false
        }
        _ => false,
    };

    Ok(ExchangeOptions {
        internal,
        auto_delete: entry.flag("auto_delete")?.unwrap_or(false),
        durable: entry.flag("durable")?.unwrap_or(true),
        alternate,
        declared_type: delayed.then(|| DELAYED.to_owned()),
        arguments,
        ..kind.into()
    })
}

fn parse_kind(name: &str) -> Result<ExchangeKind, Cause> {
    use ExchangeKind::{ConsistentHash, Direct, Fanout, Headers, Plugin, Topic};
    [Direct, Fanout, Topic, Headers, ConsistentHash]
        .into_iter()
        .find(|kind| kind.as_str() == name)
        .or_else(|| name.starts_with("x-").then(|| Plugin(name.to_owned())))
        .ok_or_else(|| {
            format!("unknown type {}; expected direct, fanout, topic, headers or a plugin's x-…", Quoted(name))
        })
}
