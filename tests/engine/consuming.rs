//! Receiving, and queues that join and leave a consumer.

use std::thread;

use leveret::{Message, RecvError, RecvTimeoutError};

use crate::harness::*;

#[test]
fn a_queue_has_one_consumer_and_keeps_its_messages_for_the_next() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", roomy())]);
        let mut publisher = engine.publisher();
        publisher.send_batch(&mut (0..10).map(|number| Message::new("", "q", number)).collect())?;
        publisher.flush()?;
        assert!(engine.consume("absent").is_err());

        let mut first = engine.consume("q")?;
        assert!(engine.consume("q").is_err());
        assert_eq!(first.recv()?.into_payload(), 0);
        drop(first);

        let mut second = engine.consume("q")?;
        assert_eq!(second.recv_batch(3)?.len(), 3);
        second.leave("q");
        assert!(second.try_recv().is_err());
        assert_eq!(ready(&mut engine.consume("q")?), [4, 5, 6, 7, 8, 9]);
        Ok(())
    });
}

#[test]
fn an_empty_queue_is_not_a_closed_one() {
    on_every_layout(|builder| {
        let engine = start::<()>(builder, &[("q", roomy())]);
        let mut consumer = engine.consume("q")?;
        assert_eq!([consumer.try_recv().err(), consumer.try_recv_batch(8).err()], [Some(RecvError::Empty); 2]);

        let waiting = thread::spawn(move || consumer.recv_timeout(std::time::Duration::MAX).err());
        engine.delete_queue("q")?;
        assert_eq!(waiting.join().unwrap(), Some(RecvTimeoutError::Closed));
        Ok(())
    });
}

#[test]
fn queues_join_and_leave_a_consumer_that_is_waiting() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", roomy())]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consumer());
        let (membership, (forward, received)) = (consumer.membership(), std::sync::mpsc::channel());
        let receiving = thread::spawn(move || consumer.iter().try_for_each(|got| forward.send(got.into_payload())));
        for round in 0..200 {
            publisher.publish("", "q", round)?;
            wait_until(|| membership.join("q").is_ok());
            assert_eq!(received.recv()?, round);
            membership.leave("q")?;
        }
        // With no queue and no way to get one, the consumer ends.
        drop(membership);
        Ok(receiving.join().unwrap()?)
    });
}

#[test]
fn a_busy_queue_does_not_starve_the_others() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("busy", roomy()), ("quiet", roomy())]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("busy")?);
        publisher.send_batch(&mut (0..10_000).map(|number| Message::new("", "busy", number)).collect())?;
        consumer.recv()?;
        publisher.publish("", "quiet", 0)?;
        publisher.flush()?;
        consumer.join("quiet")?;
        assert!(consumer.try_iter().take(2_000).any(|delivery| delivery.queue() == "quiet"));

        publisher.publish("", "quiet", 1)?;
        publisher.flush()?;
        assert!((0..20).any(|_| consumer.recv_batch(100).unwrap().groups().any(|group| group.queue() == "quiet")));
        Ok(())
    });
}

#[test]
fn a_batch_groups_messages_by_queue_in_order() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("a", roomy()), ("b", roomy())]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("a")?);
        consumer.join("b")?;
        publisher.send_batch(&mut (0..100).map(|number| Message::new("amq.fanout", "", number)).collect())?;
        publisher.flush()?;
        let mut received = [Vec::new(), Vec::new()];
        while let Ok(batch) = consumer.try_recv_batch(7) {
            assert!((1..=7).contains(&batch.len()));
            assert_eq!(batch.groups().map(|group| group.len()).sum::<usize>(), batch.len());
            for group in batch.groups() {
                assert_eq!(engine.snapshot().queue_name(group.queue_id()), Some(group.queue()));
                received[usize::from(group.queue() == "b")].extend(group.iter().map(|envelope| *envelope.payload()));
            }
        }
        assert_eq!(received, [upto(100), upto(100)]);
        Ok(())
    });
}

#[test]
fn a_large_enough_batch_takes_every_message_that_is_ready() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("a", roomy()), ("b", roomy())]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("a")?);
        consumer.join("b")?;
        // The larger counts take several turns for each queue, and the single call leaves a round half done.
        for count in [3, 256, 700, 1] {
            publisher.publish("", "b", 0)?;
            publisher.flush()?;
            consumer.try_recv()?;
            for number in 0..count {
                publisher.publish("amq.fanout", "", number)?;
            }
            publisher.flush()?;
            assert_eq!(consumer.try_recv_batch(usize::MAX)?.len(), 2 * count);
        }
        Ok(())
    });
}

#[test]
fn an_auto_delete_queue_goes_with_its_consumer() {
    on_every_layout(|builder| {
        let engine = start::<()>(builder, &[("left", roomy().auto_delete()), ("dropped", roomy().auto_delete())]);
        let remaining = || engine.topology().queues.len();
        engine.unbind("amq.fanout", "left", "")?;
        let mut consumer = engine.consume("left")?;
        consumer.join("dropped")?;
        assert_eq!(remaining(), 2);
        consumer.leave("left");
        assert_eq!(remaining(), 1);
        drop(consumer);
        assert_eq!((remaining(), engine.snapshot().binding_count()), (0, 0));

        engine.declare_queue_with("q", roomy().auto_delete())?;
        let outdated = engine.consume("q")?;
        engine.delete_queue("q")?;
        engine.declare_queue_with("q", roomy().auto_delete())?;
        drop(outdated);
        assert_eq!(remaining(), 1, "a namesake is another queue");
        Ok(())
    });
}

#[test]
fn copies_share_a_payload_and_the_last_one_owns_it() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("a", roomy()), ("b", roomy())]);
        let (mut publisher, text) = (engine.publisher(), "shared".to_owned());
        let address = text.as_ptr();
        publisher.publish("amq.fanout", "", text)?;
        publisher.flush()?;
        let (first, second) = (engine.consume("a")?.recv()?, engine.consume("b")?.recv()?);
        assert_eq!([first.payload().as_ptr(), second.payload().as_ptr()], [address; 2]);
        let Err(first) = first.try_into_payload() else { panic!("moved a payload that is still shared") };
        assert_eq!(first.into_payload(), "shared");
        let moved = second.into_payload();
        assert_eq!(moved.as_ptr(), address);
        Ok(())
    });
}
