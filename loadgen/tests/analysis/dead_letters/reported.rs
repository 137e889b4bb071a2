//! Mistakes from production topologies that `check` and `route` once passed or described wrongly.

use serde_json::json;

use super::*;
use crate::{File, data, leveret};

fn reported(file: &str) -> String {
    data(&format!("mistakes/reported/{file}"))
}

#[test]
fn each_reported_file_gets_its_findings() {
    for (file, count, label, says) in [
        (
            "policy-catches-its-own-dlq",
            1,
            "error[dead-letter-cycle]",
            r#"keep policy "scan" off queue "scan-queue-dlq""#,
        ),
        ("quorum-reject-publish-dlx", 1, "warning[setting-without-effect]", "takes it as drop-head"),
        ("at-least-once-without-reject-publish", 1, "warning[setting-without-effect]", "at-least-once has no effect"),
        ("consumer-published-retry", 1, "warning[retry-reaches-siblings]", r#"back to queues "stock", "mail""#),
        ("sneakers-no-dlx", 2, "warning[unused-dead-letter-exchange]", r#"into exchange "indexer-retry""#),
        ("masstransit-delay-direct", 1, "warning[binding-leads-nowhere]", r#"no key gets from "jobs_delay""#),
        ("one-cause-three-errors", 1, "error[unroutable-dead-letters]", r#"of queues "a", "b", "c""#),
    ] {
        let path = reported(&format!("{file}.json"));
        assert_eq!(findings(&[&path]).len(), count, "{file}");
        leveret(&["check", &path, "--strict"]).assert_prints(1, &[label, says]);
    }
}

#[test]
fn a_policy_that_is_named_twice_is_reported() {
    let ran = leveret(&["check", &reported("policy-named-twice.json"), "--strict"]);
    ran.assert_prints(1, &["warning[declared-twice]", "\"videos-dlx\""]);
}

#[test]
fn a_published_retry_is_found_where_patterns_only_overlap() {
    let delaying = |name, other| {
        let topology = work("order.*", json!({})).bind("in", "mail", other);
        topology.queue(name, later(to("in"))).bind("amq.fanout", name, "")
    };
    let found = only("warning[retry-reaches-siblings]", &delaying("retry", "*.placed"));
    assert_eq!(found["example"]["routing_key"], "order.placed");
    only("warning[retry-reaches-siblings]", &delaying("retries", "*.placed"));
    assert_sound(&delaying("retry", "user.*"));
    assert_sound(&delaying("scheduled", "*.placed"));
}

#[test]
fn a_stray_retry_binding_is_mended_by_one_unbind() {
    let mut sound = sketch().exchange("retry", "direct");
    for name in ["billing", "stock"] {
        let delay_queue = format!("{name}.retry");
        sound = sound.queue(name, to_key("retry", name)).bind("amq.direct", name, name);
        sound = sound.queue(&delay_queue, later(to_key("", name))).bind("retry", &delay_queue, name);
    }
    let remedy = r#"unbind queue "stock.retry" from "retry" with the key "billing""#;
    let stray = sound.clone().bind("retry", "stock.retry", "billing");
    assert_cures("warning[wrong-dead-letter-queue]", &stray, remedy, &sound);
}

#[test]
fn samples_show_narrow_misses_and_long_keys_but_no_direct_replies() {
    let check =
        |definitions: &str, sample| leveret(&["check", definitions, "--messages", &reported(sample), "--strict"]);
    let definitions = reported("missed-key.json");
    check(&definitions, "missed-key.jsonl").assert_prints(1, &[r#"to queue "shipping" misses 4 of 10 messages"#]);
    check(&definitions, "reply-to.log").assert_prints(0, &["No mistakes found"]);
    let tasks = sketch().exchange("tasks", "topic").bind("tasks", "mail", "#.mail").file();
    check(&tasks, "key-over-255.jsonl").assert_prints(1, &["warning[key-too-long]", "0 errors and 1 warning"]);

    let route = |sample| leveret(&["route", &tasks, "--messages", &reported(sample)]);
    route("reply-to.log").assert_prints(0, &["the broker delivers a direct reply itself"]);
    route("key-over-255.jsonl").assert_prints(0, &["AMQP cannot send"]);
}

#[test]
fn a_check_of_nothing_fails() {
    leveret(&["check", &File::of("{}")]).assert_prints(1, &["error[nothing-checked]"]);
    for file in ["missed-key.json", "policy-catches-its-own-dlq.json"] {
        leveret(&["check", &reported(file), "--ignore", ""]).assert_prints(1, &["error[nothing-checked]"]);
    }
    let accounts = json!({"users": [{"name": "app", "password": "secret", "tags": []}]});
    leveret(&["check", &File::of(accounts)]).assert_prints(0, &["No mistakes found"]);
}

#[test]
fn unbound_parts_are_notes_unless_they_show_a_loss() {
    let idle =
        work("a", json!({})).exchange("later-maybe", "topic").exchange("events", "topic").queue("rpc", json!({}));
    let ran = leveret(&["check", &idle.file(), "--strict", "--ignore", "^later"]);
    ran.assert_prints(0, &["note[unbound-exchange]", "note[unbound-queue]"]);
    for exchange in ["rpc", "work-error"] {
        let ran = leveret(&["check", &idle.clone().exchange(exchange, "fanout").file(), "--ignore", "^later"]);
        ran.assert_prints(0, &[&format!("warning[unbound-exchange]: exchange \"{exchange}\"")]);
    }
}

#[test]
fn what_is_not_modelled_is_named_in_text_and_json() {
    let arguments = with(to("amq.fanout"), "x-delayed-retry-type", "all");
    let file = work("a", arguments).bind("amq.fanout", "kept", "").file();
    let phrases = ["x-delayed-retry-type", "Pass --messages", "Assumed for dead letters"];
    leveret(&["check", &file, "--rabbitmq", "4.2"]).assert_prints(0, &phrases);
    let assumptions = leveret(&["check", &file, "--json"]).json()["assumptions"].to_string();
    assert!(phrases.iter().all(|phrase| assumptions.contains(phrase)), "{assumptions}");

    assert!(assumptions.contains("Assumed: RabbitMQ"), "{assumptions}");

    let route = ["route", &file, "-e", "in", "-k", "a", "--explain"];
    leveret(&route).assert_prints(0, &phrases[..1]);
    assert!(leveret(&[&route[..], &["--json"]].concat()).json()["caveats"].to_string().contains(phrases[0]));
}

#[test]
fn an_at_least_once_dead_letter_is_held_and_not_lost() {
    let asking =
        |exchange| with(with(to(exchange), "x-queue-type", "quorum"), "x-dead-letter-strategy", "at-least-once");
    for exchange in ["amq.direct", "absent"] {
        let holding = work("a", with(asking(exchange), "x-overflow", "reject-publish")).file();
        let route = |file: &str, format| leveret(&["route", file, "-e", "in", "-k", "a", "--reject", "work", format]);
        let text = route(&holding, "--explain");
        text.assert_prints(0, &[r#"It is held in "work""#]);
        assert!(!text.stdout.contains("lost"), "{}", text.stdout);
        let journey = route(&holding, "--json").json()["journey"].take();
        assert_eq!((&journey["held_in"], &journey["lost_from"]), (&json!(["work"]), &json!([])));
        assert_eq!(journey["stops"][0]["outcome"], "held");
        leveret(&["check", &holding]).assert_prints(1, &["are never delivered"]);

        let losing = work("a", asking(exchange)).file();
        assert_eq!(route(&losing, "--json").json()["journey"]["lost_from"], json!(["work"]));
    }
}

#[test]
fn route_and_diff_say_that_a_quorum_queue_replaces_reject_publish_dlx() {
    let route = ["route", &reported("quorum-reject-publish-dlx.json"), "-e", "in", "-k", "w", "--explain"];
    leveret(&route).assert_prints(0, &["by drop-head, as a quorum queue has no reject-publish-dlx (argument)"]);
    let overflow = leveret(&[&route[..], &["--json"]].concat()).json()["fates"][0]["settings"]["overflow"].take();
    assert_eq!(overflow, json!({"value": "drop-head", "origin": "default", "instead_of": "reject-publish-dlx"}));

    let [old, new] = ["reject-publish", "reject-publish-dlx"]
        .map(|overflow| work("a", json!({"x-queue-type": "quorum", "x-max-length": 5, "x-overflow": overflow})).file());
    let replaced = r#""drop-head" (a quorum queue has no reject-publish-dlx, which the argument asks for)"#;
    leveret(&["diff", &old, &new]).assert_prints(1, &[replaced]);
}

#[test]
fn a_queue_that_dead_letters_to_itself_under_the_default_limit_gets_a_note() {
    let text = std::fs::read_to_string(reported("policy-catches-its-own-dlq.json")).unwrap();
    let file = File::of(text.replace(r#", "delivery-limit": 1"#, ""));
    let says = r#"quorum queue "scan-queue-dlq" come straight back"#;
    leveret(&["check", &file, "--strict"]).assert_prints(0, &["note[delivery-limit-drops]", says]);
    assert!(findings(&[&file, "--rabbitmq", "3.13"]).is_empty());
}
