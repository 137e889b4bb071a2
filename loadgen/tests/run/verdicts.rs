//! A run that dropped copies or left a backlog never looks like one that went well.

use serde_json::{Value, json};

use crate::{Shop, counts, dead_letters_to, number};

#[test]
fn drops_lead_the_summary_and_the_report_and_fail_a_limit() {
    let shop = Shop::with_audit_arguments(json!({"x-max-length": 10}));
    let words = "run SHOP -C 400 -r 10k --consumer-delay audit=stalled";
    let (summary, _) = shop.text(&format!("{words} --html report.html"), 0);
    assert!(
        summary.starts_with("warning: 290 copies dropped") && summary.contains("10 copies still queued"),
        "{summary}"
    );
    assert!(shop.read("report.html").contains(">290 copies dropped</p>"));
    assert_eq!(shop.json(words, 0)["rate_held"], false);

    for (limit, status) in [("290", 0), ("289", 1), ("58%", 0), ("57%", 1)] {
        shop.text(&format!("{words} --max-dropped {limit}"), status);
    }
}

#[test]
fn a_backlog_that_was_only_read_at_the_end_is_not_shown_as_drained() {
    let result = Shop::new().json("run SHOP -r 1000 -z 400ms --consumer-delay audit=stalled", 0);
    let audit = &result["per_queue"]["audit"];
    assert_eq!(
        (counts(audit, ["received", "depth"]), &audit["drain_seconds"]),
        ([0, number(&result["queued"]) as u64], &Value::Null)
    );
    assert_eq!(result["timeline"].as_array().unwrap().last().unwrap()["depth"], result["queued"]);
    assert!(result["rate_held"] == false && number(&result["queued"]) > 0.0, "{result}");
}

#[test]
fn a_sweep_holds_no_rate_that_drops_sheds_or_backs_up() {
    let limited = json!({"x-max-length": 20});
    let queues = [("work", limited.clone()), ("work", dead_letters_to("spill", limited)), ("work", json!({}))];
    for queue in queues {
        let shop = Shop::with_queues(&[queue, ("spill", json!({}))]);
        let result = shop.json("sweep SHOP --values 2,2k -z 500ms --warmup 0s --consumer-delay work=2ms", 0);
        assert_eq!((&result["max_sustained_rate"], &result["at_least"]), (&json!(2.0), &json!(false)), "{result}");
    }
    let shop = Shop::with_queues(&[("work", json!({"x-max-length": 20}))]);
    assert_eq!(
        shop.json("sweep SHOP --values 2k -z 100ms --consumer-delay work=2ms", 1)["max_sustained_rate"],
        Value::Null
    );
}

#[test]
fn a_sweep_confirms_its_answer_and_admits_that_it_found_no_limit() {
    let (table, _) = Shop::new().text("sweep SHOP --values 2,4 -C 1 --warmup 0s", 0);
    assert!(table.contains("at least 4 messages/s, confirmed over"), "{table}");

    // A queue that nobody reads hides its drops until it is full.
    let shop = Shop::with_queues(&[("work", json!({"x-max-length": 3}))]);
    let result = shop.json("sweep SHOP --values 2,4 -z 400ms --warmup 0s --consumer-count work=0", 1);
    assert_eq!((&result["max_sustained_rate"], &result["points"][1]["dropped"]), (&Value::Null, &json!(4)));
}

#[test]
fn a_run_that_routed_nothing_fails_a_least_rate() {
    let shop = Shop::new();
    shop.write_messages([json!({"exchange": "orders", "routing_key": "nowhere"})]);
    for words in ["run SHOP -C 100", "sweep SHOP --values 10 -C 1 --warmup 0s"] {
        assert!(shop.text(&format!("{words} --min-rate 1"), 1).0.contains("failed: nothing was routed"));
    }
}

#[test]
fn the_summary_says_when_only_the_engine_held_publishers_back() {
    let (summary, _) = Shop::new().text("run SHOP -C 400 --consumer-delay audit=1ms --queue-capacity 50", 0);
    assert!(summary.contains("because queue \"audit\" was full; RabbitMQ would not have held them back"), "{summary}");
}

#[test]
fn phases_are_played_in_order_and_flags_override_them() {
    let shop = Shop::new();
    let phase = |rate, time| format!("[[phase]]\nrate = {rate}\nduration = '{time}'\n");
    shop.write(
        "load.toml",
        &["topology = 'shop.json'\n".into(), phase(100, "1s"), phase(0, "1s"), phase(300, "1s")].concat(),
    );
    for (flags, published) in [("", 400), ("-z 2500ms", 250), ("-C 120", 120), ("-r 10", 30), ("--phase 7:1s", 7)] {
        assert_eq!(shop.json(&format!("simulate load.toml {flags}"), 0)["published"], published, "{flags}");
    }
    let result = shop.json("run SHOP --phase 1k:100ms --phase 0:100ms --phase 3k:100ms --phase 0:1s -x 2", 0);
    assert!(result["published"] == 400 && number(&result["seconds"]) >= 1.3, "{result}");
}

#[test]
fn past_a_thousand_queues_the_named_and_the_busiest_are_listed() {
    let shop = Shop::new();
    let queues = (0..1500).map(|queue| json!({"name": format!("q{queue}")}));
    shop.write("shop.json", &json!({"queues": queues.collect::<Value>()}).to_string());
    shop.write_messages([json!({"exchange": "", "routing_key": "q1400"})]);
    let queues = shop.json("run SHOP -C 10 --consumer-count q1499=2", 0)["per_queue"].take();
    assert_eq!((queues.as_object().unwrap().len(), &queues["q1400"]["received"]), (1000, &json!(10)));
    assert_eq!(queues["q1499"]["consumers"], 2);
}
