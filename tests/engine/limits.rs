//! Capacities, the engine's limit, and taking turns at them.

use std::pin::Pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier};
use std::task::{Context, Wake};
use std::thread;
use std::time::{Duration, Instant};

use leveret::{Binding, Builder, Engine, ExchangeKind, ExchangeOptions, Message, Overflow, Publisher, Refusal};

use crate::harness::*;

fn with_default_rings(test: fn(Builder) -> Outcome) {
    for workers in [0, 1, 3] {
        watched(format!("{workers} workers"), PATIENCE, move || test(Builder::new().workers(workers)));
    }
}

/// Sends as fast as it can, singly or in batches, until it is held back for a while. Returns how many were accepted.
fn flood(publisher: &mut Publisher<usize>, exchange: &str, key: &str, batch: usize) -> usize {
    let mut accepted = 0;
    loop {
        let mut messages = Vec::from_iter((0..batch).map(|number| Message::new(exchange, key, number)));
        let sent = match batch {
            1 => publisher.send_timeout(messages.remove(0), MOMENT).map_err(|error| {
                messages.push(error.message);
                error.refusal
            }),
            _ => publisher.send_batch_timeout(&mut messages, MOMENT),
        };
        accepted += batch - messages.len();
        if let Err(Refusal::QueueFull(_) | Refusal::EngineFull) = sent {
            publisher.flush().unwrap();
            return accepted;
        }
    }
}

fn flood_together(engine: &Engine<usize>, publishers: usize, exchange: &str, key: &str, batch: usize) -> usize {
    let together = &Barrier::new(publishers);
    thread::scope(|scope| {
        let flood = move || {
            let mut publisher = engine.publisher();
            together.wait();
            flood(&mut publisher, exchange, key, batch)
        };
        Vec::from_iter((0..publishers).map(|_| scope.spawn(flood))).into_iter().map(|it| it.join().unwrap()).sum()
    })
}

fn declare_many(engine: &Engine<usize>, count: usize, options: leveret::QueueOptions) -> Vec<String> {
    let names = Vec::from_iter((0..count).map(|index| format!("q{index}")));
    let declare = |edit: &mut leveret::Edit, name: &str| {
        edit.declare_queue_with(name, options.clone())?;
        edit.bind("amq.fanout", name, "")
    };
    engine.edit(|edit| names.iter().try_for_each(|name| declare(edit, name))).unwrap();
    names
}

#[test]
fn a_small_queue_takes_exactly_its_capacity_even_from_a_busy_publisher() {
    with_default_rings(|builder| {
        let engine = start(builder, &[]);
        engine.declare_exchange("front", ExchangeKind::Fanout)?;
        engine.add_binding(&Binding::exchange("front", "amq.fanout", ""))?;
        engine.declare_exchange("sieve", ExchangeOptions::new(ExchangeKind::Direct).alternate("amq.fanout"))?;
        let mut publisher = engine.publisher();
        for (capacity, batch) in [(1, 1), (16, 1), (16, 300), (1024, 1), (1024, 20_000)] {
            for exchange in ["", "amq.fanout", "front", "sieve"] {
                engine.declare_queue_with("q", holding(capacity))?;
                engine.bind("amq.fanout", "q", "")?;
                make_busy(&engine, &mut publisher);
                assert_eq!(flood(&mut publisher, exchange, "q", batch), capacity, "through {exchange:?}");
                assert_eq!(engine.consume("q")?.recv()?.into_payload(), 0);
                assert_eq!(flood(&mut publisher, exchange, "q", batch), 1);
                engine.delete_queue("q")?;
            }
        }
        Ok(())
    });
}

#[test]
fn racing_publishers_overfill_a_small_queue_by_one_each_and_a_large_one_by_its_capacity() {
    with_default_rings(|builder| {
        let engine = start(builder, &[("other", roomy())]);
        for (capacity, publishers, batch) in [(16, 8, 100), (1025, 300, 50), (5_000, 8, 1), (20_000, 3, 4_000)] {
            engine.declare_queue_with("q", holding(capacity))?;
            engine.bind("amq.topic", "q", "q")?;
            let accepted = flood_together(&engine, publishers, "amq.topic", "q", batch);
            let most = if capacity <= 1024 { capacity + publishers } else { 2 * capacity };
            assert!((capacity..=most).contains(&accepted), "{accepted} for a capacity of {capacity}");
            assert_eq!(engine.queue_stats("q").unwrap().depth, accepted as u64);
            engine.try_publish("", "other", 0)?;
            engine.delete_queue("q")?;
        }
        Ok(())
    });
}

#[test]
fn a_full_queue_gets_no_more_through_an_exchange_that_it_is_bound_to_later() {
    with_default_rings(|builder| {
        let engine = start(builder, &[("q", holding(3_000))]);
        let mut publisher = engine.publisher();
        let full = flood(&mut publisher, "amq.fanout", "", 500);
        for exchange in ["x", "y", "z"] {
            engine.declare_exchange(exchange, ExchangeKind::Fanout)?;
            engine.bind(exchange, "q", "")?;
            assert_eq!(flood(&mut publisher, exchange, "", 500), 0);
        }
        assert_eq!(engine.purge("q")?, full as u64);
        Ok(())
    });
}

#[test]
fn workers_carry_sustained_load_also_beside_a_full_or_small_queue() {
    with_workers(&[1, 3], |builder| {
        let engine = start(builder, &[("full", holding(2_000)), ("small", holding(4))]);
        engine.declare_queue_with("q", holding(usize::MAX))?;
        engine.bind("amq.topic", "q", "#")?;
        let mut publisher = engine.publisher();
        flood(&mut publisher, "", "full", 1);
        wait_until(|| {
            let before = engine.stats().routed_by_workers;
            (0..2_000).for_each(|number| publisher.publish("amq.topic", "a", number).unwrap());
            publisher.flush().unwrap();
            engine.stats().routed_by_workers > before + 1_000
        });
        Ok(())
    });
}

#[test]
fn a_wide_message_passes_the_engines_limit_by_a_tenth_at_most() {
    const LIMIT: u64 = 200_000;
    with_default_rings(|builder| {
        for (exchange, queues, publishers, batch) in [
            ("amq.fanout", 2_000, 1, 1),
            ("amq.fanout", 2_000, 8, 1_000),
            ("amq.fanout", 50, 4, 1),
            ("amq.direct", 2_000, 8, 1_000),
            ("amq.direct", 300, 4, 1_000),
        ] {
            let engine = start(builder.clone().message_limit(LIMIT as usize), &[]);
            let names = declare_many(&engine, queues, roomy());
            engine.edit(|edit| names.iter().try_for_each(|name| edit.bind("amq.direct", name, "")))?;
            flood_together(&engine, publishers, exchange, "", batch);
            let depth = engine.stats().depth;
            assert!((LIMIT * 9 / 10..=LIMIT * 11 / 10).contains(&depth), "{depth} in {queues} queues");
        }
        Ok(())
    });
}

#[test]
fn the_engines_limit_counts_only_what_is_queued() {
    with_default_rings(|builder| {
        // So large that changes to the count are reported in steps, which an idle consumer must not sit on.
        const LIMIT: usize = 1 << 17;
        let engine = start(builder.message_limit(LIMIT), &[("deep", holding(2 * LIMIT))]);
        let (mut publisher, mut idle) = (engine.publisher(), Vec::new());
        for name in declare_many(&engine, 400, roomy()) {
            publisher.try_send_batch(&mut (0..51).map(|number| Message::new("", &name, number)).collect())?;
            let mut consumer = engine.consume(&name)?;
            assert_eq!(consumer.iter().take(51).count(), 51);
            idle.push(consumer);
        }
        publisher.send_batch(&mut (0..LIMIT - 100).map(|number| Message::new("", "deep", number)).collect())?;
        publisher.flush()?;
        assert!(engine.publisher().try_publish("", "deep", 0).is_ok());
        Ok(())
    });
}

#[test]
fn a_queue_that_drops_holds_nobody_back_even_at_the_engines_limit() {
    with_default_rings(|builder| {
        let engine = start(builder.message_limit(1_000), &[]);
        declare_many(&engine, 64, holding(100).overflow(Overflow::DropHead));
        engine.declare_queue("blocking")?;
        let mut publisher = engine.publisher();
        (0..200).try_for_each(|number| publisher.try_publish("amq.fanout", "", number))?;
        assert!(flood(&mut publisher, "", "blocking", 1) >= 1_000);
        assert_eq!(publisher.try_publish("", "blocking", 0).unwrap_err().refusal, Refusal::EngineFull);
        Ok((0..200).try_for_each(|number| publisher.try_publish("amq.fanout", "", number))?)
    });
}

#[test]
fn a_queue_that_drops_holds_its_capacity_against_racing_publishers_and_keeps_serving_its_consumer() {
    with_default_rings(|builder| {
        let engine = start(builder, &[("q", holding(8).overflow(Overflow::DropHead))]);
        let (mut consumer, is_running) = (engine.consume("q")?, AtomicBool::new(true));
        (0..8).try_for_each(|number| engine.publish("", "q", number).map(drop))?;
        let mut missed = 0;
        thread::scope(|scope| {
            for mut publisher in [(); 4].map(|()| engine.publisher()) {
                let is_running = &is_running;
                scope.spawn(move || {
                    (0..).take_while(|_| is_running.load(SeqCst)).try_for_each(|n| publisher.publish("", "q", n))
                });
            }
            for _ in 0..200 {
                wait_until(|| engine.queue_stats("q").unwrap().depth >= 8);
                missed += consumer.try_recv().expect("a full queue is never found empty").missed();
            }
            is_running.store(false, SeqCst);
        });
        engine.publish("", "q", 0)?;
        assert_eq!(engine.queue_stats("q").unwrap().depth, 8);
        missed += consumer.try_iter().map(|delivery| delivery.missed()).sum::<u64>();
        assert_eq!(missed, engine.queue_stats("q").unwrap().dropped);
        Ok(())
    });
}

#[test]
fn a_small_lossy_queue_gets_a_busy_publishers_messages_one_by_one() {
    with_default_rings(|builder| {
        let engine = start(builder, &[("q", holding(256).overflow(Overflow::DropHead))]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q")?);
        make_busy(&engine, &mut publisher);
        for first in (0..20_000).step_by(200) {
            (first..first + 200).try_for_each(|number| publisher.publish("amq.fanout", "", number))?;
            assert_eq!(ready(&mut consumer), Vec::from_iter(first..first + 200));
        }
        Ok(())
    });
}

#[test]
fn publishers_that_wait_for_one_queue_take_turns() {
    const PUBLISHERS: usize = 16;
    with_workers(&[1], |builder| {
        for (capacity, burst) in [(4, 1), (16, 16), (2_000, 1), (65_536, 256)] {
            let engine = start(builder.clone(), &[("q", holding(capacity))]);
            let (mut consumer, mut shares) = (engine.consume("q")?, [0; PUBLISHERS]);
            while engine.try_publish("", "q", PUBLISHERS).is_ok() {}
            thread::scope(|scope| {
                for (me, mut publisher) in [(); PUBLISHERS].map(|()| engine.publisher()).into_iter().enumerate() {
                    scope.spawn(move || while publisher.publish("", "q", me).is_ok() {});
                }
                // The pauses make the consumer the slow side. Nothing depends on how long they are.
                thread::sleep(20 * MOMENT);
                for _ in 0..30 * PUBLISHERS {
                    wait_until(|| engine.queue_stats("q").unwrap().depth >= capacity as u64);
                    thread::sleep(Duration::from_micros(200));
                    let batch = consumer.recv_batch(burst).unwrap();
                    batch.iter().for_each(|it| shares.get_mut(*it.payload()).into_iter().for_each(|share| *share += 1));
                }
                engine.shutdown().unwrap();
            });
            consumer.iter().for_each(|it| shares.get_mut(*it.payload()).into_iter().for_each(|share| *share += 1));
            let (least, most) = (shares.iter().min().unwrap(), shares.iter().max().unwrap());
            assert!(*most <= 2 * least, "capacity {capacity}: {shares:?}");
        }
        Ok(())
    });
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

type Sending<'a> = Pin<Box<dyn Future<Output = bool> + 'a>>;

/// So many publishers that wait, and how often any of them has been woken.
fn waiting<'a>(
    engine: &Engine<usize>,
    count: usize,
    exchange: &'a str,
    key: &'a str,
) -> (Vec<Sending<'a>>, Arc<Wakes>) {
    let wakes = Arc::new(Wakes::default());
    let wait = |_| {
        let mut publisher = engine.publisher();
        let mut sending: Sending = Box::pin(async move { publisher.publish_async(exchange, key, 0).await.is_ok() });
        assert!(sending.as_mut().poll(&mut Context::from_waker(&Arc::clone(&wakes).into())).is_pending());
        sending
    };
    (Vec::from_iter((0..count).map(wait)), wakes)
}

#[test]
fn a_freed_place_wakes_one_publisher_and_an_edit_only_those_that_it_concerns() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", holding(1)), ("r", holding(1)), ("other", roomy())]);
        engine.declare_exchange("sieve", ExchangeOptions::new(ExchangeKind::Direct).alternate("amq.direct"))?;
        engine.bind("amq.direct", "r", "r")?;
        engine.bind("amq.topic", "q", "q")?;
        engine.publish("amq.fanout", "", 0)?;
        let (mut for_q, q_wakes) = waiting(&engine, 100, "amq.topic", "q");
        let (_for_r, r_wakes) = waiting(&engine, 100, "sieve", "r");
        let wakes = || [&q_wakes, &r_wakes].map(|wakes| wakes.0.swap(0, SeqCst));

        engine.bind("amq.topic", "other", "elsewhere")?;
        engine.unbind("amq.topic", "other", "elsewhere")?;
        engine.declare_queue("new")?;
        assert_eq!(wakes(), [0, 0]);

        engine.consume("q")?.recv()?;
        assert_eq!(wakes(), [1, 0]);
        drop(for_q.remove(0));
        assert_eq!(wakes(), [1, 0], "one that gives up passes its wake-up on");

        engine.bind("sieve", "other", "r")?;
        assert_eq!(wakes(), [0, 100], "their messages no longer go to the alternate");
        engine.unbind("amq.topic", "q", "q")?;
        assert_eq!(wakes(), [98, 0]);
        Ok(())
    });
}

#[test]
fn a_waiting_publisher_that_is_never_polled_again_holds_up_nobody() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", holding(4))]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q")?);
        fill(&mut publisher, "q");
        let _forgotten = waiting(&engine, 2, "", "q");
        let sending = thread::spawn(move || (0..100).try_for_each(|number| publisher.publish("", "q", number)));
        assert_eq!(consumer.iter().take(104).count(), 104);
        Ok(sending.join().unwrap()?)
    });
}

#[test]
fn a_send_gives_up_at_its_deadline_and_leaves_the_line() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", holding(1))]);
        engine.publish("", "q", 0)?;
        let began = Instant::now();
        let error = engine.send_timeout(Message::new("", "q", 1), MOMENT).unwrap_err();
        assert!(began.elapsed() >= MOMENT);
        assert_eq!((error.refusal, error.message.payload), (Refusal::QueueFull("q".into()), 1));
        engine.consume("q")?.recv()?;
        Ok(engine.try_publish("", "q", 2).map(drop)?)
    });
}

#[test]
fn a_sink_that_is_no_longer_polled_uses_up_no_wake_up() {
    use futures_util::SinkExt;
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", holding(1))]);
        engine.publish("", "q", 0)?;
        let mut sink = engine.publisher().into_sink();
        assert!(crate::asynchronous::poll_and_cancel(sink.send(Message::new("", "q", 1))).is_none());
        let (_behind_it, wakes) = waiting(&engine, 1, "", "q");
        engine.consume("q")?.recv()?;
        assert_eq!(wakes.0.load(SeqCst), 1);
        Ok(engine.try_publish("", "q", 2).map(drop)?)
    });
}

#[test]
fn a_message_too_wide_for_the_engines_room_holds_up_no_narrow_one() {
    on_every_layout(|builder| {
        let engine = start(builder.message_limit(1_000), &[]);
        declare_many(&engine, 500, roomy());
        (0..1_000).try_for_each(|number| engine.publish("", ["q0", "q1"][number / 700], 0).map(drop))?;
        let (mut wide, wide_wakes) = waiting(&engine, 1, "amq.fanout", "");
        let (_narrow, narrow_wakes) = waiting(&engine, 1, "", "q1");
        engine.purge("q1")?;
        assert!(wide[0].as_mut().poll(&mut Context::from_waker(&wide_wakes.into())).is_pending());
        assert_eq!(narrow_wakes.0.load(SeqCst), 1);
        Ok(())
    });
}

#[test]
fn deleting_queues_under_their_consumers_leaves_the_engines_limit_whole() {
    with_workers(&[0], |builder| {
        let engine = start(builder.message_limit(5_000), &[]);
        for _ in 0..300 {
            engine.declare_queue("q")?;
            engine.publisher().try_send_batch(&mut (0..1_000).map(|number| Message::new("", "q", number)).collect())?;
            let (mut consumer, together) = (engine.share("q")?, Barrier::new(2));
            thread::scope(|scope| {
                scope.spawn(|| (together.wait(), consumer.try_recv().map(leveret::Held::ack)));
                together.wait();
                engine.delete_queue("q")
            })?;
        }
        engine.declare_queue("probe")?;
        assert_eq!(fill(&mut engine.publisher(), "probe"), (5_000, Refusal::EngineFull));
        Ok(())
    });
}
