//! What the engine's tests share.

#[cfg(unix)]
pub mod suspend;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};
use std::{panic, thread};

use leveret::{
    Builder, Consumer, Engine, Held, ManualClock, Message, Path, Publisher, QueueOptions, Refusal, SharedConsumer,
};

pub type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// For waits that are meant to time out.
pub const MOMENT: Duration = Duration::from_millis(5);
pub const RING: usize = 8;

/// Runs a test on a thread of its own, so that a hang fails it.
pub fn watched(name: String, patience: Duration, test: impl FnOnce() -> Outcome + Send + 'static) {
    let (running, finished) = mpsc::channel::<()>();
    let body = move || {
        let _running = running;
        test().unwrap();
    };
    let thread = thread::Builder::new().name(name.clone()).spawn(body).unwrap();
    assert_eq!(finished.recv_timeout(patience), Err(RecvTimeoutError::Disconnected), "hung: {name}");
    thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
}

pub fn with_workers(counts: &[usize], test: fn(Builder) -> Outcome) {
    for &workers in counts {
        watched(format!("{workers} workers"), PATIENCE, move || test(Builder::new().workers(workers).ring_size(RING)));
    }
}

/// Numbers of workers, each with the path that its publishers are made to take. Left to choose, a publisher that sends
/// only a few messages would never use a ring. The last layout is left to choose, so that paths change in mid-stream.
const LAYOUTS: [(usize, Option<Path>); 5] =
    [(0, Some(Path::Direct)), (0, Some(Path::Bulk)), (1, Some(Path::Ring)), (3, Some(Path::Ring)), (1, None)];

/// Runs a test once for each of the [`LAYOUTS`].
pub fn on_every_layout(test: fn(Builder) -> Outcome) {
    on_every_layout_with_its_path(move |builder, _| test(builder));
}

pub fn on_every_layout_with_its_path(test: impl Fn(Builder, Option<Path>) -> Outcome + Copy + Send + 'static) {
    for (workers, path) in LAYOUTS {
        let builder = Builder::new().workers(workers).ring_size(RING);
        let builder = path.into_iter().fold(builder, Builder::force_path);
        watched(format!("{workers} workers, path {path:?}"), PATIENCE, move || test(builder, path));
    }
}

/// A waker that runs a closure on whichever thread wakes it.
pub fn waker_that(action: impl Fn() + Send + Sync + 'static) -> Waker {
    struct Acting<F>(F);

    impl<F: Fn()> Wake for Acting<F> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }

    Arc::new(Acting(action)).into()
}

/// Whether the calling thread is one of an engine's own.
pub fn is_on_worker() -> bool {
    thread::current().name().is_some_and(|name| name.starts_with("leveret-"))
}

/// An engine with these queues, each bound to `amq.fanout` and reachable by name through `""`.
pub fn start<T: Send + Sync + 'static>(builder: Builder, queues: &[(&str, QueueOptions)]) -> Engine<T> {
    let engine = builder.start().unwrap();
    for (name, options) in queues {
        engine.declare_queue_with(name, options.clone()).unwrap();
        engine.bind("amq.fanout", name, "").unwrap();
    }
    engine
}

pub fn roomy() -> QueueOptions {
    QueueOptions::default()
}

pub fn holding(capacity: usize) -> QueueOptions {
    QueueOptions::default().capacity(capacity)
}

pub fn dead_lettering(options: QueueOptions, to: &str) -> QueueOptions {
    options.dead_letter_exchange("").dead_letter_key(to)
}

/// [`start`] with a manual clock.
pub fn start_paused<T: Send + Sync + 'static>(queues: &[(&str, QueueOptions)]) -> (Engine<T>, ManualClock) {
    let clock = ManualClock::new();
    (start(Builder::new().clock(clock.clone()), queues), clock)
}

/// Acknowledges the messages that are ready, and returns their payloads.
pub fn take_all(consumer: &mut SharedConsumer<usize>) -> Vec<usize> {
    consumer.try_iter().map(Held::into_payload).collect()
}

/// Publishes 0, 1, 2… to a queue until it or the engine is full. Returns the count and the refusal.
pub fn fill(publisher: &mut Publisher<usize>, queue: &str) -> (usize, Refusal) {
    for sent in 0..100_000 {
        if let Err(error) = publisher.try_send(Message::new("", queue, sent)) {
            assert_eq!(error.message.payload, sent);
            return (sent, error.refusal);
        }
        publisher.flush().unwrap();
    }
    panic!("queue {queue} never pushed back");
}

/// The payloads that can be received right now.
pub fn ready<T: Clone + Send + Sync + 'static>(consumer: &mut Consumer<T>) -> Vec<T> {
    consumer.try_iter().map(|delivery| delivery.into_payload()).collect()
}

pub fn upto(count: usize) -> Vec<usize> {
    (0..count).collect()
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE / 2;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never came true");
        thread::yield_now();
    }
}

/// Hands out payloads and counts those that are still alive.
#[derive(Default)]
pub struct Census(Arc<()>);

impl Census {
    pub fn payload(&self) -> Arc<()> {
        self.0.clone()
    }

    pub fn alive(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

/// A payload that runs a closure wherever the engine drops it.
#[derive(Default)]
pub struct OnDrop(Option<Box<dyn FnOnce() + Send + Sync>>);

impl OnDrop {
    pub fn run(action: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self(Some(Box::new(action)))
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|action| action());
    }
}

/// Publishes unroutable messages until a worker drops one, and runs `action` in that one's destructor.
pub fn run_on_worker(publisher: &mut Publisher<OnDrop>, action: impl FnOnce() + Send + 'static) {
    let action = Arc::new(Mutex::new(Some(action)));
    while action.lock().unwrap().is_some() {
        let action = Arc::clone(&action);
        let if_on_worker = move || {
            let action = action.lock().unwrap().take_if(|_| is_on_worker());
            action.into_iter().for_each(|action| action());
        };
        // The action may block the worker, or close the engine.
        let _ = publisher.send_timeout(Message::new("amq.direct", "nowhere", OnDrop::run(if_on_worker)), MOMENT);
    }
}

/// Keeps a publisher busy with unroutable messages until it has a ring, which the next messages will probably take.
pub fn make_busy<T: Default>(engine: &Engine<T>, publisher: &mut Publisher<T>) {
    let before = engine.stats().routed_by_workers;
    while engine.workers() > 0 && engine.stats().routed_by_workers == before {
        (0..500).for_each(|_| assert!(publisher.publish("amq.match", "", T::default()).is_ok()));
    }
}

/// How many times as many seeds the random tests run as usual.
pub fn seeds() -> u64 {
    std::env::var("LEVERET_SEEDS").map_or(1, |factor| factor.parse().unwrap())
}

#[cfg(target_os = "linux")]
pub fn this_task() -> std::path::PathBuf {
    std::fs::canonicalize("/proc/thread-self").unwrap()
}

/// Waits until these threads have all slept for a while without being woken once.
#[cfg(target_os = "linux")]
pub fn assert_never_scheduled(tasks: &[std::path::PathBuf]) {
    let switches = |task: &std::path::PathBuf| {
        let status = std::fs::read_to_string(task.join("status")).unwrap();
        let switches: String = status.lines().filter(|line| line.contains("ctxt_switches")).collect();
        status.contains("S (sleeping)").then_some(switches)
    };
    let asleep = || tasks.iter().map(switches).collect::<Option<Vec<_>>>();
    wait_until(|| {
        let before = asleep();
        // What is under test is that nothing happens, so there is no condition to wait for.
        thread::sleep(MOMENT * 50);
        before.is_some() && before == asleep()
    });
}
