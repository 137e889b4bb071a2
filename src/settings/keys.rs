//! The settings that change what a queue does with its messages.

use super::{Overflow, QueueOptions, QueueType};
use crate::Value;
use crate::limits::{MAX_KEY_BYTES, MAX_NAME_BYTES};

/// One setting.
pub(crate) struct Key {
    /// Its name as a queue's argument. A policy leaves off the `x-`.
    pub(crate) argument: &'static str,
    pub(crate) shape: Shape,
    pub(super) precedence: Precedence,
    /// Reads its field of the options. The engine acts on exactly the settings that have one.
    pub(super) field: Option<fn(&QueueOptions) -> Option<Value<'_>>>,
}

/// The values that a setting takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    Count,
    /// Below zero, there is no limit.
    CountOrUnlimited,
    Flag,
    Text,
    Overflow,
    QueueType,
}

/// Which value counts where a queue's argument and a policy both give one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Precedence {
    Smallest,
    /// The smallest, except that on a stream a policy beats the argument.
    SmallestUnlessStream,
    Argument,
    /// The argument on a classic queue, and the policy on the others.
    ByType,
    /// No policy can set it.
    ArgumentOnly,
}

impl Key {
    const fn new(argument: &'static str, shape: Shape, precedence: Precedence) -> Self {
        Self { argument, shape, precedence, field: None }
    }

    const fn field(self, field: fn(&QueueOptions) -> Option<Value<'_>>) -> Self {
        Self { field: Some(field), ..self }
    }

    /// Its name in a policy.
    pub(crate) fn name(&self) -> &'static str {
        &self.argument["x-".len()..]
    }

    pub(crate) fn is_acted_on(&self) -> bool {
        self.field.is_some()
    }
}

impl Shape {
    pub(crate) fn admits(self, value: &Value) -> bool {
        match (self, value) {
            (Self::Count, Value::Int(count)) => *count >= 0,
            (Self::CountOrUnlimited, Value::Int(_)) | (Self::Flag, Value::Bool(_)) => true,
            (Self::Text, Value::Str(text)) => text.len() <= MAX_NAME_BYTES.min(MAX_KEY_BYTES),
            (Self::Overflow, Value::Str(name)) => Overflow::parse(name).is_some(),
            (Self::QueueType, Value::Str(name)) => QueueType::parse(name).is_some(),
            _ => false,
        }
    }

    /// Completes "it must be".
    pub(crate) fn expected(self) -> &'static str {
        match self {
            Self::Count => "a whole number, and must not be negative",
            Self::CountOrUnlimited => "a whole number",
            Self::Flag => "true or false",
            Self::Text => "a string of at most 4096 bytes",
            Self::Overflow => "drop-head, reject-publish or reject-publish-dlx",
            Self::QueueType => "classic, quorum or stream",
        }
    }
}

pub(super) fn count(number: impl TryInto<i64>) -> Value<'static> {
    Value::Int(number.try_into().unwrap_or(i64::MAX))
}

pub(crate) const QUEUE_TYPE: Key = Key::new("x-queue-type", Shape::QueueType, Precedence::ArgumentOnly)
    .field(|options| Some(options.queue_type?.as_str().into()));
pub(crate) const MAX_LENGTH: Key =
    Key::new("x-max-length", Shape::Count, Precedence::Smallest).field(|options| options.capacity.map(count));
pub(crate) const MAX_BYTES: Key = Key::new("x-max-length-bytes", Shape::Count, Precedence::SmallestUnlessStream)
    .field(|options| options.extras.as_ref()?.max_bytes.map(count));
pub(crate) const OVERFLOW: Key = Key::new("x-overflow", Shape::Overflow, Precedence::ByType)
    .field(|options| (options.overflow != Overflow::Block).then(|| options.overflow.as_str().into()));
pub(crate) const MESSAGE_TTL: Key = Key::new("x-message-ttl", Shape::Count, Precedence::Smallest)
    .field(|options| Some(count(options.extras.as_ref()?.message_ttl?.as_nanos().div_ceil(1_000_000))));
pub(crate) const DELIVERY_LIMIT: Key = Key::new("x-delivery-limit", Shape::CountOrUnlimited, Precedence::Smallest)
    .field(|options| options.extras.as_ref()?.delivery_limit.map(count));
pub(crate) const DEAD_LETTER_EXCHANGE: Key = Key::new("x-dead-letter-exchange", Shape::Text, Precedence::Argument)
    .field(|options| options.extras.as_ref()?.dead_letter_exchange.as_deref().map(Value::from));
pub(crate) const DEAD_LETTER_KEY: Key = Key::new("x-dead-letter-routing-key", Shape::Text, Precedence::Argument)
    .field(|options| options.extras.as_ref()?.dead_letter_key.as_deref().map(Value::from));
pub(crate) const DEAD_LETTER_STRATEGY: Key = Key::new("x-dead-letter-strategy", Shape::Text, Precedence::Argument);
pub(crate) const MAX_PRIORITY: Key = Key::new("x-max-priority", Shape::Count, Precedence::ArgumentOnly)
    .field(|options| options.extras.as_ref()?.max_priority.map(count));

pub(crate) static KEYS: [Key; 14] = [
    QUEUE_TYPE,
    MAX_LENGTH,
    MAX_BYTES,
    OVERFLOW,
    MESSAGE_TTL,
    DELIVERY_LIMIT,
    DEAD_LETTER_EXCHANGE,
    DEAD_LETTER_KEY,
    DEAD_LETTER_STRATEGY,
    Key::new("x-expires", Shape::Count, Precedence::Smallest),
    Key::new("x-max-age", Shape::Text, Precedence::ByType),
    Key::new("x-consumer-timeout", Shape::Count, Precedence::Smallest),
    MAX_PRIORITY,
    Key::new("x-single-active-consumer", Shape::Flag, Precedence::ArgumentOnly),
];

/// The setting with this name in a policy.
pub(crate) fn named(name: &str) -> Option<&'static Key> {
    KEYS.iter().find(|key| key.name() == name)
}

/// Whether a setting, named as in a policy, leaves a queue's messages alone. Most say where a broker keeps them.
pub(super) fn is_inert(name: &str, value: &Value) -> bool {
    const PREFIXES: [&str; 4] = ["ha-", "max-in-memory-", "stream-", "quorum-"];
    const NAMES: [&str; 8] = [
        "queue-mode",
        "queue-version",
        "queue-leader-locator",
        "queue-master-locator",
        "initial-cluster-size",
        "target-group-size",
        "internal-purpose",
        "alternate-exchange",
    ];
    let is_default = matches!(value, Value::Void | Value::Bool(false)) || value.as_str() == Some("at-most-once");
    is_default || NAMES.contains(&name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
