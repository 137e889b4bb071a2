//! One message's way through the graph of exchanges, by RabbitMQ's rules.
//!
//! Each exchange is visited once at most. One where no binding matched passes the message to its alternate,
//! whatever happened elsewhere. Each queue reached gets one copy.

use super::marks::Marks;
use super::{ExchangeEntry, Snapshot, routing_keys};
use crate::buffer::Buffer;
use crate::matching::{Hit, Input, Target, Workspace};
use crate::persistent::TextMap;
use crate::{ExchangeId, ExchangeKind, Header, QueueId, RouteError};

/// A message that has been checked.
pub(super) struct Subject<'a> {
    pub(super) key: &'a [u8],
    pub(super) headers: &'a [Header<'a>],
    pub(super) has_more_keys: bool,
}

/// How much of a message decided where it went, beyond its hits on the first exchange.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DependsOn {
    FirstHits,
    Key,
    Headers,
}

/// Is told of each exchange that a walk visits.
pub(super) trait Observer {
    fn visited(&mut self, _entry: &ExchangeEntry, _hits: &[Hit], _alternate: Option<ExchangeId>) {}
}

impl Observer for () {}

#[derive(Default)]
pub(super) struct Walk {
    pub(super) workspace: Workspace,
    hits: Buffer<Hit>,
    /// The exchanges to visit after the first, in order.
    itinerary: Vec<ExchangeId>,
    in_itinerary: Marks,
    delivered: Marks,
}

impl Snapshot {
    /// The keys that a message published to `entry` must equal, if that is how it routes. Only for such a message
    /// does the default exchange know queues by name.
    #[inline(always)]
    pub(super) fn exact_keys<'a>(&'a self, entry: &'a ExchangeEntry) -> Option<&'a TextMap<Target>> {
        if entry.is_default() { Some(&self.queue_names) } else { entry.matcher.exact_keys() }
    }

    /// The exchange that gets what is published to `entry` and matches nothing there.
    #[inline]
    pub(super) fn first_alternate(&self, entry: &ExchangeEntry) -> Option<ExchangeId> {
        if entry.is_default() { None } else { self.alternate(entry) }
    }

    #[inline]
    fn alternate(&self, entry: &ExchangeEntry) -> Option<ExchangeId> {
        self.exchange_id(entry.declared.alternate()?)
    }
}

impl Walk {
    /// Appends the queues of a message that is published to `first`.
    #[inline(always)]
    pub(super) fn run(
        &mut self,
        snapshot: &Snapshot,
        first: &ExchangeEntry,
        message: &Subject,
        queues: &mut Vec<QueueId>,
        observer: &mut impl Observer,
    ) -> Result<DependsOn, RouteError> {
        self.visit(first, snapshot.exact_keys(first), message)?;
        self.finish(snapshot, first, message, queues, observer)
    }

    /// The same, when the message's hits on `first` are already known.
    #[inline(always)]
    pub(super) fn resume(
        &mut self,
        snapshot: &Snapshot,
        first: &ExchangeEntry,
        message: &Subject,
        hits: std::ops::Range<usize>,
        queues: &mut Vec<QueueId>,
    ) -> Result<DependsOn, RouteError> {
        self.hits.clear();
        queues[hits].iter().for_each(|&hit| self.hits.push(Hit { target: Target::from(hit), message: 0 }));
        self.finish(snapshot, first, message, queues, &mut ())
    }

    /// Replaces `self.hits` with those on one exchange.
    #[inline(always)]
    fn visit(
        &mut self,
        entry: &ExchangeEntry,
        exact_keys: Option<&TextMap<Target>>,
        message: &Subject,
    ) -> Result<(), RouteError> {
        if let ExchangeKind::Plugin(kind) = &entry.declared.options.kind {
            return Err(RouteError::Unsupported { exchange: entry.declared.name.to_string(), kind: kind.clone() });
        }
        self.hits.clear();
        let mut find = |key| match exact_keys {
            Some(keys) => keys.get(key).into_iter().for_each(|target| self.hits.push(Hit { target, message: 0 })),
            None => entry.matcher.find(
                &[Input { message: 0, key, headers: message.headers }],
                &mut self.workspace,
                &mut self.hits,
            ),
        };
        if message.has_more_keys && entry.matcher.reads_every_key() {
            routing_keys(message.key, message.headers).for_each(&mut find as &mut dyn FnMut(_));
        } else {
            find(message.key);
        }
        Ok(())
    }

    #[inline(always)]
    fn finish(
        &mut self,
        snapshot: &Snapshot,
        first: &ExchangeEntry,
        message: &Subject,
        queues: &mut Vec<QueueId>,
        observer: &mut impl Observer,
    ) -> Result<DependsOn, RouteError> {
        if let [only] = *self.hits
            && only.target.is_queue()
        {
            observer.visited(first, &self.hits, None);
            queues.push(only.target.as_queue());
            return Ok(DependsOn::FirstHits);
        }
        let start = queues.len();
        let mut depends_on = DependsOn::FirstHits;
        self.follow_hits(first, first.id, || snapshot.first_alternate(first), queues, observer);
        if !self.itinerary.is_empty() {
            let outcome = self.travel(snapshot, first.id, message, queues, observer);
            self.itinerary.clear();
            self.in_itinerary.clear();
            depends_on = outcome?;
        } else if self.hits.len() <= 1 {
            return Ok(depends_on);
        }
        self.drop_repeats(queues, start);
        Ok(depends_on)
    }

    /// Visits the exchanges after the first.
    #[inline(never)]
    fn travel(
        &mut self,
        snapshot: &Snapshot,
        first: ExchangeId,
        message: &Subject,
        queues: &mut Vec<QueueId>,
        observer: &mut impl Observer,
    ) -> Result<DependsOn, RouteError> {
        let (mut visited, mut depends_on) = (0, DependsOn::Key);
        while let Some(&id) = self.itinerary.get(visited) {
            visited += 1;
            let entry = snapshot.entry(id).expect("bindings go with the exchange that they lead to");
            if entry.matcher.reads_headers() {
                depends_on = DependsOn::Headers;
            }
            self.visit(entry, entry.matcher.exact_keys(), message)?;
            self.follow_hits(entry, first, || snapshot.alternate(entry), queues, observer);
        }
        Ok(depends_on)
    }

    #[inline(always)]
    fn follow_hits(
        &mut self,
        entry: &ExchangeEntry,
        first: ExchangeId,
        alternate: impl FnOnce() -> Option<ExchangeId>,
        queues: &mut Vec<QueueId>,
        observer: &mut impl Observer,
    ) {
        let mut plan = |exchange: ExchangeId| {
            if exchange != first && self.in_itinerary.mark(exchange.index()) {
                self.itinerary.push(exchange);
            }
        };
        let alternate = self.hits.is_empty().then(alternate).flatten();
        observer.visited(entry, &self.hits, alternate);
        alternate.into_iter().for_each(&mut plan);
        // `#.a.#` is hit once for each `a` in a key, and a direct binding once for each time that `CC` names it.
        if entry.matcher.lists().are_costly_to_repeat(self.hits.len()) {
            self.hits.dedup_by_key(|hit| hit.target);
        }
        for hit in self.hits.iter() {
            entry.matcher.lists().expand(hit.target, queues, &mut plan);
        }
    }

    #[inline]
    fn drop_repeats(&mut self, queues: &mut Vec<QueueId>, start: usize) {
        let found = &mut queues[start..];
        if let [a, b] = found
            && a != b
        {
            return;
        }
        self.delivered.clear();
        let mut kept = 0;
        for at in 0..found.len() {
            let queue = found[at];
            found[kept] = queue;
            kept += usize::from(self.delivered.mark(queue.index()));
        }
        queues.truncate(start + kept);
    }
}
