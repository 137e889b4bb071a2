//! The arguments and policy keys that RabbitMQ takes, and with what values.
//!
//! It assumes that the plugins shipped with RabbitMQ are enabled. The rows for 3.13, 4.1 and 4.2 have been compared
//! with live brokers; where 4.3 differs, they follow RabbitMQ's source, guides and release notes.

use std::fmt;

use crate::QueueType::{self, Classic, Quorum, Stream};
use crate::Value;
use crate::settings::{Feature, Version};

/// One setting, on some versions. A setting whose use or values differ between versions has several rows,
/// and the first row that holds is the one that counts.
pub(super) struct Rule {
    /// Its name in a policy. As a queue's argument it has `x-` in front.
    pub name: &'static str,
    pub values: Values,
    /// The queue types that take it as an argument. The others refuse it, unless no type takes it.
    pub argument_of: &'static [QueueType],
    pub policies: Policies,
    /// A feature, and whether the row holds on the versions that have it or on those that lack it.
    condition: Option<(Feature, bool)>,
}

impl Rule {
    const fn with(self, feature: Feature) -> Self {
        Self { condition: Some((feature, true)), ..self }
    }

    const fn without(self, feature: Feature) -> Self {
        Self { condition: Some((feature, false)), ..self }
    }

    pub fn holds_on(&self, version: Version) -> bool {
        self.condition.is_none_or(|(feature, is_needed)| version.has(feature) == is_needed)
    }

    /// The oldest version on which the row holds.
    pub fn since(&self) -> Version {
        Version::ALL.iter().copied().find(|&version| self.holds_on(version)).unwrap_or(Version::NEWEST)
    }
}

/// Which policies may hold a setting.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Policies {
    None,
    Ordinary,
    OperatorToo,
}

#[derive(Clone, Copy)]
pub(super) enum Values {
    Any,
    Flag,
    Text,
    Between(i64, i64),
    OneOf(&'static [&'static str]),
    /// A number and a unit, such as `7D`.
    Age,
}

const COUNT: Values = Values::Between(0, i64::MAX);
const POSITIVE: Values = Values::Between(1, i64::MAX);
const TEN_YEARS_MS: i64 = 315_360_000_000;
const OVERFLOWS: Values = Values::OneOf(&["drop-head", "reject-publish", "reject-publish-dlx"]);
const LEADER_LOCATORS: Values = Values::OneOf(&["client-local", "balanced", "random", "least-leaders"]);
const LOCATORS: Values = Values::OneOf(&["client-local", "balanced", "random", "least-leaders", "min-masters"]);
const MASTER_LOCATORS: Values = Values::OneOf(&["client-local", "random", "min-masters"]);
const RETRY_TYPES: Values = Values::OneOf(&["disabled", "all", "failed", "returned"]);
const PROMOTIONS: Values = Values::OneOf(&["when-synced", "always"]);

const QUEUES: &[QueueType] = &[Classic, Quorum];
const EVERY_TYPE: &[QueueType] = &[Classic, Quorum, Stream];

const fn rule(name: &'static str, values: Values, argument_of: &'static [QueueType], policies: Policies) -> Rule {
    Rule { name, values, argument_of, policies, condition: None }
}

#[rustfmt::skip]
pub(super) static RULES: &[Rule] = {
    use Feature::*;
    use Policies::{None, OperatorToo, Ordinary};
    use Values::{Age, Any, Between, Flag, OneOf, Text};
    &[
        rule("queue-type", OneOf(&["classic", "quorum", "stream"]), EVERY_TYPE, None),
        rule("alternate-exchange", Text, &[], Ordinary),

        // Limits
        rule("max-length", COUNT, QUEUES, OperatorToo),
        rule("max-length-bytes", COUNT, EVERY_TYPE, OperatorToo),
        rule("overflow", OVERFLOWS, QUEUES, OperatorToo),
        rule("message-ttl", Between(0, TEN_YEARS_MS), QUEUES, None),
        rule("message-ttl", COUNT, &[], OperatorToo),
        rule("expires", Between(1, TEN_YEARS_MS), QUEUES, None),
        rule("expires", POSITIVE, &[], OperatorToo),
        rule("max-age", Age, &[Stream], Ordinary),

        // Dead letters and retries
        rule("dead-letter-exchange", Text, QUEUES, Ordinary),
        rule("dead-letter-routing-key", Text, QUEUES, Ordinary),
        rule("dead-letter-strategy", OneOf(&["at-most-once", "at-least-once"]), &[Quorum], Ordinary),
        rule("delivery-limit", Any, &[Quorum], None),
        rule("delivery-limit", COUNT, &[], OperatorToo).without(DefaultDeliveryLimit),
        rule("delivery-limit", Between(i64::MIN, i64::MAX), &[], OperatorToo).with(DefaultDeliveryLimit),
        rule("delayed-retry-type", Any, &[Quorum], None).with(DelayedRetry),
        rule("delayed-retry-type", RETRY_TYPES, &[], OperatorToo).with(DelayedRetry),
        rule("delayed-retry-min", COUNT, &[Quorum], OperatorToo).with(DelayedRetry),
        rule("delayed-retry-max", COUNT, &[Quorum], OperatorToo).with(DelayedRetry),

        // Consumers
        rule("max-priority", Between(0, 255), &[Classic], None),
        rule("single-active-consumer", Flag, QUEUES, None),
        rule("consumer-timeout", COUNT, &[], Ordinary),
        rule("consumer-timeout", COUNT, &[Quorum], None).with(QuorumConsumerTimeouts),
        rule("consumer-disconnected-timeout", COUNT, &[Quorum], Ordinary).with(QuorumConsumerTimeouts),

        // Storage
        rule("queue-mode", OneOf(&["default", "lazy"]), &[Classic], Ordinary),
        rule("queue-version", Between(1, 2), &[], OperatorToo),
        rule("queue-version", Between(1, 2), &[Classic], None).with(ClassicStorageV1),
        rule("queue-version", Between(2, 2), &[Classic], None).without(ClassicStorageV1),
        rule("max-in-memory-length", COUNT, &[Quorum], OperatorToo),
        rule("max-in-memory-bytes", COUNT, &[Quorum], OperatorToo),
        rule("stream-max-segment-size-bytes", Between(0, 3_000_000_000), &[Stream], Ordinary),
        rule("stream-filter-size-bytes", Between(16, 255), &[], Ordinary),

        // Placement
        rule("quorum-initial-group-size", POSITIVE, &[Quorum], None),
        rule("target-group-size", POSITIVE, &[], OperatorToo),
        rule("initial-cluster-size", POSITIVE, &[Stream], None),
        rule("initial-cluster-size", COUNT, &[], Ordinary),
        rule("queue-leader-locator", LEADER_LOCATORS, &[], Ordinary),
        rule("queue-leader-locator", LEADER_LOCATORS, &[Quorum, Stream], None).without(ClassicLeaderLocator),
        rule("queue-leader-locator", LOCATORS, EVERY_TYPE, None).with(ClassicLeaderLocator),
        rule("queue-master-locator", MASTER_LOCATORS, &[Classic], Ordinary).without(ClassicLeaderLocator),
        rule("queue-master-locator", Any, &[Classic], None).with(MasterLocator),
        rule("queue-master-locator", LOCATORS, &[], OperatorToo).with(MasterLocator),

        // Mirroring
        rule("ha-mode", OneOf(&["all", "exactly", "nodes"]), &[], OperatorToo).with(MirroredQueues),
        rule("ha-params", Any, &[], OperatorToo).with(MirroredQueues),
        rule("ha-sync-mode", OneOf(&["automatic", "manual"]), &[], OperatorToo).with(MirroredQueues),
        rule("ha-sync-batch-size", POSITIVE, &[], Ordinary).with(MirroredQueues),
        rule("ha-promote-on-shutdown", PROMOTIONS, &[], Ordinary).with(MirroredQueues),
        rule("ha-promote-on-failure", PROMOTIONS, &[], Ordinary).with(MirroredQueues),

        // Plugins
        rule("federation-upstream", Text, &[], Ordinary),
        rule("federation-upstream-set", Text, &[], Ordinary),
        rule("federation-upstream-pattern", Text, &[], Ordinary),
        rule("shards-per-node", COUNT, &[], Ordinary),
        rule("routing-key", Text, &[], Ordinary),
    ]
};

impl Values {
    pub fn admit(self, value: &Value<'_>) -> bool {
        match (self, value) {
            (Self::Any, _) | (Self::Flag, Value::Bool(_)) | (Self::Text, Value::Str(_)) => true,
            (Self::Between(least, most), Value::Int(number)) => (least..=most).contains(number),
            (Self::OneOf(choices), Value::Str(text)) => choices.contains(&&**text),
            (Self::Age, Value::Str(text)) => text
                .strip_suffix(['Y', 'M', 'D', 'h', 'm', 's'])
                .is_some_and(|digits| digits.bytes().all(|it| it.is_ascii_digit()) && digits.contains(|it| it != '0')),
            _ => false,
        }
    }
}

/// Completes "it must be".
impl fmt::Display for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Any => f.write_str("anything"),
            Self::Flag => f.write_str("true or false"),
            Self::Text => f.write_str("a string"),
            Self::Between(i64::MIN, _) => f.write_str("a whole number"),
            Self::Between(least, i64::MAX) => write!(f, "a whole number from {least} up"),
            Self::Between(least, most) if least == most => write!(f, "{least}"),
            Self::Between(least, most) => write!(f, "a whole number from {least} to {most}"),
            Self::OneOf(choices) => write!(f, "one of {}", choices.join(", ")),
            Self::Age => f.write_str(r#"a number with one of the units Y, M, D, h, m or s, such as "7D""#),
        }
    }
}
