//! The search itself.

use std::collections::BTreeMap;
use std::iter;

use ahash::AHashMap;
use leveret::ExchangeId;

use super::budget::{Budget, Undecided};
use super::condition::Condition;
use super::entry::{Entry, Target, Walk};
use super::example::{Example, Keys};
use super::graph::{Edge, Node};

/// How many ways to one exchange are kept to compare later ones with.
const WAYS_REMEMBERED: usize = 32;

/// Something that the message must do.
#[derive(Clone, PartialEq)]
pub enum Demand<'a> {
    Match(Condition<'a>),
    Miss(Condition<'a>),
    /// Match no binding of the entry's exchange. This turns into a `Miss` for each one that it does match.
    MissAll(Entry<'a>),
}

impl<'a> Demand<'a> {
    /// That the message matches `condition` once `entry` has changed it.
    pub fn matching(entry: Entry<'a>, condition: &Condition<'a>) -> Self {
        entry.asks(condition).map_or(Self::Miss(Condition::Always), Self::Match)
    }
}

/// Demands, of which the message must meet at least one.
type Options<'a> = Box<dyn Iterator<Item = Demand<'a>> + 'a>;

/// What one message should do. It may enter in several places, even of different graphs.
#[derive(Clone, Default)]
pub struct Question<'a> {
    given: Vec<Demand<'a>>,
    reaches: Vec<(Entry<'a>, Target)>,
    avoids: Vec<(Entry<'a>, Target)>,
    keys: Keys,
}

/// The last part of a way to one of the places to reach, after whole ways to those before it.
#[derive(Clone)]
struct Way<'a> {
    demands: Vec<Demand<'a>>,
    /// A place in [`Question::reaches`].
    goal: usize,
    /// The exchanges on it, the last one first.
    exchanges: Vec<ExchangeId>,
}

impl<'a> Question<'a> {
    #[must_use]
    pub fn demanding(mut self, demands: impl IntoIterator<Item = Demand<'a>>) -> Self {
        self.given.extend(demands);
        self
    }

    #[must_use]
    pub fn reaching(mut self, entry: Entry<'a>, target: impl Into<Target>) -> Self {
        let target = target.into();
        if target != Node::Exchange(entry.exchange).into() {
            self.reaches.push((entry, target));
        }
        self
    }

    #[must_use]
    pub fn avoiding(mut self, entry: Entry<'a>, target: impl Into<Target>) -> Self {
        self.avoids.push((entry, target.into()));
        self
    }

    /// By default a message has one key.
    #[must_use]
    pub fn with_keys(self, keys: Keys) -> Self {
        Self { keys, ..self }
    }

    /// A message that does all that is asked, or `None` if there is none. It has extra keys only if it needs them.
    pub fn answer(&self, budget: &Budget) -> Result<Option<Example<'a>>, Undecided> {
        let example = self.search(budget)?;
        if !example.as_ref().is_some_and(|example| example.has_extra_keys) {
            return Ok(example);
        }
        let plainer = budget.lend(0, |budget| self.clone().with_keys(Keys::One).search(budget));
        Ok(plainer.unwrap_or_default().or(example))
    }

    /// Whether there is an [answer](Self::answer), which saves making it plain.
    pub fn exists(&self, budget: &Budget) -> Result<bool, Undecided> {
        Ok(self.search(budget)?.is_some())
    }

    /// Grows ways backwards from their targets, the one nearest to its entry first, and drops each as soon as no
    /// message can take it.
    fn search(&self, budget: &Budget) -> Result<Option<Example<'a>>, Undecided> {
        let Some(example) = self.avoid(self.given.clone(), budget)? else { return Ok(None) };
        if self.reaches_all(&example, budget)? {
            return Ok(Some(example));
        }
        let start = Way { demands: self.given.clone(), goal: 0, exchanges: Vec::new() };
        let (mut pending, mut ways_made) = (BTreeMap::from([((0, 0, 0), start)]), 0);
        let mut tried = AHashMap::<_, Vec<Vec<Demand>>>::new();
        while let Some((_, way)) = pending.pop_first() {
            let (entry, target) = self.reaches[way.goal];
            let downstream = entry.graph.downstream(entry.exchange, budget)?;
            let edges: Box<dyn Iterator<Item = Edge>> = match way.head().unwrap_or(target) {
                Target::Node(node) => Box::new(entry.graph.edges_into(node).iter().copied()),
                Target::AnyQueue => {
                    let edges = downstream.iter().flat_map(|&from| entry.graph.edges_from(from));
                    Box::new(edges.filter(|edge| edge.to.exchange().is_none()))
                }
            };
            for edge in edges {
                budget.spend(1 + way.exchanges.len() / 16)?;
                let Some(nearness) =
                    downstream.get_index_of(&edge.from).filter(|_| !way.exchanges.contains(&edge.from))
                else {
                    continue;
                };
                let Some(longer) = way.after(edge, entry) else { continue };
                // A way that demands all that another from the same exchange does cannot succeed where that fails.
                let others = tried.entry((way.goal, edge.from)).or_default();
                budget.spend(others.len() * longer.demands.len() / 4)?;
                if others.iter().any(|other| other.iter().all(|demand| longer.demands.contains(demand))) {
                    continue;
                }
                others.extend((others.len() < WAYS_REMEMBERED).then(|| longer.demands.clone()));

                let Some(example) = self.avoid(longer.demands.clone(), budget)? else { continue };
                if longer.goal == self.reaches.len() || self.reaches_all(&example, budget)? {
                    return Ok(Some(example));
                }
                ways_made += 1;
                pending.insert((self.reaches.len() - longer.goal, nearness, ways_made), longer);
            }
        }
        Ok(None)
    }

    fn reaches_all(&self, example: &Example<'a>, budget: &Budget) -> Result<bool, Undecided> {
        for &(entry, target) in &self.reaches {
            if !matches!(entry.walk(example, target, budget)?, Walk::Arrived(_)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A message that meets `demands` and avoids what it should. Backtracks over the ways to mend each fault.
    fn avoid(&self, mut demands: Vec<Demand<'a>>, budget: &Budget) -> Result<Option<Example<'a>>, Undecided> {
        let (given, mut choices) = (demands.len(), Vec::new());
        loop {
            if let Some(example) = self.plainest(&demands, budget)? {
                match self.fault(&example, &demands, budget)? {
                    Some(options) => choices.push(options),
                    None => return Ok(Some(example)),
                }
            }
            let next = loop {
                let Some(options) = choices.last_mut() else { return Ok(None) };
                match options.next() {
                    Some(demand) => break demand,
                    None => drop(choices.pop()),
                }
            };
            demands.truncate(given + choices.len() - 1);
            demands.push(next);
        }
    }

    fn plainest(&self, demands: &[Demand<'a>], budget: &Budget) -> Result<Option<Example<'a>>, Undecided> {
        budget.spend(8 + demands.len())?;
        let (mut wanted, mut unwanted) = (Vec::new(), Vec::new());
        for demand in demands {
            match demand {
                Demand::Match(condition) => wanted.push(condition),
                Demand::Miss(condition) => unwanted.push(condition),
                Demand::MissAll(_) => {}
            }
        }
        Example::plainest(&wanted, &unwanted, self.keys, budget)
    }

    /// If `example` does something that it should not, every way to stop that. `example` meets none of them.
    fn fault(
        &self,
        example: &Example<'a>,
        demands: &[Demand<'a>],
        budget: &Budget,
    ) -> Result<Option<Options<'a>>, Undecided> {
        for demand in demands {
            if let Demand::MissAll(entry) = *demand
                && let Some(&place) = entry.matching(entry.exchange, example).first()
            {
                return Ok(Some(miss(entry, entry.exchange, place)));
            }
        }
        for &(entry, target) in &self.avoids {
            let (mut edges, hash) = match entry.walk(example, target, budget)? {
                Walk::Arrived(edges) => (edges, None),
                Walk::Stalled(edges, hash) => (edges, Some(hash)),
                Walk::Missed => continue,
            };
            // Missing a binding keeps the message plain, so that comes before matching one to keep an alternate out.
            edges.sort_by_key(|edge| edge.condition.is_none());
            let closures = edges.into_iter().flat_map(move |edge| match edge.condition {
                Some(place) => miss(entry, edge.from, place),
                None => match_any(entry, edge.from),
            });
            return Ok(Some(Box::new(hash.into_iter().flat_map(move |hash| match_any(entry, hash)).chain(closures))));
        }
        Ok(None)
    }
}

fn miss(entry: Entry<'_>, exchange: ExchangeId, place: u32) -> Options<'_> {
    match entry.asks(entry.graph.table(exchange).condition(place)) {
        None | Some(Condition::Always) => Box::new(iter::empty()),
        Some(condition) => Box::new(iter::once(Demand::Miss(condition))),
    }
}

fn match_any(entry: Entry<'_>, exchange: ExchangeId) -> Options<'_> {
    Box::new(entry.graph.table(exchange).conditions.iter().filter_map(move |it| entry.asks(it)).map(Demand::Match))
}

impl<'a> Way<'a> {
    /// Where it begins so far.
    fn head(&self) -> Option<Target> {
        self.exchanges.last().map(|&exchange| Node::Exchange(exchange).into())
    }

    /// This way with `edge` before it, or `None` if no message from `entry` can take that edge.
    fn after(&self, edge: Edge, entry: Entry<'a>) -> Option<Self> {
        let demand = match edge.condition {
            Some(place) => Demand::Match(entry.asks(entry.graph.table(edge.from).condition(place))?),
            None => Demand::MissAll(Entry { exchange: edge.from, ..entry }),
        };
        let mut longer = self.clone();
        if demand != Demand::Match(Condition::Always) && !longer.demands.contains(&demand) {
            longer.demands.push(demand);
        }
        longer.exchanges.push(edge.from);
        if edge.from == entry.exchange {
            (longer.goal, longer.exchanges) = (self.goal + 1, Vec::new());
        }
        Some(longer)
    }
}
