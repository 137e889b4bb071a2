//! The `leveret` command: load tests, benchmarks and checks for RabbitMQ topologies.
//!
//! The command holds two products, load tests and questions about a topology, and neither imports the other. Each
//! module imports only from the rows below its own.
//!
//! | Module | Holds |
//! | --- | --- |
//! | [`cli`] | the command line, and the HTML reports |
//! | [`load_test`], [`analysis`] | `run`, `sweep`, `simulate`, `bench` and `compare`; `route`, `check`, `diff` and `graph` |
//! | [`input`] | definitions files, scenarios, presets, messages files, and the traffic made from them |
//! | [`routing`] | a message and a loaded vhost, and the search for a message that reaches a given place |
//! | [`support`] | the terminal, units, output files and Ctrl-C |

pub mod analysis;
pub mod cli;
pub mod input;
pub mod load_test;
pub mod routing;
pub mod support;
