//! One queue, reached by its name through the default exchange.

use leveret::Engine;

pub fn run() -> crate::Lines {
    let engine = Engine::start()?;
    engine.declare_queue("hello")?;
    engine.publish("", "hello", "Hello, world!")?;

    let message = engine.consume("hello")?.recv()?;
    Ok(vec![format!("received {}", message.payload())])
}

#[test]
fn the_message_arrives() {
    assert_eq!(run().unwrap(), ["received Hello, world!"]);
}
