//! An event bus inside a tokio service: a slow task slows its publishers down, and shutdown loses nothing.
//!
//!     cargo run --example tokio_service

use std::time::Duration;

use leveret::{Consumer, Engine, ExchangeKind, Message, Overflow, Publisher, QueueOptions, Refusal};

struct Order {
    cents: u64,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let engine = Engine::start()?;
    engine.declare_exchange("orders", ExchangeKind::Topic)?;
    // Billing must see every order, so a full queue makes the shops wait.
    engine.declare_queue_with("billing", QueueOptions::default().capacity(64))?;
    engine.bind("orders", "billing", "order.*.paid")?;
    // The dashboard wants only the latest, and must never hold anyone up.
    engine.declare_queue_with("dashboard", QueueOptions::default().capacity(3).overflow(Overflow::DropHead))?;
    engine.bind("orders", "dashboard", "order.#")?;

    let mut dashboard = engine.consume("dashboard")?;
    let billing = tokio::spawn(bill(engine.consume("billing")?));
    let shops = ["order.eu.paid", "order.us.paid"].map(|key| tokio::spawn(sell(engine.publisher(), key)));
    for shop in shops {
        shop.await??;
    }

    // Consumers get what is still queued, and then see the end.
    engine.shutdown()?;
    println!("billed {} cents", billing.await?);
    for delivery in dashboard.try_iter() {
        println!("latest: {} for {} cents", delivery.routing_key(), delivery.payload().cents);
    }
    Ok(())
}

async fn sell(mut publisher: Publisher<Order>, key: &str) -> Result<(), Refusal> {
    for cents in 1..=10_000 {
        publisher.send_async(Message::new("orders", key, Order { cents })).await?;
    }
    Ok(())
}

async fn bill(mut orders: Consumer<Order>) -> u64 {
    let (mut total, mut report) = (0, tokio::time::interval(Duration::from_millis(100)));
    loop {
        // Receiving is cancel-safe: no order is lost when the timer wins.
        tokio::select! {
            received = orders.recv_async() => match received {
                Ok(order) => total += order.payload().cents,
                Err(_closed) => return total,
            },
            _ = report.tick() => println!("so far {total} cents"),
        }
    }
}
