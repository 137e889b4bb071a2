//! Why a message goes where it does, and which bindings a set of messages uses.
//!
//! | Type | Answers |
//! | --- | --- |
//! | [`Explainer`] | each hop of one message, the bindings that matched and, where none did, the nearest misses |
//! | [`BindingIndex`] | which bindings one message matches, for the price of routing it |
//! | [`Coverage`] | how many of a set of messages matched each binding |
//!
//! None of them has routing rules of its own: what matched is always the router's answer.
//!
//! For a tool that reasons about routing itself, a [`Hop`] is one step of [`Snapshot::trace`], and [`HeaderTests`],
//! [`routing_keys`] and [`is_delayed`] read a binding or a message as the router does.

mod coverage;
mod index;
mod nearest;
mod reason;

use ahash::AHashMap;

pub use self::coverage::Coverage;
pub use self::index::BindingIndex;
pub use self::nearest::Miss;
use self::nearest::Neighbourhood;
pub use self::reason::{Reason, spelling};
pub use crate::matching::{HeaderTests, MatchMode};
pub use crate::snapshot::{Hop, is_delayed, routing_keys};
use crate::{Binding, Exchange, Header, QueueId, RouteError, Snapshot, Topology, TopologyError};

/// Explains messages one at a time. Building one costs about as much as loading the topology, so keep it.
///
/// ```
/// use leveret::explain::Explainer;
/// use leveret::{ExchangeKind, Router};
///
/// let router = Router::new();
/// router.declare_exchange("orders", ExchangeKind::Topic)?;
/// router.declare_queue("dashboard")?;
/// router.bind("orders", "dashboard", "order.*")?;
/// let (snapshot, topology) = (router.snapshot(), router.topology());
/// let mut explainer = Explainer::new(&snapshot, &topology)?;
///
/// let routed = explainer.explain("orders", "order.placed", &[])?;
/// assert_eq!(routed.queues, ["dashboard"]);
/// assert_eq!(&*routed.steps[0].matched[0].key, "order.*");
///
/// let dropped = explainer.explain("orders", "order.eu.placed", &[])?;
/// assert!(dropped.queues.is_empty());
/// let miss = &dropped.steps[0].nearest[0];
/// assert_eq!(miss.reasons[0].to_string(), "the pattern takes 2 words and the key has 3");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Explainer<'t> {
    snapshot: &'t Snapshot,
    topology: &'t Topology,
    index: BindingIndex,
    by_source: AHashMap<&'t str, Neighbourhood<'t>>,
}

/// What happened to one message.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Explanation<'t> {
    /// The exchanges it passed through, each once, starting with the one it was published to.
    pub steps: Vec<Step<'t>>,
    /// The queues that get a copy, sorted. With none, the message is unroutable.
    pub queues: Vec<&'t str>,
}

/// What one exchange did with a message.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step<'t> {
    /// The exchange.
    pub exchange: &'t Exchange,
    /// How many bindings it has.
    pub bindings: usize,
    /// Those that matched, in the topology's order. The default exchange has none: it delivers by queue name.
    pub matched: Vec<&'t Binding>,
    /// What became of the alternate exchange, if it has one.
    pub alternate: Option<Alternate<'t>>,
    /// If no binding matched, up to three that came nearest, the nearest first.
    pub nearest: Vec<Miss<'t>>,
}

/// The part that an alternate exchange, named here, played at one [`Step`].
///
/// ```
/// use leveret::explain::{Alternate, Explainer};
/// use leveret::{ExchangeKind, ExchangeOptions, Router};
///
/// let router = Router::new();
/// router.declare_exchange("jobs", ExchangeOptions::new(ExchangeKind::Direct).alternate("amq.fanout"))?;
/// let (snapshot, topology) = (router.snapshot(), router.topology());
///
/// let steps = Explainer::new(&snapshot, &topology)?.explain("jobs", "resize", &[])?.steps;
/// assert_eq!(steps[0].alternate, Some(Alternate::Taken("amq.fanout")));
/// assert_eq!(&*steps[1].exchange.name, "amq.fanout");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alternate<'t> {
    /// No binding matched, so it took over.
    Taken(&'t str),
    /// No binding matched, but no exchange has this name.
    Missing(&'t str),
    /// A binding matched, which keeps it out even if that binding leads nowhere.
    Suppressed(&'t str),
}

impl<'t> Explainer<'t> {
    /// Prepares to explain routing on `snapshot`, which `topology` must describe: either it was loaded from
    /// `topology`, or both were taken from a router with no edit in between.
    ///
    /// # Errors
    /// If `topology` does not load.
    pub fn new(snapshot: &'t Snapshot, topology: &'t Topology) -> Result<Self, TopologyError> {
        let mut by_source = AHashMap::<_, Neighbourhood>::new();
        for binding in &topology.bindings {
            by_source.entry(&*binding.source).or_default().add(binding);
        }
        Ok(Self { snapshot, topology, index: BindingIndex::new(topology)?, by_source })
    }

    /// Routes a message and says what each exchange did with it.
    ///
    /// # Errors
    /// The same refusals as [`Snapshot::route`].
    pub fn explain(
        &mut self,
        exchange: &str,
        key: impl AsRef<[u8]>,
        headers: &[Header<'_>],
    ) -> Result<Explanation<'t>, RouteError> {
        let (key, snapshot, bindings) = (key.as_ref(), self.snapshot, &self.topology.bindings);
        let hops = snapshot.trace(exchange, key, headers)?;

        let mut positions: Vec<usize> = self.index.matching(exchange, key, headers)?.collect();
        positions.sort_unstable();
        let mut matched = AHashMap::<&str, Vec<_>>::new();
        for binding in positions.into_iter().map(|position| &bindings[position]) {
            matched.entry(&binding.source).or_default().push(binding);
        }

        let steps = hops.iter().filter_map(|hop| {
            let exchange = snapshot.exchange(hop.exchange)?;
            let neighbourhood = self.by_source.get(&*exchange.name);
            let nearest = neighbourhood
                .filter(|_| nothing_matched(hop))
                .map(|neighbourhood| neighbourhood.nearest(&exchange.options.kind, key, headers));
            Some(Step {
                exchange,
                bindings: neighbourhood.map_or(0, Neighbourhood::len),
                matched: matched.remove(&*exchange.name).unwrap_or_default(),
                alternate: alternate_at(hop, exchange, snapshot),
                nearest: nearest.unwrap_or_default(),
            })
        });
        let steps = steps.collect();

        let name = |&queue: &QueueId| snapshot.queue_name(queue);
        let mut queues: Vec<_> = hops.iter().flat_map(|hop| &hop.queues).filter_map(name).collect();
        queues.sort_unstable();
        queues.dedup();
        Ok(Explanation { steps, queues })
    }
}

fn nothing_matched(hop: &Hop) -> bool {
    hop.queues.is_empty() && hop.exchanges.is_empty()
}

fn alternate_at<'t>(hop: &Hop, exchange: &'t Exchange, snapshot: &Snapshot) -> Option<Alternate<'t>> {
    let name = exchange.alternate()?;
    match hop.alternate {
        Some(_) => Some(Alternate::Taken(name)),
        // Published to directly, the default exchange ignores its alternate.
        None if exchange.name.is_empty() => None,
        None if !nothing_matched(hop) => Some(Alternate::Suppressed(name)),
        None if snapshot.exchange_id(name).is_none() => Some(Alternate::Missing(name)),
        // It was visited earlier in the walk.
        None => Some(Alternate::Taken(name)),
    }
}
