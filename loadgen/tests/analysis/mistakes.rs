//! The files under `tests/data/mistakes`: each has one finding, whose example shows it and whose remedy cures it.

use serde_json::{Value, json};

use crate::check::{assert_example_holds, findings};
use crate::{File, data, leveret};

/// A JSON pointer into the file, and the value to put there. Null removes what is there, and `-` appends.
type Edit = (&'static str, Value);

struct Mistake {
    file: &'static str,
    /// The severity and the rule, as `check` prints them.
    label: &'static str,
    says: &'static str,
    remedy: &'static str,
    /// What following the remedy to the letter comes to.
    edits: Vec<Edit>,
}

fn mistake(
    file: &'static str,
    label: &'static str,
    says: &'static str,
    remedy: &'static str,
    edits: &[Edit],
) -> Mistake {
    Mistake { file, label, says, remedy, edits: edits.to_vec() }
}

fn binding(source: &str, queue: &str, key: &str) -> Value {
    json!({"vhost": "/", "source": source, "destination": queue, "destination_type": "queue", "routing_key": key})
}

#[rustfmt::skip]
fn mistakes() -> Vec<Mistake> {
    let to = |queue: &str| json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue});
    let policy_edits = |priority| [("/policies/0/priority", json!(priority)), ("/policies/0/definition/max-length", json!(1000))];
    vec![
        mistake("dead-letters-expire", "warning[dead-letters-expire]", r#"in queue "dead" expire after 1m, by policy "all""#,
            r#"keep policy "all" off queue "dead""#, &[("/policies/0/pattern", json!("^orders$"))]),
        mistake("dead-letters-keep-their-key", "error[unroutable-dead-letters]", r#"their own key, such as "order.placed""#,
            r#"make "dlx" a fanout exchange"#, &[("/exchanges/1/type", json!("fanout"))]),
        mistake("dead-letters-to-itself", "error[dead-letter-cycle]", r#"expired in "wait", and back to "wait""#,
            "the name of a queue outside the cycle",
            &[("/queues/-", json!({"vhost": "/", "name": "due"})), ("/queues/0/arguments/x-dead-letter-routing-key", json!("due"))]),
        mistake("delivery-limit-drops", "note[delivery-limit-drops]", "the delivery limit is 20 (default)",
            "set a dead-letter exchange that has a queue bound to it",
            &[("/queues/0/arguments/x-dead-letter-exchange", json!("amq.fanout")),
              ("/queues/-", json!({"vhost": "/", "name": "kept"})), ("/bindings/-", binding("amq.fanout", "kept", ""))]),
        mistake("expiry-cycle", "error[dead-letter-cycle]", r#"expired in "work", expired in "wait", and back to "work""#,
            "take the TTL off the queue that has consumers", &[("/queues/0/arguments/x-message-ttl", Value::Null)]),
        mistake("failures-in-the-wrong-queue", "warning[wrong-dead-letter-queue]", r#"lands in "b.dlq" as well as "a.dlq""#,
            r#"give "a" the dead-letter exchange "" and the dead-letter routing key "a.dlq", and each of the others"#,
            &[("/queues/0/arguments", to("a.dlq")), ("/queues/1/arguments", to("b.dlq"))]),
        mistake("fanout-takes-dead-letters", "warning[wrong-dead-letter-queue]", r#""dlx" ignores keys"#,
            r#"make "dlx" a direct exchange"#, &[("/exchanges/0/type", json!("direct"))]),
        mistake("headers-without-conditions", "warning[no-conditions]", r#"to "a", "b" test no header"#,
            "give each binding a header to test",
            &[("/bindings/0/arguments/for", json!("a")), ("/bindings/1/arguments/for", json!("b"))]),
        mistake("misspelt-queue", "error[import-refused]", r#"the dead letters of queue "orders" need that binding"#,
            r#"did you mean "orders.dlq""#, &[("/bindings/0/destination", json!("orders.dlq"))]),
        mistake("no-vhost", "error[import-refused]", r#"every entry needs a "vhost""#,
            r#"add "vhost": "/" to each"#, &[("/policies/0/vhost", json!("/")), ("/queues/0/vhost", json!("/"))]),
        mistake("one-cause", "error[dead-end]", r#"of queue "work" are lost"#,
            r#"bind queue "dead" to "dlx" with "dead""#,
            &[("/bindings", json!([binding("dlx", "dead", "dead"), binding("amq.direct", "work", "work")]))]),
        mistake("policy-hidden", "warning[policy-hidden]", r#"{"dead-letter-exchange":"dlx"} is not in force"#,
            r#"give "dead-letter" a priority above 1, and add {"max-length":1000} to "dead-letter""#, &policy_edits(2)),
        mistake("policy-matches-nothing", "warning[policy-matches-nothing]", r#"policy "limit" has no effect"#,
            "correct its pattern", &[("/policies/0/pattern", json!("^a$"))]),
        mistake("policy-tie", "warning[policy-tie]", r#"both match queue "orders""#,
            r#"give "dead-letter" a priority above 0, and add {"max-length":1000} to "dead-letter""#, &policy_edits(1)),
        mistake("queue-expires-first", "error[queue-expires-first]", r#"deletes queue "wait" after 1s"#,
            r#"remove "x-expires""#, &[("/queues/1/arguments/x-expires", Value::Null)]),
        mistake("retry-reaches-siblings", "error[retry-reaches-siblings]", r#"of queue "billing" gives queue "mail" another"#,
            r#"give "wait" the dead-letter exchange "" and the dead-letter routing key "billing""#,
            &[("/queues/2/arguments/x-dead-letter-exchange", json!("")),
              ("/queues/2/arguments/x-dead-letter-routing-key", json!("billing"))]),
        mistake("trailing-comma", "error[import-refused]", "line 2, column 92", "remove this one", &[]),
    ]
}

fn edited(path: &str, edits: &[Edit]) -> File {
    let text = std::fs::read_to_string(path).unwrap().replace(",]", "]");
    let mut file: Value = serde_json::from_str(&text).unwrap();
    for (pointer, value) in edits.iter().cloned() {
        let (parent, name) = pointer.rsplit_once('/').unwrap();
        match file.pointer_mut(parent).unwrap() {
            Value::Array(items) => items.push(value),
            Value::Object(fields) if value.is_null() => assert!(fields.remove(name).is_some()),
            parent => parent[name] = value,
        }
    }
    File::of(file)
}

#[test]
fn each_file_has_one_finding_and_its_remedy_cures_it() {
    for Mistake { file, label, says, remedy, edits } in mistakes() {
        let path = data(&format!("mistakes/check/{file}.json"));
        let found = findings(&[&path]);
        assert_eq!(found.len(), 1, "{file}: {found:#?}");
        assert!(found[0]["remedy"].as_str().unwrap().contains(remedy), "{file}: {found:#?}");
        leveret(&["check", &path, "--strict"]).assert_prints(i32::from(!label.starts_with("note")), &[label, says]);
        if !matches!(found[0]["rule"].as_str(), Some("import-refused" | "policy-matches-nothing")) {
            assert_example_holds(&path, &found[0]);
        }
        assert_eq!(findings(&[&edited(&path, &edits)]), [] as [Value; 0], "{file}");
    }
}

#[test]
fn the_other_files_are_sound() {
    let faulty: Vec<_> = mistakes().iter().map(|mistake| format!("{}.json", mistake.file)).collect();
    let files = std::fs::read_dir(data("mistakes/check")).unwrap().map(Result::unwrap);
    let sound: Vec<_> = files.filter(|file| faulty.iter().all(|name| file.file_name() != **name)).collect();
    assert_eq!(sound.len(), 2);
    for file in sound {
        assert_eq!(findings(&[file.path().to_str().unwrap()]), [] as [Value; 0], "{file:?}");
    }
}

/// Scrambles each word in every name, key and policy pattern, so that none means anything.
fn scramble(value: &mut Value) {
    const FIELDS: [&str; 8] =
        ["name", "source", "destination", "routing_key", "pattern", "-exchange", "-routing-key", "-queue"];
    let next_letter = |c: char| if ('a'..='y').contains(&c) { char::from(c as u8 + 1) } else { c };
    match value {
        Value::Array(items) => items.iter_mut().for_each(scramble),
        Value::Object(fields) => {
            for (field, value) in fields {
                match value {
                    Value::String(text) if FIELDS.iter().any(|it| field.ends_with(it)) && !text.starts_with("amq.") => {
                        *text = text.chars().map(next_letter).collect();
                    }
                    _ => scramble(value),
                }
            }
        }
        _ => {}
    }
}

#[test]
fn no_file_depends_on_what_its_names_mean() {
    let checks = std::fs::read_dir(data("mistakes/check")).unwrap().map(|it| it.unwrap().path().display().to_string());
    for path in checks.chain([data("mistakes/orders/definitions.json"), crate::shop()]) {
        let plain = edited(&path, &[]);
        let mut scrambled: Value = serde_json::from_slice(&std::fs::read(&*plain).unwrap()).unwrap();
        scramble(&mut scrambled);
        let [before, after] = [plain, File::of(scrambled)].map(|file| {
            let found = findings(&[&file]);
            Vec::from_iter(
                found.iter().map(|it| json!([it["rule"], it["severity"], it["queues"].as_array().map(Vec::len)])),
            )
        });
        assert_eq!(before, after, "{path}");
    }
}

#[test]
fn the_order_system_retries_into_four_other_queues_until_it_is_mended() {
    let path = data("mistakes/orders/definitions.json");
    let found = findings(&[&path]);
    assert_eq!(Vec::from_iter(found.iter().map(|it| &it["rule"])), ["retry-reaches-siblings", "delivery-limit-drops"]);
    assert_eq!(found[0]["queues"], json!(["billing", "fraud", "audit", "inventory", "analytics"]));
    assert_example_holds(&path, &found[0]);

    let remedy = r#"give "billing.retry" the dead-letter exchange "" and the dead-letter routing key "billing""#;
    assert_eq!(found[0]["remedy"], remedy);
    let edits = [
        ("/queues/9/arguments/x-dead-letter-exchange", json!("")),
        ("/queues/9/arguments/x-dead-letter-routing-key", json!("billing")),
    ];
    leveret(&["check", &edited(&path, &edits), "--strict"]).assert_prints(0, &["No mistakes found"]);
}

#[test]
fn a_change_that_breaks_the_order_system_is_found() {
    let path = data("mistakes/orders/definitions.json");
    let catch_all = json!({"vhost": "/", "name": "all", "pattern": ".*", "priority": 9, "definition": {"federation-upstream-set": "all"}});
    for (edit, phrase) in [
        (("/queues/4/arguments/x-dead-letter-routing-key", Value::Null), "error[unroutable-dead-letters]"),
        (("/queues/8/arguments/x-dead-letter-exchange", json!("orders")), r#"each retry of queue "inventory""#),
        (("/policies/-", catch_all), r#""all" clashes likewise with "notify-ttl", "analytics-cap""#),
    ] {
        let file = edited(&path, &[edit]);
        leveret(&["check", &file]).assert_prints(1, &[phrase]);
        assert_eq!(findings(&[&file]).len(), 3, "{phrase}");
    }
}

#[test]
fn imports_are_judged_as_the_broker_did() {
    for case in crate::json_lines(&std::fs::read_to_string(data("imports/cases.jsonl")).unwrap()) {
        let found = findings(&[&File::of(&case["definitions"]), "--rabbitmq", "4.2"]);
        let refusals = found.iter().filter(|it| it["rule"] == "import-refused" && it["severity"] == "error").count();
        assert_eq!(refusals, usize::from(!case["refusal"].is_null()), "{}", case["name"]);
        assert!(found.iter().all(|finding| finding["rule"] != "bad-value" || refusals == 0), "{found:#?}");
    }
}

#[test]
fn the_version_decides_what_is_refused_and_what_is_limited() {
    let file = data("mistakes/load/refused-by-4.3.json");
    for (version, refused) in [(&[][..], 5), (&["--rabbitmq", "4.3"], 5), (&["--rabbitmq", "4.2"], 2)] {
        let found = findings(&[&[&*file], version].concat());
        assert_eq!(found.iter().filter(|finding| finding["rule"] == "import-refused").count(), refused);
    }
    assert!(findings(&[&data("mistakes/check/delivery-limit-drops.json"), "--rabbitmq", "3.13"]).is_empty());
    leveret(&["check", &file, "--rabbitmq", "5"]).assert_refuses("3.13, 4.0, 4.1, 4.2 and 4.3");
    leveret(&["check", "fanout-16", "--rabbitmq", "4.2"]).assert_prints(0, &["No mistakes found"]);
}

#[test]
fn a_file_that_does_not_load_never_passes() {
    let file = data("definitions/refuse-absent-exchange/definitions.json");
    let ran = leveret(&["check", &file]);
    ran.assert_prints(1, &["error[import-refused]"]);
    assert!(ran.stderr.contains("the topology is not checked"));
    leveret(&["check", &file, "--allow", "import-refused"]).assert_refuses("is not declared");
    leveret(&["check", &File::of("{")]).assert_refuses("ends too early");
}

#[test]
fn what_loading_warns_of_is_a_finding() {
    let twice = File::of(json!({"queues": [{"name": "q"}, {"name": "q", "arguments": {"x-max-length": 1}}]}));
    let ran = leveret(&["check", &twice, "--strict"]);
    ran.assert_prints(1, &["warning[declared-twice]", "fix: keep one"]);
    assert_eq!((ran.stderr.as_str(), &findings(&[&twice])[0]["queue"]), ("", &json!("q")));
    assert!(findings(&[&twice, "--allow", "declared-twice"]).is_empty());
    assert!(findings(&[&twice, "--ignore", "^q$", "--allow", "nothing-checked"]).is_empty());
}

#[test]
fn undeclared_queues_are_told_once_however_many_there_are() {
    let bindings = Vec::from_iter((0..60).map(|n| binding("amq.fanout", &format!("amq.gen-{n}"), "")));
    let file = File::of(json!({"bindings": bindings}));
    assert_eq!(findings(&[&file]).len(), 60);
    assert!(findings(&[&file, "--ignore", r"^amq\.gen-", "--allow", "nothing-checked"]).is_empty());
}
