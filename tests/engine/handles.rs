//! The engine as a service shares it: publishing through `&self`, subscriptions, draining and metrics.

use std::thread;
use std::time::{Duration, Instant};

use futures_lite::future::block_on;
use futures_util::SinkExt;
use leveret::{
    Binding, Builder, ConsumeError, Engine, ExchangeKind, ExchangeOptions, Header, Message, Overflow, RecvError,
    RecvTimeoutError, Refusal, TopologyError, Value,
};

use crate::harness::*;

#[test]
fn calls_on_clones_keep_their_order_and_the_last_clone_shuts_down() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", roomy())]);
        let consumer = engine.consume("q")?;
        for number in 0..300 {
            let engine = engine.clone();
            let publish = move || match number % 2 {
                0 => engine.publish("", "q", number),
                _ => block_on(engine.publish_async("", "q", number)),
            };
            assert_eq!(thread::spawn(publish).join().unwrap()?.queues, 1);
        }
        drop(engine);
        assert!(consumer.into_iter().map(|delivery| delivery.into_payload()).eq(0..300));
        Ok(())
    });
}

#[test]
fn a_mandatory_message_that_every_queue_refuses_comes_back() {
    on_every_layout(|builder| {
        let full = |overflow| holding(0).overflow(overflow).dead_letter_exchange("nowhere");
        let engine = start(builder, &[("a", full(Overflow::RejectPublish)), ("b", full(Overflow::RejectPublishDlx))]);
        let message = || Message::new("amq.fanout", "k", String::from("text")).headers([("n", 1)]).mandatory();
        let error = engine.send(message()).unwrap_err();
        assert_eq!((error.refusal, error.message), (Refusal::Rejected, message()));
        let unroutable = Message::new("amq.topic", "k", String::new()).mandatory();
        assert_eq!(engine.send(unroutable).unwrap_err().refusal, Refusal::Unroutable);

        let mut publisher = engine.publisher();
        publisher.send(message())?;
        let (flushed, returned) = (publisher.flush()?, publisher.take_returned().remove(0));
        assert_eq!((flushed.refused, flushed.rejected, returned.is_unroutable()), (1, 2, false));
        assert_eq!(returned.into_message(), message());
        Ok(())
    });
}

#[test]
fn an_error_outlives_the_key_that_was_borrowed() -> Outcome {
    fn greet(engine: &Engine<()>, user: u32) -> Outcome {
        let key = format!("user.{user}");
        let headers: [Header; 2] = [(key.as_str().into(), Value::Bytes(key.as_bytes().into())), ("n".into(), 1.into())];
        engine.publisher().send(Message::new("amq.fanout", &key, ()).headers(&headers[..]))?;
        Ok(engine.publisher().send(Message::new(&key, &key, ()))?)
    }
    let engine = start(Builder::new(), &[("q", roomy())]);
    assert_eq!(greet(&engine, 7).unwrap_err().to_string(), r#"there is no exchange "user.7""#);
    assert_eq!(engine.consume("q")?.recv()?.headers().get("user.7"), Some(&Value::Bytes((*b"user.7").into())));
    Ok(())
}

#[test]
fn a_sink_waits_for_room_and_keeps_the_order() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", holding(2))]);
        let (mut sink, mut consumer) = (engine.publisher().into_sink(), engine.consume("q")?);
        let receiving = thread::spawn(move || Vec::from_iter(consumer.iter().take(500).map(|it| it.into_payload())));
        block_on(async {
            for number in 0..500 {
                sink.feed(Message::new("", &String::from("q"), number)).await?;
            }
            sink.close().await
        })?;
        assert_eq!(receiving.join().unwrap(), upto(500));
        assert!(matches!(block_on(sink.send(Message::new("absent", "", 0))), Err(Refusal::Route(_))));
        Ok(())
    });
}

#[test]
fn a_timeout_is_told_from_an_empty_queue_and_from_the_end() -> Outcome {
    let engine = start::<()>(Builder::new(), &[("own", roomy()), ("shared", roomy())]);
    let (mut consumers, mut shared) =
        ([engine.consume("own")?, engine.subscribe("amq.topic", ["#"])?], engine.share("shared")?);
    for (now, later) in [(RecvError::Empty, RecvTimeoutError::Timeout), (RecvError::Closed, RecvTimeoutError::Closed)] {
        for consumer in &mut consumers {
            assert_eq!(consumer.try_recv().err(), Some(now));
            assert_eq!(consumer.recv_timeout(MOMENT).err(), Some(later));
            assert_eq!(consumer.recv_deadline(Instant::now() + MOMENT).err(), Some(later));
            assert_eq!(consumer.recv_batch_timeout(8, MOMENT).err(), Some(later));
        }
        assert_eq!(shared.try_recv().err(), Some(now));
        assert_eq!(shared.recv_timeout(MOMENT).err(), Some(later));
        assert_eq!(shared.recv_deadline(Instant::now() + MOMENT).err(), Some(later));
        engine.shutdown()?;
    }
    Ok(())
}

#[test]
fn a_subscription_leaves_nothing_behind_even_if_it_fails() -> Outcome {
    let engine = start::<usize>(Builder::new(), &[]);
    let mut subscriber = engine.subscribe("amq.topic", ["a.*", "*.b"])?;
    let queue = subscriber.queues().next().unwrap().to_owned();
    assert!(engine.consume(&queue).is_err() && engine.share(&queue).is_err());
    assert_eq!(engine.publish("amq.topic", "a.b", 1)?.queues, 1);
    assert_eq!(ready(&mut subscriber), [1]);
    drop(subscriber);
    assert_eq!(engine.subscribe("absent", ["#"]).err(), Some(TopologyError::UnknownExchange("absent".into())));
    assert!(engine.subscribe("amq.topic", ["fine".to_owned(), "long".repeat(2_000)]).is_err());
    assert_eq!((engine.topology().queues.len(), engine.snapshot().binding_count()), (0, 0));
    Ok(())
}

#[test]
fn a_subscriber_learns_how_many_messages_it_has_missed() -> Outcome {
    let engine = start(Builder::new(), &[]);
    let lossy = |overflow| holding(3).overflow(overflow);
    let cases = [
        (lossy(Overflow::DropHead), 7, 7),
        (lossy(Overflow::DropHead).message_ttl(PATIENCE), 7, 7),
        // A queue that refuses loses the newest messages, so the gap comes after the first three.
        (lossy(Overflow::RejectPublish), 0, 0),
        (lossy(Overflow::RejectPublish).message_ttl(PATIENCE), 0, 0),
    ];
    for (options, first, missed_at_first) in cases {
        let mut subscriber = engine.subscribe_with("amq.fanout", [""], options)?;
        let publish = || (0..10).try_for_each(|number| engine.publish("amq.fanout", "", number).map(drop));
        publish()?;
        let singly = Vec::from_iter(subscriber.try_iter().map(|it| (it.missed(), *it.payload())));
        publish()?;
        let batched =
            Vec::from_iter(subscriber.recv_batch(9)?.into_deliveries().map(|it| (it.missed(), *it.payload())));
        let after_missing = |missed| [(missed, first), (0, first + 1), (0, first + 2)];
        assert_eq!([singly, batched], [missed_at_first, 7].map(after_missing));
    }
    Ok(())
}

#[test]
fn dropping_an_auto_delete_consumer_inside_an_edit_deletes_its_queue_afterwards() {
    on_every_layout(|builder| {
        let engine = start::<()>(builder, &[]);
        for outcome in [Ok(()), Err(())] {
            let subscriber = engine.subscribe("amq.topic", ["#"])?;
            let _ = engine.edit(|_| (drop(subscriber), outcome).1);
            assert_eq!(engine.snapshot().queues().count(), 0);
        }
        Ok(())
    });
}

#[test]
fn try_recv_waits_for_no_edit_after_a_leave() {
    on_every_layout(|builder| {
        let engine = start::<()>(builder, &[("q", roomy().auto_delete())]);
        let mut consumer = engine.consume("q")?;
        let membership = consumer.membership();
        membership.leave("q")?;
        let during_edit = engine.edit(|_| thread::scope(|scope| scope.spawn(|| consumer.try_recv().err()).join()));
        assert_eq!(during_edit.unwrap(), Some(RecvError::Empty));
        assert!(engine.queue_stats("q").is_none());
        Ok(())
    });
}

#[test]
fn a_join_that_fails_changes_nothing() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", roomy().auto_delete())]);
        engine.publish("", "q", 7)?;
        let membership = engine.consumer().membership();
        assert_eq!(membership.join("q"), Err(ConsumeError::ConsumerGone));
        assert_eq!(ready(&mut engine.consume("q")?), [7]);
        Ok(())
    });
}

#[test]
fn a_drain_waits_for_forwards_replies_and_retries() {
    on_every_layout(|builder| {
        let wait = roomy().message_ttl(MOMENT).dead_letter_exchange("").dead_letter_key("third");
        let queues =
            [("first", roomy()), ("second", holding(4)), ("wait", wait), ("third", roomy()), ("done", roomy())];
        let engine = start(builder, &queues);
        let (first, mut second, third) = (engine.consume("first")?, engine.share("second")?, engine.consume("third")?);
        let forward = |consumer: leveret::Consumer<usize>, to: &'static str| {
            let mut publisher = engine.publisher();
            thread::spawn(move || {
                for job in consumer.into_iter().map(|it| it.into_payload()) {
                    thread::sleep(MOMENT * u32::from(job == 999));
                    publisher.publish("", to, job).unwrap();
                }
            })
        };
        let (mut publisher, forwarders) = (engine.publisher(), [forward(first, "second"), forward(third, "done")]);
        let retrying = thread::spawn(move || {
            for job in &mut second {
                match job.returns() {
                    0 => job.retry_after(MOMENT),
                    _ => publisher.publish("", "wait", *job.payload()).map(|()| job.ack()).unwrap(),
                }
            }
        });

        let mut publisher = engine.publisher();
        for (round, drain) in [Engine::drain, |engine: &Engine<_>| block_on(engine.drain_async())].iter().enumerate() {
            (0..1_000).try_for_each(|job| publisher.publish("", "first", job))?;
            assert_eq!(drain(&engine), 1_000 * (round as u64 + 1), "all are in the queue that nobody reads");
        }
        engine.shutdown()?;
        forwarders.into_iter().chain([retrying]).for_each(|thread| thread.join().unwrap());
        Ok(())
    });
}

#[test]
fn a_drain_waits_for_what_is_held_and_not_for_its_own_caller() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("shared", roomy()), ("own", roomy())]);
        engine.publish("amq.fanout", "", 0)?;
        let (mut own, job) = (engine.consume("own")?, engine.share("shared")?.recv()?);
        own.recv()?;
        assert_eq!(engine.drain_timeout(MOMENT), None);
        job.ack();
        assert_eq!(engine.drain_timeout(Duration::ZERO), Some(0));
        Ok(())
    });
}

#[test]
fn metrics_name_every_exchange_that_a_message_passes() {
    on_every_layout(|builder| {
        let tight = holding(1).overflow(Overflow::RejectPublish).dead_letter_exchange("amq.match");
        let engine = start(builder, &[("a\"b\\", tight)]);
        engine.declare_exchange("front", ExchangeOptions::new(ExchangeKind::Topic).alternate("amq.direct"))?;
        engine.add_binding(&Binding::exchange("front", "amq.fanout", "in.#"))?;
        let mut publisher = engine.publisher();
        (0..100).try_for_each(|_| ["in.x", "out"].iter().try_for_each(|key| publisher.publish("front", key, ())))?;
        assert!(
            publisher.publish("amq.rabbitmq.trace", "", ()).is_err() && publisher.publish("absent", "", ()).is_err()
        );
        engine.share("a\"b\\")?.recv()?.reject();

        let metrics = engine.metrics();
        let exchange = |name: &str| {
            let (_, stats) = metrics.exchanges.iter().find(|(it, _)| **it == *name).unwrap();
            [stats.routed, stats.unroutable, stats.refused, stats.rejected, stats.passed]
        };
        assert_eq!(exchange("front"), [100, 100, 99, 99, 0]);
        assert_eq!(["amq.fanout", "amq.direct", "amq.match"].map(|name| exchange(name)[4]), [100, 100, 1]);
        assert_eq!((exchange("amq.rabbitmq.trace")[2], metrics.engine.refused), (1, 101));
        assert!(metrics.to_prometheus().contains("\nleveret_queue_rejected_total{queue=\"a\\\"b\\\\\"} 99\n"));
        Ok(())
    });
}

#[test]
fn an_async_drain_waits_for_a_forwarder_in_its_own_task() -> Outcome {
    let engine = start(Builder::new(), &[("in", roomy()), ("out", roomy()), ("polled", roomy())]);
    let (mut forwarder, mut polled) = (engine.consume("in")?, engine.consume("polled")?);
    ["in", "polled"].into_iter().try_for_each(|queue| engine.publish("", queue, ()).map(drop))?;
    polled.try_recv()?;
    let forward = async {
        while forwarder.recv_async().await.is_ok() {
            tokio::time::sleep(4 * MOMENT).await;
            engine.publish_async("", "out", ()).await.unwrap();
        }
    };
    let finish = async { (engine.drain_async().await, engine.shutdown()) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    assert_eq!(runtime.block_on(async { tokio::join!(forward, finish) }).1, (1, Ok(())));
    Ok(())
}

#[test]
fn a_mandatory_message_comes_back_unless_a_queue_takes_its_dead_letter() -> Outcome {
    let bouncing = holding(0).overflow(Overflow::RejectPublishDlx).dead_letter_exchange("").dead_letter_key("dead");
    let engine = start(Builder::new(), &[("q", bouncing), ("dead", holding(1).overflow(Overflow::RejectPublish))]);
    let send = |number| engine.send(Message::new("", "q", number).mandatory()).map_err(|error| error.message.payload);
    assert!(send(1).is_ok_and(|outcome| outcome.is_refused()));
    assert_eq!((send(2), ready(&mut engine.consume("dead")?)), (Err(2), vec![1]));
    Ok(())
}

#[test]
fn a_thread_locals_destructor_can_publish() -> Outcome {
    thread_local!(static GOODBYE: std::cell::Cell<Option<OnDrop>> = const { std::cell::Cell::new(None) });
    let engine = start(Builder::new(), &[("q", roomy())]);
    let (early, late) = (engine.clone(), engine.clone());
    let live = move || {
        GOODBYE.set(Some(OnDrop::run(move || assert!(late.publish("", "q", 1).is_ok()))));
        early.publish("", "q", 0)
    };
    thread::spawn(live).join().unwrap()?;
    assert_eq!((engine.stats().enqueued, ready(&mut engine.consume("q")?)), (2, vec![0, 1]));
    Ok(())
}
