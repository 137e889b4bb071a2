//! The `x-delay` header, by the rules of RabbitMQ's delayed-message plugin.
//!
//! The plugin holds a message in the exchange. This engine routes the message at once and holds it in each queue, where
//! it takes up room. A queue gets the message late only if every route to that queue uses a binding of a delayed
//! exchange.

use crate::clock::Time;
use crate::snapshot::{Hop, delay_in_milliseconds};
use crate::{Headers, QueueId, RouteError, Snapshot, Value};

/// How long the exchanges on a message's way delay it, for each of its queues.
#[derive(Default)]
pub(in crate::engine) struct ExchangeDelay {
    milliseconds: u32,
    /// The queues that the message reaches without using a delayed exchange's bindings, sorted for a binary search.
    prompt_queues: Vec<QueueId>,
}

impl ExchangeDelay {
    /// `trace` returns the exchanges that the message passes through. It is called only if the message has an
    /// `x-delay`.
    pub(in crate::engine) fn new(
        snapshot: &Snapshot,
        headers: &Headers,
        trace: impl FnOnce() -> Result<Vec<Hop>, RouteError>,
    ) -> Self {
        let Some(milliseconds) = delay_in_milliseconds(headers) else { return Self::default() };
        let hops = trace().unwrap_or_default();
        let delays = |hop: &Hop| snapshot.exchange(hop.exchange).is_some_and(|exchange| exchange.options.is_delayed());
        if !hops.iter().any(delays) {
            return Self::default();
        }
        let mut unvisited = ahash::AHashMap::from_iter(hops.iter().map(|hop| (hop.exchange, hop)));
        let (mut next, mut prompt_queues) = (vec![hops[0].exchange], Vec::new());
        while let Some(exchange) = next.pop() {
            let Some(hop) = unvisited.remove(&exchange) else { continue };
            next.extend(hop.alternate);
            if !delays(hop) {
                next.extend(&hop.exchanges);
                prompt_queues.extend(&hop.queues);
            }
        }
        prompt_queues.sort_unstable();
        Self { milliseconds, prompt_queues }
    }

    pub(in crate::engine) fn is_any(&self) -> bool {
        self.milliseconds > 0
    }

    pub(super) fn of(&self, queue: QueueId) -> Time {
        if self.prompt_queues.binary_search(&queue).is_ok() { 0 } else { Time::from(self.milliseconds) * 1_000_000 }
    }

    /// Negates the `x-delay` header once the delay has been applied, as the plugin does, so that the message is not
    /// delayed again as a dead letter.
    pub(in crate::engine) fn mark_as_applied(&self, headers: &mut Headers) {
        if self.is_any() {
            let applied = Value::Int(-i64::from(self.milliseconds));
            let value_of =
                |name: &str, value: &Value<'static>| if name == "x-delay" { &applied } else { value }.clone();
            *headers = headers.iter().map(|(name, value)| (name.clone(), value_of(name, value))).collect();
        }
    }
}
