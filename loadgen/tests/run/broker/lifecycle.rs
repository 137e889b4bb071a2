//! Rejects, retries, expiry and backlogs go on RabbitMQ as they do on the engine.

use rand::prelude::*;
use serde_json::{Value, json};

use super::{Node, assert_faultless};
use crate::lifecycle::{follow_every_fate, play_recorded_cases};
use crate::{Shop, assert_close, counts, number};

/// Where a queue may drop copies, a run waits for half of this before it takes the missing ones for dropped.
const IMPATIENT: &str = "--broker-timeout 3s";

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn the_copy_gives_what_the_original_did() {
    let node = Node::take();
    play_recorded_cases(&format!("run --uri {} {IMPATIENT}", node.uri));
    node.assert_clean();
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn every_fate_is_followed() {
    let node = Node::take();
    follow_every_fate(&format!("run --uri {} {IMPATIENT}", node.uri));
}

/// Definitions and a scenario that come to rest, and whose outcome does not depend on timing: only queues that nobody
/// reads expire or overflow, and what overflows goes no further than the last queue.
fn random_case(seed: u64) -> (Value, String) {
    let mut rng = SmallRng::seed_from_u64(seed);
    let (exchanges, keys) = (["x", "y", "z"], ["a", "b", "a.b", "q0", "q1", "q2"]);
    let (mut queues, mut bindings) = (vec![json!({"name": "spill"})], Vec::new());
    let mut scenario =
        "topology = 'shop.json'\nmessages = 'seen.jsonl'\n[[queue]]\nname = 'spill'\nconsumers = 0\n".to_owned();
    for name in (0..6).map(|queue| format!("q{queue}")) {
        let mut arguments = json!({});
        if let Some(exchange) =
            [Some("x"), Some("y"), Some("z"), Some(""), Some("absent"), None].choose(&mut rng).unwrap()
        {
            arguments["x-dead-letter-exchange"] = json!(exchange);
            if rng.random() {
                arguments["x-dead-letter-routing-key"] = json!(keys.choose(&mut rng));
            }
        }
        let behaviour = match rng.random_range(0..7) {
            0 => "consumers = 3",
            1 | 2 => "consumers = 2\nreject = 0.6\nreject_times = 1",
            3 => {
                arguments["x-queue-type"] = json!("quorum");
                arguments["x-delivery-limit"] = json!(rng.random_range(0..3));
                "reject = 0.6\nrequeue = true"
            }
            4 | 5 => {
                arguments["x-message-ttl"] = json!(rng.random_range(0..3) * 20);
                "consumers = 0"
            }
            _ => {
                let overflow = ["drop-head", "reject-publish", "reject-publish-dlx"].choose(&mut rng);
                arguments = crate::dead_letters_to("spill", json!({"x-max-length": 2, "x-overflow": overflow}));
                "consumers = 0"
            }
        };
        scenario += &format!("[[queue]]\nname = '{name}'\n{behaviour}\n");
        queues.push(json!({"name": name, "arguments": arguments}));
        for _ in 0..rng.random_range(0..3) {
            let (source, key) = (exchanges.choose(&mut rng), ["a", "b", "a.*", "#"].choose(&mut rng));
            bindings
                .push(json!({"source": source, "destination": name, "destination_type": "queue", "routing_key": key}));
        }
    }
    let exchanges = [
        json!({"name": "x", "type": "topic"}),
        json!({"name": "y", "type": "direct", "arguments": {"alternate-exchange": "z"}}),
        json!({"name": "z", "type": "topic"}),
    ];
    (json!({"exchanges": exchanges, "queues": queues, "bindings": bindings}), scenario)
}

/// `LEVERET_SEEDS` asks for more cases.
#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn random_cases_end_as_they_do_on_the_engine() {
    let (node, shop) = (Node::take(), Shop::new());
    let routes = [("x", "a"), ("x", "a.b"), ("y", "b"), ("y", "a.b"), ("z", "a"), ("", "q0"), ("", "q1"), ("", "q3")];
    shop.write_messages(
        routes.map(|(exchange, key)| json!({"exchange": exchange, "routing_key": key, "headers": {"BCC": ["b"]}})),
    );
    let mut dead_letters = 0.0;
    for seed in 0..std::env::var("LEVERET_SEEDS").map_or(16, |seeds| seeds.parse().unwrap()) {
        let (definitions, scenario) = random_case(seed);
        shop.write("shop.json", &definitions.to_string());
        shop.write("case.toml", &scenario);
        let engine = shop.json("simulate case.toml -C 8 -r 100", 0);
        let broker = shop.json(&format!("run case.toml -C 8 -r 100 --uri {} {IMPATIENT}", node.uri), 0);
        assert_faultless(&broker);
        for (name, queue) in engine["per_queue"].as_object().unwrap() {
            let fields = ["received", "processed", "depth"];
            let case = format!("{name} with seed {seed}: {definitions}\n{scenario}");
            assert_eq!(counts(queue, fields), counts(&broker["per_queue"][name], fields), "{case}");
        }
        dead_letters += number(&engine["dead_lettered"]);
    }
    assert!(dead_letters > 0.0);
    node.assert_clean();
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn a_peak_with_eight_consumers_and_retries_goes_as_simulated() {
    let (node, shop) = (Node::take(), Shop::copy_of("scenarios"));
    let load = "peak.toml --phase 100:2s --phase 500:6s --phase 100:24s";
    let simulated = shop.json(&format!("simulate {load}"), 0)["per_queue"]["billing"].take();
    let measured = shop.json(&format!("run {load} --uri {}", node.uri), 0)["per_queue"]["billing"].take();
    for figure in ["peak_depth", "drain_seconds", "longest_wait_seconds"] {
        assert_close(&simulated[figure], number(&measured[figure]), 5.0);
    }
    let exact = ["received", "dead_lettered", "consumers_needed"];
    assert_eq!(counts(&simulated, exact), counts(&measured, exact));
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn a_slow_consumer_holds_one_message_and_leaves_the_rest_to_the_queues_limit() {
    let (node, shop) = (Node::take(), Shop::with_queues(&[("work", json!({"x-max-length": 10}))]));
    let slow = "--consumer-count work=2 --consumer-delay work=1h --drain 0s";
    let result = shop.json(&format!("run SHOP -C 100 -r 500 {slow} --uri {} {IMPATIENT}", node.uri), 0);
    assert_eq!(counts(&result["per_queue"]["work"], ["received", "depth", "dropped"]), [2, 10, 88]);
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn queues_that_nobody_reads_outlast_their_expiry() {
    let node = Node::take();
    for kind in ["classic", "quorum"] {
        let shop = Shop::with_queues(&[("work", json!({"x-queue-type": kind}))]);
        let words = format!("run SHOP -r 10 -z 12s --consumer-count work=0 --expire-after 1s --uri {}", node.uri);
        assert_eq!(counts(&shop.json(&words, 0), ["parked", "lost"]), [120, 0]);
    }
}
