//! The envelope: how an accepted message is stored.
//!
//! An envelope has a *body*, which is the payload, and a *label*, which is everything else: the routing key, the
//! exchange's name, the headers and so on. Each queue's copy of the message is a counted reference to the same
//! envelope.
//!
//! Most of what a message costs is the cache lines that move from core to core. So the publisher builds the envelope in
//! its final place, and consumers read it there. The label's *text* is the routing key followed by the exchange's name.
//! The label has four forms, and the usual ones keep the text inline, so a short label with no headers leaves the
//! envelope's last cache line untouched.

use super::{Message, Properties};
use crate::cpu::{each_line, out_of_line, prefetch, prefetch_for_write};
use crate::snapshot::ExchangeEntry;
use crate::sync::{DropInSteps, Shared, Unique};
use crate::{Death, DeathReason, ExchangeId, Headers, Query, dead_letter::DeadLetter, dead_letter::Dying};
use arrayvec::ArrayString;
use std::{fmt, mem::offset_of, ptr, time::Duration};

/// How many bytes of text fit inline in a label with no headers. This size makes an envelope with a payload of 64 bytes
/// fill three cache lines.
const PLAIN_TEXT: usize = 88;
/// How many bytes of text fit inline in a label with headers. The headers take the rest of the space.
const HEADED_TEXT: usize = 60;
/// How many bytes of text fit in a separate block of five cache lines. That holds the longest key that AMQP allows and
/// a name of usual length.
const SPILLED_TEXT: usize = 292;

/// An accepted message: its payload, routing key and headers. All the copies of the message share one envelope.
#[repr(C)]
pub struct Envelope<T> {
    body: Body<T>,
    label: Label,
}

/// An envelope that is in no queue yet, and so has one owner.
pub(in crate::engine) type Fresh<T> = Unique<Envelope<T>>;
/// One queue's copy of a message: a counted reference to the envelope.
pub(in crate::engine) type Sealed<T> = Shared<Envelope<T>>;

enum Body<T> {
    Own(T),
    /// This envelope is a dead letter, and uses the payload of the original envelope, which had other copies.
    Borrowed(Sealed<T>),
    /// The last copy has gone, and only the label waits to be dropped.
    Dropped,
}

impl<T> DropInSteps for Envelope<T> {
    fn drop_observable_part(&mut self) {
        self.body = Body::Dropped;
    }
}

/// In each form, the text is the routing key followed by the exchange's name.
#[repr(u8)]
enum Label {
    /// Short text and no headers.
    Plain { key_len: u8, text: ArrayString<PLAIN_TEXT> },
    /// Short text with headers.
    Headed { key_len: u8, headers: Headers, text: ArrayString<HEADED_TEXT> },
    /// Longer text, in a separate block. The block comes from the same pool as envelopes, since the allocator is slow
    /// to take back memory that another thread frees.
    Spilled { key_len: u16, headers: Headers, text: Unique<ArrayString<SPILLED_TEXT>> },
    /// Everything else: very long text, `CC` or `BCC`, properties, or a record of where the message has been
    /// dead-lettered.
    Long(LongLabel),
}

struct LongLabel {
    key_len: usize,
    text: Box<str>,
    headers: Headers,
    /// All the headers, if they include `BCC`. Consumers never see that header, but dead letters are routed by it.
    with_bcc: Option<Box<Headers>>,
    deaths: Box<[Death]>,
    properties: Option<Box<Properties>>,
}

/// The new label for a copy that is dead-lettered or replayed.
pub(in crate::engine) struct DeadLabel(Label);

impl DeadLabel {
    /// The label of a dead letter. The message keeps its priority, but loses its TTL and its delay.
    pub(in crate::engine) fn new<T>(letter: DeadLetter, dying: &Envelope<T>, cause: Option<Box<str>>) -> Self {
        let key = str::from_utf8(letter.key).expect("both the message's key and the queue's are text");
        let is_rejected = letter.deaths[0].reason == DeathReason::Rejected;
        let rejection_cause = if is_rejected { cause } else { dying.rejection_cause().map(Box::from) };
        let properties = Properties { priority: dying.priority(), rejection_cause, ..Properties::default() };
        Self(Label::long(key, letter.exchange, letter.headers, letter.deaths, properties.boxed_if_any()))
    }

    /// The label of a dead letter that is replayed. It gets back the exchange and the key that it had in the queue that
    /// dead-lettered it.
    pub(in crate::engine) fn for_replay<T>(letter: &Envelope<T>, death: &Death) -> Self {
        let key = String::from_utf8_lossy(death.routing_keys.first().map_or(&[], |key| key));
        let (headers, properties) = (letter.all_headers().clone(), letter.properties().cloned().map(Box::new));
        Self(Label::long(&key, &death.exchange, headers, letter.deaths().to_vec(), properties))
    }
}

impl Label {
    #[inline(never)]
    fn spilled(key: &str, exchange: &str, headers: Headers) -> Self {
        let mut text = Unique::new(ArrayString::new);
        push_both(&mut text, key, exchange);
        Self::Spilled { key_len: key.len() as u16, headers, text }
    }

    #[inline(never)]
    fn long(
        key: &str,
        exchange: &str,
        headers: Headers,
        deaths: Vec<Death>,
        properties: Option<Box<Properties>>,
    ) -> Self {
        let with_bcc = headers.get("BCC").is_some().then(|| Box::new(headers.clone()));
        let headers = match with_bcc {
            Some(_) => headers.iter().filter(|(name, _)| name != "BCC").cloned().collect(),
            None => headers,
        };
        let text = [key, exchange].concat().into();
        Self::Long(LongLabel { key_len: key.len(), text, headers, with_bcc, deaths: deaths.into(), properties })
    }

    /// The label's text, and the length of the routing key at its start.
    #[inline(always)]
    fn text(&self) -> (&str, usize) {
        match self {
            Self::Plain { key_len, text } => (text, usize::from(*key_len)),
            Self::Headed { key_len, text, .. } => (text, usize::from(*key_len)),
            Self::Spilled { key_len, text, .. } => (text, usize::from(*key_len)),
            Self::Long(long) => (&long.text, long.key_len),
        }
    }
}

#[inline(always)]
fn push_both<const CAPACITY: usize>(text: &mut ArrayString<CAPACITY>, key: &str, name: &str) {
    text.push_str(key);
    text.push_str(name);
}

impl<T> Envelope<T> {
    /// Moves a message that has been checked into an envelope.
    #[inline(always)]
    pub(super) fn new(message: Message<T>, exchange: &ExchangeEntry, has_more_keys: bool) -> Fresh<T> {
        let Message { routing_key, headers, payload, properties, .. } = message;
        let (key, name) = (&*routing_key, &*exchange.declared.name);
        let (key_len, text_len) = (key.len() as u8, key.len() + name.len());
        let label = || Label::Plain { key_len, text: ArrayString::new() };
        let mut envelope = Unique::new(|| Self { body: Body::Own(payload), label: label() });
        if let Some(properties) = properties {
            envelope.label = Label::long(key, name, headers, Vec::new(), Some(properties));
        } else if has_more_keys || text_len > SPILLED_TEXT {
            envelope.label = Label::long(key, name, headers, Vec::new(), None);
        } else if !headers.is_empty() && text_len <= HEADED_TEXT {
            envelope.label = Label::Headed { key_len, headers, text: ArrayString::new() };
        } else if !headers.is_empty() || text_len > PLAIN_TEXT {
            envelope.label = Label::spilled(key, name, headers);
        }
        match &mut envelope.label {
            Label::Plain { text, .. } => push_both(text, key, name),
            Label::Headed { text, .. } => push_both(text, key, name),
            Label::Spilled { .. } | Label::Long(_) => {}
        }
        envelope
    }

    /// The exchange that the message was published to, or last dead-lettered to.
    #[inline]
    pub fn exchange(&self) -> &str {
        let (text, key_len) = self.label.text();
        &text[key_len..]
    }

    /// The key that the message was published with, unless a queue has given it a dead-letter key since.
    #[inline]
    pub fn routing_key(&self) -> &str {
        let (text, key_len) = self.label.text();
        &text[..key_len]
    }

    /// The message's headers, without `BCC`.
    #[inline]
    pub fn headers(&self) -> &Headers {
        match &self.label {
            Label::Plain { .. } => Headers::none(),
            Label::Headed { headers, .. } | Label::Spilled { headers, .. } => headers,
            Label::Long(long) => &long.headers,
        }
    }

    /// Where and why the message has been dead-lettered, newest first, as in RabbitMQ's `x-death` header.
    pub fn deaths(&self) -> &[Death] {
        // If this read were inlined, the compiler would replace the branch with a conditional move. The field would
        // then be loaded for every form of label, from the end of the envelope, which is not prefetched.
        if let Label::Long(long) = &self.label { out_of_line(|| &long.deaths[..]) } else { &[] }
    }

    /// The [priority](Message::priority) that the message was published with.
    pub fn priority(&self) -> Option<u8> {
        self.properties()?.priority
    }

    /// The [TTL](Message::ttl) that the message was published with, unless it has been dead-lettered since.
    pub fn ttl(&self) -> Option<Duration> {
        self.properties()?.ttl
    }

    /// The cause that a consumer gave when the message was last [rejected](crate::Held::reject_with).
    pub fn rejection_cause(&self) -> Option<&str> {
        self.properties()?.rejection_cause.as_deref()
    }

    #[inline]
    pub(in crate::engine) fn properties(&self) -> Option<&Properties> {
        // Out of line for the same reason as in `deaths`.
        if let Label::Long(long) = &self.label { out_of_line(|| long.properties.as_deref()) } else { None }
    }

    /// The message's payload.
    #[inline]
    pub fn payload(&self) -> &T {
        match &self.body {
            Body::Own(payload) => payload,
            _ => self.borrowed_payload(),
        }
    }

    #[cold]
    fn borrowed_payload(&self) -> &T {
        let Body::Borrowed(original) = &self.body else { unreachable!("an envelope with a copy has a payload") };
        original.payload()
    }

    /// Moves the payload out, unless another copy or a dead letter still shares it.
    #[inline]
    pub(in crate::engine) fn try_into_payload(copy: Sealed<T>) -> Result<T, Sealed<T>> {
        let envelope = copy.try_unique()?;
        if matches!(&envelope.body, Body::Borrowed(original) if !original.is_sole()) {
            return Err(envelope.share());
        }
        match envelope.into_inner().body {
            Body::Own(payload) => Ok(payload),
            Body::Borrowed(original) => Self::try_into_payload(original),
            Body::Dropped => unreachable!("an envelope with a copy has a payload"),
        }
    }

    /// The payload: moved if this is the last copy, and cloned otherwise.
    #[inline]
    pub(in crate::engine) fn into_payload(copy: Sealed<T>) -> T
    where
        T: Clone,
    {
        Self::try_into_payload(copy).unwrap_or_else(|copy| copy.payload().clone())
    }

    /// Turns a mandatory message that no queue took back into the message that was published.
    pub(in crate::engine) fn into_message(envelope: Fresh<T>) -> Message<'static, T> {
        let label = Message::new(envelope.exchange(), envelope.routing_key(), ()).into_owned();
        let (exchange, routing_key) = (label.exchange, label.routing_key);
        let mut properties = envelope.properties().cloned().unwrap_or_default();
        let headers = properties.published_headers.take().unwrap_or_else(|| envelope.all_headers().clone());
        let properties = properties.boxed_if_any();
        let Body::Own(payload) = envelope.into_inner().body else { unreachable!("it has never been in a queue") };
        Message { exchange, routing_key, headers, mandatory: true, payload, properties }
    }

    /// How much heap memory the routing key and the exchange's name take, besides the envelope.
    #[inline(always)]
    pub(super) fn text_bytes(&self) -> usize {
        match &self.label {
            Label::Plain { .. } | Label::Headed { .. } => 0,
            Label::Spilled { .. } => SPILLED_TEXT,
            Label::Long(long) => long.text.len() + long.with_bcc.as_ref().map_or(0, |headers| headers.heap_bytes()),
        }
    }

    /// The headers, including `BCC`.
    fn all_headers(&self) -> &Headers {
        match &self.label {
            Label::Long(long) => long.with_bcc.as_deref().unwrap_or(&long.headers),
            _ => self.headers(),
        }
    }

    pub(in crate::engine) fn as_dying(&self) -> Dying<'_> {
        let (exchange, key) = (self.exchange(), self.routing_key().as_bytes());
        Dying { exchange, key, headers: self.all_headers(), deaths: self.deaths() }
    }

    /// Gives a copy a new label. If the message has other copies, they stay as they are, and a new envelope shares
    /// their payload.
    pub(in crate::engine) fn relabel(copy: Sealed<T>, DeadLabel(label): DeadLabel) -> Fresh<T> {
        match copy.try_unique() {
            Ok(mut envelope) => {
                envelope.label = label;
                envelope.drop_with_last_copy();
                envelope
            }
            Err(copy) => {
                // Always borrow from the original envelope, so that a message that is dead-lettered again and again
                // builds no chain of envelopes.
                let original = if let Body::Borrowed(original) = &copy.body { original.clone() } else { copy };
                Unique::new(|| Self { body: Body::Borrowed(original), label })
            }
        }
    }

    #[inline(always)]
    pub(in crate::engine) fn query(&self, exchange: ExchangeId) -> Query<'_> {
        let (text, key_len) = self.label.text();
        Query::new(exchange, &text.as_bytes()[..key_len], self.headers())
    }

    /// Prefetches the part of the label that routing reads. It only computes addresses, so it cannot stall on a cache
    /// miss.
    #[inline(always)]
    pub(in crate::engine) fn prefetch_to_route(&self) {
        let start = ptr::from_ref(&self.label).cast::<u8>();
        prefetch(start);
        prefetch(start.wrapping_add(64));
    }

    /// Prefetches what a consumer reads of the copy at `address`: the reference count, the payload and the label's tag.
    #[inline(always)]
    pub(in crate::engine) fn prefetch_to_receive(address: *const u8) {
        // The first line has the count of copies, which is about to be written.
        prefetch_for_write(address);
        each_line(
            address.wrapping_add(64),
            (Sealed::<T>::VALUE_OFFSET + offset_of!(Self, label) + 1).saturating_sub(64),
            prefetch,
        );
    }
}

impl<T: fmt::Debug> fmt::Debug for Envelope<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope")
            .field("exchange", &self.exchange())
            .field("routing_key", &self.routing_key())
            .field("headers", self.headers())
            .field("deaths", &self.deaths())
            .field("payload", self.payload())
            .finish()
    }
}
