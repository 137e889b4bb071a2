//! Policies, and which of those that match an exchange or a queue counts.

use super::{Feature, QueueType, Version};
use crate::Headers;
use std::{cmp::Reverse, sync::Arc};

/// Settings for every exchange or queue whose name matches a pattern.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    /// The vhost in which it applies.
    pub vhost: String,
    /// Its name, unique in the vhost.
    pub name: String,
    /// A Perl-style regular expression, looked for anywhere in a name.
    pub pattern: String,
    /// The kind of object it applies to.
    pub apply_to: ApplyTo,
    /// Of the policies that match an object, only the one with the highest priority counts.
    pub priority: i64,
    /// The settings.
    pub definition: Headers,
    /// Whether it is an operator policy: one of those applies on top of the ordinary one, and the
    /// smaller limit wins.
    pub operator: bool,
}

/// The objects that a [`Policy`] can apply to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApplyTo {
    /// Exchanges and queues.
    All,
    /// Exchanges.
    Exchanges,
    /// Queues of every type, streams included.
    Queues,
    /// Classic queues.
    ClassicQueues,
    /// Quorum queues.
    QuorumQueues,
    /// Streams.
    Streams,
}

impl ApplyTo {
    /// RabbitMQ's name for it, such as `quorum_queues`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Exchanges => "exchanges",
            Self::Queues => "queues",
            Self::ClassicQueues => "classic_queues",
            Self::QuorumQueues => "quorum_queues",
            Self::Streams => "streams",
        }
    }

    pub(crate) fn covers(self, object: Self) -> bool {
        self == object || self == Self::All || (self == Self::Queues && object != Self::Exchanges)
    }
}

/// What decides whether a policy can apply to an exchange or a queue, apart from the name.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) kind: ApplyTo,
    pub(super) version: Version,
}

/// For an exchange, which takes every policy on every version.
impl From<ApplyTo> for Target {
    fn from(kind: ApplyTo) -> Self {
        Self { kind, version: Version::default() }
    }
}

impl Target {
    /// Whether this setting keeps a whole policy from applying.
    fn lacks(self, setting: &str) -> bool {
        if setting == "queue-leader-locator" {
            return self.kind == ApplyTo::ClassicQueues && !self.version.has(Feature::ClassicLeaderLocator);
        }
        let of_streams = matches!(setting, "max-age" | "stream-max-segment-size-bytes" | "initial-cluster-size");
        let of_quorum_queues = matches!(
            setting,
            "delivery-limit"
                | "dead-letter-strategy"
                | "max-in-memory-length"
                | "max-in-memory-bytes"
                | "target-group-size"
        );
        let of_classic_queues = matches!(
            setting,
            "max-priority"
                | "queue-mode"
                | "queue-master-locator"
                | "ha-mode"
                | "ha-params"
                | "ha-sync-mode"
                | "ha-promote-on-shutdown"
                | "ha-promote-on-failure"
        );
        let of_both = matches!(
            setting,
            "expires" | "message-ttl" | "dead-letter-exchange" | "dead-letter-routing-key" | "max-length" | "overflow"
        );
        match self.kind {
            ApplyTo::ClassicQueues => of_streams || of_quorum_queues,
            ApplyTo::QuorumQueues => of_streams || of_classic_queues,
            ApplyTo::Streams => of_classic_queues || of_quorum_queues || of_both,
            ApplyTo::All | ApplyTo::Exchanges | ApplyTo::Queues => false,
        }
    }
}

impl From<QueueType> for ApplyTo {
    fn from(queue_type: QueueType) -> Self {
        match queue_type {
            QueueType::Classic => Self::ClassicQueues,
            QueueType::Quorum => Self::QuorumQueues,
            QueueType::Stream => Self::Streams,
        }
    }
}

/// How a policy fares among those that match one exchange or queue. Operator policies compete among themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing<'a> {
    /// It is in force.
    Wins,
    /// It has the winner's priority. RabbitMQ may pick either; here the first in the file wins.
    Ties,
    /// Its priority is lower than the winner's, so none of its settings counts.
    Loses,
    /// It is passed over whole, because the queue's type lacks this setting.
    Unsupported(&'a str),
}

/// The policies whose patterns match one name, highest priority first. Objects with the same ones share the list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Policies(Option<Arc<[Arc<Policy>]>>);

impl Policies {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn standings(&self, target: impl Into<Target>) -> impl Iterator<Item = (&Policy, Standing<'_>)> {
        let target = target.into();
        let covering =
            self.0.as_deref().into_iter().flatten().filter(move |policy| policy.apply_to.covers(target.kind));
        // The priority of the winning policy, and the priority of the winning operator policy.
        let mut winning_priorities = [None; 2];
        covering.map(move |policy| {
            let lacking = policy.definition.iter().find(|(setting, _)| target.lacks(setting));
            let winning = &mut winning_priorities[usize::from(policy.operator)];
            let standing = match (lacking, *winning) {
                (Some((setting, _)), _) => Standing::Unsupported(setting),
                (None, Some(priority)) if priority == policy.priority => Standing::Ties,
                (None, Some(_)) => Standing::Loses,
                (None, None) => {
                    *winning = Some(policy.priority);
                    Standing::Wins
                }
            };
            (&**policy, standing)
        })
    }

    /// The policy in force, and the operator policy.
    pub(crate) fn winners(&self, target: impl Into<Target>) -> [Option<&Policy>; 2] {
        let mut winners = [None; 2];
        for (policy, _) in self.standings(target).filter(|(_, standing)| *standing == Standing::Wins) {
            winners[usize::from(policy.operator)] = Some(policy);
        }
        winners
    }
}

impl FromIterator<Arc<Policy>> for Policies {
    fn from_iter<I: IntoIterator<Item = Arc<Policy>>>(policies: I) -> Self {
        let mut policies = Vec::from_iter(policies);
        policies.sort_by_key(|policy| (Reverse(policy.priority), policy.operator));
        Self((!policies.is_empty()).then(|| policies.into()))
    }
}
