//! Works out the value of each setting, and where it came from.

use super::keys::{self, KEYS, Key, Precedence};
use super::{Feature, Overflow, Policy, QueueOptions, QueueType, Standing, Target};
use crate::{Queue, Value};
use std::{sync::Arc, time::Duration};

/// RabbitMQ's default since 4.0.
const QUORUM_DELIVERY_LIMIT: i64 = 20;
/// A quorum queue's priorities since RabbitMQ 4.3. The default is the one that AMQP 1.0 prescribes.
const STRICT_QUORUM_PRIORITIES: Priorities = Priorities::Strict { max: 31, default: 4 };

/// The settings that an engine acts on, as they stand after options, arguments and policies.
///
/// ```
/// use leveret::{Overflow, QueueOptions, QueueType, Router};
///
/// let router = Router::new();
/// let options = QueueOptions::default().queue_type(QueueType::Quorum).arguments([("x-max-length", 100)]);
/// let jobs = router.declare_queue_with("jobs", options)?;
///
/// let snapshot = router.snapshot();
/// let settings = snapshot.queue_settings(jobs).unwrap();
/// assert_eq!((settings.capacity, settings.overflow), (Some(100), Overflow::DropHead));
/// assert_eq!(settings.delivery_limit, Some(20));
/// # Ok::<(), leveret::TopologyError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct QueueSettings {
    /// Its type.
    pub queue_type: QueueType,
    /// How many messages fill it. With `None` it states no limit, and an engine applies its default.
    pub capacity: Option<usize>,
    /// How many bytes of payload fill it.
    pub max_bytes: Option<u64>,
    /// What it does when full.
    pub overflow: Overflow,
    /// How long a message may wait in it.
    pub message_ttl: Option<Duration>,
    /// How often a message may be put back. It is delivered once more than that.
    pub delivery_limit: Option<u32>,
    /// Where its dead letters go. Without one they are lost.
    pub dead_letter_exchange: Option<Arc<str>>,
    /// The routing key of its dead letters. Without one each keeps its own.
    pub dead_letter_key: Option<Arc<str>>,
    /// How it orders messages that have priorities.
    pub priorities: Priorities,
    /// Whether a message that a consumer puts back joins the back of the queue, and not its old place.
    pub requeues_to_back: bool,
    /// Whether it takes dead letters while it is full, although it refuses what is published.
    pub takes_dead_letters_when_full: bool,
    /// Whether it has a delivery limit that `basic.nack` counts towards. `basic.reject` and the loss of a consumer
    /// always count.
    pub counts_nacks: bool,
    /// Whether it keeps each dead letter until a queue has accepted it. The strategy `at-least-once` has that effect
    /// only on a quorum queue with a dead-letter exchange and the overflow `reject-publish`.
    pub dead_letters_at_least_once: bool,
}

/// How a queue orders messages by their priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Priorities {
    /// It pays no heed to priorities.
    #[default]
    Ignored,
    /// A message with a higher priority always comes first.
    Strict {
        /// Any higher priority counts as this one.
        max: u8,
        /// The priority of a message that has none.
        default: u8,
    },
    /// Priorities from 5 up are high, and the rest normal. Two high messages come out for each normal one, so that
    /// neither kind starves.
    HighAndNormal,
}

/// One setting in force on a queue or an exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting<'a> {
    /// Its name in a policy, such as `message-ttl`.
    pub name: &'static str,
    /// Its value, in RabbitMQ's units.
    pub value: Value<'a>,
    /// Where the value came from.
    pub origin: Origin<'a>,
}

/// Where the value of a [`Setting`] came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin<'a> {
    /// A field of the options.
    Options,
    /// One of RabbitMQ's arguments.
    Argument,
    /// A policy or an operator policy.
    Policy(&'a Policy),
    /// Nothing sets it, and this is what RabbitMQ or the vhost does then.
    Default,
}

impl Queue {
    /// The settings that an engine acts on. [`Snapshot::queue_settings`](crate::Snapshot::queue_settings) has them
    /// ready.
    pub fn settings(&self) -> QueueSettings {
        Sources::of(&self.options).settings()
    }

    /// One setting with its origin, by its name in a policy: `queue-type`, `max-length`, `max-length-bytes`,
    /// `overflow`, `message-ttl`, `delivery-limit`, `dead-letter-exchange`, `dead-letter-routing-key`,
    /// `dead-letter-strategy`, `expires`, `max-age`, `consumer-timeout`, `max-priority` or `single-active-consumer`.
    ///
    /// ```
    /// use leveret::policy::Origin;
    /// use leveret::{Queue, QueueOptions, Value};
    ///
    /// let queue = Queue { name: "reply".into(), options: QueueOptions::default().arguments([("x-expires", 9000)]) };
    /// let expires = queue.setting("expires").unwrap();
    /// assert_eq!((expires.value, expires.origin), (Value::Int(9000), Origin::Argument));
    /// ```
    pub fn setting(&self, name: &str) -> Option<Setting<'_>> {
        Sources::of(&self.options).get(keys::named(name)?)
    }

    /// Every [`setting`](Self::setting) that has a value.
    pub fn all_settings(&self) -> impl Iterator<Item = Setting<'_>> {
        let sources = Sources::of(&self.options);
        KEYS.iter().filter_map(move |key| sources.get(key))
    }

    /// The policies and operator policies that match it, highest priority first, and how each fares.
    pub fn policies(&self) -> impl Iterator<Item = (&Policy, Standing<'_>)> {
        self.options.policies.standings(&self.options)
    }

    /// Whether a RabbitMQ cluster keeps its messages on more than one node: it is a quorum queue, a stream, or a
    /// classic queue that a policy mirrors on a version that has mirroring.
    pub fn is_replicated(&self) -> bool {
        let (sources, arguments) = (Sources::of(&self.options), &self.options.arguments);
        let nodes = match sources.queue_type {
            QueueType::Quorum => arguments.get("x-quorum-initial-group-size"),
            QueueType::Stream => arguments.get("x-initial-cluster-size"),
            QueueType::Classic => {
                let mut definitions = sources.policies.into_iter().flatten().map(|policy| &policy.definition);
                match definitions.rfind(|definition| definition.get("ha-mode").is_some()) {
                    Some(mirror) if self.options.version.has(Feature::MirroredQueues) => mirror.get("ha-params"),
                    _ => return false,
                }
            }
        };
        !matches!(nodes, Some(Value::Int(1))) && !matches!(nodes, Some(Value::Array(names)) if names.len() == 1)
    }

    /// The arguments and policy keys that an engine does not act on, such as `x-expires`. Those that only say
    /// how a broker stores or replicates the queue are left out.
    pub fn ignored_settings(&self) -> Vec<&str> {
        let sources = Sources::of(&self.options);
        let is_ignored = |name: &str, value: &Value| match keys::named(name) {
            Some(key) if key.is_acted_on() => sources.queue_type == QueueType::Stream,
            _ => !keys::is_inert(name, value),
        };
        let arguments = self.options.arguments.iter().filter(|(name, value)| match name.strip_prefix("x-") {
            Some(name) => is_ignored(name, value),
            None => keys::named(name).is_some(),
        });
        let of_policies = sources.policies.into_iter().flatten().flat_map(|policy| policy.definition.iter());
        let of_policies = of_policies.filter(|(name, value)| is_ignored(name, value));
        let mut names = Vec::from_iter(arguments.chain(of_policies).map(|(name, _)| &**name));
        names.extend((sources.queue_type == QueueType::Stream).then_some(keys::QUEUE_TYPE.argument));
        names.sort_unstable();
        names.dedup();
        names
    }
}

impl From<&QueueOptions> for Target {
    fn from(options: &QueueOptions) -> Self {
        Self { kind: options.type_in_force().into(), version: options.version }
    }
}

impl QueueOptions {
    /// What the queue itself says of a setting, by a field or else by an argument.
    pub(crate) fn declared(&self, key: &Key) -> Option<Setting<'_>> {
        let (value, origin) = match key.field.and_then(|field| field(self)) {
            Some(value) => (value, Origin::Options),
            None => (borrowed(self.arguments.get(key.argument), key)?, Origin::Argument),
        };
        Some(Setting { name: key.name(), value, origin })
    }

    pub(crate) fn type_in_force(&self) -> QueueType {
        self.type_under(self.default_type)
    }

    /// Its type in a vhost with this default, which is passed over for a queue that only a classic one can be.
    pub(crate) fn type_under(&self, default: QueueType) -> QueueType {
        let declared = self.declared(&keys::QUEUE_TYPE).filter(|it| it.value.as_str() != Some(QueueType::UNDEFINED));
        let declared = declared.and_then(|setting| QueueType::parse(setting.value.as_str()?));
        declared.unwrap_or(if self.durable && !self.auto_delete { default } else { QueueType::Classic })
    }
}

/// A value, if it is one that the setting takes.
fn borrowed<'a>(value: Option<&'a Value<'static>>, key: &Key) -> Option<Value<'a>> {
    value.filter(|value| key.shape.admits(value)).map(|value| value.as_str().map_or_else(|| value.clone(), Value::from))
}

/// All that has a say in one queue's settings.
pub(super) struct Sources<'a> {
    options: &'a QueueOptions,
    queue_type: QueueType,
    /// The policy in force, and the operator policy.
    policies: [Option<&'a Policy>; 2],
}

impl<'a> Sources<'a> {
    pub(super) fn of(options: &'a QueueOptions) -> Self {
        let queue_type = options.type_in_force();
        Self { options, queue_type, policies: options.policies.winners(options) }
    }

    pub(super) fn without_policies(self) -> Self {
        Self { policies: [None; 2], ..self }
    }

    pub(super) fn settings(&self) -> QueueSettings {
        let count = |key| match self.acted_on(key)?.value {
            Value::Int(count) => u64::try_from(count).ok(),
            _ => None,
        };
        let text = |key| self.acted_on(key)?.value.as_str().map(Arc::from);
        // A queue that RabbitMQ would never find full must lose nothing at an engine's default capacity either.
        let overflow = self.overflow().filter(|it| it.origin == Origin::Options || self.limits().next().is_some());
        let overflow = overflow.and_then(|setting| Overflow::parse(setting.value.as_str()?));
        let (is_quorum, version) = (self.queue_type == QueueType::Quorum, self.options.version);
        let delivery_limit = count(&keys::DELIVERY_LIMIT).map(|limit| limit.try_into().unwrap_or(u32::MAX));
        QueueSettings {
            queue_type: self.queue_type,
            capacity: count(&keys::MAX_LENGTH).map(|length| length.try_into().unwrap_or(usize::MAX)),
            max_bytes: count(&keys::MAX_BYTES),
            overflow: overflow.unwrap_or(Overflow::Block),
            message_ttl: count(&keys::MESSAGE_TTL).map(Duration::from_millis),
            delivery_limit,
            dead_letter_exchange: text(&keys::DEAD_LETTER_EXCHANGE),
            dead_letter_key: text(&keys::DEAD_LETTER_KEY),
            priorities: match (self.queue_type, count(&keys::MAX_PRIORITY)) {
                (QueueType::Classic, Some(max @ 1..)) => Priorities::Strict { max: max.min(255) as u8, default: 0 },
                (QueueType::Quorum, _) if version.has(Feature::StrictQuorumPriorities) => STRICT_QUORUM_PRIORITIES,
                (QueueType::Quorum, _) if version.has(Feature::QuorumPriorities) => Priorities::HighAndNormal,
                _ => Priorities::Ignored,
            },
            requeues_to_back: is_quorum && delivery_limit.is_none() && version.has(Feature::RequeueToBack),
            takes_dead_letters_when_full: is_quorum,
            counts_nacks: delivery_limit.is_some() && (!is_quorum || version.has(Feature::CountedNacks)),
            dead_letters_at_least_once: is_quorum && self.asks_for_at_least_once(),
        }
    }

    fn asks_for_at_least_once(&self) -> bool {
        let is = |key, text| self.given(key).is_some_and(|setting| setting.value.as_str() == Some(text));
        is(&keys::DEAD_LETTER_STRATEGY, "at-least-once")
            && is(&keys::OVERFLOW, Overflow::RejectPublish.as_str())
            && self.given(&keys::DEAD_LETTER_EXCHANGE).is_some()
    }

    /// A stream's limit in bytes says how much history it keeps, not when it is full.
    fn acted_on(&self, key: &Key) -> Option<Setting<'a>> {
        self.get(key).filter(|setting| self.queue_type != QueueType::Stream || setting.origin == Origin::Options)
    }

    /// The value in force, defaults included.
    pub(super) fn get(&self, key: &Key) -> Option<Setting<'a>> {
        let given = self.given(key);
        let setting = |value, origin| Some(Setting { name: key.name(), value, origin });
        match key.name() {
            "queue-type" => setting(self.queue_type.as_str().into(), given.map_or(Origin::Default, |it| it.origin)),
            "overflow" => self.overflow(),
            "delivery-limit" if self.queue_type == QueueType::Quorum => self.quorum_delivery_limit(given),
            "dead-letter-routing-key" => given.filter(|_| self.given(&keys::DEAD_LETTER_EXCHANGE).is_some()),
            _ => given,
        }
    }

    fn quorum_delivery_limit(&self, given: Option<Setting<'a>>) -> Option<Setting<'a>> {
        let limit = |returns: i64, origin| Setting { name: keys::DELIVERY_LIMIT.name(), value: returns.into(), origin };
        if self.options.version.has(Feature::DefaultDeliveryLimit) {
            return given.or(Some(limit(QUORUM_DELIVERY_LIMIT, Origin::Default)));
        }
        // Before a negative limit meant none, it was a number like any other, which the first return exceeds.
        match self.options.declared(&keys::DELIVERY_LIMIT) {
            Some(Setting { value: Value::Int(..0), origin, .. }) => Some(limit(0, origin)),
            _ => given,
        }
    }

    fn limits(&self) -> impl Iterator<Item = Setting<'a>> {
        [&keys::MAX_LENGTH, &keys::MAX_BYTES].into_iter().filter_map(|key| self.acted_on(key))
    }

    fn overflow(&self) -> Option<Setting<'a>> {
        let drop_head =
            |origin| Setting { name: keys::OVERFLOW.name(), value: Overflow::DropHead.as_str().into(), origin };
        let Some(given) = self.given(&keys::OVERFLOW) else {
            return self.limits().any(|limit| limit.origin != Origin::Options).then(|| drop_head(Origin::Default));
        };
        let asks_for_dlx = given.value.as_str() == Some(Overflow::RejectPublishDlx.as_str());
        Some(if asks_for_dlx && self.queue_type == QueueType::Quorum { drop_head(given.origin) } else { given })
    }

    /// The value that the queue or a policy gives.
    fn given(&self, key: &Key) -> Option<Setting<'a>> {
        let own = self.options.declared(key).filter(|own| own.origin == Origin::Options || self.takes_argument(key));
        let [policy, operator] = self.policies.map(|policy| {
            let value = borrowed(policy?.definition.get(key.name()), key)?;
            Some(Setting { name: key.name(), value, origin: Origin::Policy(policy?) })
        });
        // As an unsigned number, "no limit" is above every limit.
        let size = |setting: &Setting| if let Value::Int(number) = setting.value { number as u64 } else { u64::MAX };
        match key.precedence {
            Precedence::SmallestUnlessStream if self.queue_type == QueueType::Stream => {
                [policy, operator].into_iter().flatten().min_by_key(size).or(own)
            }
            Precedence::Smallest | Precedence::SmallestUnlessStream => {
                [own, policy, operator].into_iter().flatten().min_by_key(size)
            }
            Precedence::ByType if self.queue_type != QueueType::Classic => operator.or(policy).or(own),
            Precedence::ByType | Precedence::Argument => own.or(operator).or(policy),
            Precedence::ArgumentOnly => own,
        }
    }

    fn takes_argument(&self, key: &Key) -> bool {
        self.queue_type != QueueType::Stream || matches!(key.name(), "queue-type" | "max-length-bytes" | "max-age")
    }
}
