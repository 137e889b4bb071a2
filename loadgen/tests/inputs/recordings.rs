//! Samples that RabbitMQ recorded, as `--messages`.

use leveret::{Router, Value};
use leveret_loadgen::input::SourceArgs;
use leveret_loadgen::input::messages;
use leveret_loadgen::input::traffic::Purpose;
use leveret_loadgen::routing::Publish;
use serde_json::{Value as Json, json};

use crate::{data, load};

/// The queues and the payload size of each message in one of the order system's samples.
fn replay(sample: &str) -> Vec<(Vec<String>, Option<usize>)> {
    let args = SourceArgs { messages: Some(data(&format!("mistakes/orders/{sample}"))), ..SourceArgs::default() };
    let source = load(&data("mistakes/orders/definitions.json"), args).unwrap();
    let (router, traffic) = (Router::new(), source.traffic(Purpose::Engine).unwrap());
    router.load(source.topology().unwrap()).unwrap();
    let (snapshot, mut reader) = (router.snapshot(), router.reader());
    let outcome = |index| {
        let Publish { exchange, routing_key, headers, .. } = traffic.publish(index);
        let routed = reader.route(&exchange, routing_key, &headers).unwrap().iter();
        (sorted(routed.map(|&id| snapshot.queue_name(id).unwrap())), traffic.payload_size(index))
    };
    (0..traffic.len()).map(outcome).collect()
}

fn sorted<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut names = Vec::from_iter(names.into_iter().map(str::to_owned));
    names.sort();
    names
}

fn routed_queues(record: &Json) -> Vec<String> {
    sorted(record["routed_queues"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()))
}

fn text(sample: &str) -> String {
    std::fs::read_to_string(data(&format!("mistakes/orders/{sample}"))).unwrap()
}

fn parsed(text: &str) -> Result<Vec<Publish>, String> {
    let mut publishes = Vec::new();
    let ignored = messages::parse(text, |messages::Message { publish, .. }| {
        publishes.push(publish);
        Ok(())
    });
    assert_eq!(ignored.map_err(|error| format!("{error:#}"))?, [""; 0]);
    Ok(publishes)
}

#[test]
fn the_tracing_log_routes_as_rabbitmq_did() {
    let theirs =
        Vec::from_iter(text("tracing.log").lines().map(|line| routed_queues(&serde_json::from_str(line).unwrap())));
    let (ours, sizes): (Vec<_>, Vec<_>) = replay("tracing.log").into_iter().unzip();
    assert_eq!(ours, theirs);
    assert_eq!(sizes[..3], [Some(12), Some(12), Some(1)]);
}

#[test]
fn firehose_messages_route_as_rabbitmq_did() {
    let records: Vec<Json> = serde_json::from_str(&text("firehose.json")).unwrap();
    let theirs = records.iter().map(|record| (routed_queues(&record["properties"]["headers"]), Some(8)));
    assert_eq!(replay("firehose.json"), Vec::from_iter(theirs));
}

#[test]
fn messages_got_from_a_queue_keep_their_headers() {
    assert_eq!(replay("get-messages.json"), vec![(sorted(["notify.email"]), Some(1)); 4]);
    assert_eq!(parsed(&text("get-messages.json").repeat(2)).unwrap().len(), 8);
}

#[test]
fn deliveries_are_passed_over_and_hidden_keys_restored() {
    let properties = json!({"headers": {"CC": ["cc"]}});
    let logged =
        |kind| json!({"type": kind, "exchange": "x", "routing_keys": ["k", "cc", "bcc"], "properties": properties});
    let wrapper = json!({"exchange_name": "x", "routing_keys": ["k", "cc", "bcc"], "properties": properties});
    let copy = |key| json!({"exchange": "amq.rabbitmq.trace", "routing_key": key, "payload_bytes": 0, "properties": {"headers": wrapper}});
    let expected = Publish::new("x", "k").headers([("CC", vec![Value::from("cc")]), ("BCC", vec![Value::from("bcc")])]);
    for records in [json!([logged("received"), logged("published")]), json!([copy("deliver.q"), copy("publish.x")])] {
        assert_eq!(parsed(&records.to_string()), Ok(vec![expected.clone()]));
    }
    let bare =
        json!({"exchange": "x", "routing_key": "k", "payload_bytes": 8.0, "properties": [], "redelivered": false});
    assert_eq!(parsed(&bare.to_string()), Ok(vec![Publish::new("x", "k")]));
    let damaged = json!([bare, {"exchange": "x", "payload_bytes": "n/a"}]).to_string();
    assert_eq!(parsed(&damaged).unwrap_err(), r#"line 1, message 2: "payload_bytes" must be a whole number of bytes"#);
}

#[test]
fn a_log_in_the_text_format_is_named_as_such() {
    assert!(
        parsed(&format!("\n{}\n2027-01-02: Message published", "=".repeat(80))).unwrap_err().contains("Text format")
    );
}
