//! `route --queue`.

use serde_json::{Value, json};

use crate::{File, Sketch, cases, data, json_lines, leveret, sketch};

fn report(source: &str, queue: &str, more: &[&str]) -> Value {
    leveret(&[&["route", source, "--queue", queue, "--json"], more].concat()).json()
}

/// The given fields of each entry in a list.
fn fields(list: &Value, names: &[&str]) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|entry| Value::from_iter(names.iter().map(|&name| entry[name].clone())))
        .collect()
}

fn dead_lettering(exchange: &str) -> Value {
    json!({"x-dead-letter-exchange": exchange})
}

#[test]
fn only_the_ways_that_a_message_can_take_are_listed() {
    let definitions = sketch()
        .exchange_with(json!({"name": "inner", "type": "topic", "internal": true}))
        .exchange_with(json!({"name": "front", "type": "direct", "arguments": {"alternate-exchange": "inner"}}))
        .bind("inner", "q", "a.*")
        .link("amq.topic", "inner", "*.b")
        .link("amq.topic", "inner", "c.#")
        .queue("feeds", dead_lettering("inner"))
        .bind("amq.direct", "feeds", "a.c")
        .queue("apart", dead_lettering("inner"))
        .bind("amq.direct", "apart", "z");
    let to = |exchange, key| json!({"exchange": exchange, "routing_key": key});
    let ways = &report(&definitions.file(), "q", &[])["ways"];
    let expected = json!([
        ["binding", "inner"],
        ["binding", "amq.topic"],
        ["alternate", "front"],
        ["dead-letters", "feeds"],
        ["name", ""]
    ]);
    assert_eq!(fields(ways, &["kind", "from"]), expected);
    let examples = [1, 2, 3].map(|index| ways[index]["example"].clone());
    assert_eq!(examples, [to("amq.topic", "a.b"), to("front", "a.x"), to("amq.direct", "a.c")]);
}

#[test]
fn a_sample_shows_what_arrives_and_what_narrowly_misses() {
    let [definitions, sample] = ["json", "jsonl"].map(|it| data(&format!("mistakes/reported/missed-key.{it}")));
    let found = report(&definitions, "shipping", &["--messages", &sample]);
    assert_eq!(
        fields(&found["near_misses"], &["messages"])
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it[0].as_u64().unwrap())
            .sum::<u64>(),
        4
    );

    let definitions = sketch().bind("amq.topic", "q", "order.*.paid").bind("amq.headers", "q", json!({"version": 2}));
    let near = [
        json!({"exchange": "amq.topic", "routing_key": "order.eu.west.paid"}),
        json!({"exchange": "amq.topic", "routing_key": "orders.eu.paid"}),
        json!({"exchange": "amq.topic", "routing_key": "Order.eu.paid"}),
        json!({"exchange": "amq.direct", "routing_key": "order.eu.paid"}),
        json!({"exchange": "amq.headers", "routing_key": "", "headers": {"version": "2"}}),
    ];
    let others = [
        json!({"exchange": "amq.topic", "routing_key": "order.eu.paid"}),
        json!({"exchange": "amq.topic", "routing_key": "order.eu.created"}),
        json!({"exchange": "amq.topic", "routing_key": "order"}),
        json!({"exchange": "amq.headers", "headers": {"version": 3}}),
    ];
    let found = report(&definitions.file(), "q", &["--messages", &File::of_lines(near.iter().chain(&others))]);
    assert_eq!(fields(&found["near_misses"], &["example"]), Value::from_iter(near.map(|it| json!([it]))));
    assert_eq!((&found["reached"], fields(&found["ways"], &["messages"])), (&json!(1), json!([[1], [0], [0]])));
}

#[test]
fn without_a_sample_the_other_bindings_show_a_slip() {
    let definitions = sketch().bind("amq.topic", "q", "order.payed").bind("amq.topic", "r", "order.paid");
    let definitions = definitions.bind("amq.topic", "s", "orders.payed").bind("amq.topic", "t", "order.created");
    let misses = &report(&definitions.file(), "q", &[])["near_misses"];
    assert_eq!((misses[0]["example"]["routing_key"].as_str(), misses.get(1)), (Some("orders.payed"), None));
}

#[test]
fn losses_are_found_in_the_queue_and_behind_it() {
    let losses = |definitions: Sketch| fields(&report(&definitions.file(), "q", &[])["losses"], &["queue", "cause"]);
    let with = |arguments| sketch().queue("q", arguments).bind("amq.topic", "q", "a.#").exchange("dlx", "topic");
    assert_eq!(losses(with(dead_lettering("dlx")).bind("dlx", "dead", "a.#")), json!([]));
    assert_eq!(losses(with(dead_lettering("dlx")).bind("dlx", "dead", "a")), json!([["q", "rejected"]]));
    let short_lived = with(dead_lettering("dlx")).queue("dead", json!({"x-message-ttl": 5})).bind("dlx", "dead", "#");
    assert_eq!(losses(short_lived), json!([["dead", "expired"]]));
    let limited = json!({"x-message-ttl": 5, "x-max-length": 1, "x-overflow": "reject-publish", "x-expires": 9});
    assert_eq!(losses(with(limited)), json!([["q", "rejected"], ["q", "expired"], ["q", "refused"], ["q", "expires"]]));
}

#[test]
fn duplicates_name_the_queues_that_cause_them() {
    let causes = |source: &str, queue| fields(&report(source, queue, &[])["duplicates"], &["queues"]);
    assert_eq!(causes(&data("mistakes/orders/definitions.json"), "inventory"), json!([[["billing"]]]));
    assert_eq!(causes(&data("mistakes/orders/fixed.json"), "inventory"), json!([]));

    let sharing = |definitions: Sketch, queue| {
        definitions.queue(queue, dead_lettering("amq.fanout")).bind("amq.topic", queue, "k")
    };
    let definitions = ["a", "b"].into_iter().fold(sketch().bind("amq.fanout", "dead", ""), sharing);
    assert_eq!(causes(&definitions.file(), "dead"), json!([[["a", "b"]]]));
}

#[test]
fn the_queue_is_looked_for_in_every_vhost() {
    let queues =
        [("a", "one"), ("a", "two"), ("only", "two")].map(|(name, vhost)| json!({"name": name, "vhost": vhost}));
    let definitions = File::of(json!({"queues": queues}));
    assert_eq!(report(&definitions, "only", &[])["vhost"], "two");
    assert_eq!(report(&definitions, "a", &["--vhost", "one"])["vhost"], "one");
    leveret(&["route", &definitions, "--queue", "a"]).assert_refuses(r#"with --vhost: "one", "two""#);
    leveret(&["route", &definitions, "--queue", "onyl"]).assert_refuses(r#"did you mean "only"?"#);
}

#[test]
fn every_example_reaches_the_queue() {
    let mut examples = 0;
    for source in cases().iter().map(|case| case.join("definitions.json").display().to_string()) {
        let Ok(definitions) = leveret::definitions::Definitions::read(&source) else { continue };
        let Some((vhost, queue)) = definitions.vhosts.iter().find_map(|(name, it)| Some((name, it.queues.last()?)))
        else {
            continue;
        };
        let found = report(&source, &queue.name, &["--vhost", vhost]);
        let ways = found["ways"].as_array().unwrap().iter().filter(|it| it["kind"] != "dead-letters");
        let messages = File::of_lines(ways.map(|way| &way["example"]).filter(|example| !example.is_null()));
        for line in
            json_lines(&leveret(&["route", &source, "--vhost", vhost, "--messages", &messages, "--json"]).stdout)
        {
            assert!(line["queues"].as_array().unwrap().contains(&json!(&*queue.name)), "{source}");
            examples += 1;
        }
    }
    assert!(examples > 20, "{examples}");
}
