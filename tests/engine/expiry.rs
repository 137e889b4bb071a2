//! TTLs and limits in bytes.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use leveret::{Builder, DeathReason, ManualClock, Message, Overflow, QueueOptions, Refusal};

use crate::harness::*;

fn expiring(ttl: Duration) -> QueueOptions {
    roomy().message_ttl(ttl).dead_letter_exchange("").dead_letter_key("dead")
}

#[test]
fn messages_expire_with_no_consumer_and_no_call() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("wait", expiring(MOMENT)), ("dead", roomy())]);
        let mut dead = engine.consume("dead")?;
        for round in 0..2 {
            let began = std::time::Instant::now();
            engine.publisher().send_batch(&mut (0..3_000).map(|number| Message::new("", "wait", number)).collect())?;
            for (number, message) in dead.iter().take(3_000).enumerate() {
                assert_eq!((*message.payload(), message.deaths()[0].reason), (number, DeathReason::Expired));
            }
            assert!(began.elapsed() >= MOMENT);
            // The timer's thread has gone by the second round, and must come back.
            thread::sleep(50 * MOMENT * (1 - round));
        }
        Ok(())
    });
}

#[test]
fn each_message_expires_at_its_own_time_even_if_it_was_put_back() -> Outcome {
    let (clock, second) = (ManualClock::new(), Duration::from_secs(1));
    let engine = start(Builder::new().clock(clock.clone()), &[("wait", expiring(10 * second)), ("dead", roomy())]);
    let (mut consumer, mut dead) = (engine.share("wait")?, engine.consume("dead")?);
    for number in 0..3 {
        engine.publish("", "wait", number)?;
        clock.advance(second);
    }
    let held = consumer.try_recv()?;
    clock.advance_to(11 * second);
    assert_eq!(ready(&mut dead), [1], "one that is held does not expire");
    held.requeue();
    assert_eq!(consumer.try_recv()?.into_payload(), 2, "one whose time is up is given to nobody");
    assert_eq!(ready(&mut dead), [0]);
    clock.advance(second);
    assert_eq!(clock.next_due(), None);
    Ok(())
}

#[test]
fn a_ttl_of_zero_spares_only_what_a_free_consumer_can_take() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("now", expiring(Duration::ZERO)), ("dead", roomy())]);
        let (mut consumer, mut dead) = (engine.share("now")?, engine.consume("dead")?);
        engine.publish("", "now", 0)?;
        let busy_with = consumer.recv()?;
        engine.publish("", "now", 1)?;
        assert_eq!((busy_with.into_payload(), dead.recv()?.into_payload()), (0, 1));
        Ok(())
    });
}

#[test]
fn expiry_makes_room_for_a_waiting_publisher() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", holding(2).message_ttl(MOMENT))]);
        (0..10).try_for_each(|number| engine.publish("", "q", number).map(drop))?;
        wait_until(|| engine.stats().dropped == 10);
        Ok(())
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_million_messages_that_wait_on_a_ttl_cost_no_cpu() {
    with_workers(&[0], |builder| {
        let engine = start(builder.default_capacity(usize::MAX), &[("soon", roomy().message_ttl(MOMENT))]);
        engine.declare_queue_with("wait", roomy().message_ttl(10 * PATIENCE))?;
        let mut publisher = engine.publisher();
        (0..1_000_000).try_for_each(|_| publisher.publish("", "wait", OnDrop::default()))?;
        // The thread that drops an expired message is the timer's.
        let (tell, timer) = std::sync::mpsc::sync_channel(1);
        publisher.publish("", "soon", OnDrop::run(move || tell.send(this_task()).unwrap()))?;
        assert_never_scheduled(&[timer.recv()?]);
        assert_eq!(engine.stats().depth, 1_000_000);
        Ok(())
    });
}

#[test]
fn a_limit_in_bytes_blocks_drops_or_refuses() -> Outcome {
    let engine = Builder::new().start_weighing(String::len)?;
    let cases = [
        (Overflow::DropHead, vec!["cccc", "dd"]),
        (Overflow::RejectPublish, vec!["aaaa", "bbbb", "dd"]),
        (Overflow::Block, vec!["aaaa", "bbbb", "cccc"]),
    ];
    for (overflow, kept) in cases {
        let limit = if overflow == Overflow::DropHead { 9 } else { 10 };
        engine.declare_queue_with("q", roomy().max_bytes(limit).overflow(overflow))?;
        let words = ["aaaa", "bbbb", "cccc", "dd"];
        let refusal = words.into_iter().find_map(|word| engine.try_publish("", "q", word.to_owned()).err());
        assert_eq!(refusal.map(|it| it.refusal), (overflow == Overflow::Block).then(|| Refusal::QueueFull("q".into())));
        assert_eq!(ready(&mut engine.consume("q")?), kept);
        assert_eq!(engine.try_publish("", "q", "again".to_owned())?.queues, 1);
        engine.delete_queue("q")?;
    }
    Ok(())
}

#[test]
fn a_setting_without_effect_is_reported_and_loses_nothing() -> Outcome {
    let reports = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&reports);
    let builder = Builder::new().on_ignored(move |queue, name| log.lock().unwrap().push(format!("{queue} {name}")));
    let engine = start(builder.default_capacity(2), &[("plain", expiring(PATIENCE))]);
    engine.declare_queue_with("urgent", roomy().arguments([("x-expires", 9)]))?;
    engine.declare_queue_with("unweighed", roomy().arguments([("x-max-length-bytes", 9)]))?;
    assert_eq!(*reports.lock().unwrap(), ["urgent x-expires", "unweighed x-max-length-bytes"]);
    assert_eq!(fill(&mut engine.publisher(), "unweighed").0, 2);
    Ok(())
}
