//! Loom's models of a queue, and of a whole engine. `scripts/loom.sh` runs them.
//!
//! Loom sees into neither arc-swap nor rtrb. A new topology takes effect at once here, and a ring is a stand-in whose
//! positions are loom atomics. So these check how the engine uses the two crates, and not the crates themselves.

use super::account::{Account, Flushed};
use super::channel::{Channel, Discarded};
use super::lane::Gate;
use super::parcel::Parcel;
use super::spares::Spare;
use crate::sync::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sync::models::{explore, spawn};
use crate::sync::{Unique, thread};
use crate::{Builder, Consumer, Engine, Message, Overflow, Publisher, QueueOptions, Refusal, Router, Snapshot};
use loom::alloc::Track;
use std::sync::Arc;

type Payload = Track<u32>;

fn holding(capacity: usize, overflow: Overflow) -> QueueOptions {
    QueueOptions::default().capacity(capacity).overflow(overflow)
}

/// A channel with no engine around it.
struct Queue {
    channel: Channel<Payload>,
    snapshot: Arc<Snapshot>,
}

impl Queue {
    fn explore(preemptions: usize, options: QueueOptions, race: fn(Arc<Self>)) {
        let router = Router::new();
        router.declare_queue_with("q", options).unwrap();
        let snapshot = router.snapshot();
        explore(preemptions, move || {
            let channel = Channel::new(Arc::clone(snapshot.queues.get(0).unwrap()));
            race(Arc::new(Self { channel, snapshot: Arc::clone(&snapshot) }));
        });
    }

    fn push(&self, numbers: &[u32]) -> usize {
        let mut parcel = Parcel::allocate();
        for &number in numbers.iter().rev() {
            let (message, mut envelope) =
                (Message::new("", "q", Track::new(number)), Unique::<crate::Envelope<_>>::allocate());
            let exchange = self.snapshot.entrance(message.exchange).unwrap();
            envelope.fill(message, exchange, false);
            parcel.own().push(envelope.share());
        }
        self.channel.push(parcel, &mut Discarded::new(), &mut Discarded::new())
    }

    fn take(&self, most: usize) -> Vec<u32> {
        let mut parcels = Vec::new();
        self.channel.visit(&mut Discarded::new(), |outlet| outlet.take_many(most, |parcel| parcels.push(parcel)));
        let messages = parcels.iter().flat_map(|parcel| parcel.newest_first().iter().rev());
        messages.map(|message| *message.payload().get_ref()).collect()
    }
}

#[test]
fn queue_gives_each_message_once_and_in_order() {
    Queue::explore(3, QueueOptions::default(), |queue| {
        let producers = [&[1, 2][..], &[3]].map(|numbers| spawn(&queue, |queue| queue.push(numbers)));
        let mut taken = queue.take(1);
        assert_eq!(producers.map(|producer| producer.join().unwrap()), [2, 1]);
        taken.extend(queue.take(3));
        assert!(taken == [1, 2, 3] || taken == [3, 1, 2], "{taken:?}");
    });
}

#[test]
fn drop_head_trim_is_handed_to_the_holder_of_the_claim() {
    Queue::explore(4, holding(1, Overflow::DropHead), |queue| {
        queue.push(&[1]);
        let producer = spawn(&queue, |queue| queue.push(&[2]));
        queue.take(0);
        producer.join().unwrap();
        assert_eq!(queue.channel.stats().depth, 1);
        assert_eq!(queue.take(2), [2]);
    });
}

#[test]
fn drop_head_is_exact_between_two_producers() {
    Queue::explore(4, holding(1, Overflow::DropHead), |queue| {
        let producer = spawn(&queue, |queue| queue.push(&[1, 2]));
        queue.push(&[3]);
        producer.join().unwrap();
        let stats = queue.channel.stats();
        assert_eq!((stats.dropped, stats.depth), (2, 1));
        assert!(matches!(queue.take(3)[..], [2 | 3]));
    });
}

#[test]
fn reject_publish_gives_the_last_place_to_one_producer() {
    Queue::explore(4, holding(2, Overflow::RejectPublish), |queue| {
        let producer = spawn(&queue, |queue| queue.push(&[1, 2]));
        assert_eq!(queue.push(&[3]) + producer.join().unwrap(), 2);
        assert_eq!((queue.channel.stats().rejected, queue.take(3).len()), (1, 2));
    });
}

#[test]
fn delete_leaves_nothing_of_a_racing_push() {
    Queue::explore(4, QueueOptions::default(), |queue| {
        let producer = spawn(&queue, |queue| queue.push(&[1]));
        queue.channel.delete(&mut Discarded::new());
        producer.join().unwrap();
        let stats = queue.channel.stats();
        assert_eq!((stats.dropped, stats.depth), (1, 0));
    });
}

#[test]
fn queue_counters_are_never_negative() {
    Queue::explore(3, holding(1, Overflow::DropHead), |queue| {
        let producer = spawn(&queue, |queue| queue.push(&[1, 2]));
        let stats = queue.channel.stats();
        assert!(stats.delivered <= 1 && stats.depth <= 2, "{stats:?}");
        producer.join().unwrap();
    });
}

/// An engine with one queue, `q`, which is bound to `amq.fanout`.
struct Rig {
    engine: Arc<Engine<Payload>>,
    publisher: Publisher<Payload>,
    consumer: Consumer<Payload>,
}

impl Rig {
    fn explore(preemptions: usize, builder: Builder, options: QueueOptions, race: fn(Self)) {
        explore(preemptions, move || {
            let engine = Arc::new(builder.clone().start().unwrap());
            let declare = |edit: &mut crate::Edit| {
                edit.declare_queue_with("q", options.clone())?;
                edit.bind("amq.fanout", "q", "")
            };
            engine.edit(declare).unwrap();
            race(Self { publisher: engine.publisher(), consumer: engine.consume("q").unwrap(), engine });
        });
    }
}

fn workers(count: usize) -> Builder {
    Builder::new().workers(count).ring_size(1)
}

fn publish(publisher: &mut Publisher<Payload>, number: u32) -> Result<(), Refusal> {
    Ok(publisher.publish("amq.fanout", "", Track::new(number))?)
}

fn receive(consumer: &mut Consumer<Payload>) -> Option<u32> {
    consumer.recv().ok().map(|delivery| *delivery.payload().get_ref())
}

/// Runs `theirs` on another thread against `ours` on this one.
fn race<H: Send + 'static, A: Send + 'static, B>(
    mut handle: H,
    theirs: impl FnOnce(&mut H) -> A + Send + 'static,
    ours: impl FnOnce() -> B,
) -> (A, B) {
    // The handle comes back, so that its drop is no part of the race.
    let other = thread::Builder::new().spawn(move || (theirs(&mut handle), handle)).unwrap();
    let outcome = ours();
    (other.join().unwrap().0, outcome)
}

#[test]
fn publish_wakes_a_sleeping_consumer() {
    Rig::explore(3, workers(0), QueueOptions::default(), |Rig { engine: _engine, mut publisher, consumer }| {
        assert_eq!(race(consumer, receive, || publish(&mut publisher, 1)), (Some(1), Ok(())));
    });
}

#[test]
fn trimming_producer_calls_back_the_consumer_that_it_turned_away() {
    Rig::explore(3, workers(0), holding(1, Overflow::DropHead), |Rig { engine: _engine, mut publisher, consumer }| {
        publish(&mut publisher, 1).unwrap();
        let await_newest = |consumer: &mut _| while receive(consumer).unwrap() != 2 {};
        race(consumer, await_newest, || publish(&mut publisher, 2).unwrap());
    });
}

#[test]
fn delete_wakes_a_sleeping_consumer() {
    Rig::explore(3, workers(0), QueueOptions::default(), |Rig { engine, consumer, .. }| {
        assert_eq!(race(consumer, receive, || engine.delete_queue("q").unwrap()).0, None);
    });
}

/// A publisher that finds no room for its second message races `release`.
fn held_back(
    Rig { engine, mut publisher, mut consumer }: Rig,
    release: fn(&Engine<Payload>, &mut Consumer<Payload>),
) -> Result<(), Refusal> {
    publish(&mut publisher, 1).unwrap();
    race(publisher, |publisher| publish(publisher, 2), || release(&engine, &mut consumer)).0
}

#[test]
fn receive_releases_a_publisher_from_a_full_queue() {
    Rig::explore(3, workers(0), holding(1, Overflow::Block), |rig| {
        assert_eq!(held_back(rig, |_, consumer| assert_eq!(receive(consumer), Some(1))), Ok(()));
    });
}

#[test]
fn receive_releases_a_publisher_from_the_engines_limit() {
    Rig::explore(3, workers(0).message_limit(1), QueueOptions::default(), |rig| {
        assert_eq!(held_back(rig, |_, consumer| assert_eq!(receive(consumer), Some(1))), Ok(()));
    });
}

#[test]
fn unbind_releases_a_publisher_from_a_full_queue() {
    Rig::explore(3, workers(0), holding(1, Overflow::Block), |rig| {
        let unbind = |engine: &Engine<_>, _: &mut _| {
            // Loom does not see the topology change, and so would never try the publisher first.
            thread::yield_now();
            engine.unbind("amq.fanout", "q", "").unwrap();
        };
        assert_eq!(held_back(rig, unbind), Ok(()));
    });
}

#[test]
fn shutdown_releases_a_publisher_from_a_full_queue() {
    Rig::explore(3, workers(0), holding(1, Overflow::Block), |rig| {
        assert_eq!(held_back(rig, |engine, _| engine.shutdown().unwrap()), Err(Refusal::Closed));
    });
}

#[test]
fn worker_releases_a_publisher_from_a_full_ring() {
    Rig::explore(2, workers(1), QueueOptions::default(), |Rig { engine, mut publisher, mut consumer }| {
        (1..=2).for_each(|number| publish(&mut publisher, number).unwrap());
        // Shutdown has models of its own.
        loom::skip_branch();
        engine.shutdown().unwrap();
        assert_eq!([(); 3].map(|()| receive(&mut consumer)), [Some(1), Some(2), None]);
    });
}

#[test]
fn flush_wakes_once_the_message_can_be_received() {
    Rig::explore(2, workers(1), QueueOptions::default(), |Rig { engine, mut publisher, mut consumer }| {
        publish(&mut publisher, 1).unwrap();
        assert_eq!(publisher.flush().unwrap().routed, 1);
        assert!(consumer.try_recv().is_ok());
        loom::skip_branch();
        engine.shutdown().unwrap();
    });
}

#[test]
fn flush_sees_all_that_came_before_the_last_message_was_settled() {
    explore(4, || {
        let account = Arc::new(Account::<Payload>::new());
        let outcome = Flushed { routed: 1, unroutable: 1, rejected: 1 };
        let flusher = spawn(&account, |account| account.totals_of(2));
        account.settle(outcome);
        assert!(flusher.join().unwrap().is_none_or(|totals| totals == outcome));
    });
}

#[test]
fn shutdown_sees_all_that_was_done_inside_a_gate() {
    Rig::explore(4, workers(0), QueueOptions::default(), |Rig { engine, .. }| {
        let (gate, work) = (Arc::<Gate>::default(), Arc::new(AtomicBool::new(false)));
        engine.hub.gates.add(&gate);
        let handle = (Arc::clone(&engine), gate, Arc::clone(&work));
        let (has_entered, is_seen) = race(
            handle,
            |(engine, gate, work)| gate.enter(&engine.hub).map(|_inside| work.store(true, Relaxed)).is_some(),
            || engine.shutdown().is_ok() && work.load(Relaxed),
        );
        assert_eq!(has_entered, is_seen);
    });
}

fn shutdown_against_publish(Rig { engine, publisher, mut consumer }: Rig) {
    let drain = || engine.shutdown().map(|()| receive(&mut consumer)).unwrap();
    let outcome = race(publisher, |publisher| publish(publisher, 1), drain);
    assert!(matches!(outcome, (Ok(()), Some(1)) | (Err(Refusal::Closed), None)), "{outcome:?}");
}

#[test]
fn shutdown_delivers_or_refuses_a_racing_publish_with_no_worker() {
    Rig::explore(4, workers(0), QueueOptions::default(), shutdown_against_publish);
}

#[test]
fn shutdown_delivers_or_refuses_a_racing_publish_with_a_worker() {
    Rig::explore(2, workers(1), QueueOptions::default(), shutdown_against_publish);
}

#[test]
fn consumer_sees_the_end_only_after_the_last_message() {
    Rig::explore(3, workers(0), QueueOptions::default(), |Rig { engine, mut publisher, consumer }| {
        let finish = || (publish(&mut publisher, 1).unwrap(), engine.shutdown().unwrap());
        assert_eq!(race(consumer, |consumer| [(); 2].map(|()| receive(consumer)), finish).0, [Some(1), None]);
    });
}

#[test]
fn consumer_takes_on_a_queue_from_its_last_membership() {
    Rig::explore(3, workers(0), QueueOptions::default(), |Rig { engine: _engine, mut publisher, mut consumer }| {
        publish(&mut publisher, 1).unwrap();
        consumer.leave("q");
        let membership = consumer.membership();
        assert_eq!(race(consumer, receive, move || membership.join("q")), (Some(1), Ok(())));
    });
}

#[test]
fn consumer_with_no_queue_ends_with_its_last_membership() {
    Rig::explore(4, workers(0), QueueOptions::default(), |Rig { engine, .. }| {
        let consumer = engine.consumer();
        let membership = consumer.membership();
        assert_eq!(race(consumer, receive, || drop(membership)).0, None);
    });
}

#[test]
fn join_that_races_the_consumers_drop_leaves_the_queue_free() {
    Rig::explore(4, workers(0), QueueOptions::default(), |Rig { engine, mut consumer, .. }| {
        consumer.leave("q");
        let membership = Arc::new(consumer.membership());
        let joiner = spawn(&membership, |membership| drop(membership.join("q")));
        drop(consumer);
        joiner.join().unwrap();
        assert!(engine.consume("q").is_ok());
    });
}

#[test]
fn dropping_the_engine_and_a_consumer_at_once_empties_the_queue() {
    Rig::explore(3, workers(0), QueueOptions::default(), |Rig { engine, mut publisher, consumer }| {
        publish(&mut publisher, 1).unwrap();
        let channel = engine.hub.channel_named("q").unwrap();
        race(Some(consumer), |consumer| drop(consumer.take()), || drop(engine));
        assert_eq!(channel.stats().depth, 0);
    });
}
