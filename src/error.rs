//! Why an edit or a publish is refused.

use crate::limits::LimitError;

/// Why a change to the topology was refused. The topology is as it was before.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TopologyError {
    /// No exchange has this name.
    #[error("there is no exchange {0:?}")]
    UnknownExchange(String),
    /// No queue has this name.
    #[error("there is no queue {0:?}")]
    UnknownQueue(String),
    /// The default exchange cannot be declared, deleted or bound.
    #[error("the default exchange cannot be declared, deleted or bound")]
    DefaultExchange,
    /// Names that start with `amq.` cannot be created, and such exchanges cannot be deleted.
    #[error("{0:?} starts with the reserved prefix \"amq.\"")]
    ReservedName(String),
    /// An exchange or queue was declared again with different options.
    #[error("{name:?} is already declared with a different {property}")]
    Redeclared {
        /// The exchange or queue.
        name: String,
        /// The first option that differs.
        property: &'static str,
    },
    /// The exchange is still the source of a binding.
    #[error("exchange {0:?} is in use: a binding leads from it")]
    InUse(String),
    /// A binding on a headers exchange has an `x-match` that is not one of the four modes.
    #[error("x-match must be \"all\", \"any\", \"all-with-x\" or \"any-with-x\", not {0}")]
    BadMatchMode(String),
    /// A binding on a consistent-hash exchange has a key that is no weight.
    #[error("the key of a consistent-hash binding must be a whole number from 1 to {max}, not {0:?}", max = u32::MAX)]
    BadWeight(String),
    /// A binding on an MQTT or a NATS exchange has a pattern that the protocol forbids.
    #[error("the pattern {pattern:?} cannot be bound: {reason}")]
    BadPattern {
        /// The pattern.
        pattern: String,
        /// The rule that the pattern breaks.
        reason: SubjectError,
    },
    /// A blocking queue that can hold nothing would hold its publishers back for ever.
    #[error("queue {0:?} blocks when full, so its capacity and its limit in bytes must be at least 1")]
    NoCapacity(String),
    /// A queue's argument, or its policy, has a value that the setting does not take.
    #[error("queue {queue:?}: {setting} must be {expected}")]
    BadSetting {
        /// The queue.
        queue: String,
        /// The argument or policy key.
        setting: &'static str,
        /// What it takes.
        expected: &'static str,
    },
    /// A dead-letter key would have no effect.
    #[error("queue {0:?} has a dead-letter key but no dead-letter exchange; \"\" is the default exchange")]
    NoDeadLetterExchange(String),
    /// An input is too large.
    #[error(transparent)]
    Limit(#[from] LimitError),
}

/// Why an MQTT or a NATS exchange does not take a pattern or a routing key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SubjectError {
    /// Both protocols need at least one character.
    #[error("it is empty")]
    Empty,
    /// MQTT forbids control characters and Unicode's non-characters. NATS forbids spaces, tabs and line breaks.
    #[error("the protocol forbids the character {0:?}")]
    Character(char),
    /// An MQTT key is not text.
    #[error("MQTT needs valid UTF-8")]
    NotUtf8,
    /// A NATS subject starts or ends with a dot, or has two dots in a row.
    #[error("NATS forbids an empty token, so a dot cannot come first, last or after another dot")]
    EmptyToken,
    /// A pattern continues after this wildcard, which is MQTT's `#` or NATS's `>`.
    #[error("the wildcard {0:?} must come last")]
    WildcardNotLast(&'static str),
    /// An MQTT pattern has this wildcard beside other characters, as in `sensor+`.
    #[error("the wildcard {0:?} must be a whole level")]
    WildcardInLevel(&'static str),
    /// An MQTT key contains this wildcard.
    #[error("MQTT allows the wildcard {0:?} only in a subscription")]
    WildcardInKey(&'static str),
    /// An MQTT pattern starts with `$share/`. In a shared subscription several clients compete for one queue's
    /// messages, which a binding alone cannot express.
    #[error(
        "a shared subscription is a queue with several consumers: bind the filter after \"$share/GROUP/\" to one queue \
         for the group, and let the group's clients share that queue"
    )]
    SharedSubscription,
}

/// Why a message cannot be routed. One that merely matches nothing is not an error: it has no queues.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RouteError {
    /// No exchange has this name.
    #[error("there is no exchange {0:?}")]
    UnknownExchange(String),
    /// The exchange that the id named has been deleted.
    #[error("the exchange that this id named has been deleted")]
    StaleExchange,
    /// Only other exchanges may send to this one.
    #[error("exchange {0:?} is internal and takes no publishes")]
    InternalExchange(String),
    /// This header, `CC` or `BCC`, is not an array.
    #[error("the {0} header must be an array")]
    BadCc(&'static str),
    /// The message reached an exchange of a plugin type whose rules are unknown here.
    #[error("exchange {exchange:?} has the unsupported type {kind:?}")]
    Unsupported {
        /// The exchange's name.
        exchange: String,
        /// Its type.
        kind: String,
    },
    /// The message is too large.
    #[error(transparent)]
    Limit(#[from] LimitError),
}

impl RouteError {
    /// The AMQP error that RabbitMQ gives: `not_found`, `access_refused` or `precondition_failed`.
    /// For a plugin type it is `unsupported`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::UnknownExchange(_) | Self::StaleExchange => "not_found",
            Self::InternalExchange(_) => "access_refused",
            Self::BadCc(_) | Self::Limit(_) => "precondition_failed",
            Self::Unsupported { .. } => "unsupported",
        }
    }
}
