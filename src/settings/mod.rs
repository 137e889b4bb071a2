//! What a queue's options, arguments and policies amount to, by RabbitMQ's rules.
//!
//! [`keys`] lists the settings and who wins where two sources give one. [`policy`] picks the policy that counts.
//! [`resolve`] puts the two together, and is the only place that does. [`version`] lists how RabbitMQ's versions
//! differ.

mod arguments;
pub(crate) mod keys;
mod options;
mod policy;
mod queue_type;
mod resolve;
mod version;

pub(crate) use options::Extras;
pub use options::{Overflow, Queue, QueueOptions};
pub use policy::{ApplyTo, Policy, Standing};
pub(crate) use policy::{Policies, Target};
pub use queue_type::QueueType;
pub use resolve::{Origin, Priorities, QueueSettings, Setting};
pub(crate) use version::Feature;
#[cfg(feature = "definitions")]
pub use version::UnknownVersion;
pub use version::Version;
