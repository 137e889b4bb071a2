//! Connections to a broker's nodes, behind calls that block for a bounded time.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError, constants::REPLY_SUCCESS};
use lapin::tcp::{AMQPUriTcpExt, RustlsConnector};
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Channel, Connection, ConnectionProperties, ErrorKind};
use tokio::runtime::{Builder, Runtime};

use super::address::Address;
use super::args::ConnectionArgs;
use super::greeting;
use crate::input::management::Access;
use crate::support::terminal::quote;
use crate::support::tls::{self, TlsFiles};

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
    /// `None` for a node that is reached without TLS.
    tls: Option<RustlsConnector>,
}

impl Cluster {
    /// `None` if no URI was given. Touches no network.
    pub fn from_args(args: &ConnectionArgs, access: &Access) -> Result<Option<Self>> {
        let addresses = Address::parse_all(&args.uri)?;
        if addresses.is_empty() {
            // An empty variable turns the broker off, but `--uri "$UNSET"` must not pass for a run against one.
            let from_environment = std::env::var("LEVERET_URI").is_ok_and(|value| value.trim().is_empty());
            ensure!(args.uri.is_empty() || from_environment, "--uri is empty");
            return Ok(None);
        }
        let node = |address: Address| {
            let tls = address.is_encrypted().then(|| access.tls.load_with(&address.tls)).transpose()?;
            Ok(Node { tls: tls.map(|tls| tls.config.into()), address })
        };
        let nodes = addresses.into_iter().map(node).collect::<Result<_>>()?;
        Ok(Some(Self { nodes, timeout: access.timeout(), turn: AtomicUsize::new(0), version: OnceLock::new() }))
    }

    /// Refuses certificates that no node would use, since the user must have meant to connect with TLS.
    pub fn check_uses(&self, files: &TlsFiles) -> Result<()> {
        ensure!(
            files.is_empty() || self.nodes.iter().any(|node| node.tls.is_some()),
            "--ca-file, --cert-file and --key-file are for TLS, and no URI starts with amqps://"
        );
        Ok(())
    }

    /// The nodes' product and version. It is asked for only once, because a node logs each question as a dropped
    /// connection.
    pub(crate) fn version(&self) -> &str {
        let ask = |node: &Node| {
            let (uri, tls, limit) = (node.address.with_credentials(), node.tls.clone(), self.timeout / 2);
            let answer = within(limit, RUNTIME.spawn_blocking(move || greeting::product(&uri, tls.as_ref(), limit)));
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
        let (address, tls) = (&node.address, node.tls.clone());
        let properties = ConnectionProperties::default().with_connection_name(format!("leveret {role}").into());
        // The client's own TLS set-up fails on a machine with no system certificates, whatever else it is to trust.
        let open_socket = async move |uri: AMQPUri, runtime| {
            let plain = AMQPUri { scheme: AMQPScheme::AMQP, ..uri };
            let socket = plain.connect_async(&runtime).await?;
            let Some(tls) = &tls else { return Ok(socket) };
            Ok(socket.into_rustls(tls, &plain.authority.host).await?)
        };
        let connecting = async {
            let runtime = lapin::runtime::default_runtime()?;
            Connection::connector(address.with_credentials(), runtime, open_socket, properties).await
        };
        // A handshake asks little of the broker, and a wrong address should not take long to show.
        let limit = address.connection_timeout().unwrap_or(Duration::MAX).min(self.timeout / 2);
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
            _ if let Some(problem) = tls::error_within(cause).and_then(tls::certificate_problem) => anyhow!(problem),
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
