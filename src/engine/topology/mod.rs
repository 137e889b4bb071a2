//! The engine's copy of the topology.
//!
//! Publishers and workers read an immutable [`View`]. For each commit, the one [`Writer`] turns a copy of the last view
//! into the next view, which then replaces the last one atomically. So a change to the topology never stops a publisher.

mod view;
mod writer;

pub(super) use view::View;
pub(super) use writer::{Consequences, Writer};
