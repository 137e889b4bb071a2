//! Consuming: taking messages out of queues and handing them to the program.
//!
//! A [`Consumer`] has its queues to itself, and is called their *sole* consumer. It has a [`subscription`] for each
//! queue, and serves those in [`round_robin`] order. It gives out single messages or a [`batch`], and needs no
//! acknowledgements. Before it goes round its queues again, it may pause to let messages gather ([`gathering`]). Other
//! threads add and remove its queues through a [`membership`], and [`bindings`] lets it subscribe to patterns.
//!
//! A [`SharedConsumer`] competes with others for one queue. Each message that it receives is [`held`] until the program
//! acknowledges or rejects the message.

mod batch;
mod bindings;
mod consumer;
mod gathering;
mod held;
mod iter;
mod membership;
mod round_robin;
mod shared;
mod subscription;

pub use batch::{Batch, Group};
pub use consumer::Consumer;
pub use held::Held;
pub use iter::IntoIter;
pub use membership::Membership;
pub use shared::SharedConsumer;
