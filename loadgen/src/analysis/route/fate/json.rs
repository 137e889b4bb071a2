//! What queues do with a message, as JSON.

use std::collections::BTreeMap;

use leveret::policy::{Origin, Setting, Standing};
use leveret::{DeathReason, Overflow, Value};
use serde::Serialize;

use super::Next;
use crate::analysis::route::fate;
use crate::routing::follow;

#[derive(Serialize)]
pub struct Fates<'a> {
    queue: &'a str,
    settings: BTreeMap<&'static str, Sourced<'a>>,
    policies: Vec<Contender<'a>>,
    on_reject: Option<Outcome<'a>>,
    on_expiry: Option<Outcome<'a>>,
    on_overflow: Option<Outcome<'a>>,
    on_delivery_limit: Option<Outcome<'a>>,
}

#[derive(Serialize)]
struct Sourced<'a> {
    value: Value<'a>,
    origin: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<&'a str>,
    /// The value that was asked for, if the queue's type does not have it.
    #[serde(skip_serializing_if = "Option::is_none")]
    instead_of: Option<&'static str>,
}

#[derive(Serialize)]
struct Contender<'a> {
    name: &'a str,
    operator: bool,
    standing: &'static str,
}

#[derive(Default, Serialize)]
struct Outcome<'a> {
    outcome: &'static str,
    #[serde(flatten)]
    sent: Option<Sent<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

#[derive(Serialize)]
struct Sent<'a> {
    exchange: &'a str,
    routing_key: &'a str,
    queues: &'a [&'a str],
    cut: &'a [&'a str],
}

#[derive(Serialize)]
pub struct Journey<'a> {
    rests_in: Vec<&'a str>,
    lost_from: Vec<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    held_in: Vec<&'a str>,
    loops_through: Vec<&'a str>,
    duplicated_in: Vec<&'a str>,
    partial: bool,
    stops: Vec<Stop<'a>>,
}

#[derive(Serialize)]
struct Stop<'a> {
    queue: &'a str,
    from: Option<usize>,
    duplicate: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(flatten)]
    outcome: Outcome<'a>,
}

impl<'a> Fates<'a> {
    pub fn of(fates: &'a fate::Fates<'a>) -> Self {
        let on = |reason| fates.on(reason).map(Outcome::of);
        let refused = (fates.settings.overflow == Overflow::RejectPublish).then(|| Outcome::named("refused"));
        let policies = fates.queue.policies().map(|(policy, standing)| Contender {
            name: &policy.name,
            operator: policy.operator,
            standing: match standing {
                Standing::Wins => "wins",
                Standing::Ties => "ties",
                Standing::Loses => "loses",
                Standing::Unsupported(_) => "unsupported",
            },
        });
        let mut settings: BTreeMap<_, _> = fates.queue.all_settings().map(|it| (it.name, Sourced::of(it))).collect();
        if follow::has_replaced_overflow(fates.queue) {
            let instead_of = Some(Overflow::RejectPublishDlx.as_str());
            let value = Overflow::DropHead.as_str().into();
            settings.insert("overflow", Sourced { value, origin: "default", policy: None, instead_of });
        }
        Self {
            queue: &fates.queue.name,
            settings,
            policies: policies.collect(),
            on_reject: on(DeathReason::Rejected),
            on_expiry: on(DeathReason::Expired),
            on_overflow: on(DeathReason::MaxLength).or(refused),
            on_delivery_limit: on(DeathReason::DeliveryLimit),
        }
    }
}

impl<'a> Sourced<'a> {
    fn of(Setting { value, origin, .. }: Setting<'a>) -> Self {
        let (origin, policy) = match origin {
            Origin::Options => ("option", None),
            Origin::Argument => ("argument", None),
            Origin::Policy(policy) if policy.operator => ("operator-policy", Some(&*policy.name)),
            Origin::Policy(policy) => ("policy", Some(&*policy.name)),
            Origin::Default => ("default", None),
        };
        Self { value, origin, policy, instead_of: None }
    }
}

impl<'a> Outcome<'a> {
    fn named(outcome: &'static str) -> Self {
        Self { outcome, ..Self::default() }
    }

    fn of(outcome: &'a fate::Outcome<'a>) -> Self {
        let unless_lost = |name| Self::named(if outcome.is_loss() { "lost" } else { name });
        match outcome {
            fate::Outcome::DeadLettered { letter, queues, cut } => {
                let sent = Sent { exchange: &letter.exchange, routing_key: &letter.key, queues, cut };
                Self { sent: Some(sent), ..unless_lost("dead-lettered") }
            }
            fate::Outcome::Failed(error) => Self { cause: Some(error.to_string()), ..unless_lost("unknown") },
            fate::Outcome::Held(cause) => Self { outcome: "held", ..Self::of(cause) },
            fate::Outcome::Kept => Self::named("rests"),
        }
    }
}

impl<'a> Journey<'a> {
    pub fn of(journey: &'a fate::Journey<'a>) -> Self {
        let stops = journey.stops.iter().map(|stop| {
            let (reason, outcome) = match &stop.next {
                Next::Rests => (None, Outcome::named("rests")),
                Next::Loops => (None, Outcome::named("loops")),
                Next::Dies(reason, outcome) => (Some(reason.as_str()), Outcome::of(outcome)),
            };
            Stop { queue: &stop.queue.name, from: stop.from, duplicate: stop.is_duplicate, reason, outcome }
        });
        Self {
            rests_in: journey.rests_in(),
            lost_from: journey.lost_from(),
            held_in: journey.held_in(),
            loops_through: journey.loops_through(),
            duplicated_in: journey.duplicated_in(),
            partial: journey.is_partial,
            stops: stops.collect(),
        }
    }
}
