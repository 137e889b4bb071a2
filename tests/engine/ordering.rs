//! Guarantees 1 to 3: RabbitMQ's routing, changes in order, messages in order.

use std::sync::{Barrier, mpsc};
use std::thread;

use leveret::{Binding, ExchangeKind, ExchangeOptions, Headers, Message, Value};

use crate::harness::*;

#[test]
fn each_queue_gets_one_copy_labelled_as_published() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("twice", roomy()), ("blind", roomy()), ("spare", roomy())]);
        engine.declare_exchange("entry", ExchangeOptions::new(ExchangeKind::Topic).alternate("amq.fanout"))?;
        engine.bind("entry", "twice", "a.*")?;
        engine.add_binding(&Binding::exchange("entry", "amq.direct", "#.b"))?;
        engine.bind("amq.direct", "twice", "a.b")?;
        engine.bind("amq.direct", "blind", "hidden")?;

        let mut publisher = engine.publisher();
        let headers = Headers::from([("BCC", Value::Array(["hidden".into()].into())), ("n", 1.into())]);
        publisher.send(Message::new("entry", "a.b", 0).headers(headers))?;
        publisher.publish("entry", "unmatched", 1)?;
        publisher.flush()?;

        for queue in ["twice", "blind"] {
            let delivery = engine.consume(queue)?.try_recv()?;
            assert_eq!((delivery.queue(), delivery.exchange(), delivery.routing_key()), (queue, "entry", "a.b"));
            assert_eq!(delivery.headers()[..], Headers::from([("n", 1)])[..], "BCC is never shown");
        }
        for queue in ["twice", "blind", "spare"] {
            assert_eq!(ready(&mut engine.consume(queue)?), [1]);
        }
        Ok(())
    });
}

#[test]
fn a_message_is_routed_by_the_topology_at_its_publish() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", roomy())]);
        let mut publisher = engine.publisher();
        for round in 0..1_000 {
            engine.bind("amq.topic", "q", "a.*")?;
            publisher.publish("amq.topic", "a.b", round)?;
            engine.unbind("amq.topic", "q", "a.*")?;
            publisher.publish("amq.topic", "a.b", usize::MAX)?;
        }
        publisher.flush()?;
        assert_eq!(ready(&mut engine.consume("q")?), upto(1_000));
        Ok(())
    });
}

#[test]
fn no_message_sees_half_a_commit() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("left", roomy()), ("right", roomy())]);
        engine.bind("amq.direct", "left", "k")?;
        thread::scope(|scope| {
            let publishing = scope.spawn(|| {
                let mut publisher = engine.publisher();
                (0..5_000).for_each(|number| publisher.publish("amq.direct", "k", number).unwrap());
                publisher.flush().unwrap();
            });
            for [from, to] in
                [["left", "right"], ["right", "left"]].iter().cycle().take_while(|_| !publishing.is_finished())
            {
                engine.edit(|edit| edit.unbind("amq.direct", from, "k").and(edit.bind("amq.direct", to, "k"))).unwrap();
            }
        });
        let mut received = [ready(&mut engine.consume("left")?), ready(&mut engine.consume("right")?)].concat();
        received.sort_unstable();
        assert_eq!(received, upto(5_000));
        Ok(())
    });
}

#[test]
fn a_queue_declared_again_gets_none_of_the_old_ones_messages() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", roomy())]);
        let mut publisher = engine.publisher();
        for round in 0..500 {
            publisher.publish("", "q", usize::MAX)?;
            engine.delete_queue("q")?;
            engine.declare_queue("q")?;
            publisher.publish("", "q", round)?;
            publisher.flush()?;
            assert_eq!(ready(&mut engine.consume("q")?), [round]);
        }
        Ok(())
    });
}

#[test]
fn one_publishers_messages_keep_their_order_across_exchanges() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", roomy()), ("other", roomy())]);
        engine.bind("amq.topic", "q", "#")?;
        let mut publisher = engine.publisher();
        let message =
            |number: usize| Message::new(["", "amq.fanout", "amq.topic", "amq.fanout", ""][number % 5], "q", number);
        for first in (0..3_000).step_by(30) {
            publisher.send(message(first))?;
            publisher.send_batch(&mut (first + 1..first + 30).map(message).collect())?;
        }
        publisher.flush()?;
        assert_eq!(ready(&mut engine.consume("q")?), upto(3_000));
        Ok(())
    });
}

#[test]
fn what_was_flushed_is_ahead_of_what_anyone_publishes_later() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", roomy())]);
        let ((to_odd, odd_turns), (to_even, even_turns)) = (mpsc::channel(), mpsc::channel());
        to_even.send(0)?;
        thread::scope(|scope| {
            for (turns, pass) in [(even_turns, to_odd), (odd_turns, to_even)] {
                let mut publisher = engine.publisher();
                scope.spawn(move || {
                    for number in turns.iter().take(250) {
                        publisher.publish("", "q", number).unwrap();
                        publisher.flush().unwrap();
                        // The last turn has nobody to take it.
                        let _ = pass.send(number + 1);
                    }
                });
            }
        });
        assert_eq!(ready(&mut engine.consume("q")?), upto(500));
        Ok(())
    });
}

#[test]
fn three_hundred_threads_bind_and_publish_at_once() {
    on_every_layout(|builder| {
        let (engine, together) = (&start(builder, &[]), &Barrier::new(300));
        thread::scope(|scope| {
            for number in 0..300 {
                scope.spawn(move || {
                    let name = &*format!("q{number}");
                    together.wait();
                    engine.declare_queue(name).unwrap();
                    engine.bind("amq.topic", name, &format!("*.{name}")).unwrap();
                    engine.publisher().publish("amq.topic", &format!("to.{name}"), number).unwrap();
                    assert_eq!(*engine.consume(name).unwrap().recv().unwrap().payload(), number);
                });
            }
        });
        assert_eq!(engine.stats().delivered, 300);
        Ok(())
    });
}
