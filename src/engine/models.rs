//! Loom's models of credit, and of a whole engine. `scripts/loom.sh` runs them.
//!
//! Loom sees into neither arc-swap, rtrb nor crossbeam's epochs. A new topology takes effect at once here, and the other
//! two are stand-ins. So these check how the engine uses those crates, and not the crates themselves.
//!
//! Everything is smaller here: a queue is large from a capacity of 3, and a publisher is busy after one message.

use super::budget::Budget;
use super::counters::Tallies;
use super::reach::{ExchangeSet, Reach};
use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};
use crate::sync::models::{explore, spawn};
use crate::sync::thread::JoinHandle;
use crate::{Builder, Consumer, Engine, Message, Overflow, Publisher, QueueOptions, RecvError, Refusal};
use loom::alloc::Track;
use std::sync::Arc;

type Payload = Track<u32>;

fn holding(capacity: usize) -> QueueOptions {
    QueueOptions::default().capacity(capacity)
}

/// An engine with the queue `q`.
fn start(builder: Builder, options: QueueOptions) -> Arc<Engine<Payload>> {
    let engine = builder.ring_size(4).start().unwrap();
    engine.declare_queue_with("q", options).unwrap();
    Arc::new(engine)
}

fn without_workers(options: QueueOptions) -> Arc<Engine<Payload>> {
    start(Builder::new().workers(0), options)
}

fn publish(engine: &Engine<Payload>, number: u32) -> Result<(), Refusal> {
    engine.publish("", "q", Track::new(number)).map(drop).map_err(Refusal::from)
}

fn publish_on_a_thread(engine: &Arc<Engine<Payload>>, number: u32) -> JoinHandle<Result<(), Refusal>> {
    spawn(engine, move |engine| publish(engine, number))
}

fn send(publisher: &mut Publisher<Payload>, numbers: &[u32]) -> Result<(), Refusal> {
    publisher.send_batch(&mut numbers.iter().map(|&number| Message::new("", "q", Track::new(number))).collect())
}

fn ready(consumer: &mut Consumer<Payload>) -> Vec<u32> {
    consumer.try_iter().map(|delivery| *delivery.payload().get_ref()).collect()
}

fn receive(consumer: &mut Consumer<Payload>) -> Result<u32, RecvError> {
    consumer.recv().map(|delivery| *delivery.payload().get_ref())
}

// Wake-ups.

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

#[test]
fn room_in_the_middle_of_a_run_wakes_a_publisher() {
    explore(3, || {
        let engine = without_workers(holding(12));
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q").unwrap());
        while engine.queue_stats("q").unwrap().depth < 12 {
            send(&mut publisher, &[1, 1]).unwrap();
        }
        receive(&mut consumer).unwrap();
        publish(&engine, 1).unwrap();
        let publishing = publish_on_a_thread(&engine, 2);
        receive(&mut consumer).unwrap();
        publishing.join().unwrap().unwrap();
    });
}

#[test]
fn two_free_places_reach_two_waiting_publishers() {
    explore(1, || {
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

// Queues that drop, and purges.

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
    explore(2, || {
        let engine = without_workers(holding(30));
        let mut consumer = engine.consume("q").unwrap();
        send(&mut engine.publisher(), &[1, 2, 3]).unwrap();
        assert_eq!(receive(&mut consumer), Ok(1));
        let purging = spawn(&engine, |engine| (engine.purge("q").unwrap(), publish(engine, 4)).0);
        let received = std::iter::repeat_with(|| receive(&mut consumer).unwrap()).take_while(|&it| it < 4).count();
        assert_eq!(received as u64 + purging.join().unwrap(), 2);
    });
}

// The hand-over between a publisher and its worker.

#[test]
fn message_is_delivered_in_order_however_the_ring_closes() {
    explore(2, || {
        let engine = start(Builder::new().workers(1), holding(30));
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q").unwrap());
        (1..=3).for_each(|number| send(&mut publisher, &[number]).unwrap());
        publisher.send(Message::new("", "q", Track::new(4)).mandatory()).unwrap();
        assert_eq!(ready(&mut consumer), [1, 2, 3, 4]);
        assert_eq!(publisher.flush().unwrap().routed, 4);
    });
}

#[test]
fn flush_comes_after_the_workers_pushes() {
    explore(2, || {
        let engine = start(Builder::new().workers(1), holding(30));
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q").unwrap());
        (1..=2).for_each(|number| send(&mut publisher, &[number]).unwrap());
        assert_eq!(publisher.flush().unwrap().routed, 2);
        assert_eq!(ready(&mut consumer), [1, 2]);
    });
}

#[test]
fn publish_that_races_shutdown_is_delivered_or_refused() {
    for (workers, preemptions) in [(0, 3), (1, 2)] {
        explore(preemptions, move || {
            let engine = start(Builder::new().workers(workers), holding(30));
            let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q").unwrap());
            send(&mut publisher, &[1]).unwrap();
            let racing = spawn(&engine, move |_| send(&mut publisher, &[2]).is_ok());
            engine.shutdown().unwrap();
            let received = consumer.iter().count();
            assert_eq!(received, 1 + usize::from(racing.join().unwrap()));
        });
    }
}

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

// Credit.

const REACH: Reach = Reach { slack: 2, width: 1, exchanges: ExchangeSet::DEFAULT };

#[test]
fn credit_stays_within_the_slack() {
    explore(3, || {
        let budget = Arc::new(Budget::new(100));
        let borrow = |budget: &Budget| std::iter::from_fn(|| budget.lend(REACH, 1)).take(2).count();
        let other = spawn(&budget, borrow);
        assert_eq!(borrow(&budget) + other.join().unwrap(), 2);
    });
}

#[test]
fn credit_that_has_filled_a_queue_is_not_lent_again() {
    explore(4, || {
        let budget = Arc::new(Budget::new(100));
        let credits = [(); 2].map(|()| budget.lend(REACH, 1).unwrap());
        let worker = spawn(&budget, move |budget| {
            budget.add_full_queue(ExchangeSet::DEFAULT);
            credits.into_iter().for_each(|credit| budget.repay(credit));
        });
        assert!(budget.lend(REACH, 1).is_none());
        worker.join().unwrap();
    });
}

#[test]
fn credit_and_a_wide_message_do_not_pass_the_limit_together() {
    explore(4, || {
        let shared = Arc::new((Budget::new(8), Tallies::new(1)));
        assert!(shared.0.try_charge(shared.1.mine(), 1));
        let charging = spawn(&shared, |(budget, tallies)| budget.try_charge(tallies.mine(), 6));
        let credit = shared.0.lend(Reach { width: 3, ..REACH }, 1);
        assert_ne!(credit.is_some(), charging.join().unwrap());
    });
}

#[test]
fn credit_comes_back_when_a_queue_is_emptied_as_it_fills() {
    explore(3, || {
        let engine = without_workers(holding(3));
        let mut consumer = engine.consume("q").unwrap();
        (0..2).for_each(|number| publish(&engine, number).unwrap());
        let publishing = publish_on_a_thread(&engine, 2);
        receive(&mut consumer).unwrap();
        publishing.join().unwrap().unwrap();
        assert!(engine.core().budget.lend(REACH, 1).is_some());
    });
}

#[test]
fn queue_that_fills_as_it_is_bound_stops_that_exchanges_credit() {
    explore(3, || {
        let engine = without_workers(holding(3));
        (0..2).for_each(|number| publish(&engine, number).unwrap());
        let publishing = publish_on_a_thread(&engine, 2);
        engine.bind("amq.fanout", "q", "").unwrap();
        publishing.join().unwrap().unwrap();
        let exchanges = ExchangeSet::of(engine.exchange_id("amq.fanout").unwrap().index());
        assert!(engine.core().budget.lend(Reach { exchanges, ..REACH }, 1).is_none());
    });
}

// Shared consumers.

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
fn shutdown_ends_a_waiting_shared_consumer() {
    explore(3, || {
        let engine = without_workers(holding(2));
        let mut consumer = engine.share("q").unwrap();
        let ending = spawn(&engine, |engine| engine.shutdown().unwrap());
        assert_eq!(consumer.recv().err(), Some(RecvError::Closed));
        ending.join().unwrap();
    });
}

#[test]
fn drain_sees_a_message_in_its_queue_or_with_its_consumer_until_the_work_is_done() {
    explore(3, || {
        let engine = without_workers(holding(2));
        publish(&engine, 1).unwrap();
        let (mut consumer, done) = (engine.share("q").unwrap(), Arc::new(AtomicU64::new(0)));
        let working = spawn(&done, move |done| {
            let job = consumer.try_recv().unwrap();
            done.store(1, Relaxed);
            job.ack();
            consumer
        });
        assert!(engine.core().left_at_rest(&[]).is_none() || done.load(Relaxed) == 1);
        working.join().unwrap();
    });
    explore(3, || {
        let engine = without_workers(holding(2));
        publish(&engine, 1).unwrap();
        let (mut consumer, done) = (engine.consume("q").unwrap(), Arc::new(AtomicU64::new(0)));
        let working = spawn(&done, move |done| {
            drop(consumer.try_recv());
            done.store(1, Relaxed);
            (consumer.try_recv().err(), consumer)
        });
        assert!(engine.core().left_at_rest(&[]).is_none() || done.load(Relaxed) == 1);
        working.join().unwrap();
    });
}
