//! Random steps on one queue and its dead-letter queue, taken on the engine and on RabbitMQ side by side.
//!
//! The cases in `random_lifecycle` compare how messages end. These compare the order of deliveries and the depths
//! after each step, which is where priorities, a message's own TTL and the place of a requeued message show.

use std::error::Error;
use std::time::{Duration, Instant};

use lapin::message::Delivery;
use lapin::options::{BasicRejectOptions, QueueDeclareOptions};
use lapin::{BasicProperties, Channel, Connection};
use leveret::definitions::Definitions;
use leveret::{Engine, Held, ManualClock, Message};
use rand::prelude::*;
use serde_json::{Value, json};

use super::Node;
use super::random_lifecycle::{declare, delete, seeds};
use crate::dead_letters_to;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const QUEUES: [&str; 2] = ["work", "dead"];
const STEPS: u8 = 50;

/// A message's own TTL, and a wait that is sure to outlast it. Every such message is followed by that wait, so that
/// nothing depends on the broker's speed.
const TTL: Duration = Duration::from_millis(5);
const PAST_TTL: Duration = Duration::from_millis(40);

/// How long the broker may take to reach the depths that the engine has.
const PATIENCE: Duration = Duration::from_secs(5);

/// Each kind of queue under test, in turn, with a dead-letter queue of a random kind.
fn random_topology(seed: u64, version: &str, rng: &mut SmallRng) -> Value {
    let work = match seed % 4 {
        0 => json!({}),
        1 => json!({"x-max-priority": rng.random_range(1..8)}),
        2 => json!({"x-queue-type": "quorum", "x-delivery-limit": 2}),
        // Version 3.13 has no limit unless one is given, and refuses a negative one.
        _ if version.starts_with("3.") => json!({"x-queue-type": "quorum"}),
        _ => json!({"x-queue-type": "quorum", "x-delivery-limit": -1}),
    };
    let dead = [
        json!({"x-max-priority": 4}),
        json!({"x-queue-type": "quorum", "x-max-length": 1, "x-overflow": "reject-publish"}),
    ];
    let queues = json!([
        {"name": "work", "arguments": dead_letters_to("dead", work)},
        {"name": "dead", "arguments": dead.choose(rng)},
    ]);
    json!({"rabbit_version": version, "queues": queues, "exchanges": [], "bindings": []})
}

/// The engine and the broker, with the same queues.
struct Pair {
    engine: Engine<u8>,
    clock: ManualClock,
    channel: Channel,
    has_classic_priorities: bool,
    /// The deliveries that await an answer, from each side.
    held: Vec<(Held<u8>, Delivery)>,
    /// The steps so far, for the error message.
    log: Vec<String>,
}

impl Pair {
    async fn publish(&mut self, id: u8, priority: Option<u8>, expires: bool) -> Outcome {
        self.log.push(format!("publish {id} with priority {priority:?}{}", if expires { " and a TTL" } else { "" }));
        let (mut message, mut properties) = (Message::new("", "work", id), BasicProperties::default());
        if let Some(priority) = priority {
            (message, properties) = (message.priority(priority), properties.with_priority(priority));
        }
        if expires {
            (message, properties) = (message.ttl(TTL), properties.with_expiration(TTL.as_millis().to_string().into()));
        }
        self.engine.try_send(message)?;
        self.channel.basic_publish("".into(), "work".into(), Default::default(), &[id], properties).await?.await?;
        if expires {
            self.clock.advance(PAST_TTL);
            tokio::time::sleep(PAST_TTL).await;
        }
        Ok(())
    }

    /// Takes the next message from `queue` on both sides. Returns whether there was one.
    async fn take(&mut self, queue: &str) -> Outcome<bool> {
        let ours = self.engine.share(queue)?.try_recv().ok();
        let theirs = self.channel.basic_get(queue.into(), Default::default()).await?.map(|got| got.delivery);
        let ids = (ours.as_ref().map(|held| *held.payload()), theirs.as_ref().map(|delivery| delivery.data[0]));
        self.log.push(format!("take {:?} from {queue}", ids.1));
        if ids.0 != ids.1 {
            return Err(format!("the engine gave {:?}", ids.0).into());
        }
        self.held.extend(ours.zip(theirs));
        Ok(ids.0.is_some())
    }

    /// Acknowledges a held delivery, or rejects it with or without `requeue`.
    async fn answer(&mut self, place: usize, requeue: Option<bool>) -> Outcome {
        let (ours, theirs) = self.held.remove(place);
        self.log.push(format!("answer {} with requeue {requeue:?}", ours.payload()));
        match requeue {
            None => ours.ack(),
            Some(true) => ours.requeue(),
            Some(false) => ours.reject(),
        }
        match requeue {
            None => theirs.ack(Default::default()).await?,
            Some(requeue) => theirs.reject(BasicRejectOptions { requeue }).await?,
        };
        Ok(())
    }

    /// Waits until the broker's queues are as deep as the engine's.
    async fn agree_on_depths(&self) -> Outcome {
        // An expired message that has come to the front leaves when the queue's timer rings.
        self.clock.advance(Duration::ZERO);
        let deadline = Instant::now() + PATIENCE;
        for queue in QUEUES {
            let ours = self.engine.queue_stats(queue).ok_or("a queue has gone")?.depth;
            loop {
                let passive = QueueDeclareOptions::default().passive();
                let theirs =
                    self.channel.queue_declare(queue.into(), passive, Default::default()).await?.message_count();
                if u64::from(theirs) == ours {
                    break;
                }
                if Instant::now() > deadline {
                    return Err(format!("{queue} holds {ours} on the engine and {theirs} on the broker").into());
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
        Ok(())
    }

    /// RabbitMQ sets no timer for a message that overtakes the front of a classic queue, and so notices its expiry only
    /// at the next delivery. The engine notices on time. Neither delivers the message.
    fn may_expire_late(&self, priority: Option<u8>) -> Outcome<bool> {
        let overtakes = self.engine.peek("work", 1)?.first().is_some_and(|front| priority > front.priority());
        Ok(overtakes && self.has_classic_priorities)
    }

    async fn play(&mut self, uses_ttl: bool, rng: &mut SmallRng) -> Outcome {
        for id in 0..STEPS {
            match rng.random_range(0..10) {
                0..5 => {
                    let priority = rng.random_bool(0.8).then(|| rng.random_range(0..10));
                    let expires = uses_ttl && rng.random_bool(0.3) && !self.may_expire_late(priority)?;
                    self.publish(id, priority, expires).await?;
                }
                5..7 if !self.held.is_empty() => {
                    let requeue = *[None, Some(false), Some(true), Some(true), Some(true)].choose(rng).unwrap();
                    self.answer(rng.random_range(0..self.held.len()), requeue).await?;
                }
                _ => drop(self.take("work").await?),
            }
            self.agree_on_depths().await?;
        }
        // A dead letter has lost its TTL, so it is still there after this wait.
        self.clock.advance(PAST_TTL);
        tokio::time::sleep(PAST_TTL).await;
        for queue in QUEUES {
            while self.take(queue).await? {
                self.agree_on_depths().await?;
            }
        }
        Ok(())
    }
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn random_steps_deliver_in_the_order_that_the_engine_does() -> Outcome {
    let (node, runtime) = (Node::take(), tokio::runtime::Runtime::new()?);
    let version = node.ctl(&["version"]);
    let connection = runtime.block_on(Connection::connect(&node.uri, Default::default()))?;
    let mut disagreements = Vec::new();
    for seed in seeds() {
        let mut rng = SmallRng::seed_from_u64(seed);
        let definitions = random_topology(seed, version.trim(), &mut rng);
        let clock = ManualClock::new();
        let engine = Engine::builder().clock(clock.clone()).start()?;
        engine.load(&Definitions::from_slice(definitions.to_string().as_bytes())?.vhosts["/"])?;
        runtime.block_on(async {
            let channel = connection.create_channel().await?;
            channel.confirm_select(Default::default()).await?;
            declare(&channel, &definitions).await?;
            let has_classic_priorities = definitions["queues"][0]["arguments"]["x-max-priority"].is_number();
            let mut pair = Pair { engine, clock, channel, has_classic_priorities, held: Vec::new(), log: Vec::new() };
            if let Err(error) = pair.play(seed / 4 % 2 == 1, &mut rng).await {
                disagreements.push(format!("seed {seed}: {definitions}\n{}\nbut {error}", pair.log.join("; ")));
            }
            delete(&pair.channel, &definitions).await
        })?;
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n\n"));
    Ok(runtime.block_on(connection.close(200, "done".into()))?)
}
