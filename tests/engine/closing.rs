//! When a consumer is told that no message will come, and what a drain waits for.

use std::thread;
use std::time::Duration;

use leveret::{Builder, Engine, Held, ManualClock, Message, Overflow, RecvError, SharedConsumer};

use crate::harness::*;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test]
async fn a_loop_that_spawns_a_task_for_each_job_sees_every_retry_after_a_shutdown() -> Outcome {
    let engine = start(Builder::new(), &[("jobs", roomy())]);
    let mut jobs = engine.share("jobs")?;
    (0..100).try_for_each(|job| engine.publish("", "jobs", job).map(drop))?;
    engine.shutdown()?;
    while let Ok(job) = tokio::time::timeout(PATIENCE, jobs.recv_async()).await? {
        tokio::spawn(async move { if job.returns() == 0 { job.retry_after(MOMENT) } else { job.ack() } });
    }
    assert_eq!(engine.stats().delivered, 100);
    Ok(())
}

#[test]
fn no_consumer_sees_the_end_while_a_job_goes_back_and_forth() -> Outcome {
    let engine = start(Builder::new(), &[("jobs", roomy())]);
    engine.publish("", "jobs", 0)?;
    engine.shutdown()?;
    thread::scope(|scope| {
        for mut consumer in [(); 2].map(|()| engine.share("jobs").unwrap()) {
            scope.spawn(move || {
                for _ in 0..50_000 {
                    consumer.try_recv().map_or_else(|error| assert_eq!(error, RecvError::Empty), Held::requeue);
                }
            });
        }
    });
    Ok(())
}

#[test]
fn a_dead_letter_queue_stays_open_while_a_dead_letter_can_come_by_any_way() -> Outcome {
    let (engine, clock) = start_paused(&[("apart", dead_lettering(roomy(), "elsewhere"))]);
    engine.declare_queue_with("jobs", roomy().dead_letter_exchange("amq.topic"))?;
    engine.declare_queue_with("wait", dead_lettering(roomy().message_ttl(SECOND), "dead"))?;
    engine.declare_queue("dead")?;
    engine.declare_queue("elsewhere")?;
    engine.bind("amq.topic", "wait", "#")?;
    engine.publish("", "jobs", 1)?;
    engine.publish("", "apart", 2)?;
    let (mut jobs, mut dead, _unrelated) =
        (engine.share("jobs")?, engine.consume("dead")?, engine.share("apart")?.recv()?);
    engine.shutdown()?;

    assert_eq!(dead.try_recv().err(), Some(RecvError::Empty), "a job waits for its consumer");
    jobs.recv()?.retry_after(SECOND);
    assert_eq!(dead.try_recv().err(), Some(RecvError::Empty), "the job waits for a retry");
    clock.advance(SECOND);
    let job = jobs.recv()?;
    assert_eq!(dead.try_recv().err(), Some(RecvError::Empty), "the job is held");
    job.reject();
    assert_eq!(jobs.try_recv().err(), Some(RecvError::Closed));
    assert_eq!(dead.try_recv().err(), Some(RecvError::Empty), "the job will expire");
    clock.advance(SECOND);
    assert_eq!((dead.try_recv()?.into_payload(), dead.try_recv().err()), (1, Some(RecvError::Closed)));
    Ok(())
}

#[test]
fn whatever_ends_the_last_chance_of_a_dead_letter_wakes_its_consumer() {
    type Ending = fn(&Engine<usize>, &mut Option<SharedConsumer<usize>>);
    let endings: [Ending; 5] = [
        |_, jobs| jobs.as_mut().unwrap().recv().unwrap().ack(),
        |_, jobs| *jobs = None,
        |engine, _| drop(engine.purge("jobs")),
        |engine, _| drop(engine.take_remaining()),
        |engine, _| drop(engine.delete_queue("jobs")),
    ];
    for (number, end) in endings.into_iter().enumerate() {
        watched(format!("ending {number}"), PATIENCE, move || {
            let engine = start(Builder::new(), &[("jobs", dead_lettering(roomy(), "dead")), ("dead", roomy())]);
            engine.publish("", "jobs", 0)?;
            let (mut jobs, mut dead) = (Some(engine.share("jobs")?), engine.consume("dead")?);
            engine.shutdown()?;
            let (woken, wake_ups) = std::sync::mpsc::channel();
            let waker = waker_that(move || _ = woken.send(()));
            assert!(dead.poll_recv(&mut std::task::Context::from_waker(&waker)).is_pending());
            end(&engine, &mut jobs);
            wake_ups.try_recv()?;
            assert_eq!(dead.try_recv().err(), Some(RecvError::Closed));
            Ok(())
        });
    }
}

#[test]
fn a_stalled_lossy_subscriber_does_not_hold_up_a_drain() -> Outcome {
    let engine = start(Builder::new(), &[]);
    let mut stalled = engine.subscribe_with("amq.fanout", [""], holding(3).overflow(Overflow::DropHead))?;
    (0..10).try_for_each(|number| engine.publish("amq.fanout", "", number).map(drop))?;
    let _stalled = thread::spawn(move || stalled.recv().map(|_| stalled)).join().unwrap()?;
    assert_eq!(engine.drain_timeout(PATIENCE), Some(2));
    assert_eq!(engine.drain_timeout(Duration::ZERO), Some(2));
    assert_eq!(futures_lite::future::block_on(engine.drain_async()), 2);

    let _blocking = engine.subscribe("amq.fanout", [""])?;
    engine.publish("amq.fanout", "", 10)?;
    assert_eq!(engine.drain_timeout(MOMENT), None);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_async_drain_ends_with_the_work_under_paused_time() -> Outcome {
    let (engine, _clock) = start_paused(&[("shared", roomy()), ("sole", roomy())]);
    let (mut shared, mut sole) = (engine.share("shared")?, engine.consume("sole")?);
    tokio::spawn(async move {
        while let Ok(job) = shared.recv_async().await {
            tokio::time::sleep(SECOND).await;
            job.ack();
        }
    });
    tokio::spawn(async move {
        while sole.recv_async().await.is_ok() {
            tokio::time::sleep(SECOND).await;
        }
    });
    for (queue, jobs) in [("shared", 3), ("sole", 2)] {
        let start = tokio::time::Instant::now();
        (0..jobs).try_for_each(|job| engine.publish("", queue, job).map(drop))?;
        assert_eq!(tokio::time::timeout(PATIENCE, engine.drain_async()).await?, 0);
        assert_eq!(start.elapsed(), jobs * SECOND);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_busy_publisher_needs_no_real_time_under_a_manual_clock() -> Outcome {
    const COUNT: usize = 100_000;
    let engine = start(Builder::new().workers(2).clock(ManualClock::new()), &[("q", roomy())]);
    let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q")?);
    tokio::spawn(async move {
        for number in 0..COUNT {
            publisher.send_async(Message::new("", "q", number)).await.unwrap();
        }
    });
    for number in 0..COUNT {
        assert_eq!(*tokio::time::timeout(SECOND, consumer.recv_async()).await??.payload(), number);
    }
    assert_eq!(engine.stats().routed_by_workers, 0);
    Ok(())
}
