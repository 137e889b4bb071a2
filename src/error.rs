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
