//! Counters. They can be read at any time, always add up, and are exact once the engine is at rest. A count of events
//! never goes down between two readings, since a monitoring system would take that for a restart.

mod counters;
mod generated;
mod prometheus;

pub(super) use counters::{Count, Counts, Tallies, Tally};
pub(super) use generated::GeneratedQueues;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Defines a struct of counters, with a list of them for [`Metrics`].
macro_rules! stats {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_doc])* pub $field: u64,)*
        }

        impl $name {
            const FIELDS: &[Field<Self>] = &[$((stringify!($field), |stats| &mut stats.$field)),*];
        }
    };
}

/// A counter's name, and how to get at it.
type Field<S> = (&'static str, fn(&mut S) -> &mut u64);

/// Whether a field tells how things stand now. The others count events.
fn is_gauge(field: &str) -> bool {
    matches!(field, "consumers" | "capacity" | "held" | "running" | "delayed" | "depth")
}

/// [`stats!`], with the counters of copies in queues after its own.
macro_rules! stats_with_copies {
    ($(#[$doc:meta])* $name:ident { $($own:tt)* }) => {
        stats! {
            $(#[$doc])*
            $name {
                $($own)*
                /// Consumers now. A [`Consumer`](crate::Consumer) counts once for each of its queues.
                consumers,
                /// Copies accepted: `delivered + dead_lettered + dropped + held + depth`.
                enqueued,
                /// Received for good: by a [`Consumer`](crate::Consumer), acknowledged, or handed back by
                /// [`take_remaining`](crate::Engine::take_remaining).
                delivered,
                /// Given up on, and routed to a queue by the dead-letter exchange. One that
                /// [`RejectPublishDlx`](crate::Overflow::RejectPublishDlx) passes on so counts as enqueued, and not as
                /// rejected.
                dead_lettered,
                /// Purged, or given up on with no queue to go to: overflowed, expired, rejected or put back too often.
                dropped,
                /// Refused by a full queue.
                rejected,
                /// How often one was put back, at once or for a retry.
                requeued,
                /// Neither ready nor done now: `running + delayed`.
                held,
                /// With a shared consumer now.
                running,
                /// Waiting now for a retry, or for the delay that they were published with.
                delayed,
                /// Ready for a consumer now.
                depth,
            }
        }

        impl $name {
            /// Works out `held` and `depth`. The counts were read a moment apart, so `running` and `delayed` are cut to fit.
            pub(super) fn balanced(mut self) -> Self {
                let ended = self.delivered + self.dead_lettered + self.dropped;
                self.enqueued = self.enqueued.max(ended);
                self.depth = self.enqueued - ended;
                for part in [&mut self.delayed, &mut self.running] {
                    *part = self.depth.min(*part);
                    self.depth -= *part;
                }
                self.held = self.running + self.delayed;
                self
            }
        }
    };
}

stats_with_copies! {
    /// What an engine has done. The first five count messages, and the rest count copies in all queues, deleted ones
    /// included.
    EngineStats {
        /// Messages that routing has dealt with: `routed + unroutable`. Those still in a ring do not count yet.
        published,
        /// Those that were bound for a queue at least.
        routed,
        /// Those that were bound for none.
        unroutable,
        /// Messages that a call failed on, and routed ones that all their queues rejected.
        refused,
        /// Published messages that came through a ring. Their publishers routed the others.
        routed_by_workers,
    }
}

stats! {
    /// The messages that came to one exchange.
    ExchangeStats {
        /// Published to it, and dealt with by routing: `routed + unroutable`.
        published,
        /// Those that were bound for a queue at least.
        routed,
        /// Those that were bound for none.
        unroutable,
        /// Messages for it that a call failed on, and routed ones that all their queues rejected.
        refused,
        /// Copies of its published messages that full queues refused.
        rejected,
        /// Messages that came by another way: through a binding, as to an alternate, or as dead letters.
        passed,
    }
}

stats_with_copies! {
    /// The copies that were bound for one queue.
    QueueStats {
        /// How many messages fill the queue.
        capacity,
    }
}

impl ExchangeStats {
    pub(super) fn read(get: impl Fn(Count) -> u64) -> Self {
        let [routed, unroutable, refused, rejected, passed] =
            [Count::Routed, Count::Unroutable, Count::Refused, Count::Rejected, Count::Passed].map(get);
        Self { published: routed + unroutable, routed, unroutable, refused, rejected, passed }
    }
}

impl EngineStats {
    pub(super) fn read(get: impl Fn(Count) -> u64, queues: impl Iterator<Item = QueueStats>) -> Self {
        let QueueStats { consumers, running, delayed, .. } = queues.fold(QueueStats::default(), QueueStats::plus);
        let ExchangeStats { published, routed, unroutable, refused, rejected, .. } = ExchangeStats::read(&get);
        let stats = Self {
            published,
            routed,
            unroutable,
            refused,
            routed_by_workers: get(Count::RoutedByWorkers),
            enqueued: get(Count::Enqueued) + get(Count::Bounced),
            delivered: get(Count::Delivered),
            dead_lettered: get(Count::DeadLettered),
            dropped: get(Count::Dropped),
            rejected,
            requeued: get(Count::Requeued),
            consumers,
            held: 0,
            running,
            delayed,
            depth: 0,
        };
        stats.balanced()
    }
}

impl QueueStats {
    /// Sets each field that `is_wanted` picks to what `combine` makes of that field in the two.
    fn combined(mut self, mut other: Self, is_wanted: fn(&str) -> bool, combine: fn(u64, u64) -> u64) -> Self {
        for (_, field) in Self::FIELDS.iter().filter(|(name, _)| is_wanted(name)) {
            let ours = field(&mut self);
            *ours = combine(*ours, *field(&mut other));
        }
        self
    }

    fn plus(self, other: Self) -> Self {
        self.combined(other, |_| true, u64::saturating_add)
    }
}

/// Every counter of an engine, with names.
#[derive(Clone, Default, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// The totals.
    pub engine: EngineStats,
    /// Each exchange's.
    pub exchanges: Vec<(Arc<str>, ExchangeStats)>,
    /// Each queue's. Those with generated names are summed under [`GENERATED_QUEUES`](Self::GENERATED_QUEUES).
    pub queues: Vec<(Arc<str>, QueueStats)>,
    /// The [age of the oldest message](crate::Engine::oldest_age) for each row of `queues`, or zero if there is none.
    pub(super) oldest_ages: Vec<(Arc<str>, Duration)>,
}

/// Only the counters are compared, since the ages change while nothing happens.
impl PartialEq for Metrics {
    fn eq(&self, other: &Self) -> bool {
        (self.engine, &self.exchanges, &self.queues) == (other.engine, &other.exchanges, &other.queues)
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { engine, exchanges, queues, .. } = self;
        f.debug_struct("Metrics").field("engine", engine).field("exchanges", exchanges).field("queues", queues).finish()
    }
}

impl Metrics {
    /// The name of the row that sums all queues with generated names, such as those of
    /// [`subscribe`](crate::Engine::subscribe). Its counts of events include the queues that have been deleted.
    pub const GENERATED_QUEUES: &str = "amq.gen-*";
}
