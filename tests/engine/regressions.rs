//! Faults that the engine once had.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::task::{Context, Wake, Waker};

use leveret::{Message, RecvError, Refusal};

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
            publisher.publish("", "nowhere", OnDrop::run(shut_down_too))?;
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
        let (here, there) = meeting();
        let drop_engine = move || {
            there.wait();
            there.wait();
            drop(engine);
        };
        publisher.publish("", "nowhere", OnDrop::run(drop_engine))?;
        here.wait();
        publisher.publish("", "unread", OnDrop::run(move || drop(owned)))?;
        here.wait();
        drop(publisher);
        wait_until(|| census.alive() == 0);
        Ok(())
    });
}

#[test]
fn a_ring_that_is_still_growing_holds_less_than_twice_its_size() {
    for ring_size in [33, 257, 2_049] {
        let (here, there) = meeting();
        let stalled = leveret::Builder::new().workers(1).ring_size(ring_size).on_worker_start(move |_| {
            there.wait();
        });
        let engine = start(stalled, &[("q", holding(1))]);
        let mut publisher = engine.publisher();
        let accepted = (0..).take_while(|_| publisher.try_send(Message::new("", "q", ())).is_ok()).count();
        here.wait();
        assert!((ring_size..2 * ring_size).contains(&accepted), "a ring of {ring_size} took {accepted}");
    }
}

#[test]
fn a_publisher_waits_on_the_queue_that_has_replaced_the_one_that_refused_it() {
    with_workers(&[0], |builder| {
        let engine = Arc::new(start(builder, &[("q", holding(1))]));
        let (mut publisher, same_engine) = (engine.publisher(), Arc::clone(&engine));
        publisher.publish("", "q", 0)?;

        // The publisher drops its last waker just after it is refused, and before it asks the queue to wake it.
        let replace_queue = OnDrop::run(move || {
            same_engine.delete_queue("q").unwrap();
            same_engine.declare_queue_with("q", holding(1)).unwrap();
            same_engine.publisher().publish("", "q", 1).unwrap();
        });
        let last_waker = Waker::from(Arc::new(Alarm { _cargo: replace_queue, ..Alarm::default() }));
        assert!(pin!(publisher.flush_async()).poll(&mut Context::from_waker(&last_waker)).is_ready());
        drop(last_waker);

        let alarm = Arc::new(Alarm::default());
        let mut sending = pin!(publisher.send_async(Message::new("", "q", 2)));
        assert!(sending.as_mut().poll(&mut Context::from_waker(&Arc::clone(&alarm).into())).is_pending());
        assert_eq!(ready(&mut engine.consume("q")?), [1]);
        assert!(alarm.has_rung.load(SeqCst));
        Ok(())
    });
}

fn meeting() -> (Arc<Barrier>, Arc<Barrier>) {
    let barrier = Arc::new(Barrier::new(2));
    (Arc::clone(&barrier), barrier)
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
