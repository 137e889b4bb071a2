//! Finds mistakes in where dead letters go.
//!
//! The work has two stages. First, example messages are followed on the router from every queue that dead-letters. Each
//! step of each example becomes a [`Trace`](trace::Trace). Then the rules read those traces, so every finding comes
//! with a message that really shows it. In these modules, a *death* is one time that a queue dead-letters a message.
//!
//! | Module | Its part in making the traces |
//! | --- | --- |
//! | `entry_paths` | works out where applications publish, and by which bindings a message enters a queue |
//! | `tracer` | follows the messages of one entry path, with `history` and `binding_filter` |
//! | `collector` | runs the tracer for every queue, and keeps the traces that show something new |
//! | `ladders` | recognises delay ladders, whose many paths the tracer merges, and checks their levels |
//!
//! | Module | Finds dead letters that |
//! | --- | --- |
//! | `lost` | reach no queue |
//! | `wrong_queue` | land in the dead-letter queue of another queue |
//! | `cycles` | RabbitMQ drops because they come back to a queue that they left |
//! | `siblings` | go to queues that did not fail on them |
//! | `expiry` | expire in the queue that should keep them |

mod binding_filter;
mod collector;
mod cycles;
mod entry_paths;
mod expiry;
mod history;
mod ladders;
mod lost;
mod siblings;
mod trace;
mod tracer;
mod wrong_queue;

use ahash::AHashSet;
use leveret::{DeathReason, Queue, QueueId};

use self::collector::TraceSet;
use self::ladders::Ladders;
use self::trace::Route;
use super::Severity::Error;
use super::finding::{Finding, rule};
use super::scope::{Scope, grouped, listed, lost_or_held, policy_behind};
use crate::routing::describe;
use crate::routing::search::Graph;
use crate::support::suggest::Hints;
use crate::support::terminal::quote;

/// What following the dead letters has shown about the queues.
#[derive(Default)]
pub(super) struct Roles {
    /// The queues that get dead letters or are addressed by name, and get no publishes by any binding.
    pub unpublished: AHashSet<QueueId>,
    /// The unpublished queues that get nothing but messages that other queues have failed on.
    pub dead_letter_queues: AHashSet<QueueId>,
}

/// Adds the dead-letter mistakes to `findings`, and removes the earlier findings that are only symptoms of them.
pub(super) fn inspect<'a>(scope: Scope<'a>, graph: &'a Graph<'a>, findings: &mut Vec<Finding>) -> Roles {
    let budget = collector::budget(scope);
    let ladders = Ladders::of(scope, graph);
    let unfinished_ladders = ladders.inspect(scope, graph, &budget, findings);
    let mut traced = TraceSet::of(scope, graph, &ladders, &budget);
    traced.unfinished.extend(unfinished_ladders);
    let dead_letter_queues = traced.dead_letter_queues(|origin| !is_declared_to_delay(scope.queue(origin)));
    traced.retain(|trace| !scope.is_ignored(trace.last().0));

    missing_exchanges(scope, findings);
    lost::inspect(scope, graph, &ladders, &traced, findings);
    // A dead letter in the wrong queue has been reported now. Drop the traces that go on from that queue, so that their
    // consequences are not reported as further mistakes.
    let strays = wrong_queue::inspect(scope, graph, &traced, findings);
    traced.retain(|it| !it.deaths.windows(2).any(|pair| strays.contains(&(pair[0].0, pair[1].0))));
    let circular = cycles::inspect(scope, &traced, findings);
    siblings::inspect(scope, &traced, &circular, findings);
    expiry::inspect(scope, &traced, findings);

    if !traced.unfinished.is_empty() {
        let names = scope.names(traced.unfinished);
        let message =
            format!("the dead letters of {} can go too many ways to follow them all", listed("queue", &names));
        let remedy = "mend the other findings first, or try your own messages with `leveret route --reject` \
                      and pass `--allow not-followed`";
        // The paths that were not followed may hide an error, so the check must fail.
        findings.push(Finding::new(Error, rule::NOT_FOLLOWED, message, remedy).at_queues(names));
    }
    Roles { unpublished: traced.unpublished, dead_letter_queues }
}

/// Whether `queue` has a TTL and a dead-letter exchange from its own arguments, and not from a policy. That makes it a
/// delay queue, whose dead letters may be delayed publishes and not failures.
fn is_declared_to_delay(queue: &Queue) -> bool {
    let is_own = |name: &str| queue.setting(name).is_some() && policy_behind(queue, name).is_none();
    is_own("message-ttl") && is_own("dead-letter-exchange")
}

fn missing_exchanges(scope: Scope<'_>, findings: &mut Vec<Finding>) {
    let (vhost, mut hints) = (scope.vhost, Hints::default());
    let routes = scope.queues().filter_map(|(queue, _)| Some((queue, Route::of(scope, queue)?.exchange)));
    let missing = routes.filter(|(_, exchange)| vhost.exchange(exchange).is_none() && !scope.ignore.matches(exchange));
    for (exchange, cases) in grouped(missing, |&(_, exchange)| exchange) {
        let names = scope.names(cases.iter().map(|&(queue, _)| queue));
        let policy = policy_behind(scope.queue(cases[0].0), "dead-letter-exchange");
        let message = format!(
            "the dead letters of {} are {}: their exchange {}{} does not exist",
            listed("queue", &names),
            lost_or_held(scope, cases.iter().map(|&(queue, _)| queue)),
            quote(exchange),
            policy.map(|policy| format!(" ({})", describe::policy(policy))).unwrap_or_default(),
        );
        let hint = hints.hint(exchange, vhost.exchange_names());
        let remedy = format!("declare it as a fanout exchange and bind a queue to it, or correct the name{hint}");
        let finding = Finding::new(Error, rule::MISSING_DEAD_LETTER, message, remedy).at_policy(policy);
        findings.push(finding.at_queues(names).upon(DeathReason::Rejected));
    }
}
