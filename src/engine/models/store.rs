//! Models of a queue's store absorbing its list while other threads use the list without the lock, and of a dead letter
//! that arrives after a shutdown.

use super::*;

/// A peek is the simplest call that makes the store absorb the list.
fn peek_on_a_thread(engine: &Arc<Engine<Payload>>) -> JoinHandle<()> {
    spawn(engine, |engine| drop(engine.peek("q", 1).unwrap()))
}

#[test]
fn consumer_neither_passes_nor_misses_an_absorbed_message() {
    // The larger queue takes the batch as a run.
    for capacity in [2, 30] {
        explore(2, move || {
            let engine = without_workers(holding(capacity));
            let mut consumer = engine.consume("q").unwrap();
            send(&mut engine.publisher(), &[1, 2]).unwrap();
            let peeking = peek_on_a_thread(&engine);
            assert_eq!(ready(&mut consumer), [1, 2], "capacity {capacity}");
            peeking.join().unwrap();
        });
    }
}

#[test]
fn absorbed_message_is_counted_once_by_a_publisher() {
    for overflow in [Overflow::Block, Overflow::RejectPublish, Overflow::DropHead] {
        explore_fully_fenced(2, move || {
            let engine = without_workers(holding(2).overflow(overflow));
            publish(&engine, 1).unwrap();
            let peeking = peek_on_a_thread(&engine);
            (2..=3).for_each(|number| _ = engine.try_publish("", "q", Track::new(number)));
            peeking.join().unwrap();
            let expected = if overflow == Overflow::DropHead { [2, 3] } else { [1, 2] };
            assert_eq!(ready(&mut engine.consume("q").unwrap()), expected);
        });
    }
}

#[test]
fn consumer_of_dead_letters_gets_the_last_one_or_hears_of_the_end() {
    for is_rejected in [true, false] {
        explore(2, move || {
            let engine = without_workers(holding(2).dead_letter_exchange("").dead_letter_key("dead"));
            engine.declare_queue("dead").unwrap();
            publish(&engine, 1).unwrap();
            let (job, mut dead) = (engine.share("q").unwrap().recv().unwrap(), engine.consume("dead").unwrap());
            engine.shutdown().unwrap();
            let settling = spawn(&engine, move |_| if is_rejected { job.reject() } else { job.ack() });
            assert_eq!(dead.iter().count(), usize::from(is_rejected));
            settling.join().unwrap();
        });
    }
}
