//! The places where a message can take one way in one topology and not in the other.
//!
//! Say a message gets to a queue in one topology alone. On its way there, take the last exchange that it gets to in
//! both. The edge that it leaves by is not taken in the other topology, and there are only three reasons for that:
//! the binding is missing there, the alternate is another, or an extra binding keeps the alternate out.

use std::sync::Arc;

use leveret::ExchangeId;

use crate::search::{Budget, Demand, Entry, Example, Graph, Keys, Node, Question, Undecided};

/// An edge of one topology, and what a message must do to take it while it does not in the other.
pub(super) struct Fork<'a> {
    pub(super) direction: Direction<'a>,
    pub(super) at: ExchangeId,
    pub(super) to: Node,
    pub(super) demands: Vec<Demand<'a>>,
    /// The other topology refuses publishes to `at`. Then `to` is `at` itself.
    pub(super) is_refusal: bool,
}

/// From the old topology to the new, which finds losses, or the reverse, which finds gains.
#[derive(Clone, Copy)]
pub(super) struct Direction<'a> {
    pub(super) own: &'a Graph<'a>,
    pub(super) other: &'a Graph<'a>,
    pub(super) finds_losses: bool,
}

impl<'a> Fork<'a> {
    pub(super) fn exchange_name(&self) -> &'a Arc<str> {
        &self.direction.own.exchange(self.at).name
    }

    /// Is there a message to `entrance` that takes this fork and gets to `end`, while in the other topology it gets
    /// neither there nor to where the fork leads? Had it got to the latter, the ways would part at a later fork.
    pub(super) fn question(&self, entrance: ExchangeId, end: Node) -> Question<'a> {
        let Direction { own, other, .. } = self.direction;
        let mut question = Question::default().demanding(self.demands.iter().cloned());
        question = question.reaching(Entry::new(own, entrance), Node::Exchange(self.at));
        if let Node::Exchange(exchange) = self.to {
            question = question.reaching(Entry::new(own, exchange), end);
        }
        let Some(entrance) = self.direction.counterpart(entrance).filter(|_| !self.is_refusal) else { return question };
        let avoided = [Some(self.to), (end != self.to).then_some(end)].into_iter().flatten();
        let avoided = avoided.filter_map(|node| self.direction.namesake(node));
        avoided.fold(question, |question, node| question.avoiding(Entry::new(other, entrance), node))
    }

    /// A message that takes the fork, and does not get to where it leads by another way in the other topology.
    /// If there is none the fork changes nothing, however much lies behind it.
    pub(super) fn example(&self, budget: &Budget) -> Result<Option<Example<'a>>, Undecided> {
        self.question(self.at, self.to).with_keys(Keys::Many).answer(budget)
    }

    /// The queues and plugins behind the fork.
    pub(super) fn ends(&self, budget: &Budget) -> Result<Vec<Node>, Undecided> {
        match self.to {
            Node::Exchange(exchange) => Entry::new(self.direction.own, exchange).ends(budget),
            Node::Queue(_) => Ok(vec![self.to]),
        }
    }
}

impl<'a> Direction<'a> {
    pub(super) fn both(old: &'a Graph<'a>, new: &'a Graph<'a>) -> [Self; 2] {
        [Self { own: old, other: new, finds_losses: true }, Self { own: new, other: old, finds_losses: false }]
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
            let fork = |(to, demands)| Fork { direction: self, at, to, demands, is_refusal: false };
            // A broker makes these itself, and only some exports list them.
            let is_spare = exchange.name.starts_with("amq.") && self.own.table(at).bindings.is_empty();
            if !exchange.options.internal && !is_spare && self.shared_entrance(at).is_none() {
                forks.push(Fork { is_refusal: true, ..fork((Node::Exchange(at), Vec::new())) });
            }
            if let Some(counterpart) = self.counterpart(at) {
                forks.extend(self.by_bindings(at, counterpart).chain(self.by_alternate(at, counterpart)).map(fork));
            }
        }
        forks
    }

    fn by_bindings(self, at: ExchangeId, counterpart: ExchangeId) -> impl Iterator<Item = (Node, Vec<Demand<'a>>)> {
        let (own, other) = (self.own.table(at), self.other.table(counterpart));
        let bindings = own.bindings.iter().map(|&(place, to)| (own.condition(place), to));
        bindings
            .filter(move |&(condition, to)| self.namesake(to).is_none_or(|to| !other.binds(condition, to)))
            .map(|(condition, to)| (to, vec![Demand::Match(condition.clone())]))
    }

    fn by_alternate(self, at: ExchangeId, counterpart: ExchangeId) -> Vec<(Node, Vec<Demand<'a>>)> {
        let (own, other) = (self.own.table(at), self.other.table(counterpart));
        let Some(alternate) = own.alternate else { return Vec::new() };
        let (to, unmatched) = (Node::Exchange(alternate), Demand::MissAll(Entry::new(self.own, at)));
        if other.alternate.is_none() || other.alternate != self.counterpart(alternate) {
            return vec![(to, vec![unmatched])];
        }
        let extra = other.conditions.iter().filter(|&condition| !own.conditions.contains(condition));
        extra.map(|condition| (to, vec![unmatched.clone(), Demand::Match(condition.clone())])).collect()
    }
}
