//! Finds dead letters that expire in the queue that should keep them.
//!
//! A long TTL that was set for a dead-letter queue is a retention period, and no mistake. Two kinds of TTL are
//! mistakes: one that comes from a policy which was written for the working queues, and one that is too short for
//! anybody to look at the messages.

use std::time::Duration;

use ahash::AHashSet;
use leveret::policy::Origin;
use leveret::{DeathReason, QueueId};

use super::collector::TraceSet;
use super::trace::Trace;
use crate::analysis::check::Severity::Warning;
use crate::analysis::check::drops::lease;
use crate::analysis::check::finding::{Death, Finding, rule};
use crate::analysis::check::names;
use crate::analysis::check::scope::{Scope, grouped, listed, policy_behind};
use crate::routing::describe;

/// Somebody who is alerted to a failure needs about this long to get to the dead letter.
const SHORTEST_RETENTION: Duration = Duration::from_secs(60 * 60);

struct Case<'p, 'a> {
    trace: &'p Trace<'a>,
    queue: QueueId,
    /// `message-ttl`, or `expires`, which deletes the whole queue.
    setting: &'static str,
    after: Duration,
    /// The policy behind the setting, in words.
    policy: Option<String>,
}

pub(super) fn inspect(scope: Scope<'_>, traced: &TraceSet<'_>, findings: &mut Vec<Finding>) {
    let mut dead_letter_queues = AHashSet::new();
    let mut cases = Vec::new();
    for trace in &traced.traces {
        for &queue in &trace.queues {
            if !dead_letter_queues.contains(&queue) && keeps_failures(scope, traced, trace, queue) {
                dead_letter_queues.insert(queue);
                let limits =
                    [("message-ttl", scope.settings(queue).message_ttl), ("expires", lease(scope.queue(queue)))];
                cases.extend(limits.into_iter().filter_map(|(setting, after)| {
                    let policy = policy_behind(scope.queue(queue), setting).map(describe::policy);
                    Some(Case { trace, queue, setting, after: after?, policy })
                }));
            }
        }
    }
    if cases.is_empty() {
        return;
    }

    let is_working = |queue: &QueueId| !traced.loops.is_delay_queue(*queue);
    let working = traced.traces.iter().map(Trace::origin).filter(is_working);
    let catch_alls: AHashSet<_> =
        working.flat_map(|queue| scope.queue(queue).policies()).map(|(it, _)| describe::policy(it)).collect();
    cases.retain(|case| {
        case.after < SHORTEST_RETENTION || case.policy.as_ref().is_some_and(|it| catch_alls.contains(it))
    });
    let causes = grouped(cases, |case| case.policy.clone().ok_or(case.queue));
    findings.extend(causes.values().map(|cases| finding(scope, cases)));
}

/// Whether `queue` is where failures end, and not where delayed messages are consumed.
fn keeps_failures(scope: Scope<'_>, traced: &TraceSet<'_>, trace: &Trace<'_>, queue: QueueId) -> bool {
    let is_delay = || {
        let ttl = scope.queue(trace.last().0).setting("message-ttl");
        let shares = |policy| policy_behind(scope.queue(queue), "message-ttl") == Some(policy);
        // A queue that is bound with specific keys is taken for a working queue, even if it has a TTL.
        (trace.is_any_key || traced.unpublished.contains(&trace.last().0))
            && ttl.is_some_and(|ttl| !matches!(ttl.origin, Origin::Policy(policy) if shares(policy)))
    };
    scope.settings(queue).dead_letter_exchange.is_none()
        && !scope.is_ignored(queue)
        && (names::is_for_later(scope.name(queue)) || (traced.unpublished.contains(&queue) && !is_delay()))
}

fn finding(scope: Scope<'_>, cases: &[Case<'_, '_>]) -> Finding {
    let Case { trace, queue, setting, after, policy } = &cases[0];
    let names = scope.names(cases.iter().map(|case| case.queue));
    let queues = listed("queue", &names);
    let fate =
        if *setting == "expires" { "are deleted with it when it has had no consumer for" } else { "expire after" };
    let origin = policy.as_deref().unwrap_or("its own arguments");
    let message =
        format!("the dead letters in {queues} {fate} {}, by {origin}, and are lost", describe::duration(*after));
    let remedy = match policy {
        Some(policy) => format!("keep {policy} off {queues}, with a narrower pattern"),
        None if *setting == "expires" => "remove \"x-expires\"".into(),
        None => "remove \"x-message-ttl\" or, if this is a delay before a retry, add a dead-letter exchange".into(),
    };
    let mut finding =
        trace.show(Finding::new(Warning, rule::DEAD_LETTERS_EXPIRE, message, remedy).at_queues(names), scope);
    finding.deaths.push(Death { queue: scope.name(*queue).clone(), reason: DeathReason::Expired });
    finding
}
