//! Finds dead letters that go to queues which did not fail on them.
//!
//! The *siblings* of a queue are the other queues that get the same messages. A retry is sound if it returns to its own
//! queue alone. If it returns through the exchange that the message was published to, each sibling processes the
//! message again. Traces with the same dead-letter exchange and key make one finding, of the worst [`Kind`] among them.

use ahash::AHashSet;
use leveret::{DeathReason, QueueId, Scratch};

use super::collector::TraceSet;
use super::trace::{Loops, Trace, holds_retries, straight_to};
use crate::analysis::check::Severity::{Error, Warning};
use crate::analysis::check::finding::{Finding, rule};
use crate::analysis::check::names;
use crate::analysis::check::scope::{Scope, grouped, listed};
use crate::routing::follow::Letter;
use crate::routing::{Publish, describe};
use crate::support::terminal::quote;

/// How a dead letter reaches a sibling, from the worst to the mildest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// A retry comes back to its own queue, and to others.
    Spreads,
    /// A retry comes back to another queue instead: one that already had the message, or the owner of the delay queue.
    Strays,
    /// A dead letter passes an exchange that the original publish also passed, and reaches the same queues again.
    Repeats,
}

struct Case<'p, 'a> {
    kind: Kind,
    trace: &'p Trace<'a>,
    /// The queue that failed on the message.
    failing_queue: QueueId,
    siblings: Vec<QueueId>,
}

/// Adds the findings about siblings. `circular` holds the queues that are on a cycle which has already been reported.
pub(super) fn inspect<'a>(
    scope: Scope<'a>,
    traced: &TraceSet<'a>,
    circular: &AHashSet<QueueId>,
    findings: &mut Vec<Finding>,
) {
    let traces = traced.traces.iter().chain(&traced.unlikely);
    let traces = traces.filter(|it| it.deaths.len() > 1 || !circular.contains(&it.origin()));
    let cases = traces.filter_map(|trace| case(scope, &traced.loops, trace));

    let feeders = traced.feeders();
    for mut cases in grouped(cases, |case| (case.trace.route, case.trace.has_waited())).into_values() {
        cases.sort_by_key(|case| case.kind);
        let cases = &cases[..cases.partition_point(|case| case.kind == cases[0].kind)];
        let is_shared = feeders.get(&cases[0].trace.last().0).is_some_and(|feeders| feeders.len() > 1);
        findings.push(finding(scope, traced, cases, is_shared));
    }
    findings.extend(published_retries(scope, traced, circular));
}

/// Finds the delay queues that consumers publish their retries to, and that send a retry back to several queues.
fn published_retries(scope: Scope<'_>, traced: &TraceSet<'_>, circular: &AHashSet<QueueId>) -> Vec<Finding> {
    let is_published_retry = |trace: &&Trace<'_>| {
        let queue = trace.origin();
        trace.deaths.len() == 1
            && trace.is_likely
            && holds_retries(scope, queue, &trace.message.exchange)
            && !traced.loops.is_delay_queue(queue)
            && !circular.contains(&queue)
    };
    let is_working = |&queue: &QueueId| !scope.is_ignored(queue) && !names::is_for_later(scope.name(queue));
    let cases = traced.traces.iter().filter(is_published_retry).filter_map(|trace| {
        let receivers = scope.names(trace.queues.iter().copied().filter(is_working));
        (receivers.len() > 1).then_some((trace, receivers))
    });
    let findings = grouped(cases, |(trace, _)| trace.route).into_values().map(|cases| {
        let (trace, receivers) = &cases[0];
        let delay_queues = scope.names(cases.iter().map(|(trace, _)| trace.origin()));
        let message = format!(
            "a retry that a consumer publishes to {} comes back to {}, whichever of them failed: it is dead-lettered \
             to {} with the key {}",
            listed("queue", &delay_queues),
            listed("queue", receivers),
            describe::exchange(trace.route.exchange),
            quote(&trace.key),
        );
        let remedy = "publish each retry with the name of its queue as the key, and give the delay queue the \
                      dead-letter exchange \"\"";
        let finding = Finding::new(Warning, rule::RETRY_REACHES_SIBLINGS, message, remedy);
        let mut finding = trace.show(finding.at_queues([delay_queues, receivers.clone()].concat()), scope);
        finding.deaths[0].reason = DeathReason::Expired;
        finding
    });
    findings.collect()
}

fn case<'p, 'a>(scope: Scope<'_>, loops: &Loops, trace: &'p Trace<'a>) -> Option<Case<'p, 'a>> {
    let others = |queues: &[QueueId]| -> Vec<_> {
        queues.iter().copied().filter(|&queue| !trace.died_in(queue) && !scope.is_ignored(queue)).collect()
    };
    let (origin, last) = (trace.origin(), trace.last().0);
    let (kind, failing_queue, siblings) = match trace.retried_in() {
        Some(queue) => (Kind::Spreads, queue, others(&trace.queues)),
        // A message that was published straight to the delay queue of a retry loop is not a retry.
        None if loops.is_delay_queue(origin) => return None,
        None if trace.has_waited() && trace.repeats == trace.queues => (Kind::Strays, origin, others(&trace.queues)),
        None if !trace.repeats.is_empty() => (Kind::Repeats, origin, others(&trace.repeats)),
        None if trace.is_likely && trace.has_waited() && trace.cut.is_empty() => {
            let mut owners = others(&trace.queues);
            owners.retain(|&queue| loops.returns(last, queue));
            (Kind::Strays, origin, owners)
        }
        None => return None,
    };
    (!siblings.is_empty() && !scope.is_ignored(failing_queue)).then_some(Case { kind, trace, failing_queue, siblings })
}

/// Makes one finding of `cases`, with the first case as its example. `is_shared` is true if several queues dead-letter
/// into the queue that this example has just left.
fn finding(scope: Scope<'_>, traced: &TraceSet<'_>, cases: &[Case<'_, '_>], is_shared: bool) -> Finding {
    let Case { kind, trace, failing_queue, .. } = cases[0];
    let failing_queues = scope.names(cases.iter().map(|case| case.failing_queue));
    let senders = scope.names(cases.iter().map(|case| case.trace.last().0));
    let all_siblings = || cases.iter().flat_map(|case| case.siblings.iter().copied());
    let mut siblings = scope.names(all_siblings());
    siblings.sort_unstable();

    let (whose, others, last) =
        (listed("queue", &failing_queues), listed("queue", &siblings), quote(scope.name(trace.last().0)));
    let sent = format!(
        "{last} dead-letters it to {} with the key {}",
        describe::exchange(trace.route.exchange),
        quote(&trace.key)
    );
    let message = match kind {
        Kind::Spreads => format!("each retry of {whose} gives {others} another copy: {sent}"),
        Kind::Strays => format!("a retry of {whose} comes back to {others} instead: {sent}"),
        Kind::Repeats => format!("a dead letter of {whose} gives {others} a second copy of the message: {sent}"),
    };
    let meant: Vec<_> = trace.queues.iter().filter(|queue| trace.repeats.binary_search(queue).is_err()).collect();
    let mut remedy = match (kind, &meant[..]) {
        (Kind::Repeats, &[&queue]) if !trace.died_in(queue) && senders.len() == 1 => {
            format!("give {last} {}", straight_to(scope.name(queue)))
        }
        _ if kind == Kind::Repeats || !trace.has_waited() => {
            format!("give {} a dead-letter exchange that only dead letters go through", listed("queue", &senders))
        }
        _ if failing_queues.len() == 1 && !is_shared => return_by_name(scope, trace, failing_queue),
        _ => format!(
            "give {}{whose} a delay queue of its own, and let the two dead-letter to each other by name, \
             through the exchange \"\"",
            if failing_queues.len() > 1 { "each of " } else { "" },
        ),
    };
    let entrance = scope.vhost.exchange(&trace.message.exchange).filter(|exchange| !exchange.is_predeclared());
    if let Some(entrance) = entrance
        && cases.iter().all(|case| !case.trace.is_likely)
    {
        remedy += &format!("; or, if nobody publishes to {}, make it internal", quote(&entrance.name));
    }
    // A queue that gets nothing but dead letters may be there to log the retries.
    let harms = kind == Kind::Spreads && all_siblings().any(|queue| !traced.unpublished.contains(&queue));
    let finding = Finding::new(if harms { Error } else { Warning }, rule::RETRY_REACHES_SIBLINGS, message, remedy);
    let affected = scope.names(cases.iter().map(|case| case.failing_queue).chain(all_siblings()));
    trace.show(finding.at_queues(affected), scope)
}

/// The remedy that sends retries back to `queue` through the default exchange. A retry then has the queue's name as its
/// key. If that key would not reach the delay queue after the next failure, the remedy also changes where `queue`
/// dead-letters to.
pub(super) fn return_by_name(scope: Scope<'_>, trace: &Trace<'_>, queue: QueueId) -> String {
    let name = scope.name(queue);
    let remedy = format!("give {} {}", quote(scope.name(trace.last().0)), straight_to(name));
    let Some(next) = trace.deaths.windows(2).rfind(|pair| pair[0].0 == queue).map(|pair| pair[1].0) else {
        return remedy;
    };
    let returned = Letter::published(&Publish::new("", &**name).headers(trace.message.headers.clone()));
    match returned.die(scope.vhost.snapshot, queue, DeathReason::Rejected, &mut Scratch::new()) {
        Ok(letter) if letter.queues.contains(&next) => remedy,
        _ => format!("{remedy}, and {} {}", quote(name), straight_to(scope.name(next))),
    }
}
