//! Defines the [`Trace`], which is all that the dead-letter rules read.
//!
//! A trace holds one example message, the queues that dead-lettered it in turn, and where it went after the last of
//! them. [`Loops`] sums up the retry loops that a set of traces shows.

use std::rc::Rc;
use std::sync::Arc;

use ahash::AHashSet;
use leveret::{DeathReason, ExchangeId, QueueId};

use crate::analysis::check::finding::{Death, Finding};
use crate::analysis::check::names;
use crate::analysis::check::scope::Scope;
use crate::routing::Publish;
use crate::routing::search::{Graph, Node};
use crate::support::terminal::quote;

/// Where a queue's dead letters are sent. Queues that share a faulty route share a finding.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Route<'a> {
    pub exchange: &'a Arc<str>,
    /// `None` if each dead letter keeps its own key.
    pub key: Option<&'a str>,
}

impl<'a> Route<'a> {
    pub fn of(scope: Scope<'a>, queue: QueueId) -> Option<Self> {
        let settings = scope.settings(queue);
        Some(Self { exchange: settings.dead_letter_exchange.as_ref()?, key: settings.dead_letter_key.as_deref() })
    }

    /// Whether the route's exchange has a binding to `queue`, whatever the key.
    pub fn is_bound_to(self, graph: &Graph<'_>, queue: QueueId) -> bool {
        graph.edges_into(Node::Queue(queue)).iter().any(|edge| graph.exchange(edge.from).name == *self.exchange)
    }
}

/// One example message after one or more deaths. Every field is the router's own answer, so no finding rests on
/// reasoning alone.
pub(super) struct Trace<'a> {
    pub message: Rc<Publish>,
    /// The message came by an entry path that applications are assumed to use.
    pub is_likely: bool,
    /// The first queue takes any key that its publishers choose: its binding tests no key, or it is part of a delay
    /// ladder.
    pub is_any_key: bool,
    /// The queues that dead-lettered the message, in order. There is at least one, and the fields below describe the
    /// last.
    pub deaths: Vec<(QueueId, DeathReason)>,
    pub route: Route<'a>,
    pub key: String,
    pub queues: Vec<QueueId>,
    /// The queues that RabbitMQ keeps the message out of, to break a cycle.
    pub cut: Vec<QueueId>,
    /// The members of `queues` that get an unwanted second copy: they received the message when it was published, and
    /// did not dead-letter it. `Tracer::repeats` says which second copies count as unwanted.
    pub repeats: Vec<QueueId>,
    /// If the message is lost, the exchanges that it passed.
    pub stranded_in: Vec<ExchangeId>,
}

impl Trace<'_> {
    /// The queue that the message was published to.
    pub fn origin(&self) -> QueueId {
        self.deaths[0].0
    }

    /// The queue that the message has just left, and why.
    pub fn last(&self) -> (QueueId, DeathReason) {
        self.deaths[self.deaths.len() - 1]
    }

    pub fn is_lost(&self) -> bool {
        self.queues.is_empty() && self.cut.is_empty()
    }

    /// Whether the message has just come out of a delay queue.
    pub fn has_waited(&self) -> bool {
        self.deaths.len() > 1 && self.last().1 == DeathReason::Expired
    }

    pub fn died_in(&self, queue: QueueId) -> bool {
        self.deaths.iter().any(|&(earlier, _)| earlier == queue)
    }

    /// The queue that the message comes back to for another attempt, at once or after a wait.
    pub fn retried_in(&self) -> Option<QueueId> {
        let last = self.last().0;
        let is_retry = |&queue: &QueueId| match self.deaths.len() {
            1 => queue == last,
            _ => self.has_waited() && queue != last && self.died_in(queue),
        };
        self.queues.iter().copied().find(is_retry)
    }

    /// Makes this trace the example of `finding`.
    pub fn show(&self, finding: Finding, scope: Scope<'_>) -> Finding {
        let deaths = self.deaths.iter().map(|&(queue, reason)| Death { queue: scope.name(queue).clone(), reason });
        Finding { example: Some(Publish::clone(&self.message)), deaths: deaths.collect(), ..finding }
    }
}

/// The retry loops: which delay queue returns messages to which queues.
#[derive(Default)]
pub(super) struct Loops {
    returns: AHashSet<(QueueId, QueueId)>,
    delay_queues: AHashSet<QueueId>,
}

impl Loops {
    pub fn of(traces: &[Trace<'_>]) -> Self {
        let mut loops = Self::default();
        for trace in traces.iter().filter(|trace| trace.deaths.len() > 1) {
            let Some(queue) = trace.retried_in() else { continue };
            loops.returns.insert((trace.last().0, queue));
            loops.delay_queues.extend(trace.deaths.iter().rev().map(|death| death.0).take_while(|&it| it != queue));
        }
        loops
    }

    pub fn returns(&self, delay_queue: QueueId, queue: QueueId) -> bool {
        self.returns.contains(&(delay_queue, queue))
    }

    pub fn is_delay_queue(&self, queue: QueueId) -> bool {
        self.delay_queues.contains(&queue)
    }
}

/// Describes, for a remedy, the settings that send dead letters straight to `queue`. They use the default exchange and
/// need no new binding, so they cannot change where other messages go.
pub(super) fn straight_to(queue: &str) -> String {
    format!("the dead-letter exchange \"\" and the dead-letter routing key {}", quote(queue))
}

/// Whether `queue` delays the retries that consumers publish to `exchange`. Such a queue has the same bindings and
/// settings as one that delays new messages for all subscribers, so only a name such as `retry` or `wait` tells the two
/// apart.
pub(super) fn holds_retries(scope: Scope<'_>, queue: QueueId, exchange: &str) -> bool {
    scope.settings(queue).message_ttl.is_some()
        && (names::is_for_retries(scope.name(queue)) || names::is_for_retries(exchange))
}
