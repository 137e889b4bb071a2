//! Works out which messages were published, and how often each.
//!
//! The broker counts what is published to each exchange and what reaches each queue, but not by key. So this module
//! gathers candidate messages, routes each, and has [`fit`] find rates for them that add up to those counts. The
//! candidates come from the firehose's sample, if there is one, and from the bindings. While some queues get too little,
//! it searches for a message that reaches several of them at once, and fits again. Whatever a queue still lacks is
//! published straight to it, so that every queue gets its measured rate.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as Slot;

use anyhow::Result;
use leveret::{QueueId, Scratch, Snapshot, Topology};

use super::fit::{self, Part};
use super::trace::{Sample, Seen};
use crate::input::traffic::{self, Purpose};
use crate::routing::Publish;
use crate::routing::search::{Budget, Entry, Graph, Node, Question, Target};
use crate::routing::vhost::{self, Vhost};

/// A total is met if it lacks less than this share. The counters are read at different moments, and differ that much.
const TOLERANCE: f64 = 0.02;
/// The share of its exchange's rate that a made-up message starts from, beside messages that were really seen.
const BESIDE_A_SAMPLE: f64 = 1e-4;
/// How many of the traced messages that go the same way get a stream each.
const MOST_VARIANTS: usize = 8;

const SEARCH_ROUNDS: usize = 8;
/// How many of the queues that lack most one search tries to reach together.
const SEARCHED_QUEUES: usize = 32;
const SEARCH_STEPS: usize = 20_000_000;
const STEPS_FOR_A_QUESTION: usize = 20_000;

/// One `[[stream]]` of the scenario.
#[derive(Clone, Debug)]
pub struct Stream {
    pub message: Publish,
    pub rate: f64,
    pub origin: Origin,
    /// The mean payload size, if the message was traced.
    pub bytes: Option<u64>,
    pub queues: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Traced,
    /// Made up to match the bindings.
    Guessed,
    /// Published straight to a queue, in place of messages that came to it by a way that was not found.
    StandIn,
}

/// The measured rates, by name. Anything that is left out had no traffic.
pub struct Rates {
    pub exchanges: BTreeMap<String, f64>,
    pub queues: BTreeMap<String, f64>,
}

/// The messages that are published to one exchange and reach the same queues.
struct Kind {
    /// The place of the exchange's total, and then those of the queues.
    totals: Vec<usize>,
    rate: f64,
    /// A made-up message has been seen zero times.
    variants: Vec<(Publish, Seen)>,
}

impl Part for Kind {
    fn totals(&self) -> &[usize] {
        &self.totals
    }

    fn rate(&mut self) -> &mut f64 {
        &mut self.rate
    }
}

impl Kind {
    fn times_seen(&self) -> u64 {
        self.variants.iter().map(|(_, seen)| seen.count).sum()
    }
}

/// Streams that give each exchange and queue its rate. `can_write` says whether a scenario can express a message.
pub fn streams(
    topology: &Topology,
    rates: &Rates,
    sample: Sample,
    can_write: fn(&Publish) -> bool,
) -> Result<Vec<Stream>> {
    let snapshot = vhost::load(topology)?;
    let mut mixer = Mixer::new(&snapshot, rates, can_write);
    for (message, seen) in BTreeMap::from_iter(sample) {
        mixer.add(message, seen);
    }
    let by_name = rates.queues.keys().map(|queue| Publish::new("", queue));
    let unroutable = rates.exchanges.keys().map(|exchange| Publish::new(exchange, "unroutable"));
    for message in by_name.chain(traffic::from_bindings(topology, 1, Purpose::Broker)).chain(unroutable) {
        mixer.add(message, Seen::default());
    }

    let (graph, budget) = (Graph::new(Vhost { topology, snapshot: &snapshot }), Budget::new(SEARCH_STEPS));
    let mut lacking = mixer.fit();
    for _ in 0..SEARCH_ROUNDS {
        if !mixer.search(&graph, &lacking, &budget) {
            break;
        }
        lacking = mixer.fit();
    }
    Ok(mixer.finish(&lacking))
}

struct Mixer<'a> {
    snapshot: &'a Snapshot,
    can_write: fn(&Publish) -> bool,
    scratch: Scratch,
    /// The rate of each queue at the index of its id, and then that of each exchange that has traffic.
    measured: Vec<f64>,
    queues: BTreeMap<usize, (QueueId, &'a str)>,
    exchanges: BTreeMap<&'a str, usize>,
    kinds: Vec<Kind>,
    /// The place of each kind, by its totals.
    places: BTreeMap<Vec<usize>, usize>,
}

impl<'a> Mixer<'a> {
    fn new(snapshot: &'a Snapshot, rates: &Rates, can_write: fn(&Publish) -> bool) -> Self {
        let (mut measured, mut queues, mut exchanges) =
            (vec![0.0; snapshot.queue_slots()], BTreeMap::new(), BTreeMap::new());
        for (id, queue) in snapshot.queues() {
            measured[id.index()] = rates.queues.get(&*queue.name).copied().unwrap_or(0.0);
            queues.insert(id.index(), (id, &*queue.name));
        }
        for (_, exchange) in snapshot.exchanges() {
            if let Some(&rate) = rates.exchanges.get(&*exchange.name) {
                exchanges.insert(&*exchange.name, measured.len());
                measured.push(rate);
            }
        }
        let (scratch, kinds, places) = Default::default();
        Self { snapshot, can_write, scratch, measured, queues, exchanges, kinds, places }
    }

    /// Takes `message` as a candidate, unless the counters rule it out. Returns whether it is the first of its kind.
    fn add(&mut self, message: Publish, seen: Seen) -> bool {
        let Some(&exchange) = self.exchanges.get(&*message.exchange) else { return false };
        let routed = self.snapshot.route(&message.exchange, &message.routing_key, &message.headers, &mut self.scratch);
        let Ok(queues) = routed else { return false };
        let mut totals = Vec::from_iter(std::iter::once(exchange).chain(queues.iter().map(|id| id.index())));
        totals[1..].sort_unstable();
        if totals.iter().any(|&total| self.measured[total] == 0.0) || !(self.can_write)(&message) {
            return false;
        }
        match self.places.entry(totals) {
            Slot::Vacant(slot) => {
                self.kinds.push(Kind { totals: slot.key().clone(), rate: 0.0, variants: vec![(message, seen)] });
                slot.insert(self.kinds.len() - 1);
                true
            }
            Slot::Occupied(slot) => {
                self.kinds[*slot.get()].variants.extend((seen.count > 0).then_some((message, seen)));
                false
            }
        }
    }

    /// Gives each kind its rate. Returns the queues that still lack messages and how many, those that lack most first.
    fn fit(&mut self) -> Vec<(usize, f64)> {
        let mut sampled = vec![0; self.measured.len()];
        self.kinds.iter().for_each(|kind| sampled[kind.totals[0]] += kind.times_seen());
        for kind in &mut self.kinds {
            let share = match (kind.times_seen(), sampled[kind.totals[0]]) {
                (0, 0) => 1.0,
                (0, _) => BESIDE_A_SAMPLE,
                (seen, all) => seen as f64 / all as f64,
            };
            kind.rate = share * self.measured[kind.totals[0]];
        }
        fit::fit(&mut self.kinds, &self.measured);
        self.drop_needless_guesses();

        let predicted = fit::predict(&mut self.kinds, self.measured.len());
        let lacks = self.queues.keys().map(|&queue| (queue, self.measured[queue] - predicted[queue]));
        let mut lacking = Vec::from_iter(lacks.filter(|&(queue, lack)| lack > TOLERANCE * self.measured[queue]));
        lacking.sort_by(|a, b| b.1.total_cmp(&a.1));
        lacking
    }

    /// Zeroes made-up kinds for as long as each total loses less than half the tolerance.
    fn drop_needless_guesses(&mut self) {
        let mut spare = Vec::from_iter(self.measured.iter().map(|rate| rate * TOLERANCE / 2.0));
        let mut guesses = Vec::from_iter(self.kinds.iter_mut().filter(|kind| kind.times_seen() == 0));
        guesses.sort_by(|a, b| a.rate.total_cmp(&b.rate));
        for kind in guesses {
            if kind.totals.iter().all(|&total| kind.rate < spare[total]) {
                kind.totals.iter().for_each(|&total| spare[total] -= kind.rate);
                kind.rate = 0.0;
            }
        }
    }

    /// Looks for messages that reach several `lacking` queues at once. Returns whether it found a new kind.
    fn search<'g>(&mut self, graph: &'g Graph<'g>, lacking: &[(usize, f64)], budget: &Budget) -> bool {
        let mut found = Vec::new();
        for exchange in self.exchanges.keys().filter(|_| !lacking.is_empty()) {
            let Some(id) = self.snapshot.exchange_id(exchange) else { continue };
            let entry = Entry::new(graph, id);
            let behind = entry.behind(budget).into_iter().flatten();
            let behind = BTreeMap::from_iter(behind.filter_map(|node| match node {
                Node::Queue(queue) => Some((queue.index(), Target::Node(node))),
                Node::Exchange(_) => None,
            }));
            let idle = behind.iter().filter(|&(&queue, _)| self.measured[queue] == 0.0);
            let mut question = idle.fold(Question::default(), |question, (_, &idle)| question.avoiding(entry, idle));
            for &target in lacking.iter().filter_map(|(queue, _)| behind.get(queue)).take(SEARCHED_QUEUES) {
                let harder = question.clone().reaching(entry, target);
                if let Ok(Some(example)) = budget.lend(STEPS_FOR_A_QUESTION, |budget| harder.answer(budget)) {
                    found.push(example.published_to(exchange));
                    question = harder;
                }
            }
        }
        found.into_iter().fold(false, |is_new, message| self.add(message, Seen::default()) | is_new)
    }

    fn finish(self, lacking: &[(usize, f64)]) -> Vec<Stream> {
        let name = |queue: &usize| self.queues[queue].1.to_owned();
        let mut streams = Vec::new();
        for Kind { totals, rate, mut variants } in self.kinds.into_iter().filter(|kind| kind.rate > 0.0) {
            variants.sort_by_key(|(_, seen)| std::cmp::Reverse(seen.count));
            let (count, bytes) =
                variants.iter().fold((0, 0), |sum, (_, seen)| (sum.0 + seen.count, sum.1 + seen.bytes));
            variants.truncate(MOST_VARIANTS);
            let kept: u64 = variants.iter().map(|(_, seen)| seen.count).sum();
            streams.extend(variants.into_iter().map(|(message, seen)| Stream {
                message,
                rate: if kept == 0 { rate } else { rate * seen.count as f64 / kept as f64 },
                origin: if kept == 0 { Origin::Guessed } else { Origin::Traced },
                bytes: bytes.checked_div(count),
                queues: totals[1..].iter().map(name).collect(),
            }));
        }
        streams.extend(lacking.iter().map(|(queue, lack)| Stream {
            message: Publish::new("", name(queue)),
            rate: *lack,
            origin: Origin::StandIn,
            bytes: None,
            queues: vec![name(queue)],
        }));
        streams.sort_by(|a, b| b.rate.total_cmp(&a.rate));
        streams
    }
}

#[cfg(test)]
mod tests {
    use leveret::Router;
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    const PATTERNS: [&str; 7] = ["#", "a.#", "*.a.*", "#.a", "b.*.a", "b.b.b", "*.b.#"];

    /// A queue for each pattern, named after it.
    fn router() -> Router {
        let router = Router::new();
        for pattern in PATTERNS {
            router.declare_queue(pattern).unwrap();
            router.bind("amq.topic", pattern, pattern).unwrap();
        }
        router
    }

    fn totals<'p>(router: &Router, traffic: impl Iterator<Item = (&'p Publish, f64)>) -> Rates {
        let (snapshot, mut rates) = (router.snapshot(), Rates { exchanges: BTreeMap::new(), queues: BTreeMap::new() });
        for (message, rate) in traffic {
            *rates.exchanges.entry(message.exchange.clone()).or_default() += rate;
            for &id in snapshot.route(&message.exchange, &message.routing_key, &[], &mut Scratch::default()).unwrap() {
                *rates.queues.entry(snapshot.queue(id).unwrap().name.to_string()).or_default() += rate;
            }
        }
        rates
    }

    #[test]
    fn every_queue_gets_its_rate_whatever_the_keys_were() {
        let (router, mut rng) = (router(), SmallRng::seed_from_u64(1));
        for _ in 0..20 {
            let mut draw = || {
                let key = [(); 3].map(|()| ["a", "b", "c"][rng.random_range(0..3)]).join(".");
                (Publish::new("amq.topic", key), 10f64.powf(rng.random_range(0.0..3.0)))
            };
            let real = [(); 5].map(|()| draw());
            let rates = totals(&router, real.iter().map(|(message, rate)| (message, *rate)));

            let streams = streams(&router.topology(), &rates, Sample::default(), |_| true).unwrap();
            let played = totals(&router, streams.iter().map(|stream| (&stream.message, stream.rate)));
            assert!(played.queues.keys().eq(rates.queues.keys()), "{real:?}");
            for (queue, rate) in &rates.queues {
                assert!((played.queues[queue] / rate - 1.0).abs() <= TOLERANCE, "{queue} in {real:?}");
            }
        }
    }

    #[test]
    fn a_key_that_matches_several_bindings_is_found() {
        let (router, real) = (router(), Publish::new("amq.topic", "a.a.a"));
        let rates = totals(&router, [(&real, 100.0)].into_iter());
        let streams = streams(&router.topology(), &rates, Sample::default(), |_| true).unwrap();
        assert_eq!((streams[0].queues.len(), streams[0].origin), (4, Origin::Guessed));
        assert!(streams[0].rate > 98.0 && streams.iter().all(|stream| stream.origin != Origin::StandIn), "{streams:?}");
    }

    #[test]
    fn a_sample_gives_the_keys_and_the_counters_give_the_rates() {
        let (router, [often, seldom]) = (router(), ["a.c.c", "c.b.c"].map(|key| Publish::new("amq.topic", key)));
        let rates = totals(&router, [(&often, 90.0), (&seldom, 10.0)].into_iter());
        let sample = [(often, Seen { count: 8, bytes: 800 }), (seldom, Seen { count: 2, bytes: 20 })];
        let streams = streams(&router.topology(), &rates, sample.into_iter().collect(), |_| true).unwrap();
        let found = Vec::from_iter(streams.iter().map(|it| (&*it.message.routing_key, it.rate.round(), it.bytes)));
        assert_eq!(found, [("a.c.c", 90.0, Some(100)), ("c.b.c", 10.0, Some(10))]);
    }
}
