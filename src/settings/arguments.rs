//! A queue's options as RabbitMQ's arguments: checking them, comparing them and writing them.

use super::keys::{self, KEYS, Key};
use super::resolve::Sources;
use super::{Extras, Origin, Overflow, QueueOptions, QueueType};
use crate::{Headers, Queue, TopologyError, Value};
use std::collections::BTreeMap;

impl Queue {
    /// Options that state by themselves, without a policy, all that is in force on this queue. What an engine acts on
    /// is set as if by their methods, so calling one of those again overrides it.
    pub fn effective_options(&self) -> QueueOptions {
        let (settings, own) = (self.settings(), &self.options);
        let mut arguments: BTreeMap<_, _> = own.arguments.iter().cloned().collect();
        let sources = Sources::of(own);
        let max_priority = self.setting("max-priority").and_then(|setting| match setting.value {
            Value::Int(max) => u8::try_from(max).ok(),
            _ => None,
        });
        for key in &KEYS {
            arguments.remove(key.argument);
            let Some(setting) = sources.get(key) else { continue };
            let has_no_field = match key.name() {
                "max-length-bytes" => settings.max_bytes.is_none(),
                "delivery-limit" => settings.delivery_limit.is_none(),
                "max-priority" => max_priority.is_none(),
                // Without a limit it matters only to this strategy, which needs `reject-publish`.
                "overflow" => settings.overflow == Overflow::Block && self.setting("dead-letter-strategy").is_some(),
                _ => !key.is_acted_on(),
            };
            if has_no_field {
                arguments.insert(key.argument.into(), setting.value.into_owned());
            }
        }
        let extras = Extras {
            max_bytes: settings.max_bytes,
            message_ttl: settings.message_ttl,
            delivery_limit: settings.delivery_limit,
            max_priority,
            dead_letter_exchange: settings.dead_letter_exchange,
            dead_letter_key: settings.dead_letter_key,
        };
        QueueOptions {
            capacity: settings.capacity,
            overflow: settings.overflow,
            extras: extras.unless_empty(),
            queue_type: Some(settings.queue_type),
            auto_delete: own.auto_delete,
            durable: own.durable,
            version: own.version,
            arguments: arguments.into_iter().collect(),
            ..QueueOptions::default()
        }
    }
}

impl QueueOptions {
    /// The arguments that declare this queue on RabbitMQ, sorted. They leave out what policies give it.
    ///
    /// RabbitMQ has no queue that blocks when full, and no delivery limit on a classic queue. Those limits are
    /// written under names that it ignores, such as `x-leveret-capacity`.
    ///
    /// ```
    /// use leveret::{Headers, QueueOptions};
    ///
    /// let options = QueueOptions::default().dead_letter_exchange("dead");
    /// assert_eq!(options.to_arguments(), Headers::from([("x-dead-letter-exchange", "dead")]));
    /// ```
    pub fn to_arguments(&self) -> Headers {
        self.to_arguments_under(QueueType::Classic)
    }

    /// The same for a vhost with this default type.
    pub(crate) fn to_arguments_under(&self, default: QueueType) -> Headers {
        let own = Sources::of(self).without_policies().settings();
        let mut arguments: BTreeMap<_, _> = self.arguments.iter().rev().cloned().collect();
        for key in &KEYS {
            let Some(setting) = self.declared(key).filter(|it| it.origin == Origin::Options) else { continue };
            let name = match key.name() {
                "max-length" if own.overflow == Overflow::Block => Self::BLOCKING_CAPACITY,
                "max-length-bytes" if own.overflow == Overflow::Block => Self::BLOCKING_BYTES,
                "delivery-limit" if own.queue_type != QueueType::Quorum => Self::CLASSIC_DELIVERY_LIMIT,
                _ => key.argument,
            };
            arguments.remove(key.argument);
            arguments.insert(name.into(), setting.value.into_owned());
        }
        if own.overflow != Overflow::Block && own.capacity.is_none() && own.max_bytes.is_none() {
            arguments.insert(keys::MAX_LENGTH.argument.into(), keys::count(Self::DEFAULT_CAPACITY));
        }
        if own.queue_type != QueueType::Classic || own.queue_type != self.type_under(default) {
            arguments.entry(keys::QUEUE_TYPE.argument.into()).or_insert(own.queue_type.as_str().into());
        }
        arguments.into_iter().collect()
    }

    pub(crate) const BLOCKING_CAPACITY: &str = "x-leveret-capacity";
    pub(crate) const BLOCKING_BYTES: &str = "x-leveret-max-bytes";
    pub(crate) const CLASSIC_DELIVERY_LIMIT: &str = "x-leveret-delivery-limit";

    /// Refuses a value that a setting does not take, whether it is the queue's own or a policy's.
    pub(crate) fn check_values(&self, queue: &str) -> Result<(), TopologyError> {
        let policies = self.policies.winners(self);
        for key in KEYS.iter().filter(|key| key.is_acted_on()) {
            let field = key.field.and_then(|field| field(self));
            let own = [field.as_ref(), self.arguments.get(key.argument)].map(|value| (key.argument, value));
            let of_policies = policies.map(|policy| (key.name(), policy.and_then(|it| it.definition.get(key.name()))));
            for (setting, value) in own.into_iter().chain(of_policies) {
                if value.is_some_and(|value| *value != Value::Void && !key.shape.admits(value)) {
                    let expected = key.shape.expected();
                    return Err(TopologyError::BadSetting { queue: queue.into(), setting, expected });
                }
            }
        }
        Ok(())
    }

    /// The first property in which a second declaration differs from this one. As on RabbitMQ, what a policy gives
    /// the queue need not be repeated, and arguments that are no settings are not compared.
    pub(crate) fn first_difference(&self, new: &Self) -> Option<&'static str> {
        let fields = [
            ("durable", self.durable == new.durable),
            ("auto_delete", self.auto_delete == new.auto_delete),
            ("x-queue-type", self.type_in_force() == new.type_under(self.default_type.max(new.default_type))),
        ];
        let is_same = |key: &Key| match key.name() {
            "queue-type" | "consumer-timeout" => true,
            "overflow" => self.own_overflow() == new.own_overflow(),
            _ => self.declared(key).map(|it| it.value) == new.declared(key).map(|it| it.value),
        };
        let property = |key: &Key| match key.name() {
            "max-length" => "capacity",
            "overflow" => "overflow",
            _ => key.argument,
        };
        let settings = KEYS.iter().map(|key| (property(key), is_same(key)));
        // A queue's settings are fixed when it is made, so a policy that comes later cannot take effect.
        let keeps_policy = new.policies.is_empty()
            || Sources::of(self).settings() == Sources::of(&Self { version: self.version, ..new.clone() }).settings();
        let mut properties = fields.into_iter().chain(settings).chain([("policy", keeps_policy)]);
        properties.find(|(_, is_same)| !is_same).map(|(property, _)| property)
    }

    fn own_overflow(&self) -> Overflow {
        let declared = self.declared(&keys::OVERFLOW).and_then(|setting| Overflow::parse(setting.value.as_str()?));
        declared.unwrap_or_else(|| Sources::of(self).without_policies().settings().overflow)
    }
}
