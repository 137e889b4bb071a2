//! The `leveret` command: load tests, benchmarks and checks for RabbitMQ topologies.
pub mod provenance;
pub mod run;

pub mod suggest;
pub mod terminal;
