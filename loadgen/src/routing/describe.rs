//! Bindings and messages in words, for `route`, `check` and `diff`. Users' text is quoted and escaped.

use std::fmt::{self, Display};
use std::time::Duration;

use leveret::definitions::Definitions;
use leveret::policy::{Origin, Policy};
use leveret::{Binding, DeathReason, Destination, ExchangeKind};
use serde::Serialize;

use super::publish::Publish;
use crate::support::terminal::{escape, quote, thousands};

/// A header value or table as a user would write it.
pub fn json(value: &impl Serialize) -> String {
    escape(&serde_json::to_string(value).unwrap_or_default()).into_owned()
}

/// `queue "audit"` or `exchange "orders"`.
pub fn destination(destination: &Destination) -> impl Display {
    let kind = if matches!(destination, Destination::Queue(_)) { "queue" } else { "exchange" };
    fmt::from_fn(move |f| write!(f, "{kind} {}", quote(destination.name())))
}

/// What an exchange of this `kind` tests of a binding: its arguments, or else its key.
pub fn condition(binding: &Binding, kind: &ExchangeKind) -> String {
    if *kind == ExchangeKind::Headers { json(&binding.arguments) } else { quote(&binding.key).to_string() }
}

/// `binding "order.#" from "events" to queue "audit"`.
pub fn binding(binding: &Binding, kind: &ExchangeKind) -> String {
    let (source, destination) = (quote(&binding.source), destination(&binding.destination));
    format!("binding {} from {source} to {destination}", condition(binding, kind))
}

/// `"events"`, or `the default exchange`.
pub fn exchange(name: &str) -> impl Display {
    fmt::from_fn(move |f| if name.is_empty() { f.write_str("the default exchange") } else { quote(name).fmt(f) })
}

/// `"order.placed" {"region":"eu"}`: the key of a message, and its headers if it has any.
pub fn label(message: &Publish) -> impl Display {
    fmt::from_fn(move |f| {
        quote(&message.routing_key).fmt(f)?;
        if message.headers.is_empty() { Ok(()) } else { write!(f, " {}", json(&message.headers)) }
    })
}

/// `"order.placed" to "events"`, with its headers and vhost if the message has them.
pub fn message(message: &Publish) -> impl Display {
    fmt::from_fn(move |f| {
        write!(f, "{} to {}", label(message), exchange(&message.exchange))?;
        message.vhost.iter().try_for_each(|vhost| write!(f, " in vhost {}", quote(vhost)))
    })
}

/// `policy "limits"` or `operator policy "caps"`.
pub fn policy(policy: &Policy) -> String {
    format!("{}policy {}", if policy.operator { "operator " } else { "" }, quote(&policy.name))
}

/// Where a setting came from: `argument`, `policy "limits"` or `default`.
pub fn origin(origin: Origin<'_>) -> String {
    match origin {
        Origin::Options => "option".into(),
        Origin::Argument => "argument".into(),
        Origin::Policy(winner) => policy(winner),
        Origin::Default => "default".into(),
    }
}

/// `1s 500ms`.
pub fn duration(duration: Duration) -> impl Display {
    humantime::format_duration(duration)
}

/// `rejected from "billing"`.
pub fn death(queue: &str, reason: DeathReason) -> String {
    let verb = match reason {
        DeathReason::Rejected => "rejected from",
        DeathReason::Expired => "expired in",
        DeathReason::MaxLength => "pushed out of",
        DeathReason::DeliveryLimit => "past the delivery limit of",
    };
    format!("{verb} {}", quote(queue))
}

/// `"a", "b" and 7 more`: at most `most` of `names`.
pub fn names(names: &[impl AsRef<str>], most: usize) -> impl Display {
    fmt::from_fn(move |f| {
        for (place, name) in names.iter().take(most).enumerate() {
            write!(f, "{}{}", if place == 0 { "" } else { ", " }, quote(name.as_ref()))?;
        }
        if names.len() > most { write!(f, " and {} more", thousands((names.len() - most) as u64)) } else { Ok(()) }
    })
}

/// `queue "a"` or `queues "a", "b"`.
pub fn listed(noun: &str, all: &[impl AsRef<str>], most: usize) -> String {
    format!("{noun}{} {}", if all.len() == 1 { "" } else { "s" }, names(all, most))
}

/// `shovels "a", "b"`, if there are any. Those of every vhost count, because a shovel's URIs may name any vhost.
pub fn shovels(definitions: &Definitions) -> Option<String> {
    let shovels = definitions.parameters.iter().filter(|parameter| parameter.component == "shovel");
    let all = Vec::from_iter(shovels.map(|shovel| &shovel.name));
    (!all.is_empty()).then(|| listed("shovel", &all, 5))
}

/// Says which version's rules apply, if nobody has chosen one or the source's own rules are not known.
pub fn assumed_version(definitions: &Definitions) -> Option<String> {
    let version = definitions.version();
    if let Some(release) = &definitions.unknown_release {
        return Some(format!("RabbitMQ {version}, as the nearest to the source's version {}", quote(release)));
    }
    definitions.stated_version.is_none().then(|| format!("RabbitMQ {version}, as the source names no version"))
}
