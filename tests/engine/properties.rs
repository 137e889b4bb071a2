//! A message's own priority, TTL and delay.

use std::thread;
use std::time::Duration;

use leveret::{Builder, DeathReason, Engine, ExchangeKind, ExchangeOptions, Message, Overflow, QueueType, Value};

use crate::harness::*;

const SECOND: Duration = Duration::from_secs(1);

fn job(number: usize) -> Message<'static, usize> {
    Message::new("", "q", number)
}

#[test]
fn each_type_of_queue_orders_priorities_as_rabbitmq_does() -> Outcome {
    let priorities = [None, Some(9), Some(2), Some(5), None, Some(200), Some(7), Some(0)];
    let cases = [
        (roomy(), [0, 1, 2, 3, 4, 5, 6, 7]),
        (roomy().max_priority(9), [1, 5, 6, 3, 2, 0, 4, 7]),
        (roomy().max_priority(5), [1, 3, 5, 6, 2, 0, 4, 7]),
        (roomy().arguments([("x-max-priority", 1)]), [1, 2, 3, 5, 6, 0, 4, 7]),
        (roomy().queue_type(QueueType::Quorum), [1, 3, 0, 5, 6, 2, 4, 7]),
    ];
    for (options, expected) in cases {
        let engine = start(Builder::new(), &[("q", options)]);
        for (number, priority) in priorities.into_iter().enumerate() {
            engine.send(priority.into_iter().fold(job(number), Message::priority))?;
        }
        assert!(engine.peek("q", 99)?.iter().map(|it| *it.payload()).eq(expected));
        let received = Vec::from_iter(engine.consume("q")?.try_iter().map(|it| (*it.payload(), it.priority())));
        assert_eq!(received, expected.map(|number| (number, priorities[number])));
    }
    Ok(())
}

#[test]
fn a_requeued_message_goes_by_priority_in_a_classic_queue_and_first_in_a_quorum_queue() -> Outcome {
    for (options, expected) in
        [(roomy().max_priority(9), [2, 0, 1]), (roomy().queue_type(QueueType::Quorum), [0, 2, 1])]
    {
        let engine = start(Builder::new(), &[("q", options)]);
        let mut consumer = engine.share("q")?;
        engine.send(job(0))?;
        engine.send(job(1))?;
        let first = consumer.recv()?;
        engine.send(job(2).priority(9))?;
        first.requeue();
        assert_eq!(take_all(&mut consumer), expected);
    }
    Ok(())
}

#[test]
fn a_message_expires_by_the_shorter_ttl_and_only_at_the_front() -> Outcome {
    let options = dead_lettering(roomy().message_ttl(10 * SECOND).max_priority(1), "dead");
    let (engine, clock) = start_paused(&[("q", options), ("dead", roomy())]);
    let mut dead = engine.consume("dead")?;
    engine.send(job(0).ttl(SECOND).priority(0))?;
    engine.send(job(1).ttl(60 * SECOND))?;
    engine.send(job(2).ttl(2 * SECOND))?;

    clock.advance(9 * SECOND);
    let first = dead.try_recv()?;
    assert_eq!((first.deaths()[0].reason, first.ttl(), first.priority()), (DeathReason::Expired, None, Some(0)));
    assert!(dead.try_recv().is_err(), "the third waits behind the second");
    clock.advance(SECOND);
    assert_eq!(ready(&mut dead), [1, 2]);
    Ok(())
}

#[test]
fn an_expired_message_in_a_plain_queue_is_passed_over_and_counted_as_missed() -> Outcome {
    let (engine, clock) = start_paused(&[("q", roomy())]);
    engine.send(job(0))?;
    engine.send(job(1).ttl(SECOND))?;
    engine.send(job(2))?;
    clock.advance(2 * SECOND);
    let received = Vec::from_iter(engine.consume("q")?.try_iter().map(|it| (*it.payload(), it.missed())));
    assert_eq!((received, engine.stats().dropped), (vec![(0, 0), (2, 1)], 1));
    Ok(())
}

#[test]
fn a_delayed_message_takes_its_room_at_once_and_joins_the_back() -> Outcome {
    let (engine, clock) = start_paused(&[("q", holding(3).message_ttl(5 * SECOND))]);
    engine.send(job(0).delay(20 * SECOND))?;
    engine.send(job(1).delay(10 * SECOND))?;
    clock.advance(9 * SECOND);
    engine.send(job(2))?;
    assert!(engine.try_send(job(3)).is_err());
    let stats = engine.queue_stats("q").unwrap();
    assert_eq!((stats.depth, stats.delayed, stats.running), (1, 2, 0));

    clock.advance(SECOND);
    let mut consumer = engine.consume("q")?;
    assert_eq!(ready(&mut consumer), [2, 1]);
    clock.advance(14 * SECOND);
    assert_eq!(ready(&mut consumer), [0], "its TTL starts when its delay ends");
    Ok(())
}

#[test]
fn a_full_queue_that_drops_gives_up_its_oldest_message_even_if_that_is_delayed() -> Outcome {
    let (engine, clock) = start_paused(&[("q", holding(2).overflow(Overflow::DropHead))]);
    engine.send(job(0))?;
    engine.send(job(1).delay(SECOND))?;
    (2..4).try_for_each(|number| engine.send(job(number)).map(drop))?;
    clock.advance(SECOND);
    assert_eq!(ready(&mut engine.consume("q")?), [2, 3]);
    Ok(())
}

fn declare_delayed_exchange(engine: &Engine<usize>) -> Outcome {
    let mut options = ExchangeOptions::new(ExchangeKind::Fanout).alternate("amq.direct");
    options.declared_type = Some("x-delayed-message".into());
    engine.declare_exchange("later", options)?;
    engine.bind("later", "late", "")?;
    engine.bind("amq.direct", "prompt", "")?;
    Ok(())
}

#[test]
fn a_delayed_exchange_delays_its_bindings_but_not_its_alternate() -> Outcome {
    let (engine, clock) = start_paused(&[("late", dead_lettering(roomy(), "q")), ("prompt", roomy()), ("q", roomy())]);
    declare_delayed_exchange(&engine)?;
    let mut publisher = engine.publisher();
    let delayed = |number| Message::new("later", "", number).headers([("x-delay", 3000)]);
    publisher.send_batch(&mut (0..20).map(delayed).collect())?;
    publisher.send(job(99).headers([("x-delay", 3000)]))?;
    assert_eq!(ready(&mut engine.consume("prompt")?), upto(20));
    assert_eq!(ready(&mut engine.consume("q")?), [99], "no delayed exchange was on its way");

    let mut late = engine.consume("late")?;
    clock.advance(3 * SECOND - Duration::from_millis(1));
    assert!(late.try_recv().is_err());
    clock.advance(Duration::from_millis(1));
    assert_eq!(late.try_recv()?.headers().get("x-delay"), Some(&Value::Int(-3000)));
    assert_eq!(ready(&mut late), upto(20)[1..]);
    Ok(())
}

#[test]
fn a_delayed_dead_letter_exchange_delays_a_dead_letter_once() -> Outcome {
    let retried = roomy().dead_letter_exchange("later");
    let (engine, clock) = start_paused(&[("late", retried), ("prompt", roomy())]);
    declare_delayed_exchange(&engine)?;
    engine.send(Message::new("", "late", 7).headers([("x-delay", 1000)]))?;
    let mut consumer = engine.share("late")?;
    consumer.try_recv()?.reject();
    assert!(consumer.try_recv().is_err());
    clock.advance(SECOND);
    consumer.try_recv()?.reject();
    assert_eq!(take_all(&mut consumer), [7]);
    Ok(())
}

#[test]
fn a_message_that_comes_back_keeps_its_properties_and_its_delay_header() -> Outcome {
    let engine = start(Builder::new(), &[("late", holding(0).overflow(Overflow::RejectPublish)), ("prompt", roomy())]);
    declare_delayed_exchange(&engine)?;
    engine.unbind("amq.direct", "prompt", "")?;
    let message = Message::new("later", "", 1).headers([("x-delay", 5)]).priority(3).ttl(SECOND).mandatory();
    assert_eq!(engine.send(message.clone()).unwrap_err().message, message);
    Ok(())
}

/// Messages with a TTL, and peeks, move the queue's list into its store while the consumer is reading the list.
#[test]
fn messages_stay_in_order_while_the_store_absorbs_the_list() {
    const COUNT: usize = 20_000;
    on_every_layout(|builder| {
        for options in [roomy(), holding(50), holding(50).overflow(Overflow::DropHead)] {
            let engine = start(builder.clone(), &[("q", options)]);
            let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q")?);
            let receiving = thread::spawn(move || {
                let mut next = 0;
                while next < COUNT {
                    let batch = consumer.recv_batch(1 + next % 7).unwrap();
                    for group in batch.groups() {
                        assert!(*group.iter().next().unwrap().payload() >= next);
                        assert!(group.iter().is_sorted_by(|a, b| a.payload() + 1 == *b.payload()));
                        next = group.iter().last().unwrap().payload() + 1;
                    }
                }
            });
            for first in (0..COUNT).step_by(40) {
                publisher.send(job(first).ttl(PATIENCE))?;
                publisher.send_batch(&mut (first + 1..first + 40).map(job).collect())?;
                engine.peek("q", first % 3)?;
            }
            receiving.join().unwrap();
            let stats = engine.queue_stats("q").unwrap();
            assert_eq!((stats.delivered + stats.dropped, stats.depth), (COUNT as u64, 0));
        }
        Ok(())
    });
}
