//! RabbitMQ delivers what Leveret predicts.

use leveret::definitions::Definitions;
use rand::prelude::*;
use serde_json::{Value, json};

use super::{Node, assert_exact, assert_faultless, setting};
use crate::{Shop, counts, number};

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn the_shop_loses_and_gains_no_copy() {
    let (node, shop) = (Node::take(), Shop::from_case("definitions/shop"));
    let result = shop.json(&format!("run shop.json --uri {} -C 3000 -x 2 -y 3 --churn 20 --warmup 100ms", node.uri), 0);
    assert_exact(&result);
    assert_eq!((&result["published"], &result["workers"]), (&json!(3000), &Value::Null));
    assert!(number(&result["cpu_seconds"]) > 0.0);

    let narrow = "-C 300 --confirm-window 1 --prefetch 1 --persistent";
    assert_exact(&shop.json(&format!("run SHOP --uri {} {narrow}", node.uri), 0));
    node.assert_clean();
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn the_copy_keeps_every_routing_rule() {
    let node = Node::take();
    for case in [
        "conformance/alternate",
        "conformance/alternate-policy",
        "conformance/builtin",
        "conformance/cc-bcc",
        "conformance/consistent-hash",
        "conformance/exchange-graphs",
        "conformance/headers-values",
        "conformance/headers-void",
        "conformance/vhosts",
        "definitions/export-3x-cluster",
    ] {
        println!("{case}");
        assert_exact(&Shop::from_case(case).json(&format!("run SHOP --uri {} -C 600", node.uri), 0));
    }
    node.assert_clean();
}

/// Exchanges of four kinds, bound at random to each other and to queues.
fn random_definitions(seed: u64) -> Value {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut pick = |choices: &[&'static str]| *choices.choose(&mut rng).unwrap();
    let (exchanges, queues) = (["a", "b", "c", "d", "e", "f"], ["p", "q", "r", "s", "t"]);
    let declared = exchanges.map(|name| {
        let arguments = json!({pick(&["alternate-exchange", "unused"]): pick(&exchanges)});
        json!({"name": name, "type": pick(&["direct", "fanout", "topic", "topic", "headers"]), "arguments": arguments})
    });
    let bindings = [(); 24].map(|()| {
        let kind = pick(&["queue", "queue", "exchange"]);
        json!({
            "source": pick(&exchanges), "destination_type": kind,
            "destination": pick(if kind == "queue" { &queues } else { &exchanges }),
            "routing_key": ([(); 2].map(|()| pick(&["x", "y", "z", "*", "#"])).join(".")),
            "arguments": {
                "x-match": pick(&["all", "any"]), pick(&["h", "i"]): pick(&["1", "2"]), "j": pick(&["1", "2"]),
            },
        })
    });
    json!({"exchanges": declared, "queues": queues.map(|name| json!({"name": name})), "bindings": bindings})
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn random_topologies_lose_and_gain_no_copy() {
    let (node, shop) = (Node::take(), Shop::new());
    for seed in 0..8 {
        shop.write("random.json", &random_definitions(seed).to_string());
        assert_exact(&shop.json(&format!("run random.json --uri {} -C 500 --seed {seed}", node.uri), 0));
    }
    node.assert_clean();
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn queue_types_come_from_the_file() {
    let node = Node::take();
    for kind in ["quorum", "stream"] {
        let shop = Shop::with_audit_arguments(json!({"x-queue-type": kind}));
        let child = crate::signals::running(&shop, &format!("run SHOP --uri {} -r 200 -z 5m --persistent", node.uri));
        let queues = node.ctl(&["list_queues", "name", "type"]);
        crate::signals::signal(&child, "INT");
        assert_faultless(&crate::signals::result(child, 130));
        assert!(queues.contains(&format!(".audit\t{kind}")), "{queues}");
    }
    node.assert_clean();
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn a_policy_becomes_arguments_and_what_a_full_queue_discards_is_not_lost() {
    let (node, shop) = (Node::take(), Shop::new());
    for (overflow, fate) in [("drop-head", "dead_lettered"), ("reject-publish", "rejected")] {
        let definition = json!({
            "max-length": 5, "overflow": overflow, "federation-upstream-set": "all",
            "dead-letter-exchange": "", "dead-letter-routing-key": "dead",
        });
        let definitions = json!({
            "queues": [{"name": "short"}, {"name": "dead"}],
            "policies": [{"name": "cap", "pattern": "^short$", "definition": definition}],
        });
        shop.write("shop.json", &definitions.to_string());
        shop.write_messages([json!({"exchange": "", "routing_key": "short"})]);

        let words = format!("run SHOP --uri {} -C 200 --consumer-delay short=stalled", node.uri);
        let result = shop.json(&words, 0);
        assert_faultless(&result);
        assert_eq!(counts(&result, ["queued", fate, "dropped"]), [5, 195, 0]);
        assert!(result["warnings"].to_string().contains("not applied: federation-upstream-set"), "{result}");
    }
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn a_sweep_runs_against_several_uris() {
    let (node, shop) = (Node::take(), Shop::new());
    let mut sweep = shop.command("sweep SHOP --values 200,400 -C 100 -x 2 --json");
    let output = sweep.env("LEVERET_URI", format!("{0} {0}/%2f", node.uri)).output().unwrap();
    let result: Value = serde_json::from_str(&crate::checked(output, 0).0).unwrap();
    for index in 0..2 {
        assert_exact(&result["points"][index]);
        assert_eq!(result["points"][index]["target"], format!("{0} {0}", node.uri));
    }
    node.assert_clean();
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn results_name_the_brokers_version_and_say_that_the_machine_is_not_its_own() {
    let (node, shop) = (Node::take(), Shop::new());
    let version = format!("RabbitMQ {}", node.ctl(&["version"]).trim());
    let tls = format!("{} --ca-file {}", setting("LEVERET_TEST_TLS_URI"), setting("LEVERET_TEST_CA_FILE"));
    for (command, uri) in [("run", &tls), ("run --repeat 2", &node.uri), ("sweep --values 500", &node.uri)] {
        let result = shop.json(&format!("{command} SHOP --uri {uri} -C 20 --html report.html"), 0);
        assert_eq!(result["broker_version"], *version, "{command}");
        let page = shop.read("report.html");
        assert!(page.contains(&version) && page.contains("machine, not the broker"), "{page}");
    }

    // The smallest payload has no room for the time at which it was sent.
    for (size, timed) in [(24, json!(25)), (16, Value::Null)] {
        let result = shop.json(&format!("run SHOP --uri {} -C 20 -r 500 --size {size}", node.uri), 0);
        assert_exact(&result);
        assert_eq!(result["uncorrected_latency_ns"]["samples"], timed);
    }
    node.assert_clean();
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn rabbitmq_imports_exported_definitions() {
    let (node, shop) = (Node::take(), Shop::from_case("definitions/shop"));
    let path = shop.0.path().join("shop.json");
    let mut ours = Definitions::read(&path).unwrap();
    let mut topology = ours.vhosts.remove("/").unwrap();
    // `rabbitmqctl` leaves internal exchanges out of an export.
    topology.exchanges.iter_mut().for_each(|exchange| exchange.options.internal = false);
    ours.vhosts.insert("imported".into(), topology);
    ours.write(std::fs::File::create(&path).unwrap()).unwrap();

    node.ctl(&["import_definitions", path.to_str().unwrap()]);
    let theirs = Definitions::from_slice(node.ctl(&["export_definitions", "-"]).as_bytes());
    node.ctl(&["delete_vhost", "imported"]);

    let [ours, theirs] = [ours, theirs.unwrap()].map(|definitions| {
        let topology = &definitions.vhosts["imported"];
        let exchanges = topology.exchanges.iter().map(|exchange| format!("{exchange:?}"));
        let bindings = topology.bindings.iter().map(|binding| format!("{binding:?}"));
        let queues = topology.queues.iter().map(|queue| {
            format!("{} {:?} {:?}", queue.name, queue.settings().capacity, queue.settings().dead_letter_exchange)
        });
        exchanges.chain(bindings).chain(queues).collect::<std::collections::BTreeSet<_>>()
    });
    assert_eq!(ours, theirs);
}
