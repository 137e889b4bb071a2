//! Futures and streams: on any executor, and safe to cancel.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::thread;

use futures_lite::StreamExt;
use futures_lite::future::block_on;
use leveret::{Builder, Message, RecvError, Refusal};

use crate::harness::*;

/// Polls once and cancels, as the losing branch of a `select!` does.
pub fn poll_and_cancel<F: Future>(future: F) -> Option<F::Output> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

#[test]
fn one_thread_can_publish_and_consume_through_a_tiny_queue() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", holding(2))]);
        let (mut publisher, consumer) = (engine.publisher(), engine.consume("q")?);
        let publishing = async {
            for number in 0..500 {
                publisher.send_async(Message::new("", "q", number)).await.unwrap();
            }
            let mut batch = (500..1_000).map(|number| Message::new("", "q", number)).collect();
            publisher.send_batch_async(&mut batch).await.unwrap();
            assert_eq!(publisher.flush_async().await.unwrap().routed, 1_000);
            engine.shutdown().unwrap();
        };
        let receiving = consumer.map(|delivery| delivery.into_payload()).collect::<Vec<_>>();
        assert_eq!(block_on(futures_lite::future::zip(publishing, receiving)).1, upto(1_000));
        Ok(())
    });
}

#[test]
fn a_select_that_keeps_cancelling_loses_nothing_on_tokio() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", holding(4))]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q")?);
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build()?;
        runtime.spawn(async move {
            let mut batch: Vec<_> = (0..300).map(|number| Message::new("", "q", number)).collect();
            while !batch.is_empty() {
                tokio::select! {
                    sent = publisher.send_batch_async(&mut batch) => sent.unwrap(),
                    () = tokio::task::yield_now() => {}
                }
            }
        });
        let receiving = runtime.spawn(async move {
            let mut received = Vec::new();
            while received.len() < 300 {
                tokio::select! {
                    delivery = consumer.recv_async() => received.push(delivery.unwrap().into_payload()),
                    () = tokio::task::yield_now() => {}
                }
            }
            received
        });
        assert_eq!(runtime.block_on(receiving)?, upto(300));
        Ok(())
    });
}

#[test]
fn a_cancelled_send_publishes_nothing_and_a_cancelled_flush_forgets_nothing() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("q", holding(2))]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q")?);
        let (sent, _) = fill(&mut publisher, "q");
        assert!(poll_and_cancel(publisher.send_async(Message::new("", "q", usize::MAX))).is_none());
        assert_eq!(ready(&mut consumer), upto(sent));
        for _ in 0..100 {
            publisher.publish("", "nowhere", 0)?;
            let flushed = poll_and_cancel(publisher.flush_async()).unwrap_or_else(|| publisher.flush())?;
            assert_eq!((flushed.routed, flushed.unroutable), (0, 1));
        }
        Ok(())
    });
}

#[test]
fn the_newest_waker_is_the_one_woken() {
    on_every_layout(|builder| {
        let engine = start(builder, &[("empty", roomy()), ("full", holding(1))]);
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("empty")?);
        fill(&mut publisher, "full");
        let mut sending = pin!(publisher.send_async(Message::new("", "full", 0)));
        let mut receiving = pin!(consumer.recv_async());
        assert!(poll_and_cancel(&mut sending).is_none() && poll_and_cancel(&mut receiving).is_none());
        std::thread::scope(|scope| {
            let (sent, received) =
                (scope.spawn(|| block_on(sending).map_err(Refusal::from)), scope.spawn(|| block_on(receiving)));
            std::thread::yield_now();
            engine.shutdown()?;
            assert!(matches!(sent.join().unwrap().unwrap_err(), Refusal::Closed));
            assert_eq!(received.join().unwrap().err(), Some(RecvError::Closed));
            Ok(())
        })
    });
}

#[test]
fn loops_that_never_have_to_wait_still_let_timers_run() {
    on_every_layout(|builder| {
        let lossy = holding(4).overflow(leveret::Overflow::DropHead);
        let engine = start(builder, &[("a", lossy.clone()), ("b", lossy.clone()), ("shared", lossy)]);
        let (mut a, mut b, mut shared) = (engine.consume("a")?, engine.consume("b")?, engine.share("shared")?);
        let mut publisher = engine.publisher();
        let refill = || assert!(engine.try_publish("amq.fanout", "", ()).is_ok());
        tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(async {
            until_timer(async || _ = publisher.publish_async("", "nowhere", ()).await).await;
            until_timer(async || _ = engine.publish_async("", "nowhere", ()).await).await;
            until_timer(async || _ = publisher.send_batch_async(&mut vec![Message::new("", "a", ())]).await).await;
            until_timer(async || {
                refill();
                shared.recv_async().await.unwrap().ack();
            })
            .await;
            until_timer(async || {
                refill();
                tokio::select! { _ = a.next() => {}, _ = b.recv_batch_async(2) => {} }
            })
            .await;
        });
        Ok(())
    });
}

/// Repeats a step until a timer on the same thread has fired.
async fn until_timer(mut step: impl AsyncFnMut()) {
    let endless = async {
        loop {
            step().await;
        }
    };
    assert!(tokio::time::timeout(MOMENT, endless).await.is_err());
}

#[test]
fn a_spawned_task_can_publish_with_a_key_of_its_own_and_a_borrowed_payload() -> Result<(), Box<dyn std::error::Error>> {
    let engine = leveret::Engine::<&'static str>::start()?;
    engine.declare_queue("q1")?;
    let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q1")?);
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    runtime.block_on(runtime.spawn(async move {
        let key = format!("q{}", 1);
        publisher.publish_async("", &key, "first").await.unwrap();
        publisher.send_async(Message::new("", &key, "second")).await.unwrap();
        let error = publisher.publish_async("misspelt", &key, "third").await.unwrap_err();
        assert_eq!(error.message, "third");
    }))?;
    assert_eq!(Vec::from_iter(consumer.try_iter().map(|delivery| delivery.into_payload())), ["first", "second"]);
    Ok(())
}

#[test]
fn news_for_one_wakes_few_streams_or_sinks_and_the_rest_only_if_those_never_come_back() -> Outcome {
    use futures_util::SinkExt;

    let engine = start(Builder::new(), &[("jobs", roomy()), ("full", holding(1))]);
    let (this_thread, wakes) = (thread::current().id(), Arc::new([0, 0].map(AtomicUsize::new)));
    let counted = Arc::clone(&wakes);
    let waker =
        waker_that(move || _ = counted[usize::from(thread::current().id() != this_thread)].fetch_add(1, Relaxed));
    let context = &mut Context::from_waker(&waker);
    let assert_few_and_then_all = || {
        wait_until(|| wakes[1].load(Relaxed) == 97);
        assert_eq!(wakes.each_ref().map(|count| count.swap(0, Relaxed)), [3, 97]);
    };

    let mut streams = Vec::from_iter((0..100).map(|_| engine.share("jobs").unwrap()));
    assert!(streams.iter_mut().all(|stream| futures_util::StreamExt::poll_next_unpin(stream, context).is_pending()));
    engine.publish("", "jobs", 0)?;
    assert_few_and_then_all();

    engine.publish("", "full", 0)?;
    let mut sinks = Vec::from_iter((0..100).map(|_| engine.publisher().into_sink()));
    for sink in &mut sinks {
        sink.start_send_unpin(Message::new("", "full", 1))?;
        assert!(sink.poll_flush_unpin(context).is_pending());
    }
    engine.consume("full")?.recv()?;
    assert_few_and_then_all();
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn under_a_manual_clock_streams_that_are_no_longer_polled_delay_nobody() -> Outcome {
    let (engine, _clock) = start_paused(&[("jobs", roomy())]);
    let mut abandoned = [(); 10].map(|()| engine.share("jobs").unwrap());
    for stream in &mut abandoned {
        assert!(tokio::time::timeout(MOMENT, stream.next()).await.is_err());
    }
    let mut stream = engine.share("jobs")?;
    let waiting = tokio::spawn(async move { stream.next().await.unwrap().into_payload() });
    tokio::time::sleep(MOMENT).await;
    engine.publish("", "jobs", 7)?;
    assert_eq!(tokio::time::timeout(MOMENT, waiting).await??, 7);
    Ok(())
}

#[test]
fn under_a_manual_clock_tasks_take_the_same_turns_whatever_their_thread_has_run_before() {
    let play = || {
        let (engine, _clock) = start_paused(&[("q", roomy())]);
        let publish = async |task: usize| {
            for _ in 0..1_700 {
                engine.publish_async("", "q", task).await.unwrap();
            }
        };
        block_on(futures_lite::future::zip(publish(0), publish(1)));
        ready(&mut engine.consume("q").unwrap())
    };
    let first = play();
    assert!(!first.is_sorted() && first == play());
}

#[tokio::test]
async fn busy_loops_that_are_joined_in_one_task_take_turns() {
    const EACH: usize = 2_000;
    let engine = start(Builder::new(), &[("q", roomy())]);
    let publish = async |branch: usize| {
        for _ in 0..EACH {
            engine.publish_async("", "q", branch).await.unwrap();
        }
    };
    let assert_turns = |branches: usize| {
        let order = ready(&mut engine.consume("q").unwrap());
        let first_half = &order[..branches * EACH / 2];
        assert!((0..branches).all(|branch| first_half.contains(&branch)), "one of {branches} branches was starved");
    };
    tokio::join!(publish(0), publish(1));
    assert_turns(2);
    for branches in 2..=6 {
        futures_util::future::join_all((0..branches).map(&publish)).await;
        assert_turns(branches);
    }
}
