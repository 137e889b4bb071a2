//! Random cases of rejects, retries, expiry and overflow, played on the engine and on RabbitMQ.

#[path = "../../../../tests/support/lifecycle.rs"]
mod player;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use lapin::message::Delivery;
use lapin::options::{BasicRejectOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, ExchangeKind};
use leveret::definitions::Definitions;
use rand::prelude::*;
use serde_json::{Value, json};

use self::player::{Death, Ending, Outcome, Publish, Scenario, Sighting};
use super::lifecycle::IMPATIENT;
use super::{Node, assert_faultless};
use crate::{Shop, counts, number};

/// With no delivery for so long, a case has come to rest: it is several times the longest TTL.
const QUIET: Duration = Duration::from_millis(300);
/// How long to wait for a delivery that the engine has made.
const PATIENCE: Duration = Duration::from_secs(20);

/// `LEVERET_SEEDS` asks for more cases.
pub(super) fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("LEVERET_SEEDS").map_or(16, |seeds| seeds.parse().unwrap())
}

fn messages(headers: &Value) -> [Value; 8] {
    let routes = [("x", "a"), ("x", "a.b"), ("y", "b"), ("y", "a.b"), ("z", "a"), ("", "q0"), ("", "q1"), ("", "q3")];
    routes.map(|(exchange, key)| json!({"exchange": exchange, "routing_key": key, "headers": headers}))
}

/// Definitions and a scenario that come to rest, and whose outcome does not depend on timing: only queues that nobody
/// reads expire or overflow, and what overflows goes no further than the last queue.
fn random_case(seed: u64, max_length: u32) -> (Value, String) {
    let mut rng = SmallRng::seed_from_u64(seed);
    let (exchanges, keys) = (["x", "y", "z"], ["a", "b", "a.b", "q0", "q1", "q2"]);
    let (mut queues, mut bindings) = (vec![json!({"name": "spill"})], Vec::new());
    let mut scenario =
        "topology = 'shop.json'\nmessages = 'seen.jsonl'\n[[queue]]\nname = 'spill'\nconsumers = 0\n".to_owned();
    for name in (0..6).map(|queue| format!("q{queue}")) {
        let mut arguments = json!({});
        if let Some(exchange) =
            [Some("x"), Some("y"), Some("z"), Some(""), Some("absent"), None].choose(&mut rng).unwrap()
        {
            arguments["x-dead-letter-exchange"] = json!(exchange);
            if rng.random() {
                arguments["x-dead-letter-routing-key"] = json!(keys.choose(&mut rng));
            }
        }
        let behaviour = match rng.random_range(0..7) {
            0 => "consumers = 3",
            1 | 2 => "consumers = 2\nreject = 0.6\nreject_times = 1",
            3 => {
                arguments["x-queue-type"] = json!("quorum");
                arguments["x-delivery-limit"] = json!(rng.random_range(0..3));
                "consumers = 1\nreject = 0.6\nrequeue = true"
            }
            4 | 5 => {
                arguments["x-message-ttl"] = json!(rng.random_range(0..3) * 20);
                "consumers = 0"
            }
            _ => {
                let overflow = ["drop-head", "reject-publish", "reject-publish-dlx"].choose(&mut rng);
                arguments =
                    crate::dead_letters_to("spill", json!({"x-max-length": max_length, "x-overflow": overflow}));
                "consumers = 0"
            }
        };
        scenario += &format!("[[queue]]\nname = '{name}'\n{behaviour}\n");
        queues.push(json!({"name": name, "arguments": arguments}));
        for _ in 0..rng.random_range(0..3) {
            let (source, key) = (exchanges.choose(&mut rng), ["a", "b", "a.*", "#"].choose(&mut rng));
            bindings
                .push(json!({"source": source, "destination": name, "destination_type": "queue", "routing_key": key}));
        }
    }
    let exchanges = [
        json!({"name": "x", "type": "topic"}),
        json!({"name": "y", "type": "direct", "arguments": {"alternate-exchange": "z"}}),
        json!({"name": "z", "type": "topic"}),
    ];
    (json!({"exchanges": exchanges, "queues": queues, "bindings": bindings}), scenario)
}

/// Adds priorities to every classic queue of a case, and four queues: `timed`, where messages wait for their own
/// expiration; `unlimited`, a quorum queue that requeues without a limit; and `full`, a quorum queue that gets the
/// dead letters of `unwanted` past its length limit. Returns the messages for them all.
fn add_priorities_and_quorum_rules(seed: u64, definitions: &mut Value, scenario: &mut String) -> Vec<Value> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let queues = definitions["queues"].as_array_mut().unwrap();
    for queue in queues.iter_mut().filter(|queue| queue["arguments"].get("x-queue-type").is_none()) {
        queue["arguments"]["x-max-priority"] = json!(rng.random_range(1..6));
    }
    let added = [
        ("timed", json!({"x-dead-letter-exchange": "x", "x-dead-letter-routing-key": "a.b"}), "consumers = 0"),
        (
            "unlimited",
            json!({"x-queue-type": "quorum", "x-delivery-limit": -1}),
            "reject = 0.6\nreject_times = 25\nrequeue = true",
        ),
        ("unwanted", crate::dead_letters_to("full", json!({})), "reject = 1.0"),
        ("full", json!({"x-queue-type": "quorum", "x-max-length": 1, "x-overflow": "reject-publish"}), "consumers = 0"),
    ];
    for (name, arguments, behaviour) in added {
        queues.push(json!({"name": name, "arguments": arguments}));
        *scenario += &format!("[[queue]]\nname = '{name}'\n{behaviour}\n");
    }
    let mut all = messages(&json!({"BCC": ["b"]})).to_vec();
    for queue in ["unlimited", "unwanted"].repeat(4) {
        all.push(json!({"exchange": "", "routing_key": queue}));
    }
    all.iter_mut().for_each(|message| message["priority"] = json!(rng.random_range(0..8)));
    for _ in 0..4 {
        all.push(json!({"exchange": "", "routing_key": "timed", "expiration": rng.random_range(0..60)}));
    }
    all
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn random_cases_end_as_they_do_on_the_engine() {
    let (node, shop) = (Node::take(), Shop::new());
    let mut dead_letters = 0.0;
    for seed in seeds() {
        let (mut definitions, mut scenario) = random_case(seed, 2);
        shop.write_messages(add_priorities_and_quorum_rules(seed, &mut definitions, &mut scenario));
        shop.write("shop.json", &definitions.to_string());
        shop.write("case.toml", &scenario);
        let engine = shop.json("simulate case.toml -C 20 -r 100", 0);
        let broker = shop.json(&format!("run case.toml -C 20 -r 100 --uri {} {IMPATIENT}", node.uri), 0);
        assert_faultless(&broker);
        for (name, queue) in engine["per_queue"].as_object().unwrap() {
            let fields = ["received", "processed", "depth"];
            let case = format!("{name} with seed {seed}: {definitions}\n{scenario}");
            assert_eq!(counts(queue, fields), counts(&broker["per_queue"][name], fields), "{case}");
        }
        dead_letters += number(&engine["dead_lettered"]);
    }
    assert!(dead_letters > 0.0);
    node.assert_clean();
}

/// Every delivery and every message that is left has the same key and the same `x-death`.
#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn random_cases_give_the_death_histories_that_the_engine_does() -> Outcome {
    let (node, runtime) = (Node::take(), tokio::runtime::Runtime::new()?);
    let connection = runtime.block_on(Connection::connect(&node.uri, Default::default()))?;
    // Where a routing key is also in `BCC`, RabbitMQ lists it after those of `CC`, and the engine still lists it first.
    let messages = messages(&json!({"CC": ["q2"], "BCC": ["a.c"]}));
    let publishes: Vec<Publish> = serde_json::from_value(json!(messages))?;
    let mut reasons = BTreeSet::new();
    for seed in seeds() {
        // Which messages a longer queue keeps would depend on timing.
        let (definitions, text) = random_case(seed, 0);
        let scenario = toml::from_str(&text)?;
        let topology = &Definitions::from_slice(definitions.to_string().as_bytes())?.vhosts["/"];
        let engine = player::play(topology, &scenario, &publishes)?;
        let broker = runtime.block_on(async {
            // RabbitMQ crashes a channel that has known a queue of the same name and another type.
            let channel = connection.create_channel().await?;
            declare(&channel, &definitions).await?;
            publish(&channel, &messages).await?;
            let endings = collect(&channel, &definitions, &scenario, sightings(&engine).count()).await?;
            delete(&channel, &definitions).await.map(|()| endings)
        })?;
        for (name, ending) in &engine {
            assert_eq!(ending, &broker[name], "{name} with seed {seed}: {definitions}\n{text}");
        }
        reasons.extend(sightings(&broker).flat_map(|it| &it.deaths).map(|death| death.reason.clone()));
    }
    assert_eq!(Vec::from_iter(reasons), ["delivery_limit", "expired", "maxlen", "rejected"]);
    Ok(runtime.block_on(connection.close(200, "done".into()))?)
}

fn sightings(endings: &BTreeMap<String, Ending>) -> impl Iterator<Item = &Sighting> {
    endings.values().flat_map(|ending| ending.received.iter().chain(&ending.left))
}

fn entries<'a>(definitions: &'a Value, section: &str) -> &'a [Value] {
    definitions[section].as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn table(object: &Value) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in object.as_object().into_iter().flatten() {
        table.insert(name.as_str().into(), field(value));
    }
    table
}

fn field(value: &Value) -> AMQPValue {
    match value {
        Value::Array(items) => AMQPValue::FieldArray(Vec::from_iter(items.iter().map(field)).into()),
        Value::Number(number) => AMQPValue::LongLongInt(number.as_i64().unwrap()),
        _ => AMQPValue::LongString(text(value).into()),
    }
}

pub(super) async fn declare(channel: &Channel, definitions: &Value) -> Outcome {
    for exchange in entries(definitions, "exchanges") {
        let (name, kind) = (text(&exchange["name"]).into(), ExchangeKind::Custom(text(&exchange["type"]).into()));
        channel.exchange_declare(name, kind, Default::default(), table(&exchange["arguments"])).await?;
    }
    for queue in entries(definitions, "queues") {
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        channel.queue_declare(text(&queue["name"]).into(), durable, table(&queue["arguments"])).await?;
    }
    for binding in entries(definitions, "bindings") {
        let [queue, exchange, key] = ["destination", "source", "routing_key"].map(|name| text(&binding[name]).into());
        channel.queue_bind(queue, exchange, key, Default::default(), FieldTable::default()).await?;
    }
    Ok(())
}

pub(super) async fn delete(channel: &Channel, definitions: &Value) -> Outcome {
    for queue in entries(definitions, "queues") {
        channel.queue_delete(text(&queue["name"]).into(), Default::default()).await?;
    }
    for exchange in entries(definitions, "exchanges") {
        channel.exchange_delete(text(&exchange["name"]).into(), Default::default()).await?;
    }
    Ok(())
}

async fn publish(channel: &Channel, messages: &[Value]) -> Outcome {
    for (line, message) in messages.iter().enumerate() {
        let [exchange, key] = ["exchange", "routing_key"].map(|name| text(&message[name]).into());
        let properties = BasicProperties::default().with_headers(table(&message["headers"]));
        channel.basic_publish(exchange, key, Default::default(), &[line as u8], properties).await?;
    }
    Ok(())
}

/// Reads every queue whose messages do not expire, as the scenario says, until nothing more comes.
async fn collect(
    channel: &Channel,
    definitions: &Value,
    scenario: &Scenario,
    expected: usize,
) -> Outcome<BTreeMap<String, Ending>> {
    let expires = |name: &str| {
        let mut queues = entries(definitions, "queues").iter();
        queues.any(|queue| queue["name"] == name && queue["arguments"].get("x-message-ttl").is_some())
    };
    let mut endings = BTreeMap::from_iter(scenario.queue.iter().map(|it| (it.name.clone(), Ending::default())));
    let mut last_delivery = Instant::now();
    while last_delivery.elapsed() < if sightings(&endings).count() < expected { PATIENCE } else { QUIET } {
        for behaviour in scenario.queue.iter().filter(|it| !expires(&it.name)) {
            let ending = endings.get_mut(&behaviour.name).unwrap();
            while let Some(got) = channel.basic_get(behaviour.name.as_str().into(), Default::default()).await? {
                let seen = sighting(&got.delivery).ok_or("a malformed x-death")?;
                if behaviour.rejects(&seen) {
                    got.delivery.reject(BasicRejectOptions { requeue: behaviour.requeue }).await?;
                } else {
                    got.delivery.ack(Default::default()).await?;
                }
                if behaviour.consumers > 0 { &mut ending.received } else { &mut ending.left }.push(seen);
                last_delivery = Instant::now();
            }
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    endings.values_mut().for_each(Ending::sort);
    Ok(endings)
}

fn sighting(delivery: &Delivery) -> Option<Sighting> {
    let string = |value: &AMQPValue| value.as_long_string().map(ToString::to_string);
    let death = |entry: &AMQPValue| {
        let fields = entry.as_field_table()?.inner();
        Some(Death {
            queue: string(fields.get("queue")?)?,
            reason: string(fields.get("reason")?)?,
            count: fields.get("count")?.as_long_long_int()?.try_into().ok()?,
            exchange: string(fields.get("exchange")?)?,
            routing_keys: fields
                .get("routing-keys")?
                .as_array()?
                .as_slice()
                .iter()
                .map(string)
                .collect::<Option<_>>()?,
        })
    };
    let history = delivery.properties.headers().as_ref().and_then(|headers| headers.inner().get("x-death")?.as_array());
    let deaths = history.into_iter().flat_map(|entries| entries.as_slice()).map(death).collect::<Option<_>>()?;
    Some(Sighting { line: delivery.data[0].into(), routing_key: delivery.routing_key.to_string(), deaths })
}
