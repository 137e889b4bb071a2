//! What can be known about a broker's queues over AMQP: their depth when asked, and whether they may discard.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use ahash::AHashMap;
use lapin::Channel;
use lapin::options::QueueDeclareOptions;
use leveret::{Queue, Value};
use tokio::task::JoinHandle;

use super::blueprint::{Blueprint, is_stream};
use super::link::RUNTIME;
use crate::run::backend::{Discards, QueueCounts};

/// The pause between two questions about depth, which keeps them a negligible load.
const SAMPLING_PAUSE: Duration = Duration::from_millis(10);

pub struct RemoteQueue {
    /// On the broker.
    pub name: Arc<str>,
    pub is_stream: bool,
    /// It cannot have dropped a copy until more than this many messages were published.
    drops_beyond: Option<u64>,
    /// Likewise for refusing one.
    rejects_beyond: Option<u64>,
}

impl RemoteQueue {
    /// Describes the blueprint's queues of these names, in their order.
    pub fn find_all(blueprint: &Blueprint, names: impl Iterator<Item = String>) -> Vec<Self> {
        let by_name: AHashMap<&str, &Queue> = blueprint.queues.iter().map(|queue| (&*queue.name, queue)).collect();
        names.map(|name| Self::of(by_name[&*name])).collect()
    }

    fn of(queue: &Queue) -> Self {
        let argument = |name| queue.options.arguments.get(name);
        let length = match argument("x-max-length") {
            Some(&Value::Int(length)) => Some(length as u64),
            _ => None,
        };
        let full_beyond = argument("x-max-length-bytes").map(|_| 0).or(length);
        let rejects = argument("x-overflow").and_then(Value::as_str).is_some_and(|how| how.starts_with("reject"));
        Self {
            name: queue.name.clone(),
            is_stream: is_stream(&queue.options),
            drops_beyond: argument("x-message-ttl").map(|_| 0).or(full_beyond.filter(|_| !rejects)),
            rejects_beyond: full_beyond.filter(|_| rejects),
        }
    }

    pub fn can_reject(&self) -> bool {
        self.rejects_beyond.is_some()
    }

    /// The broker does not say what a queue discarded. Where it cannot have discarded anything, a missing copy is lost.
    pub fn counts(&self, depth: u64, published: u64) -> QueueCounts {
        let discards = |beyond: Option<u64>| match beyond {
            Some(beyond) if published > beyond => Discards::Uncounted,
            _ => Discards::Counted(0),
        };
        QueueCounts { depth, dropped: discards(self.drops_beyond), rejected: discards(self.rejects_beyond) }
    }
}

/// Asks after one queue at a time, in the background, so that a slow broker never holds up the driver.
pub struct DepthSampler {
    depths: Arc<[AtomicU32]>,
    task: JoinHandle<()>,
}

impl DepthSampler {
    pub fn start(channel: Channel, queues: &[RemoteQueue]) -> Self {
        let depths: Arc<[_]> = queues.iter().map(|_| AtomicU32::new(0)).collect();
        // A stream keeps what was read, so its length is no backlog.
        let sampled = queues.iter().enumerate().filter(|(_, queue)| !queue.is_stream);
        let names: Vec<_> = sampled.map(|(index, queue)| (index, queue.name.clone())).collect();
        let shared = depths.clone();
        let task = RUNTIME.spawn(async move {
            for (index, name) in names.iter().cycle() {
                let passive = QueueDeclareOptions::default().passive();
                // Publishers and consumers report a failing broker.
                let Ok(queue) = channel.queue_declare((**name).into(), passive, Default::default()).await else {
                    break;
                };
                shared[*index].store(queue.message_count(), Relaxed);
                tokio::time::sleep(SAMPLING_PAUSE).await;
            }
            shared.iter().for_each(|depth| depth.store(0, Relaxed));
        });
        Self { depths, task }
    }

    /// Messages that were waiting in the queue when it was last asked; those on their way to a consumer do not count.
    pub fn latest(&self, queue: usize) -> u64 {
        self.depths[queue].load(Relaxed).into()
    }
}

impl Drop for DepthSampler {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[cfg(test)]
mod tests {
    use leveret::{Headers, QueueOptions};

    use super::*;

    #[test]
    fn a_missing_copy_is_excused_only_where_the_queue_could_discard_it() {
        let excused = |arguments: &[(&'static str, Value<'static>)], published| {
            let options = QueueOptions::default().arguments(arguments.iter().cloned().collect::<Headers>());
            let counts = RemoteQueue::of(&Queue { name: "q".into(), options }).counts(0, published);
            [counts.dropped, counts.rejected].map(|discards| discards == Discards::Uncounted)
        };
        let (length, rejecting) = (("x-max-length", Value::Int(10)), ("x-overflow", Value::from("reject-publish")));
        assert_eq!(excused(&[], 1000), [false, false]);
        assert_eq!(excused(std::slice::from_ref(&length), 10), [false, false]);
        assert_eq!(excused(std::slice::from_ref(&length), 11), [true, false]);
        assert_eq!(excused(&[length, rejecting.clone()], 11), [false, true]);
        assert_eq!(excused(&[rejecting, ("x-message-ttl", Value::Int(5))], 1), [true, false]);
    }
}
