//! A preset, loaded into Leveret and restated in the plain types that the alternatives take.

use std::borrow::Cow;

use anyhow::Result;
use leveret::explain::{HeaderTests, MatchMode};
use leveret::{Destination, ExchangeKind, Router, Topology};
use leveret_loadgen::input::Source;
use leveret_loadgen::input::presets::{Messages, Preset};
use leveret_loadgen::input::traffic::{DEFAULT_CYCLE, Traffic};

use crate::Bench;

pub const SEED: u64 = 1;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Value {
    Bool(bool),
    Int(i64),
    Text(&'static str),
}

pub type Header = (&'static str, Value);

pub struct Binding<'a> {
    pub source: &'a str,
    pub key: &'a str,
    pub conditions: Vec<Header>,
    pub any: bool,
    /// The index of Leveret's id for the queue. Exchanges are numbered on from [`Workload::queues`].
    pub queue: u32,
}

pub struct Message<'a> {
    pub key: &'a str,
    pub headers: Vec<Header>,
}

pub struct Workload {
    preset: Preset,
    pub topology: Topology,
    pub router: Router,
    /// The cycle that `leveret run` and `leveret bench` use.
    pub traffic: Traffic,
    /// That cycle and what would follow it.
    pub endless: Messages,
    pub queues: usize,
}

/// Traffic's strings are borrowed for good already, so both sides read the very same bytes.
fn plain((name, value): &leveret::Header<'static>) -> Header {
    let text = |text: &Cow<'static, str>| match text {
        Cow::Borrowed(text) => *text,
        Cow::Owned(text) => &*text.clone().leak(),
    };
    let value = match value {
        leveret::Value::Bool(flag) => Value::Bool(*flag),
        leveret::Value::Int(number) => Value::Int(*number),
        leveret::Value::Str(string) => Value::Text(text(string)),
        other => unreachable!("no preset has a header like {other:?}"),
    };
    (text(name), value)
}

pub fn messages(traffic: &Traffic) -> Vec<Message<'_>> {
    traffic
        .iter()
        .map(|sent| Message { key: sent.routing_key, headers: sent.headers.iter().map(plain).collect() })
        .collect()
}

impl Workload {
    pub fn named(bench: &Bench, name: &str) -> Result<Self> {
        Self::new(bench, bench.preset(name)?)
    }

    pub fn new(bench: &Bench, preset: Preset) -> Result<Self> {
        let ((topology, endless), router) = (preset.generate(SEED), Router::new());
        router.load(&topology)?;
        let traffic = Traffic::new("/", endless.iter().take(bench.count(DEFAULT_CYCLE)))?;
        Ok(Self { preset, queues: router.snapshot().queue_slots(), topology, router, traffic, endless })
    }

    pub fn source(&self) -> Source {
        Source::from_preset(self.preset, SEED)
    }

    /// The kind of its exchange, if it has only one.
    pub fn kind(&self) -> Option<&ExchangeKind> {
        if let [only] = &self.topology.exchanges[..] { Some(&only.options.kind) } else { None }
    }

    pub fn exchange_place(&self, name: &str) -> usize {
        self.topology.exchanges.iter().position(|exchange| &*exchange.name == name).expect("presets declare theirs")
    }

    pub fn bindings(&self) -> impl Iterator<Item = Binding<'_>> {
        let snapshot = self.router.snapshot();
        self.topology.bindings.iter().map(move |binding| {
            let HeaderTests { mode, tests } = HeaderTests::of(&binding.arguments).expect("the topology was loaded");
            let queue = match &binding.destination {
                Destination::Queue(name) => snapshot.queue_id(name).expect("the topology was loaded").index(),
                Destination::Exchange(name) => self.queues + self.exchange_place(name),
            };
            let conditions = tests.into_iter().map(plain).collect();
            Binding {
                source: &binding.source,
                key: &binding.key,
                conditions,
                any: mode == MatchMode::Any,
                queue: queue as u32,
            }
        })
    }

    pub fn expectation(&self) -> Result<Expectation> {
        let (mut reader, mut before) = (self.router.reader(), vec![0]);
        for message in self.traffic.iter() {
            let exchange = &*self.traffic.targets()[message.target].exchange;
            let copies = reader.route(exchange, message.routing_key, message.headers)?.len();
            before.push(before[before.len() - 1] + copies as u64);
        }
        Ok(Expectation { before })
    }
}

/// How many copies a run of the cycle calls for.
pub struct Expectation {
    /// The copies of all messages before each one, and lastly of the whole cycle.
    before: Vec<u64>,
}

impl Expectation {
    /// Fails unless `delivered` is right for the first `published` messages.
    pub fn check(&self, published: u64, delivered: u64) -> Result<()> {
        self.check_all(&[published], delivered)
    }

    /// The same for several publishers, each of which started at the first message.
    pub fn check_all(&self, published: &[u64], delivered: u64) -> Result<()> {
        let cycle = self.before.len() as u64 - 1;
        let copies = |&count: &u64| count / cycle * self.before[cycle as usize] + self.before[(count % cycle) as usize];
        let expected: u64 = published.iter().map(copies).sum();
        anyhow::ensure!(delivered == expected, "{published:?} messages gave {delivered} copies in place of {expected}");
        Ok(())
    }
}
