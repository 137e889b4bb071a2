//! What the threads of a run found, before it is judged.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::census::Census;
use super::control::{Control, EarlyEnd};
use super::duty::{Duty, Manner};
use super::ledger::Published;
use super::publishing::Record;
use super::tally::Tally;
use crate::load_test::backend_api::{Discards, QueueCounts};
use crate::load_test::plan::{Plan, Role, Service};
use crate::load_test::results::latency::Latencies;
use crate::load_test::results::per_queue::Account;
use crate::load_test::results::{Copies, Interval};

pub struct Findings {
    pub publishers: Vec<Record>,
    pub consumers: usize,
    /// These two are by each queue's index in the plan.
    pub copies: Vec<Copies>,
    pub accounts: Vec<Account>,
    /// The queues whose backlog was seen to be growing when publishing ended.
    pub growing: Vec<usize>,
    /// When the consumers of the plain queues had all that was published.
    pub caught_up: u64,
    pub latencies: Latencies,
    pub changes: u64,
    pub timeline: Vec<Interval>,
    pub elapsed: Duration,
    pub cpu: Duration,
    pub early_end: Option<EarlyEnd>,
}

impl Findings {
    /// Nanoseconds until the last publisher stopped. Never zero.
    pub fn publishing_time(&self) -> u64 {
        self.publishers.iter().map(|record| record.stopped).max().unwrap_or(0).max(1)
    }
}

/// The slow or stalled queues that have not been empty in the second half of the time until `now`, and are near their
/// peak with more than a passing backlog.
pub fn growing(plan: &Plan, census: &Census, now: u64) -> Vec<usize> {
    let is_growing = |&index: &usize| {
        let history = &census.histories[index];
        let passing = match &plan.queues[index].role {
            Role::Pooled(pool) => (census.counts[index].arrived / 50).max(pool.consumers as u64),
            Role::Stalled => 0,
            _ => return false,
        };
        history.depth > passing && history.waiting_since <= now / 2 && history.depth * 10 >= history.peak * 9
    };
    (0..plan.queues.len()).filter(is_growing).collect()
}

/// Closes every queue's account as of `end`.
pub fn settle<'a>(
    plan: &Plan,
    publishers: &[Record],
    consumers: impl Iterator<Item = (&'a Duty, &'a Tally<'a>)>,
    census: Census,
    control: &Control,
    end: u64,
) -> (Vec<Copies>, Vec<Account>) {
    let published: Vec<_> = publishers.iter().map(|record| record.published.clone()).collect();
    let mut all_copies = vec![Copies::default(); plan.queues.len()];
    let mut accounts: Vec<_> =
        census.histories.into_iter().map(|history| Account { history, ..Account::default() }).collect();
    let has_delays = plan.has_delays();
    for (duty, tally) in consumers {
        for &queue in &duty.queues {
            let mut counts = census.counts[queue];
            if let (true, Discards::Counted(delayed)) = (has_delays, &mut counts.delayed) {
                // Every queue has been read to its end, so whatever is ready now has fallen due since.
                *delayed += counts.depth;
            }
            let (copies, service) = settle_queue(plan, queue, &published, (duty, tally), counts);
            let account = &mut accounts[queue];
            account.service = service;
            account.dead_lettered = copies.dead_lettered;
            account.dropped = copies.gone();
            account.held_dead_letters = copies.held_dead_letters;
            account.delayed = copies.delayed;
            account.timed_wait = control.longest_waits[queue].load(Relaxed);
            account.time_lost = tally.time_lost;
            account.history.close(end);
            all_copies[queue] = copies;
        }
    }
    (all_copies, accounts)
}

/// The ledger follows the copies that publishers sent. Dead letters and requeued copies are balanced by their numbers.
fn settle_queue(
    plan: &Plan,
    queue: usize,
    published: &[Published],
    (duty, tally): (&Duty, &Tally),
    counts: QueueCounts,
) -> (Copies, Service) {
    let mut service = tally.service;
    service.dead_letters += tally.dead_letters.get(&queue).copied().unwrap_or(0);
    let unseen_dead_letters = match counts.passed_through {
        Some(count) => count,
        None if plan.queues[queue].gets_dead_letters => {
            let expected: u64 = published.iter().map(|sent| plan.expectations.copies_for(queue, &sent.indexes)).sum();
            (counts.arrived + counts.rejected.known()).saturating_sub(expected + service.dead_letters)
        }
        None => 0,
    };
    let mut copies = tally.ledger.settle(queue, published, counts, unseen_dead_letters + service.turned_away());
    copies.delivered += service.dead_letters + service.requeued;
    copies.duplicated += service.requeued.saturating_sub(service.rejected);
    match duty.manner {
        Manner::FullSpeed => service.received = copies.delivered,
        Manner::AfterTheRun => service.left_over = copies.delivered,
        Manner::Pooled(_) => {}
    }
    copies.held_dead_letters = plan.queues[queue].take_held_dead_letters(&mut copies.dropped, &mut copies.rejected);
    copies.processed = service.processed();
    *(if plan.queues[queue].role == Role::Unread { &mut copies.parked } else { &mut copies.queued }) =
        service.left_over;
    (copies, service)
}
