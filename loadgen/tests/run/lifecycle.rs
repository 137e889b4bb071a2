//! Rejects, retries, expiry and overflow end as they did on RabbitMQ, in `simulate` and in `run`.

use serde_json::{Value, json};

use crate::{Shop, counts, dead_letters_to, number};

/// Has `command` play each recorded case, and compares every queue.
pub fn play_recorded_cases(command: &str) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/data/lifecycle");
    let cases: Vec<_> =
        std::fs::read_dir(folder).unwrap().flatten().map(|it| it.path()).filter(|it| it.is_dir()).collect();
    assert!(cases.len() >= 32);
    for case in cases {
        let shop = Shop::copy_of(&case);
        let result = shop.json(&format!("{command} scenario.toml"), 0);
        let recorded: Value = serde_json::from_str(&shop.read("expected.json")).unwrap();
        let fields = ["received", "depth"];
        for (queue, recorded) in recorded.as_object().unwrap() {
            assert_eq!(counts(&result["per_queue"][queue], fields), counts(recorded, fields), "{queue} in {case:?}");
        }
    }
}

#[test]
fn simulate_gives_what_rabbitmq_did() {
    play_recorded_cases("simulate");
}

#[test]
fn run_gives_what_rabbitmq_did() {
    play_recorded_cases("run");
}

/// Has `command` play small scenarios whose copies meet every fate. A tenth of these 200 messages is 21 of them.
pub fn follow_every_fate(command: &str) {
    let play = |queues: &[(&str, Value)], flags: &str| {
        let result = Shop::with_queues(queues).json(&format!("{command} SHOP -C 200 -r 2k {flags}"), 0);
        let figures =
            |queue: &&str| counts(&result["per_queue"][queue], ["received", "dead_lettered", "dropped", "depth"]);
        (
            queues.iter().map(|(name, _)| figures(name)).collect::<Vec<_>>(),
            counts(&result, ["processed", "parked", "queued"]),
        )
    };
    let work = ("work", dead_letters_to("next", json!({})));

    let retries = [work.clone(), ("next", dead_letters_to("work", json!({"x-message-ttl": 20})))];
    let flags = "--consumer-count work=4 --consumer-delay work=1ms --reject work=10% --reject-times work=3";
    assert_eq!(play(&retries, flags), (vec![[263, 63, 0, 0], [0, 63, 0, 0]], [200, 0, 0]));

    let parking = [work.clone(), ("next", json!({}))];
    let flags = "--reject work=0.1 --consumer-count next=0";
    assert_eq!(play(&parking, flags), (vec![[200, 21, 0, 0], [0, 0, 0, 21]], [179, 21, 0]));
    assert_eq!(play(&parking, "--reject work=0.1"), (vec![[200, 21, 0, 0], [21, 0, 0, 0]], [200, 0, 0]));

    // Its dead letters name a queue that does not exist.
    assert_eq!(play(&[work], "--reject work=0.1"), (vec![[200, 0, 21, 0]], [179, 0, 0]));

    let flags = "--reject work=0.1 --reject-times work=2 --requeue work";
    assert_eq!(play(&[("work", json!({}))], flags), (vec![[242, 0, 0, 0]], [200, 0, 0]));

    let stalled = "--consumer-delay work=stalled";
    assert_eq!(play(&[("work", json!({"x-max-length": 50}))], stalled), (vec![[0, 0, 150, 50]], [0, 0, 50]));
    assert_eq!(play(&[("work", json!({"x-max-length-bytes": 640}))], stalled), (vec![[0, 0, 190, 10]], [0, 0, 10]));
    assert_eq!(play(&[("work", json!({"x-message-ttl": 30}))], stalled), (vec![[0, 0, 200, 0]], [0, 0, 0]));
    for overflow in ["drop-head", "reject-publish-dlx"] {
        let full = ("work", dead_letters_to("next", json!({"x-max-length": 50, "x-overflow": overflow})));
        assert_eq!(play(&[full, ("next", json!({}))], stalled), (vec![[0, 150, 0, 50], [150, 0, 0, 0]], [150, 0, 50]));
    }
}

#[test]
fn every_fate_is_followed_in_a_simulation() {
    follow_every_fate("simulate");
}

#[test]
fn every_fate_is_followed_in_a_run() {
    follow_every_fate("run");
}

#[test]
fn a_loop_that_never_rests_is_reported() {
    let retries =
        [("work", dead_letters_to("wait", json!({}))), ("wait", dead_letters_to("work", json!({"x-message-ttl": 5})))];
    let to_itself = [("work", dead_letters_to("work", json!({})))];
    for (queues, flags) in [(&retries[..], ""), (&to_itself, ""), (&to_itself, "--requeue work")] {
        for command in ["simulate", "run"] {
            let result =
                Shop::with_queues(queues).json(&format!("{command} SHOP -r 100 -z 1h --reject work=1 {flags}"), 1);
            let notices = format!("{} {}", result["warnings"], result["failures"]);
            assert!(result["partial"] == true && notices.contains("a loop never rests"), "{result}");
        }
    }
}

#[test]
fn a_message_that_is_requeued_until_it_expires_is_no_loop() {
    let shop = Shop::with_queues(&[("work", json!({"x-message-ttl": 100}))]);
    for command in ["simulate", "run"] {
        assert_eq!(shop.json(&format!("{command} SHOP -C 1 --reject work=1 --requeue work"), 0)["dropped"], 1);
    }
}

#[test]
fn only_a_queue_that_plainly_delays_goes_without_a_consumer() {
    let queue = |name: &str, arguments| json!({"name": name, "arguments": arguments});
    let binding = |source: &str, to: &str| json!({"source": source, "destination": to, "destination_type": "queue"});
    let definitions = json!({
        "exchanges": [{"name": "orders", "type": "fanout"}, {"name": "retry", "type": "fanout"}],
        "queues": [
            queue("work", json!({"x-dead-letter-exchange": "retry"})),
            queue("perishable", json!({"x-message-ttl": 60_000, "x-dead-letter-exchange": "retry"})),
            queue("wait", json!({"x-message-ttl": 10, "x-dead-letter-exchange": "orders"})),
        ],
        "bindings": [binding("orders", "work"), binding("orders", "perishable"), binding("retry", "wait")],
    });
    let shop = Shop::new();
    shop.write("shop.json", &definitions.to_string());
    shop.write_messages([json!({"exchange": "orders"})]);
    for words in ["simulate SHOP", "simulate shop.json", "run shop.json"] {
        let result = shop.json(&format!("{words} -C 10"), 0);
        let consumers = ["work", "perishable", "wait"].map(|queue| number(&result["per_queue"][queue]["consumers"]));
        assert_eq!((consumers, &result["processed"]), ([1.0, 1.0, 0.0], &json!(20)), "{words}");
        assert!(result["warnings"].to_string().contains("taken for a delay queue"), "{result}");
    }
    assert_eq!(shop.json("simulate SHOP -C 10 --consumer-count wait=1", 0)["per_queue"]["wait"]["consumers"], 1);
}
