//! Mistakes that only real messages reveal.

use std::collections::BTreeMap;

use ahash::{AHashMap, AHashSet, RandomState};
use anyhow::Result;
use indexmap::IndexMap;
use leveret::explain::{HeaderTests, Hop, spelling};
use leveret::{Binding, Destination, ExchangeId, ExchangeKind, Header, RouteError, Value};

use super::Severity::{Error, Warning};
use super::finding::{Finding, rule};
use crate::routing::vhost::{Vhost, Watched};
use crate::routing::{AMQP_KEY_BYTES, Publish, describe};
use crate::support::suggest::Hints;
use crate::support::terminal::{counted, escape, quote};

/// How many messages a finding quotes.
const QUOTED: usize = 3;

/// A pattern is reported if it narrowly misses more than one message for this many that it matches. Fewer misses are
/// likely to be stray messages.
const NARROW_MISS_WEIGHT: usize = 10;

/// How many messages showed something, and the first few.
#[derive(Default)]
struct Evidence<'a> {
    count: usize,
    first: Vec<&'a Publish>,
}

impl<'a> Evidence<'a> {
    fn add(&mut self, message: &'a Publish, times: usize) {
        self.count += times;
        if self.first.len() < QUOTED {
            self.first.push(message);
        }
    }

    /// The first few, each as `show` puts it.
    fn examples(&self, show: impl Fn(&Publish) -> String) -> String {
        let mut examples: Vec<_> = self.first.iter().map(|message| show(message)).collect();
        examples.dedup();
        examples.join(", ")
    }
}

pub(super) fn inspect<'a>(vhost: Vhost<'a>, messages: &[&'a Publish], findings: &mut Vec<Finding>) -> Result<()> {
    if messages.is_empty() {
        return Ok(());
    }
    let (mut patterns, mut headers) = (ShortPatterns::new(vhost)?, HeaderSpellings::new(vhost));
    let mut unroutable = BTreeMap::<&str, Evidence>::new();
    let mut refused = BTreeMap::<(&str, &str), (RouteError, usize)>::new();

    let mut too_long = Evidence::default();

    for (message, times) in distinct(messages) {
        if message.has_overlong_key() {
            too_long.add(message, times);
        }
        if message.is_direct_reply() {
            continue;
        }
        match vhost.snapshot.trace(message.exchange.as_str(), &message.routing_key, &message.headers) {
            // The broker has the plugin, so it is no mistake that we do not.
            Err(RouteError::Unsupported { .. }) => {}
            Err(error) => refused.entry((&message.exchange, error.code())).or_insert((error, 0)).1 += times,
            Ok(hops) => {
                if hops.iter().all(|hop| hop.queues.is_empty()) {
                    unroutable.entry(&message.exchange).or_default().add(message, times);
                }
                patterns.observe(message, times, &hops);
                headers.observe(message, times, &hops);
            }
        }
    }

    findings.extend(patterns.findings().chain(headers.findings()));
    findings.extend(unroutable.iter().map(|(exchange, evidence)| unroutable_at(exchange, evidence)));
    findings.extend(overlong_keys(&too_long));
    let mut hints = Hints::default();
    findings.extend(refused.into_iter().map(|((exchange, _), (error, count))| {
        let remedy = match error {
            RouteError::UnknownExchange(_) => {
                format!("declare it or correct the publisher{}", hints.hint(exchange, vhost.exchange_names()))
            }
            RouteError::InternalExchange(_) => {
                "publish to an exchange that is bound to it, or clear \"internal\"".into()
            }
            _ => "correct the publisher".into(),
        };
        let (count, error) = (counted(count, "message"), error.to_string());
        let message = format!("{count} to {} would be refused: {}", quote(exchange), escape(&error));
        Finding::new(Error, rule::REFUSED_MESSAGES, message, remedy).at_exchange(&exchange.into())
    }));
    Ok(())
}

/// Each message once, in order of first appearance, with how often it occurs.
fn distinct<'a>(messages: &[&'a Publish]) -> IndexMap<&'a Publish, usize, RandomState> {
    let mut counts = IndexMap::default();
    for &message in messages {
        *counts.entry(message).or_default() += 1;
    }
    counts
}

pub(super) fn unknown_vhost(name: &str, messages: usize) -> Finding {
    let message = format!("{} would be refused: no vhost is named {}", counted(messages, "message"), quote(name));
    Finding::new(Error, rule::REFUSED_MESSAGES, message, "correct the \"vhost\" of those lines, or pass --vhost")
}

fn overlong_keys(evidence: &Evidence<'_>) -> Option<Finding> {
    let first = evidence.first.first()?;
    let message = format!(
        "AMQP cannot send {}: a routing key has at most {AMQP_KEY_BYTES} bytes, and one to {} has {}",
        counted(evidence.count, "message"),
        describe::exchange(&first.exchange),
        first.routing_key.len(),
    );
    let finding = Finding::new(Warning, rule::KEY_TOO_LONG, message, "shorten the key, or move a part into a header");
    Some(Finding { example: Some(Publish::clone(first)), ..finding.at_exchange(&first.exchange.as_str().into()) })
}

fn unroutable_at(exchange: &str, evidence: &Evidence<'_>) -> Finding {
    let (count, examples) = (counted(evidence.count, "message"), evidence.examples(|m| describe::label(m).to_string()));
    let message = format!("{count} to {} reached no queue, such as {examples}", describe::exchange(exchange));
    let remedy = match exchange {
        "" => "declare the queue that the key names, or correct the publisher",
        _ => "bind those keys or add an alternate exchange; `leveret route --explain` shows the nearest bindings",
    };
    Finding::new(Warning, rule::UNROUTABLE_MESSAGES, message, remedy).at_exchange(&exchange.into())
}

/// Patterns whose last `*` stands where many keys have several words.
struct ShortPatterns<'a> {
    vhost: Vhost<'a>,
    suspects: Vec<&'a Binding>,
    /// The suspects, each with `#` added after its last `*`.
    widened: Watched,
    /// By suspect: messages that its destination got, and messages that only the widened pattern would bring.
    tallies: BTreeMap<usize, (usize, Evidence<'a>)>,
}

impl<'a> ShortPatterns<'a> {
    fn new(vhost: Vhost<'a>) -> Result<Self> {
        let (suspects, widened): (_, Vec<_>) = (vhost.topology.bindings.iter())
            .filter(|binding| binding.key.contains('*') && *vhost.kind_of(binding) == ExchangeKind::Topic)
            .filter_map(|binding| {
                Some((binding, Binding { key: widen(&binding.key, "*.#")?.into(), ..binding.clone() }))
            })
            .unzip();
        Ok(Self { vhost, suspects, widened: Watched::new(vhost.snapshot, widened)?, tallies: BTreeMap::new() })
    }

    fn observe(&mut self, message: &'a Publish, times: usize, hops: &[Hop]) {
        let matching: Vec<_> = hops.iter().flat_map(|hop| self.widened.matching(hop.exchange, message)).collect();
        if matching.is_empty() {
            return;
        }
        let snapshot = self.vhost.snapshot;
        let queues: AHashSet<_> = hops.iter().flat_map(|hop| &hop.queues).copied().collect();
        let exchanges: AHashSet<_> = hops.iter().map(|hop| hop.exchange).collect();
        for suspect in matching {
            let arrived = match &self.suspects[suspect].destination {
                Destination::Queue(name) => snapshot.queue_id(name).is_some_and(|id| queues.contains(&id)),
                Destination::Exchange(name) => snapshot.exchange_id(name).is_some_and(|id| exchanges.contains(&id)),
            };
            let (received, missed) = self.tallies.entry(suspect).or_default();
            if arrived { *received += times } else { missed.add(message, times) }
        }
    }

    fn findings(&self) -> impl Iterator<Item = Finding> {
        let too_short = self.tallies.iter().filter(|&(&suspect, (received, missed))| {
            // `order.*` may be meant to leave longer keys out, so it must miss most of them. A key that has the words
            // on both sides of the `*` in `order.*.paid` is a much narrower miss.
            let weight = if self.suspects[suspect].key.ends_with('*') { 1 } else { NARROW_MISS_WEIGHT };
            weight * missed.count > *received
        });
        too_short.map(|(&suspect, (received, missed))| {
            let binding = self.suspects[suspect];
            let message = format!(
                "{} misses {} of {} like it, such as {}: * takes exactly one word",
                describe::binding(binding, &ExchangeKind::Topic),
                missed.count,
                counted(missed.count + received, "message"),
                missed.examples(|message| quote(&message.routing_key).to_string()),
            );
            let wider = widen(&binding.key, "#").unwrap_or_default();
            let remedy = format!("bind {}, which takes any number of words", quote(&wider));
            Finding::new(Warning, rule::PATTERN_TOO_SHORT, message, remedy).at_binding(binding)
        })
    }
}

/// `pattern` with its last `*` replaced, if it has no `#` and some word that says what it is after.
fn widen(pattern: &str, replacement: &str) -> Option<String> {
    let mut words: Vec<_> = pattern.split('.').collect();
    let last = words.iter().rposition(|&word| word == "*")?;
    if words.contains(&"#") || words.iter().all(|&word| word == "*") {
        return None;
    }
    words[last] = replacement;
    Some(words.join("."))
}

/// A header at an exchange, with case and type taken out of its name and value.
type Spelt = (ExchangeId, String, String);

/// Headers that are sent as they are bound but for type or case.
struct HeaderSpellings<'a> {
    /// The tests that are spelt alike, each with the bindings that make it.
    bound: AHashMap<Spelt, BTreeMap<&'a Header<'static>, Vec<&'a Binding>>>,
    tested_at: AHashSet<ExchangeId>,
    /// How often each such header was sent.
    sent: BTreeMap<(Spelt, &'a Header<'static>), usize>,
}

impl<'a> HeaderSpellings<'a> {
    fn new(vhost: Vhost<'a>) -> Self {
        let mut bound = AHashMap::<_, BTreeMap<_, Vec<_>>>::new();
        for binding in vhost.topology.bindings.iter().filter(|binding| !binding.arguments.is_empty()) {
            if *vhost.kind_of(binding) == ExchangeKind::Headers
                && let Some(exchange) = vhost.snapshot.exchange_id(&binding.source)
                && let Ok(HeaderTests { tests, .. }) = HeaderTests::of(&binding.arguments)
            {
                for test in tests.into_iter().filter(|(_, value)| *value != Value::Void) {
                    bound.entry(spelt(exchange, test)).or_default().entry(test).or_default().push(binding);
                }
            }
        }
        Self { tested_at: bound.keys().map(|spelt| spelt.0).collect(), bound, sent: BTreeMap::new() }
    }

    fn observe(&mut self, message: &'a Publish, times: usize, hops: &[Hop]) {
        for hop in hops.iter().filter(|hop| self.tested_at.contains(&hop.exchange)) {
            for header in message.headers.iter() {
                let spelt = spelt(hop.exchange, header);
                if self.bound.get(&spelt).is_some_and(|tests| tests.keys().any(|&test| test != header)) {
                    *self.sent.entry((spelt, header)).or_default() += times;
                }
            }
        }
    }

    fn findings(&self) -> impl Iterator<Item = Finding> {
        self.sent.iter().filter_map(|((spelt, sent), &count)| {
            let tests = &self.bound[spelt];
            // A destination that is bound for both spellings misses nothing.
            let served: AHashSet<_> = tests.get(sent).into_iter().flatten().map(|b| &b.destination).collect();
            let (test, binding) = (tests.iter()).find_map(|(test, bindings)| {
                Some((test, bindings.iter().find(|b| !served.contains(&b.destination))?))
            })?;
            let show = |(name, value): &Header<'_>| format!("{}: {}", quote(name), describe::json(value));
            let message = format!(
                "{} tests {}, but {} had {}, and values must agree in type and case",
                describe::binding(binding, &ExchangeKind::Headers),
                show(test),
                counted(count, "message"),
                show(sent),
            );
            let remedy = format!("have every publisher send {}, or add a binding for {}", show(test), show(sent));
            Some(Finding::new(Warning, rule::HEADER_MISMATCH, message, remedy).at_binding(binding))
        })
    }
}

fn spelt(exchange: ExchangeId, (name, value): &Header<'_>) -> Spelt {
    (exchange, name.to_lowercase(), spelling(value))
}
