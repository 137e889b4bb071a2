//! Reads from a live broker, through the HTTP API of RabbitMQ's management plugin.
//!
//! `url` splits a URL into the part that may be shown and the credentials, which may not. `client` sends the requests,
//! bounds their time and size, and puts each failure into words. [`Access`] holds the flags that apply to any
//! connection to a broker, including those over AMQP.

mod client;
mod url;

use std::time::Duration;

pub use self::client::Client;
pub use self::url::{escaped, is_encrypted_url, is_url};
use crate::support::tls::{HELP_HEADING, TlsFiles};
use crate::support::units::parse_wait;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// How to reach a broker, whatever the protocol.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Access {
    #[command(flatten)]
    pub tls: TlsFiles,

    /// Give up when the broker has not answered for this long [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_wait, help_heading = HELP_HEADING)]
    broker_timeout: Option<Duration>,
}

impl Access {
    pub fn timeout(&self) -> Duration {
        self.broker_timeout.unwrap_or(DEFAULT_TIMEOUT)
    }
}
