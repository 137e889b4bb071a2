//! A message at rest.
//!
//! What a message costs is mostly the cache lines that move from core to core. So an envelope is laid out for each
//! thread to touch few: a worker reads only the label and the key, a consumer often only the payload and the label,
//! and nobody touches the extras of a message that has none.

use super::message::Message;
use super::spares::Spare;
use crate::cpu::{each_line, prefetch, prefetch_for_write};
use crate::snapshot::ExchangeEntry;
use crate::sync::{Shared, Unique};
use crate::{ExchangeId, Headers, Query};
use arrayvec::ArrayString;
use std::{fmt, ptr};

/// Makes an envelope with a payload of 64 bytes three cache lines.
const INLINE_TEXT: usize = 64;
/// A spare envelope keeps a buffer for longer text up to this size.
const KEPT_TEXT: usize = 256;

/// The reference count, and all between the payload and the text.
const LABEL_BYTES: usize = 20;

const MANDATORY: u8 = 1;
const HAS_MORE_KEYS: u8 = 1 << 1;
const HAS_HEADERS: u8 = 1 << 2;
/// The extras hold more than a spare may keep.
const MUST_BE_EMPTIED: u8 = 1 << 3;
const HAS_LONG_TEXT: u8 = 1 << 4;

/// An accepted message. All its copies share this one.
#[repr(C)]
pub struct Envelope<T> {
    /// Absent only while the envelope is a spare.
    payload: Option<T>,
    exchange: ExchangeId,
    key_len: u16,
    flags: u8,
    /// The routing key, then the exchange's name.
    text: ArrayString<INLINE_TEXT>,
    /// The extras, which count only if a flag says so.
    #[expect(clippy::box_collection, reason = "one word, where a `String` would take three")]
    long_text: Option<Box<String>>,
    headers: Headers,
}

/// An envelope that is being filled or routed, or is a spare.
pub(super) type Blank<T> = Unique<Envelope<T>>;
/// One queue's copy.
pub(super) type Sealed<T> = Shared<Envelope<T>>;

/// How far into an envelope a message reaches. Neighbours are much alike, so it tells what to prefetch of the next.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    text: usize,
    has_headers: bool,
}

impl Extent {
    #[inline(always)]
    pub(super) fn of<T>(message: &Message<T>, exchange: &ExchangeEntry) -> Self {
        Self {
            text: message.routing_key.len() + exchange.declared.name.len(),
            has_headers: !message.headers.is_empty(),
        }
    }
}

impl<T> Spare for Blank<T> {
    type Hint = Extent;
    const BYTES: usize = size_of::<Envelope<T>>();

    fn allocate() -> Self {
        Unique::new(Envelope {
            payload: None,
            exchange: ExchangeId { index: 0, generation: 0 },
            key_len: 0,
            flags: 0,
            text: ArrayString::new(),
            long_text: None,
            headers: Headers::new(),
        })
    }

    #[inline(always)]
    fn prefetch(&self, extent: Extent) {
        each_line(self.address(), size_of::<T>().max(1), prefetch_for_write);
        self.prefetch_routed_part(extent, prefetch_for_write);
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
        if self.is(HAS_HEADERS) { &self.headers } else { Headers::none() }
    }

    /// Its payload.
    #[inline]
    pub fn payload(&self) -> &T {
        self.payload.as_ref().expect("a delivered envelope has its payload")
    }

    pub(super) fn take_payload(&mut self) -> T {
        self.payload.take().expect("a delivered envelope has its payload")
    }

    #[inline(always)]
    fn is(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    #[inline(always)]
    pub(super) fn is_mandatory(&self) -> bool {
        self.is(MANDATORY)
    }

    #[inline(always)]
    pub(super) fn exchange_id(&self) -> ExchangeId {
        self.exchange
    }

    #[inline(always)]
    fn text(&self) -> &str {
        if self.is(HAS_LONG_TEXT) { self.long_text.as_deref().map_or("", String::as_str) } else { &self.text }
    }

    #[inline(always)]
    pub(super) fn query(&self) -> Query<'_> {
        Query::new(self.exchange, &self.text().as_bytes()[..self.key_len.into()], self.headers())
    }

    /// Writes a message that has been checked straight into the memory that it will be read from.
    #[inline(always)]
    pub(super) fn fill(&mut self, message: Message<T>, exchange: &ExchangeEntry, has_more_keys: bool) {
        let (key, name) = (message.routing_key, &*exchange.declared.name);
        self.payload = Some(message.payload);
        (self.exchange, self.key_len) = (exchange.id, key.len() as u16);
        self.flags = u8::from(message.mandatory) * MANDATORY + u8::from(has_more_keys) * HAS_MORE_KEYS;
        if !message.headers.is_empty() {
            self.set_headers(message.headers);
        }
        self.text.clear();
        if key.len() + name.len() <= INLINE_TEXT {
            self.text.push_str(key);
            self.text.push_str(name);
        } else {
            self.set_long_text(key, name);
        }
    }

    fn set_long_text(&mut self, key: &str, name: &str) {
        let text = self.long_text.get_or_insert_default();
        text.clear();
        text.reserve_exact((key.len() + name.len()).next_multiple_of(INLINE_TEXT));
        text.extend([key, name]);
        self.flags |= HAS_LONG_TEXT | (u8::from(text.capacity() > KEPT_TEXT) * MUST_BE_EMPTIED);
    }

    #[inline(always)]
    fn set_headers(&mut self, headers: Headers) {
        self.flags |= HAS_HEADERS | (u8::from(headers.is_shared()) * MUST_BE_EMPTIED);
        self.headers = headers;
    }

    /// Drops whatever has a destructor. Writing the rest would only make this core take the cache lines.
    #[inline(always)]
    pub(super) fn empty(&mut self) {
        if self.is(MUST_BE_EMPTIED) {
            (self.long_text, self.headers) = Default::default();
        }
        if std::mem::needs_drop::<T>() {
            self.payload = None;
        }
    }

    /// Removes `BCC` from a message that has been routed.
    #[inline(always)]
    pub(super) fn without_blind_copies(mut message: Blank<T>) -> Blank<T> {
        if message.is(HAS_MORE_KEYS) && message.headers.get("BCC").is_some() {
            let visible = message.headers.iter().filter(|(name, _)| name != "BCC").cloned().collect();
            message.set_headers(visible);
        }
        message
    }

    #[inline(always)]
    pub(super) fn extent(&self) -> Extent {
        Extent { text: self.key_len.into(), has_headers: self.is(HAS_HEADERS) }
    }

    /// Takes only addresses, and reads nothing.
    #[inline(always)]
    pub(super) fn prefetch_routed_part(&self, extent: Extent, prefetch: impl Fn(*const u8)) {
        let text = ptr::from_ref(&self.text).cast::<u8>();
        prefetch(ptr::from_ref(&self.exchange).cast());
        prefetch(text.wrapping_add(size_of::<u32>() + extent.text.min(INLINE_TEXT)));
        if extent.has_headers {
            prefetch(ptr::from_ref(&self.headers).cast());
        }
    }

    #[inline(always)]
    pub(super) fn prefetch_label(&self) {
        prefetch(&self.exchange);
    }

    #[inline(always)]
    pub(super) fn prefetch_to_receive(sealed: &Sealed<T>) {
        each_line(sealed.address(), size_of::<Option<T>>() + LABEL_BYTES, prefetch);
    }
}

impl<T: fmt::Debug> fmt::Debug for Envelope<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope")
            .field("exchange", &self.exchange())
            .field("routing_key", &self.routing_key())
            .field("headers", self.headers())
            .field("payload", self.payload())
            .finish()
    }
}
