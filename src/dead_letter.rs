//! Where a message would go if a queue gave up on it.
//!
//! Describe the message as a [`Dying`], and pass it to [`Snapshot::dead_letter`](crate::Snapshot::dead_letter). The
//! answer is a [`DeadLetter`], or a [`DeadLetterError`] that says why there is none. An [`Engine`](crate::Engine) does
//! this by itself, so only a tool, or a program with queues of its own, needs these types.

pub use crate::snapshot::{DeadLetter, DeadLetterError, Dying};
