//! What a good engineer would write without Leveret.

pub mod graph;
pub mod pacing;
pub mod pipeline;
pub mod tables;
