//! The engine: publishers, workers, queues and consumers around a topology. `docs/reference/design.md` follows a
//! message through them.
//!
//! The modules are listed here in layers. A module imports only from the layers that are listed before its own.

// Plain data, and state that belongs to one thread.
mod error;
mod local;
mod message;
mod stats;

// The engine's limit on queued copies, and credit: permission to accept messages without checking for room.
mod credit;

// One queue.
mod queue;

// The queues and exchanges that exist now.
mod topology;

// The channel from a busy publisher to a worker.
mod ring;

// The state that all handles share, and the operations on the whole of it: editing, draining and closing.
mod core;

// Putting routed messages into their queues.
mod deliver;

// The three kinds of thread that move messages.
mod consume;
mod publish;
mod worker;

// `Engine` and its builder.
mod handle;

#[cfg(all(test, leveret_loom))]
mod models;

pub use consume::{Batch, Consumer, Group, Held, IntoIter, Membership, SharedConsumer};
pub use deliver::{Flushed, Outcome};
pub use error::{ConsumeError, EngineError, PublishError, RecvError, RecvTimeoutError, Refusal};
pub use handle::{Builder, Engine};
#[doc(hidden)]
pub use local::pace::Path;
pub use message::{Address, Delivery, Envelope, Message, Returned};
pub use publish::{PublishSink, Publisher};
pub use stats::{EngineStats, ExchangeStats, Metrics, QueueStats};
