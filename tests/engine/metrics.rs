//! What a monitoring system is told.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use leveret::{Builder, Engine, Message, Metrics, Overflow};

use crate::harness::*;

const SECOND: Duration = Duration::from_secs(1);

fn samples(engine: &Engine<usize>) -> HashMap<String, f64> {
    let page = engine.metrics().to_prometheus();
    let lines = page.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    lines.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect()
}

#[test]
fn no_counter_ever_goes_down() -> Outcome {
    let jobs = dead_lettering(holding(20).overflow(Overflow::DropHead), "sole");
    let engine = start(Builder::new(), &[("jobs", jobs), ("sole", holding(20))]);
    let (mut jobs, mut sole, is_done) = (engine.share("jobs")?, engine.consume("sole")?, AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            for number in (0..).take_while(|_| !is_done.load(Relaxed)) {
                let subscriber = engine.subscribe("amq.fanout", [""]);
                (0..5).for_each(|_| _ = engine.try_publish("amq.fanout", "", number));
                drop((subscriber, sole.try_iter().count()));
                jobs.try_iter().take(4).for_each(|job| match (number + job.returns() as usize) % 4 {
                    0 => job.ack(),
                    1 => job.reject(),
                    2 => job.requeue(),
                    _ => job.retry_after(MOMENT / 5),
                });
            }
        });
        let (mut before, mut fallen) = (samples(&engine), Vec::new());
        while engine.stats().published < 20_000 {
            let now = samples(&engine);
            fallen.extend(before.into_iter().filter(|(name, value)| name.contains("_total") && now[name] < *value));
            before = now;
        }
        is_done.store(true, Relaxed);
        assert_eq!(fallen, []);
    });
    Ok(())
}

#[test]
fn gauges_tell_consumers_capacity_running_jobs_and_waiting_retries() -> Outcome {
    let (engine, clock) = start_paused(&[("jobs", holding(50))]);
    let (mut first, mut second) = (engine.share("jobs")?, engine.share("jobs")?);
    (0..6).try_for_each(|job| engine.publish("", "jobs", job).map(drop))?;
    (0..2).for_each(|_| first.recv().unwrap().retry_after(PATIENCE));
    let _running = second.recv()?;
    clock.advance(SECOND * 3 / 2);
    let samples = samples(&engine);
    let gauge = |name| samples[&format!("leveret_queue_{name}{{queue=\"jobs\"}}")];
    let names = ["consumers", "capacity", "running", "delayed", "held", "depth", "oldest_age_seconds"];
    assert_eq!(names.map(gauge), [2.0, 50.0, 1.0, 2.0, 3.0, 3.0, 1.5]);
    Ok(())
}

#[test]
fn the_oldest_messages_age_is_known_wherever_it_lies() -> Outcome {
    for options in [roomy(), holding(99), roomy().max_priority(3)] {
        let (engine, clock) = start_paused(&[("q", options)]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q")?);
        assert_eq!(engine.oldest_age("q"), None);
        for priority in [None, Some(3)] {
            let message = |number| priority.into_iter().fold(Message::new("", "q", number), Message::priority);
            clock.advance(SECOND);
            publisher.send_batch(&mut (0..20).map(message).collect())?;
        }
        clock.advance(SECOND);
        consumer.recv()?;
        assert_eq!(engine.oldest_age("q"), Some(2 * SECOND));
        assert_eq!(ready(&mut consumer).len(), 39);
        publisher.send_batch(&mut (0..20).map(|number| Message::new("", "q", number)).collect())?;
        consumer.recv()?;
        clock.advance(SECOND);
        assert_eq!(engine.oldest_age("q"), Some(SECOND));
    }
    let (engine, clock) = start_paused(&[("q", roomy().max_priority(3))]);
    for priority in [2, 1, 3] {
        engine.send(Message::new("", "q", 0).priority(priority))?;
        clock.advance(SECOND);
    }
    Vec::from_iter(engine.share("q")?.try_iter()).into_iter().for_each(leveret::Held::requeue);
    assert_eq!(engine.oldest_age("q"), Some(3 * SECOND), "the oldest was put back behind a higher priority");

    let engine = start(Builder::new(), &[("q", roomy())]);
    engine.publish("", "q", 0)?;
    wait_until(|| engine.oldest_age("q").is_some_and(|age| (10 * MOMENT..PATIENCE).contains(&age)));
    Ok(())
}

#[test]
fn queues_with_generated_names_make_one_row() -> Outcome {
    let engine = start(Builder::new(), &[]);
    let mut subscribers = Vec::from_iter((0..200).map(|_| engine.subscribe("amq.fanout", [""]).unwrap()));
    engine.publish("amq.fanout", "", 0)?;
    subscribers.truncate(150);
    let metrics = engine.metrics();
    let [(name, stats)] = &metrics.queues[..] else { panic!("{metrics:?}") };
    assert_eq!(&**name, Metrics::GENERATED_QUEUES);
    assert_eq!((stats.consumers, stats.enqueued, stats.dropped, stats.depth), (150, 200, 50, 150));
    Ok(())
}
