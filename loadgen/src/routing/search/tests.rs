//! The search against trying every message of a small alphabet on the router.

use std::collections::BTreeSet;

use leveret::{Binding, ExchangeKind, ExchangeOptions, Headers, QueueId, Router, Scratch, Snapshot, Topology, Value};
use rand::prelude::*;

use super::*;
use crate::routing::publish::Publish;
use crate::routing::vhost::{self, Vhost};

pub const EXCHANGES: [&str; 4] = ["e0", "e1", "e2", "e3"];
pub const QUEUES: [&str; 3] = ["q0", "q1", "q2"];

/// Every sequence of up to `most` of the `words`, joined by dots.
pub fn sequences(words: &[&str], most: usize) -> Vec<String> {
    let (mut all, mut longest) = (vec![String::new()], words.iter().map(|&word| word.to_owned()).collect::<Vec<_>>());
    for _ in 0..most {
        all.extend(longest.iter().cloned());
        longest = longest.iter().flat_map(|start| words.iter().map(move |word| format!("{start}.{word}"))).collect();
    }
    all
}

/// Messages that tell apart all that [`random_binding`] makes, with one key or with two.
pub fn all_messages(keys: Keys) -> Vec<Publish> {
    let (long, short) = (sequences(&["a", "b", "z"], 3), sequences(&["a", "b", "z"], 2));
    let mut keyed: Vec<_> = long.iter().map(|key| (key, None)).collect();
    if keys == Keys::Many {
        let copies =
            |(place, key)| short[..place].iter().map(move |other| (key, Some(("BCC", vec![other.clone().into()]))));
        keyed.extend(short.iter().enumerate().flat_map(copies));
    }
    let values = |name| [None, Some((name, Value::Int(0))), Some((name, Value::Int(2)))];
    let mut messages = Vec::new();
    for (key, copy) in keyed {
        for (g, h) in values("x-delay").into_iter().flat_map(|g| values("h").map(|h| (g.clone(), h))) {
            let copy = copy.clone().map(|(name, keys)| (name, Value::from(keys)));
            messages.push(Publish::new("", key).headers(Headers::from_iter([copy, g, h].into_iter().flatten())));
        }
    }
    messages
}

pub fn random_options(rng: &mut SmallRng) -> ExchangeOptions {
    use ExchangeKind::{Direct, Fanout, Headers, Topic};
    let mut options = ExchangeOptions::new([Direct, Fanout, Topic, Topic, Topic, Headers].choose(rng).unwrap().clone());
    options.declared_type = rng.random_bool(0.15).then(|| "x-delayed-message".into());
    let options = if rng.random_bool(0.4) { options.alternate(*EXCHANGES.choose(rng).unwrap()) } else { options };
    if rng.random_bool(0.4) { options.internal() } else { options }
}

/// It has a key and arguments, so that it suits every type of exchange.
pub fn random_binding(rng: &mut SmallRng) -> Binding {
    let words: Vec<_> = (0..rng.random_range(0..=2)).map(|_| *["a", "b", "*", "#"].choose(rng).unwrap()).collect();
    let mut arguments = vec![("x-match", Value::from(*["all", "all-with-x", "any-with-x"].choose(rng).unwrap()))];
    for (name, chance) in [("x-delay", 0.6), ("h", 0.6), ("BCC", 0.05)] {
        let value = [Value::Void, Value::Int(0), Value::Int(2)].choose(rng).unwrap().clone();
        arguments.extend(rng.random_bool(chance).then_some((name, value)));
    }
    if rng.random_bool(0.1) {
        arguments.push(("CC", [Value::Void, Value::Int(0), vec!["a".into()].into()].choose(rng).unwrap().clone()));
    }
    let source = *EXCHANGES.choose(rng).unwrap();
    let binding = match rng.random_bool(0.4) {
        true => Binding::exchange(source, *EXCHANGES.choose(rng).unwrap(), words.join(".")),
        false => Binding::queue(source, *QUEUES.choose(rng).unwrap(), words.join(".")),
    };
    binding.arguments(Headers::from_iter(arguments))
}

pub fn random_topology(rng: &mut SmallRng) -> Topology {
    let router = Router::new();
    for name in EXCHANGES {
        router.declare_exchange(name, random_options(rng)).unwrap();
    }
    for name in QUEUES {
        router.declare_queue(name).unwrap();
    }
    // The router lists bindings in an order of its own, which differs from run to run.
    Topology { bindings: (0..rng.random_range(3..14)).map(|_| random_binding(rng)).collect(), ..router.topology() }
}

fn queues(snapshot: &Snapshot, exchange: &str, message: &Publish, scratch: &mut Scratch) -> BTreeSet<QueueId> {
    snapshot.route(exchange, &message.routing_key, &message.headers, scratch).unwrap().iter().copied().collect()
}

#[test]
fn an_answer_is_right_and_none_means_that_no_message_would_do() {
    let (mut rng, mut scratch, mut answers) = (SmallRng::seed_from_u64(1), Scratch::new(), [0, 0]);
    let samples = [Keys::One, Keys::Many].map(|keys| (keys, all_messages(keys)));
    for round in 0..300 {
        let mut topology = random_topology(&mut rng);
        topology.exchanges.iter_mut().filter(|it| !it.is_predeclared()).for_each(|it| it.options.internal = false);
        let (snapshot, (keys, messages)) = (vhost::load(&topology).unwrap(), &samples[round % 2]);
        let graph = Graph::new(Vhost { topology: &topology, snapshot: &snapshot });
        let entry = |name| Entry::new(&graph, snapshot.exchange_id(name).unwrap());
        let queue = snapshot.queue_id("q0").unwrap();

        // A message gets to `q0`. Is its dead letter lost, or not?
        let (key, is_lost) = ([None, None, Some("a")][round % 3], round % 5 < 3);
        let question = Question::default().reaching(entry("e0"), Node::Queue(queue)).with_keys(*keys);
        let dead = Entry { key, ..entry("e1") };
        let question =
            if is_lost { question.avoiding(dead, Target::AnyQueue) } else { question.reaching(dead, Target::AnyQueue) };
        let mut is_sought = |message: &Publish| {
            let kept = message.headers.iter().filter(|(name, _)| !name.ends_with("CC")).cloned();
            let dead = key.map_or(message.clone(), |key| Publish::new("", key).headers(Headers::from_iter(kept)));
            queues(&snapshot, "e0", message, &mut scratch).contains(&queue)
                && queues(&snapshot, "e1", &dead, &mut scratch).is_empty() == is_lost
        };

        let answer = question.answer(&Budget::new(1_000_000)).unwrap();
        answers[usize::from(answer.is_some())] += 1;
        match answer {
            Some(example) => assert!(is_sought(&example.message), "round {round}: {example:?} in {topology:#?}"),
            None => assert_eq!(messages.iter().find(|it| is_sought(it)), None, "round {round}: {topology:#?}"),
        }
    }
    assert!(answers.iter().all(|&count| count > 50), "{answers:?}");
}

#[test]
fn a_hash_always_picks_exactly_one_destination() {
    let router = Router::new();
    let hash = router.declare_exchange("hash", ExchangeKind::ConsistentHash).unwrap();
    let [a, b] = ["a", "b"].map(|name| Node::Queue(router.declare_queue(name).unwrap()));
    ["a", "b"].into_iter().for_each(|queue| router.bind("hash", queue, "1").unwrap());
    let (topology, snapshot) = (router.topology(), router.snapshot());
    let graph = Graph::new(Vhost { topology: &topology, snapshot: &snapshot });
    let (entry, ask) = (Entry::new(&graph, hash), Question::default);

    for (question, is_possible) in [
        (ask().reaching(entry, b), true),
        (ask().avoiding(entry, a), true),
        (ask().reaching(entry, a).reaching(entry, b), false),
        (ask().avoiding(entry, Target::AnyQueue), false),
    ] {
        let answer = question.answer(&Budget::new(1000)).unwrap();
        assert_eq!(answer.map(|example| example.depends_on_picks()), is_possible.then_some(true));
    }
}

#[test]
fn an_index_gives_the_matches_that_a_scan_does() {
    let mut rng = SmallRng::seed_from_u64(2);
    let from = |source: &'static str| move |binding| Binding { source: source.into(), ..binding };
    let mut topology = random_topology(&mut rng);
    topology.bindings = (0..500).map(|_| random_binding(&mut rng)).map(from("amq.headers")).collect();
    let patterns = sequences(&["a", "b", "*", "#"], 3);
    topology.bindings.extend(patterns.iter().map(|pattern| Binding::queue("amq.topic", "q0", &**pattern)));
    let snapshot = vhost::load(&topology).unwrap();
    let graph = Graph::new(Vhost { topology: &topology, snapshot: &snapshot });

    for name in ["amq.topic", "amq.headers"] {
        let table = graph.table(snapshot.exchange_id(name).unwrap());
        for message in all_messages(Keys::Many) {
            let scanned = (0..).zip(&table.conditions).filter(|(_, condition)| condition.matches(&message, &[]));
            assert_eq!(table.matching(&message), scanned.map(|(place, _)| place).collect::<Vec<u32>>());
        }
    }
}
