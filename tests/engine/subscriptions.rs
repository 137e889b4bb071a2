//! A consumer's patterns change while it is connected.

use std::thread;

use leveret::{
    Binding, BindingId, Consumer, Engine, ExchangeKind, ExchangeOptions, Message, Overflow, QueueOptions,
    TopologyError, Value,
};
use rand::prelude::*;

use crate::harness::on_every_layout;
use crate::heap;

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// An engine with the exchanges `mqtt` and `nats`.
fn engine() -> Engine<usize> {
    let engine = Engine::builder().workers(0).start().unwrap();
    engine.declare_exchange("mqtt", ExchangeKind::Mqtt).unwrap();
    engine.declare_exchange("nats", ExchangeKind::Nats).unwrap();
    engine
}

/// The matching ids of each delivery that is ready.
fn matches(consumer: &mut Consumer<usize>) -> Vec<Vec<BindingId>> {
    let deliveries = Vec::from_iter(consumer.try_iter());
    deliveries.iter().map(|delivery| consumer.matched(delivery).collect()).collect()
}

#[test]
fn a_consumer_without_a_queue_gets_one_that_goes_with_it() -> Outcome {
    let engine = engine();
    let mut consumer = engine.consumer();
    let (wide, narrow) = (consumer.bind("mqtt", "a/#")?, consumer.bind("mqtt", "a/+")?);
    for key in ["a/b", "a", "b"] {
        engine.publish("mqtt", key, 0)?;
    }
    assert_eq!(matches(&mut consumer), [vec![wide, narrow], vec![wide]]);
    assert_eq!(consumer.queues().count(), 1);
    drop(consumer);
    assert_eq!((engine.topology().queues, engine.topology().bindings), (vec![], vec![]));
    Ok(())
}

#[test]
fn a_refused_bind_changes_nothing() -> Outcome {
    let engine = engine();
    let mut consumer = engine.consumer();
    assert!(matches!(consumer.bind("mqtt", "a/#/b"), Err(TopologyError::BadPattern { .. })));
    assert_eq!(consumer.bind("absent", "a"), Err(TopologyError::UnknownExchange("absent".into())));
    assert_eq!(consumer.bind("", "a"), Err(TopologyError::DefaultExchange));
    assert!(engine.subscribe("nats", ["a", "a..b"]).is_err());
    assert!(engine.topology().queues.is_empty());

    let id = consumer.bind("mqtt", "a")?;
    assert!(consumer.bind("nats", ">.a").is_err());
    assert_eq!(Vec::from_iter(consumer.bindings()), [(id, "mqtt", "a")]);
    Ok(())
}

#[test]
fn the_patterns_of_subscribe_have_ids_and_share_its_queue_with_later_ones() -> Outcome {
    let engine = engine();
    let latest = QueueOptions::default().capacity(1).overflow(Overflow::DropHead);
    let mut consumer = engine.subscribe_with("nats", ["a.*", "b.>"], latest)?;
    let [(first, "nats", "a.*"), (_, "nats", "b.>")] = Vec::from_iter(consumer.bindings())[..] else { panic!() };
    let later = consumer.bind("nats", "c")?;
    assert!(consumer.unbind(first));
    assert!(engine.publish("nats", "a.a", 0)?.is_unroutable());
    engine.publish("nats", "b.b", 1)?;
    engine.publish("nats", "c", 2)?;
    let delivery = consumer.try_recv()?;
    assert_eq!((delivery.missed(), Vec::from_iter(consumer.matched(&delivery))), (1, vec![later]));
    Ok(())
}

#[test]
fn a_pattern_that_is_bound_twice_stays_until_both_ids_are_unbound() -> Outcome {
    let engine = engine();
    let (mut consumer, mut other) = (engine.consumer(), engine.consumer());
    let (first, second, foreign) = (consumer.bind("nats", "a")?, consumer.bind("nats", "a")?, other.bind("nats", "b")?);
    engine.publish("nats", "a", 0)?;
    assert_eq!(matches(&mut consumer), [[first, second]]);

    assert!(consumer.unbind(first) && !consumer.unbind(first) && !consumer.unbind(foreign));
    engine.publish("nats", "a", 0)?;
    assert_eq!(matches(&mut consumer), [[second]]);
    assert!(consumer.unbind(second));
    assert!(engine.publish("nats", "a", 0)?.is_unroutable());
    Ok(())
}

#[test]
fn a_queued_delivery_is_matched_against_the_present_patterns() -> Outcome {
    let engine = engine();
    let mut consumer = engine.consumer();
    let old = consumer.bind("mqtt", "+")?;
    engine.publish("mqtt", "a", 0)?;
    engine.publish("mqtt", "b", 0)?;
    consumer.unbind(old);
    let new = consumer.bind("mqtt", "b")?;
    assert_eq!(matches(&mut consumer), [vec![], vec![new]]);
    Ok(())
}

#[test]
fn only_the_exchanges_that_a_message_passed_count() -> Outcome {
    let engine = engine();
    engine.declare_exchange("front", ExchangeOptions::new(ExchangeKind::Direct).alternate("amq.fanout"))?;
    engine.add_binding(&Binding::exchange("front", "amq.topic", "a"))?;
    let mut consumer = engine.consumer();
    let [direct, topic, fanout, headers, mqtt] =
        [("front", "a"), ("amq.topic", "#.a.#"), ("amq.fanout", "x"), ("amq.match", ""), ("mqtt", "#")]
            .map(|(exchange, pattern)| consumer.bind(exchange, pattern).unwrap());
    for (exchange, key) in [("front", "a"), ("front", "b.a"), ("amq.topic", "a.a"), ("amq.match", "a"), ("mqtt", "a")] {
        engine.publish(exchange, key, 0)?;
    }
    engine.send(Message::new("amq.topic", "b", 0).headers([("BCC", vec![Value::from("a")])]))?;
    let queue = consumer.queues().next().unwrap().to_owned();
    engine.publish("", &queue, 0)?;
    let expected = [vec![direct, topic], vec![fanout], vec![topic], vec![headers], vec![mqtt], vec![topic], vec![]];
    assert_eq!(matches(&mut consumer), expected);
    Ok(())
}

#[test]
fn a_named_queue_keeps_its_bindings_for_the_next_consumer() -> Outcome {
    let engine = engine();
    engine.declare_queue("session")?;
    engine.consume("session")?.bind("mqtt", "a/#")?;
    engine.publish("mqtt", "a/b", 0)?;

    let mut consumer = engine.consume("session")?;
    let id = consumer.bind("mqtt", "a/#")?;
    assert_eq!(matches(&mut consumer), [[id]]);
    consumer.unbind(id);
    assert!(engine.topology().bindings.is_empty());
    Ok(())
}

#[test]
fn a_consumer_of_several_queues_binds_a_new_one() -> Outcome {
    let engine = engine();
    let mut consumer = engine.consumer();
    for queue in ["one", "two"] {
        engine.declare_queue(queue)?;
        consumer.join(queue)?;
    }
    engine.bind("mqtt", "one", "#")?;
    let id = consumer.bind("mqtt", "#")?;
    engine.publish("mqtt", "a", 0)?;
    let mut found = matches(&mut consumer);
    found.sort();
    assert_eq!(found, [vec![], vec![id]]);
    Ok(())
}

#[test]
fn an_id_does_not_outlive_its_exchange_or_its_queue() -> Outcome {
    let engine = engine();
    let mut consumer = engine.consumer();
    let stale = consumer.bind("mqtt", "a")?;
    engine.delete_exchange("mqtt")?;
    engine.declare_exchange("mqtt", ExchangeKind::Mqtt)?;
    let fresh = consumer.bind("mqtt", "a")?;
    engine.publish("mqtt", "a", 0)?;
    consumer.unbind(stale);
    engine.publish("mqtt", "a", 0)?;
    assert_eq!(matches(&mut consumer), [[fresh], [fresh]]);

    engine.delete_queue(&engine.topology().queues[0].name)?;
    let last = consumer.bind("mqtt", "+")?;
    engine.publish("mqtt", "a", 0)?;
    assert_eq!(matches(&mut consumer), [[last]]);
    Ok(())
}

#[test]
fn matching_allocates_nothing_even_the_first_time_and_with_thousands_of_patterns() -> Outcome {
    let engine = engine();
    let mut consumer = engine.consumer();
    let ids: Vec<_> = (0..5000).map(|room| consumer.bind("mqtt", &format!("room/{room}/+")).unwrap()).collect();
    let everything = consumer.bind("mqtt", "#")?;
    for room in [0, 1234, 4999] {
        engine.publish("mqtt", &format!("room/{room}/{}", "long".repeat(40)), 0)?;
        let delivery = consumer.try_recv()?;
        assert_eq!(heap::allocations(|| assert!(consumer.matched(&delivery).eq([ids[room], everything]))), 0);
    }
    Ok(())
}

#[test]
fn two_answers_can_be_read_side_by_side() -> Outcome {
    let engine = engine();
    let mut consumer = engine.consumer();
    let [a, b, any] = ["a", "b", "*"].map(|pattern| consumer.bind("nats", pattern).unwrap());
    engine.publish("nats", "a", 0)?;
    engine.publish("nats", "b", 0)?;
    let (first, second) = (consumer.try_recv()?, consumer.try_recv()?);
    assert!(consumer.matched(&first).zip(consumer.matched(&second)).eq([(a, b), (any, any)]));
    Ok(())
}

#[test]
fn random_changes_agree_with_testing_each_pattern_by_itself() -> Outcome {
    let (engine, mut rng) = (engine(), SmallRng::seed_from_u64(0));
    let (mut consumer, mut bound) = (engine.consumer(), Vec::new());
    for _ in 0..600 {
        let mut text = |words: &[&'static str]| {
            Vec::from_iter((0..rng.random_range(1..4)).map(|_| *words.choose(&mut rng).unwrap())).join("/")
        };
        let (pattern, key) = (text(&["a", "$b", "", "+", "+", "#"]), text(&["a", "$b", ""]));
        if !bound.is_empty() && rng.random_bool(0.4) {
            let (id, _) = bound.remove(rng.random_range(0..bound.len()));
            assert!(consumer.unbind(id));
        } else if let Ok(id) = consumer.bind("mqtt", &pattern) {
            bound.push((id, Binding::queue("", "", pattern)));
        }
        let wanted = bound.iter().filter(|(_, binding)| binding.matches(&ExchangeKind::Mqtt, key.as_bytes(), &[]));
        let wanted = Some(Vec::from_iter(wanted.map(|&(id, _)| id))).filter(|ids| !ids.is_empty());
        engine.publish("mqtt", &key, 0)?;
        assert_eq!(matches(&mut consumer), Vec::from_iter(wanted), "{key:?}");
    }
    Ok(())
}

#[test]
fn each_message_arrives_once_and_in_order_while_overlapping_patterns_come_and_go() {
    const MESSAGES: usize = 5000;
    on_every_layout(|builder| {
        let engine: Engine<usize> = builder.start()?;
        engine.declare_exchange("mqtt", ExchangeKind::Mqtt)?;
        let mut consumer = engine.consumer();
        let mut current = consumer.bind("mqtt", "#")?;
        let mut publisher = engine.publisher();
        let publishing = thread::spawn(move || {
            (0..MESSAGES).for_each(|number| publisher.publish("mqtt", "a/b", number).unwrap());
        });
        for (number, pattern) in (0..MESSAGES).zip(["a/+", "+/b", "a/#"].iter().cycle()) {
            let delivery = consumer.recv()?;
            assert_eq!(*delivery.payload(), number);
            assert!(consumer.matched(&delivery).eq([current]));
            if number % 10 == 0 {
                let next = consumer.bind("mqtt", pattern)?;
                consumer.unbind(std::mem::replace(&mut current, next));
            }
        }
        publishing.join().unwrap();
        engine.shutdown()?;
        assert!(consumer.recv().is_err());
        Ok(())
    });
}
