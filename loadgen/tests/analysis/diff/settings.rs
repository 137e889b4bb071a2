//! Settings, dead-letter routes, and what has to be declared again.

use serde_json::{Value, json};

use crate::{File, Sketch, data, leveret, sketch};

fn report(old: &str, new: &str, status: i32) -> Value {
    let ran = leveret(&["diff", old, new, "--json"]);
    // The proof does not follow messages along federation links.
    let is_provable = !ran.stdout.contains("federation-upstream");
    assert_eq!((ran.status, &ran.json()["proven"]), (status, &json!(is_provable)), "{ran:#?}");
    ran.json()
}

/// These `fields` of each entry of `list`.
fn rows(list: &Value, fields: &[&str]) -> Value {
    let row = |entry: &Value| Value::from_iter(fields.iter().map(|&field| entry[field].clone()));
    list.as_array().unwrap().iter().map(row).collect()
}

fn settings(report: &Value) -> Value {
    rows(&report["settings"], &["name", "setting", "old", "new", "redeclare"])
}

fn dead_letters(report: &Value) -> Value {
    rows(&report["dead_letters"], &["queue", "old", "new"])
}

fn orders(name: &str) -> String {
    data(&format!("mistakes/orders/{name}.json"))
}

fn with_policies(sketch: &Sketch, policies: Value) -> File {
    let mut definitions = sketch.json();
    definitions["policies"] = policies;
    File::of(definitions)
}

#[test]
fn each_edit_to_the_order_system_is_reported() {
    let against = |name| report(&orders("definitions"), &orders(name), 1);

    let moved = against("other-dead-letter-exchange");
    assert_eq!(settings(&moved), json!([["inventory", "dead-letter-exchange", "orders.parking", "orders", true]]));
    let siblings = ["analytics", "audit", "billing", "fraud", "inventory"];
    assert_eq!(dead_letters(&moved), json!([["inventory", ["parking"], siblings]]));
    assert_eq!(moved["dead_letters"][0]["message"], json!({"exchange": "orders", "routing_key": "order.x.placed"}));

    let keyless = against("no-dead-letter-key");
    assert_eq!(settings(&keyless), json!([["shipping", "dead-letter-routing-key", "shipping", null, true]]));
    assert_eq!(dead_letters(&keyless), json!([["shipping", ["shipping.retry"], []]]));

    assert_eq!(settings(&against("shorter-queue")), json!([["analytics", "max-length", 1000, 1, false]]));

    let overridden = against("policies-overridden");
    assert_eq!(dead_letters(&overridden), json!([["notify.email", ["parking"], []], ["notify.sms", ["parking"], []]]));
    let listed = settings(&overridden);
    for row in
        [json!(["audit", "max-length", 50000, null, false]), json!(["parking", "message-ttl", null, 1000, false])]
    {
        assert!(listed.as_array().unwrap().contains(&row), "{listed}");
    }
    assert_eq!(overridden["changes"], json!([]));
}

#[test]
fn the_text_says_what_to_declare_again() {
    let diff = |name, flags: &[&str]| leveret(&[&["diff", &orders("definitions"), &orders(name)], flags].concat());
    diff("no-dead-letter-key", &[])
        .assert_prints(1, &["is now lost", "Delete and declare again", "queue \"shipping\":"]);
    let by_policy = diff("shorter-queue", &[]);
    by_policy.assert_prints(1, &[r#"1000 (policy "analytics-cap") → 1 (policy "analytics-cap")"#]);
    assert!(!by_policy.stdout.contains("Delete") && !by_policy.stdout.contains("No differences"));
    diff("shorter-queue", &["--ignore", "^analytics$"]).assert_prints(0, &["No differences"]);
}

#[test]
fn what_counts_is_the_value_in_force_and_the_declaration() {
    let ttl = |name: &str, pattern: &str| json!([{"name": name, "pattern": pattern, "definition": {"message-ttl": 5}}]);
    let queue = |arguments| sketch().queue("q", arguments);
    let plain = queue(json!({}));
    let exchange = |fields: Value| sketch().exchange_with(fields).file();
    let contents =
        |pattern| json!({"pattern": pattern, "apply-to": "all", "priority": 0, "definition": {"message-ttl": 5}});
    let federated = json!([{"name": "f", "pattern": "^q$", "definition": {"federation-upstream": "far"}}]);
    for (old, new, expected) in [
        (with_policies(&plain, ttl("a", "q")), with_policies(&plain, ttl("renamed", "^q$")), json!([])),
        (plain.file(), queue(json!({"x-queue-type": "classic"})).file(), json!([])),
        (with_policies(&plain, ttl("a", "q")), plain.file(), json!([["q", "message-ttl", 5, null, false]])),
        (
            queue(json!({"x-message-ttl": 5})).file(),
            with_policies(&plain, ttl("a", "q")),
            json!([["q", "x-message-ttl", 5, 5, true]]),
        ),
        (
            plain.file(),
            queue(json!({"x-queue-type": "quorum"})).file(),
            json!([["q", "delivery-limit", null, 20, false], ["q", "queue-type", "classic", "quorum", true]]),
        ),
        (plain.file(), queue(json!({"x-queue-mode": "lazy"})).file(), json!([["q", "queue-mode", null, "lazy", true]])),
        (plain.file(), with_policies(&plain, federated), json!([["q", "federation-upstream", null, "far", false]])),
        (
            with_policies(&plain, ttl("later", "^reply")),
            with_policies(&plain, ttl("later", "^other")),
            json!([["later", "contents", contents("^reply"), contents("^other"), false]]),
        ),
        (
            exchange(json!({"name": "x", "type": "direct"})),
            exchange(json!({"name": "x", "type": "topic", "durable": false})),
            json!([["x", "durable", true, false, true], ["x", "type", "direct", "topic", true]]),
        ),
    ] {
        assert_eq!(settings(&report(&old, &new, i32::from(expected != json!([])))), expected);
    }
}

#[test]
fn an_argument_moved_into_a_policy_names_the_policy() {
    let argument = sketch().queue("q", json!({"x-message-ttl": 5})).file();
    let ttl = json!([{"name": "ttl", "pattern": "^q$", "definition": {"message-ttl": 5}}]);
    let policy = with_policies(&sketch().queue("q", json!({})), ttl);
    leveret(&["diff", &argument, &policy]).assert_prints(1, &[r#"5 (argument) → 5 (policy "ttl")"#, "declare again"]);
    leveret(&["diff", &policy, &argument]).assert_prints(1, &[r#"5 (policy "ttl") → 5 (argument)"#]);
}

#[test]
fn an_edit_behind_an_internal_dead_letter_exchange_is_found() {
    let system = |kind, key: Option<&str>| {
        let arguments = json!({"x-dead-letter-exchange": "dlx", "x-dead-letter-routing-key": key});
        let dlx = json!({"name": "dlx", "type": kind, "internal": true});
        sketch().exchange_with(dlx).queue("work", arguments).bind("amq.topic", "work", "job.#").queue("dead", json!({}))
    };
    let death = |name: &str, value| json!({"x-match": "all-with-x", format!("x-first-death-{name}"): value});
    let lost = json!([["work", ["dead"], []]]);
    for (base, old, new, expected) in [
        (system("topic", None), json!("job.#"), json!("job.*"), &lost),
        (system("topic", Some("job.failed")), json!("job.#"), json!("job.*"), &json!([])),
        (system("topic", Some("job.failed")), json!("job.#"), json!("job"), &lost),
        (system("headers", None), death("queue", "work"), death("queue", "other"), &lost),
        (system("headers", None), death("reason", "expired"), json!({"x-match": "any"}), &lost),
    ] {
        let [old, new] = [old, new].map(|condition| base.clone().bind("dlx", "dead", condition).file());
        assert_eq!(dead_letters(&report(&old, &new, i32::from(*expected != json!([])))), *expected);
    }
}

#[test]
fn given_messages_are_followed_into_their_dead_letters() {
    let messages = File::of(json!({"exchange": "orders", "routing_key": "order.eu.paid"}));
    let ran = leveret(&["diff", &orders("definitions"), &orders("no-dead-letter-key"), "--messages", &messages]);
    ran.assert_prints(1, &["\"order.eu.paid\" to \"orders\", once it dies", "Setting dead-letter-routing-key"]);
}

#[test]
fn a_policy_that_is_in_force_on_nothing_is_compared_itself() {
    let policy = |definition| json!({"name": "p", "pattern": "", "definition": definition});
    let winner = json!({"name": "winner", "pattern": "^q$", "priority": 1, "definition": {"max-length": 1}});
    let (exchange, queue) = (sketch().exchange("x", "topic"), sketch().queue("q", json!({})));
    for (topology, others, policy) in [
        (&exchange, vec![], policy(json!({"message-ttl": 5}))),
        (&queue, vec![winner], policy(json!({"message-ttl": 5}))),
        (&queue, vec![], policy(json!({"delivery-limit": 5}))),
    ] {
        let old = with_policies(topology, Value::from_iter(others.iter().cloned().chain([policy])));
        let report = report(&old, &with_policies(topology, others.into()), 1);
        assert_eq!(rows(&report["settings"], &["kind", "name", "new"]), json!([["policy", "p", null]]));
    }
}

#[test]
fn a_policy_for_what_applications_declare_is_compared_despite_ignoring_those() {
    let ttl = |ttl| json!([{"name": "replies", "pattern": "^reply", "definition": {"message-ttl": ttl}}]);
    let planned = with_policies(&sketch(), ttl(5));
    let drift = |live| {
        let live = with_policies(&sketch().queue("reply.1", json!({})), live);
        leveret(&["diff", &planned, &live, "--ignore", "^reply"])
    };
    drift(ttl(5)).assert_prints(0, &["No differences"]);
    drift(ttl(9)).assert_prints(1, &[r#"policy "replies""#]);
}

#[test]
fn a_declaration_that_is_removed_without_its_binding_is_listed() {
    let declared = sketch().bind("amq.topic", "q", "#");
    let only_bound = Sketch { queues: Default::default(), ..declared.clone() }.file();
    assert_eq!(settings(&report(&declared.file(), &only_bound, 1)), json!([["q", "declared", true, false, false]]));
    report(&only_bound, &only_bound, 0);

    // The last of more such queues than loading lists in its warnings.
    let many = (0..60).fold(sketch(), |sketch, number| sketch.bind("amq.topic", &format!("q{number:02}"), "#"));
    let none_declared = Sketch { queues: Default::default(), ..many };
    let last_declared = none_declared.clone().bind("amq.topic", "q59", "#").file();
    let changes = settings(&report(&last_declared, &none_declared.file(), 1));
    assert_eq!(changes, json!([["q59", "declared", true, false, false]]));
}

#[test]
fn a_vhosts_default_type_is_a_setting() {
    let file = |name| File::of(json!({"vhosts": [{"name": "/", "metadata": {"default_queue_type": name}}]}));
    let changed = report(&file("classic"), &file("quorum"), 1);
    assert_eq!(settings(&changed), json!([["/", "default-queue-type", "classic", "quorum", false]]));
    report(&file("undefined"), &file("classic"), 0);
}

#[test]
fn a_policy_does_not_hide_an_operators() {
    let file = |size| {
        let quorum = sketch().queue("q", json!({"x-queue-type": "quorum"}));
        let mut file = quorum.policy("q", 0, json!({"target-group-size": 3})).json();
        let value = json!({"pattern": "q", "definition": {"target-group-size": size}});
        file["parameters"] = json!([{"component": "operator_policy", "name": "floor", "value": value}]);
        File::of(file)
    };
    assert_eq!(settings(&report(&file(5), &file(7), 1)), json!([["q", "target-group-size (operator)", 5, 7, false]]));
}

#[test]
fn an_argument_does_not_hide_a_policy_that_may_beat_it() {
    let file = |size: u32| {
        let stream = sketch().queue("q", json!({"x-queue-type": "stream", "x-stream-max-segment-size-bytes": 1000}));
        stream.policy("q", 0, json!({"stream-max-segment-size-bytes": size})).file()
    };
    let expected = json!([["q", "stream-max-segment-size-bytes (policy)", 2000, 3000, false]]);
    assert_eq!(settings(&report(&file(2000), &file(3000), 1)), expected);
}
