//! The versions of RabbitMQ, and the one table of how they differ.
//!
//! A rule that holds on only some of them asks [`Version::has`] about a [`Feature`].

// Most of the table concerns importing.
#![cfg_attr(not(feature = "definitions"), allow(dead_code))]

use std::fmt;
use std::str::FromStr;

/// A series of RabbitMQ releases, taken at its latest patch. It decides what imports and how queues behave.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Version {
    /// 3.13, the last with mirrored queues.
    V3_13,
    /// 4.0, which gave quorum queues priorities and a default delivery limit.
    V4_0,
    /// 4.1, the last whose importer needs an exchange's `durable`.
    V4_1,
    /// 4.2. A queue that a program declares follows its rules.
    #[default]
    V4_2,
    /// 4.3, which refuses queues that are not durable.
    V4_3,
}

/// Something that only some versions of RabbitMQ have or do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feature {
    /// A quorum queue has a delivery limit of 20 by default, and a negative limit means none.
    DefaultDeliveryLimit,
    /// A quorum queue pays heed to priorities.
    QuorumPriorities,
    /// A quorum queue has 32 strict priorities, in place of a high and a normal one.
    StrictQuorumPriorities,
    /// A quorum queue with no delivery limit puts a returned message at the back.
    RequeueToBack,
    /// `basic.nack` counts towards a quorum queue's delivery limit, as `basic.reject` always does.
    CountedNacks,
    /// A quorum queue can delay a returned message.
    DelayedRetry,
    /// Consumer timeouts are arguments of quorum queues, which other queues refuse.
    QuorumConsumerTimeouts,
    /// Policies can mirror classic queues.
    MirroredQueues,
    /// A classic queue takes `queue-leader-locator`, and both locators take the same values.
    ClassicLeaderLocator,
    /// `queue-master-locator` is accepted.
    MasterLocator,
    /// A classic queue can ask for version 1 of the storage format.
    ClassicStorageV1,
    /// A queue that is not exclusive need not be durable.
    TransientQueues,
    /// The importer fills in an exchange's `durable`, and checks that a binding's key is a string.
    CheckedImport,
    /// Policy patterns, hash weights and the `#` words of a topic pattern have upper limits.
    SizeLimits,
    /// A topic permission must name an exchange that exists.
    CheckedTopicPermissions,
}

impl Feature {
    /// The first and the last version that have it.
    #[rustfmt::skip]
    const fn versions(self) -> (Version, Version) {
        use Version::{V3_13, V4_0, V4_2, V4_3};
        const NEWEST: Version = Version::NEWEST;
        match self {
            // How queues behave
            Self::DefaultDeliveryLimit    => (V4_0, NEWEST),
            Self::QuorumPriorities        => (V4_0, NEWEST),
            Self::StrictQuorumPriorities  => (V4_3, NEWEST),
            Self::RequeueToBack           => (V3_13, V4_2),
            Self::CountedNacks            => (V3_13, V4_2),
            Self::DelayedRetry            => (V4_3, NEWEST),
            Self::QuorumConsumerTimeouts  => (V4_3, NEWEST),
            Self::MirroredQueues          => (V3_13, V3_13),
            Self::ClassicLeaderLocator    => (V4_0, NEWEST),

            // What imports
            Self::MasterLocator           => (V3_13, V4_2),
            Self::ClassicStorageV1        => (V3_13, V4_2),
            Self::TransientQueues         => (V3_13, V4_2),
            Self::CheckedImport           => (V4_2, NEWEST),
            Self::SizeLimits              => (V4_3, NEWEST),
            Self::CheckedTopicPermissions => (V4_3, NEWEST),
        }
    }
}

impl Version {
    /// Every version whose rules are known, oldest first.
    pub const ALL: &[Self] = &[Self::V3_13, Self::V4_0, Self::V4_1, Self::V4_2, Self::V4_3];

    /// The newest whose rules are known. A definitions file that names no version follows its rules.
    pub const NEWEST: Self = Self::V4_3;

    /// Its name, such as `4.2`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::V3_13 => "3.13",
            Self::V4_0 => "4.0",
            Self::V4_1 => "4.1",
            Self::V4_2 => "4.2",
            Self::V4_3 => "4.3",
        }
    }

    pub(crate) fn has(self, feature: Feature) -> bool {
        let (first, last) = feature.versions();
        (first..=last).contains(&self)
    }

    /// The series whose rules are nearest to those of a release such as `4.1.3`.
    pub(crate) fn nearest(release: &str) -> Option<Self> {
        let mut numbers = release.split(['.', '-', '+']).map(str::parse::<u32>);
        Some(match (numbers.next()?.ok()?, numbers.next()?.ok()?) {
            (..4, _) => Self::V3_13,
            (4, 0) => Self::V4_0,
            (4, 1) => Self::V4_1,
            (4, 2) => Self::V4_2,
            _ => Self::NEWEST,
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A version of RabbitMQ whose rules are not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the versions of RabbitMQ whose rules are known are 3.13, 4.0, 4.1, 4.2 and 4.3")]
pub struct UnknownVersion;

/// Reads `4.2`, or a release of that series such as `4.2.5`.
impl FromStr for Version {
    type Err = UnknownVersion;

    fn from_str(text: &str) -> Result<Self, UnknownVersion> {
        let is_named = |version: &Self| text.split('.').take(2).eq(version.as_str().split('.'));
        Self::nearest(text).filter(is_named).ok_or(UnknownVersion)
    }
}
