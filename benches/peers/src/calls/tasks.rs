//! `send_async` and `recv_async` in a tokio service, with eight publishing tasks and a task for each queue.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::{Case, Envelope, LEVERET, Payload, Shape};
use crate::baseline::channels::{FlumeTasks, KanalTasks, TaskChannel, TokioTasks};
use crate::baseline::tables::Found;
use crate::trial::Trial;

const PUBLISHERS: usize = 8;
const CAPACITY: usize = 1024;

pub fn tasks<P: Payload>(case: &'static Case, shape: Shape) -> Vec<Trial<'static>> {
    vec![
        Trial::new(LEVERET, move || ours::<P>(case, shape)),
        theirs::<P, TokioTasks>(case, shape),
        theirs::<P, KanalTasks>(case, shape),
        theirs::<P, FlumeTasks>(case, shape),
    ]
}

fn runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(2).build()?)
}

fn join_all(runtime: &Runtime, tasks: Vec<JoinHandle<u64>>) -> Result<Vec<u64>> {
    Ok(runtime.block_on(futures_util::future::try_join_all(tasks))?)
}

fn ours<P: Payload>(case: &'static Case, shape: Shape) -> Result<f64> {
    let (runtime, engine, mut consumers) = (runtime()?, case.engine::<P>(shape)?, Vec::new());
    for queue in case.queue_names() {
        let mut consumer = engine.consume(queue)?;
        consumers.push(runtime.spawn(async move {
            let mut received = 0;
            while let Ok(delivery) = consumer.recv_async().await {
                received += delivery.payload().read();
            }
            received
        }));
    }
    let start = Instant::now();
    let publish = |_| {
        let mut publisher = engine.publisher();
        runtime.spawn(async move {
            let mut sent = 0;
            for number in case.until(start + shape.length) {
                assert!(publisher.send_async(case.message(number)).await.is_ok());
                sent += 1;
            }
            sent
        })
    };
    let sent = join_all(&runtime, (0..PUBLISHERS).map(publish).collect())?;
    engine.shutdown()?;
    case.rate(start, &sent, join_all(&runtime, consumers)?.iter().sum())
}

fn theirs<P: Payload, C: TaskChannel<Arc<Envelope<P>>>>(case: &'static Case, shape: Shape) -> Trial<'static> {
    Trial::new(C::NAME, move || {
        let runtime = runtime()?;
        let open = |_| {
            let (sender, mut receiver) = C::bounded(shape.capacity.unwrap_or(CAPACITY));
            let consumer = runtime.spawn(async move {
                let mut received = 0;
                while let Some(envelope) = C::recv(&mut receiver).await {
                    received += envelope.payload.read();
                }
                received
            });
            (sender, consumer)
        };
        let (senders, consumers): (Vec<_>, Vec<_>) = (0..case.workload.queues).map(open).unzip();
        let (senders, start) = (Arc::new(senders), Instant::now());
        let publish = |_| {
            let senders = Arc::clone(&senders);
            runtime.spawn(async move {
                let (mut found, mut sent) = (Found::new(case.workload.queues), 0);
                for number in case.until(start + shape.length) {
                    let envelope = case.route(number, &mut found);
                    if let Some((&last, others)) = found.queues.split_last() {
                        let envelope = Arc::new(envelope);
                        for &queue in others {
                            C::send(&senders[queue as usize], Arc::clone(&envelope)).await;
                        }
                        C::send(&senders[last as usize], envelope).await;
                    }
                    sent += 1;
                }
                sent
            })
        };
        let sent = join_all(&runtime, (0..PUBLISHERS).map(publish).collect())?;
        drop(senders);
        case.rate(start, &sent, join_all(&runtime, consumers)?.iter().sum())
    })
}
