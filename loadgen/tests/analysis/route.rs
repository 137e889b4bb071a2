use std::fs::read_to_string;

use serde_json::json;

use crate::{File, cases, data, json_lines, leveret, shop, sketch};

#[test]
fn every_recorded_case_gets_its_answer_or_refusal() {
    let (mut answers, mut refusals) = (0, 0);
    for case in cases() {
        let [definitions, messages] = ["definitions.json", "messages.jsonl"].map(|name| case.join(name));
        let args = ["route", definitions.to_str().unwrap(), "--messages", messages.to_str().unwrap(), "--json"];
        let ran = leveret(&args);
        if let Ok(word) = read_to_string(case.join("refusal")) {
            ran.assert_refuses(word.trim());
            ran.assert_refuses("definitions.json");
            refusals += 1;
            continue;
        }
        let expected = json_lines(&read_to_string(case.join("expected.jsonl")).unwrap());
        assert_eq!(ran.status, 0, "{case:?}: {}", ran.stderr);
        assert_eq!(json_lines(&ran.stdout), expected, "{case:?}");
        answers += expected.len();

        let explained = json_lines(&leveret(&[&args[..], &["--explain"]].concat()).stdout);
        assert_eq!(explained.len(), expected.len(), "{case:?}");
        for (explained, expected) in explained.iter().zip(&expected) {
            assert_eq!((&explained["queues"], &explained["error"]), (&expected["queues"], &expected["error"]));
            assert_explains_its_queues(explained);
        }
    }
    assert!(answers > 3_700 && refusals >= 3, "{answers} answers, {refusals} refusals");
}

/// The matched bindings lead to exactly the queues reached, and every miss has a reason.
fn assert_explains_its_queues(line: &serde_json::Value) {
    let Some(hops) = line["hops"].as_array().filter(|hops| hops[0]["exchange"] != "") else { return };
    let matched = hops.iter().flat_map(|hop| hop["matched"].as_array().unwrap());
    let queues = matched.filter(|binding| binding["destination_type"] == "queue");
    let queues: std::collections::BTreeSet<_> = queues.map(|binding| binding["destination"].as_str()).collect();
    assert_eq!(json!(queues), line["queues"], "{line}");
    for miss in hops.iter().filter_map(|hop| hop["nearest"].as_array()).flatten() {
        assert!(miss["reasons"][0].is_string(), "{line}");
    }
}

#[test]
fn a_header_is_json_if_it_parses_and_else_a_string() {
    let definitions = data("definitions/headers-arguments/definitions.json");
    for (headers, queues) in [
        (&["dpi=300"][..], json!(["number"])),
        (&["dpi=\"300\""], json!(["text"])),
        (&["dpi=300.0"], json!([])),
        (&["kind=map", "colour=true"], json!(["both", "either"])),
        (&["kind=a=b", "empty="], json!([])),
    ] {
        let mut args = vec!["route", &definitions, "-e", "scans", "--json"];
        args.extend(headers.iter().flat_map(|header| ["-H", header]));
        assert_eq!(leveret(&args).json(), json!({"queues": queues}), "{headers:?}");
    }
}

#[test]
fn a_refused_publish_is_an_answer() {
    let definitions = sketch().exchange("recent", "x-recent-history").exchange("orders", "topic").file();
    let messages = File::of_lines(&[
        json!({"exchange": "recent", "routing_key": "a"}),
        json!({"exchange": "orders", "routing_key": "a", "vhost": "absent"}),
        json!({"exchange": "ordres", "routing_key": "a"}),
    ]);
    let ran = leveret(&["route", &definitions, "--messages", &messages, "--json"]);
    let codes = ["unsupported", "not_found", "not_found"].map(|code| json!({"error": code}));
    assert_eq!((ran.status, json_lines(&ran.stdout)), (0, codes.to_vec()));
    leveret(&["route", &definitions, "--messages", &messages])
        .assert_prints(0, &["x-recent-history", "no vhost is named \"absent\"", "did you mean \"orders\"?"]);
}

#[test]
fn bad_usage_is_refused() {
    leveret(&["route", &shop()]).assert_refuses("nothing to route");
    leveret(&["route", &shop(), "-k", "a"]).assert_refuses("--exchange");
    leveret(&["route", &shop(), "-e", "x", "-H", "novalue"]).assert_refuses("NAME=VALUE");
    leveret(&["route", &shop(), "-e", "x", "-H", "a=1", "-H", "a=2"]).assert_refuses("twice");
    leveret(&["route", &shop(), "-e", "x", "-k", &"k".repeat(5000)]).assert_refuses("the limit is 4096");
}

#[test]
fn explanations_name_the_hops_the_alternate_and_the_near_misses() {
    for (message, phrases) in [
        (
            "shop.events order.eu.paid",
            &[r#""order.#" -> exchange "shop.orders""#, r#""order.eu.#" -> queue "orders.eu""#][..],
        ),
        ("shop.events review.toys.posted", &[r#""review*" is literal"#, r#""shop.unrouted" takes over"#]),
        ("shop.events Order.eu.placed", &["only in upper and lower case"]),
        (
            "shop.events return.eu.requested",
            &["it has no bindings", "is not used, because a binding matched", "unroutable"],
        ),
        ("shop.commands report.daily", &["ordinary characters on a direct exchange"]),
        (
            "shop.payments payment.card.capturd",
            &[r#"word 3 is "capturd", not "captured""#, r#""shop.unroutd" does not exist"#],
        ),
        ("shop.inventory stock.north.low.now", &["the pattern takes 3 words and the key has 4"]),
        (" orders.missing", &["no queue is named by the key"]),
    ] {
        let (exchange, key) = message.split_once(' ').unwrap();
        leveret(&["route", &shop(), "-e", exchange, "-k", key, "--explain"]).assert_prints(0, phrases);
    }
}

#[test]
fn the_nearest_binding_is_found_among_thousands() {
    let mut large = sketch();
    for n in 0..2000 {
        large = large.bind("amq.topic", "q", format!("fleet.truck{n}.*.alarm")).bind(
            "amq.direct",
            "q",
            format!("{n}-customer"),
        );
        large = large.bind("amq.headers", "q", json!({"tenant": n, "kind": "invoice"}));
    }
    let definitions = large.file();
    for (message, reason) in [
        (&["-e", "amq.topic", "-k", "fleet.truck1777.door.alram"][..], r#"word 4 is "alram", not "alarm""#),
        (&["-e", "amq.direct", "-k", "1777-Customer"], "it differs only in upper and lower case"),
        (
            &["-e", "amq.headers", "-H", "tenant=\"1777\"", "-H", "kind=invoice"],
            r#"header "tenant" is the string "1777", not the integer 1777"#,
        ),
    ] {
        let line = leveret(&[&["route", &definitions, "--explain", "--json"], message].concat()).json();
        let nearest = &line["hops"][0]["nearest"][0];
        assert!(nearest.to_string().contains("1777") && nearest["reasons"] == json!([reason]), "{line}");
    }
}

#[test]
fn a_hash_exchange_that_leads_to_exchanges_is_explained_by_the_binding_it_picked() {
    let mut spread = sketch().exchange("spread", "x-consistent-hash").bind("spread", "plain", "2");
    for name in ["relay-0", "other"] {
        spread = spread.exchange(name, "fanout").link("spread", name, "3").bind(name, name, "");
    }
    let messages: Vec<_> = (0..60).map(|n| json!({"exchange": "spread", "routing_key": n.to_string()})).collect();
    let ran = leveret(&["route", &spread.file(), "--messages", &File::of_lines(&messages), "--explain", "--json"]);
    let lines = json_lines(&ran.stdout);
    lines.iter().for_each(assert_explains_its_queues);
    assert!(["plain", "relay-0", "other"].iter().all(|&queue| lines.iter().any(|line| line["queues"][0] == queue)));
}
