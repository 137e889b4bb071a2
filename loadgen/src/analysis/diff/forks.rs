//! The places where a message can take one way in one topology and not in the other.
//!
//! Say a message gets to a queue in one topology alone. On its way there, take the last exchange that it gets to in
//! both. The edge that it leaves by is not taken in the other topology, and there are only three reasons for that:
//! the binding is missing there, the alternate is another, or an extra binding keeps the alternate out.

use std::cell::OnceCell;
use std::sync::Arc;

use leveret::ExchangeId;

use crate::analysis::ignore::Ignore;
use crate::routing::search::{Budget, Condition, Demand, Entry, Example, Graph, Keys, Node, Question, Undecided};

/// An edge of one topology, and what a message must do to take it while it does not in the other.
pub(super) struct Fork<'a> {
    pub(super) direction: Direction<'a>,
    pub(super) at: ExchangeId,
    pub(super) to: Node,
    guard: Guard<'a>,
    /// The other topology refuses publishes to `at`. Then `to` is `at` itself.
    pub(super) is_refusal: bool,
    live_ends: OnceCell<Vec<Node>>,
}

/// What a message must do at a fork's exchange.
#[derive(Clone, Copy, Default)]
struct Guard<'a> {
    matches: Option<&'a Condition<'a>>,
    /// It matches no binding there in the fork's own topology.
    is_unmatched: bool,
}

/// From the old topology to the new, which finds losses, or the reverse, which finds gains.
#[derive(Clone, Copy)]
pub(super) struct Direction<'a> {
    pub(super) own: &'a Graph<'a>,
    pub(super) other: &'a Graph<'a>,
    pub(super) finds_losses: bool,
    ignore: &'a Ignore,
}

impl<'a> Fork<'a> {
    pub(super) fn exchange_name(&self) -> &'a Arc<str> {
        &self.direction.own.exchange(self.at).name
    }

    /// Is there a message to `entrance` that parts here and so gets to `end`?
    pub(super) fn question(&self, entrance: ExchangeId, end: Node) -> Question<'a> {
        let counterpart = self.direction.counterpart(entrance).filter(|_| !self.is_refusal);
        let other = counterpart.map(|counterpart| Entry::new(self.direction.other, counterpart));
        self.parting(Question::default(), Entry::new(self.direction.own, entrance), other, end)
    }

    /// Adds to `question` that the message takes this fork from `own` and gets to `end`, while from `other` it gets
    /// neither there nor to where the fork leads. Had it got to the latter, the ways would part at a later fork.
    pub(super) fn parting(
        &self,
        question: Question<'a>,
        own: Entry<'a>,
        other: Option<Entry<'a>>,
        end: Node,
    ) -> Question<'a> {
        let matches = self.guard.matches.map(|condition| Demand::matching(own, condition));
        let unmatched = self.guard.is_unmatched.then_some(Demand::MissAll(Entry { exchange: self.at, ..own }));
        let mut question =
            question.demanding(matches.into_iter().chain(unmatched)).reaching(own, Node::Exchange(self.at));
        if let Node::Exchange(exchange) = self.to {
            question = question.reaching(Entry { exchange, ..own }, end);
        }
        let avoided = [Some(self.to), (end != self.to).then_some(end)].into_iter().flatten();
        let avoided = avoided.filter_map(|node| other.zip(self.direction.namesake(node)));
        avoided.fold(question, |question, (other, node)| question.avoiding(other, node))
    }

    /// A message that takes the fork, and does not get to where it leads by another way in the other topology.
    /// If there is none the fork changes nothing, however much lies behind it.
    pub(super) fn example(&self, budget: &Budget) -> Result<Option<Example<'a>>, Undecided> {
        self.question(self.at, self.to).with_keys(Keys::Many).answer(budget)
    }

    /// The queues and plugins behind the fork, but for the ignored ones.
    pub(super) fn ends(&self, budget: &Budget) -> Result<Vec<Node>, Undecided> {
        let ends = match self.to {
            Node::Exchange(exchange) => Entry::new(self.direction.own, exchange).ends(budget)?,
            Node::Queue(_) => vec![self.to],
        };
        Ok(self.direction.reported(ends))
    }

    /// The [ends](Self::ends) that some message at the fork's exchange gets to in this topology alone.
    pub(super) fn live_ends(&self, budget: &Budget) -> Result<&[Node], Undecided> {
        if let Some(known) = self.live_ends.get() {
            return Ok(known);
        }
        let mut live = Vec::new();
        if self.example(budget)?.is_some() {
            for end in self.ends(budget)? {
                live.extend(self.question(self.at, end).with_keys(Keys::Many).exists(budget)?.then_some(end));
            }
        }
        Ok(self.live_ends.get_or_init(|| live))
    }
}

impl<'a> Direction<'a> {
    pub(super) fn both(old: &'a Graph<'a>, new: &'a Graph<'a>, ignore: &'a Ignore) -> [Self; 2] {
        [
            Self { own: old, other: new, finds_losses: true, ignore },
            Self { own: new, other: old, finds_losses: false, ignore },
        ]
    }

    /// Those of `ends` that are not ignored.
    pub(super) fn reported(self, mut ends: Vec<Node>) -> Vec<Node> {
        ends.retain(|&end| match end {
            Node::Exchange(id) => !self.ignore.matches(&self.own.exchange(id).name),
            Node::Queue(id) => self.own.snapshot.queue_name(id).is_some_and(|name| !self.ignore.matches(name)),
        });
        ends
    }

    pub(super) fn namesake(self, node: Node) -> Option<Node> {
        self.own.namesake(node, self.other)
    }

    pub(super) fn counterpart(self, exchange: ExchangeId) -> Option<ExchangeId> {
        self.namesake(Node::Exchange(exchange))?.exchange()
    }

    /// The counterpart of `exchange`, if both topologies take publishes there.
    pub(super) fn shared_entrance(self, exchange: ExchangeId) -> Option<ExchangeId> {
        let is_open = |&other: &ExchangeId| !self.other.exchange(other).options.internal;
        self.counterpart(exchange).filter(is_open).filter(|_| !self.own.exchange(exchange).options.internal)
    }

    /// The default exchange comes last, as its forks only repeat that a queue is gone.
    pub(super) fn forks(self) -> Vec<Fork<'a>> {
        let mut exchanges: Vec<_> = self.own.snapshot.exchanges().collect();
        exchanges.sort_by_key(|(_, exchange)| exchange.name.is_empty());
        let mut forks = Vec::new();
        for (at, exchange) in exchanges {
            let fork =
                |(to, guard)| Fork { direction: self, at, to, guard, is_refusal: false, live_ends: OnceCell::new() };
            // A broker makes these itself, and only some exports list them.
            let is_spare = exchange.name.starts_with("amq.") && self.own.table(at).bindings.is_empty();
            if !exchange.options.internal && !is_spare && self.shared_entrance(at).is_none() {
                forks.push(Fork { is_refusal: true, ..fork((Node::Exchange(at), Guard::default())) });
            }
            if let Some(counterpart) = self.counterpart(at) {
                forks.extend(self.by_bindings(at, counterpart).chain(self.by_alternate(at, counterpart)).map(fork));
            }
        }
        forks
    }

    fn by_bindings(self, at: ExchangeId, counterpart: ExchangeId) -> impl Iterator<Item = (Node, Guard<'a>)> {
        let (own, other) = (self.own.table(at), self.other.table(counterpart));
        let bindings = own.bindings.iter().map(|&(place, to)| (own.condition(place), to));
        bindings
            .filter(move |&(condition, to)| self.namesake(to).is_none_or(|to| !other.binds(condition, to)))
            .map(|(condition, to)| (to, Guard { matches: Some(condition), is_unmatched: false }))
    }

    fn by_alternate(self, at: ExchangeId, counterpart: ExchangeId) -> Vec<(Node, Guard<'a>)> {
        let (own, other) = (self.own.table(at), self.other.table(counterpart));
        let Some(alternate) = own.alternate else { return Vec::new() };
        let (to, unmatched) = (Node::Exchange(alternate), Guard { matches: None, is_unmatched: true });
        if other.alternate.is_none() || other.alternate != self.counterpart(alternate) {
            return vec![(to, unmatched)];
        }
        let extra = other.conditions.iter().filter(|&condition| !own.conditions.contains(condition));
        extra.map(|condition| (to, Guard { matches: Some(condition), ..unmatched })).collect()
    }
}
