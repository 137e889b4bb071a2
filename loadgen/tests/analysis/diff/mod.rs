mod exports;
mod proof;
mod settings;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{File, Sketch, cases, command, data, json_lines, leveret, shop, shop_messages, sketch};

/// The changes from `old` to `new`, each confirmed by `route` on both files.
fn changes(old: &str, new: &str) -> Vec<Value> {
    let ran = leveret(&["diff", old, new, "--json"]);
    let report = ran.json();
    let changes = report["changes"].as_array().unwrap().clone();
    assert_eq!(report["proven"], true, "{report}");
    assert_eq!(ran.status, i32::from(!changes.is_empty() || report["settings"] != json!([])));

    let messages = File::of_lines(changes.iter().map(|change| &change["message"]));
    let [before, after] =
        [old, new].map(|file| json_lines(&leveret(&["route", file, "--messages", &messages, "--json"]).stdout));
    let queues =
        |line: &Value| -> BTreeSet<String> { serde_json::from_value(line["queues"].clone()).unwrap_or_default() };
    assert_eq!((before.len(), after.len()), (changes.len(), changes.len()));
    for ((change, before), after) in changes.iter().zip(&before).zip(&after) {
        assert_ne!(before, after);
        assert_eq!(change["gained"], json!(&queues(after) - &queues(before)));
        assert_eq!(change["lost"], json!(&queues(before) - &queues(after)));
    }
    changes
}

fn causes(old: &Sketch, new: &Sketch) -> BTreeSet<String> {
    let changes = changes(&old.file(), &new.file());
    changes
        .iter()
        .flat_map(|change| change["causes"].as_array().unwrap())
        .map(|cause| cause.as_str().unwrap().into())
        .collect()
}

fn edited_shop(from: &str, to: &str) -> File {
    File::of(std::fs::read_to_string(shop()).unwrap().replace(from, to))
}

#[test]
fn no_topology_differs_from_itself() {
    for case in cases().iter().filter(|case| !case.join("refusal").exists()) {
        let definitions = case.join("definitions.json").display().to_string();
        leveret(&["diff", &definitions, &definitions]).assert_prints(0, &["No differences", "Proven"]);
    }
}

#[test]
fn edits_that_route_alike_are_no_change() {
    let old = sketch().bind("amq.topic", "q", "a.#").bind("amq.topic", "q", "a.b").bind("amq.fanout", "q", "key");
    let new = sketch().bind("amq.fanout", "q", "").bind("amq.topic", "q", "a.*.#").bind("amq.topic", "q", "a");
    assert_eq!(causes(&old, &new), BTreeSet::new());
}

#[test]
fn each_kind_of_edit_is_named_as_the_cause() {
    let base = || sketch().bind("amq.fanout", "rest", "").queue("q", json!({}));
    let with = |exchange: Value| base().exchange_with(exchange).bind("x", "q", "a.*");
    let topic = || with(json!({"name": "x", "type": "topic"}));
    let alternate = |name| with(json!({"name": "x", "type": "topic", "arguments": {"alternate-exchange": name}}));
    let hashed = |weight| base().exchange("x", "x-consistent-hash").bind("x", "q", "1").bind("x", "rest", weight);
    for (old, new, cause) in [
        (topic(), topic().bind("x", "q", "a.#"), r#"binding "a.#" from "x" to queue "q" was added"#),
        (topic().link("x", "amq.fanout", "b"), topic(), r#"binding "b" from "x" to exchange "amq.fanout" was removed"#),
        (topic().bind("x", "gone", "b").bind("x", "gone", "c"), topic(), r#"queue "gone" was removed"#),
        (topic().queue("by-name", json!({})), topic(), r#"queue "by-name" was removed"#),
        (topic(), base(), r#"exchange "x" was removed"#),
        (topic(), with(json!({"name": "x", "type": "direct"})), r#"exchange "x" changed from topic to direct"#),
        (topic(), with(json!({"name": "x", "type": "topic", "internal": true})), r#"exchange "x" became internal"#),
        (topic(), alternate("amq.fanout"), r#"the alternate exchange of "x" changed from none to "amq.fanout""#),
        (alternate("y"), alternate("y").exchange("y", "fanout").bind("y", "q", ""), r#"exchange "y" was added"#),
        (
            alternate("amq.fanout"),
            alternate("amq.fanout").link("x", "amq.direct", "b"),
            r#"binding "b" from "x" to exchange "amq.direct" was added"#,
        ),
        (hashed("1"), hashed("90"), r#"exchange "x" spreads messages differently: its bindings or hash input changed"#),
    ] {
        assert_eq!(causes(&old, &new), [cause.to_owned()].into());
    }
}

#[test]
fn changes_are_grouped_by_cause_with_losses_first() {
    let new = edited_shop("\"order.eu.#\"", "\"order.uk.#\"");
    assert!(changes(&shop(), &new).iter().all(|change| change["causes"].as_array().unwrap().len() == 1));
    let ran = leveret(&["diff", &shop(), &new]);
    ran.assert_prints(1, &["loses \"orders.eu\"", "gains \"orders.eu\"", "in 2 groups"]);
    assert!(
        ran.stdout.starts_with(r#"Because binding "order.eu.#" from "shop.orders" to queue "orders.eu" was removed"#)
    );
}

#[test]
fn given_messages_are_the_only_ones_tried() {
    let new = edited_shop("\"review*\"", "\"review.#\"");
    let report = leveret(&["diff", &shop(), &new, "--messages", &shop_messages(), "--json"]).json();
    assert_eq!((&report["messages_tried"], report["changes"].as_array().unwrap().len()), (&json!(60), 1));
    assert_eq!(report["proven"], false);
    let change = &report["changes"][0];
    assert_eq!(change["message"], json!({"exchange": "shop.events", "routing_key": "review.toys.posted"}));
    assert_eq!((&change["gained"], &change["lost"]), (&json!(["reviews.moderation"]), &json!(["unrouted"])));
}

#[test]
fn every_vhost_is_compared_unless_one_is_chosen() {
    let old = data("definitions/export-4x-two-vhosts/definitions.json");
    let text = std::fs::read_to_string(&old).unwrap();
    let new = File::of(text.replace("apple.*", "pear.*"));
    let vhosts: Vec<_> = serde_json::from_str::<Value>(&text).unwrap()["vhosts"].as_array().unwrap().clone();
    let changed = changes(&old, &new)[0]["message"]["vhost"].clone();
    for name in vhosts.iter().map(|vhost| &vhost["name"]) {
        let ran = leveret(&["diff", &old, &new, "--vhost", name.as_str().unwrap()]);
        assert_eq!(ran.status, i32::from(*name == changed), "{ran:?}");
    }
    leveret(&["diff", &old, &new, "--vhost", "absent"]).assert_refuses("no vhost \"absent\"");

    let empty = File::of(json!({"vhosts": [{"name": "other"}, {"name": "another"}]}));
    let removed = format!("vhost {changed} was removed");
    assert!(changes(&old, &empty).iter().any(|change| change["causes"][0] == removed));
}

#[test]
fn queues_that_share_a_condition_share_their_messages() {
    let crowd = |size| (0..size).fold(sketch(), |all, n| all.bind("amq.fanout", &format!("q{n}"), "")).file();
    let report = leveret(&["diff", &crowd(2000), &crowd(1999), "--json"]).json();
    assert!(report["messages_tried"].as_u64().unwrap() < 50, "{report}");
    assert_eq!(report["changes"][0]["message"]["exchange"], "amq.fanout");
    assert_eq!(report["changes"][0]["lost"], json!(["q1999"]));
}

#[test]
fn many_changes_are_summarised() {
    let keyed = |prefix| (0..600).fold(sketch(), |all, n| all.bind("amq.direct", "q", format!("{prefix}{n}"))).file();
    let ran = leveret(&["diff", &keyed("a"), &keyed("b")]);
    ran.assert_prints(1, &["1,180 more groups", "1,200 messages routed differently", "is now unroutable"]);
    assert!(ran.stdout.lines().count() < 120);
}

#[test]
fn a_sample_that_shows_nothing_is_no_proof() {
    leveret(&["diff", &shop(), &shop(), "--messages", &shop_messages()])
        .assert_prints(0, &["No differences in 60 messages", "evidence, not proof"]);
}

#[test]
fn drift_is_read_from_standard_input_and_what_is_ignored_is_none() {
    let planned = sketch().exchange("x", "topic").bind("x", "rest", "#");
    let live = planned.clone().bind("x", "reply.1", "a.#").exchange("scratch", "fanout").link("x", "scratch", "b");
    let live = live.exchange("amq.rabbitmq.log", "topic");
    let (planned, live) = (planned.file(), live.file());
    let status = |flags: &[&str]| {
        let mut command = command(&[&["diff", &*planned, "-"], flags].concat());
        command.stdin(std::fs::File::open(&*live).unwrap()).output().unwrap().status.code().unwrap()
    };
    assert_eq!(status(&[]), 1);
    assert_eq!(status(&["--ignore", r"^reply\."]), 1);
    assert_eq!(status(&["--ignore", r"^reply\.", "--ignore", "scratch"]), 0);
    leveret(&["diff", "-", "-"]).assert_refuses("not both");
}

#[test]
fn messages_are_routed_through_what_is_ignored() {
    let base = || sketch().exchange("m", "topic").exchange("tmp", "fanout").queue("q", json!({}));
    let whole = base().link("m", "tmp", "a").bind("tmp", "q", "");
    let diff = |new: &Sketch, flags: &[&str]| {
        leveret(&[&["diff", &*whole.file(), &*new.file(), "--ignore", "^tmp"], flags].concat())
    };
    let sample = File::of(json!({"exchange": "m", "routing_key": "a"}));
    for cut in [base().link("m", "tmp", "a"), base().bind("tmp", "q", "")] {
        diff(&cut, &[]).assert_prints(1, &[r#"loses "q""#, "Left out by --ignore: 1 name."]);
        diff(&cut, &["--messages", &sample]).assert_prints(1, &[r#"loses "q""#]);
    }
    let busier = whole.clone().bind("tmp", "tmp.1", "").exchange("tmp.x", "fanout").bind("tmp.x", "tmp.1", "");
    diff(&busier, &[]).assert_prints(0, &["No differences", "Left out by --ignore: 3 names."]);
}

#[test]
fn an_ignored_queue_still_keeps_messages_from_an_alternate() {
    let exchange = json!({"name": "x", "type": "topic", "arguments": {"alternate-exchange": "amq.fanout"}});
    let planned = sketch().exchange_with(exchange).bind("amq.fanout", "rest", "");
    let live = planned.clone().bind("x", "reply.1", "a.#");
    let ran = leveret(&["diff", &planned.file(), &live.file(), "--ignore", "^reply"]);
    ran.assert_prints(1, &[r#"loses "rest""#]);
    assert!(!ran.stdout.contains("gains"), "{ran:#?}");
}
