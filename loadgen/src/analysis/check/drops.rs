//! Settings by which a queue lets messages go that were meant to be kept or passed on.

use std::sync::Arc;
use std::time::Duration;

use ahash::AHashSet;

use leveret::{DeathReason, Destination, Queue, QueueId, QueueType, Value};

use super::Severity::{Error, Note, Warning};
use super::finding::{Finding, rule};
use super::names;
use super::scope::{Scope, grouped, listed, policy_behind};
use crate::routing::describe;
use crate::support::terminal::quote;

/// `unpublished` are the queues that no binding brings publishes to. `findings` are those so far.
pub(super) fn inspect(scope: Scope<'_>, unpublished: &AHashSet<QueueId>, findings: &mut Vec<Finding>) {
    // These may lack a dead-letter exchange for a reason that has its own finding.
    let explains = |finding: &&Finding| match finding.rule {
        rule::MISNAMED_ARGUMENT => true,
        rule::POLICY_HIDDEN | rule::POLICY_TIE => !finding.deaths.is_empty(),
        _ => false,
    };
    let explained: AHashSet<_> = findings.iter().filter(explains).flat_map(|finding| finding.queues.clone()).collect();
    let without_dead_letters: Vec<_> = (scope.queues())
        .filter(|&(id, _)| scope.settings(id).dead_letter_exchange.is_none() && !unpublished.contains(&id))
        .filter(|(_, queue)| !explained.contains(&queue.name))
        .map(|(id, _)| id)
        .collect();
    findings.extend(delivery_limits(scope, &without_dead_letters));
    let unconnected = unconnected_queues(scope, &without_dead_letters);
    let unused = unused_exchanges(scope, &without_dead_letters);
    let unused_exchange = unused.as_ref().and_then(|finding| finding.exchange.clone());
    findings.extend(unused);
    findings.extend(unconnected.into_iter().filter(|finding| finding.exchange != unused_exchange));
    findings.extend(only_queue_without(scope, &without_dead_letters));
    findings.extend(expiring_first(scope, unpublished));
}

fn delivery_limits(scope: Scope<'_>, queues: &[QueueId]) -> Option<Finding> {
    let is_limited = |&id: &QueueId| {
        let settings = scope.settings(id);
        settings.queue_type == QueueType::Quorum && settings.delivery_limit.is_some()
    };
    let limited: Vec<_> = queues.iter().copied().filter(is_limited).collect();
    let first = scope.queue(*limited.first()?);
    let (setting, names) = (first.setting("delivery-limit")?, scope.names(limited));
    let message = format!(
        "with no dead-letter exchange on {}, a message that keeps being put back is dropped: \
         the delivery limit{} is {} ({})",
        listed("quorum queue", &names),
        if names.len() > 1 { " of the first" } else { "" },
        describe::json(&setting.value),
        describe::origin(setting.origin),
    );
    let remedy = "to keep such messages, set a dead-letter exchange that has a queue bound to it";
    Some(
        Finding::new(Note, rule::DELIVERY_LIMIT_DROPS, message, remedy)
            .at_queues(names)
            .upon(DeathReason::DeliveryLimit),
    )
}

/// A dead-letter exchange was set up and never connected, while messages expire without one. Only names tell it from
/// any other exchange.
fn unused_exchanges(scope: Scope<'_>, queues: &[QueueId]) -> Option<Finding> {
    let expires = |&id: &QueueId| scope.settings(id).message_ttl.is_some() && !names::is_for_failures(scope.name(id));
    let expiring = scope.names(queues.iter().copied().filter(expires));
    expiring.first()?;
    let (topology, snapshot) = (scope.vhost.topology, scope.vhost.snapshot);
    let mut used = AHashSet::new();
    for (id, _) in snapshot.queues() {
        used.extend(scope.settings(id).dead_letter_exchange.as_deref());
    }
    // A misspelt name has its own finding, and this exchange may be what it meant.
    if used.iter().any(|name| snapshot.exchange_id(name).is_none()) {
        return None;
    }
    used.extend(snapshot.exchanges().filter_map(|(_, exchange)| exchange.alternate()));
    used.extend(scope.policies.iter().filter_map(|policy| policy.definition.get("dead-letter-exchange")?.as_str()));
    let (mut bound, mut bound_for_work) = (AHashSet::new(), AHashSet::new());
    for binding in &topology.bindings {
        bound.insert(&binding.source);
        if !bound_for_work.contains(&binding.source) && !names::is_for_dead_letters(binding.destination.name()) {
            bound_for_work.insert(&binding.source);
        }
        if let Destination::Exchange(name) = &binding.destination {
            used.insert(name);
        }
    }

    let is_unused = |name: &&Arc<str>| {
        bound.contains(name)
            && !used.contains(&***name)
            && (names::is_for_dead_letters(name) || !bound_for_work.contains(name))
            && !scope.ignore.matches(name)
    };
    let unused: Vec<_> = topology.exchanges.iter().map(|exchange| &exchange.name).filter(is_unused).collect();
    let first = *unused.first()?;
    let (exchanges, queues) = (listed("exchange", &unused), listed("queue", &expiring));
    let message = format!("no queue dead-letters to {exchanges}, while what expires in {queues} is dropped");
    let remedy = format!(
        "give {queues} the dead-letter exchange {}, with a dead-letter routing key that is bound there",
        quote(first)
    );
    let finding = Finding::new(Warning, rule::UNUSED_DEAD_LETTER, message, remedy);
    Some(finding.at_exchange(first).at_queues(expiring).upon(DeathReason::Expired))
}

/// Finds each of `queues` for which a retry exchange or a dead-letter queue was declared, and nothing leads into that.
/// Only a name such as `mailer-retry` or `mailer.dlq` shows whose it is.
fn unconnected_queues(scope: Scope<'_>, queues: &[QueueId]) -> Vec<Finding> {
    let (topology, snapshot) = (scope.vhost.topology, scope.vhost.snapshot);
    let mut unconnected: AHashSet<&str> = queues.iter().map(|&queue| &**scope.name(queue)).collect();
    let mut fed: AHashSet<&str> = snapshot.exchanges().filter_map(|(_, exchange)| exchange.alternate()).collect();
    fed.extend(topology.bindings.iter().filter_map(|binding| match &binding.destination {
        Destination::Exchange(name) => Some(&**name),
        Destination::Queue(_) => None,
    }));
    fed.extend(snapshot.queues().filter_map(|(id, _)| scope.settings(id).dead_letter_exchange.as_deref()));

    let cases = topology.bindings.iter().filter(|binding| !scope.ignore.touches(binding)).filter_map(|binding| {
        let (exchange, destination) = (&binding.source, binding.destination.name());
        let of_exchange = names::owner(exchange).filter(|_| !fed.contains(&**exchange));
        let keeps_dead_letters = || names::is_for_dead_letters(exchange) && names::is_for_dead_letters(destination);
        let queue =
            of_exchange.into_iter().chain(names::owner(destination)).find(|queue| unconnected.contains(queue))?;
        (of_exchange == Some(queue) || keeps_dead_letters()).then(|| (exchange, unconnected.take(queue)))
    });
    let findings = grouped(cases, |&(exchange, _)| exchange).into_iter().map(|(exchange, cases)| {
        let names: Vec<Arc<str>> = cases.iter().filter_map(|&(_, queue)| queue.map(Arc::from)).collect();
        let (queues, name) = (listed("queue", &names), quote(exchange));
        let message = format!(
            "nothing leads from {queues} into exchange {name}: with no dead-letter exchange, what consumers reject is \
             dropped"
        );
        let remedy =
            format!("give {queues} the dead-letter exchange {name}, unless consumers publish their failures there");
        let finding = Finding::new(Warning, rule::UNUSED_DEAD_LETTER, message, remedy).at_exchange(exchange);
        finding.at_queues(names).upon(DeathReason::Rejected)
    });
    findings.collect()
}

/// Finds the one working queue that was left out, where all the others share a dead-letter exchange, as in Wolverine.
fn only_queue_without(scope: Scope<'_>, queues: &[QueueId]) -> Option<Finding> {
    let mut working = queues.iter().filter(|&&queue| !names::is_for_failures(scope.name(queue)));
    let (Some(&queue), None) = (working.next(), working.next()) else { return None };
    let exchanges: Vec<_> =
        scope.queues().filter_map(|(id, _)| scope.settings(id).dead_letter_exchange.as_ref()).collect();
    let [shared, _, ..] = exchanges[..] else { return None };
    if exchanges.iter().any(|&other| other != shared) || !names::is_for_dead_letters(shared) {
        return None;
    }
    let name = scope.name(queue);
    let message = format!(
        "queue {} drops what its consumers reject, while the others dead-letter to {}",
        quote(name),
        quote(shared)
    );
    let remedy = format!("to keep such messages, give {} that dead-letter exchange too", quote(name));
    Some(Finding::new(Note, rule::NO_DEAD_LETTER, message, remedy).at_queue(name).upon(DeathReason::Rejected))
}

/// How long a queue may go without a consumer before it is deleted. Publishing to it does not count as use.
pub(super) fn lease(queue: &Queue) -> Option<Duration> {
    let Value::Int(milliseconds) = queue.setting("expires")?.value else { return None };
    Some(Duration::from_millis(milliseconds.try_into().ok()?))
}

fn expiring_first(scope: Scope<'_>, unpublished: &AHashSet<QueueId>) -> Vec<Finding> {
    let early = scope.queues().filter_map(|(id, queue)| {
        let settings = scope.settings(id);
        let (ttl, lease) = (settings.dead_letter_exchange.as_ref().and(settings.message_ttl)?, lease(queue)?);
        (lease <= ttl).then_some((id, ttl, lease))
    });
    let causes = grouped(early, |&(id, ..)| policy_behind(scope.queue(id), "expires").map(describe::policy).ok_or(id));
    let findings = causes.into_iter().map(|(policy, cases)| {
        let ((_, ttl, lease), names) = (cases[0], scope.names(cases.iter().map(|case| case.0)));
        let queues = listed("queue", &names);
        let message = format!(
            "with no consumer, RabbitMQ deletes {queues} after {}, messages and all, though they are due only after {}",
            describe::duration(lease),
            describe::duration(ttl),
        );
        let remedy = match policy {
            Ok(policy) => format!("take \"expires\" out of {policy}, or keep that off {queues}"),
            Err(_) => {
                "remove \"x-expires\", or make it longer than the TTL and declare the queue before each use".into()
            }
        };
        let severity = if cases.iter().any(|case| unpublished.contains(&case.0)) { Error } else { Warning };
        Finding::new(severity, rule::QUEUE_EXPIRES_FIRST, message, remedy).at_queues(names).upon(DeathReason::Expired)
    });
    findings.collect()
}
