//! For each [`Fork`], a message that is routed differently because of it, or the proof that there is none.
//!
//! A fork matters if some message takes it, goes on to a queue, and gets to that queue by no way in the other topology.
//! The search finds such a message, and the routers confirm it. Publishing straight to the fork's exchange is enough,
//! since a message from further up gets to all that this one does. Only an internal exchange needs a way in.

use std::sync::Arc;

use ahash::AHashSet;

use super::comparison::Comparison;
use super::forks::Fork;
use super::hashes;
use super::report::Doubt;
use crate::routing::search::{Budget, Keys, Node, Undecided};

/// A question gets this many steps even when others have used the budget up, which is plenty for an easy one.
pub(super) const LEAST_STEPS: usize = 2000;
/// The budget for examples that the verdict does not depend on.
pub(super) const FURTHER_STEPS: usize = 4_000_000;

/// Lists the changes in `comparison`, and returns the exchanges with a fork that is neither shown nor ruled out.
pub(super) fn decide(forks: &[Fork<'_>], comparison: &mut Comparison<'_>, budget: &Budget) -> Vec<(Arc<str>, Doubt)> {
    let (mut shown, mut doubts) = (Vec::new(), Vec::new());
    // An edited hash need not move keys both to and from each destination. One key that moves decides it.
    let mut respread = AHashSet::new();
    for fork in forks {
        let exchange = fork.direction.own.exchange(fork.at);
        let is_at_hash = hashes::picks(&exchange.options.kind) && !fork.is_refusal;
        if is_at_hash && respread.contains(&exchange.name) {
            continue;
        }
        match budget.lend(LEAST_STEPS, |budget| Trial { fork, comparison, budget }.show()) {
            Ok(true) => {
                shown.push(fork);
                respread.extend(is_at_hash.then_some(&exchange.name));
            }
            Ok(false) => {}
            Err(Doubt::Hash) if hashes::reads_property(exchange) => {
                doubts.push((exchange.name.clone(), Doubt::Property))
            }
            Err(doubt) => doubts.push((exchange.name.clone(), doubt)),
        }
    }
    doubts.retain(|(exchange, doubt)| !matches!(doubt, Doubt::Hash | Doubt::Property) || !respread.contains(exchange));

    let further = Budget::new(FURTHER_STEPS);
    for fork in shown {
        // Running out of steps here only leaves fewer examples.
        let _ = further.lend(0, |budget| Trial { fork, comparison, budget }.show_further_queues());
    }
    doubts
}

/// The search for messages that show one fork. Each `show` lists one, or returns `false` if there is none.
struct Trial<'t, 'f, 'c> {
    fork: &'t Fork<'f>,
    comparison: &'t mut Comparison<'c>,
    budget: &'t Budget,
}

impl Trial<'_, '_, '_> {
    fn show(&mut self) -> Result<bool, Doubt> {
        let Self { fork, budget, .. } = *self;
        if fork.to.exchange().is_some() {
            let Some(example) = fork.example(budget)? else { return Ok(false) };
            if self.comparison.differs(&example.published_to(fork.exchange_name())) {
                return Ok(true);
            }
        }
        // With `CC` a message can get to nearly any end, so first look for an end that needs none.
        let ends = fork.ends(budget)?;
        let plainly = |budget: &Budget| Trial { fork, comparison: self.comparison, budget }.show_any(&ends, Keys::One);
        if ends.len() > 1 && budget.lend(0, plainly) == Ok(true) {
            return Ok(true);
        }
        self.show_any(&ends, Keys::Many)
    }

    fn show_any(&mut self, ends: &[Node], keys: Keys) -> Result<bool, Doubt> {
        first_shown(ends.iter().map(|&end| self.show_at(end, keys)))
    }

    /// Lists a message for each queue behind the fork that none affects yet, if one with a single key does.
    fn show_further_queues(&mut self) -> Result<(), Undecided> {
        let direction = self.fork.direction;
        for end in self.fork.ends(self.budget)? {
            self.budget.spend(1)?;
            let Node::Queue(queue) = end else { continue };
            let affected = if direction.finds_losses { &self.comparison.lost } else { &self.comparison.gained };
            if direction.own.snapshot.queue_name(queue).is_some_and(|name| !affected.contains(name)) {
                let _ = self.show_at(end, Keys::One);
            }
        }
        Ok(())
    }

    fn show_at(&mut self, end: Node, keys: Keys) -> Result<bool, Doubt> {
        let Self { fork, budget, .. } = *self;
        let (direction, ask) = (fork.direction, |entrance| fork.question(entrance, end).with_keys(keys).answer(budget));
        let Some(example) = ask(fork.at)? else { return Ok(false) };
        if fork.is_refusal || direction.shared_entrance(fork.at).is_some() {
            return self.comparison.confirm(example, fork.exchange_name(), budget).map(|()| true);
        }
        let entrances = direction.own.entrances(Node::Exchange(fork.at), budget)?.into_iter();
        first_shown(entrances.filter(|&entrance| direction.shared_entrance(entrance).is_some()).map(|entrance| {
            let Some(example) = ask(entrance)? else { return Ok(false) };
            self.comparison.confirm(example, &direction.own.exchange(entrance).name, budget).map(|()| true)
        }))
    }
}

/// Makes `attempts` until one shows a message. A doubt stands only if none does.
pub(super) fn first_shown(attempts: impl Iterator<Item = Result<bool, Doubt>>) -> Result<bool, Doubt> {
    let mut outcome = Ok(false);
    for attempt in attempts {
        match attempt {
            Ok(false) => {}
            Ok(true) | Err(Doubt::Bound) => return attempt,
            Err(_) => outcome = attempt,
        }
    }
    outcome
}
