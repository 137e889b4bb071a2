//! Guarantee 7: clean ends.

use std::thread;

use leveret::{Message, RecvError, Refusal};

use crate::harness::*;

#[test]
fn shutdown_routes_what_was_accepted_and_consumers_drain_it() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", roomy())]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q")?);
        (0..1_000).try_for_each(|number| publisher.publish("", "q", number))?;
        engine.shutdown()?;
        engine.shutdown()?;
        for mut publisher in [publisher, engine.publisher()] {
            let error = publisher.publish("", "q", 7).unwrap_err();
            assert!(matches!((error.refusal, error.message), (Refusal::Closed, 7)));
        }
        assert_eq!(consumer.iter().map(|delivery| delivery.into_payload()).collect::<Vec<_>>(), upto(1_000));
        assert_eq!(consumer.try_recv().err(), Some(RecvError::Closed));
        Ok(())
    });
}

#[test]
fn dropping_a_publisher_or_the_engine_loses_nothing_and_waits_for_no_consumer() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", holding(4))]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q")?);
        let sent = (0..).take_while(|&number| publisher.try_send(Message::new("", "q", number)).is_ok()).count();
        drop(publisher);
        drop(engine);
        assert_eq!(consumer.iter().map(|delivery| delivery.into_payload()).collect::<Vec<_>>(), upto(sent));
        Ok(())
    });
}

#[test]
fn a_publish_that_races_shutdown_is_delivered_or_handed_back() {
    for _ in 0..100 {
        on_every_layout(|builder| {
            let engine = start(builder, &[("q", roomy())]);
            let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q")?);
            let racing =
                thread::spawn(move || (0..).take_while(|&number| publisher.publish("", "q", number).is_ok()).count());
            let first = consumer.recv()?;
            engine.shutdown()?;
            let received = [first].into_iter().chain(consumer.iter()).map(|delivery| delivery.into_payload());
            assert_eq!(received.collect::<Vec<_>>(), upto(racing.join().unwrap()));
            Ok(())
        });
    }
}

#[test]
fn every_payload_is_dropped_whichever_handle_goes_last() {
    for _ in 0..20 {
        on_every_layout(|builder| {
            let engine = start(builder, &[("read", roomy()), ("unread", roomy())]);
            let (mut publisher, mut consumer, census) =
                (engine.publisher(), engine.consume("read")?, Census::default());
            for exchange in ["amq.fanout", "amq.direct"].iter().cycle().take(100) {
                publisher.send(Message::new(*exchange, "", census.payload()).mandatory())?;
            }
            let delivery = consumer.recv()?;
            let mut handles: Vec<Box<dyn Send>> =
                vec![Box::new(engine), Box::new(publisher), Box::new(consumer), Box::new(delivery)];
            thread::scope(|scope| handles.drain(..).for_each(|handle| drop(scope.spawn(|| drop(handle)))));
            assert_eq!(census.alive(), 0);
            Ok(())
        });
    }
}

#[test]
fn a_workers_panic_is_an_error_for_everyone_and_a_hang_for_nobody() {
    with_workers(&[1, 3], |builder| {
        let engine = start(builder, &[("q", roomy())]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q")?);
        let waiting = thread::spawn(move || consumer.recv().err());
        run_on_worker(&mut publisher, || panic!("a payload's destructor failed"));
        assert!(publisher.flush().is_err());
        assert_eq!(waiting.join().unwrap(), Some(RecvError::Closed));
        assert_eq!(publisher.publish("", "nowhere", OnDrop::default()).unwrap_err().refusal, Refusal::Closed);
        assert!(engine.shutdown().is_err());
        Ok(())
    });
}

#[test]
fn a_panic_in_the_start_hook_is_an_error() {
    with_workers(&[1, 3], |builder| {
        let started = builder.on_worker_start(|_| panic!("pinning failed")).start::<()>();
        assert!(started.map_or(true, |engine| engine.shutdown().is_err()));
        Ok(())
    });
}
