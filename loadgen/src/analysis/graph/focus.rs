//! `--focus`: the part of a topology that bears on one exchange or queue.

use ahash::{AHashMap, AHashSet};
use anyhow::{Result, ensure};
use leveret::QueueId;

use crate::routing::search::{Budget, Entry, Graph, Node, Question, Undecided};
use crate::routing::vhost::Vhost;
use crate::support::suggest;
use crate::support::terminal::quote;

/// Steps for the question whether one queue's dead letters can get to the focus.
const STEPS: usize = 100_000;

pub struct Focus {
    /// The exchange and the queue with the name, if both exist.
    pub centres: Vec<Node>,
    pub nodes: AHashSet<Node>,
}

impl Focus {
    pub fn on(name: &str, vhost: Vhost<'_>) -> Result<Self> {
        let snapshot = vhost.snapshot;
        let centres = [snapshot.exchange_id(name).map(Node::Exchange), snapshot.queue_id(name).map(Node::Queue)];
        let centres: Vec<_> = centres.into_iter().flatten().collect();
        let names = vhost.exchange_names().chain(snapshot.queues().map(|(_, queue)| &*queue.name));
        ensure!(!centres.is_empty(), "there is no exchange or queue {}{}", quote(name), suggest::hint(name, names));

        let (graph, mut focus) = (Graph::new(vhost), Self { centres: centres.clone(), nodes: AHashSet::new() });
        let unbounded = Budget::new(usize::MAX);
        for centre in centres {
            let added = focus.add_feeders(&graph, centre, &unbounded);
            added.and_then(|()| focus.add_outcomes(&graph, centre, &unbounded)).expect("the budget has no bound");
        }
        Ok(focus)
    }

    /// The exchanges that lead to `centre`, and the queues whose dead letters can get there.
    fn add_feeders(&mut self, graph: &Graph<'_>, centre: Node, budget: &Budget) -> Result<(), Undecided> {
        let upstream: AHashSet<_> = graph.upstream(centre, budget)?.into_iter().collect();
        // The default exchange leads to every queue, which is worth showing only where dead letters go that way.
        self.nodes
            .extend(upstream.iter().filter(|&&id| !graph.exchange(id).name.is_empty()).map(|&id| Node::Exchange(id)));

        let mut arrives = AHashMap::new();
        for (queue, _) in graph.snapshot.queues() {
            let Some(entry) = dead_letters(graph, queue).filter(|entry| upstream.contains(&entry.exchange)) else {
                continue;
            };
            let may_arrive = || {
                let answer = Question::default().reaching(entry, centre).answer(&Budget::new(STEPS));
                !matches!(answer, Ok(None)) && !keeps_key_by_default_exchange(entry)
            };
            if *arrives.entry((entry.exchange, entry.key)).or_insert_with(may_arrive) {
                self.nodes.extend([Node::Queue(queue), Node::Exchange(entry.exchange)]);
            }
        }
        Ok(())
    }

    /// What `centre` leads to, and on through the dead letters of queues with a TTL, where messages only wait.
    fn add_outcomes(&mut self, graph: &Graph<'_>, centre: Node, budget: &Budget) -> Result<(), Undecided> {
        self.nodes.insert(centre);
        let mut pending = Vec::from_iter(match centre {
            Node::Exchange(exchange) => Some(Entry::new(graph, exchange)),
            Node::Queue(queue) => dead_letters(graph, queue),
        });
        let mut followed = AHashSet::new();
        while let Some(entry) = pending.pop() {
            self.nodes.insert(Node::Exchange(entry.exchange));
            let is_dead_letter = Node::Exchange(entry.exchange) != centre;
            if !followed.insert((entry.exchange, entry.key)) || (is_dead_letter && keeps_key_by_default_exchange(entry))
            {
                continue;
            }
            for node in entry.behind(budget)? {
                self.nodes.insert(node);
                if let Node::Queue(queue) = node
                    && graph.snapshot.queue_settings(queue).is_some_and(|settings| settings.message_ttl.is_some())
                {
                    pending.extend(dead_letters(graph, queue));
                }
            }
        }
        Ok(())
    }
}

fn dead_letters<'a>(graph: &'a Graph<'a>, queue: QueueId) -> Option<Entry<'a>> {
    let settings = graph.snapshot.queue_settings(queue)?;
    let exchange = graph.snapshot.exchange_id(settings.dead_letter_exchange.as_ref()?)?;
    Some(Entry { key: settings.dead_letter_key.as_deref(), ..Entry::new(graph, exchange) })
}

/// Such a dead letter could go to any queue at all, which tells nothing.
fn keeps_key_by_default_exchange(entry: Entry<'_>) -> bool {
    entry.key.is_none() && entry.graph.exchange(entry.exchange).name.is_empty()
}
