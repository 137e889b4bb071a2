//! What nearly reaches a queue: the messages that miss it by what looks like a slip.
//!
//! The library's explainer says why a message misses a binding. Here it is given only the bindings that lead to the
//! queue, so that it compares each message with those. Without a sample, the messages tried are the ones that the
//! other bindings of the same exchanges take, because those show how publishers spell their keys.

use ahash::{AHashSet, RandomState};
use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use leveret::explain::{Explainer, Miss, Reason, spelling};
use leveret::{Binding, ExchangeKind, Topology};
use serde::Serialize;

use super::Sample;
use super::examples::Examples;
use super::ways::Way;
use crate::routing::search::{Demand, Node, Question};
use crate::routing::{Publish, describe, vhost};
use crate::support::suggest;
use crate::support::terminal::escape;

/// How many conditions of each exchange are turned into messages when there is no sample.
const TRIED_PER_EXCHANGE: usize = 1_000;
/// How many exchanges an unroutable message is tried on, to see whether it was only published to the wrong one.
const OTHER_EXCHANGES: usize = 10;

/// Messages that miss the queue for one reason.
#[derive(Serialize)]
pub(super) struct NearMiss {
    pub description: String,
    pub example: Publish,
    /// How many messages of the sample miss for this reason.
    pub messages: Option<usize>,
}

/// The most frequent come first. `missing` are the messages of the sample that do not reach the queue.
pub(super) fn find(examples: &Examples<'_>, ways: &[Way<'_>], missing: Option<&Sample<'_>>) -> Result<Vec<NearMiss>> {
    let bindings = Vec::from_iter(ways.iter().filter_map(|way| way.binding).cloned());
    let sources = IndexSet::<_, RandomState>::from_iter(ways.iter().filter_map(|way| Some(&*way.binding?.source)));
    let made_up = if missing.is_none() { of_other_bindings(examples, &sources) } else { Vec::new() };
    let messages = missing
        .into_iter()
        .flatten()
        .map(|(&it, &times)| (it, times))
        .chain(made_up.iter().zip([0].into_iter().cycle()));

    let exchanges = examples.vhost.topology.exchanges.clone();
    let topology = Topology { exchanges, queues: vec![examples.queue.clone()], bindings };
    let snapshot = vhost::load(&topology)?;
    let mut explainer = Explainer::new(&snapshot, &topology)?;

    let mut misses = IndexMap::<_, _, RandomState>::default();
    for (message, times) in messages {
        let slip = by_binding(examples, &mut explainer, message);
        if let Some(description) = slip.or_else(|| by_address(examples, &sources, message)) {
            misses.entry(description).or_insert((message, 0)).1 += times;
        }
    }
    misses.sort_by(|_, (_, first), _, (_, second)| second.cmp(first));
    let miss = |(description, (example, times)): (_, (&Publish, _))| NearMiss {
        description,
        example: example.clone(),
        messages: missing.map(|_| times),
    };
    Ok(misses.into_iter().map(miss).collect())
}

/// For each condition of these exchanges, a message that meets it and does not reach the queue.
fn of_other_bindings(examples: &Examples<'_>, sources: &IndexSet<&str, RandomState>) -> Vec<Publish> {
    let mut messages = Vec::new();
    for exchange in sources.iter().filter_map(|source| examples.vhost.snapshot.exchange_id(source)) {
        let conditions = &examples.graph.table(exchange).conditions;
        if conditions.len() > TRIED_PER_EXCHANGE {
            examples.note_partial();
        }
        for condition in conditions.iter().take(TRIED_PER_EXCHANGE) {
            let question = Question::default().demanding([Demand::Match(condition.clone())]);
            messages.extend(examples.find(Node::Exchange(exchange), &[], &question).filter(|it| !examples.arrives(it)));
        }
    }
    messages
}

/// Describes the slip by which `message` misses a binding of an exchange that it passes, if it does.
fn by_binding(examples: &Examples<'_>, explainer: &mut Explainer<'_>, message: &Publish) -> Option<String> {
    let Publish { exchange, routing_key, headers, .. } = message;
    // With fewer bindings a message takes more alternate exchanges, so only the real path counts.
    let hops = examples.vhost.snapshot.trace(exchange.as_str(), routing_key, headers).ok()?;
    let passed = AHashSet::from_iter(hops.iter().map(|hop| &examples.graph.exchange(hop.exchange).name));
    let steps = explainer.explain(exchange, routing_key, headers).ok()?.steps;
    let mut nearest = steps.iter().filter(|step| passed.contains(&step.exchange.name)).flat_map(|step| &step.nearest);
    let Miss { binding, reasons, .. } =
        nearest.find(|miss| telling(&miss.reasons).iter().all(|reason| is_slip(reason, miss.binding, message)))?;
    let reasons =
        Vec::from_iter(telling(reasons).iter().map(|reason| escape(&reason.to_string()).into_owned())).join("; ");
    Some(format!("misses {}: {reasons}", describe::binding(binding, examples.vhost.kind_of(binding))))
}

/// A wrong number of words shifts the words, so that they differ too. Then only the number tells anything.
fn telling(reasons: &[Reason]) -> &[Reason] {
    reasons.iter().find(|reason| matches!(reason, Reason::WordCount { .. })).map_or(reasons, std::slice::from_ref)
}

/// Whether the difference looks unintended. A key with another word in it is simply meant for another queue.
fn is_slip(reason: &Reason, binding: &Binding, message: &Publish) -> bool {
    match reason {
        Reason::DifferentKey => is_misspelling(&message.routing_key, &binding.key),
        Reason::Word { expected, found, .. } => is_misspelling(found, expected),
        Reason::WordCount { .. } => {
            let mut words = message.routing_key.split('.');
            let mut literals = binding.key.split('.').filter(|word| !["*", "#"].contains(word)).peekable();
            literals.peek().is_some() && literals.all(|literal| words.any(|word| word == literal))
        }
        Reason::HeaderAbsent(name) => message.headers.iter().any(|(sent, _)| is_misspelling(sent, name)),
        Reason::HeaderValue { expected, found, .. } => spelling(expected) == spelling(found),
        Reason::Case | Reason::Whitespace | Reason::WildcardOnDirect | Reason::WildcardInWord(_) => true,
        _ => false,
    }
}

/// Short words such as `eu` and `us`, and words that differ in a number, are different on purpose.
fn is_misspelling(found: &str, expected: &str) -> bool {
    const SHORTEST: usize = 4;
    let digits = |word: &str| String::from_iter(word.chars().filter(char::is_ascii_digit));
    expected.len() >= SHORTEST && digits(found) == digits(expected) && suggest::closest(found, [expected]).is_some()
}

/// For a message that reaches no queue at all, describes the slip in where it was sent, if there is one.
fn by_address(examples: &Examples<'_>, sources: &IndexSet<&str, RandomState>, message: &Publish) -> Option<String> {
    if !examples.route(message).is_empty() {
        return None;
    }
    if message.exchange.is_empty() && is_misspelling(&message.routing_key, &examples.queue.name) {
        return Some("has a key that is nearly the queue's name".into());
    }
    // An exchange that passes on any message would make every stray message look like a near miss.
    let is_selective = |source: &str| {
        let kind = examples.vhost.exchange(source).map(|exchange| &exchange.options.kind);
        matches!(kind, Some(ExchangeKind::Direct | ExchangeKind::Topic | ExchangeKind::Headers))
            && !examples.arrives(&Publish::new(source, "\0"))
    };
    let would_arrive = |source: &str| examples.arrives(&Publish { exchange: source.into(), ..message.clone() });
    let meant = sources.iter().take(OTHER_EXCHANGES).find(|source| would_arrive(source) && is_selective(source))?;
    Some(format!("reaches no queue, but would reach this one if it were published to {}", describe::exchange(meant)))
}
