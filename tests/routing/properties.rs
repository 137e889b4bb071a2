//! Random topologies and edit sequences against the model. `LEVERET_SEEDS=n` runs n times as many.

use leveret::definitions::Definitions;
use leveret::{
    Binding, Edit, ExchangeKind, ExchangeOptions, Headers, Query, Reader, Router, Scratch, Snapshot, TopologyError,
};
use rand::prelude::*;

use crate::generate::{EXCHANGES, Generator, KINDS};
use crate::model::{Change, Model, Publish};
use crate::{Answer, answer, load, queues};

fn seeds(count: u64) -> std::ops::Range<u64> {
    0..count * std::env::var("LEVERET_SEEDS").map_or(1, |factor| factor.parse().unwrap())
}

fn apply(edit: &mut Edit, change: &Change) -> Result<(), TopologyError> {
    match change {
        Change::DeclareExchange(name, options) => edit.declare_exchange(name, options.clone()).map(drop),
        Change::DeclareQueue(name) => edit.declare_queue(name).map(drop),
        Change::Bind(binding) => edit.add_binding(binding).map(drop),
        Change::Unbind(binding) => edit.remove_binding(binding).map(drop),
        Change::DeleteExchange(name) => edit.delete_exchange(name).map(drop),
        Change::DeleteExchangeIfUnused(name) => edit.delete_exchange_if_unused(name).map(drop),
        Change::DeleteQueue(name) => edit.delete_queue(name).map(drop),
        Change::SetPolicyAlternate(name, alternate) => edit.set_policy_alternate(name, alternate.as_deref()),
    }
}

/// A router and the model, changed in step. One reader lives throughout, so that what it has cached matters.
struct Twins {
    seed: u64,
    generator: Generator,
    model: Model,
    router: Router,
    reader: Reader,
}

impl Twins {
    fn new(seed: u64, generator: Generator) -> Self {
        let router = Router::new();
        let mut twins = Self { seed, generator, model: Model::default(), reader: router.reader(), router };
        let queues: Vec<_> = (0..twins.generator.queues).map(|n| Change::DeclareQueue(format!("q{n}"))).collect();
        twins.commit(&queues);
        twins
    }

    fn random(seed: u64, changes: usize) -> Self {
        let mut twins = Self::new(seed, Generator::new(seed));
        for index in 0..EXCHANGES {
            let options = twins.generator.options();
            twins.commit(&[Change::DeclareExchange(format!("e{index}"), options)]);
        }
        for _ in 0..changes {
            twins.commit_random(1);
        }
        twins
    }

    fn commit(&mut self, changes: &[Change]) {
        let mut model = self.model.clone();
        let accepted = changes.iter().all(|change| model.apply(change));
        let result = self.router.edit(|edit| changes.iter().try_for_each(|change| apply(edit, change)));
        assert_eq!(result.is_ok(), accepted, "seed {}: {result:?} for {changes:?}", self.seed);
        if accepted {
            self.model = model;
        }
        assert_eq!(self.router.snapshot().binding_count(), self.model.bindings.len(), "seed {}", self.seed);
    }

    fn commit_random(&mut self, count: usize) {
        let changes: Vec<_> = (0..count).map(|_| self.generator.change(&self.model)).collect();
        self.commit(&changes);
    }

    fn publishes(&mut self, count: usize) -> Vec<Publish> {
        (0..count).map(|_| self.generator.publish(&self.model.bindings)).collect()
    }

    fn expect(&self, publishes: &[Publish]) -> Vec<(Publish, Answer)> {
        publishes.iter().map(|publish| (publish.clone(), self.model.route(publish))).collect()
    }

    fn check_routing(&mut self, publishes: &[Publish], passes: usize) {
        let (seed, snapshot, cases) = (self.seed, self.router.snapshot(), self.expect(publishes));
        check_snapshot(seed, &snapshot, &cases);
        let known: Vec<_> =
            cases.iter().filter_map(|case| Some((snapshot.exchange_id(&case.0.exchange)?, case))).collect();
        for _ in 0..passes {
            for &(id, (publish, expected)) in &known {
                let routed = self.reader.route(id, &publish.key, &publish.headers);
                assert_eq!(&answer(&snapshot, routed.as_deref()), expected, "seed {seed}, by reader: {publish:?}");
            }
            let queries = known.iter().map(|&(id, (publish, _))| Query::new(id, &publish.key, &publish.headers));
            let routes = self.reader.route_batch(queries);
            assert_eq!(routes.len(), known.len());
            for (routed, (_, (publish, expected))) in routes.iter().zip(&known) {
                assert_eq!(&answer(&snapshot, routed), expected, "seed {seed}, batched: {publish:?}");
            }
        }
    }

    fn check_listing(&self) {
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

fn check_snapshot(seed: u64, snapshot: &Snapshot, cases: &[(Publish, Answer)]) {
    let mut scratch = Scratch::new();
    for (publish, expected) in cases {
        let routed = snapshot.route(&*publish.exchange, &publish.key, &publish.headers, &mut scratch);
        assert_eq!(&answer(snapshot, routed.as_deref()), expected, "seed {seed}: {publish:?}");
    }
}

#[test]
fn random_topologies_route_like_the_model() {
    let (mut routed, mut total) = (0, 0);
    for seed in seeds(60) {
        let mut twins = Twins::random(seed, 150);
        let publishes = twins.publishes(100);
        twins.check_routing(&publishes, 2);
        twins.check_listing();
        total += publishes.len();
        routed += publishes.iter().filter(|publish| twins.model.route(publish).is_ok_and(|to| !to.is_empty())).count();
    }
    assert!(routed > total / 3, "only {routed} of {total} generated messages reach a queue");
}

#[test]
fn every_commit_shows_at_once_and_leaves_older_snapshots_alone() {
    for seed in seeds(24) {
        let mut twins = Twins::random(seed, 30);
        let mut publishes = twins.publishes(10);
        let mut history = Vec::new();
        for step in 0..100 {
            // Several changes in one commit often include a refused one, which must undo the rest.
            twins.commit_random(if step % 5 == 0 { 6 } else { 1 });
            publishes[step % 10] = twins.generator.publish(&twins.model.bindings);
            twins.check_routing(&publishes, 1);
            if step % 10 == 0 {
                twins.check_listing();
                history.push((twins.router.snapshot(), twins.expect(&publishes)));
            }
        }
        for (snapshot, cases) in history {
            check_snapshot(seed, &snapshot, &cases);
        }
    }
}

#[test]
fn keys_that_repeat_for_long_still_see_each_change() {
    for seed in seeds(8) {
        let mut twins = Twins::random(seed, 100);
        let mut publishes = twins.publishes(16);
        // The same keys with and without headers, so that an answer cached for one could be given to the other.
        publishes
            .extend(publishes.clone().into_iter().map(|publish| Publish { headers: Headers::default(), ..publish }));
        for _ in 0..5 {
            twins.check_routing(&publishes, 40);
            (0..10).for_each(|_| twins.commit_random(1));
        }
    }
}

#[test]
fn one_key_with_differing_headers_gets_its_own_answers() {
    for (seed, kind) in seeds(8).zip(KINDS.iter().cycle()) {
        let mut twins = Twins::new(seed, Generator::new(seed));
        // Each key finds its own way from the entrance to the headers exchange: by a binding, or as unmatched.
        twins.commit(&[
            Change::DeclareExchange("e0".to_owned(), ExchangeOptions::new(kind.clone()).alternate("e1")),
            Change::DeclareExchange("e1".to_owned(), ExchangeKind::Headers.into()),
            Change::Bind(Binding::exchange("e0", "e1", "bound")),
            Change::Bind(Binding::exchange("e0", "e1", "*.bound")),
        ]);
        for _ in 0..20 {
            let binding = twins.generator.binding("e1", &ExchangeKind::Headers);
            twins.commit(&[Change::Bind(binding)]);
        }
        for key in ["bound", "also.bound", "unbound"] {
            let with_key = |publish| Publish { exchange: "e0".to_owned(), key: key.to_owned(), ..publish };
            let publishes: Vec<_> = twins.publishes(30).into_iter().map(with_key).collect();
            twins.check_routing(&publishes, 2);
        }
    }
}

#[test]
fn export_then_load_routes_the_same() {
    for seed in seeds(30) {
        let mut twins = Twins::random(seed, 120);
        let json = Definitions::from(twins.router.topology()).to_json();
        let copy = load(&Definitions::from_slice(json.as_bytes()).unwrap().vhosts["/"]);
        let publishes = twins.publishes(60);
        check_snapshot(seed, &copy.snapshot(), &twins.expect(&publishes));
        assert_eq!(copy.snapshot().binding_count(), twins.model.bindings.len());
    }
}

#[test]
fn tables_of_thousands_grow_and_shrink() {
    for (seed, kind) in seeds(8).zip(KINDS.iter().cycle()) {
        let mut twins = Twins::new(seed, Generator::new(seed).widened());
        twins.commit(&[Change::DeclareExchange("e0".to_owned(), kind.clone().into())]);
        let check = |twins: &mut Twins| {
            let publishes = twins.publishes(16);
            twins.check_routing(&publishes, 1);
            (twins.router.snapshot(), twins.expect(&publishes))
        };
        let mut history = Vec::new();
        for count in [5, 20, 100, 500, 1000, 1000] {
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
            check_snapshot(seed, &snapshot, &cases);
        }
    }
}

#[test]
fn many_queues_come_and_go_on_one_key() {
    let headers = Headers::from([("colour", "red")]);
    for kind in KINDS {
        let (router, mut rng) = (Router::new(), SmallRng::seed_from_u64(0));
        let mut reader = router.reader();
        let key = if kind == ExchangeKind::Topic { "a.*" } else { "a.b" };
        let binding = |queue: &str| Binding::queue("x", queue, key).arguments(headers.clone());
        let mut check = |bound: &[String]| {
            if bound.len() < 10 || bound.len() % 127 < 2 {
                let mut expected: Vec<_> = bound.iter().map(String::as_str).collect();
                expected.sort_unstable();
                assert_eq!(
                    answer(&router.snapshot(), reader.route("x", "a.b", &headers).as_deref()),
                    queues(&expected)
                );
            }
        };
        router.declare_exchange("x", kind.clone()).unwrap();
        let mut bound = Vec::new();
        for queue in (0..1500).map(|index| format!("q{index}")) {
            router.declare_queue(&queue).unwrap();
            router.add_binding(&binding(&queue)).unwrap();
            bound.push(queue);
            check(&bound);
        }
        bound.shuffle(&mut rng);
        while let Some(queue) = bound.pop() {
            if rng.random() {
                router.remove_binding(&binding(&queue)).unwrap();
            } else {
                router.delete_queue(&queue).unwrap();
            }
            check(&bound);
        }
    }
}
