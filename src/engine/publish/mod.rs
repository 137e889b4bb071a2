//! Publishing: everything from a caller's `send` until the message is accepted or refused.
//!
//! The public calls are in [`publisher`], [`sink`] and [`one_off`]. Each call wraps its messages in an [`offer`], and
//! makes attempts to get the messages accepted. An attempt never waits. If it finds no room, [`waiter`] waits and
//! repeats it.
//!
//! For a `Publisher`, [`admission`] chooses one of three paths for each attempt:
//!
//! - [`direct`]: the calling thread routes one message, checks its queues for room, and delivers the message.
//! - [`bulk`]: the calling thread routes and delivers a batch at once.
//! - [`ring_sender`]: the messages go down a ring to a worker, which routes and delivers them.
//!
//! The last two paths check no queue for room. They need [credit](super::credit) instead, which [`coverage`] borrows.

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
