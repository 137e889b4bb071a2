//! `route --json`: a line for each message.

use std::io::{self, Write};

use leveret::explain::{Alternate, Step};
use leveret::{Binding, Destination, Headers};
use serde::Serialize;

use super::answer::{Answer, Routed};
use super::expectation::Comparison;
use super::fate::json::{Fates, Journey};
use crate::support::terminal::write_json_line;

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    outcome: Outcome<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expectation: Option<&'a Comparison<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome<'a> {
    Routed {
        queues: &'a [&'a str],
        #[serde(skip_serializing_if = "Option::is_none")]
        hops: Option<Vec<Hop<'a>>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        fates: Option<Vec<Fates<'a>>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        journey: Option<Box<Journey<'a>>>,
        #[serde(skip_serializing_if = "<[String]>::is_empty")]
        caveats: &'a [String],
    },
    Refused {
        error: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<&'a str>,
    },
}

#[derive(Serialize)]
struct Hop<'a> {
    exchange: &'a str,
    r#type: &'a str,
    matched: Vec<Bound<'a>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    one_of_possible_picks: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    alternate: Option<Fallback<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    nearest: Vec<Bound<'a>>,
}

#[derive(Serialize)]
struct Fallback<'a> {
    exchange: &'a str,
    outcome: &'static str,
}

/// A binding, with the field names of a definitions file.
#[derive(Serialize)]
struct Bound<'a> {
    destination: &'a str,
    destination_type: &'static str,
    routing_key: &'a str,
    arguments: &'a Headers,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reasons: Vec<String>,
}

pub(super) fn write(
    out: &mut impl Write,
    answer: &Answer<'_>,
    caveats: &[String],
    expectation: Option<&Comparison<'_>>,
    explain: bool,
) -> io::Result<()> {
    let outcome = match answer {
        Answer::Routed(Routed { queues, steps, fates, journey, rings }) => Outcome::Routed {
            queues,
            hops: steps.as_ref().map(|steps| steps.iter().map(|step| hop(step, rings)).collect()),
            fates: fates.as_ref().map(|fates| fates.iter().map(Fates::of).collect()),
            journey: journey.as_ref().map(|journey| Journey::of(journey).into()),
            // Scripts compare the plain line as a whole, so only the longer forms get another field.
            caveats: if steps.is_some() || journey.is_some() { caveats } else { &[] },
        },
        Answer::Refused { code, reason } => Outcome::Refused { error: code, reason: explain.then_some(reason) },
    };
    write_json_line(out, &Line { outcome, expectation })
}

fn hop<'a>(step: &'a Step<'a>, rings: &[&str]) -> Hop<'a> {
    Hop {
        exchange: &step.exchange.name,
        r#type: step.exchange.options.kind.as_str(),
        matched: step.matched.iter().map(|binding| bound(binding, Vec::new())).collect(),
        one_of_possible_picks: rings.contains(&&*step.exchange.name),
        alternate: step.alternate.map(|alternate| match alternate {
            Alternate::Taken(exchange) => Fallback { exchange, outcome: "taken" },
            Alternate::Missing(exchange) => Fallback { exchange, outcome: "missing" },
            Alternate::Suppressed(exchange) => Fallback { exchange, outcome: "suppressed" },
        }),
        nearest: (step.nearest.iter())
            .map(|miss| bound(miss.binding, miss.reasons.iter().map(ToString::to_string).collect()))
            .collect(),
    }
}

fn bound(binding: &Binding, reasons: Vec<String>) -> Bound<'_> {
    Bound {
        destination: binding.destination.name(),
        destination_type: if matches!(binding.destination, Destination::Queue(_)) { "queue" } else { "exchange" },
        routing_key: &binding.key,
        arguments: &binding.arguments,
        reasons,
    }
}
