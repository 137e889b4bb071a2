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
//! - [`ring_sender`]: the messages go through a *ring*, which is a bounded channel, to one of the engine's worker
//!   threads. The worker routes and delivers them.
//!
//! The last two paths check no queue for room. They need [credit](super::credit) instead, which is the engine's
//! permission to accept a number of messages unchecked. [`coverage`] borrows that credit. Two kinds of message cannot
//! be accepted on credit, and so always take the direct path:
//!
//! - A message that is not *plain*: it is mandatory, or has a priority, a TTL, a delay, or a `CC` or `BCC` header.
//! - A message for a *small* queue, which is a queue with a low capacity or a limit in bytes. Such a queue has no
//!   *slack*, meaning that it tolerates no unchecked messages.
//!
//! Every path routes by a *view*, which is one immutable version of the topology.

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
