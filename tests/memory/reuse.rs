//! The memory that is kept for speed: the pool of envelopes, payloads that are dropped late, and lists of headers.

use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use leveret::{Builder, Engine, Header, Headers, Message, QueueOptions, Value};
use rand::prelude::*;

use crate::{alone, assert_heap_returns_to, comes_true, heap};

/// A payload that owns more heap memory than this is dropped with its last copy, whatever its type.
const MOST_LATE_BYTES: usize = 4096;
/// What the pool keeps for the whole process.
const DEPOT_BYTES: usize = 16 << 20;
/// What one thread keeps here: 128 envelopes, 32 KiB of their payloads, and a few hundred arrays that a queue has
/// emptied and the epoch collector has not freed yet.
const THREAD_BYTES: usize = 512 << 10;

/// An engine without workers, whose queues `a` and `b` never fill and are bound to `amq.fanout`.
fn start<T: Send + Sync + 'static>(builder: Builder) -> Engine<T> {
    let engine = builder.workers(0).default_capacity(usize::MAX).start().unwrap();
    for queue in ["a", "b"] {
        engine.declare_queue(queue).unwrap();
        engine.bind("amq.fanout", queue, "").unwrap();
    }
    engine
}

fn on_another_thread<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    // Only `join` waits for the thread's locals to be dropped.
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

fn borrowed_headers(trace: &str) -> [Header<'_>; 3] {
    [("trace".into(), trace.into()), ("attempt".into(), 1.into()), ("region".into(), "eu".into())]
}

/// Records which threads have dropped its payloads.
#[derive(Clone, Default)]
struct Drops(Arc<Mutex<Vec<ThreadId>>>);

struct Recorded {
    drops: Drops,
    claimed_bytes: usize,
}

impl Drops {
    fn payload(&self, claimed_bytes: usize) -> Recorded {
        Recorded { drops: self.clone(), claimed_bytes }
    }

    fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    fn count_on_this_thread(&self) -> usize {
        self.0.lock().unwrap().iter().filter(|&&thread| thread == thread::current().id()).count()
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        self.drops.0.lock().unwrap().push(thread::current().id());
    }
}

/// The declaration is untrue, which is what lets a test see when and where such payloads are dropped.
fn declared_plain() -> Builder {
    Builder::new().plain_payloads(|payload: &Recorded| payload.claimed_bytes)
}

#[test]
fn a_warm_thread_reuses_envelopes_and_header_lists() {
    const MESSAGES: usize = 2_000;
    let _turn = alone();
    let engine = start(Builder::new());
    let (mut a, mut b) = (engine.consume("a").unwrap(), engine.consume("b").unwrap());
    let headers = borrowed_headers("0af7651916cd43dd");
    for (key, headers) in [("short", &[][..]), (&"long.".repeat(40), &[]), ("short", &headers)] {
        let mut round = || {
            heap::allocations(|| {
                for number in 0..MESSAGES {
                    engine.send(Message::new("amq.fanout", key, number).headers(headers)).unwrap();
                    assert_eq!([*a.recv().unwrap().payload(), *b.recv().unwrap().payload()], [number; 2]);
                }
            })
        };
        round();
        // Each queue still allocates an array for every 64 messages.
        let allocations = round();
        assert!(allocations < MESSAGES / 10, "{allocations} allocations with the key {key} and {headers:?}");
    }
}

#[test]
fn envelopes_and_header_lists_come_back_from_a_consumers_thread() {
    const MESSAGES: usize = 4_000;
    let _turn = alone();
    let engine = start(Builder::new());
    let mut consumer = engine.consume("a").unwrap();
    let headers = borrowed_headers("0af7651916cd43dd");
    let round = |_| {
        let send = |number| _ = engine.send(Message::new("", "a", number).headers(&headers[..])).unwrap();
        let allocations = heap::allocations(|| (0..MESSAGES).for_each(send));
        assert!(on_another_thread(|| consumer.try_iter().map(|delivery| *delivery.payload()).eq(0..MESSAGES)));
        allocations
    };
    // A new message takes six allocations. A round may find the pool empty, if this thread was off its core for long.
    let allocations: Vec<_> = (0..5).map(round).collect();
    assert!(allocations.iter().any(|&count| count < MESSAGES / 2), "{allocations:?}");
}

#[test]
fn only_small_payloads_of_plain_types_outlive_their_last_copy() {
    fn is_freed_with_last_copy<T: Send + Sync + 'static>(payload: T) -> bool {
        let engine = start(Builder::new());
        engine.publish("", "a", payload).unwrap();
        let delivery = engine.consume("a").unwrap().recv().unwrap();
        heap::deallocations(|| drop(delivery)) > 0
    }

    let _turn = alone();
    for (bytes, expected) in [(1, false), (MOST_LATE_BYTES, false), (MOST_LATE_BYTES + 1, true)] {
        let text = "x".repeat(bytes);
        assert_eq!(is_freed_with_last_copy(text.clone()), expected);
        assert_eq!(is_freed_with_last_copy(text.clone().into_bytes()), expected);
        assert_eq!(is_freed_with_last_copy(Box::<str>::from(&*text)), expected);
        assert_eq!(is_freed_with_last_copy(Box::<[u8]>::from(text.as_bytes())), expected);
    }
    assert!(is_freed_with_last_copy(String::with_capacity(MOST_LATE_BYTES + 1)));
    assert!(is_freed_with_last_copy(Arc::<str>::from("whoever has a `Weak` can see this go")));
    assert!(is_freed_with_last_copy(vec![Arc::new(())]));
}

/// With headers on the heap, the envelope is dropped in two steps, and the payload must go in the first.
#[test]
fn a_payload_with_a_destructor_of_its_own_goes_with_its_last_copy() {
    let _turn = alone();
    let (engine, drops) = (start(Builder::new()), Drops::default());
    engine.declare_queue_with("jobs", QueueOptions::default().dead_letter_exchange("amq.fanout")).unwrap();
    let [mut a, mut b] = ["a", "b"].map(|queue| engine.consume(queue).unwrap());
    let mut jobs = engine.share("jobs").unwrap();
    let headers = borrowed_headers("0af7651916cd43dd");
    for number in 0..400 {
        let (has_headers, is_dead_lettered) = (number % 2 == 1, number % 4 >= 2);
        let exchange = if is_dead_lettered { "" } else { "amq.fanout" };
        let message = Message::new(exchange, "jobs", drops.payload(0));
        engine.send(if has_headers { message.headers(&headers[..]) } else { message }).unwrap();
        if is_dead_lettered {
            jobs.recv().unwrap().reject();
        }
        drop(a.recv().unwrap());
        assert_eq!(drops.count(), number);
        drop(b.recv().unwrap());
        assert_eq!(drops.count(), number + 1);
    }
    drop((a, b, jobs, engine));
    assert_eq!(drops.count(), 400);
}

#[test]
fn a_destructor_that_panics_runs_once_and_does_not_leak_the_headers() {
    struct Failing(#[expect(dead_code, reason = "it is kept to be dropped")] Recorded);

    impl Drop for Failing {
        fn drop(&mut self) {
            // Unlike `panic!`, this prints no backtrace, whose caches would stay on the heap.
            std::panic::resume_unwind(Box::new(()));
        }
    }

    let _turn = alone();
    let (engine, drops) = (start(Builder::new()), Drops::default());
    let mut consumer = engine.consume("a").unwrap();
    let (start, trace) = (heap::live_bytes(), "x".repeat(2_000));
    for number in 1..=100 {
        let message = Message::new("", "a", Failing(drops.payload(0))).headers(&borrowed_headers(&trace)[..]);
        assert!(engine.send(message).is_ok());
        let delivery = consumer.recv().unwrap();
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(delivery))).is_err());
        assert_eq!(drops.count(), number);
    }
    drop((consumer, engine));
    assert_eq!(drops.count(), 100);
    assert_heap_returns_to(start);
}

#[test]
fn a_payload_that_is_declared_plain_is_dropped_once_by_a_later_publish() {
    let _turn = alone();
    let (engine, drops) = (start(declared_plain()), Drops::default());
    let mut consumer = engine.consume("a").unwrap();
    let mut pass = |bytes| {
        assert!(engine.publish("", "a", drops.payload(bytes)).is_ok());
        consumer.recv().unwrap()
    };
    drop(pass(100));
    assert_eq!(drops.count(), 0);
    let too_large = pass(MOST_LATE_BYTES + 1);
    assert_eq!(drops.count(), 1);
    drop(too_large);
    assert_eq!(drops.count(), 2);

    let moved_out = pass(100).try_into_payload().ok().unwrap();
    drop(pass(100));
    assert_eq!(drops.count(), 2);
    drop(moved_out);
    assert_eq!(drops.count(), 3);
    drop((consumer, engine));
    assert_eq!(drops.count(), 4);
}

#[test]
fn plain_payloads_return_to_the_publishers_thread_to_be_dropped() {
    const MESSAGES: usize = 2_000;
    let _turn = alone();
    let (engine, drops) = (start(declared_plain()), Drops::default());
    let mut consumer = engine.consume("a").unwrap();
    for _ in 0..5 {
        (0..MESSAGES).for_each(|_| assert!(engine.publish("", "a", drops.payload(100)).is_ok()));
        assert_eq!(on_another_thread(|| consumer.try_iter().count()), MESSAGES);
    }
    // Four rounds could come back, but the pool is emptied if this thread is off its core for long.
    assert!(drops.count_on_this_thread() > MESSAGES / 2);
    drop((consumer, engine));
    assert!(comes_true(|| drops.count() == 5 * MESSAGES), "{} were dropped", drops.count());
}

#[test]
fn a_declaration_for_another_type_is_refused() {
    let _turn = alone();
    let error = declared_plain().start::<String>().unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::InvalidInput);
    assert!(error.to_string().contains("plain_payloads") && error.to_string().contains("String"), "{error}");
}

#[test]
fn what_waits_to_be_dropped_is_bounded_and_is_freed_once_publishers_are_quiet() {
    let _turn = alone();
    let engine = start(Builder::new());
    let mut consumer = engine.consume("a").unwrap();
    engine.bind("amq.topic", "a", "#").unwrap();
    let start = heap::live_bytes();
    // The second backlog shows that the thread which frees the first is started again.
    for (payload_bytes, header_bytes, key_bytes) in [(3_000, 0, 0), (1, 3_000, 0), (1, 0, 3_000)] {
        let (backlog, key) = (2 * DEPOT_BYTES / (payload_bytes + header_bytes + key_bytes), "k".repeat(key_bytes));
        let headers = [("trace".into(), "x".repeat(header_bytes).into())];
        for _ in 0..backlog {
            engine.send(Message::new("amq.topic", &key, "x".repeat(payload_bytes)).headers(&headers[..])).unwrap();
        }
        assert_eq!(consumer.try_iter().count(), backlog);
        let kept = heap::live_bytes().saturating_sub(start);
        // The depot does not count its lists of blocks.
        assert!(kept < DEPOT_BYTES + DEPOT_BYTES / 16, "{kept} bytes are kept");
        assert_heap_returns_to(start + THREAD_BYTES);
        #[cfg(target_os = "linux")]
        assert!(comes_true(|| !has_thread_named("leveret-pool")));
    }
}

#[cfg(target_os = "linux")]
fn has_thread_named(name: &str) -> bool {
    let mut tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    tasks.any(|task| std::fs::read_to_string(task.path().join("comm")).is_ok_and(|comm| comm.trim_end() == name))
}

#[test]
fn a_thread_that_exits_frees_all_that_it_kept() {
    let _turn = alone();
    let engine = start(Builder::new());
    let mut consumer = engine.consume("a").unwrap();
    let mut visit = |_| {
        on_another_thread(|| {
            let trace = "x".repeat(500);
            for _ in 0..10 {
                engine.send(Message::new("", "a", trace.clone()).headers(&borrowed_headers(&trace)[..])).unwrap();
            }
            assert_eq!(consumer.try_iter().count(), 10);
        })
    };
    (0..10).for_each(&mut visit);
    let start = heap::live_bytes();
    (0..100).for_each(&mut visit);
    assert_heap_returns_to(start);
}

#[test]
fn a_reused_list_shows_only_its_new_headers_and_leaves_clones_alone() {
    let _turn = alone();
    let rng = &mut SmallRng::seed_from_u64(0);
    let mut kept: Vec<(Headers, Vec<Header>)> = Vec::new();
    for _ in 0..5_000 {
        let count = rng.random_range(0..6);
        let expected: Vec<Header> = (0..count).map(|_| random_header(rng)).collect();
        let headers = Headers::from(&expected[..]);
        assert_eq!(*headers, *expected);
        if rng.random_ratio(1, 4) {
            kept.push((headers.clone(), expected));
        }
        if kept.len() > 8 {
            let (headers, expected) = kept.swap_remove(rng.random_range(0..kept.len()));
            assert_eq!(*headers, *expected);
        }
    }
}

fn random_header(rng: &mut SmallRng) -> Header<'static> {
    let name = *["a", "b", "a-much-longer-name", ""].choose(rng).unwrap();
    let value = match rng.random_range(0..6) {
        0 => Value::Int(rng.random()),
        1 => Value::Bool(rng.random()),
        2 => Value::Void,
        3 => Value::Array([Value::Int(rng.random())].into()),
        _ => Value::from(rng.random::<u8>().to_string().repeat(rng.random_range(0..20))),
    };
    (name.into(), value)
}

#[test]
fn a_thread_keeps_few_spare_header_lists() {
    const SPARE_BYTES: usize = 16 << 10;
    let _turn = alone();
    let (start, trace) = (heap::live_bytes(), "x".repeat(1_000));
    drop(Vec::from_iter((0..1_000).map(|_| Headers::from(&borrowed_headers(&trace)[..]))));
    assert_heap_returns_to(start + SPARE_BYTES);
}
