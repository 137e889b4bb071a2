//! What becomes of messages after their queues: every case in `tests/data/lifecycle`, against what RabbitMQ did.

use std::collections::BTreeMap;
use std::fs;
use std::iter::repeat;
use std::path::Path;

use leveret::definitions::Definitions;
use leveret::{DeathReason, Engine, Headers, Held, ManualClock, Message};
use serde::Deserialize;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[derive(Deserialize)]
struct Scenario {
    queue: Vec<Behaviour>,
}

#[derive(Deserialize)]
struct Behaviour {
    name: String,
    consumers: usize,
    reject: Option<f64>,
    reject_times: Option<u64>,
    #[serde(default)]
    requeue: bool,
}

#[derive(Deserialize)]
struct Publish {
    exchange: String,
    routing_key: String,
    #[serde(default)]
    headers: Headers,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
struct Ending {
    received: u64,
    depth: u64,
    left: Vec<Left>,
}

#[derive(Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Left {
    line: usize,
    routing_key: String,
    deaths: Vec<(String, String, u64)>,
}

impl Behaviour {
    fn handle(&self, message: Held<usize>) {
        let here = message.deaths().iter().find(|it| *it.queue == self.name && it.reason == DeathReason::Rejected);
        let rejections = here.map_or(0, |death| death.count);
        if self.reject.is_none() || self.reject_times.is_some_and(|times| rejections >= times) {
            message.ack();
        } else if self.requeue {
            message.requeue();
        } else {
            message.reject();
        }
    }
}

fn play(case: &Path) -> Outcome<BTreeMap<String, Ending>> {
    let topology = &Definitions::read(case.join("definitions.json"))?.vhosts["/"];
    let scenario: Scenario = toml::from_str(&fs::read_to_string(case.join("scenario.toml"))?)?;
    let clock = ManualClock::new();
    let engine = Engine::builder().clock(clock.clone()).on_ignored(|_, _| {}).start()?;
    engine.load(topology)?;
    let mut consumers = Vec::new();
    for behaviour in &scenario.queue {
        for _ in 0..behaviour.consumers {
            consumers.push((behaviour, engine.share(&behaviour.name)?));
        }
    }

    for (line, text) in fs::read_to_string(case.join("messages.jsonl"))?.lines().enumerate() {
        let Publish { exchange, routing_key, headers } = serde_json_lenient::from_str(text)?;
        engine.try_send(Message::new(&exchange, &routing_key, line).headers(headers))?;
    }
    let mut endings = BTreeMap::from_iter(topology.queues.iter().map(|it| (it.name.to_string(), Ending::default())));
    // The recorder had no prefetch limit, so each consumer got all that its queue had at once.
    loop {
        let arrived =
            Vec::from_iter(consumers.iter_mut().flat_map(|(it, consumer)| repeat(*it).zip(consumer.try_iter())));
        if arrived.is_empty() {
            let Some(due) = clock.next_due() else { break };
            clock.advance_to(due);
        }
        for (behaviour, message) in arrived {
            endings.entry(behaviour.name.clone()).or_default().received += 1;
            behaviour.handle(message);
        }
    }

    drop(consumers);
    for (queue, ending) in &mut endings {
        ending.depth = engine.queue_stats(queue).ok_or("a queue has gone")?.depth;
        for message in engine.consume(queue)?.try_iter() {
            let deaths = message.deaths().iter().map(|it| (it.queue.to_string(), it.reason.to_string(), it.count));
            let (line, routing_key) = (*message.payload(), message.routing_key().to_owned());
            ending.left.push(Left { line, routing_key, deaths: deaths.collect() });
        }
        ending.left.sort();
    }
    Ok(endings)
}

#[test]
fn every_message_ends_where_it_did_on_rabbitmq() -> Outcome {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/lifecycle");
    let mut cases = 0;
    for entry in fs::read_dir(root)? {
        let case = entry?.path();
        let mut expected: BTreeMap<String, Ending> =
            serde_json_lenient::from_str(&fs::read_to_string(case.join("expected.json"))?)?;
        expected.values_mut().for_each(|ending| ending.left.sort());
        assert_eq!(play(&case)?, expected, "{}", case.display());
        cases += 1;
    }
    assert_eq!(cases, 32);
    Ok(())
}
