//! Samples a vhost's publishes from RabbitMQ's firehose, for `--trace`.
//!
//! This is the only part of a capture that changes the broker. It declares a small queue, binds it to the firehose, and
//! turns tracing on; [`Firehose::close`] undoes all three. The broker cuts off each payload before it sends the sample.

use ahash::{AHashMap, AHashSet};
use anyhow::{Context, Result, ensure};
use leveret::Topology;
use serde_json::{Value, json};

use crate::input::management::{Client, escaped};
use crate::input::messages::{self, Message};
use crate::routing::Publish;
use crate::routing::search::hashed_headers;
use crate::support::terminal::{self, quote};

/// The queue keeps only the latest publishes, so that it costs the broker little however busy the vhost is.
const QUEUE_LENGTH: usize = 500;
const QUEUE_BYTES: usize = 32_000_000;
/// How long the queue outlasts a capture that is killed. Each read renews it.
const QUEUE_EXPIRY_MILLISECONDS: u64 = 600_000;

const QUEUE_PREFIX: &str = "leveret-";
const QUEUE_SUFFIX: &str = "-trace";

/// Whether a queue belongs to a capture, which may be another one that is running or was killed.
pub fn is_trace_queue(name: &str) -> bool {
    name.starts_with(QUEUE_PREFIX) && name.ends_with(QUEUE_SUFFIX)
}

/// How often each distinct message was seen.
pub type Sample = AHashMap<Publish, Seen>;

#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub count: u64,
    /// The sum of the payloads' sizes.
    pub bytes: u64,
}

pub struct Firehose<'a> {
    client: &'a Client,
    vhost: &'a str,
    queue: String,
    /// The node that answers the client. Tracing is a setting of each node.
    node: String,
    was_tracing: bool,
    /// Any other header is dropped at once, because it may hold a token or personal data.
    routing_headers: AHashSet<String>,
    pub node_count: usize,
    pub sample: Sample,
}

impl<'a> Firehose<'a> {
    /// Changes nothing yet.
    pub fn new(client: &'a Client, vhost: &'a str, topology: &Topology) -> Result<Self> {
        let user: Value = client.get("whoami")?;
        let is_administrator = user["tags"].to_string().contains("administrator");
        ensure!(is_administrator, "--trace needs a user with the tag \"administrator\"");
        let settings: Value = client.get(&format!("vhosts/{}", escaped(vhost)))?;
        let id = ahash::RandomState::new().hash_one(std::process::id());
        Ok(Self {
            client,
            vhost,
            queue: format!("{QUEUE_PREFIX}{id:016x}{QUEUE_SUFFIX}"),
            node: node(client)?,
            was_tracing: settings["tracing"] == true,
            routing_headers: routing_headers(topology),
            node_count: settings["cluster_state"].as_object().map_or(1, |nodes| nodes.len()),
            sample: Sample::default(),
        })
    }

    /// Call [`close`](Self::close) afterwards even if this fails, since it may have done a part.
    pub fn open(&self) -> Result<()> {
        let arguments = json!({
            "x-queue-type": "classic",
            "x-max-length": QUEUE_LENGTH,
            "x-max-length-bytes": QUEUE_BYTES,
            "x-overflow": "drop-head",
            "x-expires": QUEUE_EXPIRY_MILLISECONDS,
            // No exchange has this name. Without it, a policy could send the overflow to a real exchange.
            "x-dead-letter-exchange": self.queue,
        });
        self.client
            .put(&self.queue_path(), &json!({"durable": true, "arguments": arguments}))
            .with_context(|| format!("--trace needs a queue of its own, whose name starts with {QUEUE_PREFIX}"))?;
        let binding = format!("bindings/{}/e/amq.rabbitmq.trace/q/{}", escaped(self.vhost), self.queue);
        self.client.post(&binding, &json!({"routing_key": "publish.#"}))?;
        if self.was_tracing {
            return Ok(());
        }
        terminal::note(format_args!("tracing is on until the capture ends; if it is killed, {}", self.remedy()));
        self.set_tracing(true)
    }

    /// Adds to the sample what has been published since the last call.
    pub fn read(&mut self) -> Result<()> {
        let request = json!({"count": QUEUE_LENGTH, "ackmode": "ack_requeue_false", "encoding": "auto", "truncate": 0});
        let reply = self.client.post(&format!("{}/get", self.queue_path()), &request)?;
        let records: Vec<Value> = serde_json::from_slice(&reply).ok().context("the sample is not a JSON list")?;
        for record in records {
            // A message past Leveret's limits is left out of the sample. The counters still have it.
            let _ = messages::parse(&record.to_string(), |Message { publish, payload_size, .. }| {
                let kept = publish.headers.iter().filter(|(name, _)| self.routing_headers.contains(&**name));
                let message = Publish { vhost: None, headers: kept.cloned().collect(), ..publish };
                let seen = self.sample.entry(message).or_default();
                seen.count += 1;
                seen.bytes += u64::from(payload_size.unwrap_or(0));
                Ok(())
            });
        }
        Ok(())
    }

    /// Puts tracing back as it was, and deletes the queue.
    pub fn close(&self) -> Result<()> {
        let restored = if self.was_tracing { Ok(()) } else { self.set_tracing(false) };
        let deleted = self.client.delete(&self.queue_path());
        let left = format!("the queue {} may be left, until it expires", quote(&self.queue));
        let also_left = if deleted.is_err() { format!("{left}, and ") } else { String::new() };
        restored.with_context(|| format!("{also_left}tracing may still be on; {}", self.remedy()))?;
        deleted.context(left)
    }

    fn set_tracing(&self, tracing: bool) -> Result<()> {
        ensure!(node(self.client)? == self.node, "another node has answered; give the address of a single node");
        let path = format!("vhosts/{}", escaped(self.vhost));
        let settings: Value = self.client.get(&path)?;
        if settings["tracing"] == tracing {
            return Ok(());
        }
        // The broker erases whichever of these the request leaves out.
        let kept = ["description", "tags", "default_queue_type"].map(|field| (field, settings[field].clone()));
        // RabbitMQ 3.13 shows a default queue type that was never set as "undefined", which is no type to set.
        let kept = kept
            .into_iter()
            .filter(|(field, value)| !value.is_null() && (*field == "description" || value != "undefined"));
        self.client.put(&path, &kept.chain([("tracing", tracing.into())]).collect())
    }

    fn remedy(&self) -> String {
        format!("run `rabbitmqctl trace_off -p {}` on {}", quote(self.vhost), self.node)
    }

    fn queue_path(&self) -> String {
        format!("queues/{}/{}", escaped(self.vhost), self.queue)
    }
}

fn node(client: &Client) -> Result<String> {
    Ok(client.get::<Value>("overview")?["node"].as_str().unwrap_or_default().to_owned())
}

/// The names of the headers that can change where or when a message arrives.
fn routing_headers(topology: &Topology) -> AHashSet<String> {
    let tested = topology.bindings.iter().flat_map(|binding| binding.arguments.iter()).map(|(name, _)| &**name);
    tested.chain(hashed_headers([topology])).chain(["CC", "BCC", "x-delay"]).map(String::from).collect()
}
