//! What reading and writing definitions does beyond the corpus.

use leveret::definitions::{Definitions, MAX_FILE_BYTES};
use leveret::limits::{MAX_HEADERS, MAX_KEY_BYTES, MAX_NAME_BYTES, MAX_NESTING};
use leveret::{Headers, Overflow, QueueOptions, Router, Value};

use crate::{load, queues, route};

fn read(json: &str) -> Definitions {
    Definitions::from_slice(json.as_bytes()).unwrap_or_else(|error| panic!("{json}: {error}"))
}

#[track_caller]
fn assert_refused(json: impl AsRef<[u8]>, expected: &str) {
    let error = Definitions::from_slice(json.as_ref()).expect_err(expected).to_string();
    assert!(error.contains(expected), "expected {expected:?} in: {error}");
}

/// A file with the queue `q`, the exchange `x` and one binding between them.
fn bound(kind: &str, fields: &str) -> String {
    format!(
        r#"{{"queues": [{{"name": "q"}}], "exchanges": [{{"name": "x", "type": "{kind}"}}],
            "bindings": [{{"source": "x", "destination": "q", "destination_type": "queue", {fields}}}]}}"#
    )
}

#[test]
fn refusals_give_the_place_and_the_cause() {
    let cases = [
        ("", "empty"),
        ("[]", "line 1, column 2: expected RabbitMQ definitions"),
        (r#"{"exchange": "x", "routing_key": "k"}"#, "expected RabbitMQ definitions"),
        (r#"{"Queues": []}"#, r#"write "queues""#),
        ("{\n\"queues\": [\n{\"name\": \"a\"}\n{\"name\": \"b\"}]}", "line 4, column 1: not valid JSON"),
        (r#"{"queues": [{"name": "a"}"#, "ends too early"),
        (r#"{"queues": []} {}"#, "trailing characters"),
        (r#"{"queues": {"name": "a"}}"#, r#""queues" to be a list, not an object"#),
        (r#"{"queues": [{"name": "a"}, "b"]}"#, "queues[1] to be an object, not a string"),
        (r#"{"queues": [{}]}"#, r#"queues[0]: "name" is missing"#),
        (r#"{"queues": [{"Name": "a"}]}"#, r#"does not read "Name""#),
        (r#"{"queues": [{"name": "a", "name": "b"}]}"#, r#""name" is given twice"#),
        (r#"{"queues": [{"name": "a", "durable": "maybe"}]}"#, r#"queue "a": "durable" must be true or false"#),
        (r#"{"queues": [{"name": "a", "arguments": [1]}]}"#, r#""arguments" must be an object"#),
        (r#"{"queues": [{"name": "a", "arguments": {"x-max-length": -1}}]}"#, "must not be negative"),
        (r#"{"queues": [{"name": "a", "arguments": {"x-max-length": "1,000"}}]}"#, "must be a whole number"),
        (r#"{"queues": [{"name": "a", "arguments": {"x-overflow": "block"}}]}"#, "must be drop-head"),
        (r#"{"exchanges": [{"name": "\u001b[2J", "type": "Topic"}]}"#, r#""\u{1b}[2J": unknown type "Topic""#),
        (r#"{"exchanges": [{"name": "x", "type": "x-delayed-message"}]}"#, r#"needs the argument "x-delayed-type""#),
        (r#"{"bindings": [{"source": "amq.topic", "destination": "q"}]}"#, r#""destination_type" is missing"#),
        (r#"{"policies": [{"name": "p", "pattern": "("}]}"#, r#"policy "p" in vhost "/": pattern "(""#),
        (r#"{"policies": [{"name": "p", "pattern": "", "apply-to": "queue"}]}"#, r#""apply-to" is "queue""#),
        (r#"{"policies": [{"name": "p", "pattern": "", "definition": {"alternate-exchange": 1}}]}"#, "be a string"),
        (&bound("headers", r#""arguments": {"x-match": "most"}"#), "x-match"),
        (&bound("x-consistent-hash", r#""routing_key": "0""#), r#"bindings[0] ("x" to "q" in vhost "/")"#),
        (&bound("topic", r#""vhost": "other""#), "the HTTP export"),
        (&bound("fanout", "").replace(r#""destination": "q""#, r#""destination": "x""#), "there is such an exchange"),
    ];
    for (json, expected) in cases {
        assert_refused(json, expected);
    }
    assert_refused(b"{\n\"queues\": [{\"name\": \"s\xfcd\"}]}", "line 2 is not UTF-8");
}

#[test]
fn limits_are_exact() {
    let nested = |levels| format!(r#""arguments": {{"a": {}{}}}"#, "[".repeat(levels), "]".repeat(levels));
    let wide =
        |count| format!(r#""arguments": {{{}}}"#, (0..count).map(|n| format!(r#""h{n}": 1,"#)).collect::<String>());
    let cases: [(usize, &dyn Fn(usize) -> String); 4] = [
        (MAX_NAME_BYTES, &|bytes| format!(r#"{{"queues": [{{"name": "{}"}}]}}"#, "n".repeat(bytes))),
        (MAX_KEY_BYTES, &|bytes| bound("topic", &format!(r#""routing_key": "{}""#, "k".repeat(bytes)))),
        (MAX_NESTING, &|levels| bound("headers", &nested(levels))),
        (MAX_HEADERS, &|count| bound("headers", &wide(count))),
    ];
    for (limit, file) in cases {
        load(&read(&file(limit)).vhosts["/"]);
        assert_refused(file(limit + 1), &limit.to_string());
    }
    assert_refused(bound("headers", &nested(100_000)), "nested deeper");
    assert_refused(format!(r#"{{"users": {}"#, "[".repeat(100_000)), "nested deeper");
}

#[test]
fn an_oversized_file_is_refused_unread() {
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("oversized.json");
    std::fs::File::create(&path).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
    let error = Definitions::read(&path).unwrap_err().to_string();
    std::fs::remove_file(path).unwrap();
    assert!(error.ends_with("oversized.json: larger than the limit of 1 GiB"), "{error}");
}

#[test]
fn a_pattern_that_would_take_for_ever_is_refused() {
    let file = |pattern: &str| {
        format!(
            r#"{{"queues": [{{"name": "{}"}}],
                "policies": [{{"name": "p", "pattern": "{pattern}", "definition": {{"max-length": 1}}}}]}}"#,
            "a".repeat(100)
        )
    };
    assert_refused(file(r"^(a|aa)+\\1(?=b)"), "too costly");
    assert_refused(file("((a{999}){999}){999}b"), "not a usable regular expression");
}

#[test]
fn accounts_are_never_quoted() {
    let file = r#"{"users": [{"name": "SECRET", "password": "SECRET", "tags": ["SECRET",],},],
        "permissions": [{"user": "SECRET", "vhost": "SECRET"}],
        "parameters": [{"component": "shovel", "name": "s", "value": {"src-uri": "amqp://SECRET:SECRET@host"}}],
        "queues": [{"name": "q"}]}"#;
    let outcome = |json: &str| match Definitions::from_slice(json.as_bytes()) {
        Ok(definitions) => format!("{definitions:?}"),
        Err(error) => format!("{error} {error:?}"),
    };
    assert_eq!(read(file).vhosts["/"].queues.len(), 1);
    for at in 0..file.len() {
        let (head, tail) = file.split_at(at);
        for json in
            [head, tail, &format!("{head}{}", &tail[1..]), &format!("{head}\"{tail}"), &format!("{head}]{tail}")]
        {
            assert!(!outcome(json).contains("SECRET"), "{json}: {}", outcome(json));
        }
    }
    for json in [r#""SECRET""#, r#"{"vhosts": "SECRET"}"#, r#"{"parameters": ["SECRET"]}"#] {
        assert!(!outcome(json).contains("SECRET"), "{}", outcome(json));
    }
}

#[test]
fn loose_spellings_read_like_the_clean_file() {
    let clean = bound("direct", r#""routing_key": "404""#);
    let spellings = [
        bound("direct", r#""routing_key": 404, "vhost": null, "arguments": []"#).into_bytes(),
        bound(
            "direct",
            r#"/** a **/ "routing\u005fkey": "\u003404", "note": {"a": [1,],}, // b"#.replace("// b", "//\n").as_str(),
        )
        .into_bytes(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for bytes in spellings {
        assert_eq!(Definitions::from_slice(&bytes).unwrap(), read(&clean));
    }
}

#[test]
fn what_cannot_work_is_loaded_with_a_warning() {
    let from = |source: &str| bound("fanout", "").replace(r#""source": "x""#, &format!(r#""source": "{source}""#));
    let internal = bound("fanout", "").replace(r#""type""#, r#""internal": "true", "type""#);
    let cases = [
        (bound("x-random", ""), r#"type "x-random" is not supported"#, Err("unsupported")),
        (bound("topic", ""), r#"no "routing_key""#, queues(&[])),
        (bound("fanout", r#""routingKey": "k""#), r#"write "routing_key""#, queues(&["q"])),
        (bound("fanout", "").replacen('{', r#"{"vhosts": [{"name": "a"}],"#, 1), "not listed", queues(&["q"])),
        (internal, "has no effect", queues(&["q"])),
        (from(""), "the default exchange", queues(&[])),
        (from("amq.mine"), "a reserved name", queues(&[])),
        (bound("fanout", "").replace(r#""q""#, r#""amq.q""#), "reserved", queues(&[])),
    ];
    for (json, warning, expected) in cases {
        let definitions = read(&json);
        assert!(definitions.warnings[0].contains(warning), "{:?}", definitions.warnings);
        assert_eq!(route(&load(&definitions.vhosts["/"]).snapshot(), "x", "", &[]), expected, "{json}");
    }
}

#[test]
fn warnings_are_capped() {
    let queues: String = (0..500).map(|n| format!(r#"{{"name": "amq.{n}"}},"#)).collect();
    let warnings = read(&format!(r#"{{"queues": [{queues}]}}"#)).warnings;
    assert_eq!(warnings[50..], ["and 450 more warnings of the rule reserved-name"]);
}

#[test]
fn queue_limits_combine_as_in_rabbitmq() {
    use Overflow::{Block, DropHead, RejectPublish, RejectPublishDlx};
    let (drop_9, reject_7) =
        (r#""x-max-length": 9, "x-overflow": "drop-head""#, r#""max-length": 7, "overflow": "reject-publish""#);
    let cases = [
        // type, arguments, apply-to, policy, operator policy
        (["classic", "", "all", "", ""], (None, Block)),
        (["classic", r#""x-max-length": "5""#, "all", "", ""], (Some(5), DropHead)),
        (
            ["classic", r#""x-max-length": 0, "x-overflow": "reject-publish-dlx""#, "all", "", ""],
            (Some(0), RejectPublishDlx),
        ),
        (["classic", r#""x-overflow": "reject-publish""#, "all", "", ""], (None, Block)),
        (["classic", r#""x-max-length": 5"#, "queues", reject_7, ""], (Some(5), RejectPublish)),
        (["classic", drop_9, "classic_queues", reject_7, ""], (Some(7), DropHead)),
        (["quorum", drop_9, "quorum_queues", reject_7, ""], (Some(7), RejectPublish)),
        (["quorum", "", "classic_queues", reject_7, ""], (None, Block)),
        (["classic", "", "exchanges", reject_7, ""], (None, Block)),
        (["stream", "", "queues", reject_7, ""], (None, Block)),
        (["classic", "", "all", reject_7, r#""max-length": 3"#], (Some(3), RejectPublish)),
        (["classic", "", "all", reject_7, r#""max-length": 30"#], (Some(7), RejectPublish)),
    ];
    for ([queue_type, arguments, apply_to, policy, operator], expected) in cases {
        let json = format!(
            r#"{{"queues": [{{"name": "süd", "arguments": {{{arguments}}}}}],
            "vhosts": [{{"name": "/", "metadata": {{"default_queue_type": "{queue_type}"}}}}],
            "policies": [{{"name": "p", "pattern": "^sü", "apply-to": "{apply_to}", "definition": {{{policy}}}}}],
            "parameters": [
                {{"component": "operator_policy", "name": "p", "value": {{"pattern": "", "definition": {{{operator}}}}}}}
            ]}}"#
        );
        let definitions = read(&json);
        let settings = definitions.vhosts["/"].queues[0].settings();
        assert_eq!((settings.capacity, settings.overflow), expected, "{json}");
        assert_eq!(read(&definitions.to_json()).vhosts, definitions.vhosts);
    }
}

#[test]
fn one_policy_governs_each_queue() {
    let definitions = read(
        r#"{"queues": [{"name": "a", "arguments": {"x-dead-letter-routing-key": "own"}}, {"name": "b"}, {"name": "c"}],
        "policies": [
            {"name": "all", "pattern": "", "definition": {"max-length": 1}},
            {"name": "all", "pattern": "", "definition": {"max-length": 2}},
            {"name": "tie", "pattern": "c", "definition": {"max-length": 3}},
            {"name": "top", "pattern": "a", "priority": "1",
             "definition": {"dead-letter-exchange": "dead", "dead-letter-routing-key": "theirs"}}
        ]}"#,
    );
    let queues = &definitions.vhosts["/"].queues;
    assert_eq!(queues.iter().map(|queue| queue.settings().capacity).collect::<Vec<_>>(), [None, Some(2), Some(2)]);
    let settings = queues[0].settings();
    assert_eq!((settings.dead_letter_exchange, settings.dead_letter_key), (Some("dead".into()), Some("own".into())));
    assert!(
        matches!(&definitions.warnings[..], [twice, tie] if twice.contains("declared twice") && tie.contains(r#""all" and "tie" match "c""#))
    );
}

#[test]
fn export_keeps_what_was_set_through_the_api() {
    let router = Router::new();
    for overflow in [Overflow::Block, Overflow::DropHead, Overflow::RejectPublish] {
        let options = QueueOptions::default().capacity(7).overflow(overflow);
        router.declare_queue_with(&format!("{overflow:?}"), options).unwrap();
    }
    router.bind("amq.fanout", "Block", "").unwrap();
    router.set_policy_alternate("amq.direct", Some("amq.fanout")).unwrap();
    router.declare_exchange("amqxdirect", leveret::ExchangeKind::Direct).unwrap();

    let copy = load(&read(&Definitions::from(router.topology()).to_json()).vhosts["/"]);
    for queue in copy.topology().queues {
        assert_eq!((queue.settings().capacity, &*format!("{:?}", queue.settings().overflow)), (Some(7), &*queue.name));
    }
    assert_eq!(route(&copy.snapshot(), "amq.direct", "k", &[]), queues(&["Block"]));
    assert_eq!(route(&copy.snapshot(), "amqxdirect", "k", &[]), queues(&[]));
}

#[test]
fn json_values_keep_their_types() {
    let json = r#"[null,true,1,1.0,-0.0,9223372036854775807,"1",[],{"a":{},"b":0.30000000000000004}]"#;
    let value: Value<'static> = serde_json_lenient::from_str(json).unwrap();
    assert_eq!(serde_json_lenient::to_string(&value).unwrap(), json);
    let unsorted: Headers = serde_json_lenient::from_str(r#"{"b": 1, "a": 2, "b": 3}"#).unwrap();
    assert_eq!(unsorted, Headers::from([("a", 2), ("b", 3)]));
}

#[test]
fn a_policy_that_is_named_twice_is_replaced_with_a_warning() {
    let policy = |length| format!(r#"{{"name": "p", "pattern": "", "definition": {{"max-length": {length}}}}}"#);
    let file =
        |second| read(&format!(r#"{{"queues": [{{"name": "q"}}], "policies": [{}, {}]}}"#, policy(1), policy(second)));
    assert!(file(1).warnings.is_empty());
    assert_eq!(file(2).warnings, [r#"policy "p" is declared twice, differently; the second replaces the first"#]);
    assert_eq!(file(2).vhosts["/"].queues[0].settings().capacity, Some(2));
}

#[test]
fn a_parameter_keeps_only_the_address_of_a_uri() {
    for (uri, kept) in [
        ("amqp://user:SECRET@host:5672/shop", "amqp://host:5672/shop"),
        ("amqp://user:SEC@R/ET@[::1]:5672", "amqp://[::1]:5672"),
        ("amqps://host?keyfile=k&password=SECRET", "amqps://host"),
        ("amqp://", "amqp://"),
        ("amqps://host?password=SEC@RET", "(withheld)"),
        ("amqp://user:12?RET@host", "(withheld)"),
        ("amqp://user:SECRET", "(withheld)"),
        ("user:SECRET@host", "(withheld)"),
    ] {
        let file = |uri| {
            read(&format!(
                r#"{{"parameters": [{{"component": "federation-upstream", "value": {{"uri": ["{uri}"]}}}}]}}"#
            ))
        };
        let value = serde_json_lenient::to_string(&file(uri).parameters[0].value).unwrap();
        assert_eq!(value, format!(r#"{{"uri":["{kept}"]}}"#));
    }
}
