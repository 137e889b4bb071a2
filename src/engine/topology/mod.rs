//! The engine's copy of the topology.
//!
//! Publishers and workers read an immutable [`View`]. A *commit* is a set of changes to the topology that take effect
//! together. For each commit, the one [`Writer`] clones the last view and updates the clone, which then replaces the
//! last view atomically. So a change to the topology never stops a publisher.

mod view;
mod writer;

pub(super) use view::View;
pub(super) use writer::{Consequences, Writer};
