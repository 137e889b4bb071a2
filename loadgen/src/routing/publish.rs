//! One message, without its payload.

use anyhow::{Result, ensure};
use leveret::limits::{MAX_HEADERS, MAX_KEY_BYTES, MAX_NAME_BYTES};
use leveret::{Header, Headers};
use serde::{Deserialize, Serialize};

/// AMQP 0-9-1 sends a routing key as a short string, whose length is one byte. The library takes longer keys.
pub const AMQP_KEY_BYTES: usize = 255;

/// All of a message that exchanges and queues look at. It serializes as a line of a messages file.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Publish {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vhost: Option<String>,
    pub exchange: String,
    pub routing_key: String,
    #[serde(default, skip_serializing_if = "<[Header]>::is_empty")]
    pub headers: Headers,
    /// AMQP's `priority` property.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority: Option<u8>,
    /// AMQP's `expiration` property: the message's own TTL, in milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expiration: Option<u64>,
}

/// Whether a message with this address is a [direct reply](Publish::is_direct_reply).
pub fn is_direct_reply(exchange: &str, routing_key: &str) -> bool {
    exchange.is_empty() && routing_key.starts_with("amq.rabbitmq.reply-to.")
}

impl Publish {
    pub fn new(exchange: impl Into<String>, routing_key: impl Into<String>) -> Self {
        Self { exchange: exchange.into(), routing_key: routing_key.into(), ..Self::default() }
    }

    #[must_use]
    pub fn headers(self, headers: impl Into<Headers>) -> Self {
        Self { headers: headers.into(), ..self }
    }

    /// Whether no AMQP client could send the key.
    pub fn has_overlong_key(&self) -> bool {
        self.routing_key.len() > AMQP_KEY_BYTES
    }

    /// Whether this is a direct reply, which the broker hands to the requester's channel without any queue.
    pub fn is_direct_reply(&self) -> bool {
        is_direct_reply(&self.exchange, &self.routing_key)
    }

    /// Refuses what is past the library's limits.
    pub fn check_limits(&self) -> Result<()> {
        for (what, size, unit, limit) in [
            ("exchange name", self.exchange.len(), "bytes", MAX_NAME_BYTES),
            ("routing key", self.routing_key.len(), "bytes", MAX_KEY_BYTES),
            ("message", self.headers.len(), "headers", MAX_HEADERS),
        ] {
            ensure!(size <= limit, "the {what} has {size} {unit}; the limit is {limit}");
        }
        Ok(())
    }
}
