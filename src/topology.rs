//! Exchanges, queues and bindings as plain data.

use crate::Headers;
use crate::settings::{ApplyTo, Origin, Policies, Policy, Queue, Setting, Standing};
use std::{fmt, sync::Arc};

/// The exchanges that every topology has. The first is the default exchange.
pub(crate) const PREDECLARED: [(&str, ExchangeKind); 7] = [
    ("", ExchangeKind::Direct),
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.topic", ExchangeKind::Topic),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
    (TRACE_EXCHANGE, ExchangeKind::Topic),
];
/// The internal topic exchanges that a broker makes if it is set to publish its events or its log.
pub(crate) const OPTIONAL_EXCHANGES: [&str; 2] = ["amq.rabbitmq.event", "amq.rabbitmq.log"];
/// Only a broker gives names that start so.
pub(crate) const RESERVED_PREFIX: &str = "amq.";
/// How the name of a queue starts that was declared without one.
pub(crate) const GENERATED_PREFIX: &str = "amq.gen-";
/// The type of the delayed-message plugin's exchanges.
pub(crate) const DELAYED: &str = "x-delayed-message";
/// The name of an alternate exchange's argument, and of its key in a policy.
pub(crate) const ALTERNATE: &str = "alternate-exchange";
pub(crate) const TRACE_EXCHANGE: &str = "amq.rabbitmq.trace";

/// A name without the line breaks that RabbitMQ drops from it, if it has any.
pub(crate) fn without_line_breaks(name: &str) -> Option<String> {
    name.contains(['\r', '\n']).then(|| name.replace(['\r', '\n'], ""))
}

/// How an exchange chooses among its bindings.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ExchangeKind {
    /// Those whose key equals the routing key.
    Direct,
    /// All of them.
    Fanout,
    /// Those whose pattern matches the routing key: `*` takes one word, `#` any number.
    Topic,
    /// Those whose MQTT topic filter matches the routing key. `/` separates the levels, `+` takes one level, and a
    /// final `#` takes any number. A wildcard in the first level does not match a key that starts with `$`.
    ///
    /// A filter that MQTT forbids is refused, and [a key that it forbids](Self::check_key) matches nothing.
    Mqtt,
    /// Those whose NATS subject matches the routing key. `.` separates the tokens, `*` takes one token, and a final `>`
    /// takes one or more.
    ///
    /// A subject that NATS forbids is refused, and [a key that it forbids](Self::check_key) matches nothing.
    Nats,
    /// Those whose arguments match the message's headers.
    Headers,
    /// One of them, by a hash of the routing key or of the header that the `hash-header` argument names.
    /// A binding's key is its weight.
    ConsistentHash,
    /// One of them, by a hash of the routing key, `CC` and `BCC`, modulo their number. Binding keys do not count.
    ModulusHash,
    /// A RabbitMQ plugin type whose rules are unknown here. A message that reaches it is an error.
    Plugin(String),
}

impl ExchangeKind {
    /// RabbitMQ's name for the type.
    ///
    /// RabbitMQ has no [`Mqtt`](Self::Mqtt) or [`Nats`](Self::Nats) exchange, so those are named as plugins that no
    /// broker has. A broker then refuses an export that contains one, and does not route by other rules.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Mqtt => "x-leveret-mqtt",
            Self::Nats => "x-leveret-nats",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
            Self::ModulusHash => "x-modulus-hash",
            Self::Plugin(name) => name,
        }
    }

    /// Whether it picks one binding by a hash.
    pub fn is_hash(&self) -> bool {
        matches!(self, Self::ConsistentHash | Self::ModulusHash)
    }
}

impl fmt::Display for ExchangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// What an exchange is declared with. A bare [`ExchangeKind`] converts into the defaults.
///
/// ```
/// use leveret::{ExchangeKind, ExchangeOptions, Router};
///
/// let router = Router::new();
/// router.declare_exchange("orders", ExchangeOptions::new(ExchangeKind::Topic).alternate("amq.fanout"))?;
/// let strays = router.declare_queue("strays")?;
/// router.bind("amq.fanout", "strays", "")?;
/// assert_eq!(router.reader().route("orders", "unheard.of", &[])?, [strays]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExchangeOptions {
    /// How it routes.
    pub kind: ExchangeKind,
    /// Only other exchanges may send to it.
    pub internal: bool,
    /// It is deleted with the last binding that leads from it.
    pub auto_delete: bool,
    /// Kept for export. Nothing here is written to disk.
    pub durable: bool,
    /// The exchange that gets the messages which match no binding.
    pub alternate: Option<String>,
    /// The plugin type that routes as `kind`, such as `x-delayed-message`. Kept for export.
    pub declared_type: Option<String>,
    /// The other arguments. Only `hash-header` and `hash-property` affect routing.
    pub arguments: Headers,
    pub(crate) policies: Policies,
}

impl ExchangeOptions {
    /// A durable exchange with nothing else set.
    pub fn new(kind: ExchangeKind) -> Self {
        Self {
            kind,
            internal: false,
            auto_delete: false,
            durable: true,
            alternate: None,
            declared_type: None,
            arguments: Headers::new(),
            policies: Policies::default(),
        }
    }

    /// Refuses publishes; only other exchanges may send to it.
    pub fn internal(self) -> Self {
        Self { internal: true, ..self }
    }

    /// Deletes it with the last binding that leads from it.
    pub fn auto_delete(self) -> Self {
        Self { auto_delete: true, ..self }
    }

    /// Sets whether an export calls the exchange durable.
    pub fn durable(self, durable: bool) -> Self {
        Self { durable, ..self }
    }

    /// Passes messages that match no binding to this exchange, if it exists at the time.
    pub fn alternate(self, exchange: impl Into<String>) -> Self {
        Self { alternate: Some(exchange.into()), ..self }
    }

    /// Sets the other arguments.
    pub fn arguments(self, arguments: impl Into<Headers>) -> Self {
        Self { arguments: arguments.into(), ..self }
    }

    /// Whether it was declared as an `x-delayed-message` exchange.
    pub fn is_delayed(&self) -> bool {
        self.declared_type.as_deref() == Some(DELAYED)
    }
}

impl From<ExchangeKind> for ExchangeOptions {
    fn from(kind: ExchangeKind) -> Self {
        Self::new(kind)
    }
}

/// A declared exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exchange {
    /// Its name; empty for the default exchange.
    pub name: Arc<str>,
    /// What it was declared with.
    pub options: ExchangeOptions,
    /// The alternate exchange that a policy gives it.
    pub policy_alternate: Option<String>,
}

impl Exchange {
    /// The alternate exchange in force: the declared one, or else the policy's.
    pub fn alternate(&self) -> Option<&str> {
        self.options.alternate.as_deref().or(self.policy_alternate.as_deref())
    }

    /// The [`alternate`](Self::alternate) exchange with its origin.
    pub fn alternate_setting(&self) -> Option<Setting<'_>> {
        let value = self.alternate()?.into();
        let origin = match self.options.policies.winners(ApplyTo::Exchanges) {
            _ if self.options.alternate.is_some() => Origin::Argument,
            [Some(policy), _] if policy.definition.get(ALTERNATE) == Some(&value) => Origin::Policy(policy),
            _ => Origin::Options,
        };
        Some(Setting { name: ALTERNATE, value, origin })
    }

    /// The policies of its definitions file that match it, highest priority first, and how each fares.
    pub fn policies(&self) -> impl Iterator<Item = (&Policy, Standing<'_>)> {
        self.options.policies.standings(ApplyTo::Exchanges)
    }

    /// The settings that change what RabbitMQ does with its messages and have no effect here: federation,
    /// sharding and deduplication.
    pub fn ignored_settings(&self) -> Vec<&str> {
        let [policy, _] = self.options.policies.winners(ApplyTo::Exchanges);
        let settings = policy.into_iter().flat_map(|policy| policy.definition.iter()).chain(&*self.options.arguments);
        let is_ignored = |name: &&str| {
            name.starts_with("federation-upstream") || matches!(*name, "shards-per-node" | "x-message-deduplication")
        };
        settings.map(|(name, _)| &**name).filter(is_ignored).collect()
    }

    /// Whether this is the default exchange or one of the `amq.*` exchanges that every topology has.
    pub fn is_predeclared(&self) -> bool {
        PREDECLARED.iter().any(|(name, _)| **name == *self.name)
    }
}

/// Where a binding leads. A queue and an exchange may share a name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Destination {
    /// The queue with this name.
    Queue(Arc<str>),
    /// The exchange with this name.
    Exchange(Arc<str>),
}

impl Destination {
    /// The queue's or the exchange's name.
    pub fn name(&self) -> &str {
        let (Self::Queue(name) | Self::Exchange(name)) = self;
        name
    }
}

/// A binding. All four fields make its identity, except for the order of the arguments.
///
/// ```
/// use leveret::{Binding, Headers, Router};
///
/// let router = Router::new();
/// let reports = router.declare_queue("reports")?;
/// router.add_binding(&Binding::queue("amq.headers", "reports", "").arguments([("format", "pdf")]))?;
/// assert_eq!(router.reader().route("amq.headers", "", &Headers::from([("format", "pdf")]))?, [reports]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Binding {
    /// The exchange that it leads from.
    pub source: Arc<str>,
    /// Where it leads.
    pub destination: Destination,
    /// The key of a direct exchange, the pattern of a topic exchange or the weight on a consistent hash.
    pub key: Box<str>,
    /// What a headers exchange tests.
    pub arguments: Headers,
}

impl Binding {
    /// A binding from an exchange to a queue.
    pub fn queue(source: impl Into<Arc<str>>, queue: impl Into<Arc<str>>, key: impl Into<Box<str>>) -> Self {
        Self::new(source.into(), Destination::Queue(queue.into()), key.into())
    }

    /// A binding from one exchange to another.
    pub fn exchange(source: impl Into<Arc<str>>, destination: impl Into<Arc<str>>, key: impl Into<Box<str>>) -> Self {
        Self::new(source.into(), Destination::Exchange(destination.into()), key.into())
    }

    fn new(source: Arc<str>, destination: Destination, key: Box<str>) -> Self {
        Self { source, destination, key, arguments: Headers::new() }
    }

    /// Sets the arguments.
    pub fn arguments(self, arguments: impl Into<Headers>) -> Self {
        Self { arguments: arguments.into(), ..self }
    }
}

/// Everything in one virtual host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// The exchanges. The predeclared ones may be left out.
    pub exchanges: Vec<Exchange>,
    /// The queues.
    pub queues: Vec<Queue>,
    /// The bindings. Their order matters only to a consistent-hash exchange.
    pub bindings: Vec<Binding>,
}
