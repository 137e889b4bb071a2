//! Damaged messages files and manifests. `LEVERET_FUZZ_ROUNDS=n` tries n of them.

#[path = "../../../tests/support/mutate.rs"]
mod mutate;

use std::fs;

use leveret_loadgen::input::{SourceArgs, messages};
use leveret_loadgen::routing::Publish;

use crate::{data, load};
use mutate::{mutate, rounds};

fn parse(text: &str) -> anyhow::Result<Vec<Publish>> {
    let mut publishes = Vec::new();
    messages::parse(text, |messages::Message { publish, .. }| {
        publishes.push(publish);
        Ok(())
    })?;
    Ok(publishes)
}

#[test]
fn a_damaged_messages_file_is_refused_by_line_or_reads_back_the_same() {
    let samples = ["definitions/headers-arguments", "definitions/export-4x-two-vhosts", "conformance/headers-values"]
        .map(|case| fs::read(data(case).join("messages.jsonl")).unwrap());
    let mut accepted = 0;
    for seed in 0..rounds(2_000) {
        match parse(&String::from_utf8_lossy(&mutate(&samples, seed))) {
            Ok(publishes) => {
                accepted += 1;
                assert_eq!(parse(&serde_json::to_string(&publishes).unwrap()).unwrap(), publishes, "seed {seed}");
            }
            Err(error) => assert!(error.to_string().starts_with("line "), "seed {seed}: {error:#}"),
        }
    }
    assert!(accepted > 0);
}

#[test]
fn a_damaged_manifest_loads_or_is_refused_by_its_name() {
    let samples = [fs::read(data("manifests/shop/main/shared.yaml")).unwrap()];
    let folder = tempfile::tempdir().unwrap();
    let (path, mut accepted) = (folder.path().join("damaged.yaml"), 0);
    for seed in 0..rounds(500) {
        fs::write(&path, mutate(&samples, seed)).unwrap();
        match load(&path, SourceArgs::default()) {
            Ok(_) => accepted += 1,
            Err(error) => assert!(error.contains("damaged.yaml"), "seed {seed}: {error}"),
        }
    }
    assert!(accepted > 0);
}
