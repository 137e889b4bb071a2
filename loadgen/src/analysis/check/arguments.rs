//! Misnamed arguments of exchanges and queues.

use ahash::AHashMap;
use leveret::Headers;

use super::Severity::Warning;
use super::finding::{Finding, rule};
use crate::routing::vhost::Vhost;
use crate::support::suggest;
use crate::support::terminal::quote;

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

pub(super) fn inspect(vhost: Vhost<'_>, findings: &mut Vec<Finding>) {
    let mut spelling = Spelling { known: EXCHANGE_ARGUMENTS, meant: AHashMap::new() };
    for exchange in &vhost.topology.exchanges {
        let misnamed = spelling.misnamed("exchange", &exchange.name, &exchange.options.arguments);
        findings.extend(misnamed.into_iter().map(|finding| finding.at_exchange(&exchange.name)));
    }

    let mut spelling = Spelling { known: QUEUE_ARGUMENTS, meant: AHashMap::new() };
    for queue in &vhost.topology.queues {
        let misnamed = spelling.misnamed("queue", &queue.name, &queue.options.arguments);
        findings.extend(misnamed.into_iter().map(|finding| finding.at_queue(&queue.name)));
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
