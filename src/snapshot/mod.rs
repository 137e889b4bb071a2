//! A whole topology, frozen, and routing on it.
//!
//! [`state`] has the data. A message is routed by [`single`] or [`batch`], which ask the exchange's matcher or the
//! [`cache`], and fall back on a [`walk`] through the graph of exchanges. [`scratch`] and [`routes`] hold the answers.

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
