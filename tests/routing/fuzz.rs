//! Damaged files and arbitrary patterns. `LEVERET_FUZZ_ROUNDS=n` runs n of each.

use std::fs;

use leveret::definitions::{Definitions, import};
use leveret::{ExchangeKind, Router};
use rand::prelude::*;

use crate::corpus::cases;
use crate::mutate::{mutate, rounds};
use crate::shared::model::{topic_matches, words};
use crate::{load, route};

#[test]
fn a_damaged_file_is_refused_or_loads_and_exports() {
    let mut samples: Vec<_> = (["definitions", "conformance"].iter())
        .flat_map(|corpus| cases(corpus, "definitions.json"))
        .map(|case| fs::read(case.join("definitions.json")).unwrap())
        .collect();
    for folder in ["check", "load", "orders"] {
        let files = fs::read_dir(format!("{}/tests/data/mistakes/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let mut paths = Vec::from_iter(files.map(|file| file.unwrap().path()));
        paths.sort();
        samples.extend(paths.into_iter().map(|path| fs::read(path).unwrap()));
    }
    samples.retain(|sample| sample.len() < 6_000);
    let mut accepted = 0;
    for seed in 0..rounds(3_000) {
        let bytes = mutate(&samples, seed);
        let verdict = import::judge(&bytes, None);
        let Ok(definitions) = Definitions::from_slice(&bytes) else { continue };
        assert!(verdict.is_ok(), "seed {seed}: {verdict:?}");
        accepted += 1;
        let copy = Definitions::from_slice(definitions.to_json().as_bytes());
        assert_eq!(
            copy.unwrap_or_else(|error| panic!("seed {seed}: {error}")).vhosts,
            definitions.vhosts,
            "seed {seed}"
        );
        for topology in definitions.vhosts.values() {
            let snapshot = load(topology).snapshot();
            for binding in &topology.bindings {
                let routed = route(&snapshot, &binding.source, &binding.key, &binding.arguments);
                assert_ne!(routed, Err("not_found"), "seed {seed}");
            }
        }
    }
    assert!(accepted > 0);
}

#[test]
fn any_pattern_matches_any_bytes_as_the_model_does() {
    const PIECES: [&[u8]; 12] =
        [b".", b".", b".", b"*", b"#", b".#.", b".*.", b"a", b"a", b"\0", b"\xc3\xa9", b"aaaaaaaaaaaaaaa"];
    let router = Router::new();
    let exchange = router.declare_exchange("x", ExchangeKind::Topic).unwrap();
    router.declare_queue("q").unwrap();
    let mut reader = router.reader();
    for seed in 0..rounds(3_000) {
        let mut rng = SmallRng::seed_from_u64(seed);
        let noise = |rng: &mut SmallRng| -> Vec<u8> {
            let most = *[3, 8, 100].choose(rng).unwrap();
            (0..rng.random_range(0..most)).flat_map(|_| PIECES.choose(rng).unwrap().to_vec()).collect()
        };
        let pattern = String::from_utf8(noise(&mut rng)).unwrap();
        router.bind("x", "q", &pattern).unwrap();
        // A published key need not be UTF-8.
        let mut damaged = pattern.clone().into_bytes();
        damaged.insert(rng.random_range(0..=damaged.len()), rng.random());
        for key in [noise(&mut rng), damaged, pattern.replace('#', "a.b").replace('*', "").into_bytes()] {
            let expected = topic_matches(&words(&pattern), &words(&String::from_utf8_lossy(&key)));
            let routed = reader.route(exchange, &key, &[]).unwrap();
            assert_eq!(routed.len(), usize::from(expected), "seed {seed}: {pattern:?} on {}", key.escape_ascii());
        }
        router.unbind("x", "q", &pattern).unwrap();
    }
}
