//! What failed in a run, and what makes its figures doubtful.

use super::control::EarlyEnd;
use super::findings::Findings;
use super::pace::ns;
use super::result::RunResult;
use super::settings::Settings;
use crate::terminal::{counted, quote, thousands};
use crate::units::{nanoseconds, short};

/// Falling this many nanoseconds behind the schedule is worth a mention, even if the publisher caught up.
const NOTABLE_LAG: u64 = 100_000_000;

/// The checks and limits that the run did not pass.
pub fn failures(result: &RunResult, findings: &Findings, settings: &Settings) -> Vec<String> {
    let mut failures = Vec::new();
    if let Some(worst) = result.faulty_queues.first() {
        let faults = result.copies.faults().into_iter().filter(|&(_, count)| count > 0);
        let faults: Vec<_> = faults.map(|(fault, count)| format!("{} {fault}", thousands(count))).collect();
        failures.push(format!("copies went astray: {}; most at queue {}", faults.join(", "), quote(&worst.name)));
    }
    match findings.early_end {
        Some(EarlyEnd::Failed(_) | EarlyEnd::Stuck) => failures.push("the run could not be completed".into()),
        _ if result.copies.unconfirmed > 0 => {
            failures
                .push(format!("{} copies were neither confirmed nor received", thousands(result.copies.unconfirmed)));
        }
        _ => {}
    }
    if let Some(limit) = settings.max_p99.map(ns) {
        let [p99, allowed] = [result.latency_ns.p99, limit].map(|ns| nanoseconds(ns as f64));
        if result.latency_ns.samples == 0 {
            failures.push(format!("no delivery was timed, so nothing shows that p99 is within {allowed}"));
        } else if result.latency_ns.p99 > limit {
            failures.push(format!("p99 latency of {p99} is above the limit of {allowed}"));
        }
    }
    if let Some(least) = settings.min_rate.filter(|&least| result.messages_per_second < least) {
        let [reached, least] = [result.messages_per_second, least].map(short);
        failures.push(format!("{reached} messages a second is below the limit of {least}"));
    }
    failures
}

/// What to know before trusting the figures, the gravest first, each with what to try next.
pub fn warnings(result: &RunResult, findings: &Findings) -> Vec<String> {
    let mut warnings = Vec::new();
    let obstacle = result.held_back.first().filter(|held| held.seconds > result.seconds / 10.0).map(|held| &held.cause);
    if let Some(reason) = &findings.early_end {
        warnings.push(match reason {
            EarlyEnd::Interrupted => "interrupted: these figures cover only part of the run".into(),
            EarlyEnd::Failed(error) => format!("the run ended early: {error}"),
            EarlyEnd::Stuck => format!(
                "the run ended short of its count: {} and nothing was being consumed; give it a --duration, or the \
                 queue a limit that drops or rejects",
                obstacle.map_or("publishers were held back", String::as_str),
            ),
        });
    }
    if result.published > 0 && result.copies.expected == 0 {
        warnings.push("nothing was routed: every message was unroutable; `leveret route --explain` says why".into());
    }
    let worst_lag = findings.publishers.iter().map(|record| record.worst_lag).max().unwrap_or(0);
    if let (Some(rate), Some(false)) = (result.rate, result.rate_held) {
        let cause = obstacle.map_or("; try a lower --rate, or `leveret sweep`".into(), |cause| format!(" as {cause}"));
        let [asked, reached] = [rate, result.messages_per_second].map(short);
        warnings.push(format!("could not hold the rate of {asked} messages a second, and reached {reached}{cause}"));
    } else if worst_lag > NOTABLE_LAG {
        let lag = nanoseconds(worst_lag as f64);
        warnings.push(format!("publishing fell {lag} behind and caught up; the latency includes that wait"));
    }
    if let Some(churn) =
        result.churn.filter(|churn| churn.changes_per_second < 0.9 * churn.rate && result.seconds > 0.1)
    {
        let [asked, reached] = [churn.rate, churn.changes_per_second].map(short);
        warnings.push(format!("could not hold the churn of {asked} changes a second, and reached {reached}"));
    }
    if findings.backlog > 0 {
        let backlog = counted(findings.backlog as usize, "message");
        warnings
            .push(format!("slow or stalled consumers were {backlog} behind at the end, and read those at full speed"));
    }
    warnings
}
