//! A message on its way in, at rest, and on its way out.

use super::spares::Spare;
use crate::cpu::{each_line, prefetch, prefetch_for_write};
use crate::snapshot::{ExchangeEntry, QueueEntry};
use crate::sync::{Shared, Unique};
use crate::{ExchangeId, ExchangeRef, Headers, Query, QueueId};
use arrayvec::ArrayString;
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

/// Makes an envelope with its reference count two cache lines, not counting the payload.
const INLINE_TEXT: usize = 68;

/// The routing key, then the exchange's name.
enum Text {
    Inline(ArrayString<INLINE_TEXT>),
    Boxed(Box<str>),
}

/// An accepted message. All its copies share this one.
#[repr(C)]
pub struct Envelope<T> {
    headers: Headers,
    pub(super) exchange_id: ExchangeId,
    key_len: u16,
    pub(super) mandatory: bool,
    has_more_keys: bool,
    text: Text,
    /// Absent only while the envelope is a spare.
    payload: Option<T>,
}

/// An envelope that is being filled or routed, or is a spare.
pub(super) type Blank<T> = Unique<Envelope<T>>;
/// One queue's copy.
pub(super) type Sealed<T> = Shared<Envelope<T>>;

impl<T> Spare for Blank<T> {
    const BYTES: usize = size_of::<Envelope<T>>();
    const BUNDLE_BYTES: usize = 32 << 10;

    fn allocate() -> Self {
        Unique::new(Envelope {
            headers: Headers::new(),
            exchange_id: ExchangeId { index: 0, generation: 0 },
            key_len: 0,
            mandatory: false,
            has_more_keys: false,
            text: Text::Inline(ArrayString::new()),
            payload: None,
        })
    }

    #[inline(always)]
    fn prefetch(&self) {
        each_line(self.address(), Self::BYTES, prefetch_for_write);
    }
}

impl<T> Envelope<T> {
    /// The exchange that it was published to.
    #[inline]
    pub fn exchange(&self) -> &str {
        &self.text()[self.key_len.into()..]
    }

    /// The key that it was published with.
    #[inline]
    pub fn routing_key(&self) -> &str {
        &self.text()[..self.key_len.into()]
    }

    /// Its headers, without `BCC`.
    #[inline]
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// Its payload.
    #[inline]
    pub fn payload(&self) -> &T {
        self.payload.as_ref().expect("a delivered envelope has its payload")
    }

    #[inline(always)]
    fn text(&self) -> &str {
        match &self.text {
            Text::Inline(text) => text,
            Text::Boxed(text) => text,
        }
    }

    #[inline(always)]
    pub(super) fn query(&self) -> Query<'_> {
        Query::new(self.exchange_id, &self.text().as_bytes()[..self.key_len.into()], &self.headers)
    }

    /// Writes a message that has been checked straight into the memory that it will be read from.
    #[inline(always)]
    pub(super) fn fill(&mut self, message: Message<T>, exchange: &ExchangeEntry, has_more_keys: bool) {
        let (key, name) = (message.routing_key, &*exchange.declared.name);
        self.payload = Some(message.payload);
        self.headers = message.headers;
        self.exchange_id = exchange.id;
        (self.key_len, self.mandatory, self.has_more_keys) = (key.len() as u16, message.mandatory, has_more_keys);
        match &mut self.text {
            Text::Inline(text) if key.len() + name.len() <= INLINE_TEXT => {
                text.clear();
                text.push_str(key);
                text.push_str(name);
            }
            text => *text = Text::Boxed([key, name].concat().into()),
        }
    }

    /// Drops whatever has a destructor. Writing the rest would only make this core take the cache lines.
    #[inline(always)]
    pub(super) fn empty(&mut self) {
        if matches!(self.text, Text::Boxed(_)) {
            self.text = Text::Inline(ArrayString::new());
        }
        if self.headers.is_shared() {
            self.headers = Headers::new();
        }
        if std::mem::needs_drop::<T>() {
            self.payload = None;
        }
    }

    fn take_payload(&mut self) -> T {
        self.payload.take().expect("a delivered envelope has its payload")
    }

    /// Removes `BCC` from a message that has been routed.
    #[inline(always)]
    pub(super) fn without_blind_copies(mut message: Blank<T>) -> Blank<T> {
        if message.has_more_keys && message.headers.get("BCC").is_some() {
            message.headers = message.headers.iter().filter(|(name, _)| name != "BCC").cloned().collect();
        }
        message
    }

    #[inline(always)]
    pub(super) fn prefetch_to_route(message: &Blank<T>) {
        each_line(message.address(), size_of::<Envelope<()>>(), prefetch);
    }

    #[inline(always)]
    pub(super) fn prefetch_to_sort(message: &Blank<T>) {
        prefetch(message.address());
    }

    #[inline(always)]
    pub(super) fn prefetch_to_receive(sealed: &Sealed<T>) {
        each_line(sealed.address(), size_of::<Self>(), prefetch);
    }
}

impl<T: fmt::Debug> fmt::Debug for Envelope<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope")
            .field("exchange", &self.exchange())
            .field("routing_key", &self.routing_key())
            .field("headers", &self.headers)
            .field("payload", self.payload())
            .finish()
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
