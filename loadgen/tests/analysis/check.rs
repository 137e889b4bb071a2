use serde_json::{Value, json};

use crate::{File, Sketch, command, data, leveret, shop, shop_messages, sketch};

pub fn findings(args: &[&str]) -> Vec<Value> {
    let ran = leveret(&[&["check", "--json"], args].concat());
    let findings = ran.json()["findings"].as_array().unwrap().clone();
    assert_eq!(ran.status, i32::from(findings.iter().any(|finding| finding["severity"] == "error")));
    assert!(findings.iter().all(|finding| finding["remedy"].as_str().is_some_and(|remedy| !remedy.is_empty())));
    findings
}

/// `route` takes the example of `finding` through the deaths that it lists, to the end that its rule names.
#[track_caller]
pub fn assert_example_holds(definitions: &str, finding: &Value) {
    let (example, deaths) = (File::of(&finding["example"]), finding["deaths"].as_array().unwrap());
    let mut args = vec!["route", definitions, "--messages", &example, "--json", "--explain"];
    args.extend(deaths.iter().take(1).flat_map(|death| ["--reject", death["queue"].as_str().unwrap()]));
    let routed = leveret(&args).json();
    let first = deaths.first().map_or(&finding["queue"], |death| &death["queue"]);
    assert!(routed["queues"].as_array().unwrap().contains(first), "{finding:#}");

    let (stops, rule) = (routed["journey"]["stops"].as_array(), finding["rule"].as_str().unwrap());
    let last = deaths.last().map(|death| &death["queue"]);
    let mut at_last = stops.into_iter().flatten().filter(|stop| Some(&stop["queue"]) == last);
    let holds = match rule {
        _ if deaths.first().is_none_or(|death| death["reason"] != "rejected") => true,
        "retry-reaches-siblings" => {
            let is_sibling = |queue: &Value| finding["queues"].as_array().unwrap().contains(queue) && queue != first;
            at_last.any(|stop| stop["queues"].as_array().is_some_and(|queues| queues.iter().any(is_sibling)))
        }
        "wrong-dead-letter-queue" => at_last.any(|stop| stop["outcome"] == "dead-lettered"),
        "dead-letters-expire" => at_last.count() > 0,
        "policy-tie" => true,
        _ => at_last.any(|stop| stop["outcome"] == "lost" || stop["outcome"] == "held"),
    };
    assert!(holds, "{finding:#}\n{routed:#}");
}

fn rules(topology: &Sketch) -> Vec<String> {
    let findings = findings(&[&topology.file(), "--rabbitmq", "4.2"]);
    findings.iter().map(|finding| finding["rule"].as_str().unwrap().into()).collect()
}

/// `findings` are exactly one for each rule and phrase, apart from those of the rule `besides`.
#[track_caller]
fn assert_finds(findings: &[Value], expected: &[(&str, &str)], besides: &str) {
    for (rule, phrase) in expected {
        let found =
            |finding: &&Value| finding["rule"] == *rule && finding["message"].as_str().unwrap().contains(phrase);
        assert_eq!(findings.iter().filter(found).count(), 1, "{rule} {phrase}: {findings:#?}");
    }
    assert_eq!(findings.iter().filter(|finding| finding["rule"] != besides).count(), expected.len(), "{findings:#?}");
}

const SHOP_MISTAKES: [(&str, &str); 11] = [
    ("wildcard-on-direct", "\"report.*\""),
    ("partial-wildcard", "\"review*\""),
    ("missing-alternate-exchange", "\"shop.unroutd\""),
    ("dead-end", "\"shop.returns\""),
    ("unbound-queue", "\"returns.process\""),
    ("ignored-condition", "\"support.vip\""),
    ("ignored-key", "\"price.#\""),
    ("missing-dead-letter-exchange", "\"shop.dead\""),
    ("redundant-binding", "\"orders.history\""),
    ("pattern-too-short", "\"orders.dashboard\""),
    ("header-mismatch", "\"severity\""),
];

#[test]
fn shop_has_nine_mistakes_and_two_more_that_its_messages_reveal() {
    assert_finds(&findings(&[&shop()]), &SHOP_MISTAKES[..9], "");
    assert_finds(&findings(&[&shop(), "--messages", &shop_messages()]), &SHOP_MISTAKES, "unroutable-messages");
    leveret(&["check", &shop()])
        .assert_prints(1, &["did you mean \"shop.unrouted\"?", "6 errors and 2 warnings", "1 note"]);
}

#[test]
fn the_common_binding_mistakes_are_found() {
    let expected = [
        ("wildcard-on-direct", "\"seed.*\""),
        ("wildcard-on-direct", "\"direct.hash\""),
        ("partial-wildcard", "\"seed*\""),
        ("lone-star", "\"lone.star\""),
        ("empty-pattern", "\"empty.key\""),
        ("foreign-wildcard", "\"seed/#\""),
        ("stray-whitespace", "\"seed.sown \""),
        ("ignored-key", "\"only.this\""),
        ("misnamed-argument", "\"x-alternate-exchange\""),
        ("missing-alternate-exchange", "\"never.declared\""),
    ];
    assert_finds(&findings(&[&data("definitions/binding-mistakes/definitions.json")]), &expected, "unbound-exchange");
}

#[test]
fn each_other_kind_of_mistake_has_its_rule() {
    let topic = |key: &str| sketch().bind("amq.topic", "q", key);
    let headers = |arguments: Value| sketch().bind("amq.headers", "q", arguments);
    let with_queue = |arguments: Value| sketch().queue("q", arguments).bind("amq.direct", "q", "k");
    let internal = json!({"name": "x", "type": "fanout", "internal": true});
    let dead_letters = |exchange, key| json!({"x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key});
    for (rule, topology) in [
        ("foreign-wildcard", topic("home.+.power")),
        ("foreign-wildcard", topic("orders.>")),
        ("partial-wildcard", topic("orders.**")),
        ("empty-word", topic("orders.")),
        ("too-many-hashes", topic("#.a.#.b.#")),
        ("stray-whitespace", sketch().bind("amq.direct", "q", "a\u{200b}b")),
        ("no-conditions", headers(json!({"x-match": "any"}))),
        ("ignored-condition", headers(json!({"x-match": "any", "x-a": 1, "b": 2}))),
        ("misnamed-argument", headers(json!({"x_match": "any", "a": 1}))),
        ("misnamed-argument", with_queue(json!({"message-ttl": 5}))),
        ("ignored-arguments", sketch().bind("amq.fanout", "q", json!({"x-match": "all", "a": 1}))),
        ("unroutable-dead-letters", with_queue(dead_letters("amq.direct", "other"))),
        ("unroutable-dead-letters", with_queue(dead_letters("", "absent"))),
        ("dead-end", with_queue(json!({"x-dead-letter-exchange": "amq.fanout"}))),
        ("unreachable-exchange", sketch().exchange_with(internal).bind("x", "q", "")),
        ("unbound-exchange", sketch().exchange("x", "topic")),
        ("self-binding", topic("a").link("amq.topic", "amq.topic", "b")),
        ("redundant-binding", topic("a.#").bind("amq.topic", "q", "a.*.b")),
        ("redundant-binding", sketch().bind("amq.fanout", "q", "").bind("amq.fanout", "q", "#")),
        ("redundant-binding", headers(json!({"a": 1, "b": 2})).bind("amq.headers", "q", json!({"a": 1}))),
        (
            "redundant-binding",
            headers(json!({"a": 1})).bind("amq.headers", "q", json!({"x-match": "any", "a": 1, "b": 2})),
        ),
    ] {
        assert_eq!(rules(&topology), [rule], "{}", topology.json());
    }
}

#[test]
fn sound_topologies_get_no_finding() {
    let retry = json!({"x-message-ttl": 5000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "parked"});
    let sound = sketch()
        .exchange_with(json!({"name": "events", "type": "topic", "arguments": {"alternate-exchange": "rest"}}))
        .exchange_with(json!({"name": "rest", "type": "fanout", "internal": true}))
        .bind("rest", "rest", "rest")
        .bind("events", "overlapping", "order.*")
        .bind("events", "overlapping", "*.placed")
        .bind("events", "paths", "files.a/b")
        .link("events", "amq.headers", "#")
        .link("amq.headers", "events", json!({"again": true}))
        .bind("amq.headers", "tagged", json!({"x-match": "all-with-x", "x-tier": "vip"}))
        .bind("amq.headers", "everything", json!({}))
        .bind("amq.direct", "languages", "c#")
        .bind("amq.rabbitmq.trace", "trace", "#")
        .queue("retry", retry)
        .queue("parked", json!({"x-queue-leader-locator": "balanced"}));
    assert_eq!(rules(&sound), [""; 0]);
    assert_eq!(rules(&sketch().queue("work", json!({}))), [""; 0]);
    for case in ["builtin-exchanges", "export-3x-cluster", "export-4x-two-vhosts"] {
        let definitions = data(&format!("definitions/{case}/definitions.json"));
        leveret(&["check", &definitions, "--strict"]).assert_prints(0, &["No mistakes found"]);
    }
    let mirrored = data("definitions/accounts-only/definitions.json");
    leveret(&["check", &mirrored, "--strict", "--rabbitmq", "3.13"]).assert_prints(0, &["No mistakes found"]);
}

#[test]
fn redundancy_is_found_among_thousands_of_bindings_to_one_queue() {
    let mut large = sketch().bind("amq.topic", "q", "site7.#").bind("amq.headers", "q", json!({"site": 9}));
    for n in 0..1500 {
        large = large.bind("amq.topic", "q", format!("site{n}.*.alarm")).bind("amq.direct", "q", format!("site{n}"));
        large = large.bind("amq.headers", "q", json!({"site": n, "kind": "alarm"}));
    }
    let expected = [("redundant-binding", "\"site7.*.alarm\""), ("redundant-binding", r#"{"site":9} already"#)];
    assert_finds(&findings(&[&large.file()]), &expected, "");
}

#[test]
fn many_findings_are_summarised_and_flags_decide_what_counts() {
    let many = (0..1200).fold(sketch(), |many, n| many.bind("amq.fanout", &format!("q{n}"), "key")).file();
    let ran = leveret(&["check", &many]);
    ran.assert_prints(0, &["1,190 more like these", "0 errors and 1,200 warnings"]);
    assert!(ran.stdout.lines().filter(|line| !line.starts_with("  at: ")).count() < 40);
    assert_eq!(findings(&[&many]).len(), 1200);
    leveret(&["check", &many, "--all", "--strict"]).assert_prints(1, &["\"q1199\""]);
    leveret(&["check", &many, "--strict", "--allow", "ignored-key"]).assert_prints(0, &["No mistakes"]);
    leveret(&["check", &many, "--allow", "ignored-keys"]).assert_refuses("ignored-key");
}

#[test]
fn every_vhost_is_checked_unless_one_is_chosen() {
    let definitions = File::of(json!({
        "vhosts": [{"name": "a"}, {"name": "b"}],
        "exchanges": [{"vhost": "b", "name": "x", "type": "topic"}],
    }));
    assert_eq!(findings(&[&definitions])[0]["vhost"], "b");
    assert_finds(&findings(&[&definitions, "--vhost", "a"]), &[("nothing-checked", "no exchange")], "");
    leveret(&["check", &definitions, "--vhost", "c"]).assert_refuses("no vhost \"c\"");
}

#[test]
fn messages_that_would_be_refused_are_errors() {
    let messages = File::of_lines(&[
        json!({"exchange": "shop.evnts", "routing_key": "a"}),
        json!({"exchange": "shop.audit", "routing_key": "a"}),
        json!({"exchange": "shop.events", "routing_key": "a", "vhost": "staging"}),
    ]);
    leveret(&["check", &shop(), "--messages", &messages])
        .assert_prints(1, &["did you mean \"shop.events\"?", "to \"shop.audit\" would be refused", "\"staging\""]);
}

#[test]
fn definitions_are_read_from_standard_input() {
    let piped = |args: &[&str], path: &str| command(args).stdin(std::fs::File::open(path).unwrap()).output().unwrap();
    let expected = leveret(&["check", &shop()]).stdout.replace(&format!("{}:", shop()), "line ");
    assert_eq!(String::from_utf8(piped(&["check", "-"], &shop()).stdout).unwrap(), expected);
    for (args, cause) in [(&["check", "-"][..], "standard input: "), (&["check", "-", "--messages", "-"], "not both")] {
        let output = piped(args, &File::of(""));
        assert!(output.status.code() == Some(2) && str::from_utf8(&output.stderr).unwrap().contains(cause));
    }
}

#[test]
fn an_empty_sample_does_not_pass_for_a_clean_one() {
    leveret(&["check", &sketch().file(), "--messages", &File::of("")]).assert_refuses("holds no messages");
}
