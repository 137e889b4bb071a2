//! Finding, for each queue, a message that gets to it and whose dead letter goes elsewhere.
//!
//! Queues with the same routes share the first step: the ends that any dead letter at all gets to on one side alone.
//! Mostly there are none. What the rest finds is only an example, since a changed route is a changed setting and an
//! edit behind a public exchange shows in its publishes. Behind an internal one, this search is the proof. It is also
//! the proof wherever only losses are sought, because a changed setting alone is no loss.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ahash::AHashSet;
use leveret::{DeathReason, ExchangeId, Header};

use super::{DeadLetters, Pair, Route};
use crate::analysis::diff::forks::{Direction, Fork};
use crate::analysis::diff::proof::{FURTHER_STEPS, LEAST_STEPS, first_shown};
use crate::analysis::diff::report::{Doubt, Sought};
use crate::routing::Publish;
use crate::routing::search::{self, Budget, Entry, Example, Keys, Node, Question, Undecided};

/// The queues that have one dead-letter route in the old topology, and one in the new.
struct Group<'a> {
    directions: [Direction<'a>; 2],
    routes: [Route<'a>; 2],
    /// Every dead-letter exchange. Messages enter there even if it is internal.
    inlets: &'a AHashSet<&'a str>,
    /// Those that some dead letter takes.
    partings: Vec<Parting<'a>>,
}

/// A way for a dead letter to get to `end` on one `side` alone.
#[derive(Clone, Copy)]
struct Parting<'a> {
    side: usize,
    end: Node,
    /// Where it parts, unless the routes themselves differ.
    fork: Option<&'a Fork<'a>>,
}

impl DeadLetters<'_> {
    /// Lists a message for each queue that has one, and returns the dead-letter exchanges that stay undecided.
    pub(in crate::analysis::diff) fn search(
        &mut self,
        directions: [Direction<'_>; 2],
        forks: &[Fork<'_>],
        budget: &Budget,
    ) -> Vec<(Arc<str>, Doubt)> {
        let mut by_routes = BTreeMap::<_, Vec<Pair>>::new();
        for pair in self.sides[0].snapshot.queues().filter_map(|(id, _)| self.pair(id)) {
            by_routes.entry(self.routes(pair)).or_default().push(pair);
        }
        let inlets = &by_routes.keys().filter_map(|[old, _]| Some((*old)?.0)).collect();

        let (further, mut doubts) = (Budget::new(FURTHER_STEPS), Vec::new());
        for (routes, pairs) in by_routes {
            let mut group = Group { directions, routes, inlets, partings: Vec::new() };
            let (sealed, sides) = match self.sought {
                Sought::Any => (group.sealed_exchange(), 0..2),
                Sought::Loss => (routes[0].map(|(exchange, _)| exchange), 0..1),
            };
            let budget = if sealed.is_some() { budget } else { &further };
            let searched = budget.lend(LEAST_STEPS, |budget| group.find_partings(sides, forks, budget));
            let pairs = if group.partings.is_empty() { &[] } else { &pairs[..] };
            let mut is_shown = false;
            for &pair in pairs {
                is_shown |= further.lend(0, |budget| self.show(&group, pair, Keys::One, budget)) == Ok(true);
            }
            if let Some(exchange) = sealed.filter(|_| !is_shown) {
                let thorough =
                    |budget: &_| first_shown(pairs.iter().map(|&it| self.show(&group, it, Keys::Many, budget)));
                match (budget.lend(LEAST_STEPS, thorough), searched) {
                    (Err(doubt), _) => doubts.push((exchange.into(), doubt)),
                    (Ok(false), Err(Undecided)) => doubts.push((exchange.into(), Doubt::Bound)),
                    _ => {}
                }
            }
        }
        doubts
    }

    /// Lists a message that gets to the queue and then to one of the partings, or returns `false` if there is none.
    fn show(&mut self, group: &Group<'_>, pair: Pair, keys: Keys, budget: &Budget) -> Result<bool, Doubt> {
        let upstream = group.directions[0].own.upstream(Node::Queue(pair[0]), budget)?;
        first_shown(upstream.into_iter().map(|entrance| self.show_from(entrance, group, pair, keys, budget)))
    }

    fn show_from(
        &mut self,
        entrance: ExchangeId,
        group: &Group<'_>,
        pair: Pair,
        keys: Keys,
        budget: &Budget,
    ) -> Result<bool, Doubt> {
        let direction = group.directions[0];
        let name = &*direction.own.exchange(entrance).name;
        let is_open = group.inlets.contains(name) || direction.shared_entrance(entrance).is_some();
        let Some(counterpart) = direction.counterpart(entrance).filter(|_| is_open) else { return Ok(false) };
        let into_queue = (Question::default().with_keys(keys))
            .reaching(Entry::new(direction.own, entrance), Node::Queue(pair[0]))
            .reaching(Entry::new(direction.other, counterpart), Node::Queue(pair[1]));
        let Some(plainest) = into_queue.answer(budget)? else { return Ok(false) };
        if self.confirm(pair, plainest, name, budget) {
            return Ok(true);
        }
        first_shown(self.reasons.iter().map(|&reason| {
            let mut added = self.added_headers(pair, reason, name);
            // The thorough search allows for a message that has died before.
            added.retain(|(name, _)| keys == Keys::One || !name.starts_with("x-first-death-"));
            first_shown(group.partings.iter().map(|&parting| {
                let question = group.parting_at(into_queue.clone(), parting, &added);
                let Some(example) = question.answer(budget)? else { return Ok(false) };
                let doubt = if example.depends_on_picks() { Doubt::Hash } else { Doubt::DeadLetters };
                if self.confirm(pair, example, name, budget) { Ok(true) } else { Err(doubt) }
            }))
        }))
    }

    /// Lists `example`, or a message like it that the hashes on its way do send where it should go.
    fn confirm(&mut self, pair: Pair, example: Example<'_>, exchange: &str, budget: &Budget) -> bool {
        let (depends_on_picks, message) = (example.depends_on_picks(), example.published_to(exchange));
        if !depends_on_picks {
            return self.differs(pair, &message);
        }
        let hashed_headers = search::hashed_headers(self.sides.map(|side| side.vhost().topology));
        search::variants(&message, &hashed_headers, budget).any(|variant| {
            self.follow(&variant);
            self.changes.contains_key(&pair[0])
        })
    }

    /// What dying in the queue adds to the headers of a message that was published to `exchange`.
    fn added_headers(&mut self, pair: Pair, reason: DeathReason, exchange: &str) -> Vec<Header<'static>> {
        let bare = Publish::new(exchange, "");
        (0..2).find_map(|side| self.give_up(side, pair, reason, &bare, |it| it.headers.to_vec())).unwrap_or_default()
    }
}

impl<'a> Group<'a> {
    fn entry(&self, side: usize) -> Option<Entry<'a>> {
        let (graph, (exchange, key)) = (self.directions[side].own, self.routes[side]?);
        Some(Entry { key, ..Entry::new(graph, graph.snapshot.exchange_id(exchange)?) })
    }

    /// The exchange, if nothing else would report a change behind it: it stays the same, and takes no publishes.
    fn sealed_exchange(&self) -> Option<&'a str> {
        let is_open = |entry: Entry| self.directions[0].shared_entrance(entry.exchange).is_some();
        let is_sealed = self.routes[0] == self.routes[1] && !self.entry(0).is_some_and(is_open);
        self.routes[0].filter(|_| is_sealed).map(|(exchange, _)| exchange)
    }

    /// Adds to `question` that the dead letter, with the `added` headers, takes a parting.
    fn parting_at(
        &self,
        question: Question<'a>,
        Parting { side, end, fork }: Parting<'a>,
        added: &'a [Header<'static>],
    ) -> Question<'a> {
        let [own, other] = [side, 1 - side].map(|side| self.entry(side).map(|entry| Entry { headers: added, ..entry }));
        let own = own.expect("a side has partings only if it has a dead-letter exchange");
        match (fork, other.zip(self.directions[side].namesake(end))) {
            (Some(fork), _) => fork.parting(question, own, other, end),
            (None, Some((other, namesake))) => question.reaching(own, end).avoiding(other, namesake),
            (None, None) => question.reaching(own, end),
        }
    }

    /// Keeps those that it has found even if it runs out of steps.
    fn find_partings(&mut self, sides: Range<usize>, forks: &'a [Fork<'a>], budget: &Budget) -> Result<(), Undecided> {
        for side in sides {
            for parting in self.suspects(side, forks, budget)? {
                let question = self.parting_at(Question::default().with_keys(Keys::Many), parting, &[]);
                self.partings.extend(question.exists(budget)?.then_some(parting));
            }
        }
        Ok(())
    }

    fn suspects(&self, side: usize, forks: &'a [Fork<'a>], budget: &Budget) -> Result<Vec<Parting<'a>>, Undecided> {
        let Some(entry) = self.entry(side) else { return Ok(Vec::new()) };
        if self.routes[0] != self.routes[1] || self.entry(1 - side).is_none() {
            let ends = self.directions[side].reported(entry.ends(budget)?);
            return Ok(ends.into_iter().map(|end| Parting { side, end, fork: None }).collect());
        }
        let (downstream, mut suspects) = (entry.graph.downstream(entry.exchange, budget)?, Vec::new());
        budget.spend(forks.len() / 16)?;
        for fork in forks.iter().filter(|fork| fork.direction.finds_losses == (side == 0) && !fork.is_refusal) {
            if downstream.contains(&fork.at) {
                suspects.extend(fork.live_ends(budget)?.iter().map(|&end| Parting { side, end, fork: Some(fork) }));
            }
        }
        Ok(suspects)
    }
}
