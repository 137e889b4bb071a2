//! What a queue's options, arguments and policies amount to.

use std::time::Duration;

use leveret::definitions::{Definitions, Object, Version, WarningRule};
use leveret::policy::{Origin, Priorities, Standing};
use leveret::{Headers, Overflow, Queue, QueueOptions, QueueType, Router, TopologyError, Value};
use serde_json_lenient::{Value as Json, json};

use crate::{data, load};

/// A file with the queue `q`, and a policy and an operator policy for it.
fn file(arguments: Json, policy: Json, operator: Json) -> Definitions {
    let file = json!({
        "queues": [{"name": "q", "arguments": arguments}],
        "policies": [{"name": "policy", "pattern": "^q", "definition": policy}],
        "parameters": [{"component": "operator_policy", "name": "operator", "value": {"pattern": "", "definition": operator}}],
    });
    Definitions::from_slice(file.to_string().as_bytes()).unwrap()
}

fn queue(definitions: &Definitions) -> &Queue {
    &definitions.vhosts["/"].queues[0]
}

fn with(arguments: impl Into<Headers>) -> QueueOptions {
    QueueOptions::default().arguments(arguments)
}

#[test]
fn each_setting_has_its_precedence_and_its_origin() {
    let none = || Json::Null;
    let cases = [
        // type, setting, argument, policy, operator policy, value in force, origin
        ("classic", "message-ttl", json!(9), json!(7), none(), json!(7), "policy"),
        ("classic", "message-ttl", json!(5), json!(7), json!(6), json!(5), "argument"),
        ("quorum", "max-length-bytes", none(), json!(7), json!(6), json!(6), "operator"),
        ("classic", "expires", json!("9"), none(), none(), json!(9), "argument"),
        ("quorum", "dead-letter-exchange", json!("own"), json!("theirs"), none(), json!("own"), "argument"),
        ("quorum", "delivery-limit", none(), none(), none(), json!(20), "default"),
        ("quorum", "delivery-limit", json!(-1), none(), none(), json!(-1), "argument"),
        ("quorum", "delivery-limit", json!(-1), json!(50), none(), json!(50), "policy"),
        ("stream", "max-length-bytes", json!(5), json!(7), json!(9), json!(7), "policy"),
        ("stream", "max-length-bytes", json!(5), json!(7), json!(6), json!(6), "operator"),
        ("stream", "max-age", json!("1D"), json!("7D"), none(), json!("7D"), "policy"),
        ("classic", "overflow", json!("drop-head"), none(), json!("reject-publish"), json!("drop-head"), "argument"),
        (
            "classic",
            "overflow",
            none(),
            json!("drop-head"),
            json!("reject-publish"),
            json!("reject-publish"),
            "operator",
        ),
        ("classic", "overflow", none(), none(), none(), json!("drop-head"), "default"),
        ("quorum", "overflow", json!("reject-publish-dlx"), none(), none(), json!("drop-head"), "argument"),
    ];
    for (queue_type, name, argument, policy, operator, value, origin) in cases {
        let arguments = json!({"x-queue-type": queue_type, "x-max-length": 1, format!("x-{name}"): argument});
        let definitions = file(arguments, json!({name: policy}), json!({name: operator}));
        let setting = queue(&definitions).setting(name).unwrap();
        let found = match setting.origin {
            Origin::Policy(policy) => policy.name.clone(),
            other => format!("{other:?}").to_lowercase(),
        };
        assert_eq!((json!(setting.value), &*found), (value, origin), "{queue_type} {name}");

        let flattened = Queue { name: "q".into(), options: queue(&definitions).effective_options() };
        assert_eq!(flattened.settings(), queue(&definitions).settings(), "{queue_type} {name}");
        assert_eq!(flattened.setting(name).unwrap().value, setting.value);
    }
}

#[test]
fn policies_win_tie_lose_or_are_passed_over() {
    let policy = |name, priority, definition| json!({"name": name, "pattern": "", "priority": priority, "definition": definition});
    let file = json!({"queues": [{"name": "q"}], "policies": [
        policy("low", 0, json!({"message-ttl": 1})),
        policy("first", 1, json!({"max-length": 1})),
        policy("second", 1, json!({"max-length": 2})),
        policy("quorum", 2, json!({"max-length": 3, "delivery-limit": 3})),
    ]});
    let definitions = Definitions::from_slice(file.to_string().as_bytes()).unwrap();
    let standings = Vec::from_iter(queue(&definitions).policies().map(|(policy, standing)| (&*policy.name, standing)));
    let passed_over = Standing::Unsupported("delivery-limit");
    assert_eq!(
        standings,
        [("quorum", passed_over), ("first", Standing::Wins), ("second", Standing::Ties), ("low", Standing::Loses)]
    );
    let settings = queue(&definitions).settings();
    assert_eq!((settings.capacity, settings.message_ttl, settings.delivery_limit), (Some(1), None, None));
}

#[test]
fn arguments_count_as_the_methods_do() {
    let plain = QueueOptions::default;
    let pairs = [
        (plain().message_ttl(Duration::from_micros(1500)), with([("x-message-ttl", 2)])),
        (plain().capacity(3).overflow(Overflow::DropHead), with([("x-max-length", 3)])),
        (plain().max_bytes(3).overflow(Overflow::DropHead), with([("x-max-length-bytes", 3)])),
        (
            plain().capacity(3).overflow(Overflow::RejectPublishDlx),
            with([("x-overflow", "reject-publish-dlx")]).capacity(3),
        ),
        (plain().delivery_limit(0), with([("x-delivery-limit", 0)])),
        (plain().queue_type(QueueType::Quorum), with([("x-queue-type", "quorum")])),
        (
            plain().dead_letter_exchange("").dead_letter_key("k"),
            with([("x-dead-letter-exchange", ""), ("x-dead-letter-routing-key", "k")]),
        ),
    ];
    for (methods, arguments) in pairs {
        let router = Router::new();
        let id = router.declare_queue_with("q", methods.clone()).unwrap();
        assert_eq!(router.declare_queue_with("q", arguments.clone()), Ok(id));
        assert!(matches!(router.declare_queue("q"), Err(TopologyError::Redeclared { .. })), "{methods:?}");

        let settings = router.snapshot().queue_settings(id).cloned().unwrap();
        assert_eq!(Queue { name: "q".into(), options: arguments }.settings(), settings);
        let exported = Definitions::from(router.topology()).to_json();
        assert_eq!(queue(&Definitions::from_slice(exported.as_bytes()).unwrap()).settings(), settings, "{exported}");
    }
}

#[test]
fn bad_values_are_refused_with_their_cause() {
    for (options, expected) in [
        (with([("x-message-ttl", "5000")]), r#"queue "q": x-message-ttl must be a whole number"#),
        (with([("x-max-length", -1)]), "must not be negative"),
        (with([("x-overflow", "block")]), "must be drop-head, reject-publish or reject-publish-dlx"),
        (with([("x-queue-type", "quorom")]), "must be classic, quorum or stream"),
        (with([("x-dead-letter-exchange", 1)]), "must be a string"),
        (QueueOptions::default().dead_letter_exchange("x".repeat(5000)), "at most 4096 bytes"),
        (QueueOptions::default().dead_letter_key("k"), "no dead-letter exchange"),
        (QueueOptions::default().max_bytes(0), "must be at least 1"),
    ] {
        let error = Router::new().declare_queue_with("q", options).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_loaded_queue_is_redeclared_without_what_its_policy_gives() {
    let definitions =
        file(json!({"x-message-ttl": 9}), json!({"max-length": 5, "dead-letter-exchange": "dead"}), json!({}));
    let router = load(&definitions.vhosts["/"]);
    let own = || QueueOptions::default().message_ttl(Duration::from_millis(9));
    let id = router.declare_queue_with("q", own()).unwrap();
    assert_eq!(router.snapshot().queue_settings(id).unwrap().capacity, Some(5));
    assert!(router.declare_queue_with("q", own().dead_letter_exchange("dead")).is_err());
    assert_eq!(router.load(&definitions.vhosts["/"]), Ok(()));

    let exported = Definitions::from_slice(Definitions::from(router.topology()).to_json().as_bytes()).unwrap();
    assert_eq!(queue(&exported).options.arguments, Headers::from([("x-message-ttl", 9)]));
    assert_eq!(queue(&exported).settings(), queue(&definitions).settings());

    // The other way round the policy could not take effect, which must not pass in silence.
    let router = Router::new();
    router.declare_queue_with("q", own()).unwrap();
    assert_eq!(
        router.load(&definitions.vhosts["/"]),
        Err(TopologyError::Redeclared { name: "q".into(), property: "policy" })
    );
}

#[test]
fn a_vhosts_default_type_need_not_be_repeated() {
    let file = br#"{"vhosts": [{"name": "/", "metadata": {"default_queue_type": "quorum"}}],
        "queues": [{"name": "q", "arguments": {"x-queue-type": "quorum"}}]}"#;
    let router = load(&Definitions::from_slice(file).unwrap().vhosts["/"]);
    assert!(router.declare_queue("q").is_ok());
    assert!(router.declare_queue_with("q", QueueOptions::default().queue_type(QueueType::Classic)).is_err());

    router.declare_queue("z").unwrap();
    let exported = Definitions::from_slice(Definitions::from(router.topology()).to_json().as_bytes()).unwrap();
    let types = Vec::from_iter(exported.vhosts["/"].queues.iter().map(|queue| queue.settings().queue_type));
    assert_eq!(types, [QueueType::Quorum, QueueType::Classic]);
}

#[test]
fn loading_warns_once_of_each_setting_without_effect() {
    let arguments =
        json!({"x-consumer-timeout": 5, "x-mesage-ttl": 1, "x-queue-mode": "lazy", "x-single-active-consumer": false});
    let definitions = file(arguments, json!({"expires": 9, "ha-mode": "all", "message-ttl": 1}), json!({}));
    assert_eq!(queue(&definitions).ignored_settings(), ["expires", "x-consumer-timeout", "x-mesage-ttl"]);
    assert_eq!(definitions.warnings.len(), 3);

    let queues =
        json!({"queues": (["a", "b"].map(|name| json!({"name": name, "arguments": {"x-consumer-timeout": 5}})))});
    let warnings = Definitions::from_slice(queues.to_string().as_bytes()).unwrap().warnings;
    assert_eq!(warnings, [r#"queue "a" and 1 more: the engine does not act on "x-consumer-timeout""#]);
    assert_eq!(
        (warnings[0].rule, &warnings[0].object),
        (WarningRule::IgnoredSetting, &Some(Object::Queue("a".into())))
    );
}

#[test]
fn loading_leaves_out_a_bad_value_with_a_warning() {
    let definitions = file(json!({"x-message-ttl": "soon"}), json!({}), json!({}));
    assert_eq!(queue(&definitions).options.arguments.get("x-message-ttl"), None::<&Value>);
    assert!(matches!(&definitions.warnings[..], [only] if only.rule == WarningRule::BadValue));
}

#[test]
fn a_built_in_exchange_keeps_its_policy_through_a_router() {
    let file =
        br#"{"policies": [{"name": "p", "pattern": "topic", "definition": {"alternate-exchange": "amq.fanout"}}]}"#;
    let definitions = Definitions::from_slice(file).unwrap();
    let router = load(&definitions.vhosts["/"]);
    let snapshot = router.snapshot();
    let topic = snapshot.exchange(snapshot.exchange_id("amq.topic").unwrap()).unwrap();
    assert_eq!(topic.alternate_setting().unwrap().origin, Origin::Policy(&definitions.policies[0]));

    let exported = Definitions::from(router.topology()).to_json();
    assert_eq!(
        Definitions::from_slice(exported.as_bytes()).unwrap(),
        Definitions { is_nameless: false, ..definitions }
    );
}

#[test]
fn queues_that_are_declared_alike_share_their_settings() -> Result<(), TopologyError> {
    let router = Router::new();
    let kinds = || {
        let retry = QueueOptions::default().message_ttl(Duration::from_secs(5)).dead_letter_exchange("");
        [QueueOptions::default(), QueueOptions::default().capacity(5), with([("x-max-length", 5)]), retry]
    };
    let mut declared = Vec::new();
    for options in [kinds(), kinds()].concat() {
        declared.push((router.declare_queue_with("", options.clone())?, options));
        // A kind of its own in between does not make the others forgotten.
        router.declare_queue_with("", QueueOptions::default().capacity(100 + declared.len()))?;
    }
    let snapshot = router.snapshot();
    for ((first, _), (second, options)) in declared.iter().zip(&declared[4..]) {
        let [first_settings, settings] = [first, second].map(|&id| snapshot.queue_settings(id).unwrap());
        assert!(std::ptr::eq(first_settings, settings));
        assert_eq!(snapshot.queue(*second).unwrap().options, *options);
        assert_eq!(*settings, Queue { name: "q".into(), options: options.clone() }.settings());
    }
    Ok(())
}

#[test]
fn a_vhost_without_queues_keeps_its_default_type() {
    let file = br#"{"vhosts": [{"name": "/", "metadata": {"default_queue_type": "quorum"}}]}"#;
    let definitions = Definitions::from_slice(file).unwrap();
    assert_eq!(Definitions::from_slice(definitions.to_json().as_bytes()).unwrap(), definitions);
    let options = definitions.apply_policies("/", "q", QueueOptions::default()).unwrap();
    assert_eq!(Queue { name: "q".into(), options }.settings().queue_type, QueueType::Quorum);
}

fn quorum_queue(version: Version, arguments: Json) -> Queue {
    let mut file = json!({"queues": [{"name": "q", "arguments": arguments}]});
    file["queues"][0]["arguments"]["x-queue-type"] = "quorum".into();
    queue(&Definitions::from_slice_for(file.to_string().as_bytes(), Some(version)).unwrap()).clone()
}

#[test]
fn a_quorum_queue_follows_its_version() {
    let strict = Priorities::Strict { max: 31, default: 4 };
    for (version, limit, priorities, counts_nacks, negative_limit, requeues_to_back) in [
        (Version::V3_13, None, Priorities::Ignored, true, Some(0), true),
        (Version::V4_0, Some(20), Priorities::HighAndNormal, true, None, true),
        (Version::V4_1, Some(20), Priorities::HighAndNormal, true, None, true),
        (Version::V4_2, Some(20), Priorities::HighAndNormal, true, None, true),
        (Version::V4_3, Some(20), strict, false, None, false),
    ] {
        let [plain, limited, negative] = [json!({}), json!({"x-delivery-limit": 3}), json!({"x-delivery-limit": -1})]
            .map(|arguments| quorum_queue(version, arguments).settings());
        assert_eq!((plain.delivery_limit, plain.priorities), (limit, priorities), "{version}");
        assert_eq!((limited.counts_nacks, limited.requeues_to_back), (counts_nacks, false), "{version}");
        assert_eq!(negative.delivery_limit, negative_limit, "{version}");
        let unlimited = if limit.is_none() { plain } else { negative };
        assert_eq!(unlimited.requeues_to_back, requeues_to_back, "{version}");
    }
}

#[test]
fn the_version_is_the_given_one_or_the_files_own_and_survives_a_router_and_an_export() {
    let file = data("mistakes/versions/313-quorum-no-limit.json");
    for (given, limit) in [(None, None), (Some(Version::V4_1), Some(20))] {
        let definitions = Definitions::from_slice_for(file.as_bytes(), given).unwrap();
        let exported = Definitions::from(load(&definitions.vhosts["/"]).topology()).to_json();
        let again = Definitions::from_slice(exported.as_bytes()).unwrap();
        assert_eq!(again.version(), given.unwrap_or(Version::V3_13));
        assert_eq!(queue(&again).settings().delivery_limit, limit);
        let restated = Queue { name: "q".into(), options: queue(&again).effective_options() };
        assert_eq!(restated.settings(), queue(&definitions).settings());
    }
    let declared = Queue { name: "q".into(), options: QueueOptions::default().queue_type(QueueType::Quorum) };
    assert_eq!(declared.settings(), quorum_queue(Version::V4_2, json!({})).settings());
}

#[test]
fn a_leader_locator_keeps_a_policy_from_a_classic_queue_on_3_13() {
    let file = data("mistakes/versions/313-leader-locator.json");
    let old = Definitions::from_slice(file.as_bytes()).unwrap();
    assert_eq!(queue(&old).policies().next().unwrap().1, Standing::Unsupported("queue-leader-locator"));
    assert_eq!(queue(&old).settings().message_ttl, None);
    let new = Definitions::from_slice_for(file.as_bytes(), Some(Version::V4_0)).unwrap();
    assert_eq!(queue(&new).settings().message_ttl, Some(Duration::from_secs(1)));
}

#[test]
fn at_least_once_needs_an_exchange_and_reject_publish() {
    let whole = json!({
        "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish", "x-dead-letter-exchange": "",
    });
    let holds = |arguments| quorum_queue(Version::V4_2, arguments).settings().dead_letters_at_least_once;
    assert!(holds(whole.clone()));
    for argument in whole.as_object().unwrap().keys() {
        let mut partial = whole.clone();
        partial.as_object_mut().unwrap().remove(argument);
        assert!(!holds(partial), "without {argument}");
    }
}

#[test]
fn an_engine_plays_a_loaded_queue_by_its_version() {
    const TRIES: usize = 30;
    let file = data("mistakes/versions/313-quorum-no-limit.json");
    for (version, expected) in [(None, TRIES), (Some(Version::V4_2), 21)] {
        let engine = leveret::Engine::<u8>::start().unwrap();
        engine.load(&Definitions::from_slice_for(file.as_bytes(), version).unwrap().vhosts["/"]).unwrap();
        let mut consumer = engine.share("jobs").unwrap();
        engine.publish("", "jobs", 1).unwrap();
        let deliveries = (0..TRIES).map_while(|_| consumer.try_recv().ok().map(|job| job.requeue()));
        assert_eq!(deliveries.count(), expected, "{version:?}");
    }
}
