//! Random changes, made to a router and to the model alike. `LEVERET_SEEDS=n` runs n times as many.

use leveret::{Binding, ExchangeKind, Router};
use rand::prelude::*;

use super::Answer;
use super::generate::{EXCHANGES, Generator, SUBJECT_KINDS};
use super::model::{Change, Model, Publish};
use super::paths::{Paths, check_snapshot};

pub fn seeds(count: u64) -> std::ops::Range<u64> {
    0..count * std::env::var("LEVERET_SEEDS").map_or(1, |factor| factor.parse().unwrap())
}

/// A router and the model, changed in step.
pub struct Twins {
    seed: u64,
    pub generator: Generator,
    pub model: Model,
    pub router: Router,
    paths: Paths,
}

impl Twins {
    pub fn new(seed: u64, generator: Generator) -> Self {
        let router = Router::new();
        let mut twins = Self { seed, generator, model: Model::default(), paths: Paths::new(&router), router };
        let queues: Vec<_> = (0..twins.generator.queues).map(|n| Change::DeclareQueue(format!("q{n}"))).collect();
        twins.commit(&queues);
        twins
    }

    /// A topology that RabbitMQ could have.
    pub fn random(seed: u64, changes: usize) -> Self {
        Self::generated(seed, Generator::new(seed), changes)
    }

    pub fn generated(seed: u64, generator: Generator, changes: usize) -> Self {
        let mut twins = Self::new(seed, generator);
        for index in 0..EXCHANGES {
            let options = twins.generator.options();
            twins.commit(&[Change::DeclareExchange(format!("e{index}"), options)]);
        }
        for _ in 0..changes {
            twins.commit_random(1);
        }
        twins
    }

    pub fn commit(&mut self, changes: &[Change]) {
        let mut model = self.model.clone();
        let accepted = changes.iter().all(|change| model.apply(change));
        let result = self.router.edit(|edit| changes.iter().try_for_each(|change| change.apply(edit)));
        assert_eq!(result.is_ok(), accepted, "seed {}: {result:?} for {changes:?}", self.seed);
        if accepted {
            self.model = model;
        }
        assert_eq!(self.router.snapshot().binding_count(), self.model.bindings.len(), "seed {}", self.seed);
    }

    pub fn commit_random(&mut self, count: usize) {
        let changes: Vec<_> = (0..count).map(|_| self.generator.change(&self.model)).collect();
        self.commit(&changes);
    }

    pub fn publishes(&mut self, count: usize) -> Vec<Publish> {
        (0..count).map(|_| self.generator.publish(&self.model)).collect()
    }

    pub fn expect(&self, publishes: &[Publish]) -> Vec<(Publish, Answer)> {
        publishes.iter().map(|publish| (publish.clone(), self.model.route(publish))).collect()
    }

    pub fn check_routing(&mut self, publishes: &[Publish]) {
        let cases = self.expect(publishes);
        self.paths.check(&format!("seed {}", self.seed), &cases);
    }

    pub fn check_listing(&self) {
        fn sorted(bindings: &[Binding]) -> Vec<impl Ord + std::fmt::Debug> {
            let mut rows: Vec<_> =
                bindings.iter().map(|b| (&b.source, &b.destination, &b.key, b.arguments.to_vec())).collect();
            rows.iter_mut().for_each(|row| row.3.sort());
            rows.sort();
            rows
        }
        let topology = self.router.topology();
        assert_eq!(sorted(&topology.bindings), sorted(&self.model.bindings), "seed {}", self.seed);
        let declared = topology.exchanges.iter().filter(|exchange| !exchange.is_predeclared());
        let exchanges = declared.map(|exchange| (exchange.name.to_string(), exchange.options.clone()));
        assert_eq!(self.model.exchanges, exchanges.collect(), "seed {}", self.seed);
        assert_eq!(self.model.queues, topology.queues.iter().map(|queue| queue.name.to_string()).collect());
    }
}

/// Adds so many bindings to one exchange in each step, then removes them by halves.
pub fn grow_and_shrink(seed: u64, kind: &ExchangeKind, steps: &[usize]) {
    let is_large = steps.iter().sum::<usize>() > 1000;
    let generator = if is_large { Generator::new(seed).widened() } else { Generator::new(seed) };
    let generator = if SUBJECT_KINDS.contains(kind) { generator.with_subjects() } else { generator };
    let mut twins = Twins::new(seed, generator);
    twins.commit(&[Change::DeclareExchange("e0".to_owned(), kind.clone().into())]);
    let check = |twins: &mut Twins| {
        let publishes = twins.publishes(16);
        twins.check_routing(&publishes);
        (twins.router.snapshot(), twins.expect(&publishes))
    };
    let mut history = Vec::new();
    for count in steps.iter().copied() {
        let mut changes: Vec<_> = (0..count).map(|_| Change::Bind(twins.generator.binding("e0", kind))).collect();
        let mut trial = Model { bindings: Vec::new(), ..twins.model.clone() };
        changes.retain(|change| (trial.apply(change), trial.bindings.clear()).0);
        twins.commit(&changes);
        history.push(check(&mut twins));
    }
    twins.check_listing();
    while !twins.model.bindings.is_empty() {
        let count = twins.model.bindings.len().div_ceil(2);
        let doomed = twins.model.bindings.choose_multiple(&mut twins.generator.rng, count);
        let changes: Vec<_> = doomed.cloned().map(Change::Unbind).collect();
        twins.commit(&changes);
        history.push(check(&mut twins));
    }
    for (snapshot, cases) in history {
        check_snapshot(&format!("seed {seed}"), &snapshot, &cases);
    }
}
