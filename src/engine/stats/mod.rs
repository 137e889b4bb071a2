//! The engine's statistics: the public structs, and how they are worked out from the raw [`counters`].
//!
//! Statistics can be read at any time without stopping the engine. The counters are then read a moment apart, so the
//! results are adjusted to add up. They are exact once no message is moving. A count of events never goes down between
//! two readings, since a monitoring system would take that for a restart.

mod counters;
mod generated;
mod prometheus;

pub(super) use counters::{Count, Counts, Tallies, Tally};
pub(super) use generated::GeneratedQueues;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Defines a struct of counters, with a table of its fields for code that handles them all alike.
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

/// A field's name, and its accessor.
type Field<S> = (&'static str, fn(&mut S) -> &mut u64);

/// Whether a field is a gauge, which tells how things stand now. The other fields count events.
fn is_gauge(field: &str) -> bool {
    matches!(field, "consumers" | "capacity" | "held" | "running" | "delayed" | "depth")
}

/// Like `stats!`, but adds the fields that count copies in queues.
macro_rules! stats_with_copies {
    ($(#[$doc:meta])* $name:ident { $($own:tt)* }) => {
        stats! {
            $(#[$doc])*
            $name {
                $($own)*
                /// How many consumers there are now. A [`Consumer`](crate::Consumer) counts once for each of its
                /// queues.
                consumers,
                /// Copies that a queue has accepted: `delivered + dead_lettered + dropped + held + depth`.
                enqueued,
                /// Copies that a [`Consumer`](crate::Consumer) has received, a shared consumer has acknowledged, or
                /// [`take_remaining`](crate::Engine::take_remaining) has handed back.
                delivered,
                /// Copies that a dead-letter exchange has routed on to at least one queue. A copy that
                /// [`RejectPublishDlx`](crate::Overflow::RejectPublishDlx) passes on like this also counts as enqueued,
                /// and not as rejected.
                dead_lettered,
                /// Copies that were discarded. These are the copies that were purged, and those that no dead-letter
                /// exchange routed to a queue after they overflowed, expired, were rejected by a consumer or were put
                /// back too often.
                dropped,
                /// Copies that a full queue has refused. Copies that a consumer rejects do not count here, but under
                /// `dead_lettered` or `dropped`.
                rejected,
                /// How many times a copy was put back, at once or for a retry.
                requeued,
                /// Copies that are now neither ready nor finished: `running + delayed`.
                held,
                /// Copies that shared consumers are working on now.
                running,
                /// Copies that are now waiting for a retry, or for the delay that they were published with.
                delayed,
                /// Copies that are ready for a consumer now.
                depth,
            }
        }

        impl $name {
            /// Works out `held` and `depth`. The counts were read a moment apart, so `enqueued`, `running` and
            /// `delayed` are adjusted to add up.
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
    /// The statistics of a whole engine.
    ///
    /// A message makes one *copy* for each queue that it is routed to. The first five fields count messages. The fields
    /// after `consumers` count copies in all queues, including deleted ones.
    EngineStats {
        /// Messages that have been routed, to a queue or to none: `routed + unroutable`. A message that is still on its
        /// way to a worker thread does not count yet.
        published,
        /// Published messages that were routed to at least one queue.
        routed,
        /// Published messages that were routed to no queue.
        unroutable,
        /// Messages that the engine did not accept from a publishing call, plus routed messages that all their queues
        /// refused. A batch that fails counts once, however many of its messages are left unsent.
        refused,
        /// Published messages that a worker thread has routed. Every other message was routed by the thread that
        /// published it.
        routed_by_workers,
    }
}

stats! {
    /// The statistics of one exchange. A message makes one *copy* for each queue that it is routed to.
    ExchangeStats {
        /// Messages that were published to the exchange and have been routed: `routed + unroutable`.
        published,
        /// Published messages that were routed to at least one queue.
        routed,
        /// Published messages that were routed to no queue.
        unroutable,
        /// Messages for the exchange that the engine did not accept from a publishing call, plus routed messages that
        /// all their queues refused. A batch that fails counts once, for its first unsent message.
        refused,
        /// Copies of the published messages that full queues have refused.
        rejected,
        /// Messages that reached the exchange without being published to it: through a binding, because it is another
        /// exchange's alternate, or as dead letters.
        passed,
    }
}

stats_with_copies! {
    /// The statistics of one queue. A message that is routed to the queue counts as one *copy*, whatever other queues
    /// it goes to.
    QueueStats {
        /// The queue's capacity: the number of messages at which the queue is full.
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
            enqueued: get(Count::Enqueued) + get(Count::RefusedAndDeadLettered),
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
    /// Combines `self` with `other`, in each field whose name `is_wanted` accepts. The other fields keep the values of
    /// `self`.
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

/// All the statistics of an engine, with the names of its exchanges and queues.
#[derive(Clone, Default, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// The totals for the whole engine.
    pub engine: EngineStats,
    /// Each exchange's name and statistics.
    pub exchanges: Vec<(Arc<str>, ExchangeStats)>,
    /// Each queue's name and statistics. Queues with generated names are summed under
    /// [`GENERATED_QUEUES`](Self::GENERATED_QUEUES).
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
