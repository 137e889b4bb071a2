//! `leveret run`, as a user types it.

use std::fs;
use std::process::Stdio;

use serde_json::json;

use crate::{Shop, checked, counts, number};

#[test]
fn the_count_is_exact_however_the_work_is_shared() {
    for flags in [
        "",
        "-x 7 -y 2",
        "-x 3 --workers 0",
        "-x 5 --workers 3 --batch 1",
        "-x 2 --size 300 --queue-capacity 4",
        "-x 3 --rate 100k --warmup 20ms",
        "--churn 5k --rate 50k",
    ] {
        let result = Shop::new().json(&format!("run SHOP --count 4001 {flags}"), 0);
        let found = counts(&result, ["published", "unroutable", "expected", "delivered", "bindings", "bindings_hit"]);
        assert_eq!(found, [4001, 1000, 5002, 5002, 3, 2], "{flags}");
        assert_eq!(result["partial"], false);
    }
    assert_eq!(counts(&Shop::new().json("run SHOP -C 2 -x 9", 0), ["published", "delivered"]), [2, 3]);
}

#[test]
fn rate_times_seconds_is_the_count() {
    let result = Shop::new().json("run SHOP --rate 1000 --duration 2s -x 3", 0);
    assert_eq!(result["published"], 2000);
    assert!((1.99..2.6).contains(&number(&result["seconds"])), "{result}");
    assert_eq!(result["latency_ns"]["samples"], result["delivered"]);

    let timeline = result["timeline"].as_array().unwrap();
    let starts = [0.0].into_iter().chain(timeline.iter().map(|interval| number(&interval["seconds"])));
    let published = timeline
        .iter()
        .zip(starts)
        .map(|(it, start)| number(&it["messages_per_second"]) * (number(&it["seconds"]) - start));
    assert_eq!(published.sum::<f64>().round(), 2000.0);
}

#[test]
fn the_result_records_how_to_repeat_it() {
    let traffic = |seed| {
        let result = Shop::new().json(&format!("run topic-events-100 -C 500 --seed {seed}"), 0);
        assert_eq!((&result["format_version"], &result["seed"]), (&json!(1), &json!(seed)));
        assert_eq!(result["command"][2], "topic-events-100");
        assert!(number(&result["machine"]["cores"]) >= 1.0);
        (result["expected"].clone(), result["unroutable_keys"].clone())
    };
    assert_eq!(traffic(7), traffic(7));
    assert_ne!(traffic(7), traffic(8));
}

#[test]
fn the_result_says_when_and_on_whose_machine_it_was_measured() {
    let shop = Shop::new();
    let result = shop.json("run SHOP -C 4", 0);
    let date = humantime::parse_rfc3339(result["date"].as_str().unwrap()).unwrap();
    assert!(date.elapsed().unwrap().as_secs() < 3600 && result["broker_version"].is_null(), "{result}");
    for words in ["run SHOP -C 4", "sweep SHOP -C 4 --values 1k", "bench SHOP --passes 1 --pass-time 1us"] {
        for shown in [shop.text(words, 0).0, shop.page(words, 0)] {
            assert!(shown.contains(" UTC, on the machine that ran Leveret: "), "{shown}");
        }
    }
}

#[test]
fn uncorrected_latency_leaves_out_the_time_that_a_publisher_ran_late() {
    // Every message is due within 1 ms. The last is sent after about 2 s, when the queue has room, and then waits 0.1 s.
    let held_up = "run SHOP -C 100 -r 100k --consumer-delay audit=30ms --queue-capacity 2 --workers 0 --batch 1";
    let shop = Shop::new();
    let result = shop.json(held_up, 0);
    let (latency, uncorrected) = (&result["latency_ns"], &result["uncorrected_latency_ns"]);
    assert_eq!(uncorrected["samples"], latency["samples"]);
    assert!(number(&uncorrected["p90"]) * 2.0 < number(&latency["p90"]), "{uncorrected} and {latency}");

    assert!(shop.json("run SHOP -C 4", 0)["uncorrected_latency_ns"].is_null());
    let words = "run SHOP -C 4 -r 1k";
    for shown in [shop.text(words, 0).0, shop.page(words, 0)] {
        assert!(shown.contains("Uncorrected") && shown.contains("from the actual send"), "{shown}");
    }
}

#[test]
fn the_summary_fits_a_screen_and_names_what_matters() {
    let (summary, errors) = Shop::new().text("run SHOP -C 400", 0);
    assert!(summary.lines().count() <= 24 && errors.is_empty() && !summary.contains('\x1b'), "{summary}{errors}");
    for part in ["0 lost", "audit 60.0%", "\"refund.eu\"", "\"order.as.*\"", "saturation", "do not predict"] {
        assert!(summary.contains(part), "no {part} in {summary}");
    }
}

#[test]
fn a_run_that_routed_nothing_or_fell_behind_says_so_first() {
    let shop = Shop::new();
    assert!(shop.text("run SHOP --rate 5G -z 100ms", 0).0.starts_with("warning: could not hold the rate"));
    shop.write_messages([json!({"exchange": "orders", "routing_key": "\x1b[2Jnowhere"})]);
    let (summary, _) = shop.text("run SHOP -C 10", 0);
    assert!(summary.starts_with("warning: nothing was routed") && !summary.contains('\x1b'), "{summary}");
}

#[test]
fn limits_set_the_exit_status() {
    let shop = Shop::new();
    shop.text("run SHOP -C 100 --max-p99 1m --min-rate 1", 0);
    assert!(shop.text("run SHOP -C 100 --max-p99 1ns", 1).0.contains("above the limit of 1 ns"));
    assert!(shop.text("run SHOP -C 100 -r 1000 --min-rate 2k", 1).0.contains("below the limit of 2.00k"));
}

#[test]
fn a_slow_consumer_backs_up_its_own_queue_and_holds_back_publishers() {
    let result =
        Shop::new().json("run SHOP -C 400 --consumer-delay audit=1ms --queue-capacity 50 --batch 8 --workers 0", 0);
    assert!(number(&result["seconds"]) > 0.29, "{result}");
    assert_eq!(result["deepest_queues"][0]["name"], "audit");
    assert_eq!(result["held_back"][0]["cause"], "queue \"audit\" was full");
}

#[test]
fn what_a_limited_queue_discards_is_accounted_for() {
    for (overflow, discarded) in [("drop-head", [2990, 0]), ("reject-publish", [0, 2990])] {
        let shop = Shop::with_audit_arguments(json!({"x-max-length": 10, "x-overflow": overflow}));
        let result = shop.json("run SHOP -C 4000 -x 2 --warmup 10ms --consumer-delay audit=stalled", 0);
        assert_eq!(counts(&result, ["dropped", "rejected"]), discarded);
        assert_eq!(counts(&result, ["delivered", "lost"]), [2010, 0]);

        let racing = shop.json("run SHOP -C 100000 -x 2", 0);
        assert_eq!(counts(&racing, ["delivered", "dropped", "rejected"]).iter().sum::<u64>(), 125_000);
    }
}

#[test]
fn a_stalled_queue_cannot_hang_a_run() {
    let stalled = "run SHOP --consumer-delay audit=stalled --queue-capacity 10";
    assert_eq!(Shop::new().json(&format!("{stalled} -z 100ms"), 0)["lost"], 0);
    let result = Shop::new().json(&format!("{stalled} -C 1M"), 1);
    assert_eq!((&result["partial"], &result["lost"]), (&json!(true), &json!(0)));
    assert!(result["warnings"][0].as_str().unwrap().contains("queue \"audit\" was full"), "{result}");
}

#[test]
fn churn_takes_nothing_from_an_alternate_exchange() {
    for preset in ["graph-1k", "headers-100", "fanout-16"] {
        let result = Shop::new().json(&format!("run {preset} -C 3000 -r 20k --churn 10k"), 0);
        assert_eq!(result["delivered"], result["expected"]);
        assert!(number(&result["churn"]["changes"]) > 0.0);
    }
}

#[test]
fn vhosts_are_kept_apart_and_refused_messages_left_out() {
    let shop = Shop::new();
    let queues = [("a", "q"), ("b", "q"), ("b", "r")].map(|(vhost, name)| json!({"vhost": vhost, "name": name}));
    shop.write("shop.json", &json!({"vhosts": [{"name": "a"}, {"name": "b"}], "queues": queues}).to_string());
    let lines = [("a", "", "q"), ("a", "", "r"), ("c", "", "q"), ("b", "", "r"), ("b", "amq.topik", "")];
    shop.write_messages(
        lines.map(|(vhost, exchange, key)| json!({"vhost": vhost, "exchange": exchange, "routing_key": key})),
    );

    let result = shop.json("run SHOP -C 300 -x 2", 0);
    assert_eq!(counts(&result, ["published", "unroutable", "delivered", "cycle"]), [300, 100, 200, 3]);
    assert_eq!(
        (&result["hottest_queues"][1]["vhost"], &result["hottest_queues"][1]["name"]),
        (&json!("b"), &json!("r"))
    );
    assert_eq!(
        result["warnings"][0],
        "left out 2 messages that would be refused; the first is message 3: no vhost \"c\""
    );

    shop.write_messages([json!({"vhost": "b", "exchange": "amq.topik"})]);
    assert!(shop.text("run SHOP", 2).1.contains("did you mean \"amq.topic\""));
}

#[test]
fn a_vhost_that_gets_no_traffic_is_mentioned() {
    let shop = Shop::new();
    let queues = ["/", "eu"].map(|vhost| json!({"vhost": vhost, "name": "q"}));
    shop.write("two.json", &json!({"vhosts": [{"name": "/"}, {"name": "eu"}], "queues": queues}).to_string());
    assert!(shop.text("run two.json -C 5", 0).0.contains("such as \"eu\", with --vhost"));
    assert_eq!(shop.json("run two.json -C 5 --vhost eu", 0)["warnings"], json!([]));
}

#[test]
fn flags_override_a_scenario() {
    let shop = Shop::new();
    shop.write(
        "load.toml",
        "topology = \"shop.json\"\n[load]\nduration = \"1ms\"\nrate = 5000\npublishers = 2\nsize = 100\n",
    );
    let result = shop.json("run load.toml -C 200 -x 3", 0);
    assert_eq!(counts(&result, ["published", "publishers", "size"]), [200, 3, 100]);
    assert_eq!(result["rate"], 5000.0);
}

#[test]
fn bad_flags_are_refused_by_name_before_the_run() {
    for (flags, cause) in [
        ("-z 10", "a number and a unit"),
        ("-z 0s", "--duration"),
        ("-r 0", "--rate"),
        ("-C 0", "--count"),
        ("-x 0", "--publishers"),
        ("-y 99999", "--consumers"),
        ("-s 1G", "--size"),
        ("--consumer-delay audit", "QUEUE=TIME"),
        ("--consumer-delay audti=1ms", "did you mean \"audit\""),
        ("-z 1h --html ./seen.jsonl", "already reads or writes"),
        ("-z 1h --html out --hgrm ./out", "already reads or writes"),
        ("-z 1h --hgrm absent/latency.hgrm", "cannot write absent/latency.hgrm"),
    ] {
        let (out, error) = Shop::new().text(&format!("run SHOP --json {flags}"), 2);
        assert!(out.is_empty() && error.contains(cause), "{flags}: {error}");
    }
}

#[test]
fn a_closed_pipe_costs_neither_the_status_nor_the_files() {
    let shop = Shop::new();
    for (words, status) in [("run SHOP -C 4 --max-p99 1ns --hgrm out.hgrm", 1), ("completions bash", 0), ("--help", 0)]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = shop.command(words).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!(checked(output, status).1, "");
    }
    assert!(fs::read_to_string(shop.0.path().join("out.hgrm")).unwrap().contains("Total count    =            5]"));
}
