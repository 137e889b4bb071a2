//! The timed loops. They split, hash, match and read every queue id; only the exchange handles are made beforehand.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use leveret::{ExchangeId, Query, QueueId, Reader, Router};

use crate::input::traffic::Traffic;

/// Messages in one call of [`Reader::route_batch`].
pub const BATCH: usize = 256;

/// What routing found, to check one way of routing against another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub deliveries: u64,
    /// The sum of the queues' indexes.
    pub checksum: u64,
}

impl Tally {
    #[inline(always)]
    fn add(&mut self, queues: &[QueueId]) {
        self.deliveries += queues.len() as u64;
        self.checksum += queues.iter().map(|queue| queue.index() as u64).sum::<u64>();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calls {
    Single,
    Batched,
}

/// A router, and messages for it.
pub struct Subject<'a> {
    router: &'a Router,
    traffic: &'a Traffic,
    /// One for each of the traffic's targets.
    handles: Vec<ExchangeId>,
}

impl<'a> Subject<'a> {
    /// `None` if the traffic names an exchange that the router lacks.
    pub fn new(router: &'a Router, traffic: &'a Traffic) -> Option<Self> {
        let snapshot = router.snapshot();
        let handles = traffic.targets().iter().map(|target| snapshot.exchange_id(&target.exchange));
        Some(Self { router, traffic, handles: handles.collect::<Option<_>>()? })
    }

    /// Routes every message once.
    pub fn route(&self, reader: &mut Reader, calls: Calls) -> Tally {
        match calls {
            Calls::Single => self.route_singly(reader),
            Calls::Batched => self.route_in_batches(reader),
        }
    }

    #[inline(never)]
    fn route_singly(&self, reader: &mut Reader) -> Tally {
        let mut tally = Tally::default();
        for message in self.traffic.iter() {
            if let Ok(queues) = reader.route(self.handles[message.target], message.routing_key, message.headers) {
                tally.add(queues);
            }
        }
        tally
    }

    #[inline(never)]
    fn route_in_batches(&self, reader: &mut Reader) -> Tally {
        let mut tally = Tally::default();
        for start in (0..self.traffic.len()).step_by(BATCH) {
            let messages = self.traffic.range(start..self.traffic.len().min(start + BATCH));
            let queries =
                messages.map(|message| Query::new(self.handles[message.target], message.routing_key, message.headers));
            for queues in reader.route_batch(queries).iter().flatten() {
                tally.add(queues);
            }
        }
        tally
    }
}

/// Nanoseconds a message on one thread, for each pass of each thread.
#[derive(Default)]
pub struct Timings {
    pub single: Vec<f64>,
    pub batched: Vec<f64>,
    /// Of one cycle.
    pub deliveries: u64,
}

/// One thread's readers, one for each subject, with the way that it calls them.
struct Contender<'a> {
    subjects: &'a [Subject<'a>],
    readers: Vec<Reader>,
    calls: Calls,
}

impl<'a> Contender<'a> {
    fn new(subjects: &'a [Subject<'a>], calls: Calls) -> Self {
        Self { subjects, readers: subjects.iter().map(|subject| subject.router.reader()).collect(), calls }
    }

    fn cycle(&mut self) -> Tally {
        let mut total = Tally::default();
        for (subject, reader) in self.subjects.iter().zip(&mut self.readers) {
            let tally = subject.route(reader, self.calls);
            total.deliveries += tally.deliveries;
            total.checksum += tally.checksum;
        }
        total
    }

    /// Goes through whole cycles for at least `length`, and returns the nanoseconds that a message took.
    fn pass(&mut self, length: Duration) -> f64 {
        // Reading the clock would show in a cycle of a few messages.
        const MESSAGES_PER_READING: usize = 4096;
        let cycle: usize = self.subjects.iter().map(|subject| subject.traffic.len()).sum();
        let (cycles_per_reading, start, mut cycles) = (MESSAGES_PER_READING.div_ceil(cycle), Instant::now(), 0);
        loop {
            for _ in 0..cycles_per_reading {
                black_box(self.cycle());
            }
            cycles += cycles_per_reading;
            let elapsed = start.elapsed();
            if elapsed >= length {
                return elapsed.as_nanos() as f64 / (cycles * cycle) as f64;
            }
        }
    }
}

/// Times single and batched passes in turn, on `threads` threads that start each pass together.
pub fn time(subjects: &[Subject], threads: usize, passes: usize, pass_length: Duration) -> Result<Timings> {
    let barrier = Barrier::new(threads);
    let on_one_thread = || {
        let [mut single, mut batched] = [Calls::Single, Calls::Batched].map(|calls| Contender::new(subjects, calls));
        let (tallies, mut timings) = ([single.cycle(), batched.cycle()], Timings::default());
        for _ in 0..passes {
            barrier.wait();
            timings.single.push(single.pass(pass_length));
            barrier.wait();
            timings.batched.push(batched.pass(pass_length));
        }
        (tallies, timings)
    };
    let outcomes: Vec<_> = thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(on_one_thread)).collect();
        running.into_iter().map(|thread| thread.join().expect("routing does not panic")).collect()
    });
    let mut all = Timings::default();
    for ([single, batched], timings) in outcomes {
        ensure!(single == batched, "single and batched routing disagree, which is a bug: {single:?} and {batched:?}");
        all.single.extend(timings.single);
        all.batched.extend(timings.batched);
        all.deliveries = single.deliveries;
    }
    Ok(all)
}
