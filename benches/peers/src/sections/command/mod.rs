//! The sections that run the `leveret` command.

pub mod broker;
pub mod capacity;
pub mod commands;
pub mod ladder;
pub mod threads;
