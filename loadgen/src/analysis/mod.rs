//! The commands that answer questions about a topology without putting it under load.
//!
//! [`route`] shows where a message goes, [`check`] finds mistakes, [`diff`] finds messages that two topologies route
//! differently, and [`graph`] draws a topology. Each folder holds its command's flags, its logic and its output. They
//! load the topology into the library's router and ask that, so their answers agree with the engine's. [`ignore`] is
//! the `--ignore` flag, which `check` and `diff` share.

pub mod check;
pub mod diff;
pub mod graph;
pub mod ignore;
pub mod route;
