//! What the shapes share: a topology under construction, and ways to draw words.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ahash::AHashSet;
use leveret::{Binding, Destination, Exchange, ExchangeOptions, Headers, Queue, QueueOptions, Topology};
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand_distr::Zipf;

use crate::input::traffic::random;
use crate::routing::Publish;

/// Draws one message of a preset's traffic.
pub type Draw = Box<dyn Fn(&mut SmallRng) -> Publish + Send + Sync>;

/// The exchange that messages are published to, in every shape but the storefront.
pub const ENTRY: &str = "x";

/// Binding to a queue declares it.
#[derive(Default)]
pub struct Draft {
    topology: Topology,
    queues: AHashSet<Arc<str>>,
}

impl Draft {
    /// Declares an exchange, which becomes the source of the bindings that follow.
    pub fn exchange(&mut self, name: &str, options: impl Into<ExchangeOptions>) {
        self.topology.exchanges.push(Exchange { name: name.into(), options: options.into(), policy_alternate: None });
    }

    /// Binds the queue with this number.
    pub fn bind(&mut self, number: usize, key: &str) {
        self.bind_named(format_args!("q{number}"), key, Headers::default());
    }

    pub fn bind_named(&mut self, queue: impl Display, key: &str, arguments: Headers) {
        let name = queue.to_string();
        let queue = self.queues.get(&*name).cloned().unwrap_or_else(|| {
            let name = Arc::<str>::from(name);
            self.topology.queues.push(Queue { name: Arc::clone(&name), options: QueueOptions::default() });
            self.queues.insert(Arc::clone(&name));
            name
        });
        let source = Arc::clone(&self.topology.exchanges.last().expect("an exchange is declared first").name);
        self.topology.bindings.push(Binding {
            source,
            destination: Destination::Queue(queue),
            key: key.into(),
            arguments,
        });
    }

    pub fn link(&mut self, source: &str, destination: &str, key: &str) {
        self.topology.bindings.push(Binding::exchange(source, destination, key));
    }

    pub fn finish(self) -> Topology {
        self.topology
    }
}

/// `count` different words (at least one) of 3 to 10 letters.
pub fn words(rng: &mut SmallRng, count: usize) -> Vec<String> {
    words_of_length(rng, count, 3..=10)
}

pub fn words_of_length(rng: &mut SmallRng, count: usize, lengths: RangeInclusive<usize>) -> Vec<String> {
    let mut seen = AHashSet::new();
    let word = || {
        let length = rng.random_range(lengths.clone());
        random::letters(rng, length).collect::<String>()
    };
    std::iter::repeat_with(word).filter(|word| seen.insert(word.clone())).take(count.max(1)).collect()
}

pub fn pick<'a, T>(rng: &mut SmallRng, items: &'a [T]) -> &'a T {
    items.choose(rng).expect("shapes draw from no empty list")
}

/// An item whose chance is the inverse of its rank.
pub fn pick_zipf<'a, T>(rng: &mut SmallRng, items: &'a [T]) -> &'a T {
    let rank: f64 = rng.sample(Zipf::new(items.len() as f64, 1.0).expect("shapes draw from no empty list"));
    &items[(rank as usize - 1).min(items.len() - 1)]
}

/// A number below 100, to choose between forms by their share.
pub fn percentile(rng: &mut SmallRng) -> u8 {
    rng.random_range(0..100)
}
