//! A message on its way in, and on its way out.

use super::envelope::{Blank, Envelope, Sealed};
use crate::snapshot::QueueEntry;
use crate::{ExchangeRef, Headers, QueueId};
use std::{fmt, ops::Deref, sync::Arc};

/// A message to publish. The exchange's name and the key are borrowed, and copied in when it is accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message<'a, T> {
    /// Where it is published.
    pub exchange: ExchangeRef<'a>,
    /// What direct and topic exchanges match.
    pub routing_key: &'a str,
    /// What headers exchanges match, and the `CC` and `BCC` lists of further keys.
    pub headers: Headers,
    /// Whether it comes back, through [`take_returned`](crate::Publisher::take_returned), if it reaches no queue.
    pub mandatory: bool,
    /// Yours. The engine never looks inside.
    pub payload: T,
}

impl<'a, T> Message<'a, T> {
    /// A message with no headers that is not mandatory.
    #[inline]
    pub fn new(exchange: impl Into<ExchangeRef<'a>>, routing_key: &'a str, payload: T) -> Self {
        Self { exchange: exchange.into(), routing_key, headers: Headers::new(), mandatory: false, payload }
    }

    /// Sets the headers.
    #[inline]
    pub fn headers(self, headers: impl Into<Headers>) -> Self {
        Self { headers: headers.into(), ..self }
    }

    /// Asks for the message back if it reaches no queue.
    pub fn mandatory(self) -> Self {
        Self { mandatory: true, ..self }
    }
}

/// One queue's copy of a message. It lends the [`Envelope`], and the payload is dropped with the last copy.
pub struct Delivery<T> {
    pub(super) sealed: Sealed<T>,
    pub(super) queue: Arc<QueueEntry>,
}

impl<T> Delivery<T> {
    /// The queue that it came from.
    pub fn queue(&self) -> &str {
        &self.queue.declared.name
    }

    /// That queue's id.
    pub fn queue_id(&self) -> QueueId {
        self.queue.id
    }

    /// The payload: moved if no other copy is left, and cloned otherwise.
    pub fn into_payload(self) -> T
    where
        T: Clone,
    {
        self.try_into_payload().unwrap_or_else(|delivery| delivery.payload().clone())
    }

    /// The payload, if no other copy is left. That is always so for a message that was routed to one queue.
    pub fn try_into_payload(self) -> Result<T, Self> {
        let Self { sealed, queue } = self;
        sealed.try_unique().map(|mut envelope| envelope.take_payload()).map_err(|sealed| Self { sealed, queue })
    }
}

impl<T> Deref for Delivery<T> {
    type Target = Envelope<T>;

    #[inline]
    fn deref(&self) -> &Envelope<T> {
        &self.sealed
    }
}

impl<T: fmt::Debug> fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("queue", &self.queue()).field("envelope", &**self).finish()
    }
}

/// A mandatory message that reached no queue.
pub struct Returned<T>(Blank<T>);

impl<T> Returned<T> {
    pub(super) fn of(message: Blank<T>) -> Self {
        Self(message)
    }

    /// The payload.
    pub fn into_payload(mut self) -> T {
        self.0.take_payload()
    }
}

impl<T: fmt::Debug> fmt::Debug for Returned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Returned").field(&**self).finish()
    }
}

impl<T> Deref for Returned<T> {
    type Target = Envelope<T>;

    fn deref(&self) -> &Envelope<T> {
        &self.0
    }
}
