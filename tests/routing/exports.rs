//! Exports whose right reading takes more than the four exchange types: the files of `tests/data/mistakes/load`.

use leveret::definitions::{Definitions, WarningRule};
use leveret::{Binding, ExchangeKind, Headers, Query, QueueSettings, QueueType, Router, Scratch, Value};

use crate::{answer, data, load, queues, route};

/// Each also reads back the same from its export.
fn read(name: &str) -> Definitions {
    let definitions = Definitions::from_slice(data(&format!("mistakes/load/{name}.json")).as_bytes()).unwrap();
    assert_eq!(Definitions::from_slice(definitions.to_json().as_bytes()).unwrap().vhosts, definitions.vhosts);
    definitions
}

fn router(name: &str) -> Router {
    load(&read(name).vhosts["/"])
}

fn settings(name: &str) -> Vec<QueueSettings> {
    read(name).vhosts["/"].queues.iter().map(|queue| queue.settings()).collect()
}

fn rules(definitions: &Definitions) -> Vec<WarningRule> {
    definitions.warnings.iter().map(|warning| warning.rule).collect()
}

#[test]
fn a_policy_with_a_setting_that_the_type_lacks_is_passed_over() {
    for (name, expected) in [("classic", None), ("quorum", Some("gone")), ("stream", None)] {
        assert_eq!(settings(&format!("policy-skips-{name}"))[0].dead_letter_exchange.as_deref(), expected, "{name}");
    }
}

#[test]
fn the_default_type_passes_over_what_must_be_classic() {
    assert_eq!(settings("default-queue-type"), [(); 3].map(|()| QueueSettings::default()));
    assert_eq!(QueueSettings::default().queue_type, QueueType::Classic);
}

#[test]
fn what_a_broker_would_refuse_still_loads() {
    assert_eq!(router("refused-by-4.3").snapshot().queues().count(), 5);
}

#[test]
fn federations_own_exchange_is_a_fanout() {
    let reached = route(&router("federation-upstream").snapshot(), "orders", "order.x", &[]);
    assert_eq!(reached, queues(&["federation: orders -> rabbit@b", "local"]));
}

#[test]
fn the_event_exchange_can_be_bound() {
    let definitions = read("event-exchange");
    assert_eq!(rules(&definitions), []);
    let router = load(&definitions.vhosts["/"]);
    assert!(router.topology().bindings.contains(&Binding::queue("amq.rabbitmq.event", "ev", "#")));
    assert_eq!(route(&router.snapshot(), "amq.rabbitmq.event", "k", &[]), Err("access_refused"));
}

#[test]
fn lavinmqs_exports_load() {
    assert_eq!(route(&router("lavinmq-alternate").snapshot(), "x", "k", &[]), queues(&["lost"]));
    assert_eq!(router("lavinmq-mqtt").snapshot().binding_count(), 1);

    let from_rabbitmq = data("mistakes/load/lavinmq-alternate.json").replace("lavinmq_version", "rabbit_version");
    let snapshot = load(&Definitions::from_slice(from_rabbitmq.as_bytes()).unwrap().vhosts["/"]).snapshot();
    assert_eq!(route(&snapshot, "x", "k", &[]), queues(&[]));

    let ring = data("mistakes/load/hash-order-a.json").replacen('{', r#"{"lavinmq_version": "2.9.1","#, 1);
    assert_eq!(rules(&Definitions::from_slice(ring.as_bytes()).unwrap()), [WarningRule::DifferentHash]);
}

#[test]
fn a_delayed_message_reaches_the_alternate_too() {
    let router = router("delayed-with-alternate");
    router.add_binding(&Binding::exchange("amq.topic", "d", "#")).unwrap();
    let (snapshot, mut scratch) = (router.snapshot(), Scratch::new());
    let cases =
        [(Value::Int(0), &["q"][..]), (5.into(), &["ae", "q"]), ("5".into(), &["ae", "q"]), ((-5).into(), &["q"])];
    for exchange in ["d", "amq.topic"] {
        for (delay, expected) in cases.clone() {
            let headers = Headers::from([("x-delay", delay)]);
            let query = Query { exchange: snapshot.exchange_id(exchange).unwrap(), key: b"k", headers: &headers };
            for routed in snapshot.route_batch([query; 100], &mut scratch).iter() {
                assert_eq!(answer(&snapshot, routed), queues(expected), "{exchange} {headers:?}");
            }
            assert_eq!(route(&snapshot, exchange, "k", &headers), queues(expected));
        }
    }
}

/// The picks follow from Erlang's own hashes of these keys, which `placement.rs` lists.
#[test]
fn a_modulus_hash_picks_among_its_destinations_in_order_of_name() {
    let router = router("modulus-hash");
    let cc = Headers::from([("CC", vec![Value::from(""), "c".into()])]);
    let picks = || {
        [("", &Headers::new()), ("a", &Headers::new()), ("a", &cc)]
            .map(|(key, headers)| route(&router.snapshot(), "m", key, headers).unwrap().concat())
    };
    assert_eq!(picks(), ["b", "a", "b"]);

    router.declare_exchange("z", ExchangeKind::Fanout).unwrap();
    router.declare_queue("onward").unwrap();
    router.bind("z", "onward", "").unwrap();
    router.add_binding(&Binding::exchange("m", "z", "")).unwrap();
    router.bind("m", "a", "again").unwrap();
    assert_eq!(picks(), ["a", "a", "b"]);
    let topology = router.topology();
    let mut index = leveret::explain::BindingIndex::new(&topology).unwrap();
    for key in (0..50).map(|n| n.to_string()) {
        let picked = route(&router.snapshot(), "m", &key, &[]).unwrap().concat().replace("onward", "z");
        let explained = index.matching("m", &key, &[]).unwrap().next().unwrap();
        assert_eq!(topology.bindings[explained].destination.name(), picked);
    }

    router.delete_exchange("z").unwrap();
    router.unbind("m", "a", "again").unwrap();
    assert_eq!(picks(), ["b", "a", "b"]);
}
