//! `leveret run`: load-tests a topology and accounts for every copy.

pub mod backend;
pub mod result;
