//! MQTT and NATS exchanges: what they refuse, how a miss is explained, and what becomes of them in a definitions file.
//! What they match is in the table of cases, in the property tests and in [`servers`].

mod clients;
mod servers;

use leveret::ExchangeKind::{self, Mqtt, Nats};
use leveret::definitions::Definitions;
use leveret::explain::Explainer;
use leveret::{Binding, ExchangeOptions, Router, SubjectError, TopologyError};

use crate::{load, queues, route};

/// A router with the exchange `x` and the queue `q`.
fn router(options: impl Into<ExchangeOptions>) -> Router {
    let router = Router::new();
    router.declare_exchange("x", options).unwrap();
    router.declare_queue("q").unwrap();
    router
}

#[test]
fn a_forbidden_pattern_is_refused_with_its_reason() {
    let rows = [
        (Mqtt, "", SubjectError::Empty),
        (Mqtt, "a/#/b", SubjectError::WildcardNotLast("#")),
        (Mqtt, "#/", SubjectError::WildcardNotLast("#")),
        (Mqtt, "a#", SubjectError::WildcardInLevel("#")),
        (Mqtt, "a.#", SubjectError::WildcardInLevel("#")),
        (Mqtt, "a/b+/c", SubjectError::WildcardInLevel("+")),
        (Mqtt, "a\0", SubjectError::Character('\0')),
        (Mqtt, "$share/workers/jobs/#", SubjectError::SharedSubscription),
        (Nats, "", SubjectError::Empty),
        (Nats, "a.>.b", SubjectError::WildcardNotLast(">")),
        (Nats, "a..b", SubjectError::EmptyToken),
        (Nats, "a.", SubjectError::EmptyToken),
        (Nats, "a b", SubjectError::Character(' ')),
    ];
    for (kind, pattern, reason) in rows {
        let router = router(kind.clone());
        assert_eq!(router.bind("x", "q", pattern), Err(TopologyError::BadPattern { pattern: pattern.into(), reason }));
        assert_eq!(router.snapshot().binding_count(), 0);
        assert_eq!(router.unbind("x", "q", pattern), Ok(()));
        assert!(!Binding::queue("x", "q", pattern).matches(&kind, pattern.as_bytes(), &[]));
    }
    let error = router(Mqtt).bind("x", "q", "a/#/b").unwrap_err();
    assert_eq!(error.to_string(), r##"the pattern "a/#/b" cannot be bound: the wildcard "#" must come last"##);
}

#[test]
fn a_forbidden_key_is_unroutable_and_so_goes_to_the_alternate() {
    for (kind, everything, key) in [(Mqtt, "#", "a/+"), (Nats, ">", "a..b")] {
        let router = router(ExchangeOptions::new(kind.clone()).alternate("amq.fanout"));
        router.declare_queue("unroutable").unwrap();
        router.bind("amq.fanout", "unroutable", "").unwrap();
        router.bind("x", "q", everything).unwrap();
        assert!(kind.check_key(key).is_err());
        assert_eq!(route(&router.snapshot(), "x", key, &[]), queues(&["unroutable"]));
    }
}

#[test]
fn an_mqtt_key_must_be_text() {
    let router = router(Mqtt);
    router.bind("x", "q", "#").unwrap();
    assert_eq!(router.reader().route("x", b"a/\xff", &[]).unwrap(), []);
    assert_eq!(Mqtt.check_key(b"a/\xff"), Err(SubjectError::NotUtf8));
    assert_eq!(ExchangeKind::Topic.check_key(b"a..\xff#"), Ok(()));
}

#[test]
fn a_miss_is_explained_by_the_rules_of_its_protocol() {
    let rows = [
        (Mqtt, "hall/+/light", "hall/1/heat", r#"word 3 is "heat", not "light""#),
        (Mqtt, "hall/+", "hall/1/heat", "the pattern takes 2 words and the key has 3"),
        (Mqtt, "hall/#", "Hall/1", "it differs only in upper and lower case"),
        (Mqtt, "#", "$SYS/load", "a wildcard in the first level does not match a key that starts with $"),
        (Mqtt, "#", "hall/+", r#"the key is not allowed: MQTT allows the wildcard "+" only in a subscription"#),
        (Nats, "hall.>", "hall", "the pattern takes at least 2 words and the key has 1"),
        (Nats, "hall.#", "hall.1", r##"word 2 is "1", not "#""##),
        (Nats, "hall*.>", "hall7.heat", r#""hall*" is literal: a wildcard must be a whole word"#),
        (Nats, ">", "", "the key is not allowed: it is empty"),
    ];
    for (kind, pattern, key, reason) in rows {
        let router = router(kind);
        router.bind("x", "q", pattern).unwrap();
        let (snapshot, topology) = (router.snapshot(), router.topology());
        let steps = Explainer::new(&snapshot, &topology).unwrap().explain("x", key, &[]).unwrap().steps;
        assert_eq!(Vec::from_iter(steps[0].nearest[0].reasons.iter().map(ToString::to_string)), [reason]);
    }
}

#[test]
fn an_explanation_names_the_patterns_that_matched() {
    let router = router(Mqtt);
    ["hall/#", "+/heat", "+/light"].iter().for_each(|pattern| router.bind("x", "q", pattern).unwrap());
    let (snapshot, topology) = (router.snapshot(), router.topology());
    let steps = Explainer::new(&snapshot, &topology).unwrap().explain("x", "hall/heat", &[]).unwrap().steps;
    assert_eq!(Vec::from_iter(steps[0].matched.iter().map(|binding| &*binding.key)), ["+/heat", "hall/#"]);
}

#[test]
fn an_export_names_a_plugin_type_that_nothing_routes_by() {
    for (kind, everything) in [(Mqtt, "#"), (Nats, ">")] {
        let router = router(kind.clone());
        router.bind("x", "q", everything).unwrap();
        let read = Definitions::from_slice(Definitions::from(router.topology()).to_json().as_bytes()).unwrap();
        assert!(read.warnings.iter().any(|warning| warning.to_string().contains(kind.as_str())));
        assert_eq!(route(&load(&read.vhosts["/"]).snapshot(), "x", "a", &[]), Err("unsupported"));
    }
}
