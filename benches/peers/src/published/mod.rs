//! Adapters for the published alternatives.

pub mod disruptor;
pub mod kameo;
pub mod matchers;
