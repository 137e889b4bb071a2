//! State that belongs to one thread or one publisher, and so needs no synchronisation. It affects only speed, never
//! which messages are delivered.
//!
//! [`workspace`] holds a thread's buffers for routing. [`pace`] decides whether a publisher should hand its messages to
//! a worker, and [`contention`] decides whether a publisher should back off from another.

mod contention;
pub(super) mod pace;
pub(super) mod workspace;
