//! A preset, loaded into Leveret and restated in the plain types that the alternatives take.

use std::borrow::Cow;
use std::iter::Sum;
use std::ops::AddAssign;

use anyhow::{Result, ensure};
use leveret::explain::{HeaderTests, MatchMode};
use leveret::{Destination, ExchangeKind, Router, Topology};
use leveret_loadgen::input::Source;
use leveret_loadgen::input::presets::{Messages, Preset};
use leveret_loadgen::input::traffic::{DEFAULT_CYCLE, Traffic};
use leveret_loadgen::routing::Publish;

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
        let (topology, endless) = preset.generate(SEED);
        let traffic = Traffic::new("/", endless.iter().take(bench.count(DEFAULT_CYCLE)))?;
        Self::load(preset, topology, traffic, endless)
    }

    /// A topic preset's exchange, bindings and cycle of messages in MQTT's syntax, which allows `#` only at the end.
    /// [`endless`](Self::endless) and [`source`](Self::source) keep AMQP's syntax.
    pub fn in_mqtt(bench: &Bench, preset: Preset) -> Result<Self> {
        let translate = |key: &str| key.replace('.', "/").replace('*', "+");
        let (mut topology, endless) = preset.generate(SEED);
        for exchange in &mut topology.exchanges {
            exchange.options.kind = ExchangeKind::Mqtt;
        }
        for binding in &mut topology.bindings {
            binding.key = translate(&binding.key).into();
        }
        let messages =
            endless.iter().map(|message| Publish { routing_key: translate(&message.routing_key), ..message });
        let traffic = Traffic::new("/", messages.take(bench.count(DEFAULT_CYCLE)))?;
        Self::load(preset, topology, traffic, endless)
    }

    fn load(preset: Preset, topology: Topology, traffic: Traffic, endless: Messages) -> Result<Self> {
        let router = Router::new();
        router.load(&topology)?;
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
        let (mut reader, mut total) = (self.router.reader(), Copies::default());
        let mut before = vec![total];
        for message in self.traffic.iter() {
            let exchange = &*self.traffic.targets()[message.target].exchange;
            let queues = reader.route(exchange, message.routing_key, message.headers)?;
            total += queues.iter().map(|queue| Copies::at(queue.index(), 1)).sum();
            before.push(total);
        }
        Ok(Expectation { before })
    }
}

/// A count of copies, with the sum of their queues' indexes, which shows a copy that went to the wrong queue.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Copies {
    count: u64,
    checksum: u64,
}

impl Copies {
    /// So many copies at the queue with this index.
    #[inline(always)]
    pub fn at(queue: usize, count: u64) -> Self {
        Self { count, checksum: queue as u64 * count }
    }
}

impl AddAssign for Copies {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.checksum += other.checksum;
    }
}

impl Sum for Copies {
    #[inline(always)]
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total += part);
        total
    }
}

/// The copies that a run of the cycle calls for.
pub struct Expectation {
    /// The copies of all messages before each one, and lastly of the whole cycle.
    before: Vec<Copies>,
}

impl Expectation {
    /// The copies of the first `published` messages.
    fn copies(&self, published: u64) -> Copies {
        let cycle = self.before.len() as u64 - 1;
        let whole_cycles = (0..published / cycle).map(|_| self.before[cycle as usize]);
        whole_cycles.chain([self.before[(published % cycle) as usize]]).sum()
    }

    /// Fails unless `delivered` is the right count for the first `published` messages.
    pub fn check(&self, published: u64, delivered: u64) -> Result<()> {
        let expected = self.copies(published).count;
        ensure!(delivered == expected, "{published} messages gave {delivered} copies in place of {expected}");
        Ok(())
    }

    /// Checks the queues as well as the count, for several publishers that each started at the first message.
    pub fn check_all(&self, published: &[u64], delivered: Copies) -> Result<()> {
        let expected: Copies = published.iter().map(|&count| self.copies(count)).sum();
        ensure!(delivered == expected, "{published:?} messages gave {delivered:?} in place of {expected:?}");
        Ok(())
    }
}
