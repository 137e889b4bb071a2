//! Peeking, resizing and taking back what is left.

use std::thread;
use std::time::Duration;

use leveret::{Builder, Delivery, Held, Message, Overflow, QueueType, TopologyError};
use rand::prelude::*;

use crate::harness::*;

fn payloads(deliveries: Vec<Delivery<usize>>) -> Vec<usize> {
    deliveries.into_iter().map(Delivery::into_payload).collect()
}

#[test]
fn a_peek_takes_nothing_even_from_the_middle_of_a_batch() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", roomy().delivery_limit(0))]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q")?);
        publisher.send_batch(&mut (0..100).map(|number| Message::new("", "q", number)).collect())?;
        publisher.flush()?;
        consumer.recv()?;
        let before = engine.stats();
        assert_eq!(payloads(engine.peek("q", 3)?), [1, 2, 3]);
        assert_eq!(payloads(engine.peek("q", usize::MAX)?), upto(100)[1..]);
        assert_eq!((engine.peek("q", 0)?.len(), engine.stats()), (0, before));
        assert!(consumer.try_iter().map(|it| (*it.payload(), it.missed())).eq((1..100).map(|number| (number, 0))));
        assert_eq!(engine.peek("absent", 1).err(), Some(TopologyError::UnknownQueue("absent".into())));
        Ok(())
    });
}

#[test]
fn a_peek_shows_what_a_consumer_then_gets() -> Outcome {
    const STEP: Duration = Duration::from_secs(1);
    let kinds = [roomy(), roomy().max_priority(3), roomy().queue_type(QueueType::Quorum)];
    for seed in 0..600 * seeds() {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (engine, clock) = start_paused(&[("q", kinds.choose(&mut rng).unwrap().clone())]);
        let mut consumer = engine.share("q")?;
        for number in 0..40 {
            let message = Message::new("", "q", number);
            match rng.random_range(0..9) {
                0 => _ = engine.send(message.priority(rng.random_range(0..9)))?,
                1 => _ = engine.send(message.delay(3 * STEP))?,
                2 => _ = engine.send(message.ttl(3 * STEP))?,
                3 => _ = consumer.try_recv().map(Held::requeue),
                4 => _ = consumer.try_recv().map(|job| job.retry_after(3 * STEP)),
                5 => clock.advance(2 * STEP),
                _ => _ = engine.send(message)?,
            }
        }
        let most = rng.random_range(0..30);
        let peeked = payloads(engine.peek("q", most)?);
        assert_eq!(peeked, Vec::from_iter(take_all(&mut consumer).into_iter().take(most)), "seed {seed}");
    }
    Ok(())
}

#[test]
fn a_resized_queue_holds_its_new_capacity_exactly() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", roomy())]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q")?);
        for capacity in [5, 2_000, 1, 70] {
            engine.set_capacity("q", capacity)?;
            let mut batch = Vec::from_iter((0..5_000).map(|number| Message::new("amq.fanout", "", number)));
            assert!(publisher.send_batch_timeout(&mut batch, 20 * MOMENT).is_err());
            publisher.flush()?;
            let (taken, most) = (ready(&mut consumer), if capacity > 1024 { 2 * capacity } else { capacity });
            assert!(taken == upto(5_000 - batch.len()) && taken.len() <= most, "{} of {capacity}", taken.len());
            assert_eq!(engine.queue_stats("q").unwrap().capacity, capacity as u64);
        }
        assert_eq!(engine.set_capacity("q", 0), Err(TopologyError::NoCapacity("q".into())));
        Ok(())
    });
}

#[test]
fn growing_a_queue_lets_its_publishers_go_on() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", holding(1))]);
        engine.publish("", "q", 0)?;
        thread::scope(|scope| {
            (1..5).for_each(|_| _ = scope.spawn(|| engine.publish("", "q", 1).unwrap()));
            thread::sleep(MOMENT);
            engine.set_capacity("q", 5)
        })?;
        assert_eq!(engine.stats().depth, 5);
        Ok(())
    });
}

#[test]
fn shrinking_loses_messages_only_where_the_queue_drops() -> Outcome {
    let lossy = dead_lettering(holding(9).overflow(Overflow::DropHead), "dead");
    let engine = start(Builder::new(), &[("lossy", lossy), ("blocking", holding(9))]);
    engine.declare_queue("dead")?;
    (0..5).try_for_each(|number| engine.publish("amq.fanout", "", number).map(drop))?;
    ["lossy", "blocking"].into_iter().try_for_each(|queue| engine.set_capacity(queue, 2))?;
    assert!(engine.try_publish("", "blocking", 5).is_err());
    for (queue, expected) in [("lossy", vec![3, 4]), ("dead", upto(3)), ("blocking", upto(5))] {
        assert_eq!(ready(&mut engine.consume(queue)?), expected);
    }
    Ok(())
}

#[test]
fn what_is_left_after_a_shutdown_is_handed_back_once() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("jobs", roomy())]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.share("jobs")?);
        publisher.send(Message::new("", "jobs", 99).delay(Duration::MAX))?;
        publisher.send_batch(&mut (0..20).map(|job| Message::new("", "jobs", job)).collect())?;
        consumer.recv()?.retry_after(PATIENCE);
        let held = consumer.recv()?;

        let remaining = engine.take_remaining();
        assert!(remaining.iter().all(|it| it.queue() == "jobs"));
        assert_eq!(payloads(remaining), Vec::from_iter((2..20).chain([0, 99])));
        drop(held);
        assert_eq!((payloads(engine.take_remaining()), consumer.recv().is_err()), (vec![1], true));
        let stats = engine.stats();
        assert_eq!((stats.enqueued, stats.delivered, engine.queue_stats("jobs").unwrap().delivered), (21, 21, 21));
        Ok(())
    });
}
