//! `check` on small random topologies: against following every message, and against itself under other names.

use std::collections::BTreeSet;
use std::sync::Arc;

use leveret::definitions::Definitions;
use leveret::{DeathReason, QueueId, Scratch, Snapshot};
use leveret_loadgen::analysis::check::{self, Finding};
use leveret_loadgen::routing::follow::{Letter, Onward};
use leveret_loadgen::routing::{Publish, vhost};
use rand::prelude::*;
use serde_json::json;

use crate::{Sketch, sketch};

const SEEDS: u64 = 400;
const SIBLINGS: &str = "retry-reaches-siblings";

/// Four exchanges, and then five queues. Each is one word that no binding has, since a name can be a key.
type Names = [&'static str; 9];
const PLAIN: Names = ["ash", "beech", "cedar", "elm", "fir", "larch", "oak", "pine", "yew"];
const SUGGESTIVE: Names = ["dlx", "retry", "delay", "later", "dlq", "wait", "parking", "error", "backoff"];

fn topology(seed: u64, names: &Names) -> Sketch {
    let (rng, (exchanges, queues)) = (&mut SmallRng::seed_from_u64(seed), names.split_at(4));
    let pick = |rng: &mut SmallRng, from: &[&'static str]| *from.choose(rng).unwrap();
    let mut topology = sketch();
    for &name in exchanges {
        let kind = pick(rng, &["topic", "topic", "topic", "direct", "fanout", "headers"]);
        let mut exchange = json!({"name": name, "type": kind, "internal": rng.random_bool(0.2)});
        if rng.random_bool(0.2) {
            exchange["arguments"] = json!({"alternate-exchange": pick(rng, exchanges)});
        }
        topology = topology.exchange_with(exchange);
        for _ in 0..rng.random_range(1..=3) {
            let condition = match kind {
                "topic" => json!(pick(rng, &["a", "b", "#", "#", "*", "a.*", "*.b", "a.#", "#.b", "b.a"])),
                "direct" => json!(pick(rng, &["a", "b", "a.b"])),
                "headers" => json!({pick(rng, &["g", "h"]): rng.random_range(1..=2)}),
                _ => json!(""),
            };
            topology = match rng.random_bool(0.2) {
                true => topology.link(name, pick(rng, exchanges), condition),
                false => topology.bind(name, pick(rng, queues), condition),
            };
        }
    }
    for (place, &name) in queues.iter().enumerate() {
        let (mut arguments, waits) = (json!({}), place >= 3);
        if waits {
            arguments["x-message-ttl"] = json!(rng.random_range(1..=2) * 1000);
        }
        if rng.random_bool(0.25) {
            arguments["x-dead-letter-exchange"] = json!("");
            arguments["x-dead-letter-routing-key"] = json!(pick(rng, if waits { queues } else { &queues[3..] }));
        } else if waits || rng.random_bool(0.6) {
            arguments["x-dead-letter-exchange"] = json!(pick(rng, exchanges));
            if rng.random_bool(0.25) {
                arguments["x-dead-letter-routing-key"] = json!(pick(rng, &["a", "b", "a.b"]));
            }
        }
        topology = topology.queue(name, arguments);
    }
    topology
}

struct Checked {
    snapshot: Arc<Snapshot>,
    findings: Vec<Finding>,
}

impl Checked {
    fn of(sketch: &Sketch) -> Self {
        let definitions = Definitions::from_slice(sketch.json().to_string().as_bytes()).unwrap();
        let topology = &definitions.vhosts["/"];
        let snapshot = vhost::load(topology).unwrap();
        Self { findings: check::inspect_with(topology, &snapshot, &[]).unwrap(), snapshot }
    }

    fn has(&self, rule: &str) -> bool {
        self.findings.iter().any(|finding| finding.rule == rule)
    }

    fn route(&self, message: &Publish) -> Vec<QueueId> {
        let Publish { exchange, routing_key, headers, .. } = message;
        self.snapshot.route(&**exchange, routing_key, headers, &mut Scratch::new()).unwrap_or_default().to_vec()
    }

    fn die(&self, letter: &Letter, queue: QueueId, reason: DeathReason) -> Option<Onward> {
        letter.die(&self.snapshot, queue, reason, &mut Scratch::new()).ok().map(Onward::from)
    }

    fn waits(&self, queue: QueueId) -> bool {
        self.snapshot.queue_settings(queue).unwrap().message_ttl.is_some()
    }

    /// Whether `letter`, dying in the last queue of `path`, gets back to the first and with it to another of `holders`.
    fn spreads(&self, letter: &Letter, path: &[QueueId], holders: &[QueueId]) -> bool {
        let reason = if path.len() == 1 { DeathReason::Rejected } else { DeathReason::Expired };
        let Some(Onward { letter, queues, .. }) = self.die(letter, path[path.len() - 1], reason) else { return false };
        let mut others = queues.iter().filter(|queue| !path.contains(queue));
        match queues.contains(&path[0]) {
            true => others.any(|queue| holders.contains(queue)),
            false => others.any(|&next| self.waits(next) && self.spreads(&letter, &[path, &[next]].concat(), holders)),
        }
    }

    /// Takes the example of `finding` through its deaths, each of which must lead to the next.
    #[track_caller]
    fn replay(&self, finding: &Finding) -> Option<Onward> {
        let example = finding.example.as_ref().unwrap();
        let published = Onward { letter: Letter::published(example), queues: self.route(example), cut: Vec::new() };
        finding.deaths.iter().try_fold(published, |at, death| {
            let queue = self.snapshot.queue_id(&death.queue).unwrap();
            assert!(at.queues.contains(&queue), "{finding:#?}");
            self.die(&at.letter, queue, death.reason)
        })
    }
}

/// Enough to tell all the bindings of [`topology`] apart.
fn all_messages() -> Vec<Publish> {
    let keys = ["", "a", "b", "z", "a.a", "a.b", "a.z", "b.a", "b.b", "z.b", "z.z", "a.z.b", "a.z.z", "z.z.b"];
    let values = || [0, 1, 2].into_iter();
    let headers = values().flat_map(|g| values().map(move |h| [("g", g), ("h", h)]));
    let publishes = |headers: [(&'static str, i64); 2]| {
        PLAIN[..4].iter().flat_map(move |&exchange| keys.map(|key| Publish::new(exchange, key).headers(headers)))
    };
    headers.flat_map(publishes).collect()
}

#[test]
fn every_retry_that_copies_a_message_to_a_sibling_is_found() {
    let (messages, mut faulty, mut missed) = (all_messages(), 0, Vec::new());
    for seed in 0..SEEDS {
        let sketch = topology(seed, &PLAIN);
        let checked = Checked::of(&sketch);
        let spreading = messages.iter().find(|message| {
            let (holders, letter) = (checked.route(message), Letter::published(message));
            holders.iter().any(|&queue| !checked.waits(queue) && checked.spreads(&letter, &[queue], &holders))
        });
        faulty += u64::from(spreading.is_some());
        if let Some(message) = spreading.filter(|_| !checked.has(SIBLINGS)) {
            missed.push(format!("seed {seed}: {message:?} in {}", sketch.json()));
        }
    }
    assert!(missed.is_empty(), "{}", missed.join("\n"));
    assert!((SEEDS / 20..SEEDS / 2).contains(&faulty), "{faulty}");
}

#[test]
fn every_example_ends_as_its_finding_says() {
    let mut seen = BTreeSet::new();
    for seed in 0..SEEDS {
        let checked = Checked::of(&topology(seed, &PLAIN));
        for finding in checked.findings.iter().filter(|finding| !finding.deaths.is_empty()) {
            let is_sibling = |&queue: &QueueId| {
                let name = &checked.snapshot.queue(queue).unwrap().name;
                finding.queues.contains(name) && finding.deaths.iter().all(|death| death.queue != *name)
            };
            let holds = match (finding.rule, checked.replay(finding)) {
                (SIBLINGS, Some(end)) => end.queues.iter().any(is_sibling),
                ("dead-letter-cycle", Some(end)) => !end.cut.is_empty(),
                ("unroutable-dead-letters" | "dead-end", Some(end)) => end.queues.is_empty() && end.cut.is_empty(),
                ("wrong-dead-letter-queue", Some(end)) => !end.queues.is_empty(),
                _ => false,
            };
            assert!(holds, "seed {seed}: {finding:#?}");
            seen.insert(finding.rule);
        }
    }
    assert!(seen.len() >= 4, "{seen:?}");
}

#[test]
fn findings_do_not_depend_on_names_or_on_the_order_of_queues() {
    let labels = |seed, names: &Names| {
        let findings = Checked::of(&topology(seed, names)).findings;
        let of_dead_letters = findings.iter().filter(|finding| !finding.deaths.is_empty());
        BTreeSet::from_iter(of_dead_letters.map(|finding| (finding.rule, finding.severity)))
    };
    let mut changed = Vec::new();
    for seed in 0..SEEDS {
        let [mut shuffled, mut suggestive] = [PLAIN, SUGGESTIVE];
        let rng = &mut SmallRng::seed_from_u64(seed);
        shuffled.shuffle(rng);
        suggestive.shuffle(rng);
        let plain = labels(seed, &PLAIN);
        let other = labels(seed, &shuffled);
        if plain != other {
            changed.push(format!(
                "seed {seed}: {plain:?}, {other:?} for {shuffled:?} in {}",
                topology(seed, &PLAIN).json()
            ));
        }

        // A name may add a warning, and never takes a finding away.
        let named = labels(seed, &suggestive);
        if !plain.is_subset(&named) {
            changed.push(format!("seed {seed}: {plain:?}, {named:?} in {}", topology(seed, &suggestive).json()));
        }
    }
    assert!(changed.is_empty(), "{}", changed.join("\n"));
}
