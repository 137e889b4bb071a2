//! Leveret's side of the jobs that use async calls: a tokio service with publishing tasks and a task for each queue.

use std::time::Instant;

use anyhow::{Context, Result};
use leveret::Engine;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::case::Case;
use crate::payload::Payload;
use crate::workload::Copies;

pub const PUBLISHERS: usize = 8;
pub const THREADS: usize = 2;

pub fn runtime(threads: usize) -> Result<Runtime> {
    Ok(Builder::new_multi_thread().worker_threads(threads).build()?)
}

pub fn join_all<T>(runtime: &Runtime, tasks: Vec<JoinHandle<T>>) -> Result<Vec<T>> {
    runtime.block_on(async {
        let mut outputs = Vec::new();
        for task in tasks {
            outputs.push(task.await?);
        }
        Ok(outputs)
    })
}

/// With `shares_engine`, the tasks publish through the engine's own handle, as a web service's handlers do.
pub(crate) fn service<P: Payload>(case: &'static Case, engine: &Engine<P>, shares_engine: bool) -> Result<f64> {
    let (runtime, mut consumers) = (runtime(THREADS)?, Vec::new());
    for name in case.queue_names() {
        let queue = engine.snapshot().queue_id(name).context("a queue is missing")?.index();
        let mut consumer = engine.consume(name)?;
        consumers.push(runtime.spawn(async move {
            let mut count = 0;
            while let Ok(delivery) = consumer.recv_async().await {
                count += delivery.payload().read();
            }
            Copies::at(queue, count)
        }));
    }
    let start = Instant::now();
    let publish = |_| {
        let (engine, mut publisher) = (engine.clone(), engine.publisher());
        runtime.spawn(async move {
            let mut sent = 0;
            for number in case.numbers(start) {
                if shares_engine {
                    assert!(engine.send_async(case.message(number)).await.is_ok(), "the engine is running");
                } else {
                    assert!(publisher.send_async(case.message(number)).await.is_ok(), "the engine is running");
                }
                sent += 1;
            }
            sent
        })
    };
    let sent = join_all(&runtime, (0..PUBLISHERS).map(publish).collect())?;
    engine.shutdown()?;
    case.rate(start, &sent, join_all(&runtime, consumers)?.into_iter().sum())
}
