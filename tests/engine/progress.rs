//! Guarantees 6 and 8: nobody waits on a paused thread, no wake-up is lost, and idleness is free.

use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::task::Context;
use std::thread;

use leveret::{Message, Overflow, Path, Wait};

#[cfg(unix)]
use crate::harness::suspend::Suspendable;
use crate::harness::*;

/// Tells the paths apart by a consumer's wake-up. It comes after a batch's first message on the direct path, after the
/// whole batch in bulk, and from a worker's thread through a ring.
#[test]
fn each_layout_takes_the_path_that_it_forces() {
    on_every_layout_with_its_path(|builder, path| {
        let Some(path) = path else { return Ok(()) };
        // Left to choose, a publisher would deliver the small batch directly and the large one in bulk.
        for batch in [3, 100] {
            let engine = start(builder.clone(), &[("q", roomy())]);
            let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q")?);
            let ((report, wakeups), same_engine) = (mpsc::channel(), engine.clone());
            let waker = waker_that(move || _ = report.send((is_on_worker(), same_engine.stats().depth)));
            assert!(consumer.poll_recv(&mut Context::from_waker(&waker)).is_pending());

            publisher.send_batch(&mut (0..batch).map(|number| Message::new("", "q", number)).collect())?;
            publisher.flush()?;
            let ((is_woken_by_worker, depth), by_workers) = (wakeups.recv()?, engine.stats().routed_by_workers);
            match path {
                Path::Direct => assert_eq!((is_woken_by_worker, depth, by_workers), (false, 1, 0)),
                Path::Bulk => assert_eq!((is_woken_by_worker, depth, by_workers), (false, batch, 0)),
                Path::Ring => assert_eq!((is_woken_by_worker, by_workers), (true, batch)),
            }
        }
        Ok(())
    });
}

#[test]
fn a_lone_message_wakes_everyone_on_its_way() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("ping", roomy()), ("pong", roomy())]);
        let (mut echo, mut pings) = (engine.publisher(), engine.consume("ping")?);
        let echoing =
            thread::spawn(move || pings.iter().try_for_each(|ping| echo.publish("", "pong", *ping.payload())));
        let (mut publisher, mut pongs) = (engine.publisher(), engine.consume("pong")?);
        for number in 0..1_000_u64 {
            // A sweep of pauses meets the other threads at each stage of falling asleep.
            let pause = std::time::Instant::now() + std::time::Duration::from_micros(number % 200);
            while std::time::Instant::now() < pause {
                std::hint::spin_loop();
            }
            publisher.publish("", "ping", number)?;
            assert_eq!(*pongs.recv()?.payload(), number);
        }
        engine.shutdown()?;
        Ok(echoing.join().unwrap()?)
    });
}

#[test]
fn busy_polling_delivers_and_shuts_down() {
    on_every_layout(|builder| {
        let engine = start(builder.wait(Wait::BusyPoll), &[("q", holding(16))]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q")?);
        let receiving =
            thread::spawn(move || consumer.iter().map(|delivery| delivery.into_payload()).collect::<Vec<_>>());
        (0..100).try_for_each(|number| publisher.publish("", "q", number))?;
        engine.shutdown()?;
        assert_eq!(receiving.join().unwrap(), upto(100));
        Ok(())
    });
}

/// How many times a test suspends a thread, for each layout and kind of queue.
#[cfg(unix)]
const SUSPENSIONS: usize = 150;

/// A lock anywhere on the producer's way would sooner or later be held during a suspension, and the test would hang.
#[test]
#[cfg(unix)]
fn a_producer_suspended_at_any_instruction_stops_nobody_else() {
    on_every_layout(|builder| {
        let lossy = [holding(2).overflow(Overflow::DropHead), holding(1_000).overflow(Overflow::RejectPublish)];
        for options in [roomy(), holding(1_000)].into_iter().chain(lossy) {
            let engine = start(builder.clone(), &[("q", options)]);
            let (mut suspended, mut other, mut consumer) =
                (engine.publisher(), engine.publisher(), engine.consume("q")?);
            let mut producer = Suspendable::spawn(move || suspended.publish("amq.fanout", "suspended", ()).is_ok());
            for _ in 0..SUSPENSIONS {
                producer.while_suspended(|| {
                    consumer.try_iter().count();
                    // This call opens no ring, so it does not need a worker that the producer was about to wake.
                    other.try_publish("amq.fanout", "other", ()).unwrap();
                    assert!(consumer.try_iter().any(|delivery| delivery.routing_key() == "other"));
                });
            }
            engine.shutdown()?;
            producer.join();
        }
        Ok(())
    });
}

#[test]
#[cfg(unix)]
fn a_shared_consumer_suspended_at_any_instruction_stops_nobody_else() {
    with_workers(&[0], |builder| {
        for options in [roomy(), holding(1_000)] {
            let engine = start(builder.clone(), &[("q", options)]);
            let (mut suspended, mut other, same_engine) = (engine.share("q")?, engine.share("q")?, engine.clone());
            let mut consumer = Suspendable::spawn(move || {
                suspended.try_recv().into_iter().for_each(|job| job.ack());
                same_engine.publish("amq.fanout", "suspended", ()).is_ok()
            });
            for _ in 0..5 * SUSPENSIONS {
                consumer.while_suspended(|| {
                    engine.publish("amq.fanout", "other", ()).unwrap();
                    let mut is_others = false;
                    while !is_others {
                        let job = other.try_recv().expect("the message that has just been published");
                        is_others = job.routing_key() == "other";
                        job.ack();
                    }
                });
            }
            engine.shutdown()?;
            consumer.join();
        }
        Ok(())
    });
}

/// A queue that drops its oldest message runs that payload's destructor during a publish, which is where this pauses.
#[test]
fn a_producer_paused_in_a_payloads_destructor_stops_nobody_else() {
    with_workers(&[0], |builder| {
        let engine = start(builder, &[("q", holding(1).overflow(Overflow::DropHead))]);
        let (mut paused, mut other, gate) = (engine.publisher(), engine.publisher(), Arc::new(Barrier::new(2)));
        let inside = gate.clone();
        paused.publish("", "q", OnDrop::run(move || (0..2).for_each(|_| _ = inside.wait())))?;
        let pausing = thread::spawn(move || paused.publish("", "q", OnDrop::default()));
        gate.wait();

        let mut consumer = engine.consume("q")?;
        for _ in 0..100 {
            other.publish("amq.fanout", "other", OnDrop::default())?;
            other.flush()?;
            assert!(consumer.try_iter().any(|delivery| delivery.routing_key() == "other"));
        }
        gate.wait();
        Ok(pausing.join().unwrap()?)
    });
}

#[test]
fn messages_flow_while_a_writer_is_paused_inside_an_edit() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", roomy())]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q")?);
        engine.edit(|edit| {
            edit.unbind("amq.fanout", "q", "")?;
            publisher.publish("amq.fanout", "", 7)?;
            assert_eq!(*consumer.recv()?.payload(), 7);
            Ok(())
        })
    });
}

#[test]
fn the_start_hook_runs_once_on_each_worker() {
    with_workers(&[3], |builder| {
        let started = Arc::new(Mutex::new(Vec::new()));
        let log = started.clone();
        let hook = move |index| log.lock().unwrap().push((index, thread::current().id()));
        start::<()>(builder.on_worker_start(hook), &[]).shutdown()?;
        let (mut indexes, threads): (Vec<_>, std::collections::HashSet<_>) =
            started.lock().unwrap().iter().copied().unzip();
        indexes.sort_unstable();
        assert_eq!((indexes, threads.len()), (upto(3), 3));
        Ok(())
    });
}

#[test]
#[cfg(target_os = "linux")]
fn idle_and_held_back_threads_are_never_scheduled() {
    with_workers(&[2], |builder| {
        let tasks = Arc::new(Mutex::new(Vec::new()));
        let log = tasks.clone();
        let enrol = move || log.lock().unwrap().push(this_task());
        let hook = enrol.clone();
        let engine = start(builder.on_worker_start(move |_| hook()), &[("empty", roomy()), ("full", holding(1))]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("empty")?);
        fill(&mut publisher, "full");

        thread::scope(|scope| {
            scope.spawn(|| (enrol(), publisher.publish("", "full", 0).is_err()));
            scope.spawn(|| (enrol(), consumer.recv().is_err()));
            wait_until(|| tasks.lock().unwrap().len() == 4);
            assert_never_scheduled(&tasks.lock().unwrap());
            Ok(engine.shutdown()?)
        })
    });
}

#[test]
fn a_queue_keeps_alive_only_its_own_payloads() {
    on_every_layout(|builder| {
        let engine = start(
            builder,
            &[("unread", roomy()), ("read", roomy()), ("none", holding(0).overflow(Overflow::DropHead))],
        );
        let (mut publisher, mut consumer, census) = (engine.publisher(), engine.consume("read")?, Census::default());
        let keys = ["unread", "read", "none", "nowhere"].iter().cycle().take(400);
        publisher.send_batch(&mut keys.map(|key| Message::new("", key, census.payload())).collect())?;
        publisher.flush()?;
        assert_eq!(consumer.try_iter().count(), 100);
        wait_until(|| census.alive() == 100);
        engine.delete_queue("unread")?;
        wait_until(|| census.alive() == 0);
        Ok(())
    });
}

#[test]
fn a_payload_goes_with_its_last_copy_which_can_be_moved_out() {
    on_every_layout(|builder| {
        let engine = start(builder.ring_size(256), &[("a", roomy()), ("b", roomy()), ("c", roomy())]);
        let ([mut a, mut b, mut c], census) =
            (["a", "b", "c"].map(|it| engine.consume(it).unwrap()), Census::default());
        let mut publisher = engine.publisher();
        publisher.send_batch(&mut (0..256).map(|_| Message::new("amq.fanout", "", census.payload())).collect())?;
        publisher.flush()?;

        while a.try_recv_batch(1_000).is_ok() {}
        assert_eq!(b.try_iter().take(200).count(), 200);
        for gone in 1..=200 {
            assert!(c.try_recv()?.try_into_payload().is_ok());
            assert_eq!(census.alive(), 256 - gone);
        }
        assert_eq!((engine.purge("b")?, c.try_recv_batch(55)?.len()), (56, 55));
        assert_eq!((census.alive(), b.try_recv().is_err()), (1, true));
        Ok(())
    });
}

#[test]
fn a_waker_that_shuts_the_engine_down_or_panics_hangs_nobody() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("a", roomy()), ("b", roomy())]);
        let (mut a, mut b) = (engine.consume("a")?, engine.consume("b")?);
        let mut wait_with = |action: Box<dyn Fn() + Send + Sync>| {
            a.try_iter().count();
            assert!(a.poll_recv(&mut Context::from_waker(&waker_that(action))).is_pending());
        };
        let receiving = thread::spawn(move || b.iter().count());
        wait_with(Box::new(|| panic!("a waker failed")));
        let mut publisher = engine.publisher();
        // This call opens no ring. On a worker the panic would close the engine, which `ends.rs` tests.
        assert!(thread::spawn(move || publisher.try_publish("amq.fanout", "", 0)).join().is_err());
        let same_engine = engine.clone();
        wait_with(Box::new(move || same_engine.shutdown().unwrap()));
        engine.publish("amq.fanout", "", 1)?;
        assert_eq!(receiving.join().unwrap(), 2);
        Ok(())
    });
}
