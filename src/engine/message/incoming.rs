//! A message as the program builds it, before the engine has accepted it.
//!
//! A [`Message`] borrows its exchange's name and its key, so building one allocates nothing. The settings that few
//! messages have are boxed in [`Properties`], which keeps the usual message small.

use crate::{ExchangeId, ExchangeRef, Headers};
use std::{borrow::Cow, time::Duration};

/// The exchange of a [`Message`]: an [`ExchangeRef`] that may own its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address<'a> {
    /// A name, which is looked up for each message.
    Name(Cow<'a, str>),
    /// An id, which was looked up beforehand.
    Id(ExchangeId),
}

impl Address<'_> {
    /// The same exchange, with its name borrowed.
    #[inline]
    pub fn as_ref(&self) -> ExchangeRef<'_> {
        match self {
            Self::Name(name) => ExchangeRef::Name(name),
            Self::Id(id) => ExchangeRef::Id(*id),
        }
    }
}

impl<'a> From<ExchangeRef<'a>> for Address<'a> {
    #[inline]
    fn from(exchange: ExchangeRef<'a>) -> Self {
        match exchange {
            ExchangeRef::Name(name) => Self::Name(name.into()),
            ExchangeRef::Id(id) => Self::Id(id),
        }
    }
}

/// The optional settings of a message, and the cause that a consumer gave for rejecting it. Most messages have none of
/// these.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::engine) struct Properties {
    pub(in crate::engine) priority: Option<u8>,
    pub(in crate::engine) ttl: Option<Duration>,
    pub(in crate::engine) delay: Duration,
    pub(in crate::engine) rejection_cause: Option<Box<str>>,
    /// The headers of a mandatory message before an exchange changed its `x-delay`, in case the message comes back.
    pub(in crate::engine) published_headers: Option<Headers>,
}

impl Properties {
    pub(super) fn boxed_if_any(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| Box::new(self))
    }
}

/// A message to publish. It borrows the exchange's name and the key, which the engine copies when it accepts the
/// message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message<'a, T> {
    /// The exchange that the message is published to.
    pub exchange: Address<'a>,
    /// The key that direct and topic exchanges match.
    pub routing_key: Cow<'a, str>,
    /// The headers that headers exchanges match. `CC` and `BCC` headers list further routing keys.
    pub headers: Headers,
    /// Whether the message comes back to its publisher if no queue takes it.
    pub mandatory: bool,
    /// The program's own data. Routing does not depend on it.
    pub payload: T,
    pub(in crate::engine) properties: Option<Box<Properties>>,
}

impl<'a, T> Message<'a, T> {
    /// Makes a message that has no headers and is not mandatory.
    #[inline]
    pub fn new(exchange: impl Into<ExchangeRef<'a>>, routing_key: &'a str, payload: T) -> Self {
        let (exchange, routing_key) = (exchange.into().into(), routing_key.into());
        Self { exchange, routing_key, headers: Headers::new(), mandatory: false, payload, properties: None }
    }

    /// Sets the headers. Borrowed ones, as a `&[Header]`, are copied.
    #[inline]
    pub fn headers(self, headers: impl Into<Headers>) -> Self {
        // Build a new value, because assigning to `self` makes the compiler copy the whole message. The processor would
        // then stall, since the copy reads memory that has only just been written.
        Self { headers: headers.into(), ..self }
    }

    /// Asks for the message back if no queue takes it: if it is unroutable, or all its queues are full and refuse it.
    pub fn mandatory(self) -> Self {
        Self { mandatory: true, ..self }
    }

    /// Sets the message's priority, where a higher number comes first. As in RabbitMQ, the effect depends on the queue:
    ///
    /// - A queue with a [`max_priority`](crate::QueueOptions::max_priority) delivers strictly by priority. A priority
    ///   above the maximum counts as the maximum, and a message with no priority counts as 0.
    /// - Any other classic queue ignores priorities, and delivers in order of arrival.
    /// - A quorum queue treats priorities from 5 up as high, and delivers two high messages for each normal one. Other
    ///   versions of RabbitMQ have other rules, which [`Priorities`](crate::policy::Priorities) describes.
    ///
    /// ```
    /// use leveret::{Engine, Message, QueueOptions};
    ///
    /// let engine = Engine::start()?;
    /// engine.declare_queue_with("mail", QueueOptions::default().max_priority(9))?;
    /// engine.send(Message::new("", "mail", "newsletter"))?;
    /// engine.send(Message::new("", "mail", "password reset").priority(9))?;
    /// assert_eq!(*engine.consume("mail")?.recv()?.payload(), "password reset");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn priority(mut self, priority: u8) -> Self {
        self.properties.get_or_insert_default().priority = Some(priority);
        self
    }

    /// Sets how long the message may wait in a queue, like RabbitMQ's `expiration`. If the queue has a TTL too, the
    /// shorter one counts.
    ///
    /// The message is never delivered after that time. As in RabbitMQ, it is dropped or dead-lettered only when it
    /// reaches the front of its queue, and as a dead letter it has no TTL of its own any more.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.properties.get_or_insert_default().ttl = Some(ttl);
        self
    }

    /// Makes the message join the back of its queues only after this delay. It is routed now, and takes up room in
    /// those queues at once. A TTL starts when the delay ends.
    ///
    /// ```
    /// use leveret::{Engine, ManualClock, Message};
    /// use std::time::Duration;
    ///
    /// let clock = ManualClock::new();
    /// let engine = Engine::builder().clock(clock.clone()).start()?;
    /// engine.declare_queue("reminders")?;
    /// engine.send(Message::new("", "reminders", "stand up").delay(Duration::from_secs(3600)))?;
    ///
    /// let mut consumer = engine.consume("reminders")?;
    /// assert!(consumer.try_recv().is_err());
    /// clock.advance(Duration::from_secs(3600));
    /// assert_eq!(*consumer.try_recv()?.payload(), "stand up");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn delay(mut self, delay: Duration) -> Self {
        self.properties.get_or_insert_default().delay = delay;
        self
    }

    /// The same message, with a copy of whatever it borrows.
    pub fn into_owned(self) -> Message<'static, T> {
        let Self { exchange, routing_key, headers, mandatory, payload, properties } = self;
        let exchange = match exchange {
            Address::Name(name) => Address::Name(name.into_owned().into()),
            Address::Id(id) => Address::Id(id),
        };
        Message { exchange, routing_key: routing_key.into_owned().into(), headers, mandatory, payload, properties }
    }
}
