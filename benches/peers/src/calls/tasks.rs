//! The opponents of `send_async` and `recv_async`: a tokio service with publishing tasks and a task for each queue.

use std::sync::Arc;
use std::time::Instant;

use leveret_jobs::payload::Payload;
use leveret_jobs::tasks::{PUBLISHERS, THREADS, join_all, runtime};
use leveret_jobs::workload::Copies;

use super::glue::{Event, Glue};
use crate::baseline::channels::{Crossfire, FlumeTasks, KanalTasks, Tachyonix, TaskChannel, TokioTasks};
use crate::baseline::tables::Found;
use crate::trial::Trial;

pub fn opponents<P: Payload>(glue: &'static Glue, capacity: usize) -> Vec<Trial<'static>> {
    vec![
        service::<P, TokioTasks>(glue, capacity),
        service::<P, KanalTasks>(glue, capacity),
        service::<P, FlumeTasks>(glue, capacity),
        service::<P, Crossfire>(glue, capacity),
        service::<P, Tachyonix>(glue, capacity),
    ]
}

fn service<P: Payload, C: TaskChannel<Arc<Event<P>>>>(glue: &'static Glue, capacity: usize) -> Trial<'static> {
    Trial::new(C::NAME, move || {
        let runtime = runtime(THREADS)?;
        let open = |queue| {
            let (sender, mut receiver) = C::bounded(capacity);
            let consumer = runtime.spawn(async move {
                let mut count = 0;
                while let Some(event) = C::recv(&mut receiver).await {
                    count += event.payload.read();
                }
                Copies::at(queue, count)
            });
            (sender, consumer)
        };
        let (senders, consumers): (Vec<_>, Vec<_>) = (0..glue.queues()).map(open).unzip();
        let (senders, start) = (Arc::new(senders), Instant::now());
        let publish = |_| {
            let senders = Arc::clone(&senders);
            runtime.spawn(async move {
                let (mut found, mut sent) = (Found::new(glue.queues()), 0);
                for number in glue.case.numbers(start) {
                    let event = glue.route(number, &mut found);
                    if let Some((&last, others)) = found.queues.split_last() {
                        let event = Arc::new(event);
                        for &queue in others {
                            C::send(&senders[queue as usize], Arc::clone(&event)).await;
                        }
                        C::send(&senders[last as usize], event).await;
                    }
                    sent += 1;
                }
                sent
            })
        };
        let sent = join_all(&runtime, (0..PUBLISHERS).map(publish).collect())?;
        drop(senders);
        glue.case.rate(start, &sent, join_all(&runtime, consumers)?.into_iter().sum())
    })
}
