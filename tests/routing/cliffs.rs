//! Inputs that are far from the usual. `benches/peers` times them; here they must be right.

use leveret::{Binding, ExchangeKind, Headers, QueueId, Router, Scratch, TopologyError};
use rand::prelude::*;

use crate::shared::model::{topic_matches, words};

fn sorted(queues: &[QueueId]) -> Vec<QueueId> {
    let mut queues = queues.to_vec();
    queues.sort();
    queues
}

#[test]
fn a_binding_may_test_as_many_headers_as_a_message_may_have() -> Result<(), TopologyError> {
    let with =
        |odd_one: i32| Headers::from_iter((0..1024).map(|n| (format!("h{n}"), if n == odd_one { -1 } else { n })));
    let router = Router::new();
    let (queue, mut reader) = (router.declare_queue("q")?, router.reader());
    router.add_binding(&Binding::queue("amq.match", "q", "").arguments(with(-1)))?;
    assert_eq!(reader.route("amq.match", "", &with(-1)).unwrap(), [queue]);
    for odd_one in [0, 31, 32, 500, 1023] {
        assert_eq!(reader.route("amq.match", "", &with(odd_one)).unwrap(), []);
    }
    Ok(())
}

/// More rules than the shared bitsets take, so that the last go under anchors and overflow there.
#[test]
fn a_grid_of_header_bindings_gives_each_message_its_cell() -> Result<(), TopologyError> {
    const SIDE: i32 = 21;
    let cell = |n: i32| Headers::from([("x", n % SIDE), ("y", n / SIDE % SIDE), ("z", n / SIDE / SIDE)]);
    let binding = |n: i32| Binding::queue("amq.match", format!("q{}", n % 97), "").arguments(cell(n));
    let (router, cells) = (Router::new(), 0..SIDE.pow(3));
    let queues = (0..97).map(|n| router.declare_queue(&format!("q{n}"))).collect::<Result<Vec<_>, _>>()?;
    router.edit(|edit| cells.clone().try_for_each(|n| edit.add_binding(&binding(n))))?;
    router.edit(|edit| cells.clone().step_by(3).try_for_each(|n| edit.remove_binding(&binding(n))))?;
    let mut reader = router.reader();
    for n in cells.step_by(5) {
        let expected = Vec::from_iter((n % 3 != 0).then(|| queues[n as usize % 97]));
        assert_eq!(reader.route("amq.match", "", &cell(n)).unwrap(), expected, "cell {n}");
    }
    Ok(())
}

#[test]
fn keys_of_1500_words_meet_long_patterns() -> Result<(), TopologyError> {
    let (router, mut rng) = (Router::new(), SmallRng::seed_from_u64(0));
    let mut patterns = vec!["#.a.".repeat(700) + "b", format!("#.{}b.#", "a.".repeat(750)), "#.*.a.".repeat(400) + "#"];
    patterns.extend((0..20).map(|n| {
        let word = |_| *["a", "a", "b", "*", "#"].choose(&mut rng).unwrap();
        format!("#.{}.#", Vec::from_iter((0..=n * n).map(word)).join("."))
    }));
    let mut bound = Vec::new();
    for (number, pattern) in patterns.iter().enumerate() {
        bound.push((router.declare_queue(&number.to_string())?, words(pattern)));
        router.bind("amq.topic", &number.to_string(), pattern)?;
    }
    let random = Vec::from_iter((0..1500).map(|_| if rng.random() { "a" } else { "b" })).join(".");
    for key in ["a.".repeat(1499) + "a", "a.".repeat(1499) + "b", random, ".".repeat(4096)] {
        let matched = bound.iter().filter(|(_, pattern)| topic_matches(pattern, &words(&key)));
        let expected = Vec::from_iter(matched.map(|&(queue, _)| queue));
        assert_eq!(sorted(router.reader().route("amq.topic", &key, &[]).unwrap()), expected);
    }
    Ok(())
}

#[test]
fn a_consistent_hash_depends_only_on_who_is_bound_and_in_what_order() -> Result<(), TopologyError> {
    let (churned, fresh) = (Router::new(), Router::new());
    let names = Vec::from_iter((0..3000).map(|number| format!("q{number}")));
    let weight = |number: usize| (1 + number % 4).to_string();
    for (router, step) in [(&churned, 1), (&fresh, 7)] {
        router.declare_exchange("hash", ExchangeKind::ConsistentHash)?;
        names.iter().try_for_each(|name| router.declare_queue(name).map(drop))?;
        names
            .iter()
            .enumerate()
            .step_by(step)
            .try_for_each(|(number, name)| router.bind("hash", name, &weight(number)))?;
    }
    let mut leavers = names.iter().enumerate().filter(|(number, _)| number % 7 != 0);
    leavers.try_for_each(|(number, name)| churned.unbind("hash", name, &weight(number)))?;
    let (mut churned, mut fresh) = (churned.reader(), fresh.reader());
    for key in &names {
        assert_eq!(churned.route("hash", key, &[]), fresh.route("hash", key, &[]));
    }
    Ok(())
}

#[test]
fn a_fanout_of_any_width_is_lent_and_not_copied() -> Result<(), TopologyError> {
    for width in [2, 100, 2000] {
        let router = Router::new();
        let bind =
            |name: String| router.declare_queue(&name).and_then(|id| router.bind("amq.fanout", &name, "").map(|()| id));
        let queues = (0..width).map(|number| bind(number.to_string())).collect::<Result<Vec<_>, _>>()?;
        let (mut reader, mut scratch) = (router.reader(), Scratch::new());
        let lent = reader.route("amq.fanout", "a", &[]).unwrap();
        // The answer of a snapshot must outlive it.
        let held = router.snapshot().route("amq.fanout", "b", &[], &mut scratch).unwrap();
        router.delete_queue("0")?;
        assert!(std::ptr::eq(lent, held), "{width}");
        assert_eq!(sorted(held), queues);
    }
    Ok(())
}
