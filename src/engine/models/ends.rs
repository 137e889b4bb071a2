//! Models of drains and shutdowns: neither may report the end while a message is still under way, and no waiting
//! consumer may miss the end.

use super::*;

#[test]
fn consumer_sees_every_message_before_the_end() {
    explore(2, || {
        let engine = without_workers(holding(2));
        let mut consumer = engine.consume("q").unwrap();
        let ending = spawn(&engine, |engine| (publish(engine, 1), engine.shutdown()));
        assert_eq!([receive(&mut consumer), receive(&mut consumer)], [Ok(1), Err(RecvError::Closed)]);
        assert_eq!(ending.join().unwrap(), (Ok(()), Ok(())));
    });
}

#[test]
fn shutdown_ends_a_waiting_shared_consumer() {
    explore(3, || {
        let engine = without_workers(holding(2));
        let mut consumer = engine.share("q").unwrap();
        let ending = spawn(&engine, |engine| engine.shutdown().unwrap());
        assert_eq!(consumer.recv().err(), Some(RecvError::Closed));
        ending.join().unwrap();
    });
}

/// Spawns a thread that makes one of a drain's checks. That check must not find the engine idle before the returned
/// flag is set.
fn drain_on_a_thread(engine: &Arc<Engine<Payload>>) -> (Arc<AtomicBool>, JoinHandle<()>) {
    let is_done = Arc::new(AtomicBool::new(false));
    let watched = Arc::clone(&is_done);
    (is_done, spawn(engine, move |engine| assert!(engine.core().check_idle(&[]).is_none() || watched.load(Relaxed))))
}

#[test]
fn drain_sees_a_message_queued_or_held_until_it_is_acknowledged() {
    explore(3, || {
        let engine = without_workers(holding(2));
        publish(&engine, 1).unwrap();
        let mut consumer = engine.share("q").unwrap();
        let (is_done, draining) = drain_on_a_thread(&engine);
        let job = consumer.try_recv().unwrap();
        is_done.store(true, Relaxed);
        job.ack();
        draining.join().unwrap();
    });
}

#[test]
fn drain_sees_a_message_queued_or_its_consumer_busy_until_that_asks_again() {
    explore(3, || {
        let engine = without_workers(holding(2));
        publish(&engine, 1).unwrap();
        let mut consumer = engine.consume("q").unwrap();
        let (is_done, draining) = drain_on_a_thread(&engine);
        consumer.try_recv().unwrap();
        is_done.store(true, Relaxed);
        assert!(consumer.try_recv().is_err());
        draining.join().unwrap();
    });
}

#[test]
fn each_stage_of_the_end_is_seen_after_all_that_was_published() {
    let open = || without_workers(holding(2));
    assert_synchronizes(open, |engine| engine.core().close(), |engine| engine.core().is_finishing());
    assert_synchronizes(open, |engine| engine.core().close(), |engine| engine.core().has_ended());
}

#[test]
fn last_acknowledgement_ends_a_consumer_that_waits_after_a_shutdown() {
    explore(2, || {
        let engine = without_workers(holding(2));
        publish(&engine, 1).unwrap();
        let [mut working, mut idle] = [(); 2].map(|()| engine.share("q").unwrap());
        let job = working.try_recv().unwrap();
        let finishing = spawn(&engine, move |_| job.ack());
        engine.shutdown().unwrap();
        assert_eq!(idle.recv().err(), Some(RecvError::Closed));
        finishing.join().unwrap();
    });
}

#[test]
fn consumer_sees_no_end_while_another_requeues_a_message_and_takes_it_again() {
    explore(3, || {
        let engine = without_workers(holding(2));
        publish(&engine, 1).unwrap();
        let [mut working, mut idle] = [(); 2].map(|()| engine.share("q").unwrap());
        let job = working.try_recv().unwrap();
        engine.shutdown().unwrap();
        let requeueing = spawn(&engine, move |_| {
            job.requeue();
            working.try_recv()
        });
        let outcomes = [idle.try_recv(), requeueing.join().unwrap()];
        assert!(outcomes.iter().all(|outcome| !matches!(outcome, Err(RecvError::Closed))));
    });
}

#[test]
fn queue_is_emptied_by_whichever_goes_last_of_the_engine_and_its_consumer() {
    explore(2, || {
        let engine = without_workers(holding(2));
        publish(&engine, 1).unwrap();
        let consumer = engine.share("q").unwrap();
        let dropping_engine = spawn(&engine, |engine| engine.core().note_ownerless());
        drop(consumer);
        dropping_engine.join().unwrap();
        assert_eq!(queue_of(&engine).backlog().ready, 0);
    });
}
