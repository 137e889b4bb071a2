//! What `check` says of dead letters, and the sketches and assertions that those tests share.

mod designs;
mod frameworks;
mod reported;
mod search;

use serde_json::{Value, json};

use crate::check::{assert_example_holds, findings};
use crate::{Sketch, sketch};

fn to(exchange: &str) -> Value {
    json!({"x-dead-letter-exchange": exchange})
}

fn to_key(exchange: &str, key: &str) -> Value {
    json!({"x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key})
}

fn with(mut arguments: Value, name: &str, value: impl Into<Value>) -> Value {
    arguments[name] = value.into();
    arguments
}

fn later(arguments: Value) -> Value {
    with(arguments, "x-message-ttl", 5000)
}

/// `work` takes `pattern` from the topic exchange `in`.
fn work(pattern: &str, arguments: Value) -> Sketch {
    sketch().exchange("in", "topic").queue("work", arguments).bind("in", "work", pattern)
}

/// `work` dead-letters to `out`, an exchange of this `kind`.
fn failing(pattern: &str, kind: &str) -> Sketch {
    work(pattern, to("out")).exchange("out", kind)
}

/// `work` retries by way of `pause`, which dead-letters as `back` says.
fn retrying(pattern: &str, back: Value) -> Sketch {
    failing(pattern, "fanout").queue("pause", later(back)).bind("out", "pause", "")
}

/// The one finding of `topology`, which has this label.
#[track_caller]
fn only(label: &str, topology: &Sketch) -> Value {
    let file = topology.file();
    let mut found = findings(&[&file]);
    let labels = found.iter().map(|it| format!("{}[{}]", it["severity"], it["rule"]).replace('"', ""));
    assert_eq!(Vec::from_iter(labels), [label], "{}\n{found:#?}", topology.json());
    assert_example_holds(&file, &found[0]);
    found.remove(0)
}

#[track_caller]
fn assert_sound(topology: &Sketch) {
    assert_eq!(findings(&[&topology.file()]), [] as [Value; 0], "{}", topology.json());
}

/// `topology` has one finding with this remedy, and `cured` has none.
#[track_caller]
fn assert_cures(label: &str, topology: &Sketch, remedy: &str, cured: &Sketch) {
    let found = only(label, topology);
    assert!(found["remedy"].as_str().unwrap().contains(remedy), "{found:#}");
    assert_sound(cured);
}
