//! The flags that send a run to a broker.

use std::time::Duration;

use clap::value_parser;

use super::address::SecretUri;
use crate::support::units::parse_wait;

const HEADING: &str = "Against a RabbitMQ broker";

/// Which broker to reach.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = HEADING)]
pub struct ConnectionArgs {
    /// The broker to use in place of the engine; repeat for the nodes of a cluster
    #[arg(long, value_name = "amqp://…", env = "LEVERET_URI", hide_env_values = true)]
    pub uri: Vec<SecretUri>,
}

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = HEADING)]
pub struct BrokerArgs {
    #[command(flatten)]
    pub connection: ConnectionArgs,

    /// The most messages that one publisher may have unconfirmed
    #[arg(long, value_name = "N", default_value_t = 1000, requires = "uri")]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub confirm_window: u32,

    /// The most deliveries that may be unacknowledged, for each consumer [default: 500, or 1 if it has a delay]
    #[arg(long, value_name = "N", requires = "uri")]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub prefetch: Option<u16>,

    /// Mark messages as persistent, so that durable queues write them to disk
    #[arg(long, requires = "uri")]
    pub persistent: bool,

    /// How long what a killed run leaves on the broker lasts, beyond an allowance for setting it up
    #[arg(long, value_name = "TIME", default_value = "1m", requires = "uri", value_parser = parse_wait)]
    pub expire_after: Duration,
}
