//! The proof against trying every message of a small alphabet on both routers.

use leveret::definitions::Definitions;
use leveret::{Binding, ExchangeKind, ExchangeOptions, Queue, QueueOptions, Router, Topology};
use rand::prelude::*;

use super::*;
use crate::routing::search::Keys;
use crate::routing::search::tests::{EXCHANGES, all_messages, random_binding, random_options, random_topology};

fn sources(topologies: [&Topology; 2]) -> [Source; 2] {
    topologies.map(|topology| Source::from_definitions("", topology.clone().into(), 1))
}

/// One random edit, or a rewriting that may well route alike. Only the last may remove an exchange that others name.
fn edit(topology: &mut Topology, is_last: bool, rng: &mut SmallRng) {
    let place = rng.random_range(0..topology.bindings.len());
    let (binding, other) = (topology.bindings[place].clone(), random_binding(rng));
    match rng.random_range(0..9) {
        0 => topology.bindings.push(other),
        1 => topology.bindings.push(Binding { key: other.key, arguments: other.arguments, ..binding }),
        2 => topology.bindings[place] = Binding { key: other.key, arguments: other.arguments, ..binding },
        3 => topology.bindings[place].destination = other.destination,
        4 => topology.bindings[place].source = other.source,
        5 => topology.bindings[place] = topology.bindings[0].clone(),
        6 => {
            topology.bindings[place].key = binding.key.replacen('#', "*.#", 1).into();
            topology
                .bindings
                .push(Binding { key: binding.key.replacen('#', "", 1).trim_matches('.').into(), ..binding });
        }
        7 if is_last => {
            topology.exchanges.retain(|exchange| exchange.name != binding.source);
            topology.bindings.retain(|it| it.source != binding.source && it.destination.name() != &*binding.source);
        }
        _ => {
            let name = *EXCHANGES.choose(rng).unwrap();
            let exchange = topology.exchanges.iter_mut().find(|exchange| &*exchange.name == name).unwrap();
            exchange.options = random_options(rng);
        }
    }
}

fn dead_lettering(queue: &mut Queue, rng: &mut SmallRng) {
    let options = QueueOptions::default().dead_letter_exchange(EXCHANGES.choose(rng).unwrap());
    queue.options = if rng.random_bool(0.3) { options.dead_letter_key("a") } else { options };
}

#[test]
fn whatever_trying_every_message_finds_the_proof_finds() {
    let (mut rng, mut verdicts) = (SmallRng::seed_from_u64(1), [0, 0]);
    let bodies = [Keys::One, Keys::Many].map(all_messages);
    for round in 0..150 {
        let mut before = random_topology(&mut rng);
        before.queues.sort_by(|a, b| a.name.cmp(&b.name));
        before.queues.iter_mut().take(round % 3).for_each(|queue| dead_lettering(queue, &mut rng));
        let mut after = before.clone();
        (0..=round % 2).rev().for_each(|left| edit(&mut after, left == 0, &mut rng));
        let files = || [&before, &after].map(|it| Definitions::from(it.clone()).to_json()).join("\n");
        let [old, mut new] = sources([&before, &after]);
        let ignore = Ignore::default();
        let versions = Versions::load(&old, &mut new, None, &ignore).unwrap();

        let mut proof = Report::default();
        versions.prove(Sought::Any, &Budget::for_bindings(0), &mut proof).unwrap();
        assert!(proof.undecided.is_empty(), "{}", files());
        verdicts[usize::from(proof.changes.is_empty())] += 1;

        // Every listed change was confirmed by the routers, so only what is not listed can be wrong.
        let bodies = &bodies[usize::from(proof.changes.is_empty())];
        let to = |exchange: &str| bodies.iter().map(|it| Publish { exchange: exchange.into(), ..it.clone() }).collect();
        let (messages, mut trial): ([Vec<_>; 4], _) = (EXCHANGES.map(to), Report::default());
        versions.replay(Sought::Any, &messages.concat(), &mut trial).unwrap();
        let affected = |report: &Report| -> BTreeSet<_> {
            let changes = report.changes.iter();
            changes
                .flat_map(|it| {
                    it.lost.iter().map(|q| (q.clone(), "lost")).chain(it.gained.iter().map(|q| (q.clone(), "gained")))
                })
                .collect()
        };
        assert!(affected(&trial).is_subset(&affected(&proof)), "{}", files());
        assert!(!trial.has_differences() || proof.has_differences(), "{}", files());
        let [mut proof_of_loss, mut trial_for_loss]: [Report; 2] = Default::default();
        search(Sought::Loss, &mut proof_of_loss, |sought, it| versions.prove(sought, &Budget::for_bindings(0), it))
            .unwrap();
        if !proof_of_loss.may_lose() && trial.has_differences() {
            versions.replay(Sought::Loss, &messages.concat(), &mut trial_for_loss).unwrap();
        }
        assert!(!trial_for_loss.may_lose() && proof_of_loss.undecided.is_empty(), "{}", files());
        for change in trial.dead_letters.iter().filter(|change| change.message.headers.get("BCC").is_none()) {
            assert!(proof.dead_letters.iter().any(|it| it.queue == change.queue), "{}", files());
        }
    }
    assert!(verdicts.iter().all(|&count| count > 30), "{verdicts:?}");
}

/// Each alternate is kept out by one of a few header values, and no two exchanges may have the same: the pigeonhole
/// problem, which takes any such search exponential time.
fn pigeons(holes: i64) -> Topology {
    let router = Router::new();
    router.declare_queue("q").unwrap();
    router.declare_exchange("front", ExchangeKind::Fanout).unwrap();
    router.bind("amq.fanout", "q", "").unwrap();
    for pigeon in 0..=holes {
        let name = format!("pigeon{pigeon}");
        router.declare_exchange(&name, ExchangeOptions::new(ExchangeKind::Headers).alternate("amq.fanout")).unwrap();
        router.add_binding(&Binding::exchange("front", &*name, "")).unwrap();
        for hole in 0..holes {
            let sits = Binding::exchange(&*name, "amq.direct", "").arguments([(format!("hole{hole}"), pigeon)]);
            router.add_binding(&sits).unwrap();
        }
    }
    router.topology()
}

#[test]
fn an_exchange_past_the_bound_is_named_and_others_are_still_decided() {
    for (holes, undecided) in [(3, &[][..]), (12, &["front"])] {
        let before = pigeons(holes);
        let mut after = before.clone();
        after.bindings.extend([Binding::queue("front", "q", ""), Binding::queue("amq.topic", "q", "easy")]);
        let [old, mut new] = sources([&before, &after]);
        let mut report = Report::default();
        Versions::load(&old, &mut new, None, &Ignore::default())
            .unwrap()
            .prove(Sought::Any, &Budget::new(100_000), &mut report)
            .unwrap();
        assert_eq!(Vec::from_iter(report.undecided.iter().map(|it| &*it.exchange)), undecided);
        assert_eq!(Vec::from_iter(report.changes.iter().map(|it| &*it.message.routing_key)), ["easy"]);
    }
}
