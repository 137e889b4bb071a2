//! Records the queues that have dead-lettered an example message so far.
//!
//! The tracer needs that history to ask for another message that takes the same steps, and to notice a loop.

use std::iter;
use std::rc::Rc;

use leveret::{DeathReason, ExchangeId, Header, Headers, QueueId};

use crate::routing::Publish;
use crate::routing::follow::Letter;
use crate::routing::search::{Entry, Graph};

/// One time that a queue dead-letters the message. It records the new key and the added headers, so that the search can
/// apply the same changes to other messages.
#[derive(Clone)]
pub(super) struct Step<'a> {
    pub queue: QueueId,
    pub reason: DeathReason,
    pub exchange: ExchangeId,
    /// The latest dead-letter routing key, from this queue or an earlier one. `None` if the message still has its own
    /// key.
    pub key: Option<&'a str>,
    /// The headers of the example message after this step.
    pub headers: Headers,
}

impl Step<'_> {
    pub fn entry<'e>(&'e self, graph: &'e Graph<'e>) -> Entry<'e> {
        Entry { graph, exchange: self.exchange, key: self.key, headers: self.death_headers() }
    }

    /// The headers that dead-lettering has added. They come after the message's own headers.
    pub fn death_headers(&self) -> &[Header<'static>] {
        let own = self.headers.iter().take_while(|(name, _)| !name.starts_with("x-first-death-")).count();
        &self.headers[own..]
    }
}

/// A message that `queue` is about to dead-letter, and the steps that brought it there.
pub(super) struct History<'a> {
    pub message: Rc<Publish>,
    pub letter: Rc<Letter>,
    pub steps: Vec<Step<'a>>,
    pub queue: QueueId,
    pub reason: DeathReason,
}

impl<'a> History<'a> {
    /// The dead-letter routing key that has replaced the message's own key, if any.
    pub fn key(&self) -> Option<&'a str> {
        self.steps.last().and_then(|step| step.key)
    }

    /// Whether this queue has dead-lettered the message before, with the same key.
    pub fn has_looped(&self) -> bool {
        let keys_before = iter::once(None).chain(self.steps.iter().map(|step| step.key));
        self.steps.iter().zip(keys_before).any(|(step, key)| (step.queue, key) == (self.queue, self.key()))
    }
}
