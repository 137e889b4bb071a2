//! The real engine behind a backend that watches what is sent and tampers with what is received.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use leveret::Binding;
use leveret_loadgen::presets::Preset;
use leveret_loadgen::run::backend::{
    Backend, Change, Description, Discards, QueueCounts, Receiver, Sender, Sent, Sink, Stamp,
};
use leveret_loadgen::run::engine::Engines;
use leveret_loadgen::run::payload::Inline;
use leveret_loadgen::run::plan::Plan;
use leveret_loadgen::run::result::RunResult;
use leveret_loadgen::run::{Settings, driver};
use leveret_loadgen::source::Source;
use leveret_loadgen::traffic::Purpose;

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

struct Planted<'a, T> {
    inner: T,
    fault: Fault,
    /// When each message was accepted.
    sent: &'a Mutex<Vec<Instant>>,
    seen: usize,
    withheld: Option<(usize, Stamp)>,
}

impl<'a, T> Planted<'a, T> {
    fn around<U>(&self, inner: U) -> Planted<'a, U> {
        Planted { inner, fault: self.fault, sent: self.sent, seen: 0, withheld: None }
    }
}

impl<'a, B: Backend> Backend for Planted<'a, B> {
    type Sender = Planted<'a, B::Sender>;
    type Receiver = Planted<'a, B::Receiver>;

    fn describe(&self) -> Description {
        self.inner.describe()
    }

    fn sender(&self, index: usize) -> Result<Self::Sender> {
        Ok(self.around(self.inner.sender(index)?))
    }

    fn receiver(&self, queues: &[usize]) -> Result<Self::Receiver> {
        Ok(self.around(self.inner.receiver(queues)?))
    }

    fn change(&self, vhost: usize, change: Change, binding: &Binding) -> Result<()> {
        self.inner.change(vhost, change, binding)
    }

    fn queue_counts(&self, mut report: impl FnMut(usize, QueueCounts)) {
        let claims_a_drop = self.fault == Fault::DropFromABlockingQueue && !self.sent.lock().unwrap().is_empty();
        let dropped = Discards::Counted(claims_a_drop.into());
        self.inner.queue_counts(|queue, counts| report(queue, QueueCounts { dropped, ..counts }));
    }
}

impl<S: Sender> Sender for Planted<'_, S> {
    fn send(&mut self, at: usize, stamps: impl ExactSizeIterator<Item = Stamp>, patience: Duration) -> Result<Sent> {
        ensure!(self.fault != Fault::FailToSend || self.seen < VICTIM, "the connection broke");
        let sent = self.inner.send(at, stamps, patience)?;
        self.seen += sent.accepted;
        self.sent.lock().unwrap().extend(std::iter::repeat_n(Instant::now(), sent.accepted));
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
fn run(fault: Fault, settings: &Settings) -> (RunResult, Vec<Instant>) {
    let source = Source::from_preset(Preset::named("direct-1k").unwrap().resized(10).unwrap(), 1);
    let traffic = source.traffic(Purpose::Engine).unwrap();
    let plan = Plan::new(&source, &traffic, settings).unwrap();
    let (inner, sent) = (Engines::<Inline>::start(&plan, settings.engine).unwrap(), Mutex::default());
    let backend = Planted { inner, fault, sent: &sent, seen: 0, withheld: None };
    let result = driver::drive(&backend, &plan, settings).unwrap().result;
    (result, sent.into_inner().unwrap())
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
    let (result, sent) = run(Fault::FailToSend, &messages(5000));
    assert!(result.partial && !result.failures.is_empty());
    assert_eq!((result.published, result.copies.delivered), (sent.len() as u64, result.copies.expected));
    assert_eq!(result.warnings, ["the run ended early: the connection broke"]);
}

#[test]
fn at_50_000_a_second_each_10_ms_holds_about_500_publishes() {
    let is_even = || {
        let (_, sent) = run(Fault::None, &Settings { rate: Some(50_000.0), ..messages(10_000) });
        let mut windows = [0_u32; 20];
        for moment in &sent {
            windows[((*moment - sent[0]).as_millis() as usize / 10).min(19)] += 1;
        }
        windows.iter().filter(|count| count.abs_diff(500) <= 25).count() >= 14
    };
    // A busy machine can spoil a run, but bunched publishing would spoil them all.
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_even() {
        assert!(Instant::now() < deadline);
    }
}
