//! The core of an MQTT-style gateway. Clients subscribe, unsubscribe, fall behind and reconnect, and a late joiner gets
//! the last value of each topic. `docs/guides/gateways.md` explains the parts.
//!
//!     cargo run --example gateway
//!
//! The engine does the matching, and keeps a bounded queue for each client. The last values and the sessions are the
//! gateway's own. A real gateway would give each connection a task that owns a `Client` and awaits `recv_async`.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Mutex;

use leveret::{Binding, BindingId, Consumer, Engine, ExchangeKind, Overflow, QueueOptions};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const EXCHANGE: &str = "topics";
/// How many messages wait for a client before the oldest are dropped. It is small here, so that falling behind is easy
/// to show.
const BACKLOG: usize = 4;

/// The payload of a message.
struct Update {
    /// Counts the gateway's publishes, so that a queued update can be compared with the last values.
    version: u64,
    value: i64,
}

#[derive(Default)]
struct LastValues {
    version: u64,
    by_topic: BTreeMap<String, i64>,
}

#[derive(Clone)]
struct Subscription {
    filter: String,
    /// The version at which the last values were sent. Updates up to that version are old news.
    sent_up_to: u64,
}

/// What a client is told.
#[derive(Debug, PartialEq)]
enum Event {
    Value {
        filter: String,
        topic: String,
        value: i64,
    },
    /// So many messages were dropped. The last values follow, so the client is up to date again.
    Missed(u64),
}

struct Gateway {
    engine: Engine<Update>,
    last_values: Mutex<LastValues>,
    /// The subscriptions of the clients that are away. Their queues stay bound, and go on filling.
    sessions: Mutex<HashMap<String, Vec<Subscription>>>,
}

impl Gateway {
    fn start() -> Result<Self> {
        let engine = Engine::start()?;
        engine.declare_exchange(EXCHANGE, ExchangeKind::Mqtt)?;
        Ok(Self { engine, last_values: Mutex::default(), sessions: Mutex::default() })
    }

    /// Any number of threads may publish, as long as each topic has one publisher.
    fn publish(&self, topic: &str, value: i64) -> Result<()> {
        // A forbidden topic would reach nobody, but its publisher should hear why, and it must not become a last value.
        ExchangeKind::Mqtt.check_key(topic)?;
        let version = {
            let mut last_values = self.last_values.lock().unwrap();
            last_values.by_topic.insert(topic.to_owned(), value);
            last_values.version += 1;
            last_values.version
        };
        self.engine.publish(EXCHANGE, topic, Update { version, value })?;
        Ok(())
    }

    /// Starts a session or resumes one. Fails if a client with this name is connected.
    fn connect(&self, name: &str) -> Result<Client<'_>> {
        // A queue that drops its oldest messages never makes a publisher wait for a slow client.
        let queue = format!("client/{name}");
        self.engine
            .declare_queue_with(&queue, QueueOptions::default().capacity(BACKLOG).overflow(Overflow::DropHead))?;
        let mut sessions = self.sessions.lock().unwrap();
        let mut consumer = self.engine.consume(&queue)?;
        let mut subscriptions = BTreeMap::new();
        for subscription in sessions.remove(name).unwrap_or_default() {
            // The queue is still bound. Binding it again only gives this consumer an id for the filter.
            subscriptions.insert(consumer.bind(EXCHANGE, &subscription.filter)?, subscription);
        }
        Ok(Client { gateway: self, name: name.to_owned(), consumer, subscriptions, outbox: VecDeque::new() })
    }

    /// Sends a subscription the last value of each topic that it matches.
    fn send_last_values(&self, subscription: &mut Subscription, outbox: &mut VecDeque<Event>) {
        let (last_values, filter) = (self.last_values.lock().unwrap(), &subscription.filter);
        let binding = Binding::queue(EXCHANGE, "", filter.as_str());
        for (topic, &value) in &last_values.by_topic {
            if binding.matches(&ExchangeKind::Mqtt, topic.as_bytes(), &[]) {
                outbox.push_back(Event::Value { filter: filter.clone(), topic: topic.clone(), value });
            }
        }
        subscription.sent_up_to = last_values.version;
    }
}

/// A connected client. Dropping it disconnects, and keeps the session.
struct Client<'a> {
    gateway: &'a Gateway,
    name: String,
    consumer: Consumer<Update>,
    subscriptions: BTreeMap<BindingId, Subscription>,
    outbox: VecDeque<Event>,
}

impl Client<'_> {
    fn subscribe(&mut self, filter: &str) -> Result<()> {
        // Binding comes before reading the last values, so that no update can fall between the two.
        let id = self.consumer.bind(EXCHANGE, filter)?;
        // In MQTT, subscribing to a filter again replaces the earlier subscription.
        self.unsubscribe(filter);
        let mut subscription = Subscription { filter: filter.to_owned(), sent_up_to: 0 };
        self.gateway.send_last_values(&mut subscription, &mut self.outbox);
        self.subscriptions.insert(id, subscription);
        Ok(())
    }

    fn unsubscribe(&mut self, filter: &str) {
        for (id, _) in self.subscriptions.extract_if(.., |_, subscription| subscription.filter == filter) {
            self.consumer.unbind(id);
        }
    }

    /// Everything that is ready to be written to the client's socket.
    fn events(&mut self) -> Vec<Event> {
        while let Ok(delivery) = self.consumer.try_recv() {
            if delivery.missed() > 0 {
                self.outbox.push_back(Event::Missed(delivery.missed()));
                for subscription in self.subscriptions.values_mut() {
                    self.gateway.send_last_values(subscription, &mut self.outbox);
                }
            }
            // No id matches a message whose subscriptions have all ended since it was queued.
            for id in self.consumer.matched(&delivery) {
                let (subscription, &Update { version, value }) = (&self.subscriptions[&id], delivery.payload());
                if version > subscription.sent_up_to {
                    let (filter, topic) = (subscription.filter.clone(), delivery.routing_key().to_owned());
                    self.outbox.push_back(Event::Value { filter, topic, value });
                }
            }
        }
        self.outbox.drain(..).collect()
    }
}

impl Drop for Client<'_> {
    fn drop(&mut self) {
        let subscriptions = self.subscriptions.values().cloned().collect();
        self.gateway.sessions.lock().unwrap().insert(self.name.clone(), subscriptions);
    }
}

fn main() -> Result<()> {
    let gateway = Gateway::start()?;
    gateway.publish("hall/heat", 19)?;
    let mut panel = gateway.connect("panel")?;
    panel.subscribe("+/heat")?;
    println!("joining late: {:?}", panel.events());

    (20..30).try_for_each(|heat| gateway.publish("hall/heat", heat))?;
    println!("after falling behind: {:?}", panel.events());

    drop(panel);
    gateway.publish("attic/heat", 31)?;
    let mut panel = gateway.connect("panel")?;
    println!("after reconnecting: {:?}", panel.events());

    panel.unsubscribe("+/heat");
    gateway.publish("attic/heat", 32)?;
    println!("after unsubscribing: {:?}", panel.events());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(filter: &str, topic: &str, value: i64) -> Event {
        Event::Value { filter: filter.into(), topic: topic.into(), value }
    }

    #[test]
    fn a_late_joiner_gets_the_last_values_and_then_the_updates() -> Result<()> {
        let gateway = Gateway::start()?;
        for (topic, value) in [("a/x", 1), ("a/x", 2), ("a/y", 3), ("b/x", 4)] {
            gateway.publish(topic, value)?;
        }
        let mut client = gateway.connect("c")?;
        client.subscribe("a/+")?;
        gateway.publish("a/x", 5)?;
        assert_eq!(client.events(), [value("a/+", "a/x", 2), value("a/+", "a/y", 3), value("a/+", "a/x", 5)]);
        Ok(())
    }

    #[test]
    fn a_queued_message_goes_only_to_the_subscriptions_that_still_want_it() -> Result<()> {
        let gateway = Gateway::start()?;
        let mut client = gateway.connect("c")?;
        ["a/#", "+/x", "+/x"].into_iter().try_for_each(|filter| client.subscribe(filter))?;
        gateway.publish("a/x", 1)?;
        gateway.publish("a/x", 2)?;
        client.unsubscribe("a/#");
        client.subscribe("#")?;
        assert_eq!(client.events(), [value("#", "a/x", 2), value("+/x", "a/x", 1), value("+/x", "a/x", 2)]);
        Ok(())
    }

    #[test]
    fn a_client_that_falls_behind_is_told_and_brought_up_to_date() -> Result<()> {
        let gateway = Gateway::start()?;
        let mut client = gateway.connect("c")?;
        client.subscribe("#")?;
        gateway.publish("rare", 1)?;
        (1..=9).try_for_each(|number| gateway.publish("busy", number))?;
        assert_eq!(client.events(), [Event::Missed(6), value("#", "busy", 9), value("#", "rare", 1)]);
        Ok(())
    }

    #[test]
    fn a_client_that_reconnects_gets_what_was_published_while_it_was_away() -> Result<()> {
        let gateway = Gateway::start()?;
        gateway.connect("c")?.subscribe("a")?;
        (1..=2).try_for_each(|number| gateway.publish("a", number))?;
        let mut client = gateway.connect("c")?;
        assert!(gateway.connect("c").is_err());
        assert_eq!(client.events(), [value("a", "a", 1), value("a", "a", 2)]);
        Ok(())
    }

    #[test]
    fn a_client_that_stays_away_too_long_is_told_what_it_missed() -> Result<()> {
        let gateway = Gateway::start()?;
        gateway.connect("c")?.subscribe("a")?;
        (1..=10).try_for_each(|number| gateway.publish("a", number))?;
        assert_eq!(gateway.connect("c")?.events(), [Event::Missed(6), value("a", "a", 10)]);
        Ok(())
    }

    #[test]
    fn forbidden_filters_and_topics_are_refused() -> Result<()> {
        let gateway = Gateway::start()?;
        assert!(gateway.connect("c")?.subscribe("a/#/b").is_err());
        assert!(gateway.publish("a/+", 1).is_err());
        Ok(())
    }

    #[test]
    fn values_only_rise_and_the_last_arrives_although_the_client_keeps_reconnecting() -> Result<()> {
        const LAST: i64 = 20_000;
        let gateway = Gateway::start()?;
        std::thread::scope(|scope| {
            let publisher = scope.spawn(|| (1..=LAST).for_each(|number| gateway.publish("a", number).unwrap()));
            let (mut client, mut newest) = (gateway.connect("c")?, 0);
            client.subscribe("+")?;
            loop {
                let is_over = publisher.is_finished();
                for event in client.events() {
                    if let Event::Value { value, .. } = event {
                        assert!(value >= newest, "{value} came after {newest}");
                        newest = value;
                    }
                }
                if is_over {
                    assert_eq!(newest, LAST);
                    return Ok(());
                }
                drop(client);
                client = gateway.connect("c")?;
            }
        })
    }
}
