//! Jobs that fail: backing off, waiting for a retry, and going to a dead-letter queue and back.

use std::time::Duration;

use leveret::{Builder, DeathReason, ManualClock, Message, Overflow, QueueOptions, QueueType, Refusal};
use rand::prelude::*;

use crate::harness::*;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_job_that_is_dropped_again_and_again_steps_aside_for_a_growing_delay() -> Outcome {
    let (engine, clock) = start_paused(&[("jobs", roomy())]);
    (0..3).try_for_each(|job| engine.publish("", "jobs", job).map(drop))?;
    let mut consumer = engine.share("jobs")?;
    (0..3).for_each(|_| assert_eq!(*consumer.try_recv().unwrap().payload(), 0));
    assert_eq!(take_all(&mut consumer), [1, 2]);

    let mut delays = Vec::new();
    for _ in 0..300 {
        let due = clock.next_due().unwrap();
        delays.push((due - clock.now()).as_millis());
        clock.advance_to(due);
        drop(consumer.try_recv()?);
    }
    assert_eq!(delays[..4], [10, 20, 40, 80]);
    assert!(delays[12..].iter().all(|&delay| delay == 30_000));
    Ok(())
}

#[test]
fn requeue_keeps_rabbitmqs_rule_however_often_it_is_called() -> Outcome {
    let unlimited_quorum = roomy().queue_type(QueueType::Quorum).arguments([("x-delivery-limit", -1)]);
    for (options, expected) in [(roomy(), [0; 6]), (unlimited_quorum, [0, 1, 0, 1, 0, 1])] {
        let engine = start(Builder::new(), &[("jobs", options)]);
        (0..2).try_for_each(|job| engine.publish("", "jobs", job).map(drop))?;
        let mut consumer = engine.share("jobs")?;
        for number in expected {
            let job = consumer.try_recv()?;
            assert_eq!(*job.payload(), number);
            job.requeue();
        }
    }
    Ok(())
}

#[test]
fn an_uncounted_requeue_does_not_use_up_the_delivery_limit() -> Outcome {
    let engine = start(Builder::new(), &[("jobs", roomy().delivery_limit(1))]);
    engine.publish("", "jobs", 0)?;
    let mut consumer = engine.share("jobs")?;
    (0..5).for_each(|_| consumer.try_recv().unwrap().requeue_uncounted());
    (0..2).for_each(|_| consumer.try_recv().unwrap().requeue());
    assert_eq!((consumer.try_recv().is_err(), engine.stats().dropped), (true, 1));
    Ok(())
}

#[test]
fn retries_join_the_back_in_the_order_in_which_they_fall_due() -> Outcome {
    let (engine, clock) = start_paused(&[("jobs", roomy())]);
    let (mut consumer, mut rng) = (engine.share("jobs")?, SmallRng::seed_from_u64(1));
    let delays = Vec::from_iter((0..5_000).map(|_| Duration::from_micros(rng.random_range(1..50_000))));
    for (job, &delay) in delays.iter().enumerate() {
        engine.publish("", "jobs", job)?;
        consumer.try_recv()?.retry_after(delay);
    }
    engine.publish("", "jobs", delays.len())?;
    clock.advance(SECOND);
    let mut expected = upto(delays.len() + 1);
    expected.sort_by_key(|&job| delays.get(job));
    assert_eq!(take_all(&mut consumer), expected);
    Ok(())
}

#[test]
fn an_hour_long_outage_holds_publishers_back_and_leaves_other_queues_alone() -> Outcome {
    const CAPACITY: u64 = 500;
    for overflow in [Overflow::Block, Overflow::RejectPublish, Overflow::DropHead] {
        let clock = ManualClock::new();
        let builder = Builder::new().clock(clock.clone()).message_limit(2 * CAPACITY as usize);
        let engine = start(builder, &[("jobs", holding(CAPACITY as usize).overflow(overflow)), ("other", roomy())]);
        let (mut failing, mut other, census) = (engine.share("jobs")?, engine.consume("other")?, Census::default());
        let mut accepted = 0;
        while clock.now() < 3600 * SECOND {
            for _ in 0..20 {
                accepted += engine.try_publish("", "jobs", census.payload()).map_or(0, |it| it.queues as u64);
            }
            failing.try_iter().for_each(|job| job.retry_after(60 * SECOND));
            engine.try_publish("", "other", Default::default())?;
            other.try_recv()?;
            assert!(census.alive() as u64 <= CAPACITY);
            clock.advance(5 * SECOND);
        }
        let stats = engine.queue_stats("jobs").unwrap();
        assert_eq!((stats.delayed + stats.depth, accepted - stats.dropped), (CAPACITY, CAPACITY));
        assert_eq!(stats.dropped > 0, overflow == Overflow::DropHead);
    }
    Ok(())
}

#[test]
fn a_queue_that_nobody_has_sized_has_more_room_for_retries_but_not_without_end() -> Outcome {
    let (engine, _clock) = start_paused(&[("jobs", roomy())]);
    let mut consumer = engine.share("jobs")?;
    while engine.try_publish("", "jobs", ()).is_ok() {
        consumer.try_recv()?.retry_after(SECOND);
    }
    assert_eq!(engine.stats().delayed, 4 * QueueOptions::DEFAULT_CAPACITY as u64);
    Ok(())
}

#[test]
fn a_waiting_retry_keeps_its_room_in_the_engines_limit() -> Outcome {
    let engine = start(Builder::new().clock(ManualClock::new()).message_limit(2), &[("jobs", roomy())]);
    let mut consumer = engine.share("jobs")?;
    for job in 0..2 {
        engine.try_publish("", "jobs", job)?;
        consumer.try_recv()?.retry_after(SECOND);
    }
    assert_eq!(engine.try_publish("", "jobs", 2).unwrap_err().refusal, Refusal::EngineFull);
    assert_eq!(engine.purge("jobs")?, 2);
    Ok(engine.try_publish("", "jobs", 2).map(drop)?)
}

#[test]
fn a_waiting_retry_leaves_its_consumer_free_for_a_message_with_no_time_to_wait() -> Outcome {
    let engine = start(Builder::new(), &[("jobs", roomy())]);
    let mut consumer = engine.share("jobs")?;
    engine.publish("", "jobs", 0)?;
    consumer.recv()?.retry_after(PATIENCE);
    // A message that is not spared for a free consumer has expired by the next reading of the clock.
    wait_until(|| {
        engine.send(Message::new("", "jobs", 1).ttl(Duration::ZERO)).unwrap();
        std::thread::sleep(MOMENT);
        take_all(&mut consumer) == [1]
    });
    Ok(())
}

#[test]
fn a_dead_letter_carries_its_cause_and_goes_back_to_its_own_queue_alone() -> Outcome {
    let jobs = dead_lettering(holding(1).max_priority(5), "failed");
    let engine = start(Builder::new(), &[("jobs", jobs), ("audit", roomy())]);
    engine.declare_queue("failed")?;
    engine.send(Message::new("amq.fanout", "resize", 7).priority(3))?;
    let (mut jobs, mut failed) = (engine.share("jobs")?, engine.share("failed")?);
    jobs.recv()?.reject_with(format_args!("error {}", 503));
    let letter = failed.try_recv()?;
    assert_eq!((letter.rejection_cause(), letter.routing_key()), (Some("error 503"), "failed"));

    engine.publish("", "jobs", 8)?;
    let error = letter.replay().unwrap_err();
    assert_eq!(error.refusal, Refusal::QueueFull("jobs".into()));
    assert_eq!(jobs.recv()?.replay().unwrap_err().refusal, Refusal::Unroutable, "it is no dead letter");
    assert_eq!(take_all(&mut jobs), [8]);
    assert!(error.message.replay().is_ok());

    let again = jobs.try_recv()?;
    assert_eq!((again.exchange(), again.routing_key(), again.priority()), ("amq.fanout", "resize", Some(3)));
    assert_eq!(["failed", "audit"].map(|name| engine.queue_stats(name).unwrap().depth), [0, 1]);
    again.reject();
    let letter = failed.try_recv()?;
    assert_eq!((letter.rejection_cause(), letter.deaths()[0].count), (None, 2));
    engine.shutdown()?;
    assert_eq!(letter.replay().unwrap_err().refusal, Refusal::Closed);
    Ok(())
}

#[test]
fn a_quorum_queue_takes_dead_letters_past_its_limit() -> Outcome {
    let full = || holding(2).overflow(Overflow::RejectPublish);
    for (options, kept) in [(full(), 2), (full().queue_type(QueueType::Quorum), 5)] {
        let engine = start(Builder::new(), &[("jobs", dead_lettering(roomy(), "failed")), ("failed", options)]);
        (0..5).try_for_each(|job| engine.publish("", "jobs", job).map(drop))?;
        engine.share("jobs")?.try_iter().for_each(|job| job.reject());
        assert!(engine.publish("", "failed", 9)?.is_refused());
        let failed = Vec::from_iter(engine.consume("failed")?.try_iter());
        assert!(failed.len() == kept && failed.iter().all(|it| it.deaths()[0].reason == DeathReason::Rejected));
    }
    Ok(())
}

#[test]
fn full_queues_that_dead_letter_to_each_other_make_a_bounded_storm() -> Outcome {
    let mesh = QueueOptions::default().capacity(10).overflow(Overflow::DropHead).dead_letter_exchange("amq.fanout");
    let names = Vec::from_iter((0..12).map(|number| format!("q{number}")));
    let engine = start(Builder::new(), &Vec::from_iter(names.iter().map(|name| (&**name, mesh.clone()))));
    (0..11).try_for_each(|number| engine.try_publish("amq.fanout", "", number).map(drop))?;
    let stats = engine.stats();
    assert!((60_000..70_000).contains(&stats.enqueued), "{stats:?}");
    let left = engine.take_remaining().len() as u64;
    assert_eq!((left, stats.dead_lettered + stats.dropped + left), (120, stats.enqueued));
    Ok(())
}
