//! Putting messages into envelopes, and deciding when each envelope's contents are dropped.
//!
//! With the system allocator, freeing memory that another thread allocated costs more than all the rest of publishing
//! and receiving a message. So *plain memory*, whose destructor does nothing but free it, is dropped late. Envelopes
//! are reused through a pool. The plain memory stays in its envelope after the last copy has gone, and is freed by the
//! publisher that next takes that envelope from the pool.
//!
//! Headers are always plain memory. A payload is plain memory only if its type is known to be. Any other payload is
//! dropped with its last copy.

use super::{Envelope, Fresh, Message};
use crate::ablation::Speedup;
use crate::snapshot::ExchangeEntry;
use crate::sync::{HeapHint, LateDrop};
use std::any::Any;

/// A message that owns more heap memory than this is dropped with its last copy. Writing such a message costs far more
/// than freeing it on any thread, so a late drop would hold on to memory for little gain.
const MOST_LATE_BYTES: usize = 4096;

/// Tells how much heap memory a payload owns, for a type that owns nothing else.
pub(in crate::engine) type HeapBytes<T> = fn(&T) -> usize;

pub(in crate::engine) struct Sealer<T> {
    /// `None` unless the payload's type is known to be plain memory.
    payload_bytes: Option<HeapBytes<T>>,
    /// Drops the whole envelope late.
    with_payload: LateDrop<Envelope<T>>,
    /// Drops the payload with the last copy, and only the label late.
    headers_only: LateDrop<Envelope<T>>,
}

impl<T: Send + Sync + 'static> Sealer<T> {
    /// `declared` is the function that the program passed to `Builder::plain_payloads`, if it has called that method.
    pub(in crate::engine) fn new(declared: Option<HeapBytes<T>>) -> Self {
        let known: [&dyn Any; 4] = [
            &(String::capacity as HeapBytes<String>),
            &(Vec::capacity as HeapBytes<Vec<u8>>),
            &((|text| text.len()) as HeapBytes<Box<str>>),
            &((|bytes| bytes.len()) as HeapBytes<Box<[u8]>>),
        ];
        let payload_bytes = declared.or_else(|| known.iter().find_map(|known| known.downcast_ref().copied()));
        Self { payload_bytes, with_payload: LateDrop::WHOLE, headers_only: LateDrop::IN_STEPS }
    }
}

impl<T> Sealer<T> {
    /// Moves a message that has been checked into an envelope.
    #[inline(always)]
    pub(in crate::engine) fn seal(
        &self,
        message: Message<T>,
        exchange: &ExchangeEntry,
        has_more_keys: bool,
    ) -> Fresh<T> {
        let header_bytes = message.headers.heap_bytes();
        let mut envelope = Envelope::new(message, exchange, has_more_keys);
        let (late_drop, bytes) = match self.payload_bytes {
            _ if !std::mem::needs_drop::<T>() => (&self.with_payload, header_bytes),
            Some(payload_bytes) => (&self.with_payload, payload_bytes(envelope.payload()).saturating_add(header_bytes)),
            None => (&self.headers_only, header_bytes),
        };
        let all_bytes = bytes.saturating_add(envelope.text_bytes());
        if bytes > 0 && all_bytes <= MOST_LATE_BYTES && Speedup::LateDrop.is_on() {
            envelope.drop_late(late_drop, all_bytes as u32);
        }
        let hint = HeapHint::of(envelope.payload());
        envelope.set_heap_hint(hint);
        envelope
    }
}
