//! The workloads, and Leveret's side of each job that the benchmarks time from publish to receive.
//!
//! This is a crate of its own because the ablations build it a second time, and need none of the alternatives.

mod bench;
pub mod case;
pub mod payload;
pub mod setup;
pub mod tasks;
pub mod threads;
pub mod workload;

use anyhow::Result;

pub use crate::bench::Bench;
use crate::case::Case;
use crate::payload::{Order, Payload};
use crate::setup::{Job, PayloadKind, Setup};

/// Runs a job once on a new engine, and returns its messages a second.
pub fn rate(case: &'static Case, setup: Setup) -> Result<f64> {
    match setup.payload {
        PayloadKind::Bytes => rate_with::<Vec<u8>>(case, setup),
        PayloadKind::Inline => rate_with::<[u8; 64]>(case, setup),
        PayloadKind::Struct | PayloadKind::PlainStruct => rate_with::<Order>(case, setup),
    }
}

fn rate_with<P: Payload>(case: &'static Case, setup: Setup) -> Result<f64> {
    let engine = &setup.builder().start::<P>()?;
    engine.load(&case.workload.topology)?;
    match setup.job {
        Job::OneThread => threads::one_thread(case, engine),
        Job::Threads => threads::two_threads(case, engine),
        Job::Batches => threads::batches(case, engine),
        Job::WorkQueue => threads::work_queue(case, engine),
        Job::Tasks => tasks::service(case, engine, false),
        Job::Handlers => tasks::service(case, engine, true),
    }
}
