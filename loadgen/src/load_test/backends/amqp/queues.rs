//! What became of the copies in a broker's queues. AMQP tells only their depth, so the rest is worked out from what
//! the consumers receive: a dead letter's history names the queues that it died in.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ahash::AHashMap;
use anyhow::Result;
use lapin::BasicProperties;
use lapin::types::AMQPValue;
use leveret::dead_letter::Dying;
use leveret::{DeathReason, Headers, Scratch, Snapshot};

use super::namespace::Namespace;
use crate::load_test::backend_api::{Discards, QueueCounts, Stamp, index_of};
use crate::load_test::plan::{Plan, Queue};
use crate::routing::vhost;

/// Shares of a copy are counted in this unit, which the usual fan-outs divide.
const WHOLE: u64 = 720_720;

/// An entry of `x-death`, with the queue's index in the plan.
#[derive(Clone, Copy)]
pub struct Death {
    pub queue: usize,
    pub reason: DeathReason,
    pub count: u32,
}

#[derive(Default)]
struct Counters {
    /// Copies that a consumer has had.
    taken: AtomicU64,
    /// These two are in parts of a [`WHOLE`].
    dead_lettered: AtomicU64,
    passed_through: AtomicU64,
}

pub struct RemoteQueues<'a> {
    plan: &'a Plan<'a>,
    /// On the broker, by each queue's index in the plan.
    pub names: Vec<Arc<str>>,
    indexes: AHashMap<Box<[u8]>, usize>,
    counters: Vec<Counters>,
    /// Of each vhost, if there can be dead letters.
    snapshots: Vec<Arc<Snapshot>>,
}

impl<'a> RemoteQueues<'a> {
    pub fn new(plan: &'a Plan<'a>, vhosts: &[Namespace]) -> Result<Self> {
        let names: Vec<Arc<str>> = plan.queues.iter().map(|it| vhosts[it.vhost].copy_of(&it.name).into()).collect();
        let routed = if plan.has_dead_letters() { &plan.vhosts[..] } else { &[] };
        Ok(Self {
            plan,
            indexes: names.iter().enumerate().map(|(index, name)| (name.as_bytes().into(), index)).collect(),
            counters: names.iter().map(|_| Counters::default()).collect(),
            snapshots: routed.iter().map(|vhost| vhost::load(&vhost.topology)).collect::<Result<_>>()?,
            names,
        })
    }

    /// A delivery's deaths in the run's queues, newest first.
    pub fn deaths(&self, properties: &BasicProperties) -> Vec<Death> {
        use DeathReason::{DeliveryLimit, Expired, MaxLength, Rejected};
        let read = |entry: &AMQPValue| {
            let fields = entry.as_field_table()?.inner();
            let text = |name| Some(fields.get(name)?.as_long_string()?.as_bytes());
            let reason = text("reason")?;
            Some(Death {
                queue: *self.indexes.get(text("queue")?)?,
                reason: [Rejected, Expired, MaxLength, DeliveryLimit]
                    .into_iter()
                    .find(|it| it.as_str().as_bytes() == reason)?,
                count: fields.get("count")?.as_long_long_int()?.try_into().ok()?,
            })
        };
        let entries = properties.headers().as_ref().and_then(|headers| headers.inner().get("x-death")?.as_array());
        entries.map_or_else(Vec::new, |entries| entries.as_slice().iter().filter_map(read).collect())
    }

    /// Notes that a consumer of `queue` has a copy for the first time, and credits the deaths that brought it there.
    ///
    /// A death that sent copies to three queues is met three times, so each time counts for a third. The deaths before
    /// a consumer last had the copy were credited then.
    pub fn note_arrival(&self, queue: usize, stamp: Stamp, deaths: &[Death]) {
        self.counters[queue].taken.fetch_add(1, Relaxed);
        if deaths.is_empty() {
            return;
        }
        let mut share = WHOLE;
        for (age, (death, copies)) in deaths.iter().zip(self.fan_outs(stamp, deaths)).enumerate() {
            share /= copies;
            let counters = &self.counters[death.queue];
            counters.dead_lettered.fetch_add(share, Relaxed);
            if matches!(death.reason, DeathReason::Rejected | DeathReason::DeliveryLimit) {
                break;
            }
            if age + 1 < deaths.len() {
                counters.passed_through.fetch_add(share, Relaxed);
            }
        }
    }

    /// How many copies each of these deaths made, found by following the message through them.
    fn fan_outs(&self, stamp: Stamp, deaths: &[Death]) -> Vec<u64> {
        let message = self.plan.message(self.plan.expectations.split(index_of(stamp.ticket)).1);
        let (mut exchange, mut key) = (Arc::from(message.exchange), message.routing_key.as_bytes().to_vec());
        let (mut headers, mut history) = (Headers::from_static(message.headers), Vec::new());
        let (mut fan_outs, mut scratch) = (vec![1; deaths.len()], Scratch::new());
        for (death, fan_out) in deaths.iter().zip(&mut fan_outs).rev() {
            let queue = &self.plan.queues[death.queue];
            let dying = Dying { exchange: &exchange, key: &key, headers: &headers, deaths: &history };
            let letter = self.snapshots.get(queue.vhost).and_then(|snapshot| {
                snapshot.dead_letter(snapshot.queue_id(&queue.name)?, death.reason, dying, &mut scratch).ok()
            });
            let Some(letter) = letter else { break };
            *fan_out = letter.queues.len().max(1) as u64;
            (exchange, key, headers, history) =
                (letter.exchange.clone(), letter.key.to_vec(), letter.headers, letter.deaths);
        }
        fan_outs
    }

    /// Given its `depth`, and how many messages have been `published` in all.
    pub fn counts(&self, queue: usize, depth: u64, published: u64) -> QueueCounts {
        let Counters { taken, dead_lettered, passed_through } = &self.counters[queue];
        let [dead_lettered, passed_through] =
            [dead_lettered, passed_through].map(|it| (it.load(Relaxed) + WHOLE / 2) / WHOLE);
        let [dropped, rejected] = excuses(&self.plan.queues[queue], published);
        QueueCounts {
            depth,
            delayed: if self.plan.queues[queue].gets_delayed { Discards::Uncounted } else { Discards::Counted(0) },
            arrived: taken.load(Relaxed) + passed_through + depth,
            passed_through: Some(passed_through),
            dead_lettered: Discards::Inferred(dead_lettered),
            dropped,
            rejected,
        }
    }
}

/// Whether a missing copy may have been dropped, and whether it may have been refused. If neither, it is lost.
fn excuses(queue: &Queue, published: u64) -> [Discards; 2] {
    let settings = &queue.settings;
    let passes_capacity =
        settings.capacity.is_some_and(|capacity| queue.gets_dead_letters || published > capacity as u64);
    let may_be_full = passes_capacity || settings.max_bytes.is_some();
    let may_drop = queue.may_expire() || queue.rejects() || (may_be_full && queue.may_drop());
    [may_drop, may_be_full && queue.may_refuse()]
        .map(|may| if may { Discards::Uncounted } else { Discards::Counted(0) })
}

#[cfg(test)]
mod tests {
    use leveret::{QueueOptions, Value};

    use super::*;

    #[test]
    fn a_missing_copy_is_excused_only_where_the_queue_could_discard_it() {
        let excused = |arguments: &[(&'static str, Value<'static>)], published| {
            let options = QueueOptions::default().arguments(arguments.iter().cloned().collect::<Headers>());
            let queue = Queue::new(0, &leveret::Queue { name: "q".into(), options }, false);
            excuses(&queue, published).map(|discards| discards == Discards::Uncounted)
        };
        let (length, rejecting) = (("x-max-length", Value::Int(10)), ("x-overflow", Value::from("reject-publish")));
        assert_eq!(excused(&[], 1000), [false, false]);
        assert_eq!(excused(std::slice::from_ref(&length), 10), [false, false]);
        assert_eq!(excused(std::slice::from_ref(&length), 11), [true, false]);
        assert_eq!(excused(&[length, rejecting.clone()], 11), [false, true]);
        assert_eq!(excused(&[rejecting, ("x-message-ttl", Value::Int(5))], 1), [true, false]);
    }
}
