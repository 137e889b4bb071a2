//! Flow control for the whole engine.
//!
//! A message that is routed to several queues makes one *copy* in each. [`budget`] enforces the engine's limit on
//! queued copies. It also lends *credit*: permission to accept a number of messages without checking their queues for
//! room. [`reach`] works out the most that one such message can do to the queues, which decides how much credit is
//! safe.

mod budget;
mod reach;

pub(super) use budget::{Budget, Credit};
pub(super) use reach::{ExchangeSet, Reach, SlackCounts};
