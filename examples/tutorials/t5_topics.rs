//! A topic exchange matches patterns: `*` takes one word of the key, and `#` any number.

use leveret::{Engine, ExchangeKind};

pub fn run() -> crate::Lines {
    let engine = Engine::start()?;
    engine.declare_exchange("logs", ExchangeKind::Topic)?;
    let mut on_call = engine.subscribe("logs", ["kernel.#", "*.critical"])?;

    for key in ["kernel.disk.warning", "mail.info", "mail.critical", "kernel.critical"] {
        engine.publish("logs", key, ())?;
    }
    Ok(on_call.try_iter().map(|log| log.routing_key().to_owned()).collect())
}

#[test]
fn a_key_that_matches_twice_arrives_once() {
    assert_eq!(run().unwrap(), ["kernel.disk.warning", "mail.critical", "kernel.critical"]);
}
