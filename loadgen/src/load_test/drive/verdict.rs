//! What failed in a run, whether it held its rate, and what makes its figures doubtful.

use super::control::EarlyEnd;
use super::findings::Findings;
use super::publishing::Record;
use crate::input::scenario::Allowance;
use crate::load_test::plan::{Plan, Queue, Role, Settings, ns};
use crate::load_test::results::per_queue::{self, Account, QueueFigures, consumers_for};
use crate::load_test::results::{RunResult, Shortfall};
use crate::support::terminal::{quote, thousands};
use crate::support::units::{nanoseconds, short};

/// Falling this many nanoseconds behind the schedule is worth a mention, even if the publisher caught up.
const NOTABLE_LAG: u64 = 100_000_000;

/// So is losing this share of a queue's consumers' time.
const NOTABLE_LOSS: f64 = 0.01;

pub struct Judge<'a> {
    pub findings: &'a Findings,
    pub plan: &'a Plan<'a>,
    pub settings: &'a Settings,
}

impl Judge<'_> {
    pub fn pass_verdict(&self, result: &mut RunResult) {
        let shortfall = result.rate.and_then(|rate| self.shortfall(result, rate));
        result.shortfall = shortfall.as_ref().map(|&(shortfall, _)| shortfall);
        result.rate_held = result.rate.map(|_| shortfall.is_none());
        result.failures = self.failures(result);
        result.warnings = self.warnings(result, shortfall.map(|(_, cause)| cause));
    }

    /// Why the rate was not held, if it was not.
    fn shortfall(&self, result: &RunResult, rate: f64) -> Option<(Shortfall, String)> {
        if !self.findings.publishers.iter().all(|record| kept_up(record, rate)) {
            let cause =
                obstacle(result).map_or("; try a lower --rate, or `leveret sweep`".into(), |it| format!(" as {it}"));
            let reached = short(result.published as f64 * 1e9 / self.findings.publishing_time() as f64);
            return Some((Shortfall::Publishing, format!(", and reached {reached}{cause}")));
        }
        let diverted = per_queue::total(&result.per_queue, QueueFigures::diverted);
        let shed = result.copies.gone() + result.copies.held_dead_letters + diverted;
        if shed > self.settings.max_dropped.unwrap_or(Allowance::NONE).of(result.copies.expected) {
            return Some((
                Shortfall::Drops,
                format!("{} did not get through{}", per_queue::copies(shed), self.cause_of_loss().unwrap_or_default()),
            ));
        }
        if let Some(queue) = self.findings.growing.first().copied().or_else(|| self.overloaded_queue(result)) {
            let name = quote(&self.plan.queues[queue].name);
            return Some((Shortfall::Backlog, format!(": the backlog of queue {name} kept growing")));
        }
        let behind = nanoseconds(self.consumers_lag()? as f64);
        Some((Shortfall::Backlog, format!(": the backlog kept growing, and consumers ended {behind} behind")))
    }

    /// How copies left the queue that lost the most. The counters do not tell one cause from another, so every cause
    /// that the queue's settings allow is named.
    fn cause_of_loss(&self) -> Option<String> {
        let lost = |(queue, account): &(&Queue, &Account)| {
            let is_served = !matches!(queue.role, Role::Delay | Role::Unread);
            let diverted = if is_served { account.unserved().min(account.dead_lettered) } else { 0 };
            account.dropped + account.held_dead_letters + diverted
        };
        let (queue, _) = self.plan.queues.iter().zip(&self.findings.accounts).max_by_key(lost)?;
        let causes = [
            (queue.may_expire(), "expired by a TTL"),
            (queue.is_limited(), "met the length limit"),
            (queue.rejects(), "were rejected"),
        ];
        let causes: Vec<_> = causes.into_iter().filter(|&(applies, _)| applies).map(|(_, cause)| cause).collect();
        (!causes.is_empty()).then(|| format!(": messages {} in queue {}", causes.join(" or "), quote(&queue.name)))
    }

    /// A queue whose consumers cannot keep up with the last phase, even if the run was too short to show it.
    fn overloaded_queue(&self, result: &RunResult) -> Option<usize> {
        let scale = self.settings.schedule().last()?.rate / result.published.max(1) as f64;
        self.plan.queues.iter().zip(&self.findings.accounts).position(|(queue, account)| {
            let Some(pool) = queue.role.pool() else { return false };
            pool.load(account.demand() * scale).is_some_and(|load| consumers_for(load) > pool.consumers as u64)
        })
    }

    /// How long after the publishers the quick consumers finished, if that is more than the way there and a hiccup.
    fn consumers_lag(&self) -> Option<u64> {
        let (publishing, latency) = (self.findings.publishing_time(), &self.findings.latencies.from_due);
        let on_the_way = if latency.is_empty() { 0 } else { 3 * latency.value_at_quantile(0.1) };
        let lag = self.findings.caught_up.saturating_sub(publishing);
        (lag > on_the_way + (publishing / 20).max(50_000_000)).then_some(lag)
    }

    /// The checks and limits that the run did not pass.
    fn failures(&self, result: &RunResult) -> Vec<String> {
        let (mut failures, copies) = (Vec::new(), &result.copies);
        if let Some(worst) = result.faulty_queues.first() {
            failures.push(format!(
                "copies went astray: {}; most at queue {}",
                copies.list_faults(),
                quote(&worst.name)
            ));
        }
        match self.findings.early_end {
            Some(EarlyEnd::Failed(_) | EarlyEnd::Stuck | EarlyEnd::Loop(_)) => {
                failures.push("the run could not be completed".into());
            }
            _ if copies.unconfirmed > 0 => {
                failures.push(format!("{} copies were neither confirmed nor received", thousands(copies.unconfirmed)));
            }
            _ => {}
        }
        failures.extend(per_queue::check_dropped(copies.gone(), copies.expected, self.settings.max_dropped));
        if let Some(limit) = self.settings.max_p99.map(ns) {
            let [p99, allowed] = [result.latency_ns.p99, limit].map(|ns| nanoseconds(ns as f64));
            if result.latency_ns.samples == 0 {
                failures.push(format!("no delivery was timed, so nothing shows that p99 is within {allowed}"));
            } else if result.latency_ns.p99 > limit {
                failures.push(format!("p99 latency of {p99} is above the limit of {allowed}"));
            }
        }
        if let Some(least) = self.settings.min_rate.filter(|&least| least > 0.0) {
            let [reached, limit] = [result.messages_per_second, least].map(short);
            if copies.expected == 0 {
                failures.push(format!("nothing was routed, which is below the limit of {limit} messages a second"));
            } else if result.messages_per_second < least {
                failures.push(format!("{reached} messages a second is below the limit of {limit}"));
            }
        }
        failures
    }

    /// What to know before trusting the figures, the gravest first, each with what to try next.
    fn warnings(&self, result: &RunResult, shortfall: Option<String>) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.early_end(result));
        if result.unroutable > 0 && result.copies.expected == 0 {
            warnings.push(per_queue::NOTHING_ROUTED.into());
        }
        warnings.extend(per_queue::concerns(&result.per_queue, result.copies.gone()));

        let worst_lag = self.findings.publishers.iter().map(|record| record.worst_lag).max().unwrap_or(0);
        if let Some((rate, cause)) = result.rate.zip(shortfall) {
            let mean = if self.settings.phases.is_empty() { "" } else { "mean " };
            let rate = format!("the {mean}rate of {} messages a second", short(rate));
            warnings.push(match result.shortfall {
                Some(Shortfall::Drops) => format!("publishers kept to {rate}, but {cause}"),
                _ => format!("could not hold {rate}{cause}"),
            });
        } else if worst_lag > NOTABLE_LAG {
            let lag = nanoseconds(worst_lag as f64);
            warnings.push(format!("publishing fell {lag} behind and caught up; the latency includes that wait"));
        }
        if result.rate.is_some() {
            warnings.extend(per_queue::shortages(&result.per_queue));
            warnings.extend(self.lost_pace(result));
        }
        warnings.extend(self.engine_limit(result));
        if let Some(churn) =
            result.churn.filter(|churn| churn.changes_per_second < 0.9 * churn.rate && result.seconds > 0.1)
        {
            let [asked, reached] = [churn.rate, churn.changes_per_second].map(short);
            warnings.push(format!("could not hold the churn of {asked} changes a second, and reached {reached}"));
        }
        warnings
    }

    fn early_end(&self, result: &RunResult) -> Option<String> {
        Some(match self.findings.early_end.as_ref()? {
            EarlyEnd::Interrupted => "interrupted: these figures cover only part of the run".into(),
            EarlyEnd::Failed(error) => format!("the run ended early: {error}"),
            EarlyEnd::Loop(queue) => per_queue::endless_loop(&self.plan.queues[*queue].name),
            EarlyEnd::Stuck => format!(
                "the run ended short of its count: {} and nothing was being consumed; give it a --duration, or the \
                 queue a limit that drops or rejects",
                obstacle(result).unwrap_or("publishers had to wait"),
            ),
        })
    }

    /// Consumers that waited for the machine or the broker leave a backlog that is not the scenario's.
    fn lost_pace(&self, result: &RunResult) -> Option<String> {
        let shares = self.plan.queues.iter().zip(&self.findings.accounts).filter_map(|(queue, account)| {
            let pool = queue.role.pool().filter(|pool| pool.delay.is_some())?;
            Some((queue, account.time_lost as f64 / 1e9 / pool.consumers as f64 / result.seconds))
        });
        let (queue, share) = shares.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|&(_, share)| share > NOTABLE_LOSS)?;
        Some(format!(
            "the consumers of queue {} lost {:.0}% of their time to a slow machine or broker, which adds to its \
             backlog; `leveret simulate` shows it without that",
            quote(&queue.name),
            100.0 * share
        ))
    }

    /// Flat out into plain queues, being held back is the measurement. In any other run it hides a backlog.
    fn engine_limit(&self, result: &RunResult) -> Option<String> {
        let is_plain = self.plan.queues.iter().all(|queue| matches!(queue.role, Role::Plain | Role::Churn));
        let held = result.held_back.iter().find(|held| held.engine_only && held.seconds > result.seconds / 100.0)?;
        (result.rate.is_some() || !is_plain).then(|| {
            format!(
                "publishers waited because {}; RabbitMQ would not have held them back, and its backlog would be \
                 larger: `leveret simulate` shows it",
                held.cause
            )
        })
    }
}

/// Whether a publisher ended behind by no more than a fiftieth of the run, a scheduler's hiccup, or one message.
fn kept_up(publisher: &Record, rate: f64) -> bool {
    publisher.final_lag <= (publisher.stopped / 50).max(20_000_000).max((1e9 / rate) as u64)
}

/// What held publishers back for much of the run.
fn obstacle(result: &RunResult) -> Option<&str> {
    result.held_back.first().filter(|held| held.seconds > result.seconds / 10.0).map(|held| &*held.cause)
}
