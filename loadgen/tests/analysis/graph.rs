//! `graph`. The test that runs Graphviz is ignored by default.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{File, Sketch, cases, data, leveret, sketch};

const FORMATS: [&str; 3] = ["mermaid", "dot", "svg"];
const HOSTILE: [&str; 6] = ["<b>&amp;</b>", "a\"]; x-->y", "*a*.#", "\\N\\n", "%%{init:{}}%%", "direction TB"];

fn orders() -> String {
    data("mistakes/orders/definitions.json")
}

fn draw(source: &str, format: &str, flags: &[&str]) -> String {
    let ran = leveret(&[&["graph", source, "--format", format], flags].concat());
    ran.assert_prints(0, &[]);
    ran.stdout
}

/// The edges of the DOT drawing as `from -> to: label`, with queues in brackets.
fn edges(source: &str, flags: &[&str]) -> BTreeSet<String> {
    let dot = draw(source, "dot", flags);
    let labelled = dot.lines().filter_map(|line| line.trim().split_once(" [label=\""));
    let labelled: Vec<_> = labelled.map(|(subject, rest)| (subject, rest.split('"').next().unwrap())).collect();
    let name = |id: &str| {
        let name = labelled.iter().find(|(subject, _)| *subject == id).unwrap().1.split(r"\n").next().unwrap();
        if id.starts_with('q') { format!("[{name}]") } else { name.to_owned() }
    };
    let edges = labelled.iter().filter_map(|(subject, label)| Some((subject.split_once(" -> ")?, label)));
    edges.map(|((from, to), label)| format!("{} -> {}: {}", name(from), name(to), label.replace(r"\n", ", "))).collect()
}

fn hostile() -> File {
    let add = |all: Sketch, &name| {
        let arguments = json!({"x-dead-letter-exchange": name, "x-dead-letter-routing-key": name});
        all.exchange(name, "topic").queue(name, arguments).bind(name, name, name)
    };
    HOSTILE.iter().chain(&["\u{1b}[2J\u{fffe}"]).fold(sketch(), add).file()
}

#[test]
fn every_kind_of_edge_is_drawn_with_its_keys() {
    let drawn = edges(&orders(), &[]);
    for edge in [
        "orders -> [inventory]: order.*.placed, order.*.cancelled",
        "notify -> [notify.sms]: channel=sms and opted_in=true",
        "Contracts:IOrderEvent -> crm-sync: ",
        "crm-sync -> [crm-sync]: ",
        "orders -> orders.unrouted: alternate",
        "[billing] -> billing.retry: dead letters",
        "[notify.email] -> orders.parking: dead letters",
        "[shipping.retry] -> (default): dead letters, as shipping",
        "(default) -> [shipping]: ",
    ] {
        assert!(drawn.contains(edge), "no {edge:?} in {drawn:#?}");
    }
    // 21 bindings of which two share an edge, an alternate, seven queues that dead-letter, and one that gets them by name.
    assert_eq!(drawn.len(), 20 + 1 + 7 + 1);
}

#[test]
fn each_format_shows_types_keys_and_dead_letters() {
    for format in FORMATS {
        let drawing = draw(&orders(), format, &[]);
        for text in
            ["Contracts:OrderSubmitted", "quorum · max 50,000", "fanout · internal", "channel=email", "as shipping"]
        {
            assert!(drawing.contains(text), "no {text:?} in {drawing}");
        }
    }
    assert!(leveret(&["graph", &orders()]).stdout.starts_with("flowchart LR\n"));
}

#[test]
fn every_topology_can_be_drawn() {
    for case in cases().iter().filter(|case| !case.join("refusal").exists()) {
        let ran = leveret(&["graph", &case.join("definitions.json").display().to_string(), "--format", "svg"]);
        assert!(ran.stdout.ends_with("</svg>\n") || ran.stderr.contains("choose one with --vhost"), "{ran:?}");
        assert!(!ran.stdout.contains("NaN"), "{case:?}");
    }
}

#[test]
fn a_focus_shows_what_feeds_it_and_where_its_messages_go() {
    assert_eq!(
        Vec::from_iter(edges(&orders(), &["--focus", "shipping"])),
        [
            "(default) -> [shipping]: ",
            "[billing.retry] -> orders: dead letters",
            "[shipping.retry] -> (default): dead letters, as shipping",
            "[shipping] -> orders.retry: dead letters, as shipping",
            "orders -> [shipping]: order.*.paid",
            "orders.retry -> [shipping.retry]: shipping",
        ]
    );
    let own_dlq = |all: Sketch, name: &&str| {
        let arguments = json!({"x-dead-letter-exchange": "amq.direct", "x-dead-letter-routing-key": name});
        all.queue(name, arguments).bind("amq.direct", &format!("{name}.dlq"), *name)
    };
    let shared = ["a", "b"].iter().fold(sketch(), own_dlq).file();
    for focus in ["a", "a.dlq"] {
        let drawn = Vec::from_iter(edges(&shared, &["--focus", focus]));
        assert_eq!(drawn, ["[a] -> amq.direct: dead letters, as a", "amq.direct -> [a.dlq]: a"]);
    }
    leveret(&["graph", &orders(), "--focus", "biling"]).assert_refuses("did you mean \"billing\"");
}

#[test]
fn an_exchange_that_is_named_and_does_not_exist_is_drawn() {
    let exchange = json!({"name": "x", "type": "topic", "arguments": {"alternate-exchange": "gone"}});
    let file = sketch().exchange_with(exchange).queue("q", json!({"x-dead-letter-exchange": "gone"})).file();
    assert_eq!(Vec::from_iter(edges(&file, &[])), ["[q] -> gone: dead letters", "x -> gone: alternate"]);
    assert!(draw(&file, "mermaid", &[]).contains("gone<br>does not exist"));
}

#[test]
fn long_names_can_be_told_apart() {
    let name = |region| format!("Acme.Commerce.Messaging.Contracts.{region}.Events.Version1.Orders:OrderWasSubmitted");
    let file = ["Eu", "Us"].into_iter().fold(sketch(), |all, region| all.bind("amq.fanout", &name(region), "")).file();
    let svg = draw(&file, "svg", &[]);
    let shown = svg.split("class=\"name\"").skip(1).map(|rest| rest.split(['>', '<']).nth(1).unwrap());
    assert_eq!(shown.filter(|name| name.contains(".Eu.") || name.contains(".Us.")).count(), 2, "{svg}");
    assert!(FORMATS.iter().all(|format| draw(&file, format, &[]).contains(&name("Us"))));
}

#[test]
fn names_stay_text() {
    let file = hostile();
    let [mermaid, dot, svg] = FORMATS.map(|format| draw(&file, format, &[]));
    assert!([&mermaid, &dot, &svg].iter().all(|drawing| !drawing.contains(['\u{1b}', '\u{fffe}'])));
    assert!(HOSTILE.iter().all(|name| !mermaid.contains(name)), "{mermaid}");
    assert!(mermaid.contains("#60;b#62;#38;amp#59;#60;/b#62;"), "{mermaid}");
    assert!([r#"<b>&amp;amp;</b>"#, r#"a\"]; x-->y"#, r"\\N\\n"].iter().all(|name| dot.contains(name)), "{dot}");
    assert!(svg.contains("&lt;b&gt;&amp;amp;&lt;/b&gt;") && !svg.contains("<b>"), "{svg}");
}

#[test]
fn a_large_topology_is_abridged_to_what_mermaid_draws() {
    let file = (0..2000).fold(sketch(), |all, n| all.bind("amq.topic", &format!("q{n}"), format!("k{n}.#"))).file();
    let ran = leveret(&["graph", &file]);
    ran.assert_prints(0, &["1,744 more queues"]);
    assert!(ran.stderr.contains("--focus") && ran.stdout.len() < 50_000 && ran.stdout.matches("-->").count() < 500);
    assert_eq!(draw(&file, "mermaid", &["--all"]).matches("-->").count(), 2000);
    assert_eq!(edges(&file, &["--focus", "q1999"]).len(), 1);
}

#[test]
#[ignore = "needs Graphviz"]
fn graphviz_shows_names_as_they_are() {
    let dot = File::of(draw(&hostile(), "dot", &[]));
    let output = std::process::Command::new("dot").args(["-Tjson", &dot]).output().expect("Graphviz is installed");
    let drawn: Value = serde_json::from_slice(&output.stdout).unwrap();
    let strokes = drawn["objects"].as_array().unwrap().iter().flat_map(|node| node["_ldraw_"].as_array().unwrap());
    let texts: Vec<_> = strokes.filter_map(|stroke| stroke["text"].as_str()).collect();
    assert!(HOSTILE.iter().all(|name| texts.contains(name)), "{texts:?}");
}
