//! Flow control for the whole engine.
//!
//! [`budget`] enforces the engine's limit on queued copies, and lends the credit under which messages are accepted before
//! they are routed. [`reach`] works out the most that such a message can do to the queues, which decides how much credit
//! is safe.

mod budget;
mod reach;

pub(super) use budget::{Budget, Credit};
pub(super) use reach::{ExchangeSet, Reach, SlackCounts};
