//! The table of cases, and random topologies and edits against the model, on every path.

use leveret::definitions::Definitions;
use leveret::{Binding, ExchangeKind, ExchangeOptions, Headers, Router};
use rand::prelude::*;

use crate::shared::generate::{Generator, KINDS, SUBJECT_KINDS};
use crate::shared::model::{Change, Publish};
use crate::shared::paths::check_snapshot;
use crate::shared::twins::{Twins, grow_and_shrink, seeds};
use crate::{answer, load, queues, shared};

#[test]
fn the_table_of_cases_holds() {
    shared::cases::check_all();
}

#[test]
fn one_exchange_grows_and_shrinks() {
    for (seed, kind) in seeds(24).zip([ExchangeKind::Topic, ExchangeKind::Headers].iter().cycle()) {
        grow_and_shrink(seed, kind, &[3, 5, 10, 40, 200]);
    }
}

#[test]
fn mqtt_and_nats_exchanges_grow_and_shrink() {
    for (seed, kind) in seeds(24).zip(SUBJECT_KINDS.iter().cycle()) {
        let steps: &[usize] = if seed < 2 { &[5, 100, 1000] } else { &[3, 5, 10, 40, 200] };
        grow_and_shrink(seed, kind, steps);
    }
}

#[test]
fn topologies_that_mix_the_three_syntaxes_route_like_the_model() {
    let mut routed = [0, 0];
    for seed in seeds(40) {
        let mut twins = Twins::generated(seed, Generator::new(seed).with_subjects(), 150);
        let publishes = twins.publishes(100);
        twins.check_routing(&publishes);
        twins.check_listing();
        for publish in publishes.iter().filter(|publish| twins.model.route(publish).is_ok_and(|to| !to.is_empty())) {
            let kind = twins.model.exchanges.get(&publish.exchange).map(|options| &options.kind);
            SUBJECT_KINDS.iter().zip(&mut routed).for_each(|(it, count)| *count += usize::from(kind == Some(it)));
        }
    }
    assert!(routed.iter().all(|&count| count > 100), "only {routed:?} MQTT and NATS messages reach a queue");
}

#[test]
fn random_topologies_route_like_the_model() {
    let (mut routed, mut total) = (0, 0);
    for seed in seeds(60) {
        let mut twins = Twins::random(seed, 150);
        let publishes = twins.publishes(100);
        twins.check_routing(&publishes);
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
            publishes[step % 10] = twins.generator.publish(&twins.model);
            twins.check_routing(&publishes);
            if step % 10 == 0 {
                twins.check_listing();
                history.push((twins.router.snapshot(), twins.expect(&publishes)));
            }
        }
        for (snapshot, cases) in history {
            check_snapshot(&format!("seed {seed}"), &snapshot, &cases);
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
            twins.check_routing(&publishes);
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
            twins.check_routing(&publishes);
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
        check_snapshot(&format!("seed {seed}"), &copy.snapshot(), &twins.expect(&publishes));
        assert_eq!(copy.snapshot().binding_count(), twins.model.bindings.len());
    }
}

#[test]
fn tables_of_thousands_grow_and_shrink() {
    for (seed, kind) in seeds(8).zip(KINDS.iter().cycle()) {
        grow_and_shrink(seed, kind, &[5, 20, 100, 500, 1000, 1000]);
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
