//! A run leaves a broker as it found it.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use serde_json::json;

use super::{Node, assert_exact, assert_faultless};
use crate::signals::{result, running, signal};
use crate::{Shop, counts};

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn real_data_under_the_same_names_is_untouched() {
    let (node, shop) = (Node::take(), Shop::new());
    let queue = |name: &str, arguments| json!({"vhost": "live", "name": name, "durable": true, "arguments": arguments});
    let binding = |source: &str, queue: &str| {
        json!({
            "vhost": "live", "source": source, "destination": queue, "destination_type": "queue", "routing_key": "#",
        })
    };
    let exchange = |name: &str, kind: &str| json!({"vhost": "live", "name": name, "type": kind, "durable": true});
    let mut definitions = json!({
        "vhosts": [{"name": "live"}],
        "permissions": [{"user": "guest", "vhost": "live", "configure": ".*", "write": ".*", "read": ".*"}],
        "exchanges": [exchange("orders", "topic"), exchange("empty", "direct"), exchange("strays", "fanout")],
        "queues": [
            queue("audit", json!({})),
            queue("strays", json!({})),
            queue("by-policy", json!({"x-max-length": 1})),
            queue("by-exchange", json!({"x-max-length": 1, "x-dead-letter-exchange": "strays"})),
            queue("by-own-key", json!({"x-max-length": 1, "x-dead-letter-exchange": ""})),
            queue("by-name", json!({
                "x-max-length": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "audit",
            })),
        ],
        "bindings": [
            binding("orders", "audit"), binding("amq.topic", "audit"), binding("strays", "strays"),
            binding("orders", "by-policy"), binding("orders", "by-exchange"), binding("orders", "by-own-key"),
            binding("orders", "by-name"),
        ],
    });
    shop.write("shop.json", &definitions.to_string());
    // Only the broker has this policy. It would send a run's unroutable and dropped messages to a real queue.
    let catch_all = json!({"alternate-exchange": "strays", "dead-letter-exchange": "strays"});
    definitions["policies"] = json!([{"vhost": "live", "name": "all", "pattern": ".*", "definition": catch_all}]);
    shop.write("live.json", &definitions.to_string());
    node.ctl(&["import_definitions", shop.0.path().join("live.json").to_str().unwrap()]);
    let live = Live::connect(&format!("{}/live", node.uri));
    live.publish("amq.topic", "precious");

    let inventory = || {
        let listings = ["list_exchanges", "list_queues", "list_bindings"].map(|list| node.ctl(&[list, "-p", "live"]));
        listings.concat().lines().map(String::from).collect::<BTreeSet<_>>()
    };
    let before = inventory();
    shop.write_messages([
        json!({"exchange": "orders", "routing_key": "audit"}),
        json!({"exchange": "amq.topic", "routing_key": "any"}),
        json!({"exchange": "empty", "routing_key": "unroutable"}),
        json!({"exchange": "", "routing_key": "audit"}),
        json!({"exchange": "", "routing_key": "none", "headers": {"CC": ["audit"], "BCC": ["strays"]}}),
    ]);
    let stalled =
        ["policy", "exchange", "own-key", "name"].map(|it| format!("--consumer-delay by-{it}=stalled")).join(" ");
    let result = shop.json(&format!("run SHOP --uri {}/live -C 100 {stalled}", node.uri), 0);
    assert_faultless(&result);
    assert!(result["unroutable"] == 20, "{result}");
    assert_eq!(counts(&result, ["dropped", "dead_lettered"]), [19, 57]);

    assert_eq!(inventory(), before);
    assert_eq!([live.drain("audit"), live.drain("strays")], [vec!["precious"], vec![]]);
    node.ctl(&["delete_vhost", "live"]);
}

/// An application that shares the broker.
struct Live {
    channel: lapin::Channel,
    runtime: tokio::runtime::Runtime,
}

impl Live {
    fn connect(uri: &str) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let channel = runtime.block_on(async {
            let channel = lapin::Connection::connect(uri, Default::default()).await?.create_channel().await?;
            channel.confirm_select(Default::default()).await.map(|()| channel)
        });
        Self { channel: channel.unwrap(), runtime }
    }

    fn publish(&self, exchange: &str, body: &str) {
        let (options, properties) = Default::default();
        let sent = self.channel.basic_publish(exchange.into(), "key".into(), options, body.as_bytes(), properties);
        assert!(self.runtime.block_on(async { sent.await?.await }).unwrap().is_ack());
    }

    fn drain(&self, queue: &str) -> Vec<String> {
        let next = || self.runtime.block_on(self.channel.basic_get(queue.into(), Default::default())).unwrap();
        std::iter::from_fn(next).map(|message| String::from_utf8_lossy(&message.data).into()).collect()
    }
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn ctrl_c_reports_and_cleans_up() {
    let (node, shop) = (Node::take(), Shop::new());
    let child = running(&shop, &format!("run SHOP --uri {} -r 500 -z 5m", node.uri));
    let during = node.leftovers();
    signal(&child, "INT");
    let result = result(child, 130);
    assert!(during.iter().any(|name| name.ends_with(".audit")), "{during:?}");
    assert_eq!(result["partial"], true);
    assert_exact(&result);
    node.assert_clean();
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn what_a_killed_run_leaves_expires_even_with_cycles() {
    let (node, shop) = (Node::take(), Shop::new());
    let binding =
        |source: &str, to: &str, kind: &str| json!({"source": source, "destination": to, "destination_type": kind});
    let definitions = json!({
        "exchanges": (["a", "b", "loner", "unbound"].map(|name| json!({"name": name, "type": "fanout"}))),
        "queues": [{"name": "classic"}, {"name": "quorum", "arguments": {"x-queue-type": "quorum"}}],
        "bindings": [
            binding("a", "b", "exchange"), binding("b", "a", "exchange"), binding("loner", "loner", "exchange"),
            binding("a", "classic", "queue"), binding("b", "quorum", "queue"),
        ],
    });
    shop.write("shop.json", &definitions.to_string());
    let mut child = running(&shop, &format!("run shop.json --uri {} -r 100 -z 5m --expire-after 3s", node.uri));
    let during = node.leftovers();
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(during.iter().any(|name| name.ends_with(".loner")), "{during:?}");
    node.await_clean();
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn clean_removes_what_a_killed_run_left_and_nothing_else() {
    let (node, shop) = (Node::take(), Shop::with_audit_arguments(json!({"x-queue-type": "stream"})));
    let start = || running(&shop, &format!("run SHOP --uri {} -r 100 -z 5m --expire-after 1h", node.uri));
    let (mut victim, bystander) = (start(), start());
    let mut lines = BufReader::new(victim.stderr.take().unwrap()).lines().map(Result::unwrap);
    let note = lines.find(|line| line.contains("prefix")).unwrap();
    let prefix = note.split([' ', ';']).find(|word| word.starts_with("leveret-")).unwrap();
    let clean = format!("clean {prefix} --uri {}", node.uri);
    assert!(shop.text(&clean, 2).1.contains("still connected"));

    victim.kill().unwrap();
    victim.wait().unwrap();
    let others: BTreeSet<_> = node.leftovers().into_iter().filter(|name| !name.starts_with(prefix)).collect();
    assert!(shop.text(&clean, 0).0.contains("3 queues"));
    assert_eq!(BTreeSet::from_iter(node.leftovers()), others);
    assert!(shop.text(&clean, 0).0.contains("left nothing"));
    assert!(shop.text(&format!("clean leveret- --uri {}", node.uri), 2).1.contains("expected the prefix"));

    signal(&bystander, "INT");
    assert_exact(&result(bystander, 130));
    node.assert_clean();
}
