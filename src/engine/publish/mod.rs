//! A message's way in.
//!
//! A publisher delivers a message by itself ([`direct`]), unless it is busy and has credit: then the message goes down
//! a ring to a worker ([`ring_sender`]). Either way one attempt never waits, and [`waiter`] repeats it until there is room.

mod admission;
mod bulk;
mod coverage;
mod direct;
mod offer;
mod one_off;
mod publisher;
mod ring_sender;
mod sink;
mod waiter;

pub(super) use offer::{SendResult, only_payload};
pub(super) use one_off::{send, send_async};
pub use publisher::Publisher;
pub use sink::PublishSink;
pub(super) use waiter::WhenFull;
