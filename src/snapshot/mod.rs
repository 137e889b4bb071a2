//! A [`Snapshot`] is one immutable version of a whole topology. This module holds its data, and routes messages on it.
//!
//! [`state`] has the data. [`single`] routes one message and [`batch`] routes many. Both ask the exchange's matcher or
//! the [`cache`] first, and fall back on a [`walk`] through the graph of exchanges. [`scratch`] and [`routes`] hold the
//! results.
//!
//! A matcher returns *hits*. A hit is a queue, an exchange, or a list of them that share one binding key. A message's
//! *answer* is the set of queues that its hits lead to in the end.

mod admit;
mod batch;
mod cache;
mod dead_letter;
mod entry;
mod hints;
mod repeats;
mod routes;
mod scratch;
mod single;
mod state;
mod subscriber;
#[cfg(test)]
mod tests;
mod trace;
mod walk;

pub(crate) use admit::check_message;
pub use admit::routing_keys;
pub use batch::Query;
pub use dead_letter::{DeadLetter, DeadLetterError, Death, DeathReason, Dying};
pub(crate) use entry::ExchangeEntry;
pub use routes::Routes;
pub use scratch::Scratch;
pub(crate) use state::QueueEntry;
pub use state::Snapshot;
pub use subscriber::BindingId;
pub(crate) use subscriber::SubscriberBindings;
pub use trace::Hop;
pub(crate) use walk::delay_in_milliseconds;
pub use walk::is_delayed;
