//! Every queue's counters through a run.

use std::time::{Duration, Instant};

use leveret::Overflow;

use crate::load_test::backend_api::{Backend, Discards, QueueCounts};
use crate::load_test::plan::{Plan, Queue, Role};
use crate::load_test::results::History;

pub struct Census {
    baseline: Vec<QueueCounts>,
    /// Since the run began.
    pub counts: Vec<QueueCounts>,
    pub histories: Vec<History>,
    pub totals: Totals,
    pub taken: Instant,
    /// How long that took, and the one before.
    costs: [Duration; 2],
}

/// Over all the queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub depth: u64,
    pub deepest: u64,
    pub delayed: u64,
    pub arrived: u64,
    /// Only those that surely came straight from a publisher, and that no consumer had.
    pub discarded: u64,
}

impl Census {
    pub fn begin(backend: &impl Backend, plan: &Plan) -> Self {
        let counts = vec![QueueCounts::default(); plan.queues.len()];
        let mut baseline = counts.clone();
        backend.queue_counts(|queue, now| baseline[queue] = now);
        let history = |queue: &Queue| if queue.is_watched() { History::detailed() } else { History::default() };
        let histories = plan.queues.iter().map(history).collect();
        Self {
            baseline,
            counts,
            histories,
            totals: Totals::default(),
            taken: Instant::now(),
            costs: Default::default(),
        }
    }

    /// Reads the counters. The histories take them in as of `moment`, if that is part of the scenario.
    pub fn take(&mut self, backend: &impl Backend, plan: &Plan, moment: Option<u64>) {
        let began = Instant::now();
        self.totals = Totals::default();
        backend.queue_counts(|index, now| {
            let queue = &plan.queues[index];
            if queue.role == Role::Churn {
                return;
            }
            let counts = since(now, self.baseline[index], queue);
            self.counts[index] = counts;
            if let Some(moment) = moment {
                self.histories[index].observe(
                    moment,
                    counts.depth,
                    counts.arrived.saturating_sub(counts.delayed.known()),
                );
            }
            self.totals.depth += counts.depth;
            self.totals.deepest = self.totals.deepest.max(counts.depth);
            self.totals.delayed += counts.delayed.known();
            self.totals.arrived += counts.arrived;
            if !queue.rejects() && !queue.gets_dead_letters {
                self.totals.discarded +=
                    counts.dead_lettered.known() + counts.dropped.known() + counts.rejected.known();
            }
        });
        (self.taken, self.costs) = (began, [began.elapsed(), self.costs[0]]);
    }

    /// How long one takes. A single slow one shows only that this thread was pre-empted.
    pub fn cost(&self) -> Duration {
        self.costs[0].min(self.costs[1])
    }

    /// Whether some queue holds a copy that will leave it: for a consumer, or by a TTL within `horizon`. A copy that a
    /// delayed exchange holds back counts too.
    pub fn expects_movement(&self, plan: &Plan, horizon: Duration) -> bool {
        let will_move =
            |queue: &Queue| queue.role.is_consumed() || queue.shortest_ttl().is_some_and(|ttl| ttl <= horizon);
        plan.queues
            .iter()
            .zip(&self.counts)
            .any(|(queue, counts)| (counts.depth > 0 && will_move(queue)) || counts.delayed.known() > 0)
    }
}

fn since(now: QueueCounts, before: QueueCounts, queue: &Queue) -> QueueCounts {
    // A queue that has no cause to discard in some way has lost those copies, however well it counts them.
    let discards = |now: Discards, before, has_cause| if has_cause { now.since(before) } else { Discards::Counted(0) };
    // A reading can fall between a push and the drop that it causes.
    let most = queue
        .settings
        .capacity
        .filter(|_| queue.settings.overflow == Overflow::DropHead)
        .map_or(u64::MAX, |it| it as u64);
    QueueCounts {
        depth: now.depth.min(most),
        delayed: now.delayed,
        arrived: now.arrived.saturating_sub(before.arrived),
        passed_through: now.passed_through.map(|now| now.saturating_sub(before.passed_through.unwrap_or(0))),
        dead_lettered: discards(now.dead_lettered, before.dead_lettered, queue.may_drop() || queue.may_refuse()),
        dropped: discards(now.dropped, before.dropped, queue.may_drop()),
        rejected: discards(now.rejected, before.rejected, queue.may_refuse()),
    }
}
