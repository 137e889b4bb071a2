//! A queue's entry, and the settings in its arguments or in a policy.

use super::entry::{Entry, flag, integer};
use super::error::Cause;
use super::json::to_headers;
use super::warning::{Warn, WarningRule};
use crate::settings::Extras;
use crate::settings::keys::{self, Key, Shape};
use crate::{Header, QueueOptions, QueueType, Value};

pub(super) fn read(entry: &mut Entry<'_>, warn: Warn) -> Result<QueueOptions, Cause> {
    let mut arguments = Entry { fields: entry.table("arguments")? };
    let extras = Extras {
        max_bytes: own_limit(&mut arguments, QueueOptions::BLOCKING_BYTES, 1)?,
        delivery_limit: own_limit(&mut arguments, QueueOptions::CLASSIC_DELIVERY_LIMIT, 0)?,
        ..Extras::default()
    };
    let mut options = QueueOptions {
        durable: entry.flag("durable")?.unwrap_or(true),
        auto_delete: entry.flag("auto_delete")?.unwrap_or(false),
        capacity: own_limit(&mut arguments, QueueOptions::BLOCKING_CAPACITY, 1)?,
        extras: extras.unless_empty(),
        ..QueueOptions::default()
    };
    arguments.fields.retain(|argument| !is_undefined_type(argument));
    arguments.fields.sort();
    options.arguments = to_headers(repair_settings(arguments.fields, "x-", warn)?);
    // `settle_type` decides what this field counts for, once the vhost's default is known.
    let entry_type = entry.text("type")?.and_then(|name| QueueType::parse(&name));
    if options.declared(&keys::QUEUE_TYPE).is_none() {
        options.queue_type = entry_type;
    }
    Ok(options)
}

/// Records the type among the arguments, as RabbitMQ does, where the queue would otherwise be taken for another.
///
/// The importer ignores the `type` of a queue's entry. That field counts here only if it says `classic`, because an
/// export has no other way to describe a classic queue that is older than its vhost's default type.
pub(super) fn settle_type(options: &mut QueueOptions, default: QueueType, warn: Warn) {
    options.default_type = default;
    let entry_type = options.queue_type.take();
    let (imported, name) = (options.type_in_force(), keys::QUEUE_TYPE.argument);
    let settled = entry_type.filter(|it| *it == QueueType::Classic).unwrap_or(imported);
    if let Some(stated) = entry_type.filter(|stated| *stated != imported) {
        let here = if settled == imported { "" } else { ", although it counts as classic here" };
        let text = format!(r#"an import ignores "type": "{stated}" and makes a {imported} queue{here}"#);
        warn(WarningRule::IgnoredField, &text);
    }
    if options.arguments.get(name).is_none() && (settled != QueueType::Classic || settled != imported) {
        let mut arguments = options.arguments.to_vec();
        arguments.push((name.into(), settled.as_str().into()));
        arguments.sort();
        options.arguments = arguments.into_iter().collect();
    }
}

/// Whether an argument says that the type is undefined, which is the same as giving no type.
pub(super) fn is_undefined_type((name, value): &Header<'_>) -> bool {
    name == keys::QUEUE_TYPE.argument && value.as_str() == Some(QueueType::UNDEFINED)
}

/// Takes out a limit that RabbitMQ has no argument for.
fn own_limit<N: TryFrom<i64>>(arguments: &mut Entry<'_>, name: &str, least: i64) -> Result<Option<N>, Cause> {
    let Some(value) = arguments.take(name)? else { return Ok(None) };
    match integer(name, &value)? {
        limit if limit < least => Err(format!("{name:?} must be at least {least}")),
        limit => limit.try_into().map(Some).map_err(|_| format!("{name:?} is too large")),
    }
}

/// Gives each setting among `fields` the type that it should have had, or leaves it out with a warning. A queue
/// whose length is in doubt cannot be run at all, so that is refused.
pub(super) fn repair_settings<'a>(fields: Vec<Header<'a>>, prefix: &str, warn: Warn) -> Result<Vec<Header<'a>>, Cause> {
    let mut repaired = Vec::with_capacity(fields.len());
    for (name, value) in fields {
        let Some(key) = name.strip_prefix(prefix).and_then(keys::named) else {
            repaired.push((name, value));
            continue;
        };
        if value == Value::Void {
            continue;
        }
        let fault = || format!("{name:?} must be {}", key.shape.expected());
        match repair(key, value) {
            Some(value) => repaired.push((name, value)),
            None if matches!(key.name(), "max-length" | "overflow") => return Err(fault()),
            None => warn(WarningRule::BadValue, &format!("{}; it is left out", fault())),
        }
    }
    Ok(repaired)
}

fn repair<'a>(key: &Key, value: Value<'a>) -> Option<Value<'a>> {
    let value = match (key.shape, value) {
        (Shape::Count | Shape::CountOrUnlimited, value) => integer(key.argument, &value).ok()?.into(),
        (Shape::Flag, value) => flag(key.argument, &value).ok()?.into(),
        (Shape::Text, Value::Int(number)) => number.to_string().into(),
        (_, value) => value,
    };
    key.shape.admits(&value).then_some(value)
}
