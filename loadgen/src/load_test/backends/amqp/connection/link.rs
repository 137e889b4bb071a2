//! Connections to a broker's nodes, behind calls that block for a bounded time.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError, constants::REPLY_SUCCESS};
use lapin::tcp::OwnedTLSConfig;
use lapin::{Channel, Connection, ConnectionProperties, DefaultConnectionBuilder, ErrorKind};
use tokio::runtime::{Builder, Runtime};

use super::address::Address;
use super::args::ConnectionArgs;
use super::greeting;
use crate::support::terminal::quote;

/// How long a connection gets to close politely before it is abandoned.
const FAREWELL: Duration = Duration::from_secs(1);

/// Watches sockets and timers. The client reads and writes on a thread of each connection's own, so one worker does.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("amqp-reactor").enable_all().build();
    runtime.expect("the system should allow one more thread and one more poller")
});

/// Blocks this thread on `work`, for `limit` at most.
pub fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    RUNTIME.block_on(async { tokio::time::timeout(limit, work).await.ok() })
}

/// Waits up to `limit` for the broker's answer to one request.
pub async fn answer<T>(limit: Duration, request: impl Future<Output = lapin::Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(limit, request).await;
    answer.map_err(|_| anyhow!("the broker did not answer within {limit:?} (see --broker-timeout)"))?.map_err(plainly)
}

/// The client's error in the broker's or the system's own words.
pub fn plainly(error: lapin::Error) -> Error {
    match error.kind() {
        ErrorKind::ProtocolError(refusal) => anyhow!("the broker says: {}", refusal.get_message()),
        ErrorKind::IOError(cause) => anyhow!("the connection failed: {cause}"),
        ErrorKind::InvalidChannelState(..) | ErrorKind::InvalidConnectionState(_) => {
            anyhow!("the connection is closed")
        }
        _ => anyhow!("{error}"),
    }
}

/// The nodes that a run may use, and how to reach them.
pub struct Cluster {
    pub(crate) nodes: Vec<Node>,
    pub(crate) timeout: Duration,
    turn: AtomicUsize,
    version: OnceLock<String>,
}

pub struct Node {
    pub address: Address,
    tls: OwnedTLSConfig,
}

impl Cluster {
    /// `None` if no URI was given. Touches no network.
    pub fn from_args(args: &ConnectionArgs) -> Result<Option<Self>> {
        let addresses = Address::parse_all(&args.uri)?;
        if addresses.is_empty() {
            // An empty variable turns the broker off, but `--uri "$UNSET"` must not pass for a run against one.
            let from_environment = std::env::var("LEVERET_URI").is_ok_and(|value| value.trim().is_empty());
            ensure!(args.uri.is_empty() || from_environment, "--uri is empty");
            return Ok(None);
        }
        ensure!(
            args.tls.is_empty() || addresses.iter().any(Address::is_encrypted),
            "--ca-file, --cert-file and --key-file are for TLS, and no URI starts with amqps://"
        );
        let node = |address: Address| Ok(Node { tls: address.tls.load(&args.tls)?, address });
        let nodes = addresses.into_iter().map(node).collect::<Result<_>>()?;
        Ok(Some(Self { nodes, timeout: args.broker_timeout, turn: AtomicUsize::new(0), version: OnceLock::new() }))
    }

    /// The nodes' product and version. It is asked for only once, because a node logs each question as a dropped
    /// connection.
    pub(crate) fn version(&self) -> &str {
        let ask = |node: &Node| {
            let (uri, tls, limit) = (node.address.with_credentials(), node.tls.clone(), self.timeout / 2);
            let answer = within(limit, RUNTIME.spawn_blocking(move || greeting::product(&uri, &tls, limit)));
            answer.and_then(Result::ok).flatten().unwrap_or_else(|| "a broker of unknown version".into())
        };
        self.version.get_or_init(|| {
            let versions: BTreeSet<_> = self.nodes.iter().map(ask).collect();
            Vec::from_iter(versions).join(" and ")
        })
    }

    /// Connects to the first node that answers.
    pub(crate) fn connect_any(&self, role: &str) -> Result<Link> {
        let mut link = self.connect(&self.nodes[0], role);
        for node in &self.nodes[1..] {
            link = link.or_else(|_| self.connect(node, role));
        }
        link
    }

    /// Connects to the nodes in turn, which spreads publishers and consumers over them.
    pub(crate) fn connect_next(&self, role: &str) -> Result<Link> {
        self.connect(&self.nodes[self.turn.fetch_add(1, Relaxed) % self.nodes.len()], role)
    }

    /// Connects to `node`. The broker's management pages show `role` as the connection's name.
    pub(crate) fn connect(&self, node: &Node, role: &str) -> Result<Link> {
        let Node { address, tls } = node;
        let name = format!("leveret {role}");
        let connecting = async {
            DefaultConnectionBuilder::new()?
                .with_uri(address.with_credentials())
                .with_properties(ConnectionProperties::default().with_connection_name(name.into()))
                .with_tls_config(tls.clone())
                .connect()
                .await
        };
        // A handshake asks little of the broker, and a wrong address should not take long to show.
        let limit = self.timeout / 2;
        within(limit, connecting)
            .ok_or_else(|| anyhow!("no answer within {limit:?}; check the host and port, or raise --broker-timeout"))
            .and_then(|connected| connected.map_err(|error| with_remedy(error, address)))
            .map(|connection| Link { connection, timeout: self.timeout })
            .with_context(|| format!("cannot connect to {address}"))
    }
}

/// Says what to try about a failure to connect.
fn with_remedy(error: lapin::Error, node: &Address) -> Error {
    let other_protocol = if node.is_encrypted() { "AMQP over TLS" } else { "AMQP without TLS" };
    let is_it_amqp = format!("does that port serve {other_protocol}?");
    match error.kind() {
        ErrorKind::ProtocolError(refusal) => match refusal.kind() {
            AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED) => {
                anyhow!("the broker refused the login (ACCESS_REFUSED); check the user name and password")
            }
            AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) => {
                anyhow!("cannot open vhost {}: {}", quote(node.vhost()), plainly(error))
            }
            AMQPErrorKind::Hard(AMQPHardError::FRAMEERROR) => anyhow!("the answer is not AMQP 0-9-1; {is_it_amqp}"),
            _ => plainly(error),
        },
        ErrorKind::IOError(cause) => match cause.kind() {
            io::ErrorKind::ConnectionRefused => anyhow!("{cause}; is the broker running, and on that port?"),
            _ if cause.to_string().contains("UnknownIssuer") => {
                anyhow!("its certificate is from an authority that is not trusted; name that with --ca-file")
            }
            _ if cause.to_string().contains("CertificateRequired") => {
                anyhow!("it wants a client certificate; give one with --cert-file and --key-file")
            }
            _ if cause.to_string().contains("UnknownCA") => {
                anyhow!("it does not trust the authority of the client certificate")
            }
            _ if cause.to_string().contains("KeyMismatch") => anyhow!("the private key is not the certificate's"),
            _ if cause.to_string().contains("certificate") => anyhow!("{cause}"),
            io::ErrorKind::ConnectionAborted
            | io::ErrorKind::ConnectionReset
            | io::ErrorKind::InvalidData
            | io::ErrorKind::UnexpectedEof => anyhow!("{cause}; {is_it_amqp}"),
            _ => anyhow!("{cause}"),
        },
        _ => anyhow!("{error}; {is_it_amqp}"),
    }
}

/// One connection, closed when dropped.
pub struct Link {
    pub connection: Connection,
    pub timeout: Duration,
}

impl Link {
    pub fn channel(&self) -> Result<Channel> {
        self.call(self.connection.create_channel()).context("cannot open a channel")
    }

    /// Makes one request and waits for its answer.
    pub fn call<T>(&self, request: impl Future<Output = lapin::Result<T>>) -> Result<T> {
        RUNTIME.block_on(answer(self.timeout, request))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // The broker does not read from a connection that it has blocked.
        if !self.connection.status().blocked() {
            within(FAREWELL, self.connection.close(REPLY_SUCCESS, "done".into()));
        }
    }
}
