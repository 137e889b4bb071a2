//! Finds the example messages for the questions about one queue, and confirms each on the router.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use leveret::{DeathReason, ExchangeId, Header, Queue, QueueId, Scratch};

use crate::routing::Publish;
use crate::routing::follow::Letter;
use crate::routing::search::{self, Budget, Entry, Graph, Node, Question, Undecided};
use crate::routing::vhost::Vhost;

/// A question gets this many steps even when others have used the budget up, which is plenty for an easy one.
const LEAST_STEPS: usize = 2000;

/// The queue, and the means to search its vhost.
pub(super) struct Examples<'a> {
    pub vhost: Vhost<'a>,
    pub graph: &'a Graph<'a>,
    pub id: QueueId,
    pub queue: &'a Queue,
    budget: Budget,
    hashed_headers: BTreeSet<&'a str>,
    scratch: RefCell<Scratch>,
    is_partial: Cell<bool>,
}

impl<'a> Examples<'a> {
    pub fn new(vhost: Vhost<'a>, graph: &'a Graph<'a>, name: &str) -> Self {
        let id = vhost.snapshot.queue_id(name).expect("the vhost was chosen because it has the queue");
        Self {
            vhost,
            graph,
            id,
            queue: vhost.snapshot.queue(id).expect("the id is from this snapshot"),
            budget: Budget::for_bindings(vhost.topology.bindings.len()),
            hashed_headers: search::hashed_headers([vhost.topology]),
            scratch: RefCell::default(),
            is_partial: Cell::new(false),
        }
    }

    /// Whether some search was cut short.
    pub fn is_partial(&self) -> bool {
        self.is_partial.get()
    }

    pub fn note_partial(&self) {
        self.is_partial.set(true);
    }

    /// Runs `search` on a share of the budget. `None` if that was not enough.
    pub fn bounded<T>(&self, search: impl FnOnce(&Budget) -> Result<T, Undecided>) -> Option<T> {
        self.budget.lend(LEAST_STEPS, search).inspect_err(|_| self.note_partial()).ok()
    }

    /// The queues that `message` reaches. A refused message reaches none.
    pub fn route(&self, Publish { exchange, routing_key, headers, .. }: &Publish) -> Vec<QueueId> {
        let scratch = &mut *self.scratch.borrow_mut();
        self.vhost.snapshot.route(exchange.as_str(), routing_key, headers, scratch).unwrap_or_default().to_vec()
    }

    pub fn arrives(&self, message: &Publish) -> bool {
        self.route(message).contains(&self.id)
    }

    /// The exchanges from which bindings or alternate exchanges lead to `node`, nearest first and the default one last.
    pub fn upstream(&self, node: Node) -> Vec<ExchangeId> {
        self.bounded(|budget| self.graph.upstream(node, budget)).unwrap_or_default()
    }

    /// Whether some message answers `question`. A question that stays open counts as answered.
    pub fn is_possible(&self, question: &Question<'_>) -> bool {
        self.bounded(|budget| question.exists(budget)).unwrap_or(true)
    }

    /// A message that can be published, passes `through`, reaches all the `queues` and answers `question` besides.
    pub fn find<'q>(&self, through: Node, queues: &[QueueId], question: &Question<'q>) -> Option<Publish>
    where
        'a: 'q,
    {
        let search = |budget: &Budget| {
            for entrance in self.graph.entrances(through, budget)? {
                let entry = Entry::new(self.graph, entrance);
                let question = question.clone().reaching(entry, through);
                let question = queues.iter().fold(question, |question, &id| question.reaching(entry, Node::Queue(id)));
                let Some(example) = question.answer(budget)? else { continue };
                // A hash cannot be worked backwards, so other keys are tried until it picks the right way.
                let is_by_hash = example.depends_on_picks();
                let message = example.published_to(&self.graph.exchange(entrance).name);
                let variants = is_by_hash.then(|| search::variants(&message, &self.hashed_headers, budget));
                let found = [message.clone()].into_iter().chain(variants.into_iter().flatten()).find(|message| {
                    let reached = self.route(message);
                    queues.iter().all(|queue| reached.contains(queue))
                });
                if found.is_some() {
                    return Ok(found);
                }
            }
            Ok(None)
        };
        self.bounded(search).flatten()
    }

    /// The headers that a message gains when `queue` gives up on it, which bindings can test.
    pub fn death_headers(&self, queue: QueueId, reason: DeathReason) -> Vec<Header<'static>> {
        let bare = Letter::published(&Publish::default());
        let dead = bare.die(self.vhost.snapshot, queue, reason, &mut self.scratch.borrow_mut());
        dead.map(|dead| dead.headers.to_vec()).unwrap_or_default()
    }

    /// Where the dead letters of `queue` enter the topology, if it has a dead-letter exchange that exists.
    pub fn dead_letter_entry(&self, queue: QueueId) -> Option<Entry<'a>> {
        let (exchange, key) = self.vhost.dead_letter_route(queue)?;
        Some(Entry { key, ..Entry::new(self.graph, self.vhost.snapshot.exchange_id(exchange)?) })
    }

    /// The queues whose dead-letter exchange leads to `queue`, whether or not a dead letter can match the bindings.
    pub fn possible_feeders(&self, queue: QueueId) -> Vec<QueueId> {
        let (upstream, name) = (BTreeSet::from_iter(self.upstream(Node::Queue(queue))), self.name(queue));
        let feeds = |&other: &QueueId| match self.vhost.dead_letter_route(other) {
            // The default exchange leads to every queue, so there the key has to tell.
            Some(("", key)) => key.unwrap_or(self.name(other)) == name,
            _ => self.dead_letter_entry(other).is_some_and(|entry| upstream.contains(&entry.exchange)),
        };
        self.vhost.snapshot.queues().map(|(id, _)| id).filter(feeds).collect()
    }

    pub fn name(&self, queue: QueueId) -> &'a str {
        self.vhost.snapshot.queue_name(queue).expect("the id is from this snapshot")
    }
}
