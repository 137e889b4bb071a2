//! Mistakes in the arguments of exchanges and queues: misnamed ones, and dead letters that go nowhere.

use ahash::AHashMap;
use leveret::{ExchangeKind, Headers, Queue};

use super::Severity::{Error, Warning};
use super::finding::{Finding, rule};
use crate::suggest::{self, Hints};
use crate::terminal::quote;
use crate::vhost::Vhost;

const EXCHANGE_ARGUMENTS: &[&str] = &["alternate-exchange", "hash-header", "hash-property", "x-delayed-type"];

const QUEUE_ARGUMENTS: &[&str] = &[
    "x-consumer-timeout",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-delivery-limit",
    "x-expires",
    "x-max-age",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-message-ttl",
    "x-overflow",
    "x-queue-mode",
    "x-queue-type",
    "x-queue-version",
    "x-single-active-consumer",
];

/// Where a queue sends the messages that expire in it or are rejected from it.
pub(super) struct DeadLetters<'a> {
    pub(super) exchange: &'a str,
    /// `None` if each keeps its own routing key.
    pub(super) key: Option<&'a str>,
}

impl<'a> DeadLetters<'a> {
    pub(super) fn of(queue: &'a Queue) -> Option<Self> {
        let argument = |name| match queue.setting(name)?.value {
            leveret::Value::Str(std::borrow::Cow::Borrowed(text)) => Some(text),
            _ => None,
        };
        Some(Self { exchange: argument("dead-letter-exchange")?, key: argument("dead-letter-routing-key") })
    }
}

pub(super) fn inspect(vhost: Vhost<'_>, findings: &mut Vec<Finding>) {
    let mut spelling = Spelling { known: EXCHANGE_ARGUMENTS, meant: AHashMap::new() };
    for exchange in &vhost.topology.exchanges {
        let misnamed = spelling.misnamed("exchange", &exchange.name, &exchange.options.arguments);
        findings.extend(misnamed.into_iter().map(|finding| finding.at_exchange(&exchange.name)));
    }

    let mut spelling = Spelling { known: QUEUE_ARGUMENTS, meant: AHashMap::new() };
    let mut dead_lettering = DeadLettering { vhost, hints: Hints::default(), is_dropped: AHashMap::new() };
    for queue in &vhost.topology.queues {
        let misnamed = spelling.misnamed("queue", &queue.name, &queue.options.arguments);
        let found = misnamed.into_iter().chain(dead_lettering.inspect(queue));
        findings.extend(found.map(|finding| finding.at_queue(&queue.name)));
    }
}

/// A broker ignores an argument it does not know, so a slip in a name is silent.
struct Spelling<'a> {
    known: &'static [&'static str],
    meant: AHashMap<&'a str, Option<&'static str>>,
}

impl<'a> Spelling<'a> {
    fn misnamed(&mut self, kind: &str, owner: &str, arguments: &'a Headers) -> Vec<Finding> {
        let known = self.known;
        let unknown = arguments.iter().map(|(name, _)| &**name).filter(|name| !known.contains(name));
        let misnamed = unknown.filter_map(|name| {
            let meant = (*self.meant.entry(name).or_insert_with(|| suggest::closest(name, known.iter().copied())))?;
            let message = format!("{kind} {} has the argument {}, which RabbitMQ ignores", quote(owner), quote(name));
            let remedy = format!("rename it to {}", quote(meant));
            arguments.get(meant).is_none().then(|| Finding::new(Warning, rule::MISNAMED_ARGUMENT, message, remedy))
        });
        misnamed.collect()
    }
}

struct DeadLettering<'a> {
    vhost: Vhost<'a>,
    hints: Hints,
    /// By exchange and key, which many queues share.
    is_dropped: AHashMap<(&'a str, &'a str), bool>,
}

impl<'a> DeadLettering<'a> {
    fn inspect(&mut self, queue: &'a Queue) -> Option<Finding> {
        let (vhost, DeadLetters { exchange, key }) = (self.vhost, DeadLetters::of(queue)?);
        let subject = || format!("queue {} dead-letters to {}", quote(&queue.name), quote(exchange));
        if vhost.exchange(exchange).is_none() {
            let hint = self.hints.hint(exchange, vhost.exchange_names());
            let remedy = format!("declare it and bind a queue to it, or correct the name{hint}");
            let message = format!("{}, which does not exist, so its dead letters are dropped", subject());
            return Some(Finding::new(Error, rule::MISSING_DEAD_LETTER, message, remedy));
        }

        let key = key?;
        self.is_dropped.entry((exchange, key)).or_insert_with(|| is_dropped(vhost, exchange, key)).then(|| {
            let message = format!("{} with the key {}, which reaches no queue", subject(), quote(key));
            let remedy = match exchange {
                "" => format!("declare a queue named {}, or correct the key", quote(key)),
                _ => format!("bind a queue to {} for {}, or correct the key", quote(exchange), quote(key)),
            };
            Finding::new(Error, rule::UNROUTABLE_DEAD_LETTERS, message, remedy)
        })
    }
}

/// Whether a dead letter with this key is sure to reach no queue, whatever its headers.
fn is_dropped(vhost: Vhost<'_>, exchange: &str, key: &str) -> bool {
    let Ok(hops) = vhost.snapshot.trace(exchange, key, &[]) else { return false };
    hops.iter().all(|hop| {
        let kind = vhost.snapshot.exchange(hop.exchange).map(|exchange| &exchange.options.kind);
        hop.queues.is_empty()
            && !matches!(kind, Some(ExchangeKind::Headers | ExchangeKind::ConsistentHash | ExchangeKind::ModulusHash))
    })
}
