//! Rings, workers, queues and consumers around a topology. `docs/reference/design.md` follows a message through them.
//!
//! Imports run one way: a module uses only those in earlier groups, or earlier in its own.

// The parts.
mod contention;
mod counters;
mod dead_letter_graph;
mod error;
mod message;
mod pace;
mod reach;
mod stats;
mod workspace;

// The state that all handles share.
mod budget;
mod queue;
mod view;

mod ring;
mod watchers;
mod writer;

mod core;
mod edit;
mod end;

// A message's way.
mod deliver;

mod consume;
mod publish;
mod worker;

// The front.
mod handle;

mod builder;
mod manage;
#[cfg(all(test, leveret_loom))]
mod models;

pub use builder::Builder;
pub use consume::{Batch, Consumer, Group, Held, IntoIter, Membership, SharedConsumer};
pub use deliver::{Flushed, Outcome};
pub use error::{ConsumeError, EngineError, PublishError, RecvError, RecvTimeoutError, Refusal};
pub use handle::Engine;
pub use message::{Address, Delivery, Envelope, Message, Returned};
#[doc(hidden)]
pub use pace::Path;
pub use publish::{PublishSink, Publisher};
pub use stats::{EngineStats, ExchangeStats, Metrics, QueueStats};
