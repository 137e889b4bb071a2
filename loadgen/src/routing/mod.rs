//! Works out where messages go in a topology, without sending any.
//!
//! A [`Publish`] is the part of a message that routing looks at, and a [`vhost::Vhost`] is a topology with its routing
//! tables. [`follow`] starts from a message and follows it through dead-letter exchanges. [`search`] goes the other
//! way: it starts from a queue or an exchange and finds a message that reaches it. [`describe`] puts bindings and
//! messages into words.

pub mod describe;
pub mod follow;
mod publish;
pub mod search;
pub mod vhost;

pub use self::publish::{AMQP_KEY_BYTES, Publish, is_direct_reply};
