//! Random patterns and keys get the same answers here as from Mosquitto and nats-server.
//!
//! The ignored tests ask the real servers:
//!
//!     scripts/subject-servers.sh with cargo test -p leveret --test routing -- --ignored subjects::
//!
//! With `LEVERET_RECORD=1` they also write the answers for their first seed to `tests/data/subjects`, which the other
//! tests replay.

use std::collections::BTreeSet;
use std::{env, io};

use leveret::{ExchangeKind, Headers, Router, TopologyError};
use rand::prelude::*;
use serde_json_lenient::{from_str, to_string};

use super::clients::{Client, Mqtt, Nats};
use crate::data;
use crate::shared::model::Publish;
use crate::shared::paths::Paths;
use crate::shared::twins::seeds;

/// How many patterns, and how many keys, one seed gives.
const COUNT: usize = 200;

struct Protocol {
    name: &'static str,
    kind: ExchangeKind,
    separator: &'static str,
    wildcards: [&'static str; 2],
    /// Words that try the rules. Some are forbidden, and some only look as if they were.
    odd_words: &'static [&'static str],
}

/// `$SYS` and `$share` are left out, because Mosquitto gives those two a meaning of its own.
const MQTT: Protocol = Protocol {
    name: "mqtt",
    kind: ExchangeKind::Mqtt,
    separator: "/",
    wildcards: ["+", "#"],
    odd_words: &[
        "",
        "",
        "",
        "$a",
        "$a",
        "$a",
        "$",
        "a$",
        "+",
        "#",
        "a+",
        "#a",
        "*",
        "a.b",
        "a b",
        "é",
        "\0",
        "\t",
        "\x7f",
        "\u{9f}",
        "\u{a0}",
        "\u{fdd0}",
        "\u{ffff}",
        "\u{1fffe}",
        "\u{feff}",
    ],
};

/// White space is left out, because a client has no way to send it inside a subject.
const NATS: Protocol = Protocol {
    name: "nats",
    kind: ExchangeKind::Nats,
    separator: ".",
    wildcards: ["*", ">"],
    odd_words: &["", "", "$a", "*", ">", "a*", ">a", "**", "#", "+", "a/b", "é", "\0", "\x0c", "\x7f", "\u{a0}"],
};

/// What a server said.
struct Answers {
    keys: Vec<String>,
    /// Each pattern, with the positions of the keys that it received, or `None` if the server refused the pattern.
    patterns: Vec<(String, Option<Vec<usize>>)>,
}

impl Protocol {
    /// Distinct patterns, or with no wildcards distinct keys. There are few plain words, so that many of them match.
    fn generate(&self, rng: &mut SmallRng, wildcard_share: f64) -> Vec<String> {
        let mut texts = BTreeSet::from([String::new()]);
        while texts.len() < COUNT {
            let len = rng.random_range(1..=5);
            let word = |place: usize| {
                if rng.random_bool(wildcard_share) {
                    self.wildcards[usize::from(rng.random_bool(if place == len { 0.6 } else { 0.05 }))]
                } else if rng.random_bool(if place == 1 { 0.35 } else { 0.15 }) {
                    self.odd_words.choose(rng).unwrap()
                } else {
                    ["a", "a", "a", "b", "b", "A", "a-word-of-many-bytes"].choose(rng).unwrap()
                }
            };
            texts.insert(Vec::from_iter((1..=len).map(word)).join(self.separator));
        }
        Vec::from_iter(texts)
    }

    /// Each pattern and each key has a connection of its own, because a server hangs up on a client that breaks a rule.
    fn ask<C: Client>(&self, address: &str, seed: u64) -> io::Result<Answers> {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (patterns, keys) = (self.generate(&mut rng, 0.45), self.generate(&mut rng, 0.0));
        let mut subscribers = Vec::new();
        for pattern in patterns {
            let mut client = C::connect(address)?;
            let is_accepted = client.subscribe(&pattern)?;
            subscribers.push((pattern, is_accepted.then_some(client)));
        }
        for (position, key) in keys.iter().enumerate() {
            let mut client = C::connect(address)?;
            client.publish(key, &position.to_string())?;
            // Once the server has answered or hung up, it has dealt with the message.
            client.ping()?;
        }
        let mut patterns = Vec::new();
        for (pattern, client) in subscribers {
            let payloads = client.map(|mut client| client.ping()).transpose()?;
            let positions = |payloads: Option<Vec<String>>| {
                payloads.expect("a subscriber stays connected").iter().map(|it| it.parse().unwrap()).collect()
            };
            patterns.push((pattern, payloads.map(positions)));
        }
        Ok(Answers { keys, patterns })
    }

    /// Binds all of the patterns on one exchange, and routes each key on every path.
    fn check(&self, context: &str, Answers { keys, patterns }: &Answers) {
        let router = Router::new();
        router.declare_exchange("x", self.kind.clone()).unwrap();
        let mut expected = vec![Vec::new(); keys.len()];
        for (pattern, received) in patterns {
            let queue = format!("{pattern:?}");
            router.declare_queue(&queue).unwrap();
            match (router.bind("x", &queue, pattern), received) {
                (Ok(()), Some(positions)) => positions.iter().for_each(|&key| expected[key].push(queue.clone())),
                (Err(TopologyError::BadPattern { .. }), None) => {}
                (bound, _) => panic!("{context}: binding {pattern:?} gave {bound:?}, and the server {received:?}"),
            }
        }
        let refused = patterns.iter().filter(|(_, received)| received.is_none()).count();
        let matches: usize = expected.iter().map(Vec::len).sum();
        assert!(refused >= 5 && matches >= 2 * COUNT, "{context}: only {refused} refusals and {matches} matches");

        let cases = keys.iter().zip(expected).map(|(key, mut queues)| {
            queues.sort();
            (Publish { exchange: "x".into(), key: key.clone(), headers: Headers::new() }, Ok(queues))
        });
        Paths::new(&router).check(context, &Vec::from_iter(cases));
    }

    fn compare_with_server<C: Client>(&self) {
        let variable = format!("LEVERET_TEST_{}", self.name.to_uppercase());
        let address = env::var(&variable).expect("scripts/subject-servers.sh starts the server");
        for seed in seeds(10) {
            let answers = self.ask::<C>(&address, seed).unwrap();
            if seed == 0 && env::var_os("LEVERET_RECORD").is_some() {
                self.record(&env::var(format!("{variable}_VERSION")).unwrap(), &answers);
            }
            self.check(&format!("seed {seed}"), &answers);
        }
    }

    /// The first line has the server's version and the keys, and each further line has a pattern and its answer.
    fn record(&self, version: &str, answers: &Answers) {
        let mut text = to_string(&(version, &answers.keys)).unwrap() + "\n";
        text.extend(answers.patterns.iter().map(|answer| to_string(answer).unwrap() + "\n"));
        std::fs::write(format!("{}/tests/data/subjects/{}.jsonl", env!("CARGO_MANIFEST_DIR"), self.name), text)
            .unwrap();
    }

    fn replay(&self) {
        let text = data(&format!("subjects/{}.jsonl", self.name));
        let mut lines = text.lines();
        let (version, keys): (String, _) = from_str(lines.next().unwrap()).unwrap();
        self.check(&version, &Answers { keys, patterns: lines.map(|line| from_str(line).unwrap()).collect() });
    }
}

#[test]
fn mqtt_answers_as_mosquitto_did() {
    MQTT.replay();
}

#[test]
fn nats_answers_as_nats_server_did() {
    NATS.replay();
}

#[test]
#[ignore = "needs Mosquitto"]
fn mqtt_answers_as_mosquitto_does() {
    MQTT.compare_with_server::<Mqtt>();
}

#[test]
#[ignore = "needs nats-server"]
fn nats_answers_as_nats_server_does() {
    NATS.compare_with_server::<Nats>();
}
