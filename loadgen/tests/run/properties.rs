//! A message's priority, expiration and delay, in `simulate` and `run`.

use serde_json::{Value, json};

use crate::{Shop, assert_close, counts, dead_letters_to, number};

const NO_FAULTS: [&str; 4] = ["lost", "duplicated", "reordered", "misrouted"];

#[test]
fn a_recorded_expiration_moves_each_message_on_after_its_own_time() {
    let shop = Shop::copy_of("tests/data/simulate");
    let simulated = shop.json("simulate expiration.json --messages expiration.log -C 100", 0);
    assert_close(&simulated["seconds"], 0.599, 0.1);
    assert_close(&simulated["per_queue"]["wait"]["longest_wait_seconds"], 0.5, 0.1);

    let run = shop.json("run expiration.json --messages expiration.log -C 100", 0);
    assert!(number(&run["seconds"]) >= 0.5, "{run}");
    for result in [simulated, run] {
        assert_eq!(result["per_queue"]["work"]["processed"], 100, "{result}");
    }
}

#[test]
fn a_message_expires_only_at_the_head_of_its_queue() {
    let shop = Shop::with_queues(&[("wait", dead_letters_to("work", json!({}))), ("work", json!({}))]);
    let message = |expiration: Value| json!({"exchange": "", "routing_key": "wait", "expiration": expiration});
    shop.write_messages([message(json!(10)), message(Value::Null), message(json!(10))]);
    let simulated = shop.json("simulate SHOP -C 3 --consumer-count wait=0", 0);
    assert_eq!(counts(&simulated, ["processed", "parked"]), [1, 2], "{simulated}");

    // A run reads the second message in order to count it, which brings the third to the head.
    let run = shop.json("run SHOP -C 3 --consumer-count wait=0 --drain 1s", 0);
    assert_eq!(counts(&run, ["processed", "parked"]), [2, 1], "{run}");
    assert!(run["assumptions"].to_string().contains("expired behind another"), "{run}");
}

#[test]
fn a_burst_that_expires_at_one_instant_is_pointed_out() {
    let queues = [("wait", dead_letters_to("work", json!({}))), ("work", json!({"x-max-length": 2}))];
    let shop = Shop::with_queues(&queues);
    let message = |expiration| json!({"exchange": "", "routing_key": "wait", "expiration": expiration});
    shop.write_messages([500, 1, 1, 1, 1].map(message));
    let result = shop.json("simulate SHOP -C 5", 0);
    assert!(result["warnings"].to_string().contains("although a consumer was free"), "{result}");
}

/// Urgent messages take all of the consumer's time for ten seconds, so the first ordinary one waits for all of that.
#[test]
fn only_strict_priorities_starve_an_ordinary_message() {
    let longest_wait = |arguments: Value, version: &str| {
        let shop = Shop::with_queues(&[("work", arguments)]);
        let message = |priority| json!({"exchange": "", "routing_key": "work", "priority": priority});
        shop.write_messages([9, 9, 9, 9, 9, 9, 9, 9, 9, 0].map(message));
        let result =
            shop.json(&format!("simulate SHOP -r 120 -z 10s --consumer-delay work=10ms --rabbitmq {version}"), 0);
        result["per_queue"]["work"]["longest_wait_seconds"].clone()
    };
    assert_close(&longest_wait(json!({"x-max-priority": 9}), "4.2"), 10.7, 2.0);
    assert_close(&longest_wait(json!({"x-queue-type": "quorum"}), "4.3"), 10.7, 2.0);
    assert_close(&longest_wait(json!({"x-queue-type": "quorum"}), "4.2"), 2.0, 10.0);
    assert_close(&longest_wait(json!({}), "4.2"), 2.0, 2.0);
}

#[test]
fn a_run_accounts_for_a_stream_with_priorities_and_says_that_order_is_not_checked() {
    let shop = Shop::with_queues(&[("work", json!({"x-max-priority": 5}))]);
    let stream = "[[stream]]\nexchange = ''\nkey = 'work'\npriority = '{0..5}'\nexpiration = 3600000";
    shop.write("load.toml", &format!("topology = 'shop.json'\ncycle = 1000\n{stream}"));
    let result = shop.json("run load.toml -C 5000 --consumer-delay work=stalled --drain 0s", 0);
    assert_eq!((counts(&result, NO_FAULTS), &result["queued"]), ([0; 4], &json!(5000)));
    assert!(result["assumptions"].to_string().contains("order is not checked"), "{result}");

    shop.write("load.toml", &format!("topology = 'shop.json'\n{}", stream.replace("{0..5}", "300")));
    let (_, error) = shop.text("run load.toml", 2);
    assert!(error.contains("from 0 to 255") && error.contains('5'), "{error}");
}

fn delayed_exchange(delays: &[u64]) -> Shop {
    let shop = Shop::new();
    let definitions = json!({
        "exchanges": [{"name": "later", "type": "x-delayed-message", "arguments": {"x-delayed-type": "fanout"}}],
        "queues": [{"name": "work"}],
        "bindings": [{"source": "later", "destination": "work", "destination_type": "queue", "routing_key": ""}],
    });
    shop.write("shop.json", &definitions.to_string());
    shop.write_messages(delays.iter().map(|delay| json!({"exchange": "later", "headers": {"x-delay": delay}})));
    shop
}

#[test]
fn a_delayed_exchange_holds_each_message_for_its_x_delay() {
    let shop = delayed_exchange(&[300, 0]);
    let simulated = shop.json("simulate SHOP -C 100", 0);
    assert_close(&simulated["seconds"], 0.398, 0.1);
    assert_eq!((&simulated["processed"], &simulated["not_modelled"]), (&json!(100), &json!([])));

    let run = shop.json("run SHOP -C 100", 0);
    assert!(run["processed"] == 100 && number(&run["seconds"]) >= 0.3, "{run}");
    assert_eq!(counts(&run, NO_FAULTS), [0; 4]);
}

#[test]
fn what_is_still_delayed_when_a_run_ends_is_not_lost() {
    let result = delayed_exchange(&[3_600_000, 0]).json("run SHOP -C 100 --drain 100ms", 0);
    assert_eq!(counts(&result, ["processed", "delayed", "lost"]), [50, 50, 0]);
}

/// A message falls due every millisecond, also while the run closes its accounts.
#[test]
fn a_run_ends_although_delayed_messages_keep_falling_due() {
    let shop = delayed_exchange(&Vec::from_iter((1..=20_000).chain([3_600_000])));
    let result = shop.json("run SHOP -C 20001 --queue-capacity 30000 --drain 100ms", 0);
    let [processed, delayed] = counts(&result, ["processed", "delayed"]);
    assert!(delayed > 1 && processed + delayed == 20_001, "{result}");
    assert_eq!(counts(&result, NO_FAULTS), [0; 4]);
}

#[test]
fn no_delayed_message_of_a_warm_up_turns_up_in_the_run() {
    let result = delayed_exchange(&[200]).json("run SHOP -C 100 -r 1000 --warmup 50ms", 0);
    assert_eq!((counts(&result, NO_FAULTS), &result["processed"]), ([0; 4], &json!(100)));
    assert!(result["warnings"].to_string().contains("no warm-up"), "{result}");
}
