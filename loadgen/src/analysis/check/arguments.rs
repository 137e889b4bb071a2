//! Finds arguments and settings that RabbitMQ accepts and then ignores: misnamed ones, and those that a queue's type
//! or its other settings cancel.

use ahash::AHashMap;
use leveret::{Headers, Queue, QueueId, QueueType};

use super::Severity::Warning;
use super::finding::{Finding, rule};
use super::scope::{Scope, listed};
use crate::routing::follow;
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

pub(super) fn inspect(scope: Scope<'_>, findings: &mut Vec<Finding>) {
    let vhost = scope.vhost;
    findings.extend(without_effect(
        scope,
        |_, queue| follow::has_replaced_overflow(queue),
        "\"reject-publish-dlx\" has no effect on QUEUES: a quorum queue takes it as drop-head, and gives up its oldest \
         message when it is full",
        "set the overflow to reject-publish to refuse new messages, or to drop-head if that is meant",
    ));
    findings.extend(without_effect(
        scope,
        |id, queue| asks_for_at_least_once(queue) && !scope.settings(id).dead_letters_at_least_once,
        "the dead-letter strategy at-least-once has no effect on QUEUES, so a dead letter can be lost on its way",
        "the strategy needs both the overflow reject-publish and a dead-letter exchange: set what is missing",
    ));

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

/// One finding for all the queues that `is_affected`. Their names take the place of `QUEUES` in `problem`.
fn without_effect(
    scope: Scope<'_>,
    is_affected: impl Fn(QueueId, &Queue) -> bool,
    problem: &str,
    remedy: &str,
) -> Option<Finding> {
    let is_quorum = |id| scope.settings(id).queue_type == QueueType::Quorum;
    let names = scope.names(scope.queues().filter(|&(id, it)| is_quorum(id) && is_affected(id, it)).map(|it| it.0));
    names.first()?;
    let message = problem.replace("QUEUES", &listed("quorum queue", &names));
    Some(Finding::new(Warning, rule::SETTING_WITHOUT_EFFECT, message, remedy).at_queues(names).for_any_message())
}

fn asks_for_at_least_once(queue: &Queue) -> bool {
    queue.setting("dead-letter-strategy").is_some_and(|setting| setting.value.as_str() == Some("at-least-once"))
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
