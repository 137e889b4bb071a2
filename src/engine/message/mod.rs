//! The forms that a message takes.
//!
//! A program publishes a [`Message`]. When the engine accepts the message, the [`Sealer`] moves it into an
//! [`Envelope`], which all its queues share by reference counting. A consumer gets a [`Delivery`], which is one of
//! those references. A mandatory message that no queue took comes back as [`Returned`].

mod envelope;
mod incoming;
mod outgoing;
mod sealer;

pub use envelope::Envelope;
pub(super) use envelope::{DeadLabel, Fresh, Sealed};
pub(super) use incoming::Properties;
pub use incoming::{Address, Message};
pub(super) use outgoing::QueueName;
pub use outgoing::{Delivery, Returned};
pub(super) use sealer::{HeapBytes, Sealer};
