//! A message on its way in, at rest, and on its way out.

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
