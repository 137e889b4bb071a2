//! A message's way out: to a [`Consumer`] that has its queues to itself, or to one of several [`SharedConsumer`]s.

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
