//! What a good engineer would write without Leveret.

pub mod channels;
pub mod graph;
pub mod pacing;
pub mod pipeline;
pub mod queues;
pub mod tables;
