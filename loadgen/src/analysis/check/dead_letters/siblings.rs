//! Dead letters that go to queues which did not fail on them. A retry that returns to its own queue alone is sound.

use ahash::AHashSet;
use leveret::{DeathReason, QueueId, Scratch};

use super::passage::{Loops, Passage, straight_to};
use super::survey::Survey;
use crate::analysis::check::Severity::{Error, Warning};
use crate::analysis::check::finding::{Finding, rule};
use crate::analysis::check::scope::{Scope, grouped, listed};
use crate::routing::follow::Letter;
use crate::routing::{Publish, describe};
use crate::support::terminal::quote;

/// The worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// A retry comes back to its own queue, and to others.
    Spreads,
    /// It comes back to another queue instead: one that had it already, or the owner of the delay queue.
    Strays,
    /// A dead letter goes through an exchange that its publish did, and to the same queues.
    Repeats,
}

struct Case<'p, 'a> {
    kind: Kind,
    passage: &'p Passage<'a>,
    /// The queue that failed on the message.
    culprit: QueueId,
    siblings: Vec<QueueId>,
}

/// `circular` are the queues that have been reported as cycles.
pub(super) fn inspect<'a>(
    scope: Scope<'a>,
    survey: &Survey<'a>,
    circular: &AHashSet<QueueId>,
    findings: &mut Vec<Finding>,
) {
    let passages = survey.passages.iter().chain(&survey.far_fetched);
    let passages = passages.filter(|it| it.deaths.len() > 1 || !circular.contains(&it.origin()));
    let cases = passages.filter_map(|passage| case(scope, &survey.loops, passage));

    let feeders = survey.feeders();
    for mut cases in grouped(cases, |case| (case.passage.route, case.passage.has_waited())).into_values() {
        cases.sort_by_key(|case| case.kind);
        let cases = &cases[..cases.partition_point(|case| case.kind == cases[0].kind)];
        let is_shared = feeders.get(&cases[0].passage.last().0).is_some_and(|feeders| feeders.len() > 1);
        findings.push(finding(scope, survey, cases, is_shared));
    }
}

fn case<'p, 'a>(scope: Scope<'_>, loops: &Loops, passage: &'p Passage<'a>) -> Option<Case<'p, 'a>> {
    let others = |queues: &[QueueId]| -> Vec<_> {
        queues.iter().copied().filter(|&queue| !passage.died_in(queue) && !scope.is_ignored(queue)).collect()
    };
    let (origin, last) = (passage.origin(), passage.last().0);
    let (kind, culprit, siblings) = match passage.retried_in() {
        Some(queue) => (Kind::Spreads, queue, others(&passage.queues)),
        // That a message could be published straight into a retry loop says nothing about the loop.
        None if loops.is_delay_queue(origin) => return None,
        None if passage.has_waited() && passage.repeats == passage.queues => {
            (Kind::Strays, origin, others(&passage.queues))
        }
        None if !passage.repeats.is_empty() => (Kind::Repeats, origin, others(&passage.repeats)),
        None if passage.is_likely && passage.has_waited() && passage.cut.is_empty() => {
            let mut owners = others(&passage.queues);
            owners.retain(|&queue| loops.returns(last, queue));
            (Kind::Strays, origin, owners)
        }
        None => return None,
    };
    (!siblings.is_empty() && !scope.is_ignored(culprit)).then_some(Case { kind, passage, culprit, siblings })
}

/// `is_shared` tells that several queues dead-letter into the last queue of the first case.
fn finding(scope: Scope<'_>, survey: &Survey<'_>, cases: &[Case<'_, '_>], is_shared: bool) -> Finding {
    let Case { kind, passage, culprit, .. } = cases[0];
    let culprits = scope.names(cases.iter().map(|case| case.culprit));
    let senders = scope.names(cases.iter().map(|case| case.passage.last().0));
    let all_siblings = || cases.iter().flat_map(|case| case.siblings.iter().copied());
    let mut siblings = scope.names(all_siblings());
    siblings.sort_unstable();

    let (whose, others, last) =
        (listed("queue", &culprits), listed("queue", &siblings), quote(scope.name(passage.last().0)));
    let sent = format!(
        "{last} dead-letters it to {} with the key {}",
        describe::exchange(passage.route.exchange),
        quote(&passage.key)
    );
    let message = match kind {
        Kind::Spreads => format!("each retry of {whose} gives {others} another copy: {sent}"),
        Kind::Strays => format!("a retry of {whose} comes back to {others} instead: {sent}"),
        Kind::Repeats => format!("a dead letter of {whose} gives {others} a second copy of the message: {sent}"),
    };
    let meant: Vec<_> = passage.queues.iter().filter(|queue| passage.repeats.binary_search(queue).is_err()).collect();
    let mut remedy = match (kind, &meant[..]) {
        (Kind::Repeats, &[&queue]) if !passage.died_in(queue) && senders.len() == 1 => {
            format!("give {last} {}", straight_to(scope.name(queue)))
        }
        _ if kind == Kind::Repeats || !passage.has_waited() => {
            format!("give {} a dead-letter exchange that only dead letters go through", listed("queue", &senders))
        }
        _ if culprits.len() == 1 && !is_shared => return_by_name(scope, passage, culprit),
        _ => format!(
            "give {}{whose} a delay queue of its own, and let the two dead-letter to each other by name, \
             through the exchange \"\"",
            if culprits.len() > 1 { "each of " } else { "" },
        ),
    };
    let entrance = scope.vhost.exchange(&passage.message.exchange).filter(|exchange| !exchange.is_predeclared());
    if let Some(entrance) = entrance
        && cases.iter().all(|case| !case.passage.is_likely)
    {
        remedy += &format!("; or, if nobody publishes to {}, make it internal", quote(&entrance.name));
    }
    // A queue that gets nothing but dead letters may be there to log the retries.
    let harms = kind == Kind::Spreads && all_siblings().any(|queue| !survey.unpublished.contains(&queue));
    let finding = Finding::new(if harms { Error } else { Warning }, rule::RETRY_REACHES_SIBLINGS, message, remedy);
    let affected = scope.names(cases.iter().map(|case| case.culprit).chain(all_siblings()));
    passage.show(finding.at_queues(affected), scope)
}

/// A message that comes back by name has that name for its key, and must still find the delay queue the next time.
pub(super) fn return_by_name(scope: Scope<'_>, passage: &Passage<'_>, queue: QueueId) -> String {
    let name = scope.name(queue);
    let remedy = format!("give {} {}", quote(scope.name(passage.last().0)), straight_to(name));
    let Some(next) = passage.deaths.windows(2).rfind(|pair| pair[0].0 == queue).map(|pair| pair[1].0) else {
        return remedy;
    };
    let returned = Letter::published(&Publish::new("", &**name).headers(passage.message.headers.clone()));
    match returned.die(scope.vhost.snapshot, queue, DeathReason::Rejected, &mut Scratch::new()) {
        Ok(letter) if letter.queues.contains(&next) => remedy,
        _ => format!("{remedy}, and {} {}", quote(name), straight_to(scope.name(next))),
    }
}
