//! Traffic made from the bindings.

use std::collections::BTreeSet;

use leveret::definitions::Definitions;
use leveret::explain::{Coverage, HeaderTests, MatchMode};
use leveret::{Binding, ExchangeKind, ExchangeOptions, Router, Topology};
use leveret_loadgen::input::messages;
use leveret_loadgen::input::traffic::{Purpose, from_bindings, has_literal_star};
use leveret_loadgen::routing::Publish;

use crate::data;

/// The places of the bindings that `publishes` hit. Refused ones hit none.
fn hit<'a>(topology: &Topology, publishes: impl IntoIterator<Item = &'a Publish>) -> BTreeSet<usize> {
    let mut coverage = Coverage::new(topology).unwrap();
    for publish in publishes {
        let _ = coverage.record(&publish.exchange, &publish.routing_key, &publish.headers, 1);
    }
    coverage.hits().enumerate().filter(|&(_, hits)| hits > 0).map(|(place, _)| place).collect()
}

/// The places of the bindings that a publish to their own exchange can hit, worked out from the rules alone.
fn plainly_reachable(topology: &Topology) -> impl Iterator<Item = usize> {
    let router = Router::new();
    router.load(topology).unwrap();
    let snapshot = router.snapshot();
    (0..topology.bindings.len()).filter(move |&place| {
        let binding = &topology.bindings[place];
        let options = &snapshot.exchange(snapshot.exchange_id(&binding.source).unwrap()).unwrap().options;
        let can_match = match options.kind {
            ExchangeKind::Headers => {
                let HeaderTests { mode, tests } = HeaderTests::of(&binding.arguments).unwrap();
                (mode == MatchMode::All || !tests.is_empty()) && !tests.iter().any(|(name, _)| name.ends_with("CC"))
            }
            ExchangeKind::Plugin(_) => false,
            _ => true,
        };
        can_match && !options.internal
    })
}

#[test]
fn every_reachable_binding_of_the_corpus_is_hit() {
    let conformance = data("conformance").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = conformance.filter(|path| path.is_dir()).chain([data("definitions/shop")]).collect();
    assert!(cases.len() >= 20);
    for case in cases {
        let recorded = messages::read(&case.join("messages.jsonl")).unwrap();
        for (vhost, topology) in &Definitions::read(case.join("definitions.json")).unwrap().vhosts {
            let here = recorded.iter().filter(|publish| publish.vhost.as_deref().unwrap_or("/") == vhost);
            let mut reachable = hit(topology, here);
            reachable.extend(plainly_reachable(topology));
            for seed in [1, 2] {
                let made = from_bindings(topology, seed, Purpose::Engine);
                let missed: Vec<_> =
                    (&reachable - &hit(topology, &made)).iter().map(|&place| &topology.bindings[place]).collect();
                assert!(missed.is_empty(), "{} with seed {seed} misses {missed:#?}", case.display());
                assert_accepted(topology, &made);
            }
        }
    }
}

fn assert_accepted(topology: &Topology, publishes: &[Publish]) {
    let router = Router::new();
    router.load(topology).unwrap();
    let mut reader = router.reader();
    for publish in publishes {
        assert!(reader.route(&*publish.exchange, &publish.routing_key, &publish.headers).is_ok(), "{publish:?}");
    }
}

fn shop() -> Topology {
    Definitions::read(data("definitions/shop/definitions.json")).unwrap().vhosts.remove("/").unwrap()
}

#[test]
fn literal_stars_are_a_last_resort_and_never_go_to_a_broker() {
    let starred = |purpose| -> BTreeSet<_> {
        let keys = from_bindings(&shop(), 1, purpose).into_iter().map(|publish| publish.routing_key);
        keys.filter(|key| has_literal_star(key)).collect()
    };
    assert_eq!(starred(Purpose::Engine), ["report.*".to_owned()].into());
    assert_eq!(starred(Purpose::Broker), [].into());
}

#[test]
fn the_seed_decides_the_traffic() {
    let made = |seed| from_bindings(&shop(), seed, Purpose::Engine);
    assert!(made(1) == made(1) && made(1) != made(2));
}

fn topology(exchanges: impl IntoIterator<Item = (impl AsRef<str>, ExchangeOptions)>, bindings: &[Binding]) -> Topology {
    let router = Router::new();
    router.declare_queue("q").unwrap();
    for (name, options) in exchanges {
        router.declare_exchange(name.as_ref(), options).unwrap();
    }
    bindings.iter().for_each(|binding| router.add_binding(binding).unwrap());
    router.topology()
}

fn inner(kind: ExchangeKind) -> ExchangeOptions {
    ExchangeOptions::new(kind).internal()
}

#[test]
fn chains_of_mixed_kinds_are_followed_to_their_ends() {
    let exchanges = [
        ("front", ExchangeOptions::new(ExchangeKind::Topic).alternate("spill")),
        ("tagged", inner(ExchangeKind::Headers)),
        ("hashed", inner(ExchangeKind::ConsistentHash)),
        ("left", inner(ExchangeKind::Direct)),
        ("right", inner(ExchangeKind::Topic)),
        ("spill", inner(ExchangeKind::Topic)),
    ];
    let bindings = [
        Binding::exchange("front", "tagged", "a.#"),
        Binding::queue("front", "q", "*"),
        Binding::exchange("tagged", "hashed", "").arguments([("tier", 1)]),
        Binding::exchange("hashed", "left", "1"),
        Binding::exchange("hashed", "right", "9"),
        Binding::queue("left", "q", "a.exact"),
        Binding::queue("left", "q", "unrelated"),
        Binding::queue("right", "q", "#.z"),
        Binding::queue("spill", "q", "b.#"),
    ];
    let topology = topology(exchanges, &bindings);
    let made = from_bindings(&topology, 1, Purpose::Engine);
    assert!(made.iter().all(|publish| publish.exchange == "front"));
    assert_eq!(hit(&topology, &made).len(), bindings.len());
}

#[test]
fn one_message_serves_a_long_chain() {
    let name = |link: usize| format!("link{link}");
    let exchanges = (0..2000).map(|link| (name(link), inner(ExchangeKind::Topic)));
    let mut bindings: Vec<_> = (1..2000).map(|link| Binding::exchange(name(link - 1), name(link), "a.*")).collect();
    bindings.extend([Binding::exchange("amq.fanout", name(0), ""), Binding::queue(name(1999), "q", "*.b")]);
    let made = BTreeSet::from_iter(from_bindings(&topology(exchanges, &bindings), 1, Purpose::Engine));
    assert_eq!(made, [Publish::new("amq.fanout", "a.b")].into());
}

#[test]
fn a_message_for_an_exchange_binding_goes_on_to_a_queue() {
    let name = |link: usize| format!("link{link}");
    let exchanges = (0..2000).map(|link| (name(link), ExchangeKind::Topic.into()));
    let mut bindings: Vec<_> = (1..2000).map(|link| Binding::exchange(name(link - 1), name(link), "#")).collect();
    bindings.push(Binding::queue(name(1999), "q", "far"));
    let made = BTreeSet::from_iter(from_bindings(&topology(exchanges, &bindings), 1, Purpose::Engine));
    assert!(made.contains(&Publish::new("link0", "far")) && made.len() < 10, "{}", made.len());
}

#[test]
fn queues_without_bindings_get_messages_by_name() {
    let unbound = topology([("idle", ExchangeKind::Topic.into())], &[]);
    assert_eq!(from_bindings(&unbound, 1, Purpose::Engine), [Publish::new("", "q")]);
}
