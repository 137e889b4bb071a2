//! Configuring and starting an engine.

use super::hub::Hub;
use super::{Engine, shard};
use crate::Wait;
use crate::sync::{Mutex, lock, thread};
use std::{fmt, io, sync::Arc};

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) workers: usize,
    pub(super) ring_size: usize,
    pub(super) wait: Wait,
    pub(super) message_limit: usize,
}

/// Configures an [`Engine`].
///
/// ```
/// use leveret::{Builder, Engine, Wait};
///
/// let engine: Engine<String> = Builder::new().workers(2).ring_size(1024).wait(Wait::Sleep).start()?;
/// assert_eq!(engine.workers(), 2);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Builder {
    settings: Settings,
    on_worker_start: Arc<dyn Fn(usize) + Send + Sync>,
}

impl Builder {
    /// The most workers that an engine may have.
    pub const MAX_WORKERS: usize = 1024;
    /// The largest ring, in messages.
    pub const MAX_RING_SIZE: usize = 1 << 24;

    /// The defaults, which each method tells.
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let settings =
            Settings { workers: (cores / 3).clamp(1, 8), ring_size: 16_384, wait: Wait::Sleep, message_limit: 1 << 22 };
        Self { settings, on_worker_start: Arc::new(|_| {}) }
    }

    /// How many threads route. Publishers are dealt out among them. With none, a publisher routes on its own
    /// thread. The default is one for every three cores, from one to eight.
    pub fn workers(mut self, count: usize) -> Self {
        self.settings.workers = count;
        self
    }

    /// How many messages a publisher may be ahead of its worker; 16,384 by default. Each publisher can overfill
    /// a blocking queue by less than twice this. A ring starts small and grows only if it fills.
    pub fn ring_size(mut self, messages: usize) -> Self {
        self.settings.ring_size = messages;
        self
    }

    /// How workers and blocking calls wait; [`Wait::Sleep`] by default.
    pub fn wait(mut self, wait: Wait) -> Self {
        self.settings.wait = wait;
        self
    }

    /// How many copies all queues together may hold before every publisher is held back; 4,194,304 by default.
    pub fn message_limit(mut self, copies: usize) -> Self {
        self.settings.message_limit = copies;
        self
    }

    /// Runs first on each worker's thread, with its number from zero: the place to pin it to a core.
    pub fn on_worker_start(mut self, hook: impl Fn(usize) + Send + Sync + 'static) -> Self {
        self.on_worker_start = Arc::new(hook);
        self
    }

    /// Starts the engine. Fails if a setting is out of range or a thread cannot be started.
    pub fn start<T: Send + Sync + 'static>(self) -> io::Result<Engine<T>> {
        let Settings { workers, ring_size, message_limit, .. } = self.settings;
        for (name, value, range) in [
            ("number of workers", workers, 0..=Self::MAX_WORKERS),
            ("ring size", ring_size, 1..=Self::MAX_RING_SIZE),
            ("message limit", message_limit, 1..=usize::MAX),
        ] {
            if !range.contains(&value) {
                let message = format!("the {name} must be from {} to {}, not {value}", range.start(), range.end());
                return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
            }
        }
        let hub = Arc::new(Hub::new(self.settings));
        let mut engine = Engine { hub, threads: Mutex::new(Vec::new()), thread_ids: Vec::new() };
        for index in 0..workers {
            let (hub, hook) = (Arc::clone(&engine.hub), Arc::clone(&self.on_worker_start));
            let builder = thread::Builder::new().name(format!("leveret-{index}"));
            let worker = builder.spawn(move || shard::work(&hub, index, || hook(index)))?;
            engine.thread_ids.push(worker.thread().id());
            lock(&engine.threads).push(worker);
        }
        Ok(engine)
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Builder").field(&self.settings).finish()
    }
}
