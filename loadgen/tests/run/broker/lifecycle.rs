//! Rejects, retries, expiry and backlogs go on RabbitMQ as they do on the engine.

use serde_json::{Value, json};

use super::Node;
use crate::lifecycle::{follow_every_fate, play_recorded_cases};
use crate::{Shop, assert_close, counts, number};

/// Where a queue may drop copies, a run waits for half of this before it takes the missing ones for dropped.
pub(super) const IMPATIENT: &str = "--broker-timeout 3s";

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

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn a_peak_with_eight_consumers_and_retries_goes_as_simulated() {
    let (node, shop) = (Node::take(), Shop::copy_of("scenarios"));
    // Consumers this slow keep their pace even where a round trip to the broker takes as long.
    let load = "peak.toml --phase 40:2s --phase 200:8s --phase 40:34s --consumer-delay billing=100ms";
    let simulated = shop.json(&format!("simulate {load}"), 0)["per_queue"]["billing"].take();

    // A run that says that the machine stalled it has measured something else, and is repeated.
    let run = || shop.json(&format!("run {load} --uri {}", node.uri), 0);
    let is_undisturbed = |result: &Value| !result["warnings"].to_string().contains("to a slow machine");
    let result = std::iter::repeat_with(run).take(3).find(is_undisturbed).unwrap_or_else(run);
    let measured = &result["per_queue"]["billing"];
    for figure in ["peak_depth", "drain_seconds", "longest_wait_seconds"] {
        assert_close(&simulated[figure], number(&measured[figure]), 5.0);
    }
    let exact = ["received", "dead_lettered", "consumers_needed"];
    assert_eq!(counts(&simulated, exact), counts(measured, exact));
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

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn no_argument_is_sent_that_some_version_refuses() {
    let (node, shop) = (Node::take(), Shop::copy_of("tests/data/simulate"));
    for (file, setting) in
        [("313-master-locator", "queue-master-locator"), ("43-consumer-timeout-policy", "consumer-timeout")]
    {
        let result = shop.json(&format!("run {file}.json -C 10 --uri {}", node.uri), 0);
        assert_eq!(result["processed"], 10);
        assert!(result["warnings"].to_string().contains(&format!("classic queues had no {setting}")), "{result}");
    }
}

/// The first message goes straight to the consumer. The urgent one escapes its TTL only by overtaking the
/// second, and the last one expires.
#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn a_priority_and_an_expiration_are_sent() {
    let (node, shop) = (Node::take(), Shop::with_queues(&[("work", json!({"x-max-priority": 5}))]));
    let message =
        |priority, ttl| json!({"exchange": "", "routing_key": "work", "priority": priority, "expiration": ttl});
    shop.write_messages([message(0, 60_000), message(0, 60_000), message(5, 3000), message(0, 3000)]);
    for command in ["simulate".to_owned(), format!("run --uri {} {IMPATIENT}", node.uri)] {
        let result = shop.json(&format!("{command} SHOP -C 4 -r 10 --consumer-delay work=2s"), 0);
        assert_eq!(counts(&result, ["processed", "dropped"]), [3, 1], "{result}");
    }
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn a_nack_meets_the_delivery_limit_as_simulated() {
    let (node, shop) =
        (Node::take(), Shop::with_queues(&[("work", json!({"x-queue-type": "quorum", "x-delivery-limit": 2}))]));
    let version = node.ctl(&["version"]);
    let load =
        format!("SHOP -C 5 --reject work=100% --reject-times work=5 --requeue work --nack work --rabbitmq {version}");
    let [simulated, measured] = [format!("simulate {load}"), format!("run {load} --uri {} {IMPATIENT}", node.uri)]
        .map(|words| counts(&shop.json(&words, 0), ["delivered", "processed", "dropped"]));
    assert_eq!(simulated, measured);
}
