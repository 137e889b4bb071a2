//! Faults that the engine once had.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

use leveret::{Builder, Message, Overflow, RecvError, Refusal};

use crate::harness::*;

#[test]
fn a_destructors_panic_leaves_no_queue_half_deleted() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("first", roomy()), ("second", roomy())]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("second")?);
        publisher.publish("", "first", OnDrop::run(|| panic!("a payload's destructor failed")))?;
        publisher.flush()?;
        let delete_both = || engine.edit(|edit| edit.delete_queue("first").and_then(|_| edit.delete_queue("second")));
        assert!(catch_unwind(AssertUnwindSafe(delete_both)).is_err());
        assert_eq!(consumer.try_recv().err(), Some(RecvError::Closed));
        Ok(())
    });
}

#[test]
fn a_worker_may_call_shutdown_while_another_thread_waits_for_it() {
    for _ in 0..20 {
        with_workers(&[1, 3], |builder| {
            let engine = Arc::new(start(builder, &[("q", roomy())]));
            let (mut publisher, same_engine) = (engine.publisher(), Arc::clone(&engine));
            let shut_down_too = move || {
                let mut probe = same_engine.publisher();
                wait_until(|| probe.publish("unknown", "", OnDrop::default()).unwrap_err().refusal == Refusal::Closed);
                same_engine.shutdown().unwrap();
            };
            run_on_worker(&mut publisher, shut_down_too);
            engine.shutdown()?;
            assert_eq!(Arc::strong_count(&engine), 1, "shutdown returned before the worker had finished");
            Ok(())
        });
    }
}

#[test]
fn an_engine_that_its_own_worker_drops_leaks_no_payload() {
    with_workers(&[1], |builder| {
        let (engine, census) = (start(builder, &[("unread", roomy())]), Census::default());
        let (mut publisher, owned) = (engine.publisher(), (engine.publisher(), census.payload()));
        let owned = std::sync::Mutex::new(owned);
        publisher.publish("", "unread", OnDrop::run(move || drop(owned)))?;
        run_on_worker(&mut publisher, move || drop(engine));
        drop(publisher);
        wait_until(|| census.alive() == 0);
        Ok(())
    });
}

#[test]
fn a_publisher_waits_on_the_queue_that_has_replaced_the_one_that_refused_it() {
    with_workers(&[0], |builder| {
        let engine = Arc::new(start(builder, &[("q", holding(1))]));
        let (mut publisher, same_engine) = (engine.publisher(), Arc::clone(&engine));
        publisher.publish("", "q", 0)?;

        // The publisher drops its last waker just after it is refused, as it asks the queue to wake it again.
        let replace_queue = OnDrop::run(move || {
            same_engine.delete_queue("q").unwrap();
            same_engine.declare_queue_with("q", holding(1)).unwrap();
            same_engine.publisher().publish("", "q", 1).unwrap();
        });
        let mut sending = pin!(publisher.send_async(Message::new("", "q", 2)));
        let last_waker = Waker::from(Arc::new(Alarm { _cargo: replace_queue, ..Alarm::default() }));
        assert!(sending.as_mut().poll(&mut Context::from_waker(&last_waker)).is_pending());
        drop(last_waker);

        let alarm = Arc::new(Alarm::default());
        assert!(sending.as_mut().poll(&mut Context::from_waker(&Arc::clone(&alarm).into())).is_pending());
        alarm.has_rung.store(false, SeqCst);
        assert_eq!(ready(&mut engine.consume("q")?), [1]);
        assert!(alarm.has_rung.load(SeqCst));
        Ok(())
    });
}

#[derive(Default)]
struct Alarm {
    has_rung: AtomicBool,
    _cargo: OnDrop,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, SeqCst);
    }
}

#[test]
fn a_weigher_that_panics_changes_nothing() -> Outcome {
    let weigh = |number: &usize| if *number == 0 { panic!("the weigher fails") } else { *number };
    let engine = Builder::new().message_limit(3).start_weighing(weigh)?;
    for (name, options) in [("a", dead_lettering(roomy(), "b")), ("b", roomy().max_bytes(100)), ("c", roomy())] {
        engine.declare_queue_with(name, options)?;
        engine.bind("amq.fanout", name, "")?;
    }
    let before = engine.metrics();
    assert!(catch_unwind(AssertUnwindSafe(|| engine.try_publish("amq.fanout", "", 0).is_ok())).is_err());
    assert_eq!(engine.metrics(), before);
    assert_eq!(engine.try_publish("amq.fanout", "", 1)?.queues, 3);

    engine.share("a")?.recv()?.ack();
    engine.try_publish("", "a", 0)?;
    engine.share("a")?.recv()?.reject();
    assert_eq!(ready(&mut engine.consume("b")?), [1, 0], "a dead letter is not lost to the panic");
    Ok(())
}

#[test]
fn a_client_that_reconnects_is_told_what_was_dropped_meanwhile() -> Outcome {
    let engine = start(Builder::new(), &[("lossy", holding(2).overflow(Overflow::DropHead)), ("purged", roomy())]);
    for round in 0..2 {
        (0..10).try_for_each(|number| engine.publish("amq.fanout", "", number).map(drop))?;
        engine.purge("purged")?;
        engine.publish("", "purged", 10)?;
        assert_eq!(engine.consume("lossy")?.recv()?.missed(), 8 + round);
        assert_eq!(engine.consume("purged")?.recv()?.missed(), 10);
    }
    Ok(())
}

#[test]
fn a_queue_refuses_nothing_while_it_has_room_however_its_messages_move() -> Outcome {
    let engine = start(Builder::new(), &[("q", holding(4).overflow(Overflow::RejectPublish))]);
    let (permits, has_room) = mpsc::sync_channel(3);
    let mut consumer = engine.share("q")?;
    thread::scope(|scope| {
        let engine = &engine;
        scope.spawn(move || {
            for job in consumer.iter() {
                match job.returns() {
                    0 => job.requeue(),
                    1 => job.retry_after(Duration::ZERO),
                    _ => {
                        job.ack();
                        has_room.recv().unwrap();
                        engine.peek("q", 2).unwrap();
                    }
                }
            }
        });
        for number in 0..20_000 {
            permits.send(()).unwrap();
            engine.publish("", "q", number).unwrap();
        }
        engine.shutdown()
    })?;
    assert_eq!(engine.stats().rejected, 0);
    Ok(())
}
