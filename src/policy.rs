//! RabbitMQ's policies, and where each setting of a queue or an exchange came from.
//!
//! A [`Policy`] gives settings to every queue or exchange whose name matches a pattern. Several may match one name, and
//! [`Standing`] says whether a given one counts. A [`Setting`] is a value with its [`Origin`]. For the values alone,
//! use [`QueueSettings`](crate::QueueSettings).

pub use crate::settings::{ApplyTo, Origin, Policy, Priorities, Setting, Standing};
