//! Faults that the engine once had.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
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
