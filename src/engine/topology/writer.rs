//! Building the next [`View`] from the events of a commit. All of this runs under the writer's lock.
//!
//! The writer creates and removes the queues and counters that the events name. It also updates each exchange's
//! [`Reach`], which includes the least *slack* of the exchange's queues. A queue's slack is how many messages may be on
//! their way to it without a check for room. The writer keeps running counts of queues and bindings by slack, so that
//! it need not go through an exchange's bindings. Work that must wait until the lock is released is returned as
//! [`Consequences`].

use super::view::View;
use crate::engine::credit::{Budget, ExchangeSet, Reach, SlackCounts};
use crate::engine::queue::{Queue, Rules};
use crate::matching::Target;
use crate::router::{Editor, Event};
use crate::{ExchangeKind, Snapshot};
use ahash::{AHashMap, AHashSet};
use std::sync::Arc;

/// Counts of one exchange's bindings.
#[derive(Default)]
struct Bindings {
    to_queues: SlackCounts,
    to_exchanges: i64,
}

pub(in crate::engine) struct Writer {
    pub(in crate::engine) editor: Editor,
    /// The counts of each exchange's bindings, by the exchange's index.
    bindings: AHashMap<usize, Bindings>,
    all_bindings: SlackCounts,
    all_queues: SlackCounts,
    /// How many queues share each bit of [`View::small_queues`].
    small_queues: [i64; 64],
}

/// What remains to be done for a commit once the writer's lock has been released.
pub(in crate::engine) struct Consequences<T> {
    /// The settings of new exchanges and queues that have no effect. Each pair is the name of the exchange or queue,
    /// and the name of the setting.
    pub(in crate::engine) ignored: Vec<(Arc<str>, String)>,
    pub(in crate::engine) deleted: Vec<Arc<Queue<T>>>,
    /// Queues that have lost a binding. The publishers that wait for them may no longer have to.
    pub(in crate::engine) unbound: Vec<Arc<Queue<T>>>,
    /// Exchanges that may no longer route a message to a queue that they routed it to before, or may now fail to route
    /// it. A publisher that waits for room must route its message again if the message passed through one of these.
    pub(in crate::engine) rerouted: ExchangeSet,
}

impl<T> Consequences<T> {
    fn ignore(&mut self, name: &Arc<str>, settings: Vec<&str>) {
        self.ignored.extend(settings.into_iter().map(|setting| (Arc::clone(name), setting.to_owned())));
    }
}

impl Writer {
    /// A writer and a view with only the predeclared exchanges.
    pub(in crate::engine) fn new<T>() -> (Self, View<T>) {
        let (bindings, all_bindings, all_queues) = Default::default();
        let writer = Self { editor: Editor::new(), bindings, all_bindings, all_queues, small_queues: [0; 64] };
        let (queues, exchange_counts, reaches) = Default::default();
        let (snapshot, bound_reach, default_reach) =
            (Arc::clone(writer.editor.current()), Reach::NOTHING, Reach::NOTHING);
        let mut view = View {
            version: 0,
            snapshot,
            queues,
            exchange_counts,
            reaches,
            bound_reach,
            default_reach,
            queue_count: 0,
            small_queues: 0,
            has_delayed_exchange: false,
            dead_lettering_queues: 0,
            last_addition: 0,
        };
        for (id, _) in writer.editor.current().exchanges() {
            view.exchange_counts.set(id.index(), Some(Arc::default()));
            view.reaches.set(id.index(), Some(Reach::NOTHING));
        }
        (writer, view)
    }

    /// Updates a clone of the last view with the events of the commit that has just been made.
    pub(in crate::engine) fn update<T>(
        &mut self,
        view: &mut View<T>,
        events: Vec<Event>,
        rules: &Rules<T>,
        budget: &Budget,
    ) -> Consequences<T> {
        (view.version, view.snapshot) = (view.version + 1, Arc::clone(self.editor.current()));
        let (ignored, deleted, unbound, rerouted) = Default::default();
        let mut consequences = Consequences { ignored, deleted, unbound, rerouted };
        let mut changed = AHashSet::new();
        for event in events {
            if !matches!(event, Event::Unbound(..) | Event::QueueDeleted(_)) {
                view.last_addition = view.version;
            }
            match event {
                Event::ExchangeDeclared(id) => {
                    view.exchange_counts.set(id.index(), Some(Arc::default()));
                    changed.insert(id.index());
                    if let Some(exchange) = view.snapshot.exchange(id) {
                        consequences.ignore(&exchange.name, exchange.ignored_settings());
                        view.has_delayed_exchange |= exchange.options.is_delayed();
                    }
                }
                Event::ExchangeDeleted(id) => {
                    view.exchange_counts.set(id.index(), None);
                    self.all_bindings.subtract(&self.bindings.remove(&id.index()).unwrap_or_default().to_queues);
                    changed.insert(id.index());
                    consequences.rerouted.insert(ExchangeSet::of(id.index()));
                }
                Event::AlternateChanged(id) => consequences.rerouted.insert(ExchangeSet::of(id.index())),
                Event::QueueDeclared(id) => {
                    // The snapshot has no entry for a queue that the same commit has deleted again.
                    let Some(entry) = view.snapshot.queues.get(id.index()).filter(|entry| entry.id == id) else {
                        continue;
                    };
                    let queue = Arc::new(Queue::new(Arc::clone(entry), rules));
                    self.count_queue(view, &queue, 1);
                    view.queues.set(id.index(), Some(Arc::clone(&queue)));
                    consequences.ignore(queue.name(), queue.ignored_settings());
                }
                Event::QueueDeleted(id) => {
                    let Some(queue) = view.queues.set(id.index(), None) else { continue };
                    self.count_queue(view, &queue, -1);
                    consequences.deleted.push(queue);
                }
                Event::Bound(source, target) | Event::Unbound(source, target) => {
                    let change = if matches!(event, Event::Bound(..)) { 1 } else { -1 };
                    self.count_binding(view, source as usize, target, change, budget, &mut consequences);
                    changed.insert(source as usize);
                }
            }
        }
        // An exchange that has lost a binding may now pass a message to its alternate, or to another hash bucket.
        if consequences.rerouted != ExchangeSet::default() {
            view.last_addition = view.version;
        }
        self.update_reaches(view, changed);
        consequences
    }

    /// Changes a queue's capacity, and updates a clone of the last view with the queue's new slack.
    pub(in crate::engine) fn resize<T>(&mut self, view: &mut View<T>, queue: &Queue<T>, capacity: usize) {
        let sources = Vec::from_iter(self.editor.sources_of(queue.id()));
        let mut count = |change| {
            self.count_queue(view, queue, change);
            sources.iter().for_each(|&source| self.count_binding_to_queue(source, queue, change));
        };
        count(-1);
        queue.limits.set_capacity(capacity);
        count(1);
        view.version += 1;
        self.update_reaches(view, AHashSet::from_iter(sources));
    }

    fn update_reaches<T>(&self, view: &mut View<T>, exchanges: AHashSet<usize>) {
        exchanges.into_iter().for_each(|exchange| self.update_reach(view, exchange));
        view.bound_reach = self.all_bindings.reach(ExchangeSet::DEFAULT);
        view.default_reach = self.all_queues.reach(ExchangeSet::DEFAULT);
        view.queue_count = self.all_queues.total();
    }

    fn count_binding_to_queue<T>(&mut self, source: usize, queue: &Queue<T>, change: i64) {
        self.bindings.entry(source).or_default().to_queues.count(queue.limits.slack(), change);
        self.all_bindings.count(queue.limits.slack(), change);
    }

    fn count_queue<T>(&mut self, view: &mut View<T>, queue: &Queue<T>, change: i64) {
        self.all_queues.count(queue.limits.slack(), change);
        view.dead_lettering_queues += change * i64::from(queue.entry.settings.dead_letter_exchange.is_some());
        if queue.limits.slack() == 0 {
            let bit = queue.id().index() % 64;
            self.small_queues[bit] += change;
            view.small_queues = view.small_queues & !(1 << bit) | u64::from(self.small_queues[bit] > 0) << bit;
        }
    }

    fn count_binding<T>(
        &mut self,
        view: &View<T>,
        source: usize,
        target: Target,
        change: i64,
        budget: &Budget,
        consequences: &mut Consequences<T>,
    ) {
        if !target.is_queue() || !only_adds_copies(&view.snapshot, source) {
            consequences.rerouted.insert(ExchangeSet::of(source));
        }
        if !target.is_queue() {
            self.bindings.entry(source).or_default().to_exchanges += change;
        } else if let Some(queue) = view.find_queue(target.as_queue()) {
            self.count_binding_to_queue(source, queue, change);
            if change > 0 {
                queue.note_binding(ExchangeSet::of(source), budget);
            } else if consequences.unbound.last().is_none_or(|last| !Arc::ptr_eq(last, queue)) {
                consequences.unbound.push(Arc::clone(queue));
            }
        }
    }

    fn update_reach<T>(&self, view: &mut View<T>, exchange: usize) {
        let reach = match self.bindings.get(&exchange) {
            Some(bindings) if bindings.to_exchanges > 0 => None,
            Some(bindings) => Some(bindings.to_queues.reach(ExchangeSet::of(exchange))),
            None => view.exchange_counts.get(exchange).map(|_| Reach::NOTHING),
        };
        if view.reaches.get(exchange) != reach.as_ref() {
            view.reaches.set(exchange, reach);
        }
    }
}

/// Whether every message still reaches all its old queues after the exchange gets a new binding. With an exchange that
/// hashes, or that has an alternate, the new binding can divert a message from its old queue.
fn only_adds_copies(snapshot: &Snapshot, exchange: usize) -> bool {
    use ExchangeKind::{Direct, Fanout, Headers, Mqtt, Nats, Topic};
    snapshot.exchanges.get(exchange).is_some_and(|entry| {
        entry.declared.alternate().is_none()
            && matches!(entry.declared.options.kind, Direct | Fanout | Topic | Mqtt | Nats | Headers)
    })
}
