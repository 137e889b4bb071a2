//! Memory follows what is bound and queued now. `LEVERET_PATTERNS=1000000` churns at full size.

#[path = "../support/heap.rs"]
mod heap;
mod reuse;

use std::sync::{Mutex, MutexGuard, PoisonError};

use leveret::{
    Binding, Engine, ExchangeKind, ExchangeOptions, Headers, Query, QueueOptions, Router, Scratch, TopologyError, Value,
};

/// The heap is the whole process's, so tests take turns.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn patterns() -> usize {
    std::env::var("LEVERET_PATTERNS").map_or(4_000, |count| count.parse().unwrap())
}

/// Fails if the heap does not come back to within the test harness's own noise. Workers free a little later.
#[track_caller]
fn assert_heap_returns_to(start: usize) {
    const NOISE: usize = 16 << 10;
    let has_returned = comes_true(|| heap::live_bytes() <= start + NOISE);
    assert!(has_returned, "{} bytes are still held", heap::live_bytes().saturating_sub(start));
}

/// Waits up to ten seconds for a condition that another thread brings about.
fn comes_true(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(10);
    while !condition() {
        if std::time::Instant::now() > deadline {
            return false;
        }
        std::thread::yield_now();
    }
    true
}

/// A binding whose words and values no other has.
fn distinct_binding(exchange: &str, index: usize) -> Binding {
    let key = match index % 3 {
        0 => format!("a{index}.*.b{index}"),
        1 => format!("shared.#.a-word-too-long-to-be-stored-inline-{index}"),
        _ => format!("shared.c{index}"),
    };
    let binding = Binding::queue(exchange, "q", key);
    match exchange {
        "amq.match" => binding.arguments([("shared".to_owned(), index.to_string()), (format!("h{index}"), "v".into())]),
        _ => binding,
    }
}

#[test]
fn warm_routing_allocates_nothing() -> Result<(), TopologyError> {
    let _turn = alone();
    let router = Router::new();
    router.declare_exchange("entry", ExchangeOptions::new(ExchangeKind::Topic).alternate("amq.fanout"))?;
    router.declare_exchange("hash", ExchangeKind::ConsistentHash)?;
    for index in 0..200 {
        let queue = &*format!("k.{index}");
        router.declare_queue(queue)?;
        router.bind("amq.direct", queue, queue)?;
        router.bind("amq.fanout", queue, "")?;
        router.bind("amq.topic", queue, &[format!("*.{index}"), format!("#.{index}.#"), "k.#".into()][index % 3])?;
        router.bind("hash", queue, "1")?;
        let arguments = [("x-match", ["all", "any"][index % 2].into()), ("n", Value::Int(index as i64))];
        router.add_binding(&Binding::queue("amq.match", queue, "").arguments(arguments))?;
    }
    for onward in ["amq.direct", "amq.topic", "amq.match", "hash", "entry"] {
        router.add_binding(&Binding::exchange("entry", onward, "k.*"))?;
    }
    let (snapshot, mut reader, mut scratch) = (router.snapshot(), router.reader(), Scratch::new());
    let headers =
        [Headers::default(), Headers::from([("n", 7)]), Headers::from([("BCC", Value::Array(["k.3".into()].into()))])];

    let keys = ["k.7", "k.8", "k.unbound", "a.1.b.2", "", &"long.".repeat(60)].map(String::from);
    for exchange in ["", "amq.direct", "amq.fanout", "amq.topic", "amq.match", "hash", "entry"] {
        let id = snapshot.exchange_id(exchange).unwrap();
        let mut pass = || {
            let mut copies = 0;
            let allocations = heap::allocations(|| {
                for headers in &headers {
                    for key in &keys {
                        copies += snapshot.route(exchange, key, headers, &mut scratch).unwrap().len();
                        copies += reader.route(id, key, headers).unwrap().len();
                    }
                    assert_eq!(
                        reader.route_batch(keys.iter().map(|key| Query::new(id, key, headers))).len(),
                        keys.len()
                    );
                }
            });
            assert!(copies > 0);
            allocations
        };
        let counts: Vec<_> = (0..6).map(|_| pass()).collect();
        assert_eq!(counts[2..], [0; 4], "exchange {exchange:?}: {counts:?}");
    }
    Ok(())
}

#[test]
fn the_key_cache_stops_growing() -> Result<(), TopologyError> {
    const CACHED_KEYS: usize = 65_536;
    let _turn = alone();
    let router = Router::new();
    let queue = router.declare_queue("q")?;
    router.bind("amq.topic", "q", "#.k")?;
    let (mut reader, exchange) = (router.reader(), router.snapshot().exchange_id("amq.topic").unwrap());
    // Each key comes three times, which is often enough for the cache to keep taking new ones.
    let mut route_new_keys = |numbers: std::ops::Range<usize>| {
        let keys: Vec<_> = numbers.map(|number| format!("{number}.k")).collect();
        let thrice = keys.iter().flat_map(|key| [key; 3]);
        heap::allocations(|| thrice.for_each(|key| assert_eq!(reader.route(exchange, key, &[]).unwrap(), [queue])))
    };
    route_new_keys(0..CACHED_KEYS);
    assert_eq!(route_new_keys(CACHED_KEYS..2 * CACHED_KEYS), 0);
    Ok(())
}

#[test]
fn unbinding_gives_the_heap_back_despite_an_idle_reader() -> Result<(), TopologyError> {
    let _turn = alone();
    for exchange in ["amq.topic", "amq.direct", "amq.match", "amq.fanout"] {
        let router = Router::new();
        router.declare_queue("q")?;
        // One binding stays, so that the table cannot simply be dropped.
        router.add_binding(&distinct_binding(exchange, usize::MAX))?;
        let mut reader = router.reader();
        reader.route(exchange, "shared.c2", &[]).unwrap();
        let start = heap::live_bytes();
        let mut bindings = (0..patterns()).map(|index| distinct_binding(exchange, index));
        bindings.clone().try_for_each(|binding| router.add_binding(&binding))?;
        bindings.try_for_each(|binding| router.remove_binding(&binding))?;
        assert_heap_returns_to(start);
    }
    Ok(())
}

#[test]
fn unbinding_gives_the_heap_back_despite_an_idle_publisher() -> Result<(), Box<dyn std::error::Error>> {
    let _turn = alone();
    let engine = Engine::start()?;
    engine.declare_queue("q")?;
    let mut publisher = engine.publisher();
    publisher.publish("amq.topic", "shared.c2", 0)?;
    publisher.flush()?;
    let start = heap::live_bytes();
    let mut bindings = (0..patterns()).map(|index| distinct_binding("amq.topic", index));
    bindings.clone().try_for_each(|binding| engine.add_binding(&binding))?;
    bindings.try_for_each(|binding| engine.remove_binding(&binding))?;
    assert_heap_returns_to(start);
    Ok(())
}

#[test]
fn handles_and_queues_that_come_and_go_leave_nothing() -> Result<(), Box<dyn std::error::Error>> {
    let _turn = alone();
    let engine = Engine::start()?;
    let mut lasting = engine.consumer();
    let mut visit = |index: usize| -> Result<(), Box<dyn std::error::Error>> {
        let name = &*format!("visitor{index}");
        engine.declare_exchange(name, ExchangeOptions::new(ExchangeKind::Topic).auto_delete())?;
        engine.declare_queue_with(name, QueueOptions::default().auto_delete())?;
        engine.bind(name, name, "#")?;
        engine.publisher().publish(name, name, index)?;
        if index.is_multiple_of(2) {
            assert_eq!(*engine.consume(name)?.recv()?.payload(), index);
        } else {
            lasting.join(name)?;
            assert_eq!(*lasting.recv()?.payload(), index);
            lasting.leave(name);
        }
        Ok(())
    };
    (0..100).try_for_each(&mut visit)?;
    let start = heap::live_bytes();
    (100..3_000).try_for_each(&mut visit)?;
    assert_heap_returns_to(start);
    Ok(())
}

#[test]
fn a_drained_queue_forgets_its_backlog_and_a_dropped_engine_everything() -> Result<(), Box<dyn std::error::Error>> {
    let _turn = alone();
    let before_engine = heap::live_bytes();
    let engine = Engine::start()?;
    engine.declare_queue_with("q", QueueOptions::default().capacity(usize::MAX))?;
    let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q")?);
    let mut swell = |backlog| -> Result<(usize, usize), Box<dyn std::error::Error>> {
        (0..backlog).try_for_each(|index| publisher.publish("", "q", index))?;
        publisher.flush()?;
        let full = heap::live_bytes();
        assert_eq!(consumer.try_iter().count(), backlog);
        Ok((full, heap::live_bytes()))
    };
    // The first backlog fills the bounded store of spare envelopes.
    let (_, start) = swell(100_000)?;
    let (full, drained) = swell(300_000)?;
    assert!(drained.saturating_sub(start) < (full - start) / 20, "{start}, then {full}, then {drained}");
    drop((publisher, consumer, engine));
    assert_heap_returns_to(before_engine);
    Ok(())
}

#[test]
fn an_idle_publisher_keeps_a_few_kilobytes() -> Result<(), Box<dyn std::error::Error>> {
    let _turn = alone();
    let engine = Engine::start()?;
    engine.declare_queue("q")?;
    engine.bind("amq.direct", "q", "0.0")?;
    let rest_after = |batch: usize| -> Result<_, Box<dyn std::error::Error>> {
        let (mut publisher, keys) = (engine.publisher(), Vec::from_iter((0..batch).map(|it| format!("{it}.{it}"))));
        publisher.send_batch(&mut keys.iter().map(|key| leveret::Message::new("amq.direct", key, ())).collect())?;
        publisher.flush()?;
        Ok(publisher)
    };
    // The first fills what the threads keep for all publishers.
    let (_first, start) = (rest_after(16_384)?, heap::live_bytes());
    let idle = [300, 16_384].repeat(8).into_iter().map(rest_after).collect::<Result<Vec<_>, _>>()?;
    assert_heap_returns_to(start + idle.len() * 4096);
    Ok(())
}

#[test]
fn subscribers_that_held_publishers_back_leave_nothing() -> Result<(), Box<dyn std::error::Error>> {
    let _turn = alone();
    let engine = Engine::start()?;
    let visit = |_| -> Result<(), Box<dyn std::error::Error>> {
        let _subscriber = engine.subscribe_with("amq.topic", ["a"], QueueOptions::default().capacity(1))?;
        engine.publish("amq.topic", "a", 0)?;
        futures_lite::future::block_on(futures_lite::future::poll_once(engine.publish_async("amq.topic", "a", 1)));
        Ok(())
    };
    (0..300).try_for_each(visit)?;
    let start = heap::live_bytes();
    (0..2_000).try_for_each(visit)?;
    assert_heap_returns_to(start);
    Ok(())
}
