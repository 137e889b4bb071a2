//! A `Router` in front of your own queues, here the standard library's channels. Clients come and go on
//! one thread while another publishes, and no publish takes a lock.
//!
//!     cargo run --example own_queues

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use leveret::{ExchangeId, ExchangeKind, QueueId, QueueMap, Reader, RouteError, Router, TopologyError};

struct Gateway {
    router: Router,
    events: ExchangeId,
    /// Not an array indexed by `QueueId::index`: a publisher may still hold the id of a client that has left, whose
    /// index now belongs to another.
    outboxes: QueueMap<Sender<String>>,
}

/// A connected client. Dropping it unsubscribes.
struct Client<'a> {
    gateway: &'a Gateway,
    name: String,
    queue: QueueId,
    inbox: Receiver<String>,
}

impl Gateway {
    fn new() -> Result<Self, TopologyError> {
        let router = Router::new();
        let events = router.declare_exchange("events", ExchangeKind::Topic)?;
        Ok(Self { router, events, outboxes: QueueMap::new() })
    }

    /// `name` must be that of no other connected client.
    fn connect(&self, name: &str, patterns: &[&str]) -> Result<Client<'_>, TopologyError> {
        let (outbox, inbox) = mpsc::channel();
        // One commit: a publisher sees all of the patterns or none, and by then the outbox is in place.
        let queue = self.router.edit(|edit| {
            let queue = edit.declare_queue(name)?;
            patterns.iter().try_for_each(|pattern| edit.bind("events", name, pattern))?;
            self.outboxes.insert(queue, outbox);
            Ok::<_, TopologyError>(queue)
        })?;
        Ok(Client { gateway: self, name: name.to_owned(), queue, inbox })
    }

    /// Each thread that publishes has a reader of its own, which follows the router's changes.
    fn publish(&self, reader: &mut Reader, key: &str) -> Result<(), RouteError> {
        let queues = reader.route(self.events, key, &[])?;
        // Sending fails only if the client has just left.
        self.outboxes.for_each(queues, |_, outbox| drop(outbox.send(key.to_owned())));
        Ok(())
    }
}

impl Drop for Client<'_> {
    fn drop(&mut self) {
        self.gateway.router.delete_queue(&self.name).expect("deleting a queue always succeeds");
        self.gateway.outboxes.remove(self.queue);
    }
}

const NAMES: [&str; 3] = ["ada", "bob", "eve"];

/// Clients take turns to connect and read a message, while private ones for all of them keep coming.
/// Returns how many messages they got, and how many of those were someone else's.
fn churn(visits: usize) -> Result<(usize, usize), Box<dyn std::error::Error>> {
    let gateway = &Gateway::new()?;
    let visit = |name: &str| -> Result<(usize, usize), TopologyError> {
        let key = format!("private.{name}");
        let client = gateway.connect(name, &[&key, "news.#"])?;
        let first = client.inbox.recv().expect("a client's outbox stays until it leaves");
        let messages = Vec::from_iter([first].into_iter().chain(client.inbox.try_iter().take(1000)));
        Ok((messages.len(), messages.iter().filter(|&message| *message != key).count()))
    };
    thread::scope(|scope| {
        let clients = scope.spawn(|| NAMES.into_iter().cycle().take(visits).map(visit).collect::<Result<Vec<_>, _>>());
        let mut reader = gateway.router.reader();
        while !clients.is_finished() {
            for name in NAMES {
                gateway.publish(&mut reader, &format!("private.{name}"))?;
            }
            // On a single core, the clients would otherwise wait out a whole time slice for each turn.
            thread::yield_now();
        }
        let counts = clients.join().expect("the clients do not panic")?;
        Ok((counts.iter().map(|(all, _)| all).sum(), counts.iter().map(|(_, strays)| strays).sum()))
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let visits = 10_000;
    let (messages, strays) = churn(visits)?;
    println!("{visits} clients came and went. They got {messages} messages, of which {strays} were not theirs.");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_client_gets_the_messages_of_another() {
        let (messages, strays) = churn(1000).unwrap();
        assert!(messages >= 1000);
        assert_eq!(strays, 0);
    }

    /// The race of the test above, step by step.
    #[test]
    fn a_message_routed_to_a_client_that_then_leaves_does_not_reach_the_next() {
        let gateway = Gateway::new().unwrap();
        let (ada, mut reader) = (gateway.connect("ada", &["private.ada"]).unwrap(), gateway.router.reader());
        let routed = reader.route(gateway.events, "private.ada", &[]).unwrap().to_vec();
        assert_eq!(routed, [ada.queue]);

        drop(ada);
        let bob = gateway.connect("bob", &["private.bob"]).unwrap();
        assert_eq!(bob.queue.index(), routed[0].index());
        gateway.outboxes.for_each(&routed, |_, outbox| outbox.send("private.ada".into()).unwrap());
        gateway.publish(&mut reader, "private.bob").unwrap();
        assert_eq!(Vec::from_iter(bob.inbox.try_iter()), ["private.bob"]);
    }
}
