//! Shared consumers: acknowledgements, putting back, retries and dead letters.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use futures_lite::StreamExt;
use futures_lite::future::block_on;
use leveret::{
    Builder, ConsumeError, DeathReason, Engine, Held, ManualClock, Message, Overflow, RecvError, RecvTimeoutError,
    SharedConsumer,
};
use rand::prelude::*;

use crate::asynchronous::poll_and_cancel;
use crate::harness::*;

#[test]
fn each_message_goes_to_a_consumer_that_is_free() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("jobs", roomy())]);
        let (mut slow, mut quick) = (engine.share("jobs")?, engine.share("jobs")?);
        assert_eq!(engine.consume("jobs").err(), Some(ConsumeError::InUse("jobs".into())));
        let mut publisher = engine.publisher();
        publisher.send_batch(&mut (0..100).map(|job| Message::new("", "jobs", job)).collect())?;
        publisher.flush()?;

        let long_job = slow.recv()?;
        assert_eq!(take_all(&mut quick), upto(100)[1..]);
        let stats = engine.queue_stats("jobs").unwrap();
        assert_eq!((stats.delivered, stats.held, stats.depth), (99, 1, 0));
        assert_eq!(quick.try_recv().err(), Some(RecvError::Empty));
        assert_eq!(quick.recv_timeout(MOMENT).err(), Some(RecvTimeoutError::Timeout));
        long_job.ack();

        drop((slow, quick));
        let _sole = engine.consume("jobs")?;
        assert!(engine.share("jobs").is_err());
        Ok(())
    });
}

#[test]
fn dropping_or_panicking_puts_a_message_back_in_its_place() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("jobs", roomy())]);
        let mut publisher = engine.publisher();
        publisher.send_batch(&mut (0..20).map(|job| Message::new("", "jobs", job)).collect())?;
        publisher.flush()?;
        // A sole consumer leaves in the middle of the batch.
        assert_eq!(engine.consume("jobs")?.recv()?.into_payload(), 0);

        let mut consumer = engine.share("jobs")?;
        let [first, second, third] = [(); 3].map(|()| consumer.recv().unwrap());
        drop(second);
        assert!(thread::spawn(move || assert_eq!(*third.payload(), 0, "the job has failed")).join().is_err());
        first.requeue();
        let again = Vec::from_iter(consumer.try_iter().take(4));
        assert!(again.iter().map(|job| (*job.payload(), job.returns())).eq([(1, 1), (2, 1), (3, 1), (4, 0)]));
        drop((again, consumer));

        assert_eq!(ready(&mut engine.consume("jobs")?), upto(20)[1..]);
        assert_eq!(engine.queue_stats("jobs").unwrap().requeued, 7);
        Ok(())
    });
}

#[test]
fn putting_back_and_dead_lettering_never_wait_for_room() {
    on_every_layout(|builder| {
        let engine = start(builder.message_limit(2), &[("jobs", dead_lettering(holding(1), "jobs"))]);
        let (mut consumer, mut held) = (engine.share("jobs")?, Vec::new());
        for job in 0..6 {
            engine.publish("", "jobs", job)?;
            held.extend((job < 5).then(|| consumer.recv().unwrap()));
        }
        held.drain(..2).for_each(Held::reject);
        drop(held);
        assert!(engine.try_publish("", "jobs", 6).is_err());
        assert_eq!(take_all(&mut consumer), [2, 3, 4, 5, 0, 1]);
        Ok(engine.try_publish("", "jobs", 6).map(drop)?)
    });
}

#[test]
fn a_retry_waits_out_its_delay_and_counts_against_the_delivery_limit() -> Outcome {
    let (clock, minute) = (ManualClock::new(), Duration::from_secs(60));
    let jobs = dead_lettering(roomy().delivery_limit(2), "failed");
    let engine = start(Builder::new().clock(clock.clone()), &[("jobs", jobs), ("failed", roomy())]);
    let mut consumer = engine.share("jobs")?;
    engine.publish("", "jobs", String::from("job"))?;
    for returns in 0..3 {
        let job = consumer.try_recv()?;
        assert_eq!(job.returns(), returns);
        job.retry_after(minute);
        clock.advance(minute / 2);
        assert!(consumer.try_recv().is_err());
        assert_eq!(engine.stats().held, u64::from(returns < 2));
        clock.advance(minute / 2);
    }
    let failed = engine.consume("failed")?.try_recv()?;
    assert_eq!((failed.routing_key(), failed.deaths()[0].reason), ("failed", DeathReason::DeliveryLimit));
    assert_eq!(failed.try_into_payload().ok().as_deref(), Some("job"));
    Ok(())
}

#[test]
fn a_dead_letter_shares_its_payload_and_leaves_the_other_copies_alone() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("jobs", dead_lettering(roomy(), "failed")), ("audit", roomy())]);
        engine.declare_queue("failed")?;
        let census = Census::default();
        engine.publish("amq.fanout", "key", census.payload())?;
        engine.share("jobs")?.recv()?.reject();

        let (failed, audit) = (engine.consume("failed")?.recv()?, engine.consume("audit")?.recv()?);
        assert_eq!((audit.routing_key(), audit.deaths().len(), audit.headers().len()), ("key", 0, 0));
        let death = &failed.deaths()[0];
        assert_eq!((&*death.queue, &*death.exchange, death.count), ("jobs", "amq.fanout", 1));
        let failed = failed.try_into_payload().expect_err("the other copy has the payload too");
        drop(audit);
        assert_eq!(census.alive(), 1);
        assert!(failed.try_into_payload().is_ok());
        assert_eq!((census.alive(), engine.stats().dead_lettered), (0, 1));
        Ok(())
    });
}

#[test]
fn a_payload_that_cannot_be_cloned_is_moved_out_of_its_last_copy() -> Outcome {
    let engine = start(Builder::new(), &[("jobs", roomy()), ("audit", roomy())]);
    engine.publish("amq.fanout", "", AtomicU32::new(7))?;
    let job = engine.share("jobs")?.recv()?.try_into_payload().expect_err("the other copy has the payload too");
    assert_eq!((engine.stats().held, engine.purge("audit")?), (1, 1));
    assert_eq!(job.try_into_payload().ok().map(AtomicU32::into_inner), Some(7));
    assert_eq!((engine.stats().held, engine.stats().delivered, engine.stats().depth), (0, 1, 0));
    Ok(())
}

#[test]
fn a_message_that_goes_round_for_ever_keeps_its_size() -> Outcome {
    let engine = start(Builder::new(), &[("jobs", dead_lettering(roomy(), "jobs")), ("audit", roomy())]);
    engine.publish("amq.fanout", "", ())?;
    let mut consumer = engine.share("jobs")?;
    (0..20_000).try_for_each(|_| consumer.try_recv().map(Held::reject))?;
    let job = consumer.try_recv()?;
    assert_eq!((job.deaths().len(), job.deaths()[0].count, job.headers().len()), (1, 20_000, 6));
    Ok(())
}

#[test]
fn what_is_put_back_into_a_deleted_queue_is_dropped_and_counted() {
    on_every_layout(|builder| {
        let (engine, census) = (start(builder, &[("jobs", roomy())]), Census::default());
        (0..3).try_for_each(|_| engine.publish("", "jobs", census.payload()).map(drop))?;
        let mut consumer = engine.share("jobs")?;
        let [first, second, third] = [(); 3].map(|()| consumer.recv().unwrap());
        first.retry_after(PATIENCE);
        let waiting = thread::spawn(move || consumer.recv().err());
        engine.delete_queue("jobs")?;
        second.requeue();
        third.retry_after(PATIENCE);
        assert_eq!(waiting.join().unwrap(), Some(RecvError::Closed));
        assert_eq!((census.alive(), engine.stats().dropped), (0, 3));
        Ok(())
    });
}

#[test]
fn an_auto_delete_queue_goes_with_its_last_shared_consumer() -> Outcome {
    let engine = start::<()>(Builder::new(), &[("jobs", roomy().auto_delete())]);
    let first = engine.share("jobs")?;
    let second = first.clone();
    drop(first);
    assert!(engine.queue_stats("jobs").is_some());
    drop(second);
    assert!(engine.queue_stats("jobs").is_none());
    Ok(())
}

#[test]
fn a_consumer_that_stops_waiting_keeps_no_message_from_the_others() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("jobs", roomy())]);
        let [mut stream, mut cancelled, mut patient] = [(); 3].map(|()| engine.share("jobs").unwrap());
        for job in 0..200 {
            assert!(poll_and_cancel(stream.next()).is_none());
            thread::scope(|scope| {
                let waiting = {
                    let mut receiving = pin!(cancelled.recv_async());
                    assert!(receiving.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
                    let waiting = scope.spawn(|| patient.recv().unwrap().into_payload());
                    thread::yield_now();
                    engine.publish("", "jobs", job).unwrap();
                    waiting
                };
                assert_eq!(waiting.join().unwrap(), job);
            });
        }
        Ok(())
    });
}

#[test]
fn retries_are_still_delivered_after_a_shutdown() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("jobs", roomy())]);
        let (mut first, second) = (engine.share("jobs")?, engine.share("jobs")?);
        engine.publish("", "jobs", 7)?;
        first.recv()?.retry_after(MOMENT);
        engine.shutdown()?;
        let workers =
            [first, second].map(|it| thread::spawn(|| Vec::from_iter(it.into_iter().map(Held::into_payload))));
        assert_eq!(workers.map(|worker| worker.join().unwrap()).concat(), [7]);
        Ok(())
    });
}

/// Receives and settles in every way there is, until the queue is closed or it dies.
fn work(mut consumer: SharedConsumer<usize>, acknowledged: &[AtomicU32], rng: &mut SmallRng) {
    loop {
        let received = match rng.random_range(0..5) {
            0 => consumer.try_recv(),
            1 => poll_and_cancel(consumer.recv_async()).unwrap_or(Err(RecvError::Empty)),
            2 => block_on(consumer.next()).ok_or(RecvError::Closed),
            3 => block_on(consumer.recv_async()),
            _ => consumer.recv(),
        };
        let job = match received {
            Ok(job) => job,
            Err(RecvError::Empty) => continue,
            Err(RecvError::Closed) => return,
        };
        match rng.random_range(0..40) {
            0 => std::panic::resume_unwind(Box::new("it dies with a job in its hands")),
            1..5 => job.requeue(),
            5..8 => job.retry_after(Duration::from_micros(rng.random_range(0..2_000))),
            8..12 => job.reject(),
            _ => _ = acknowledged[job.into_payload()].fetch_add(1, Relaxed),
        }
    }
}

fn settle_at_random(engine: &Engine<usize>, jobs: usize, seed: u64) -> Vec<AtomicU32> {
    let (acknowledged, is_over) = (Vec::from_iter((0..jobs).map(|_| AtomicU32::new(0))), AtomicBool::new(false));
    // Without a consumer, a drain would not wait for the queue.
    let _standing = engine.share("jobs").unwrap();
    thread::scope(|scope| {
        for worker in 0..4 {
            let (acknowledged, is_over) = (&acknowledged, &is_over);
            scope.spawn(move || {
                let rng = &mut SmallRng::seed_from_u64(seed << 8 | worker);
                while !is_over.load(Relaxed) {
                    let life = || work(engine.share("jobs").unwrap(), acknowledged, rng);
                    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(life));
                }
            });
        }
        let publish = |jobs: std::ops::Range<usize>| {
            let mut publisher = engine.publisher();
            scope.spawn(move || jobs.into_iter().for_each(|job| publisher.publish("", "jobs", job).unwrap()))
        };
        [publish(0..jobs / 2), publish(jobs / 2..jobs)].into_iter().for_each(|thread| thread.join().unwrap());
        engine.drain();
        is_over.store(true, Relaxed);
        engine.shutdown().unwrap();
    });
    acknowledged
}

#[test]
fn every_copy_ends_acknowledged_dead_lettered_or_dropped_exactly_once() {
    const JOBS: usize = 3_000;
    let flavours = [
        roomy(),
        holding(8),
        holding(8).overflow(Overflow::DropHead),
        holding(8).overflow(Overflow::RejectPublishDlx),
        holding(2_000).message_ttl(Duration::from_millis(2)),
    ];
    for seed in 0..10 * seeds() {
        let (options, has_exchange) = (flavours[seed as usize % 5].clone().delivery_limit(2), seed % 10 < 5);
        watched(format!("seed {seed}"), PATIENCE, move || {
            let jobs = if has_exchange { dead_lettering(options, "failed") } else { options };
            let engine = start(Builder::new().workers(seed as usize % 3), &[("jobs", jobs), ("failed", roomy())]);
            let acknowledged = settle_at_random(&engine, JOBS, seed);

            let mut endings = Vec::from_iter(acknowledged.into_iter().map(AtomicU32::into_inner));
            let stats = engine.queue_stats("jobs").unwrap();
            assert_eq!(stats.delivered, u64::from(endings.iter().sum::<u32>()));
            let failed = ready(&mut engine.consume("failed")?);
            failed.iter().for_each(|&job| endings[job] += 1);
            assert!(endings.iter().all(|&count| count <= 1), "a job has ended twice");
            let gone = endings.iter().filter(|&&count| count == 0).count() as u64;
            assert_eq!((stats.dead_lettered, stats.dropped + stats.rejected), (failed.len() as u64, gone));
            assert_eq!((stats.held, stats.depth, has_exchange && gone > 0), (0, 0, false));
            Ok(())
        });
    }
}

#[test]
fn dead_letters_that_find_no_room_are_kept_and_hold_nobody_else_back() -> Outcome {
    let lossy = dead_lettering(holding(0).overflow(Overflow::DropHead), "dead");
    let engine =
        start(Builder::new().message_limit(100), &[("lossy", lossy), ("dead", holding(16)), ("other", roomy())]);
    (0..1_000).try_for_each(|number| engine.try_publish("", "lossy", number).map(drop))?;
    assert_eq!(fill(&mut engine.publisher(), "other").0, 100 - 16);
    assert_eq!(ready(&mut engine.consume("dead")?), upto(1_000));
    assert_eq!(fill(&mut engine.publisher(), "other").0, 16);
    Ok(())
}

#[test]
fn a_consumer_sees_the_end_only_when_nobody_can_put_a_message_back() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("jobs", roomy())]);
        let (mut dying, mut idle) = (engine.share("jobs")?, engine.share("jobs")?);
        engine.publish("", "jobs", 7)?;
        let job = dying.recv()?;
        engine.shutdown()?;
        assert_eq!([dying.try_recv().err(), idle.try_recv().err()], [Some(RecvError::Empty); 2]);
        let finishing = thread::spawn(|| Vec::from_iter(idle.into_iter().map(Held::into_payload)));
        drop((job, dying));
        assert_eq!(finishing.join().unwrap(), [7]);
        Ok(())
    });
}

#[test]
fn a_message_of_a_deleted_queue_counts_as_held_until_it_is_settled() -> Outcome {
    let engine = start(Builder::new(), &[("jobs", roomy())]);
    engine.publish("", "jobs", ())?;
    let job = engine.share("jobs")?.recv()?;
    engine.delete_queue("jobs")?;
    assert_eq!((engine.stats().held, engine.stats().delivered, engine.drain_timeout(MOMENT)), (1, 0, None));
    job.ack();
    assert_eq!((engine.stats().held, engine.stats().delivered, engine.drain()), (0, 1, 0));
    Ok(())
}

#[test]
fn messages_that_others_have_acknowledged_are_not_missed() -> Outcome {
    for options in [holding(8), roomy().message_ttl(PATIENCE)] {
        let engine = start(Builder::new(), &[("jobs", options)]);
        (0..7).try_for_each(|job| engine.publish("", "jobs", job).map(drop))?;
        let mut shared = engine.share("jobs")?;
        let first = shared.recv()?;
        shared.try_iter().take(5).for_each(Held::ack);
        drop((first, shared));
        assert!(engine.consume("jobs")?.try_iter().map(|job| (job.missed(), *job.payload())).eq([(0, 0), (0, 6)]));
    }
    Ok(())
}
