//! Following one message through the graph of exchanges, breadth first, by RabbitMQ's rules.
//!
//! Each exchange is visited once at most. An exchange where no binding matched passes the message to its alternate,
//! whatever happened at other exchanges. Each queue that is reached gets one copy.

use super::admit::{Subject, check_message};
use super::repeats::{Marks, drop_repeats};
use super::{ExchangeEntry, Snapshot, routing_keys};
use crate::buffer::Buffer;
use crate::matching::{Hit, Index, Input, Matcher, Target, Workspace};
use crate::{ExchangeId, Header, QueueId, RouteError, Value, headers};

/// With more hits than this, duplicates are removed before their lists are read. With fewer, reading a list twice costs
/// less than looking for duplicates.
const FEW_HITS: usize = 8;

/// Is told of each exchange that a walk visits.
pub(super) trait Observer {
    fn visited(&mut self, _entry: &ExchangeEntry, _hits: &[Hit], _alternate: Option<ExchangeId>) {}
}

impl Observer for () {}

#[derive(Default)]
pub(super) struct Walk {
    pub(super) workspace: Workspace,
    /// The hits on the exchange that is being visited.
    pub(super) hits: Buffer<Hit>,
    /// The exchanges after the first, in the order of their visits. It must be empty when a walk starts.
    pub(super) passed: Vec<ExchangeId>,
    /// Set when the route depends on something besides the key and the editions of the passed exchanges: on a header,
    /// or on an alternate exchange not existing.
    pub(super) is_uncacheable: bool,
    /// The exchanges that are already in `passed`.
    is_planned: Marks,
    pub(super) delivered: Marks,
}

/// Appends the queues that a hit stands for, and calls `exchange` for each exchange that it stands for.
#[inline(always)]
pub(super) fn expand(matcher: &Matcher, hit: Target, queues: &mut Vec<QueueId>, mut exchange: impl FnMut(ExchangeId)) {
    if hit.is_queue() {
        queues.push(hit.as_queue());
    } else if let Some(members) = matcher.members(hit) {
        queues.extend_from_slice(members.queues());
        members.exchanges().for_each(exchange);
    } else {
        exchange(hit.as_exchange());
    }
}

impl Walk {
    /// Checks a message that is published to `first`, and appends its queues.
    pub(super) fn run(
        &mut self,
        snapshot: &Snapshot,
        first: &ExchangeEntry,
        key: &[u8],
        headers: &[Header],
        queues: &mut Vec<QueueId>,
        observer: &mut impl Observer,
    ) -> Result<(), RouteError> {
        let message = &Subject { key, headers, has_more_keys: check_message(key, headers)? };
        if first.is_default() {
            // The default exchange knows queues by name only for a message that is published to it.
            self.hits.clear();
            let named = routing_keys(key, headers).filter_map(|key| snapshot.queue_names.get(key));
            named.for_each(|queue| self.hits.push(Hit::only(queue)));
        } else {
            self.visit(first, message)?;
        }
        self.finish(snapshot, first, message, queues, observer)
    }

    /// Replaces `self.hits` with those on one exchange.
    #[inline(always)]
    fn visit(&mut self, entry: &ExchangeEntry, message: &Subject) -> Result<(), RouteError> {
        let Subject { key, headers, has_more_keys } = *message;
        if let Index::Unknown = entry.matcher.index() {
            return Err(unsupported(entry));
        }
        self.hits.clear();
        if has_more_keys && entry.matcher.reads_every_key() {
            self.find_every_key(&entry.matcher, message);
        } else {
            entry.matcher.find(Input { key, headers }, &mut self.workspace, &mut self.hits);
        }
        Ok(())
    }

    #[cold]
    fn find_every_key(&mut self, matcher: &Matcher, &Subject { key, headers, .. }: &Subject) {
        if let Index::ModulusHash(hash) = matcher.index() {
            let picked = hash.find(routing_keys(key, headers));
            return picked.into_iter().for_each(|target| self.hits.push(Hit::only(target)));
        }
        for key in routing_keys(key, headers) {
            matcher.find(Input { key, headers }, &mut self.workspace, &mut self.hits);
        }
    }

    /// Follows the hits on `first` to their end, and appends the queues.
    #[inline(never)]
    pub(super) fn finish(
        &mut self,
        snapshot: &Snapshot,
        first: &ExchangeEntry,
        message: &Subject,
        queues: &mut Vec<QueueId>,
        observer: &mut impl Observer,
    ) -> Result<(), RouteError> {
        let (start, mut entry, mut visited, mut sources) = (queues.len(), first, 0, 0);
        self.is_planned.clear();
        loop {
            let is_unmatched = self.hits.is_empty() || (entry.delays_to_alternate && is_delayed(message.headers));
            let wants_alternate = is_unmatched && (first.has_alternate || visited > 0);
            let alternate = entry.declared.alternate().filter(|_| wants_alternate).and_then(|name| {
                let id = snapshot.exchange_id(name);
                self.is_uncacheable |= id.is_none();
                id
            });
            observer.visited(entry, &self.hits, alternate);
            sources += self.follow_hits(&entry.matcher, first.id, alternate, queues);

            let Some(&id) = self.passed.get(visited) else { break };
            visited += 1;
            entry = snapshot.entry(id).expect("bindings go with the exchange that they lead to");
            self.is_uncacheable |= entry.matcher.reads_headers() || entry.delays_to_alternate;
            self.visit(entry, message)?;
        }
        if sources > 1 {
            drop_repeats(queues, start, &mut self.delivered);
        }
        Ok(())
    }

    /// Appends the hits' queues, and adds their exchanges to those that are still to be visited. Returns how many of
    /// the hits gave queues.
    #[inline(always)]
    fn follow_hits(
        &mut self,
        matcher: &Matcher,
        first: ExchangeId,
        alternate: Option<ExchangeId>,
        queues: &mut Vec<QueueId>,
    ) -> usize {
        let mut plan = |exchange: ExchangeId| {
            if exchange != first && self.is_planned.mark(exchange.index()) {
                self.passed.push(exchange);
            }
        };
        alternate.into_iter().for_each(&mut plan);
        // `#.a.#` is hit once for each `a` in a key, and a direct binding once for each time that `CC` names it.
        if self.hits.len() > FEW_HITS {
            self.hits.dedup_by_key(|hit| hit.target);
        }
        let mut sources = 0;
        for hit in self.hits.iter() {
            let before = queues.len();
            expand(matcher, hit.target, queues, &mut plan);
            sources += usize::from(queues.len() > before);
        }
        sources
    }
}

/// Whether a message has an `x-delay` that a delayed exchange acts on.
///
/// The delayed-message plugin holds such a message back by telling RabbitMQ that nothing matched, so the alternate
/// exchange gets it at once, and the bindings later.
pub fn is_delayed(headers: &[Header]) -> bool {
    delay_in_milliseconds(headers).is_some()
}

/// The value of an `x-delay` that a delayed exchange acts on.
#[cold]
pub(crate) fn delay_in_milliseconds(headers: &[Header]) -> Option<u32> {
    let milliseconds = match headers::find(headers, "x-delay")? {
        Value::Int(delay) => *delay,
        Value::Float(delay) => *delay as i64,
        Value::Str(delay) => delay.parse().ok()?,
        _ => return None,
    };
    u32::try_from(milliseconds).ok().filter(|&milliseconds| milliseconds > 0)
}

#[cold]
fn unsupported(entry: &ExchangeEntry) -> RouteError {
    RouteError::Unsupported { exchange: entry.declared.name.to_string(), kind: entry.declared.options.kind.to_string() }
}
