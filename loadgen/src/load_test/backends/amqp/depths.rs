//! Asks the broker how deep the run's queues are. Asking also keeps a classic queue with no consumer from expiring.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use lapin::Channel;
use lapin::options::QueueDeclareOptions;
use tokio::task::JoinHandle;

use super::connection::link::RUNTIME;

/// The pause between two questions, which keeps them a negligible load.
const PAUSE: Duration = Duration::from_millis(10);

/// With many queues the pauses shrink, so that a round takes about this long at most, or as long as its answers take.
const LONGEST_ROUND: Duration = Duration::from_millis(200);

/// Asks in the background, so that a slow broker never holds up the driver.
pub struct DepthSampler {
    depths: Arc<[AtomicU32]>,
    tasks: Vec<JoinHandle<()>>,
}

/// A queue to ask after: its place among the depths, and its name.
pub type Subject = (usize, Arc<str>);

impl DepthSampler {
    /// Has room for so many queues, and asks after none yet.
    pub fn new(queues: usize) -> Self {
        Self { depths: (0..queues).map(|_| AtomicU32::new(0)).collect(), tasks: Vec::new() }
    }

    /// Asks after these in turn, at leisure.
    pub fn follow(&mut self, channel: Channel, queues: Vec<Subject>) {
        self.spawn(channel, queues, PAUSE);
    }

    /// Asks after each of these several times a second. Returns about how long a round takes.
    pub fn watch(&mut self, channel: Channel, queues: Vec<Subject>) -> Duration {
        let count = queues.len().max(1) as u32;
        let pause = PAUSE.min(LONGEST_ROUND / count);
        self.spawn(channel, queues, pause);
        (pause + Duration::from_millis(2)) * count
    }

    fn spawn(&mut self, channel: Channel, queues: Vec<Subject>, pause: Duration) {
        let depths = self.depths.clone();
        self.tasks.push(RUNTIME.spawn(async move {
            for (index, name) in queues.iter().cycle() {
                let passive = QueueDeclareOptions::default().passive();
                // Publishers and consumers report a failing broker.
                let Ok(queue) = channel.queue_declare((**name).into(), passive, Default::default()).await else {
                    break;
                };
                depths[*index].store(queue.message_count(), Relaxed);
                tokio::time::sleep(pause).await;
            }
            queues.iter().for_each(|&(index, _)| depths[index].store(0, Relaxed));
        }));
    }

    /// Messages that were waiting in the queue when it was last asked; those on their way to a consumer do not count.
    pub fn latest(&self, queue: usize) -> u64 {
        self.depths[queue].load(Relaxed).into()
    }
}

impl Drop for DepthSampler {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}
