//! The AMQP-style message queue of kameo_actors, with one actor that consumes every queue.

use std::collections::HashMap;

use anyhow::{Result, anyhow};
use kameo::error::Infallible;
use kameo::mailbox;
use kameo::prelude::{Actor, ActorRef, Context, Message as Handles, Spawn};
use kameo_actors::DeliveryStrategy;
use kameo_actors::message_queue::{
    BasicConsume, BasicPublish, ExchangeDeclare, ExchangeType, MessageProperties, MessageQueue, QueueBind,
    QueueDeclare, QueueUnbind,
};
use leveret::ExchangeKind;
use leveret_jobs::setup::CAPACITY;
use leveret_jobs::workload::{Header, Message, Value, Workload};
use tokio::runtime::{Builder, Runtime};

use crate::baseline::pacing::{Feed, Outcome, Payload, Schedule, payload};

const EXCHANGE: &str = "x";

struct Counter(u64);
struct TakeCount;

impl Actor for Counter {
    type Args = Self;
    type Error = Infallible;

    async fn on_start(counter: Self, _: ActorRef<Self>) -> Result<Self, Infallible> {
        Ok(counter)
    }
}

impl Handles<Payload> for Counter {
    type Reply = ();

    async fn handle(&mut self, payload: Payload, _: &mut Context<Self, ()>) {
        self.0 += payload[7];
    }
}

impl Handles<TakeCount> for Counter {
    type Reply = u64;

    async fn handle(&mut self, _: TakeCount, _: &mut Context<Self, u64>) -> u64 {
        std::mem::take(&mut self.0)
    }
}

/// Its headers are owned strings.
fn strings(headers: &[Header]) -> HashMap<String, String> {
    let text = |value| match value {
        Value::Bool(flag) => format!("{flag}"),
        Value::Int(number) => format!("{number}"),
        Value::Text(text) => String::from(text),
    };
    headers.iter().map(|&(name, value)| (name.to_owned(), text(value))).collect()
}

/// Its topic patterns are file globs.
fn glob(key: &str) -> String {
    key.replace('.', "/").replace('#', "**")
}

fn refused(error: impl std::fmt::Debug) -> anyhow::Error {
    anyhow!("kameo refused: {error:?}")
}

pub struct Kameo {
    broker: ActorRef<MessageQueue>,
    counter: ActorRef<Counter>,
    mailbox: usize,
    runtime: Runtime,
}

impl Kameo {
    pub fn start(workload: &Workload) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        // It tries every binding for every message, so a large table would take seconds over a full mailbox.
        let mailbox = (32_768 / workload.topology.bindings.len()).clamp(1, CAPACITY);
        let (broker, counter) = runtime.block_on(Self::declare(workload, mailbox))?;
        Ok(Self { broker, counter, mailbox, runtime })
    }

    async fn declare(workload: &Workload, mailbox: usize) -> Result<(ActorRef<MessageQueue>, ActorRef<Counter>)> {
        let broker = MessageQueue::new(DeliveryStrategy::Guaranteed);
        let broker = MessageQueue::spawn_with_mailbox(broker, mailbox::bounded(mailbox));
        let counter = Counter::spawn_with_mailbox(Counter(0), mailbox::bounded(CAPACITY * workload.queues));
        let kind = match workload.kind() {
            Some(ExchangeKind::Direct) => ExchangeType::Direct,
            Some(ExchangeKind::Fanout) => ExchangeType::Fanout,
            Some(ExchangeKind::Topic) => ExchangeType::Topic,
            _ => ExchangeType::Headers,
        };
        broker.ask(ExchangeDeclare { exchange: EXCHANGE.into(), kind, auto_delete: false }).await.map_err(refused)?;
        for queue in (0..workload.queues).map(|queue| queue.to_string()) {
            broker.ask(QueueDeclare { queue: queue.clone(), auto_delete: false }).await.map_err(refused)?;
            let recipient = counter.clone().recipient::<Payload>();
            broker.ask(BasicConsume { queue, recipient, tags: HashMap::new() }).await.map_err(refused)?;
        }
        for (place, binding) in workload.bindings().enumerate() {
            let mut arguments = strings(&binding.conditions);
            arguments.insert("x-match".into(), if binding.any { "any" } else { "all" }.into());
            // It tells bindings apart by queue and key alone, and refuses a repeat, which changes no routing.
            let routing_key = if kind == ExchangeType::Headers { place.to_string() } else { glob(binding.key) };
            let bind =
                QueueBind { queue: binding.queue.to_string(), exchange: EXCHANGE.into(), routing_key, arguments };
            let _ = broker.ask(bind).await;
        }
        Ok((broker, counter))
    }

    pub fn run(&self, messages: &[Message], schedule: Schedule) -> Result<Outcome> {
        self.runtime.block_on(async {
            let mut feed = Feed::new(messages, schedule, self.mailbox as u64);
            for (message, due_ns) in feed.by_ref() {
                let headers = (!message.headers.is_empty()).then(|| strings(&message.headers));
                let (exchange, routing_key) = (EXCHANGE.into(), message.key.replace('.', "/"));
                let properties = MessageProperties { headers, filter: None };
                let publish = BasicPublish { exchange, routing_key, message: payload(due_ns), properties };
                self.broker.tell(publish).await.map_err(|_| refused("a publish"))?;
            }
            // Any request is answered after the publishes before it.
            let nothing = QueueUnbind { exchange: EXCHANGE.into(), ..QueueUnbind::default() };
            self.broker.ask(nothing).await.map_err(refused)?;
            let received = self.counter.ask(TakeCount).await.map_err(|_| refused("the count"))?;
            Ok(Outcome { published: feed.published, received, messages_per_second: feed.rate(), p99_ns: 0 })
        })
    }
}
