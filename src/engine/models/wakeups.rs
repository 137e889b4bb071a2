//! Models of wake-ups, for consumers that wait for a message and publishers that wait for room. If a wake-up is lost, a
//! thread sleeps for ever, which loom reports as a deadlock.

use super::*;
use crate::Wait;

#[test]
fn message_wakes_a_consumer_that_is_joining_or_falling_asleep() {
    explore(3, || {
        let engine = without_workers(holding(2));
        let publishing = publish_on_a_thread(&engine, 1);
        assert_eq!(receive(&mut engine.consume("q").unwrap()), Ok(1));
        publishing.join().unwrap().unwrap();
    });
}

#[test]
fn end_of_a_purge_wakes_a_consumer_that_is_falling_asleep() {
    explore(3, || {
        let engine = without_workers(holding(2));
        let (_consumer, is_over) = (engine.consume("q").unwrap(), Arc::new(AtomicBool::new(false)));
        let (queue, status) = (queue_of(&engine), engine.core().all_consumers().remove(0));
        let purging = spawn(&is_over, move |is_over| {
            is_over.store(true, Relaxed);
            queue.wake_consumers();
        });
        Wait::Sleep.until(None, |waker| status.ready_set.signal.poll(waker, || ready_if(is_over.load(Relaxed))));
        purging.join().unwrap();
    });
}

#[test]
fn room_wakes_a_publisher_that_is_falling_asleep() {
    let takes: [fn(&mut Consumer<Payload>); 2] = [|it| drop(it.try_recv()), |it| drop(it.try_recv_batch(1))];
    for take in takes {
        explore(3, move || {
            let engine = without_workers(holding(1));
            let mut consumer = engine.consume("q").unwrap();
            publish(&engine, 1).unwrap();
            let publishing = publish_on_a_thread(&engine, 2);
            take(&mut consumer);
            publishing.join().unwrap().unwrap();
        });
    }
}

/// An engine whose queue is full of runs of two.
fn full_of_runs() -> (Arc<Engine<Payload>>, Consumer<Payload>) {
    let engine = without_workers(holding(12));
    let (mut publisher, consumer) = (engine.publisher(), engine.consume("q").unwrap());
    while engine.queue_stats("q").unwrap().depth < 12 {
        send(&mut publisher, &[1, 1]).unwrap();
    }
    (engine, consumer)
}

#[test]
fn room_at_the_start_of_a_run_wakes_a_publisher() {
    explore(2, || {
        let (engine, mut consumer) = full_of_runs();
        let publishing = publish_on_a_thread(&engine, 2);
        drop(consumer.try_recv_batch(1));
        publishing.join().unwrap().unwrap();
    });
}

#[test]
fn room_in_the_middle_of_a_run_wakes_a_publisher() {
    explore(3, || {
        let (engine, mut consumer) = full_of_runs();
        receive(&mut consumer).unwrap();
        publish(&engine, 1).unwrap();
        let publishing = publish_on_a_thread(&engine, 2);
        receive(&mut consumer).unwrap();
        publishing.join().unwrap().unwrap();
    });
}

#[test]
fn two_free_places_reach_two_waiting_publishers() {
    explore_fully_fenced(1, || {
        let engine = without_workers(holding(2));
        let mut consumer = engine.consume("q").unwrap();
        send(&mut engine.publisher(), &[0, 0]).unwrap();
        let publishing = [1, 2].map(|number| publish_on_a_thread(&engine, number));
        (0..2).for_each(|_| assert_eq!(receive(&mut consumer), Ok(0)));
        publishing.into_iter().for_each(|thread| thread.join().unwrap().unwrap());
    });
}

#[test]
fn room_in_the_engine_wakes_a_publisher() {
    explore(3, || {
        let engine = start(Builder::new().workers(0).message_limit(1), holding(2));
        let mut consumer = engine.consume("q").unwrap();
        publish(&engine, 1).unwrap();
        let publishing = publish_on_a_thread(&engine, 2);
        assert_eq!(receive(&mut consumer), Ok(1));
        publishing.join().unwrap().unwrap();
    });
}

#[test]
fn purge_deletion_unbinding_and_shutdown_each_release_a_publisher() {
    let remedies: [fn(&Engine<Payload>); 4] = [
        |engine| _ = engine.purge("q"),
        |engine| engine.delete_queue("q").unwrap(),
        |engine| engine.unbind("amq.fanout", "q", "").unwrap(),
        |engine| engine.shutdown().unwrap(),
    ];
    for remedy in remedies {
        explore(2, move || {
            let engine = without_workers(holding(1));
            engine.bind("amq.fanout", "q", "").unwrap();
            publish(&engine, 1).unwrap();
            let publishing = spawn(&engine, |engine| engine.publish("amq.fanout", "", Track::new(2)).is_ok());
            remedy(&engine);
            publishing.join().unwrap();
        });
    }
}

#[test]
fn deletion_ends_a_waiting_consumer_and_leaves_no_racing_message() {
    explore(2, || {
        let engine = without_workers(holding(2));
        let mut consumer = engine.consume("q").unwrap();
        let deleting = spawn(&engine, |engine| engine.delete_queue("q").unwrap());
        assert_eq!(receive(&mut consumer), Err(RecvError::Closed));
        deleting.join().unwrap();
    });
    explore(3, || {
        let engine = without_workers(holding(2));
        let publishing = publish_on_a_thread(&engine, 1);
        engine.delete_queue("q").unwrap();
        publishing.join().unwrap().unwrap();
        assert_eq!(engine.stats().dropped, engine.stats().enqueued);
    });
}

#[test]
fn membership_reaches_a_waiting_consumer_or_finds_it_gone() {
    explore(2, || {
        let engine = without_workers(holding(2));
        publish(&engine, 1).unwrap();
        let mut consumer = engine.consumer();
        let membership = consumer.membership();
        let joining = spawn(&engine, move |_| membership.join("q").unwrap());
        assert_eq!(receive(&mut consumer), Ok(1));
        joining.join().unwrap();
    });
    explore(3, || {
        let engine = without_workers(holding(2));
        let consumer = engine.consumer();
        let membership = Arc::new(consumer.membership());
        let joining = spawn(&membership, |membership| _ = membership.join("q"));
        drop(consumer);
        joining.join().unwrap();
        assert!(engine.consume("q").is_ok());
    });
}

#[test]
fn consumer_finds_its_last_membership_gone_after_all_requests() {
    let with_membership = || {
        let engine = without_workers(holding(2));
        let consumer = engine.consumer();
        (Mutex::new(Some(consumer.membership())), Mutex::new(consumer), engine)
    };
    assert_synchronizes(
        with_membership,
        |(membership, ..)| *membership.lock().unwrap() = None,
        |(_, consumer, _)| consumer.lock().unwrap().try_recv().err() == Some(RecvError::Closed),
    );
}

#[test]
fn consumer_gets_a_queue_after_the_last_one_has_let_go() {
    let attached = || {
        let engine = without_workers(holding(2));
        assert!(queue_of(&engine).attach(true));
        (queue_of(&engine), engine)
    };
    assert_synchronizes(attached, |(queue, _)| _ = queue.detach(), |(queue, _)| queue.attach(true));
}

#[test]
fn queue_abandoned_during_an_edit_is_deleted_by_one_side() {
    explore(3, || {
        let engine = without_workers(holding(2).auto_delete());
        let consumer = engine.consume("q").unwrap();
        let listing = spawn(&engine, |engine| drop(engine.topology()));
        drop(consumer);
        listing.join().unwrap();
        assert!(engine.snapshot().queue_id("q").is_none());
    });
}
