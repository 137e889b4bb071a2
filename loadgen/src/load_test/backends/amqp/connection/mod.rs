//! Connects to a broker, and sends it requests that wait for a bounded time.
//!
//! `args` holds the flags, `address` parses the URIs, and `parameters` checks their queries. `link` opens connections
//! with them, and `lanes` sends many requests at once over one connection. `wire` converts Leveret's values to the AMQP
//! client's types, and `greeting` reads the broker's version.

mod address;
pub mod args;
mod greeting;
pub mod lanes;
pub mod link;
mod parameters;
pub mod wire;
