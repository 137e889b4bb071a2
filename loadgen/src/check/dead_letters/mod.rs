//! Mistakes in where dead letters go.
//!
//! A [`Survey`] follows example messages from every queue that dead-letters, and the rules read its passages:
//!
//! | Module | Finds dead letters that |
//! | --- | --- |
//! | `lost` | reach no queue |
//! | `misfiled` | land in the dead-letter queue of another queue |
//! | `cycles` | RabbitMQ drops on their way round |
//! | `siblings` | go to queues that did not fail on them |
//! | `fading` | expire where they should be kept |

mod cycles;
mod explorer;
mod fading;
mod lost;
mod misfiled;
mod passage;
mod siblings;
mod sieve;
mod survey;
mod ways;

use ahash::AHashSet;
use leveret::{DeathReason, QueueId};

use self::passage::Route;
use self::survey::Survey;
use super::Severity::Error;
use super::finding::{Finding, rule};
use super::scope::{Scope, grouped, listed, policy_behind};
use crate::describe;
use crate::search::Graph;
use crate::suggest::Hints;
use crate::terminal::quote;

/// Adds to `findings`, and removes those that only describe a part of one of these.
/// Returns the queues that get dead letters and nothing else.
pub(super) fn inspect<'a>(scope: Scope<'a>, graph: &'a Graph<'a>, findings: &mut Vec<Finding>) -> AHashSet<QueueId> {
    let budget = survey::budget(scope);
    let mut survey = Survey::of(scope, graph, &budget);
    survey.passages.retain(|passage| !scope.is_ignored(passage.last().0));

    missing_exchanges(scope, findings);
    lost::inspect(scope, graph, &survey, findings);
    // What becomes of a copy that should not have been made is no further mistake.
    let strays = misfiled::inspect(scope, graph, &survey, findings);
    survey.passages.retain(|it| !it.deaths.windows(2).any(|pair| strays.contains(&(pair[0].0, pair[1].0))));
    let circular = cycles::inspect(scope, &survey, findings);
    siblings::inspect(scope, &survey, &circular, findings);
    fading::inspect(scope, &survey, findings);

    if !survey.unfinished.is_empty() {
        let names = scope.names(survey.unfinished);
        let message =
            format!("the dead letters of {} can go too many ways to follow them all", listed("queue", &names));
        let remedy = "mend the other findings first, or try your own messages with `leveret route --reject` \
                      and pass `--allow not-followed`";
        // What was not followed may hide an error, so it must not pass.
        findings.push(Finding::new(Error, rule::NOT_FOLLOWED, message, remedy).at_queues(names));
    }
    survey.unpublished
}

fn missing_exchanges(scope: Scope<'_>, findings: &mut Vec<Finding>) {
    let (vhost, mut hints) = (scope.vhost, Hints::default());
    let routes = scope.queues().filter_map(|(queue, _)| Some((queue, Route::of(scope, queue)?.exchange)));
    let missing = routes.filter(|(_, exchange)| vhost.exchange(exchange).is_none() && !scope.ignore.matches(exchange));
    for (exchange, cases) in grouped(missing, |&(_, exchange)| exchange) {
        let names = scope.names(cases.iter().map(|&(queue, _)| queue));
        let policy = policy_behind(scope.queue(cases[0].0), "dead-letter-exchange");
        let message = format!(
            "the dead letters of {} are lost: their exchange {}{} does not exist",
            listed("queue", &names),
            quote(exchange),
            policy.map(|policy| format!(" ({})", describe::policy(policy))).unwrap_or_default(),
        );
        let hint = hints.hint(exchange, vhost.exchange_names());
        let remedy = format!("declare it as a fanout exchange and bind a queue to it, or correct the name{hint}");
        let finding = Finding::new(Error, rule::MISSING_DEAD_LETTER, message, remedy);
        findings.push(finding.at_queues(names).upon(DeathReason::Rejected));
    }
}
