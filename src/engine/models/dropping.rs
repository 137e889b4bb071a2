//! Models of losing messages on purpose: a queue that drops or refuses them, and a purge that races with a consumer.
//! Each message must be counted exactly once.

use super::*;

#[test]
fn lossy_queue_is_exact_between_two_producers_and_a_consumer() {
    for overflow in [Overflow::DropHead, Overflow::RejectPublish] {
        explore(2, move || {
            let engine = without_workers(holding(1).overflow(overflow));
            let mut consumer = engine.consume("q").unwrap();
            let publishing = [1, 2].map(|number| publish_on_a_thread(&engine, number));
            let received = consumer.try_recv().into_iter().count() as u64;
            publishing.into_iter().for_each(|thread| thread.join().unwrap().unwrap());
            let stats = engine.queue_stats("q").unwrap();
            assert_eq!((stats.delivered, received + stats.depth + stats.dropped + stats.rejected), (received, 2));
            assert!(stats.depth <= 1 && received + stats.depth >= 1, "{stats:?}");
        });
    }
}

#[test]
fn purge_and_consumer_split_an_open_run_and_later_messages_are_heard() {
    explore_fully_fenced(2, || {
        let engine = without_workers(holding(30));
        let mut consumer = engine.consume("q").unwrap();
        send(&mut engine.publisher(), &[1, 2, 3]).unwrap();
        assert_eq!(receive(&mut consumer), Ok(1));
        let purging = spawn(&engine, |engine| (engine.purge("q").unwrap(), publish(engine, 4)).0);
        let received = std::iter::repeat_with(|| receive(&mut consumer).unwrap()).take_while(|&it| it < 4).count();
        assert_eq!(received as u64 + purging.join().unwrap(), 2);
    });
}
