//! The four exchange kinds, each choosing queues in its own way.
//!
//!     cargo run --example exchanges

use leveret::{Binding, Engine, ExchangeKind, Message};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let engine = Engine::start()?;
    let mut consumer = engine.consumer();
    for queue in ["thumbnails", "cache", "search", "europe", "refunds", "printer"] {
        engine.declare_queue(queue)?;
        consumer.join(queue)?;
    }
    let mut publisher = engine.publisher();

    // Direct: the key must be equal.
    engine.declare_exchange("jobs", ExchangeKind::Direct)?;
    engine.bind("jobs", "thumbnails", "resize")?;
    publisher.publish("jobs", "resize", "cat.png")?;

    // Fanout: every bound queue, whatever the key.
    engine.declare_exchange("changes", ExchangeKind::Fanout)?;
    engine.bind("changes", "cache", "")?;
    engine.bind("changes", "search", "")?;
    publisher.publish("changes", "", "product 7")?;

    // Topic: `*` stands for one word and `#` for any number.
    engine.declare_exchange("orders", ExchangeKind::Topic)?;
    engine.bind("orders", "europe", "order.eu.#")?;
    engine.bind("orders", "refunds", "order.*.refunded")?;
    publisher.publish("orders", "order.eu.refunded", "order 12")?;
    publisher.publish("orders", "order.us.created", "order 13")?;

    // Headers: all of the binding's arguments must be there, or with `x-match: any`, one of them.
    engine.declare_exchange("documents", ExchangeKind::Headers)?;
    engine.add_binding(&Binding::queue("documents", "printer", "").arguments([("format", "pdf"), ("paper", "A4")]))?;
    publisher.send(Message::new("documents", "", "invoice 3").headers([("format", "pdf"), ("paper", "A4")]))?;

    let flushed = publisher.flush()?;
    for delivery in consumer.try_iter() {
        println!("{:<10} -> {:<10} {}", delivery.exchange(), delivery.queue(), delivery.payload());
    }
    println!("{} routed, {} unroutable", flushed.routed, flushed.unroutable);
    Ok(())
}
