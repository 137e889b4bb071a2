//! Binding changes during a run, which leave every counted copy where it was.
//!
//! Each churned binding is modelled on one of the topology's own and leads to a queue that is not counted. Half are
//! copies, and match what their models match. The others hold a word that no message does, so the tables grow and
//! shrink. Neither kind can match where nothing matched before, which would take a message from an alternate exchange.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use leveret::{Binding, ExchangeKind, Queue, QueueOptions, Topology, Value};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::load_test::backend_api::Change;

/// How many bindings are tried for the pool, and the most that are in force at once.
const POOL: usize = 4096;
const IN_FORCE: usize = 8;

/// A model's key may grow by a word and must still fit AMQP's 255 bytes.
const LONGEST_MODEL_KEY: usize = 240;

/// The bindings that come and go, each with its vhost.
#[derive(Default)]
pub struct ChurnPlan {
    queue: Option<Arc<str>>,
    pool: Vec<(usize, Binding)>,
}

impl ChurnPlan {
    /// Makes the pool, and adds the churn queue to each vhost.
    pub fn new(mut vhosts: Vec<&mut Topology>, seed: u64) -> Self {
        let mut queue = String::from("leveret.churn");
        while vhosts.iter().flat_map(|vhost| &vhost.queues).any(|taken| *taken.name == queue) {
            queue.push('+');
        }
        let (queue, mut random) = (Arc::<str>::from(queue), SmallRng::seed_from_u64(seed));
        let each = POOL.div_ceil(vhosts.len().max(1));
        let mut pool = Vec::new();
        for (index, vhost) in vhosts.iter_mut().enumerate() {
            pool.extend(imitate(vhost, &queue, each, &mut random).into_iter().map(|made| (index, made)));
            vhost.queues.push(Queue { name: queue.clone(), options: QueueOptions::default() });
        }
        Self { queue: Some(queue), pool }
    }

    pub fn owns(&self, queue: &str) -> bool {
        self.queue.as_deref() == Some(queue)
    }

    /// Endless changes: a few binds, then an unbind of the oldest for each further bind.
    pub fn changes(&self) -> impl Iterator<Item = (Change, &(usize, Binding))> {
        let mut binds = self.pool.iter().cycle().map(|entry| (Change::Bind, entry));
        let unbinds = self.pool.iter().cycle().map(|entry| (Change::Unbind, entry));
        let opening: Vec<_> = binds.by_ref().take(IN_FORCE.min(self.pool.len())).collect();
        opening.into_iter().chain(unbinds.zip(binds).flat_map(<[_; 2]>::from))
    }
}

/// Up to `count` distinct bindings to `queue`, like the topology's own.
fn imitate(topology: &Topology, queue: &str, count: usize, random: &mut SmallRng) -> Vec<Binding> {
    let kinds: AHashMap<_, _> = topology.exchanges.iter().map(|found| (&*found.name, &found.options.kind)).collect();
    let kind_of = |binding: &Binding| match (kinds.get(&*binding.source), &*binding.source) {
        (Some(&kind), _) => kind,
        (None, "amq.headers" | "amq.match") => &ExchangeKind::Headers,
        (None, _) => &ExchangeKind::Topic,
    };
    // Another binding would move a consistent-hash exchange's messages, and a plugin's rules are unknown.
    let usable = |binding: &&Binding| {
        !matches!(kind_of(binding), ExchangeKind::ConsistentHash | ExchangeKind::ModulusHash | ExchangeKind::Plugin(_))
            && binding.key.len() <= LONGEST_MODEL_KEY
    };
    let models: Vec<_> = topology.bindings.iter().filter(usable).collect();

    let mut copied = AHashSet::new();
    let mut imitation = |serial: usize| {
        let word = format!("z{:04x}{serial:x}", random.random::<u16>());
        let Some(&model) = models.choose(random) else { return Binding::queue("amq.direct", queue, word.as_str()) };
        let mut binding = Binding::queue(&*model.source, queue, &*model.key).arguments(model.arguments.clone());
        if serial.is_multiple_of(2) && copied.insert((&model.source, &model.key, &model.arguments)) {
            return binding;
        }
        if *kind_of(model) == ExchangeKind::Headers {
            binding.arguments = model.arguments.iter().cloned().chain([(word.into(), Value::Bool(true))]).collect();
        } else {
            binding.key = with_word(&model.key, &word).into();
        }
        binding
    };
    (0..count).map(&mut imitation).collect()
}

/// `key` with `word` in place of its last literal word, or in front if it has none.
fn with_word(key: &str, word: &str) -> String {
    let mut words: Vec<_> = key.split('.').collect();
    match words.iter().rposition(|word| !matches!(*word, "*" | "#")) {
        Some(last) => words[last] = word,
        None => words.insert(0, word),
    }
    words.join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_change_alters_the_bindings_and_few_are_in_force() {
        let bindings = ["order.*.paid", "#"].map(|key| Binding::queue("amq.topic", "q", key)).into();
        let mut topology = Topology { bindings, ..Topology::default() };
        let plan = ChurnPlan::new(vec![&mut topology], 1);

        let mut in_force = AHashSet::new();
        for (change, (_, binding)) in plan.changes().take(3 * POOL) {
            assert!(if change == Change::Bind { in_force.insert(&binding.key) } else { in_force.remove(&binding.key) });
            assert!(in_force.len() <= IN_FORCE);
        }
        let keys = || plan.pool.iter().map(|(_, binding)| &*binding.key);
        assert!(keys().any(|key| key == "order.*.paid"));
        assert!(keys().all(|key| key.starts_with("order.*.") || key.ends_with('#')));
    }
}
