//! Finds the cycles that RabbitMQ cuts.
//!
//! RabbitMQ drops a dead letter that comes back to a queue which it has left, unless a consumer rejected it somewhere
//! in that cycle. The router reports each such drop in a trace. This module leaves out the drops that are intended,
//! and makes one finding of each cycle.

use std::collections::BTreeSet;

use ahash::AHashSet;
use leveret::policy::Origin;
use leveret::{DeathReason, QueueId};

use super::collector::TraceSet;
use super::trace::{Route, Trace};
use crate::analysis::check::Severity::{Error, Note, Warning};
use crate::analysis::check::finding::{Finding, rule};
use crate::analysis::check::scope::{Scope, grouped, listed, policy_behind};
use crate::routing::describe;
use crate::support::terminal::{counted, quote};

struct Cycle<'p, 'a> {
    trace: &'p Trace<'a>,
    /// The deaths in the cycle, starting with the queue that the message is kept out of.
    deaths: &'p [(QueueId, DeathReason)],
}

/// Returns the queues that are on a cycle.
pub(super) fn inspect(scope: Scope<'_>, traced: &TraceSet<'_>, findings: &mut Vec<Finding>) -> AHashSet<QueueId> {
    let cycles = traced.traces.iter().filter_map(|trace| {
        let start = trace.deaths.iter().rposition(|(queue, _)| trace.cut.contains(queue))?;
        Some(Cycle { trace, deaths: &trace.deaths[start..] }).filter(|cycle| !cycle.is_side_effect())
    });
    let (endings, cycles): (Vec<_>, Vec<_>) = cycles.partition(|cycle| cycle.ends_retries(scope));
    findings.extend(default_limit_note(scope, &endings));
    // Each cycle is found once from each of its queues. Grouping by the unordered set of routes merges those into one
    // finding.
    let causes = grouped(cycles, |cycle| BTreeSet::from_iter(cycle.deaths.iter().map(|it| Route::of(scope, it.0))));
    findings.extend(causes.values().map(|cycles| finding(scope, cycles)));
    causes.values().flatten().flat_map(|cycle| cycle.deaths).map(|death| death.0).collect()
}

impl Cycle<'_, '_> {
    /// Whether the drop is the intended end of a message's retries. A delivery limit in a retry loop is there to stop a
    /// message that crashes every consumer. The exception is a limit that somebody set on a queue that dead-letters
    /// straight to itself, because that limit only destroys messages.
    fn ends_retries(&self, scope: Scope<'_>) -> bool {
        match *self.deaths {
            [(queue, DeathReason::DeliveryLimit)] => {
                scope.queue(queue).setting("delivery-limit").is_some_and(|limit| limit.origin == Origin::Default)
            }
            _ => self.deaths.iter().any(|&(_, reason)| reason == DeathReason::DeliveryLimit),
        }
    }

    /// Whether the cycle is only a symptom of a worse mistake: the queue dead-letters to an exchange that feeds both
    /// the queue itself and other queues. `siblings` reports that mistake.
    fn is_side_effect(&self) -> bool {
        matches!(self.deaths, [(_, reason)] if *reason != DeathReason::Expired) && !self.trace.repeats.is_empty()
    }

    fn overflows(&self) -> Option<QueueId> {
        self.deaths.iter().find(|(_, reason)| *reason == DeathReason::MaxLength).map(|&(queue, _)| queue)
    }

    fn doubles(&self) -> bool {
        self.deaths.len() == 1 && !self.trace.repeats.is_empty()
    }

    fn is_certain_loss(&self) -> bool {
        self.trace.queues.is_empty() && (self.deaths.len() == 1 || self.overflows().is_none())
    }
}

/// Notes the queues that dead-letter only to themselves under the default delivery limit. It is no warning, because
/// such a queue would drop the same messages if it had no dead-letter exchange.
fn default_limit_note(scope: Scope<'_>, endings: &[Cycle<'_, '_>]) -> Option<Finding> {
    let drops = Vec::from_iter(endings.iter().filter(|cycle| cycle.deaths.len() == 1 && cycle.is_certain_loss()));
    let first = drops.first()?;
    let limit = scope.settings(first.deaths[0].0).delivery_limit?;
    let names = scope.names(drops.iter().map(|cycle| cycle.deaths[0].0));
    let message = format!(
        "the dead letters of {} come straight back to the same queue, so RabbitMQ drops a message that passes the \
         default delivery limit of {limit}",
        listed("quorum queue", &names),
    );
    let remedy = "to keep such messages, dead-letter them to another queue, or set the delivery limit to -1";
    Some(first.trace.show(Finding::new(Note, rule::DELIVERY_LIMIT_DROPS, message, remedy).at_queues(names), scope))
}

fn finding(scope: Scope<'_>, cycles: &[Cycle<'_, '_>]) -> Finding {
    let cycle = cycles.iter().min_by_key(|it| (!it.doubles(), !it.is_certain_loss())).expect("a cause has a case");
    let names = scope.names([cycle].into_iter().chain(cycles).flat_map(|cycle| cycle.deaths).map(|death| death.0));
    let (first, last) = (scope.queue(cycle.deaths[0].0), scope.queue(cycle.trace.last().0));
    let (queues, others) = (listed("queue", &names), names.len() > cycle.deaths.len());

    let round = cycle.deaths.iter().map(|&(queue, reason)| describe::death(scope.name(queue), reason) + ", ");
    let mut message = format!(
        "RabbitMQ drops the dead letters of {queues} on their way round, as the cycle has no rejection in it: \
         {}and back to {}",
        round.collect::<String>(),
        quote(&first.name),
    );
    if let [(queue, DeathReason::DeliveryLimit)] = *cycle.deaths
        && let Some(limit) = scope.settings(queue).delivery_limit
    {
        let looks = counted(limit as usize + 1, "time");
        message += &format!("; looking at a message and putting it back {looks} destroys it");
    }
    if cycle.doubles() {
        let siblings = scope.names(cycle.trace.repeats.iter().copied());
        message += &format!("; it also gives {} a second copy", listed("queue", &siblings));
    }

    let (subject, exit) = (
        if others { format!("each of {queues}") } else { quote(&last.name).to_string() },
        "the dead-letter exchange \"\" and, as its dead-letter routing key, the name of a queue outside the cycle",
    );
    let remedy = match (cycle.deaths.len(), cycle.overflows(), policy_behind(first, "dead-letter-exchange")) {
        (1, _, Some(policy)) => format!("keep {} off {queues}, with a narrower pattern", describe::policy(policy)),
        (1, ..) => format!("give {subject} {exit}"),
        (_, Some(full), _) => {
            format!("set the overflow of {} to reject-publish, or give {subject} {exit}", quote(scope.name(full)))
        }
        _ => format!("take the TTL off the queue that has consumers, or give {subject} {exit}"),
    };
    let finding = Finding::new(
        if cycle.doubles() || cycle.is_certain_loss() { Error } else { Warning },
        rule::DEAD_LETTER_CYCLE,
        message,
        remedy,
    );
    let policy = policy_behind(first, "dead-letter-exchange").filter(|_| cycle.deaths.len() == 1);
    cycle.trace.show(finding.at_queues(names).at_policy(policy), scope)
}
