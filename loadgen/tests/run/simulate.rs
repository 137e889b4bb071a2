//! `leveret simulate` against queueing arithmetic.

use serde_json::{Value, json};

use crate::{Shop, assert_close, counts, dead_letters_to, number};

/// Eight consumers that get through 200 messages a second.
const EIGHT: &str = "--consumer-count work=8 --consumer-delay work=40ms";

fn work_queue(arguments: Value, flags: &str) -> Value {
    Shop::with_queues(&[("work", arguments)]).json(&format!("simulate SHOP {flags}"), 0)["per_queue"]["work"].take()
}

#[test]
fn a_peak_backs_up_by_the_excess_and_drains_by_the_slack() {
    let queue = work_queue(json!({}), &format!("--phase 100:10s --phase 500:60s --phase 50:5m {EIGHT}"));
    assert_close(&queue["peak_depth"], (500.0 - 200.0) * 60.0, 1.0);
    assert_close(&queue["longest_wait_seconds"], 18_000.0 / 200.0, 1.0);
    assert_close(&queue["drain_seconds"], 18_000.0 / (200.0 - 50.0), 1.0);
    assert_eq!(counts(&queue, ["received", "depth", "consumers_needed"]), [46_000, 0, 20]);

    let curve = &queue["depth_over_time"];
    assert_close(&curve["depths"][(40.0 / number(&curve["step_seconds"])) as usize], 9000.0, 10.0);
}

#[test]
fn the_consumers_needed_are_the_fewest_that_keep_up() {
    let peak_with = |consumers| {
        let queue = work_queue(
            json!({}),
            &format!("-r 500 -z 20s --consumer-delay work=40ms --consumer-count work={consumers}"),
        );
        counts(&queue, ["consumers_needed", "peak_depth"])
    };
    assert!(matches!([20, 19].map(peak_with), [[20, 0], [20, 490..=510]]));
    assert_eq!(work_queue(json!({}), "-C 10")["consumers_needed"], Value::Null);
}

#[test]
fn scale_multiplies_the_rate_of_each_phase() {
    let queue = work_queue(json!({}), &format!("--phase 100:60s --phase 0:1s --phase 10:5m --scale 5 {EIGHT}"));
    assert_close(&queue["peak_depth"], (500.0 - 200.0) * 60.0, 1.0);
    assert_eq!(queue["received"], 5 * (6000 + 3000));

    let shop = Shop::new();
    shop.write("s.toml", "topology = 'shop.json'\n[load]\nrate = 400\nduration = '250ms'");
    assert_eq!(shop.json("simulate s.toml --scale 0.5", 0)["published"], 50);
    assert_eq!(shop.json("run s.toml --scale 2 -C 10", 0)["rate"], 800.0);
    for (words, cause) in [
        ("simulate SHOP --scale 5", "no rate to multiply"),
        ("simulate s.toml --scale 0", "above 0"),
        ("simulate s.toml --scale 1G", "--scale must leave"),
        ("sweep s.toml --scale 2 --values 10", "give one of them"),
    ] {
        assert!(shop.text(words, 2).1.contains(cause), "{words}");
    }
}

#[test]
fn a_delay_that_varies_costs_its_mean_and_makes_messages_wait() {
    let with_delay = |delay, rate| work_queue(json!({}), &format!("-r {rate} -z 10m --consumer-delay work={delay}"));
    assert_close(&with_delay("10ms..90ms", 40)["peak_depth"], (40.0 - 20.0) * 600.0, 2.0);
    let [fixed, varying] = ["50ms", "10ms..90ms"].map(|delay| with_delay(delay, 19));
    assert_eq!(counts(&fixed, ["consumers_needed", "peak_depth"]), [1, 0]);
    assert!(matches!(counts(&varying, ["consumers_needed", "peak_depth"]), [1, 2..=30]), "{varying}");
    assert_eq!(varying, with_delay("10ms..90ms", 19));
}

#[test]
fn an_exact_name_overrides_a_pattern_and_a_flag_overrides_the_scenario() {
    let wait = dead_letters_to("bill.eu", json!({"x-message-ttl": 1000}));
    let stream = json!({"x-queue-type": "stream"});
    let shop = Shop::with_queues(&[
        ("bill.eu", json!({})),
        ("bill.us", json!({})),
        ("mail", json!({})),
        ("bill.wait", wait),
        ("bill.log", stream),
    ]);
    let tables = "[[queue]]\nname = 'bill.eu'\nconsumers = 2\n[[queue]]\nname = 'bill.*'\nconsumers = 3";
    shop.write("s.toml", &format!("topology = 'shop.json'\n{tables}"));
    let consumers = |flags: &str| {
        let result = shop.json(&format!("simulate s.toml -C 100 {flags}"), 0);
        ["bill.eu", "bill.us", "mail", "bill.wait", "bill.log"]
            .map(|name| result["per_queue"][name]["consumers"].clone())
    };
    assert_eq!(consumers(""), [2, 3, 1, 0, 1]);
    assert_eq!(consumers("--consumer-count bill.us=5 --consumer-count *=4"), [4, 5, 4, 0, 1]);
    assert!(shop.text("simulate s.toml --consumer-delay bil.*=1ms", 2).1.contains("\"bil.*\""));
}

#[test]
fn retries_add_their_share_of_the_work() {
    let wait = dead_letters_to("work", json!({"x-message-ttl": 5000}));
    let shop = Shop::with_queues(&[("work", dead_letters_to("wait", json!({}))), ("wait", wait)]);
    let result = shop.json(&format!("simulate SHOP -r 150 -z 200s {EIGHT} --reject work=10% --reject-times work=3"), 0);
    let (work, wait) = (&result["per_queue"]["work"], &result["per_queue"]["wait"]);
    assert_close(&work["received"], 30_000.0 * 1.3, 1.0);
    assert_close(&wait["peak_depth"], 150.0 * 0.3 * 5.0, 2.0);
    assert_eq!((&work["consumers_needed"], &wait["longest_wait_seconds"]), (&json!(8), &json!(5.0)));
    assert_eq!(counts(&result, ["processed", "dropped"]), [30_000, 0]);
}

#[test]
fn a_limit_or_a_ttl_sheds_the_excess() {
    let flags = format!("-r 500 -z 60s {EIGHT}");
    for overflow in ["drop-head", "reject-publish"] {
        let queue = work_queue(json!({"x-max-length": 1000, "x-overflow": overflow}), &flags);
        assert_close(&queue["dropped"], 18_000.0 - 1000.0, 1.0);
        assert_close(&queue["longest_wait_seconds"], 1000.0 / 200.0, 1.0);
        assert_eq!(counts(&queue, ["peak_depth", "consumers_needed"]), [1000, 20]);
    }
    let queue = work_queue(json!({"x-message-ttl": 10_000}), &flags);
    assert_close(&queue["peak_depth"], 500.0 * 10.0, 1.0);
    assert_close(&queue["received"], 200.0 * 70.0, 1.0);
    assert_eq!(queue["longest_wait_seconds"], 10.0);
}

#[test]
fn a_queue_with_no_limit_passes_the_engines_usual_capacity() {
    let queue = work_queue(json!({}), "-C 70k --consumer-count work=0");
    assert_eq!((counts(&queue, ["depth", "dropped"]), &queue["drain_seconds"]), ([70_000, 0], &Value::Null));
}

#[test]
fn a_queue_that_blocks_holds_back_the_publisher() {
    let shop = Shop::with_queues(&[("work", json!({}))]);
    let scenario =
        "topology = 'shop.json'\n[load]\nrate = 1000\ncount = 1000\n[[queue]]\nname = 'work'\nmax_length = 10";
    shop.write("load.toml", scenario);
    let result = shop.json("simulate load.toml --consumer-delay work=10ms", 0);
    assert_eq!(counts(&result["per_queue"]["work"], ["received", "peak_depth"]), [1000, 10]);
    assert_close(&result["seconds"], 10.0, 1.0);
    assert!(shop.text("simulate load.toml --consumer-count work=0", 1).0.contains("blocked publishers for good"));
}

#[test]
fn the_seed_decides_the_answer() {
    let shop = Shop::with_queues(&[("work", json!({}))]);
    shop.write("load.toml", "topology = 'shop.json'\n[load]\narrival = 'poisson'\nrate = 190");
    let queues =
        |seed| shop.json(&format!("simulate load.toml {EIGHT} --reject work=1% --seed {seed}"), 0)["per_queue"].take();
    assert_eq!(queues(7), queues(7));
    assert_ne!(queues(7), queues(8));
}

#[test]
fn the_summary_leads_with_what_is_wrong() {
    let shop = Shop::with_queues(&[("work", json!({"x-max-length": 100}))]);
    let (summary, _) = shop.text(&format!("simulate SHOP -r 500 -z 10s {EIGHT} --max-dropped 1%"), 1);
    assert!(summary.starts_with("warning: 2,900 copies dropped"), "{summary}");
    for part in ["needs 20 consumers", "500/s for 10.0 s", "Depth over time", "above the limit of 50"] {
        assert!(summary.contains(part), "no {part} in {summary}");
    }
}

/// A queue with a limit is followed through the engine's counters, and one without is counted.
#[test]
fn a_limit_that_is_never_reached_changes_nothing() {
    let queues = |limit: Value| {
        let wait = dead_letters_to("work", json!({"x-message-ttl": 70}));
        let shop = Shop::with_queues(&[("work", dead_letters_to("wait", limit)), ("wait", wait)]);
        let phases = "--phase 100:2s --phase 500:3s --phase 50:30s";
        shop.json(&format!("simulate SHOP {phases} {EIGHT} --reject work=0.2 --reject-times work=2"), 0)["per_queue"]
            .take()
    };
    assert_eq!(queues(json!({})), queues(json!({"x-max-length": 1_000_000})));
}

#[test]
fn what_an_answer_takes_for_granted_is_said() {
    let shop = Shop::new();
    for (words, warning) in [
        ("shop.json", "share of the traffic is made up"),
        ("SHOP --consumer-count audit=8", "queue \"audit\" have no delay"),
        ("SHOP --consumer-delay asia=1s", "no message reaches the consumers of \"asia\""),
        ("SHOP --reject audit=2%", "what it rejects is dropped; set requeue"),
    ] {
        let (summary, _) = shop.text(&format!("simulate {words} -C 100"), 0);
        assert!(summary.contains(warning), "{summary}");
    }
    assert_eq!(shop.json("simulate SHOP -C 100 --consumer-delay audit=1ms", 0)["warnings"], json!([]));
}

#[test]
fn a_queue_of_another_vhost_is_pointed_out() {
    let shop = Shop::new();
    let queues = json!([{"vhost": "/", "name": "mail"}, {"vhost": "eu", "name": "billing"}]);
    shop.write("two.json", &json!({"vhosts": [{"name": "/"}, {"name": "eu"}], "queues": queues}).to_string());
    assert!(shop.text("simulate two.json --consumer-count billing=8", 2).1.contains("try --vhost \"eu\""));
}
