//! The types of queue, and their names in RabbitMQ.

use std::fmt;

/// RabbitMQ's types of queue. The type decides which settings and policies apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QueueType {
    /// The plain queue.
    #[default]
    Classic,
    /// The replicated queue. Since RabbitMQ 4.0, its delivery limit is 20 unless something sets another.
    Quorum,
    /// The log, which never dead-letters. An engine consumes it like any other queue.
    Stream,
}

impl QueueType {
    /// RabbitMQ's name for it, as in `x-queue-type`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }

    /// What stands for a type that was never set. As a queue's type it means the vhost's default.
    pub(crate) const UNDEFINED: &str = "undefined";

    /// Exports also use the names of Erlang modules, and have MQTT's queues, which are nearest to classic ones.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        match name {
            "classic" | "rabbit_classic_queue" | Self::UNDEFINED | "mqtt" | "rabbit_mqtt_qos0_queue" => {
                Some(Self::Classic)
            }
            "quorum" | "rabbit_quorum_queue" => Some(Self::Quorum),
            "stream" | "rabbit_stream_queue" => Some(Self::Stream),
            _ => None,
        }
    }
}

impl fmt::Display for QueueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
