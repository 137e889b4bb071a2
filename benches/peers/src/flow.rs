//! Batches from one publisher to one consumer, on an engine that lasts, so that a section can load it in other ways.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use leveret::{Batch, Consumer, Engine, ExchangeId, Headers, Message, Publisher};
use leveret_jobs::workload::{Expectation, Workload};

use crate::baseline::pacing::{Payload, payload};

const BATCH: usize = 1024;
/// The queue whose one message ends a run. Its payload is all zeros.
const END: &str = "end";

pub struct Flow<'a> {
    pub engine: Engine<Payload>,
    workload: &'a Workload,
    expectation: Expectation,
    exchange: ExchangeId,
    publisher: Publisher<Payload>,
    consumer: Consumer<Payload>,
}

impl<'a> Flow<'a> {
    pub fn start(workload: &'a Workload) -> Result<Self> {
        let engine = Engine::start()?;
        engine.load(&workload.topology)?;
        engine.declare_queue(END)?;
        let mut consumer = engine.consume(END)?;
        workload.topology.queues.iter().try_for_each(|queue| consumer.join(&queue.name).map(drop))?;
        let exchange = engine.exchange_id(&workload.traffic.targets()[0].exchange).context("no entry exchange")?;
        Ok(Self {
            workload,
            expectation: workload.expectation()?,
            exchange,
            publisher: engine.publisher(),
            consumer,
            engine,
        })
    }

    /// Messages a second, from the first publish to the last delivery.
    pub fn rate(&mut self, length: Duration) -> Result<f64> {
        let Self { workload, exchange, publisher, consumer, .. } = self;
        let messages = workload.traffic.iter().cycle().map(|message| {
            Message::new(*exchange, message.routing_key, payload(0)).headers(Headers::from_static(message.headers))
        });
        let start = Instant::now();
        let (published, received) = thread::scope(|scope| {
            let receiving = scope.spawn(|| receive(consumer));
            let published = publish(publisher, messages, start + length);
            if published.is_err() {
                let _ = self.engine.shutdown();
            }
            (published, receiving.join().expect("the consumer does not panic"))
        });
        let (seconds, published) = (start.elapsed().as_secs_f64(), published?);
        self.expectation.check(published, received?)?;
        Ok(published as f64 / seconds)
    }
}

fn publish<'a>(
    publisher: &mut Publisher<Payload>,
    mut messages: impl Iterator<Item = Message<'a, Payload>>,
    until: Instant,
) -> Result<u64> {
    let (mut published, mut batch) = (0, Vec::with_capacity(BATCH));
    while Instant::now() < until {
        batch.extend(messages.by_ref().take(BATCH));
        publisher.send_batch(&mut batch)?;
        published += BATCH as u64;
    }
    publisher.flush()?;
    publisher.publish("", END, Payload::default()).map_err(|error| anyhow!(error.refusal))?;
    Ok(published)
}

#[derive(Default)]
struct Reading {
    received: u64,
    ended: bool,
}

impl Reading {
    #[inline]
    fn read(&mut self, payload: &Payload) {
        self.received += payload[7];
        self.ended |= payload[7] == 0;
    }

    fn read_all(&mut self, batch: &Batch<Payload>) {
        batch.groups().for_each(|group| group.iter().for_each(|envelope| self.read(envelope.payload())));
    }
}

fn receive(consumer: &mut Consumer<Payload>) -> Result<u64> {
    let mut reading = Reading::default();
    while !reading.ended {
        reading.read_all(&consumer.recv_batch(4 * BATCH)?);
    }
    // The end came after a flush, so all that is left can be received now.
    while let Ok(batch) = consumer.try_recv_batch(4 * BATCH) {
        reading.read_all(&batch);
    }
    Ok(reading.received)
}
