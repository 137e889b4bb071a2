//! `send_batch` and `recv_batch` between two threads.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;

use super::{Case, LEVERET};
use crate::baseline::pacing::Schedule;
use crate::baseline::pipeline::{Design, Pipelines};
use crate::flow::{Flow, Interface};
use crate::trial::Trial;

pub fn batches(case: &'static Case, length: Duration) -> Result<Vec<Trial<'static>>> {
    let (mut flow, pipelines) = (Flow::start(case.workload)?, Rc::new(Pipelines::new(case.workload)));
    let mut trials = vec![Trial::new(LEVERET, move || flow.rate(Interface::Batch, length))];
    for design in [Design::Batching, Design::ReadyList, Design::Sweep] {
        let pipelines = Rc::clone(&pipelines);
        trials.push(Trial::new(design.name(), move || {
            let outcome = pipelines.run(&case.theirs, design, Schedule { warmup: length / 5, length, rate: None });
            case.expectation.check(outcome.published, outcome.received).map(|()| outcome.messages_per_second)
        }));
    }
    Ok(trials)
}
