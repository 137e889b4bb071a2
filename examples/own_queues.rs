//! A `Router` in front of your own queues, here the standard library's channels. No engine, no threads.
//!
//!     cargo run --example own_queues

use std::error::Error;
use std::sync::mpsc::{self, Receiver, Sender};

use leveret::{ExchangeId, ExchangeKind, Reader, Router};

struct Gateway {
    router: Router,
    /// Each thread that routes has a reader of its own, which follows the router's changes.
    reader: Reader,
    events: ExchangeId,
    /// Queue ids are dense, so they index an array.
    outboxes: Vec<Option<Sender<String>>>,
}

impl Gateway {
    fn new() -> Result<Self, Box<dyn Error>> {
        let router = Router::new();
        let events = router.declare_exchange("events", ExchangeKind::Topic)?;
        Ok(Self { reader: router.reader(), router, events, outboxes: Vec::new() })
    }

    fn subscribe(&mut self, client: &str, patterns: &[&str]) -> Result<Receiver<String>, Box<dyn Error>> {
        // One commit: a reader sees all of the patterns or none.
        let queue = self.router.edit(|edit| {
            let queue = edit.declare_queue(client)?;
            patterns.iter().try_for_each(|pattern| edit.bind("events", client, pattern)).map(|()| queue)
        })?;
        let (sender, receiver) = mpsc::channel();
        self.outboxes.resize(self.router.snapshot().queue_slots(), None);
        self.outboxes[queue.index()] = Some(sender);
        Ok(receiver)
    }

    fn publish(&mut self, key: &str) -> Result<(), Box<dyn Error>> {
        for queue in self.reader.route(self.events, key, &[])? {
            if let Some(outbox) = &self.outboxes[queue.index()] {
                outbox.send(key.to_owned())?;
            }
        }
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut gateway = Gateway::new()?;
    let kitchen = gateway.subscribe("kitchen", &["kitchen.#"])?;
    let safety = gateway.subscribe("safety", &["*.smoke", "*.flood"])?;

    gateway.publish("kitchen.smoke")?;
    gateway.publish("cellar.flood")?;
    gateway.router.unbind("events", "safety", "*.smoke")?;
    gateway.publish("kitchen.smoke")?;

    println!("kitchen: {:?}", kitchen.try_iter().collect::<Vec<_>>());
    println!("safety:  {:?}", safety.try_iter().collect::<Vec<_>>());
    Ok(())
}
