//! The `leveret` command: load tests, benchmarks and checks for RabbitMQ topologies.

#[cfg(feature = "amqp")]
pub mod amqp;
pub mod bench;
pub mod check;
pub mod cli;
pub mod compare;
pub mod describe;
pub mod diff;
pub mod heap;
pub mod ignore;
pub mod interrupt;
pub mod messages;
pub mod output;
pub mod presets;
pub mod provenance;
pub mod report;
pub mod route;
pub mod run;
pub mod scenario;
pub mod source;
pub mod suggest;
pub mod sweep;
pub mod terminal;
pub mod traffic;
pub mod units;
pub mod vhost;
