//! Traffic made from the bindings: messages that between them hit every binding that can be hit.

use std::cmp::Reverse;

use ahash::AHashSet;
use leveret::explain::routing_keys;
use leveret::{Router, Topology};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use super::conditions::{Conditions, Licence};
use super::paths::{Approach, Exit, Node, Paths};
use crate::routing::Publish;

/// A small topology is gone through again with other words for its wildcards, up to about this many messages.
const VARIED_CYCLE: usize = 10_000;
const MOST_ROUNDS: usize = 32;
/// The most messages drawn to find each destination of one hash exchange.
const MOST_HASH_DRAWS: usize = 1 << 21;
/// How many messages may fail on the real router before a binding is given up.
const PATIENCE: usize = 32;
/// How far to look for a queue beyond each exit, besides what is spare.
const MERGES_PER_EXIT: usize = 128;
/// AMQP's limit on a routing key.
const AMQP_KEY_BYTES: usize = 255;

/// What made-up traffic is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A load on the engine. A key has a literal `*` word only if nothing else can hit a binding.
    Engine,
    /// A load on a broker. No key has a literal `*` word, or is too long for AMQP.
    Broker,
}

impl Purpose {
    fn licence(self) -> Licence {
        if self == Self::Broker { Licence::ExtraKeys } else { Licence::LiteralStars }
    }

    fn allows(self, publish: &Publish) -> bool {
        let has_star = |key: &[u8]| str::from_utf8(key).is_ok_and(has_literal_star);
        let key = publish.routing_key.as_bytes();
        let suits_amqp = || key.len() <= AMQP_KEY_BYTES && !routing_keys(key, &publish.headers).any(has_star);
        publish.check_limits().is_ok() && (self != Self::Broker || suits_amqp())
    }
}

/// Whether `key` has a word that is exactly `*`. Each one can double RabbitMQ's work.
pub fn has_literal_star(key: &str) -> bool {
    key.split('.').any(|word| word == "*")
}

/// Messages that hit every reachable binding, published to exchanges that are not internal. If there is no such
/// binding, they go to each queue through the default exchange. The same arguments give the same messages.
pub fn from_bindings(topology: &Topology, seed: u64, purpose: Purpose) -> Vec<Publish> {
    let (predeclared, mut rng) = (Router::new().topology().exchanges, SmallRng::seed_from_u64(seed));
    let paths = Paths::search(topology, &predeclared, purpose.licence(), &mut rng);
    let mut maker = Maker {
        paths: &paths,
        purpose,
        rng,
        round: 0,
        made: Vec::new(),
        taken: AHashSet::new(),
        walked: vec![],
        patience: 0,
        spare_merges: 0,
        hopeless: AHashSet::new(),
    };
    while maker.round < MOST_ROUNDS && maker.made.len() < VARIED_CYCLE {
        let start = maker.made.len();
        maker.make_round();
        if maker.made.is_empty() {
            break;
        }
        maker.made[start..].shuffle(&mut maker.rng);
        maker.round += 1;
    }
    if maker.made.is_empty() {
        let by_name = topology.queues.iter().map(|queue| Publish::new("", &*queue.name));
        return by_name.filter(|publish| purpose.allows(publish)).collect();
    }
    maker.made
}

struct Maker<'p, 'a> {
    paths: &'p Paths<'a>,
    purpose: Purpose,
    rng: SmallRng,
    round: usize,
    made: Vec<Publish>,
    /// The exits to other exchanges that this round's messages take.
    taken: AHashSet<Exit>,
    /// For each approach, whether its exits are all in `taken`.
    walked: Vec<bool>,
    /// What is left of [`PATIENCE`] for the binding in hand.
    patience: usize,
    /// Shared by the round's searches for a queue, so that a few of them can be long.
    spare_merges: usize,
    /// What the first round could not reach through other exchanges, and the later ones do not try.
    hopeless: AHashSet<Exit>,
}

impl<'a> Maker<'_, 'a> {
    /// Hits every binding once more.
    fn make_round(&mut self) {
        let paths = self.paths;
        self.taken.clear();
        self.walked = vec![false; paths.approaches.len()];
        for (index, node) in paths.nodes.iter().enumerate() {
            if node.is_hash() {
                self.fill_buckets(index);
            } else {
                node.to_queues.iter().for_each(|&binding| self.hit_queue_binding(index, binding));
            }
        }
        // A message takes other exits on its way. So internal exchanges go farthest first, to cover the hops before
        // them, and then exchanges that nothing leads to, to cover the hops after them.
        let mut in_order: Vec<_> = paths.nodes.iter().filter(|node| !node.approaches.is_empty()).collect();
        let is_midway = |node: &Node| !node.exchange.options.internal && node.approaches.len() > 1;
        in_order.sort_by_key(|node| (is_midway(node), Reverse(node.approaches[0])));
        self.spare_merges = 4 * paths.topology.bindings.len();
        for node in in_order {
            for &(exit, next) in &node.onward {
                if !self.taken.contains(&exit)
                    && !self.hopeless.contains(&exit)
                    && !self.take_exit(&node.approaches, exit, next)
                {
                    self.hopeless.insert(exit);
                }
            }
        }
    }

    /// Publishes straight to the binding's exchange if that is allowed, and also by way of others.
    fn hit_queue_binding(&mut self, node: usize, binding: usize) {
        let paths = self.paths;
        let mut demands = paths.demands(node, binding);
        let turn = self.round % demands.len().max(1);
        demands.rotate_left(turn);
        let approaches = &paths.nodes[node].approaches[..];
        let is_entry = approaches.first().is_some_and(|&first| paths.approaches[first].from.is_none());
        let (direct, indirect) = approaches.split_at(usize::from(is_entry));
        let exit = Exit::Binding(binding);
        let indirect = if self.round > 0 && self.hopeless.contains(&exit) { &[] } else { indirect };
        // Each binding starts at another approach, so that all of them get traffic.
        let (early, late) = indirect.split_at((binding + self.round) % indirect.len().max(1));

        for licence in Licence::up_to(self.purpose.licence()) {
            self.patience = PATIENCE;
            let directly = direct.iter().any(|&index| self.meet(index, &demands, licence));
            if directly {
                self.patience = PATIENCE / 8;
            }
            let wants_another_way = licence == Licence::OneKey || !directly;
            if wants_another_way && late.iter().chain(early).any(|&index| self.meet(index, &demands, licence)) {
                return;
            }
            if directly {
                break;
            }
        }
        if self.round == 0 && !indirect.is_empty() {
            self.hopeless.insert(exit);
        }
    }

    /// Makes a message that follows the approach and meets one of the `demands`.
    fn meet(&mut self, index: usize, demands: &[Conditions<'a>], licence: Licence) -> bool {
        let (paths, approach) = (self.paths, &self.paths.approaches[index]);
        let mut ways = demands.iter().filter_map(|demand| paths.leave(approach, demand, licence));
        ways.any(|conditions| self.make(approach, &conditions))
    }

    /// Makes a message that leaves by `exit`, and if possible goes on to a queue, so that its loss would show.
    fn take_exit(&mut self, approaches: &[usize], exit: Exit, next: usize) -> bool {
        let paths = self.paths;
        for licence in Licence::up_to(self.purpose.licence()) {
            self.patience = PATIENCE;
            for longer in approaches.iter().flat_map(|&index| paths.extend(index, exit, next, licence)) {
                let mut merges = self.spare_merges + MERGES_PER_EXIT;
                let onward = paths.on_to_a_queue(&longer, &mut merges);
                self.spare_merges = self.spare_merges.min(merges);
                if let Some((conditions, exits)) = onward
                    && self.make(&longer, &conditions)
                {
                    self.taken.extend(exits);
                    return true;
                }
                if self.make(&longer, &longer.conditions) {
                    return true;
                }
            }
        }
        false
    }

    /// Sends a hash exchange a message for each binding, wherever it falls. The first round goes on drawing until
    /// every destination has had one.
    fn fill_buckets(&mut self, node: usize) {
        const APPROACHES_TRIED: usize = 8;
        let paths = self.paths;
        let hashed = &paths.nodes[node];
        let mut unfilled: AHashSet<_> =
            hashed.to_queues.iter().map(|&binding| &paths.topology.bindings[binding].destination).collect();
        let mut to_make = unfilled.len();
        let patience = if self.round == 0 { hashed.buckets.saturating_mul(32).min(MOST_HASH_DRAWS) } else { to_make };
        for free_key in [false, true] {
            for approach in hashed.approaches.iter().take(APPROACHES_TRIED).map(|&index| &paths.approaches[index]) {
                let Some(conditions) = paths.leave(approach, &Conditions::default(), self.purpose.licence()) else {
                    continue;
                };
                for attempt in 0..patience {
                    if to_make == 0 && (unfilled.is_empty() || self.round > 0) {
                        return;
                    }
                    let publish = paths.draw_blindly(approach, &conditions, 1 + attempt % 4, free_key, &mut self.rng);
                    let placed = paths.placement(node, &publish).filter(|_| self.purpose.allows(&publish));
                    if placed.is_some_and(|destination| unfilled.remove(&destination) || to_make > 0) {
                        to_make = to_make.saturating_sub(1);
                        self.keep(approach, publish);
                    }
                }
            }
        }
    }

    /// Makes a message that follows `approach` and meets `conditions`.
    fn make(&mut self, approach: &Approach, conditions: &Conditions) -> bool {
        if self.patience == 0 && !approach.is_certain() {
            return false;
        }
        for stretch in [None, Some(0)] {
            let Some(publish) = self.paths.draw(approach, conditions, stretch, &mut self.rng) else {
                self.patience = self.patience.saturating_sub(1);
                break;
            };
            if self.purpose.allows(&publish) {
                self.keep(approach, publish);
                return true;
            }
        }
        false
    }

    fn keep(&mut self, approach: &Approach, publish: Publish) {
        self.made.push(publish);
        let mut hop = approach;
        while let Some((earlier, exit)) = hop.from {
            // Where chance plays a part the message may have come another way, so the exit gets one of its own.
            self.taken.extend(hop.is_certain().then_some(exit));
            if std::mem::replace(&mut self.walked[earlier], true) {
                break;
            }
            hop = &self.paths.approaches[earlier];
        }
    }
}
