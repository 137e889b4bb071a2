//! `leveret clean`: removes what a killed run left on a broker.

use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::input::management::Access;
use crate::load_test::backends::amqp::{self, Cluster, ConnectionArgs};
use crate::support::terminal::{self, counted};

const EXAMPLES: &str = "\
Example:
  leveret clean leveret-3f9c0a17d2b45e68 --uri amqp://localhost

It deletes the exchanges and queues that the run declared, all of them under its prefix, and nothing else.";

#[derive(clap::Args, Debug)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The prefix that the run printed when it began
    prefix: String,

    #[command(flatten)]
    connection: ConnectionArgs,

    #[command(flatten)]
    access: Access,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let cluster =
        Cluster::from_args(&args.connection, &args.access)?.context("name the broker with --uri or LEVERET_URI")?;
    cluster.check_uses(&args.access.tls)?;
    terminal::print(match amqp::clean(&cluster, &args.prefix)? {
        Some(manifest) => {
            let (exchanges, queues) = (manifest.exchanges.len(), manifest.queues.len());
            format!("Removed what was left of {} and {}.\n", counted(exchanges, "exchange"), counted(queues, "queue"))
        }
        None => "That run has left nothing in this vhost: it cleaned up, or what it left has expired.\n".into(),
    })?;
    Ok(ExitCode::SUCCESS)
}
