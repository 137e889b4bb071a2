//! Sets each of Leveret's jobs against a locked table with published channels, which is given the same setup.
//!
//! Leveret's side is in the crate `leveret-jobs`. `glue` has the opponents' table and message, and the other files have
//! the opponents for each job.

mod batches;
mod glue;
mod replies;
mod tasks;
mod threads;

use anyhow::{Context, Result};
use leveret_jobs::Bench;
use leveret_jobs::case::Case;
use leveret_jobs::payload::{Order, Payload};
use leveret_jobs::setup::{Job, PayloadKind, Setup};
use leveret_jobs::workload::Workload;
use leveret_loadgen::support::units::short;
use serde::{Deserialize, Serialize};

use self::glue::Glue;
use crate::driver::LEVERET;
use crate::trial::{Samples, Trial, interleave};

pub const WORKLOADS: [&str; 8] = [
    "direct-6",
    "direct-1k",
    "fanout-16",
    "topic-repeat-12",
    "topic-exact-40",
    "topic-suffix-10",
    "topic-tenants-14",
    "headers-traced-40",
];

pub const ROUNDS: usize = 5;
pub const MILLISECONDS: u64 = 130;

/// One contender beside the best of its opponents, on one workload.
#[derive(Serialize, Deserialize)]
pub struct Comparison {
    pub workload: String,
    pub ours: String,
    pub opponent: String,
    pub theirs: String,
    pub ratio: f64,
}

impl Comparison {
    /// The samples are rates. The best opponent is the one with the highest median.
    pub fn new(workload: &str, samples: &Samples, ours: &str, is_opponent: impl Fn(&str) -> bool) -> Self {
        let opponents = samples.medians().filter(|&(name, _)| is_opponent(name));
        let (opponent, _) = opponents.max_by(|a, b| a.1.total_cmp(&b.1)).expect("there is an opponent");
        Self {
            workload: workload.to_owned(),
            ours: samples.cell(ours, short),
            opponent: opponent.to_owned(),
            theirs: samples.cell(opponent, short),
            ratio: samples.ratio(ours, opponent),
        }
    }

    fn measure(bench: &Bench, workload: &str, trials: Vec<Trial>) -> Result<Self> {
        let samples = interleave(bench.rounds(ROUNDS), trials).with_context(|| format!("on {workload}"))?;
        Ok(Self::new(workload, &samples, LEVERET, |name| name != LEVERET))
    }
}

/// Workloads with their names, ready for both sides.
pub struct Suite(Vec<(&'static str, &'static Glue)>);

impl Suite {
    /// Loads [`WORKLOADS`].
    pub fn load(bench: &Bench) -> Result<Self> {
        let load = |name| Ok((name, prepare(bench, Workload::named(bench, name)?)?));
        WORKLOADS.into_iter().map(load).collect::<Result<_>>().map(Self)
    }

    /// A fanout exchange with one queue, for the work queue.
    pub fn one_queue(bench: &Bench) -> Result<Self> {
        let workload = Workload::new(bench, bench.preset("fanout-16")?.resized(1)?)?;
        Ok(Self(vec![("one queue", prepare(bench, workload)?)]))
    }

    pub fn workloads(&self) -> impl Iterator<Item = (&str, &Workload)> {
        self.0.iter().map(|&(name, glue)| (name, glue.case.workload))
    }

    /// Runs the job on each workload, with this process's allocator.
    pub fn compare(&self, bench: &Bench, setup: Setup) -> Result<Vec<Comparison>> {
        let compare_on = |&(name, glue): &(&str, &'static Glue)| {
            let mut trials = vec![Trial::new(LEVERET, move || leveret_jobs::rate(glue.case, setup))];
            trials.extend(match setup.payload {
                PayloadKind::Bytes => opponents::<Vec<u8>>(glue, setup),
                PayloadKind::Inline => opponents::<[u8; 64]>(glue, setup),
                PayloadKind::Struct | PayloadKind::PlainStruct => opponents::<Order>(glue, setup),
            });
            Comparison::measure(bench, name, trials)
        };
        self.0.iter().map(compare_on).collect::<Result<_>>().with_context(|| setup.to_string())
    }
}

fn prepare(bench: &Bench, workload: Workload) -> Result<&'static Glue> {
    Case::new(workload, bench.millis(MILLISECONDS)).map(Glue::new)
}

fn opponents<P: Payload>(glue: &'static Glue, Setup { job, capacity, .. }: Setup) -> Vec<Trial<'static>> {
    match job {
        Job::OneThread => threads::one_thread::<P>(glue, capacity),
        Job::Threads => threads::two_threads::<P>(glue, capacity),
        Job::WorkQueue => threads::work_queue::<P>(glue, capacity),
        Job::Batches => batches::opponents::<P>(glue, capacity),
        Job::Tasks | Job::Handlers => tasks::opponents::<P>(glue, capacity),
    }
}

pub fn request_and_reply(bench: &Bench) -> Result<Comparison> {
    Comparison::measure(bench, "two queues", replies::trials(bench.millis(MILLISECONDS)))
}
