//! A direct exchange gives each subscriber the keys that it has asked for.

use leveret::{Engine, ExchangeKind};

pub fn run() -> crate::Lines {
    let engine = Engine::start()?;
    engine.declare_exchange("logs", ExchangeKind::Direct)?;
    let mut problems = engine.subscribe("logs", ["warning", "error"])?;

    for (severity, text) in [("info", "started"), ("warning", "running late"), ("error", "gave up")] {
        engine.publish("logs", severity, text)?;
    }
    Ok(problems.try_iter().map(|log| format!("{}: {}", log.routing_key(), log.payload())).collect())
}

#[test]
fn only_the_chosen_severities_arrive() {
    assert_eq!(run().unwrap(), ["warning: running late", "error: gave up"]);
}
