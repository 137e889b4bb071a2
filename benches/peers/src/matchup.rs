//! Every matcher that can take a workload, timed in turn on the same messages.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use leveret::ExchangeKind;
use leveret_jobs::workload::{self, Message, Workload};
use leveret_loadgen::input::traffic::Traffic;
use leveret_loadgen::load_test::bench::routing::{Calls, Subject, Tally};

use crate::baseline::graph::Graph;
use crate::baseline::tables::{Anchored, CachedTrie, Direct, Fanout, Found, Matcher, Trie};
use crate::published::matchers::{Expressions, Hermes, Rmqtt, Sharded, Zenoh};
use crate::trial::{Samples, turns};

pub const SINGLE: &str = "Leveret, single";
pub const BATCHED: &str = "Leveret, batched";
pub const CACHED_TRIE: &str = "cached trie";
pub const HERMES: &str = "hermes-broker-core";
pub const RMQTT: &str = "rmqtt";

/// The same messages in both sides' types.
pub struct Input<'a> {
    subject: Subject<'a>,
    messages: Vec<Message<'a>>,
}

impl<'a> Input<'a> {
    pub fn new(workload: &'a Workload, traffic: &'a Traffic) -> Result<Self> {
        let subject = Subject::new(&workload.router, traffic).context("the traffic names an unknown exchange")?;
        Ok(Self { subject, messages: workload::messages(traffic) })
    }
}

pub struct Contender {
    pub name: &'static str,
    pass: Box<dyn FnMut(&Input) -> Tally>,
}

/// Like Leveret's timed loops, this reads every queue id.
fn tally<M>(messages: &[M], found: &mut Found, mut route: impl FnMut(&M, &mut Found)) -> Tally {
    let mut tally = Tally::default();
    for message in messages {
        found.clear();
        route(message, found);
        tally.deliveries += found.queues.len() as u64;
        tally.checksum += found.queues.iter().map(|&queue| u64::from(queue)).sum::<u64>();
    }
    tally
}

impl Contender {
    pub fn leveret(workload: &Workload, calls: Calls) -> Self {
        let (name, mut reader) = (if calls == Calls::Single { SINGLE } else { BATCHED }, workload.router.reader());
        Self { name, pass: Box::new(move |input| input.subject.route(&mut reader, calls)) }
    }

    fn new(name: &'static str, workload: &Workload, mut route: impl FnMut(&Message, &mut Found) + 'static) -> Self {
        let mut found = Found::new(workload.queues);
        Self { name, pass: Box::new(move |input| tally(&input.messages, &mut found, &mut route)) }
    }

    fn table<M: Matcher + 'static>(name: &'static str, workload: &Workload) -> Self {
        let table = M::build(workload);
        Self::new(name, workload, move |message, found| table.route(message.key, &message.headers, found))
    }

    pub fn hermes(workload: &Workload) -> Self {
        Self::table::<Hermes>(HERMES, workload)
    }

    /// The workload must be in MQTT's syntax.
    pub fn rmqtt(workload: &Workload) -> Self {
        Self::table::<Rmqtt>(RMQTT, workload)
    }

    /// Routes the messages once. Returns the nanoseconds that a message took, and what was found.
    pub fn time(&mut self, input: &Input) -> (f64, Tally) {
        let start = Instant::now();
        let tally = (self.pass)(input);
        (start.elapsed().as_nanos() as f64 / input.messages.len() as f64, tally)
    }

    /// The plain hand-written matcher for the workload's kind.
    pub fn plain(workload: &Workload) -> Self {
        match workload.kind() {
            Some(ExchangeKind::Direct) => Self::table::<Direct>("hash map", workload),
            Some(ExchangeKind::Fanout) => Self::table::<Fanout>("list", workload),
            Some(ExchangeKind::Topic) => Self::table::<Trie>("trie", workload),
            Some(_) => Self::table::<Anchored>("anchored index", workload),
            None => {
                let mut graph = Graph::build(workload);
                Self::new("plain walk", workload, move |message, found| {
                    graph.route(message.key, &message.headers, found)
                })
            }
        }
    }

    /// Leveret's single calls, its batched calls and the plain matcher, in that order, and then the rivals.
    pub fn all(workload: &Workload) -> Vec<Self> {
        let first = [Self::leveret(workload, Calls::Single), Self::leveret(workload, Calls::Batched)];
        first.into_iter().chain([Self::plain(workload)]).chain(Self::rivals(workload)).collect()
    }

    /// The other matchers that are fast enough for whole cycles.
    fn rivals(workload: &Workload) -> Vec<Self> {
        match workload.kind() {
            Some(ExchangeKind::Direct) => vec![Self::table::<Sharded>("dashmap", workload)],
            Some(ExchangeKind::Topic) => {
                let hermes = Hermes::suits(workload).then(|| Self::hermes(workload));
                [Self::table::<CachedTrie>(CACHED_TRIE, workload)].into_iter().chain(hermes).collect()
            }
            _ => vec![],
        }
    }

    /// A published matcher that scans much of its table for each message. It is only ever given `input`, whose keys
    /// are put into its own form beforehand.
    pub fn scanning(workload: &Workload, input: &Input) -> Option<Self> {
        match workload.kind()? {
            ExchangeKind::Topic => {
                let keys: Vec<_> = input.messages.iter().map(|message| Zenoh::expression(message.key)).collect();
                let (tree, mut found) = (Zenoh::build(workload), Found::new(workload.queues));
                let pass = move |_: &Input| tally(&keys, &mut found, |key, found| tree.route(key, found));
                Some(Self { name: "zenoh-keyexpr", pass: Box::new(pass) })
            }
            ExchangeKind::Headers => {
                let tree = Expressions::build(workload);
                Some(Self::new("a-tree", workload, move |message, found| tree.route(&message.headers, found)))
            }
            _ => None,
        }
    }
}

/// Gives each contender one pass over `input`, and adds its nanoseconds a message to `samples`.
/// Returns the copies per message, on which all must agree.
pub fn round(number: usize, contenders: &mut [Contender], input: &Input, samples: &mut Samples) -> Result<f64> {
    let mut agreed = None;
    for turn in turns(number, contenders.len()) {
        let (name, (cost, tally)) = (contenders[turn].name, contenders[turn].time(input));
        samples.add(name, cost);
        let (first, expected) = *agreed.get_or_insert((name, tally));
        ensure!(tally == expected, "{name} found {tally:?}, but {first} found {expected:?}");
    }
    Ok(agreed.map_or(0.0, |(_, tally)| tally.deliveries as f64 / input.messages.len() as f64))
}

/// An untimed round, then `count` timed ones.
pub fn rounds(count: usize, contenders: &mut [Contender], input: &Input) -> Result<(Samples, f64)> {
    let (copies, mut samples) = (round(0, contenders, input, &mut Samples::default())?, Samples::default());
    for number in 0..count {
        round(number, contenders, input, &mut samples)?;
    }
    Ok((samples, copies))
}
