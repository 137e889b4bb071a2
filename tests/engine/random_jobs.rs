//! Retries, delays, priorities, TTLs, dead letters, resizing and a shutdown, all at once and at random.
//!
//! Each job is published to one queue. It has to end acknowledged, dropped or handed back, exactly once, and every
//! consumer's loop has to end.

use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use leveret::{Builder, Engine, Held, ManualClock, Message, Overflow, QueueOptions, QueueType, RecvError};
use rand::prelude::*;

use crate::harness::*;

const QUEUES: [&str; 3] = ["jobs", "wait", "failed"];

fn moment(rng: &mut SmallRng) -> Duration {
    Duration::from_micros(rng.random_range(0..3_000))
}

fn random_options(rng: &mut SmallRng) -> QueueOptions {
    use Overflow::{Block, DropHead, RejectPublish, RejectPublishDlx};
    let overflow = *[Block, Block, DropHead, RejectPublish, RejectPublishDlx].choose(rng).unwrap();
    let options = holding(*[3, 40, 2_000].choose(rng).unwrap()).overflow(overflow);
    match rng.random_range(0..5) {
        0 => options.max_priority(5),
        1 => options.queue_type(QueueType::Quorum),
        2 => options.delivery_limit(2),
        3 => options.message_ttl(10 * moment(rng)),
        _ => options,
    }
}

fn start_at_random(builder: Builder, rng: &mut SmallRng) -> Engine<usize> {
    let jobs = dead_lettering(random_options(rng), "wait");
    let wait = dead_lettering(random_options(rng).message_ttl(moment(rng)), "failed");
    start(builder, &[("jobs", jobs), ("wait", wait), ("failed", random_options(rng))])
}

fn random_job(number: usize, rng: &mut SmallRng) -> Message<'static, usize> {
    let job = Message::new("", "jobs", number);
    match rng.random_range(0..12) {
        0 | 1 => job.priority(rng.random_range(0..10)),
        2 => job.ttl(moment(rng)),
        3 => job.delay(moment(rng)),
        4 => job.delay(moment(rng)).ttl(moment(rng)).priority(7),
        _ => job,
    }
}

/// Returns the job's number if this was its end.
fn answer_at_random(job: Held<usize>, rng: &mut SmallRng) -> Option<usize> {
    match rng.random_range(0..10) {
        0 => job.requeue(),
        1 => job.requeue_uncounted(),
        2 => job.retry_after(moment(rng)),
        3 => job.reject_with("it failed"),
        4 => drop(job),
        5 => job.replay().unwrap_or_else(|error| error.message.requeue()),
        _ => return Some(job.into_payload()),
    }
    None
}

fn manage_at_random(engine: &Engine<usize>, rng: &mut SmallRng) {
    let queue = QUEUES.choose(rng).unwrap();
    match rng.random_range(0..20) {
        0 => _ = engine.purge(queue).unwrap(),
        1..8 => engine.set_capacity(queue, *[1, 30, 1_500].choose(rng).unwrap()).unwrap(),
        _ => _ = engine.peek(queue, rng.random_range(0..9)).unwrap(),
    }
}

/// `ended` has the jobs that were acknowledged or handed back.
fn assert_accounted_for(engine: &Engine<usize>, published: u64, mut ended: Vec<usize>) {
    let (count, stats) = (ended.len() as u64, engine.stats());
    ended.sort_unstable();
    assert!(ended.is_sorted_by(|a, b| a < b), "a job ended twice");
    assert_eq!((stats.depth, stats.held), (0, 0));
    assert_eq!(count + stats.dropped + stats.rejected, published, "{stats:?}");
    for queue in QUEUES.map(|name| engine.queue_stats(name).unwrap()) {
        assert_eq!(queue.delivered + queue.dead_lettered + queue.dropped, queue.enqueued, "{queue:?}");
    }
}

/// Plays one seed on one thread, and returns the order in which the jobs ended.
fn play(seed: u64) -> Vec<usize> {
    let (mut rng, clock) = (SmallRng::seed_from_u64(seed), ManualClock::new());
    let engine = start_at_random(Builder::new().clock(clock.clone()).message_limit(300), &mut rng);
    let mut consumers = ["jobs", "failed"].map(|queue| engine.share(queue).unwrap());
    let (mut held, mut ended, mut published, mut is_closed) = (Vec::new(), Vec::new(), 0, [false; 2]);
    for step in 0.. {
        assert!(step < 100_000, "seed {seed} never ends");
        let which = rng.random_range(0..2);
        match rng.random_range(0..20) {
            0..7 => published += engine.try_send(random_job(step, &mut rng)).map_or(0, |_| 1),
            7..12 => match consumers[which].try_recv() {
                Ok(_) if is_closed[which] => panic!("seed {seed}: a message came after the end"),
                Ok(job) => held.push(job),
                Err(error) => is_closed[which] = error == RecvError::Closed,
            },
            12..18 if !held.is_empty() => {
                ended.extend(answer_at_random(held.swap_remove(rng.random_range(0..held.len())), &mut rng));
            }
            18 if step < 1_000 => manage_at_random(&engine, &mut rng),
            _ => clock.advance(moment(&mut rng) / 4),
        }
        if step == 1_000 {
            engine.shutdown().unwrap();
        }
        if is_closed == [true; 2] || (step == 1_050 && seed.is_multiple_of(2)) {
            break;
        }
    }
    drop(held);
    let remaining = engine.take_remaining();
    assert!(remaining.is_empty() || is_closed != [true; 2], "seed {seed}: messages were stranded");
    ended.extend(remaining.into_iter().map(|job| job.into_payload()));
    assert_accounted_for(&engine, published, ended.clone());
    ended
}

#[test]
fn on_one_thread_every_job_ends_exactly_once_and_a_seed_always_plays_alike() {
    for seed in 0..100 * seeds() {
        assert_eq!(play(seed), play(seed), "seed {seed}");
    }
}

#[test]
fn on_many_threads_every_job_ends_exactly_once_and_every_loop_ends() {
    on_every_layout(|builder| {
        for seed in 0..6 * seeds() {
            let mut rng = SmallRng::seed_from_u64(seed);
            let (engine, ended) = (start_at_random(builder.clone(), &mut rng), &Mutex::new(Vec::new()));
            thread::scope(|scope| {
                for queue in ["jobs", "jobs", "failed"] {
                    let (consumer, mut rng) = (engine.share(queue).unwrap(), SmallRng::from_rng(&mut rng));
                    scope.spawn(move || {
                        let ours = Vec::from_iter(consumer.into_iter().filter_map(|it| answer_at_random(it, &mut rng)));
                        ended.lock().unwrap().extend(ours);
                    });
                }
                let mut publisher = engine.publisher();
                for first in (0..1_000).step_by(20) {
                    publisher
                        .send_batch(&mut (first..first + 20).map(|it| random_job(it, &mut rng)).collect())
                        .unwrap();
                    manage_at_random(&engine, &mut rng);
                }
                engine.shutdown().unwrap();
            });
            assert!(engine.take_remaining().is_empty(), "seed {seed}: messages were stranded");
            assert_accounted_for(&engine, 1_000, ended.lock().unwrap().clone());
        }
        Ok(())
    });
}
