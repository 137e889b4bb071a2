//! What RabbitMQ would refuse to import, and how it reads a policy's pattern.

use leveret::QueueType;
use leveret::definitions::import::{Version, judge, judge_with_users};
use leveret::definitions::{Definitions, Object, WarningRule};
use serde_json_lenient::{Value as Json, json};

use crate::data;

fn refusals(file: impl AsRef<[u8]>, version: Version) -> Vec<String> {
    let verdict = judge(file, Some(version)).unwrap();
    verdict.refusals.iter().map(|refusal| format!("{refusal}. {}", refusal.remedy)).collect()
}

#[test]
fn agrees_with_what_rabbitmq_imported() {
    let cases = data("imports/cases.jsonl");
    assert_eq!(cases.lines().count(), 99);
    for line in cases.lines() {
        let case: Json = serde_json_lenient::from_str(line).unwrap();
        let ours = refusals(case["definitions"].to_string(), Version::V4_2);
        assert_eq!(ours.len(), usize::from(!case["refusal"].is_null()), "{}: {ours:?}", case["name"]);
    }
}

#[test]
fn versions_differ() {
    let file = data("mistakes/load/refused-by-4.3.json");
    let refused =
        |version| Vec::from_iter(judge(&file, version).unwrap().refusals.into_iter().flat_map(|it| it.object));
    let queues = |names: &str| Vec::from_iter(names.split(' ').map(|name| Object::Queue(name.into())));
    assert_eq!(refused(Some(Version::V3_13)), queues("d e"));
    assert_eq!(refused(Some(Version::V4_2)), queues("d e"));
    assert_eq!(refused(None), queues("a b c d e"));

    for (definition, expected) in [
        (json!({"ha-mode": "exactly", "ha-params": 2, "ha-sync-mode": "automatic"}), [0, 1, 1]),
        (json!({"ha-mode": "exactly"}), [1, 1, 1]),
        (json!({"ha-sync-mode": "automatic"}), [1, 1, 1]),
        (json!({"queue-master-locator": "min-masters"}), [0, 0, 1]),
        (json!({"delivery-limit": -1}), [1, 0, 0]),
        (json!({"delayed-retry-min": 1000}), [1, 1, 0]),
    ] {
        let file = json!({"policies": [{"name": "p", "pattern": "", "definition": definition}]}).to_string();
        assert_eq!(
            [Version::V3_13, Version::V4_2, Version::V4_3].map(|it| refusals(&file, it).len()),
            expected,
            "{file}"
        );
    }
}

#[test]
fn versions_differ_on_declarations() {
    let queue = |arguments| json!({"queues": [{"name": "q", "arguments": arguments}]});
    let bound = |source: &str, key: Json| {
        let binding = json!({"source": source, "destination": "q", "destination_type": "queue", "routing_key": key});
        json!({"queues": [{"name": "q"}], "bindings": [binding]})
    };
    for (file, expected) in [
        (bound("amq.direct", json!(404)), [0, 1, 1]),
        (bound("amq.topic", json!(null)), [1, 0, 0]),
        (json!({"exchanges": [{"name": "x", "type": "topic"}]}), [1, 0, 0]),
        (json!({"exchanges": [{"name": "x", "type": "topic", "durable": false}]}), [0, 0, 0]),
        (queue(json!({"x-queue-master-locator": "balanced"})), [1, 0, 1]),
        (queue(json!({"x-delayed-retry-type": "all"})), [0, 0, 1]),
        (queue(json!({"x-delayed-retry-type": "all", "x-queue-type": "quorum"})), [0, 0, 0]),
    ] {
        let found = [Version::V3_13, Version::V4_2, Version::V4_3].map(|it| refusals(file.to_string(), it).len());
        assert_eq!(found, expected, "{file}");
    }
    let without_durable = json!({"exchanges": [{"name": "x", "type": "topic"}]}).to_string();
    assert_eq!(refusals(without_durable, Version::V4_1).len(), 1);
}

#[test]
fn the_version_is_the_files_own_or_the_newest() {
    for (release, expected) in
        [("3.8.9", Version::V3_13), ("4.0.5", Version::V4_0), ("5.0.0", Version::V4_3), ("?", Version::V4_3)]
    {
        assert_eq!(judge(json!({"rabbit_version": release}).to_string(), None).unwrap().version, expected);
    }
    assert_eq!(
        ["3.13", "4.2.5", "4.1", "4.4", "4"].map(|it| it.parse().ok()),
        [Some(Version::V3_13), Some(Version::V4_2), Some(Version::V4_1), None, None]
    );
    let lavinmq = data("mistakes/load/lavinmq-mqtt.json");
    assert_eq!((judge(&lavinmq, None).unwrap().refusals.len(), refusals(&lavinmq, Version::V4_2).len()), (0, 2));
}

#[test]
fn one_cause_is_one_refusal_with_its_place_and_remedy() {
    let binding = r#"{"source": "amq.topic", "destination": "typo", "destination_type": "queue", "routing_key": "k"}"#;
    for (file, expected) in [
        (
            "{\n\"queues\": [{\"name\": \"q\"},]}",
            "the file (line 2, column 26): JSON has no comments or trailing commas",
        ),
        (r#"{"queues": [] /* none yet */}"#, "no comments"),
        (r#"{"queues": null}"#, r#""queues" must be a list"#),
        (r#"{"vhosts": [{"name": "/"}], "queues": [{"name": "a"}, {"name": "b"}]}"#, "(queues[0] and 1 more)"),
        (r#"{"queues": [{"name": "a", "vhost": "v"}, {"name": "b", "vhost": "v"}]}"#, r#"vhost "v" (queues[0])"#),
        (&format!(r#"{{"bindings": [{binding}, {binding}]}}"#), r#"(bindings[0]): queue "typo" is not declared"#),
        (r#"{"queues": [{"name": "q", "arguments": {"x-expires": "9"}}]}"#, r#"Remove the quotes around "9"."#),
        (r#"{"queues": [{"name": "q", "arguments": {"x-max-length": -1}}]}"#, "from 0 up, not -1"),
        (r#"{"exchanges": [{"name": "\u001b", "type": "Topic"}]}"#, r#"exchange "\u{1b}" (exchanges[0]): there is no"#),
        (r#"{"policies": [{"name": "p", "pattern": "", "definition": {"x-expires": 9}}]}"#, r#"Write "expires""#),
    ] {
        let found = refusals(file, Version::V4_2);
        assert!(matches!(&found[..], [only] if only.contains(expected)), "{file}: {found:?}");
    }
    let utf16 = Vec::from_iter("\u{feff}{}".encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(refusals(utf16, Version::V4_2), ["the file (line 1): it is UTF-16. Save it as UTF-8."]);
    assert!(judge("[]", None).is_err());
}

#[test]
fn refusals_never_quote_accounts() {
    let file = r#"{"users": [{"name": "SECRET1", "password": "SECRET", "tags": []}],
        "permissions": [{"user": "SECRET2", "vhost": "SECRET"}],
        "parameters": [{"component": "shovel", "name": "SECRET", "value": {"src-uri": "amqp://SECRET@host"}}]}"#;
    let verdict = judge(file, None).unwrap();
    assert_eq!(verdict.refusals.len(), 2);
    assert!(!format!("{verdict:?}").contains("SECRET"), "{verdict:?}");
}

#[test]
fn patterns_match_as_in_rabbitmq() {
    for (pattern, matching, other) in [
        (r"^\Qa.b\E$", "a.b", "axb"),
        ("^[^[]+$", "plain", "a[0]"),
        ("^[äö]", "öl", "oel"),
        (r"^[\w-.]+$", "a-b.c", "a b"),
        (r"^(?!amq\.).*", "mine", "amq.gen-1"),
        ("^a{,2}$", "a{,2}", "aa"),
        (r"\<a\>", "<a>", "a"),
        ("[a&&b]", "&", "c"),
        (r"^ab?\.c", "a.c", "ab"),
        ("^ab|c", "bc", "b"),
        ("[]a]", "]", "b"),
        ("(?i)^ORDERS", "orders.eu", "my.orders"),
        (r"^(\w+)\.\1$", "a.a", "a.b"),
        (r"^[[:upper:]]\p{Ll}\x2e\056$", "Ab..", "ab.."),
    ] {
        let file = json!({
            "queues": [{"name": matching}, {"name": other}],
            "policies": [{"name": "p", "pattern": pattern, "definition": {"max-length": 1}}],
        });
        let definitions = Definitions::from_slice(file.to_string().as_bytes()).unwrap();
        let capacities = Vec::from_iter(definitions.vhosts["/"].queues.iter().map(|queue| queue.settings().capacity));
        assert_eq!(capacities, [Some(1), None], "{pattern}");
    }
}

fn sample(name: &str) -> String {
    data(&format!("mistakes/import/{name}.json"))
}

#[test]
fn each_sample_is_refused_for_its_causes() {
    let cases: [(&str, &[&str]); 14] = [
        ("accounts", &[r#"(users[0]): it has no "tags""#, r#"(permissions[0]): "configure" is no regular"#]),
        ("password-hash-placeholder", &["is not base64"]),
        ("user-exists-on-broker", &["(permissions[1]): its user is not under"]),
        ("type-undefined", &[r#"queue "e""#]),
        ("43-retry-no-min", &[r#"-min" above 0"#, r#"-max" is below"#, r#"-min" above 0"#]),
        ("43-long-pattern", &["1024 bytes at most"]),
        ("43-weight", &["10000 at most"]),
        ("43-topic-permission", &["its exchange is not declared"]),
        ("43-disconnected-timeout", &["a classic queue does not take", r#"not "soon""#]),
        ("43-transient", &["report success, but makes no queue", "no longer accepted"]),
        ("43-retry-argument", &[]),
        ("boot-no-vhost", &[]),
        ("entry-type", &[]),
        ("vhost-top-level-type", &[]),
    ];
    for (name, causes) in cases {
        let found = Vec::from_iter(judge(sample(name), None).unwrap().refusals.iter().map(ToString::to_string));
        assert_eq!(found.len(), causes.len(), "{name}: {found:?}");
        assert!(found.iter().zip(causes).all(|(found, cause)| found.contains(cause)), "{name}: {found:?}");
    }
    for name in ["43-long-pattern", "43-weight", "43-topic-permission", "43-disconnected-timeout", "43-transient"] {
        assert_eq!(refusals(sample(name), Version::V4_2), [""; 0], "{name}");
    }
}

#[test]
fn users_are_refused_as_on_rabbitmq_and_never_quoted() {
    for (user, is_sound) in [
        (json!({"tags": ""}), true),
        (json!({"password": "SECRET", "administrator": true}), true),
        (json!({"password_hash": "", "tags": []}), true),
        (json!({"password_hash": "SEC RET==\n", "tags": []}), true),
        (json!({"password_hash": "SECRET", "tags": []}), false),
        (json!({"password_hash": "SECRET=a", "tags": []}), false),
        (json!({"password_hash": null, "tags": []}), false),
        (json!({"password": "SECRET", "password_hash": "SECRET==", "tags": []}), false),
        (json!({"password": ["SECRET"], "tags": []}), false),
        (json!({"password": "SECRET", "tags": null}), false),
    ] {
        let mut file = json!({"users": [user]});
        file["users"][0]["name"] = "SECRET".into();
        let found = refusals(file.to_string(), Version::V4_2);
        assert_eq!(found.is_empty(), is_sound, "{file}: {found:?}");
        assert!(!found.concat().contains("SECRET"), "{found:?}");
    }
}

#[test]
fn a_permission_needs_each_of_its_patterns() {
    let permission = json!({"user": "app", "vhost": "/", "configure": "", "write": ""});
    let file = json!({"users": [{"name": "app", "tags": []}], "permissions": [permission]});
    let found = refusals(file.to_string(), Version::V4_2);
    assert!(matches!(&found[..], [only] if only.contains(r#""read" is missing"#)), "{found:?}");
}

#[test]
fn a_user_may_be_on_the_broker_already() {
    let refused =
        |user: &str| judge_with_users(sample("user-exists-on-broker"), None, &[user.into()]).unwrap().refusals;
    assert_eq!((refused("operator").len(), refused("another").len()), (0, 1));
}

#[test]
fn a_file_with_accounts_must_list_what_a_booting_broker_does_not_make() {
    let warnings = |file: String| judge(file, None).unwrap().warnings;
    assert!(matches!(&warnings(sample("boot-no-vhost"))[..], [only] if only.contains(r#"vhost "/""#)));
    let for_guest = sample("user-exists-on-broker").replace("operator", "guest");
    assert!(matches!(&warnings(for_guest)[..], [only] if only.contains("default user")));
    assert!(warnings(sample("user-exists-on-broker")).is_empty());
    assert!(warnings(r#"{"queues": [{"name": "q", "vhost": "/"}]}"#.into()).is_empty());
}

#[test]
fn a_queue_gets_the_type_that_an_import_gives_it() {
    let first_queue = |name| {
        let definitions = Definitions::from_slice(sample(name).as_bytes()).unwrap();
        let queue_type = definitions.vhosts.values().next().unwrap().queues[0].settings().queue_type;
        (queue_type, definitions.warnings.iter().filter(|it| it.rule == WarningRule::IgnoredField).count())
    };
    for name in ["entry-type", "vhost-top-level-type", "misspelt-vhost-field"] {
        assert_eq!(first_queue(name), (QueueType::Classic, 1), "{name}");
    }
    assert_eq!(first_queue("type-undefined"), (QueueType::Quorum, 0));
}
