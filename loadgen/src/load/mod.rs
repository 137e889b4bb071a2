//! The commands that put a topology under load. They read the flags, choose a target, and show the result.

#[cfg(feature = "amqp")]
pub mod clean;
mod flags;
mod output;
pub mod run;
pub mod simulate;
pub mod sweep;
