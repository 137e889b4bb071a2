//! The sections that route and edit, without any queue.

pub mod changes;
pub mod cliffs;
pub mod matching;
pub mod mqtt;
mod reader;
