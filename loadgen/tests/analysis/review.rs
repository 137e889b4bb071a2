//! What a pull request needs: findings with their lines, annotations, a baseline and routing tests.

use std::fs;

use serde_json::{Value, json};

use crate::repository::{Repository, resource};
use crate::{File, data, json_lines, leveret, sketch};

const DEFINITIONS: &str = r##"{"exchanges": [{"name": "e", "type": "direct", "durable": true},
  {"name": "h", "type": "headers", "durable": true}],
"queues": [{"name": "a", "autoDelete": true},
  {"name": "b", "arguments": {"x-dead-letter-exchange": "gone"}},
  {"name": "a", "arguments": {"x-max-length": 1}}],
"policies": [
  {"name": "p", "pattern": "^z", "definition": {"max-length": 1}}],
"bindings": [
  {"source": "e", "destination": "a", "destination_type": "queue", "routing_key": "k"},
  {"source": "e", "destination": "a", "destination_type": "queue", "routing_key": "k.#"},
  {"source": "h", "destination": "b", "destination_type": "queue", "arguments": {"n": 1}},
  {"source": "h", "destination": "b", "destination_type": "queue", "arguments": {"x-match": "any"}},
  {"source": "e", "destination": "c", "destination_type": "queue", "routing_key": "k"}]}"##;

#[test]
fn each_finding_points_at_the_entry_to_edit() {
    let expected = [
        "import-refused d.json:13",
        "missing-dead-letter-exchange d.json:4",
        "no-conditions d.json:12",
        "wildcard-on-direct d.json:10",
        "declared-twice d.json:5",
        "misspelt-field d.json:3",
        "policy-matches-nothing d.json:7",
    ];
    let repository = Repository::of(&[
        ("d.json", DEFINITIONS),
        ("a.json", r#"{"queues": [{"name": "b", "arguments": {"x-dead-letter-exchange": "gone"}}]}"#),
    ]);
    assert_eq!(repository.findings(&["d.json"]), expected);
    assert_eq!(repository.findings(&["d.json", "a.json"]), expected);
    assert!(!repository.run(&["check", "d.json", "a.json"]).stdout.contains("bindings["));
}

/// Every file with known mistakes.
fn files_with_mistakes() -> impl Iterator<Item = String> {
    let entries = ["check", "reported", "import"]
        .into_iter()
        .flat_map(|it| fs::read_dir(data(&format!("mistakes/{it}"))).unwrap());
    entries.map(|entry| entry.unwrap().path().display().to_string()).filter(|path| path.ends_with(".json"))
}

#[test]
fn a_baseline_holds_when_the_entries_move() {
    let repository = Repository::of(&[]);
    for path in files_with_mistakes() {
        let Ok(mut definitions) = serde_json::from_str::<Value>(&fs::read_to_string(&path).unwrap()) else { continue };
        let before = leveret(&["check", &path, "--json"]);
        if before.status == 2 {
            continue;
        }
        repository.write("known.json", &before.stdout);
        // The order of policies decides ties, and which of two with one name is kept.
        for section in ["exchanges", "queues", "bindings", "users", "permissions"] {
            definitions.get_mut(section).and_then(Value::as_array_mut).into_iter().for_each(|it| it.reverse());
        }
        repository.write("moved.json", format!("{definitions:#}"));
        let after = repository.run(&["check", "moved.json", "--baseline", "known.json", "--json"]);
        if after.status != 2 {
            assert_eq!(after.json()["findings"], json!([]), "{path}");
            assert_eq!(after.json()["baselined"], before.json()["findings"].as_array().unwrap().len(), "{path}");
        }
    }
}

#[test]
fn a_baseline_excuses_only_the_findings_in_it() {
    let queue = |name| {
        resource("Queue", name, &format!("name: {name}, durable: true, arguments: {{x-dead-letter-exchange: gone}}"))
    };
    let repository = Repository::of(&[("k8s/a.yaml", &(queue("a") + &queue("b")))]);
    repository.write("known.json", repository.run(&["check", "k8s", "--json"]).stdout);
    let check = || repository.run(&["check", "k8s", "--baseline", "known.json"]);

    repository.write("k8s/a.yaml", queue("b"));
    check().assert_prints(0, &["No new mistakes found", "1 finding in the baseline"]);
    repository.write("k8s/c.yaml", queue("c"));
    check().assert_prints(1, &["error[missing-dead-letter-exchange]", r#""c""#]);

    repository.write("empty.json", "{}");
    repository.write("known.json", repository.run(&["check", "empty.json", "--json"]).stdout);
    repository.run(&["check", "empty.json", "--baseline", "known.json"]).assert_prints(1, &["nothing-checked"]);
    repository.run(&["check", "k8s", "--baseline", "empty.json"]).assert_refuses("is not the output of `check --json`");
}

#[test]
fn names_stay_text_in_annotations_and_comments() {
    let name = "50%\n::error::<b>[x](https://a.example) @all `#1`";
    let definitions = sketch().queue(name, json!({"x-dead-letter-exchange": "gone"})).json();
    let repository = Repository::of(&[("a,b.json", &definitions.to_string())]);

    let github = repository.run(&["check", "a,b.json", "--format", "github"]);
    let start = "::error file=a%2Cb.json,line=1,title=missing-dead-letter-exchange::a,b.json:1: ";
    github.assert_prints(1, &[start, r"50%25\n::error::<b>", "%0Afix: declare it"]);
    assert_eq!(github.stdout.lines().filter(|line| line.starts_with("::")).count(), 1);

    let inert = r"\<b\>\[x\](https:<!---->//a.example) @<!---->all \`#<!---->1\`";
    let label = "- **error** `missing-dead-letter-exchange` at a,b.json:1: ";
    repository.run(&["check", "a,b.json", "--format", "markdown"]).assert_prints(1, &[label, inert]);
}

#[test]
fn fail_on_loss_lets_a_change_add_but_not_take_away() {
    let keeping = json!({"x-dead-letter-exchange": "dlx"});
    let base = || sketch().exchange("dlx", "topic").queue("a", keeping.clone()).bind("amq.topic", "a", "a.#");
    let old = base().bind("dlx", "dead", "#");
    let with_alternate = json!({"name": "in", "type": "topic", "arguments": {"alternate-exchange": "dlx"}});
    let caught = old.clone().exchange_with(with_alternate);
    let by_policy = |exchange| {
        let both = sketch().exchange("narrow", "topic").bind("amq.topic", "a", "a.#").bind("amq.fanout", "dead", "");
        let both = both.bind("narrow", "dead", "a").bind("narrow", "audit", "#");
        both.policy("^a$", 0, json!({"dead-letter-exchange": exchange}))
    };
    for (old, new, status) in [
        (old.clone(), old.clone().bind("amq.topic", "b", "b.#").bind("dlx", "audit", "#"), 0),
        (old.clone(), old.clone().policy("^a$", 0, json!({"max-length": 5})), 0),
        (old.clone(), base().bind("dlx", "dead", "a.*"), 1),
        (old.clone(), old.clone().queue("dead", json!({"x-max-length": 5})), 1),
        // A new binding takes messages away from the alternate exchange.
        (caught.clone(), caught.bind("in", "b", "b"), 1),
        // The plainest dead letter only gains a queue, and a longer key loses one.
        (by_policy("amq.fanout"), by_policy("narrow"), 1),
    ] {
        let ran = leveret(&["diff", &old.file(), &new.file(), "--fail-on", "loss", "--json"]);
        assert_eq!((ran.status, &ran.json()["loss"]), (status, &json!(status == 1)), "{}", ran.stdout);
    }
}

#[test]
fn expectations_are_routing_tests() {
    let definitions = sketch().bind("amq.topic", "a", "a.#").bind("amq.topic", "b", "*.b").file();
    let line = |exchange, key, expect| json!({"exchange": exchange, "routing_key": key, "expect": expect});
    let mut lines = vec![
        line("amq.topic", "a.b", json!(["b", "a"])),
        line("amq.topic", "c", json!([])),
        json!({"exchange": "amq.topic"}),
    ];
    leveret(&["route", &definitions, "--messages", &File::of_lines(&lines)]).assert_prints(0, &["2 of 2 expectations"]);

    lines.extend([line("amq.topic", "a.c", json!(["b"])), line("gone", "", json!([]))]);
    let messages = File::of_lines(&lines);
    leveret(&["route", &definitions, "--messages", &messages]).assert_prints(
        1,
        &[r#"(line 4): it should reach "b", and should not reach "a""#, "(line 5): it should not be refused", "2 of 4"],
    );
    let ran = leveret(&["route", &definitions, "--messages", &messages, "--json"]);
    let unmet =
        json!({"queues": ["a"], "expectation": {"met": false, "line": 4, "missing": ["b"], "unexpected": ["a"]}});
    assert_eq!((ran.status, &json_lines(&ran.stdout)[2..4]), (1, &[json!({"queues": []}), unmet][..]));
}
