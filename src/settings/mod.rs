//! What a queue's options, arguments and policies amount to, by RabbitMQ's rules.
//!
//! [`keys`] lists the settings and who wins where two sources give one. [`policy`] picks the policy that counts.
//! [`resolve`] puts the two together, and is the only place that does. [`version`] lists how RabbitMQ's versions
//! differ.

mod arguments;
pub(crate) mod keys;
mod options;
mod policy;
mod resolve;
mod version;

pub(crate) use options::Extras;
pub use options::{Overflow, QueueOptions, QueueType};
pub use policy::{ApplyTo, Policy, Standing};
pub(crate) use policy::{Policies, Target};
pub use resolve::{Origin, Priorities, QueueSettings, Setting};
pub(crate) use version::Feature;
pub use version::{UnknownVersion, Version};
