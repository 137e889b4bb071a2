//! Every case under `tests/data`.

use std::fs;
use std::path::{Path, PathBuf};

use leveret::Headers;
use leveret::definitions::{Definitions, WarningRule};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::shared::{model, paths::Paths};
use crate::{Answer, load, route};

#[derive(Debug, Deserialize)]
struct Publish {
    vhost: Option<String>,
    exchange: String,
    routing_key: String,
    #[serde(default)]
    headers: Headers,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Queues(Vec<String>),
    Error(String),
}

impl From<Answer> for Outcome {
    fn from(answer: Answer) -> Self {
        answer.map_or_else(|code| Self::Error(code.to_owned()), Self::Queues)
    }
}

/// The folders of one corpus that hold the given file.
pub fn cases(corpus: &str, file: &str) -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(corpus);
    let mut cases: Vec<_> = fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path()).collect();
    cases.retain(|case| case.join(file).exists());
    cases.sort();
    cases
}

fn lines<T: DeserializeOwned>(path: PathBuf) -> Vec<T> {
    fs::read_to_string(path).unwrap().lines().map(|line| serde_json_lenient::from_str(line).unwrap()).collect()
}

/// Routes a case's messages by every path. Returns how many there were.
fn check(case: &Path, definitions: &Definitions) -> usize {
    let publishes: Vec<Publish> = lines(case.join("messages.jsonl"));
    let outcomes: Vec<Outcome> = lines(case.join("expected.jsonl"));
    assert_eq!(publishes.len(), outcomes.len());
    let mut pending: Vec<_> = publishes.iter().zip(outcomes).collect();

    for (vhost, topology) in &definitions.vhosts {
        let (router, mut cases) = (load(topology), Vec::new());
        let in_vhost = pending.extract_if(.., |(publish, _)| publish.vhost.as_deref().unwrap_or("/") == vhost);
        for (publish @ Publish { exchange, routing_key, headers, .. }, expected) in in_vhost {
            let single = route(&router.snapshot(), exchange, routing_key, headers);
            assert_eq!(Outcome::from(single.clone()), expected, "{case:?}: {publish:?}");
            let (exchange, key, headers) = (exchange.clone(), routing_key.clone(), headers.clone());
            cases.push((model::Publish { exchange, key, headers }, single));
        }
        Paths::new(&router).check(&format!("{case:?}"), &cases);
    }
    for (publish, expected) in pending {
        assert_eq!(expected, Outcome::Error("not_found".to_owned()), "{case:?}, unknown vhost: {publish:?}");
    }
    publishes.len()
}

fn read(case: &Path) -> Definitions {
    Definitions::read(case.join("definitions.json")).unwrap()
}

#[test]
fn routes_as_rabbitmq_did() {
    let checked: usize = cases("conformance", "expected.jsonl").iter().map(|case| check(case, &read(case))).sum();
    assert_eq!(checked, 3623);
}

#[test]
fn reads_files_as_people_write_them() {
    let cases = cases("definitions", "expected.jsonl");
    assert_eq!(cases.len(), 17);
    for case in cases {
        let definitions = read(&case);
        check(&case, &definitions);
        // These rules tell where Leveret and the broker differ. Any other means that the file is at fault.
        let differences = [WarningRule::UnsupportedType, WarningRule::DifferentHash, WarningRule::IgnoredSetting];
        let mistakes = definitions.warnings.iter().filter(|warning| !differences.contains(&warning.rule));
        assert_eq!(mistakes.count(), usize::from(case.ends_with("export-absent-queue")), "{case:?}");
    }
}

#[test]
fn refusals_name_file_place_and_cause() {
    let cases = cases("definitions", "refusal");
    assert_eq!(cases.len(), 3);
    for case in cases {
        let path = case.join("definitions.json");
        let error = Definitions::read(&path).unwrap_err().to_string();
        assert!(error.starts_with(path.to_str().unwrap()), "{error}");
        assert!(error.contains("exchanges[") || error.contains("bindings["), "{error}");
        assert!(error.contains(fs::read_to_string(case.join("refusal")).unwrap().trim()), "{error}");
    }
}

#[test]
fn exports_read_back_the_same() {
    for case in ["conformance", "definitions"].iter().flat_map(|corpus| cases(corpus, "expected.jsonl")) {
        let original = read(&case);
        let copy = Definitions::from_slice(original.to_json().as_bytes()).unwrap();
        assert_eq!(copy.vhosts, original.vhosts, "{case:?}");

        // A router knows only the policies that match something in it.
        let vhosts = original.vhosts.iter().map(|(name, topology)| (name.clone(), load(topology).topology()));
        let exported = Definitions { vhosts: vhosts.collect(), ..Definitions::default() }.to_json();
        check(&case, &Definitions::from_slice(exported.as_bytes()).unwrap());
    }
}
