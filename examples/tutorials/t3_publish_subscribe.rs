//! A fanout exchange gives every subscriber a copy, in a queue that lasts as long as the subscriber.

use leveret::{Engine, ExchangeKind};

pub fn run() -> crate::Lines {
    let engine = Engine::start()?;
    engine.declare_exchange("logs", ExchangeKind::Fanout)?;
    engine.publish("logs", "", "nobody is listening yet")?;

    let mut screen = engine.subscribe("logs", [""])?;
    let mut file = engine.subscribe("logs", [""])?;
    engine.publish("logs", "", "the disk is full")?;
    Ok(vec![format!("screen: {}", screen.recv()?.payload()), format!("file: {}", file.recv()?.payload())])
}

#[test]
fn both_subscribers_get_what_comes_after_they_have_subscribed() {
    assert_eq!(run().unwrap(), ["screen: the disk is full", "file: the disk is full"]);
}
