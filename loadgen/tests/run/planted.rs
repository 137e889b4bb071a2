//! The real engine behind a backend that watches what is sent and tampers with what is received.

use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use leveret::Binding;
use leveret_loadgen::input::Source;
use leveret_loadgen::input::presets::Preset;
use leveret_loadgen::input::traffic::{Purpose, Traffic};
use leveret_loadgen::load_test::backend_api::{
    Backend, Change, Description, Discards, QueueCounts, Receiver, Sender, Sent, Sink, Stamp,
};
use leveret_loadgen::load_test::backends::engine::Engines;
use leveret_loadgen::load_test::backends::engine::payload::Inline;
use leveret_loadgen::load_test::drive::drive;
use leveret_loadgen::load_test::plan::{Plan, Settings};
use leveret_loadgen::load_test::results::RunResult;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    Lose,
    Duplicate,
    LoseOneAndDuplicateAnother,
    DropFromABlockingQueue,
    Reorder,
    Misroute,
    Corrupt,
    FailToSend,
}

/// Faults strike this delivery, counted over the whole run.
const VICTIM: usize = 1000;

#[derive(Default)]
struct Log {
    /// A moment just before the run's clock started.
    before_start: Option<Instant>,
    /// When each message was due, and when it was accepted.
    sent: Vec<(Duration, Instant)>,
}

struct Planted<'a, T> {
    inner: T,
    fault: Fault,
    log: &'a Mutex<Log>,
    seen: usize,
    withheld: Option<(usize, Stamp)>,
}

impl<'a, T> Planted<'a, T> {
    fn around<U>(&self, inner: U) -> Planted<'a, U> {
        Planted { inner, fault: self.fault, log: self.log, seen: 0, withheld: None }
    }
}

impl<'a, B: Backend> Backend for Planted<'a, B> {
    type Sender = Planted<'a, B::Sender>;
    type Receiver = Planted<'a, B::Receiver>;
    type Worker = B::Worker;

    fn describe(&self) -> Description {
        self.inner.describe()
    }

    fn sender(&self, index: usize) -> Result<Self::Sender> {
        Ok(self.around(self.inner.sender(index)?))
    }

    fn receiver(&self, queues: &[usize]) -> Result<Self::Receiver> {
        Ok(self.around(self.inner.receiver(queues)?))
    }

    fn worker(&self, queue: usize) -> Result<Self::Worker> {
        self.inner.worker(queue)
    }

    fn change(&self, vhost: usize, change: Change, binding: &Binding) -> Result<()> {
        self.inner.change(vhost, change, binding)
    }

    fn queue_counts(&self, mut report: impl FnMut(usize, QueueCounts)) {
        let mut log = self.log.lock().unwrap();
        log.before_start.get_or_insert_with(Instant::now);
        let claims_a_drop = self.fault == Fault::DropFromABlockingQueue && !log.sent.is_empty();
        let dropped = Discards::Counted(claims_a_drop.into());
        self.inner.queue_counts(|queue, counts| report(queue, QueueCounts { dropped, ..counts }));
    }
}

impl<S: Sender> Sender for Planted<'_, S> {
    fn send(&mut self, at: usize, stamps: impl ExactSizeIterator<Item = Stamp>, patience: Duration) -> Result<Sent> {
        ensure!(self.fault != Fault::FailToSend || self.seen < VICTIM, "the connection broke");
        let stamps: Vec<_> = stamps.collect();
        let sent = self.inner.send(at, stamps.iter().copied(), patience)?;
        self.seen += sent.accepted;
        let accepted = stamps[..sent.accepted].iter().map(|stamp| (Duration::from_nanos(stamp.due), Instant::now()));
        self.log.lock().unwrap().sent.extend(accepted);
        Ok(sent)
    }

    fn flush(&mut self) -> Result<()> {
        self.inner.flush()
    }
}

#[derive(Default)]
struct Caught(Vec<(usize, Stamp)>);

impl Sink for Caught {
    fn arrived(&mut self) {}

    fn accept(&mut self, queue: usize, stamps: impl Iterator<Item = Stamp>) {
        self.0.extend(stamps.map(|stamp| (queue, stamp)));
    }

    fn accept_dead_letters(&mut self, _: usize, count: u64) {
        assert_eq!(count, 0);
    }
}

impl<R: Receiver> Receiver for Planted<'_, R> {
    fn receive(&mut self, limit: usize, patience: Duration, sink: &mut impl Sink) -> Result<()> {
        let mut caught = Caught::default();
        self.inner.receive(limit, patience, &mut caught)?;
        for (queue, stamp) in caught.0 {
            self.seen += 1;
            let genuine = (queue, stamp);
            let passed_on = match (self.fault, self.seen) {
                (Fault::Lose | Fault::LoseOneAndDuplicateAnother | Fault::DropFromABlockingQueue, VICTIM) => vec![],
                (Fault::Duplicate, VICTIM) | (Fault::LoseOneAndDuplicateAnother, 1) => vec![genuine; 2],
                (Fault::Misroute, VICTIM) => vec![(queue ^ 1, stamp)],
                (Fault::Corrupt, VICTIM) => vec![(queue, Stamp::FOREIGN)],
                (Fault::Reorder, 1) => {
                    self.withheld = Some(genuine);
                    vec![]
                }
                _ => [genuine].into_iter().chain(self.withheld.take_if(|(held, _)| *held == queue)).collect(),
            };
            for (queue, stamp) in passed_on {
                sink.arrived();
                sink.accept(queue, std::iter::once(stamp));
            }
        }
        Ok(())
    }
}

/// Runs ten direct bindings, each to a queue of its own.
fn run(fault: Fault, settings: &Settings) -> (RunResult, Log) {
    static SOURCE: LazyLock<Source> =
        LazyLock::new(|| Source::from_preset(Preset::named("direct-1k").unwrap().resized(10).unwrap(), 1));
    static TRAFFIC: LazyLock<Traffic> = LazyLock::new(|| SOURCE.traffic(Purpose::Engine).unwrap());
    let plan = Plan::new(&SOURCE, &TRAFFIC, settings).unwrap();
    let (inner, log) = (Engines::<Inline>::start(&plan, settings).unwrap(), Mutex::default());
    let backend = Planted { inner, fault, log: &log, seen: 0, withheld: None };
    let result = drive(&backend, &plan, settings).unwrap().result;
    (result, log.into_inner().unwrap())
}

fn messages(count: u64) -> Settings {
    Settings { count: Some(count), duration: None, ..Settings::default() }
}

#[test]
fn each_planted_fault_is_caught_and_named() {
    for (fault, expected) in [
        // Lost, duplicated, reordered, misrouted.
        (Fault::None, [0, 0, 0, 0]),
        (Fault::Lose, [1, 0, 0, 0]),
        (Fault::Duplicate, [0, 1, 0, 0]),
        (Fault::LoseOneAndDuplicateAnother, [1, 1, 0, 0]),
        (Fault::DropFromABlockingQueue, [1, 0, 0, 0]),
        (Fault::Reorder, [0, 0, 1, 0]),
        (Fault::Misroute, [1, 0, 0, 1]),
        (Fault::Corrupt, [1, 0, 0, 1]),
    ] {
        let (result, _) = run(fault, &messages(5000));
        assert_eq!(result.copies.faults().map(|(_, count)| count), expected, "{fault:?}");
        assert_eq!(result.failures.is_empty(), fault == Fault::None, "{fault:?}");
    }
}

#[test]
fn a_fault_in_the_warm_up_is_not_forgotten() {
    let (result, _) = run(Fault::Reorder, &Settings { warmup: Duration::from_millis(200), ..messages(5000) });
    assert!(result.copies.reordered == 1 && !result.failures.is_empty(), "{result:?}");
}

#[test]
fn a_backend_that_fails_leaves_a_partial_result() {
    let (result, Log { sent, .. }) = run(Fault::FailToSend, &messages(5000));
    assert!(result.partial && !result.failures.is_empty());
    assert_eq!((result.published, result.copies.delivered), (sent.len() as u64, result.copies.expected));
    assert_eq!(result.warnings, ["the run ended early: the connection broke"]);
}

#[test]
fn at_50_000_a_second_each_10_ms_holds_about_500_publishes() {
    let keeps_time = || {
        let (_, Log { before_start, sent }) = run(Fault::None, &Settings { rate: Some(50_000.0), ..messages(10_000) });
        let windows = sent.chunk_by(|(a, _), (b, _)| a.as_millis() / 10 == b.as_millis() / 10);
        assert_eq!(windows.map(<[_]>::len).collect::<Vec<_>>(), [500; 20]);

        let late_by = |&(due, at): &(Duration, Instant)| at.checked_duration_since(before_start.unwrap() + due);
        let mut lateness: Vec<_> = sent.iter().map(|message| late_by(message).expect("it was sent early")).collect();
        lateness.sort_unstable();
        lateness[sent.len() / 4] - lateness[0] < Duration::from_millis(2)
    };
    // A busy machine can make a run late, but publishing in bunches would make every run late.
    assert!((0..50).any(|_| keeps_time()));
}
