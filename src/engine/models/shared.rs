//! Models of shared consumers: each ready message wakes a consumer, and each held message is settled exactly once.

use super::*;

#[test]
fn two_messages_reach_two_waiting_shared_consumers() {
    explore(1, || {
        let engine = without_workers(holding(30));
        let mut publisher = engine.publisher();
        send(&mut publisher, &[1, 2]).unwrap();
        let workers = [(); 2].map(|()| {
            let mut consumer = engine.share("q").unwrap();
            spawn(&engine, move |_| consumer.recv().map(|job| (*job.payload().get_ref(), job.ack()).0).unwrap())
        });
        assert_eq!(workers.map(|worker| worker.join().unwrap()).iter().sum::<u32>(), 3);
    });
    explore(3, || {
        let engine = without_workers(holding(2));
        let mut consumer = engine.share("q").unwrap();
        let publishing = publish_on_a_thread(&engine, 1);
        consumer.recv().unwrap().ack();
        publishing.join().unwrap().unwrap();
    });
}

#[test]
fn message_that_is_put_back_wakes_another_consumer_and_ends_once() {
    explore(3, || {
        let engine = without_workers(holding(2));
        publish(&engine, 1).unwrap();
        let (job, mut other) = (engine.share("q").unwrap().recv().unwrap(), engine.share("q").unwrap());
        let dying = spawn(&engine, move |_| drop(job));
        other.recv().unwrap().ack();
        dying.join().unwrap();
        let stats = engine.queue_stats("q").unwrap();
        assert_eq!((stats.delivered, stats.requeued, stats.held, stats.depth), (1, 1, 0, 0));
    });
}

#[test]
fn rejected_message_ends_dead_lettered_or_dropped_as_its_queue_is_deleted() {
    explore(2, || {
        let engine = without_workers(holding(2).dead_letter_exchange("").dead_letter_key("dead"));
        engine.declare_queue("dead").unwrap();
        publish(&engine, 1).unwrap();
        let job = engine.share("q").unwrap().recv().unwrap();
        let rejecting = spawn(&engine, move |_| job.reject());
        engine.delete_queue("q").unwrap();
        rejecting.join().unwrap();
        let stats = engine.stats();
        assert_eq!((stats.dead_lettered + stats.dropped, stats.depth), (1, stats.dead_lettered));
    });
}

#[test]
fn room_from_a_shared_consumer_wakes_a_publisher() {
    explore(3, || {
        let engine = without_workers(holding(1));
        let mut consumer = engine.share("q").unwrap();
        publish(&engine, 1).unwrap();
        let publishing = publish_on_a_thread(&engine, 2);
        let _job = consumer.try_recv().unwrap();
        publishing.join().unwrap().unwrap();
    });
}

#[test]
fn hold_is_seen_to_end_after_the_work() {
    let working = || {
        let engine = without_workers(holding(2));
        publish(&engine, 1).unwrap();
        (Mutex::new(engine.share("q").unwrap().try_recv().ok()), engine)
    };
    assert_synchronizes(
        working,
        |(job, _)| job.lock().unwrap().take().unwrap().ack(),
        |(_, engine)| queue_of(engine).held() == 0,
    );
}

/// This model allows no pre-emption, because the rest of the race is ordered by a map's lock, which loom cannot see.
#[test]
fn queue_that_is_deleted_as_its_last_consumer_goes_is_forgotten() {
    explore(0, || {
        let engine = without_workers(holding(2));
        let consumer = engine.share("q").unwrap();
        let leaving = spawn(&engine, move |_| drop(consumer));
        engine.delete_queue("q").unwrap();
        leaving.join().unwrap();
        assert_eq!(engine.core().all_queues(&engine.core().view()).count(), 0);
    });
}
