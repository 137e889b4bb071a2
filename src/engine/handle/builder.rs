//! Configuring and starting an engine. [`Builder`] collects the settings, checks their ranges, builds the shared
//! [`Core`], and spawns the workers.

use super::Engine;
use crate::clock::{Clock, ManualClock};
use crate::engine::core::{Core, IgnoredHook, Settings};
use crate::engine::local::pace::Path;
use crate::engine::message::{HeapBytes, Sealer};
use crate::engine::queue::{Rules, Weigher};
use crate::engine::worker;
use crate::sync::{thread, wait::reset_budget};
use crate::{QueueOptions, Wait};
use std::any::{Any, type_name};
use std::io::{self, Write};
use std::sync::{Arc, LazyLock, Weak};
use std::{fmt, num::NonZero};

/// The number of cores, cached because finding it out takes several system calls.
static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

/// Configures an [`Engine`].
///
/// ```
/// use leveret::{Engine, Wait};
///
/// let engine: Engine<String> = Engine::builder().workers(2).ring_size(1024).wait(Wait::Sleep).start()?;
/// assert_eq!(engine.workers(), 2);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Builder {
    settings: Settings,
    clock: Option<ManualClock>,
    /// A [`HeapBytes`] for the payloads' type, which is not known until the engine starts.
    plain_payloads: Option<Arc<dyn Any + Send + Sync>>,
    on_worker_start: Arc<dyn Fn(usize) + Send + Sync>,
    on_ignored: IgnoredHook,
}

impl Builder {
    /// The most workers that an engine may have. A higher number is almost certainly a mistake.
    pub const MAX_WORKERS: usize = 1024;
    /// The largest ring, in messages. A ring is allocated whole each time that a publisher opens one.
    pub const MAX_RING_SIZE: usize = 1 << 24;

    /// A builder with the default settings. Each method's documentation gives its default.
    pub fn new() -> Self {
        let settings = Settings {
            workers: (*CORES / 3).clamp(1, 8),
            ring_size: 8192,
            wait: Wait::Sleep,
            message_limit: 1 << 22,
            default_capacity: QueueOptions::DEFAULT_CAPACITY,
            forced_path: None,
        };
        let warn = |name: &str, setting: &str| {
            let _ = writeln!(io::stderr(), "leveret: the setting {setting:?} of {name:?} has no effect");
        };
        Self {
            settings,
            clock: None,
            plain_payloads: None,
            on_worker_start: Arc::new(|_| {}),
            on_ignored: Arc::new(warn),
        }
    }

    /// How many worker threads the engine has. The default is one for every three cores, but at least one and at most
    /// eight.
    ///
    /// Workers route the messages of *busy* publishers: those that send so fast that delivering would take much of
    /// their time. With no workers, every publisher routes on its own thread.
    pub fn workers(mut self, count: usize) -> Self {
        self.settings.workers = count;
        self
    }

    /// How many messages a publisher's ring holds; 8,192 by default. The ring is the buffer through which a busy
    /// publisher hands messages to a [worker](Self::workers). A publisher has a ring only while it is busy.
    pub fn ring_size(mut self, messages: usize) -> Self {
        self.settings.ring_size = messages;
        self
    }

    /// How blocking calls wait; [`Wait::Sleep`] by default.
    pub fn wait(mut self, wait: Wait) -> Self {
        self.settings.wait = wait;
        self
    }

    /// How many copies of messages all [blocking](crate::Overflow::Block) queues together may hold before their
    /// publishers have to wait; 4,194,304 by default. A message counts once for each such queue that it is in. The
    /// engine can exceed this limit by a tenth at most.
    pub fn message_limit(mut self, copies: usize) -> Self {
        self.settings.message_limit = copies;
        self
    }

    /// The capacity of queues that are declared without one; 65,536 by default.
    pub fn default_capacity(mut self, messages: usize) -> Self {
        self.settings.default_capacity = messages;
        self
    }

    /// Declares that dropping a payload does nothing but free memory. `heap_bytes` tells how many bytes a payload owns.
    /// This makes a stream of such payloads faster, because the system allocator is slow to free memory that another
    /// thread has allocated.
    ///
    /// If a message owns at most 4 KiB of heap memory, its payload is then no longer dropped with its last copy, but a
    /// little later, by a thread that publishes. So the payload's destructor must have no other effect. `String`,
    /// `Vec<u8>`, `Box<str>` and `Box<[u8]>` are treated like this without being declared.
    ///
    /// ```
    /// struct Order {
    ///     id: u64,
    ///     body: String,
    /// }
    ///
    /// let engine = leveret::Engine::builder().plain_payloads(|order: &Order| order.body.capacity()).start()?;
    /// engine.declare_queue("orders")?;
    /// engine.publish("", "orders", Order { id: 7, body: "two tickets".into() })?;
    /// assert_eq!(engine.consume("orders")?.recv()?.payload().id, 7);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn plain_payloads<T: 'static>(mut self, heap_bytes: fn(&T) -> usize) -> Self {
        self.plain_payloads = Some(Arc::new(heap_bytes));
        self
    }

    /// Makes every [`Publisher`](crate::Publisher) take one path whenever the guarantees allow it, however slowly it
    /// publishes. This is for the project's own tests and benchmarks.
    #[doc(hidden)]
    pub fn force_path(mut self, path: Path) -> Self {
        self.settings.forced_path = Some(path);
        self
    }

    /// Times expiry, delays and retries by this clock, in place of the system's. The timeouts of calls such as
    /// `send_timeout` still use the system's clock.
    ///
    /// Such an engine starts no [workers](Self::workers). Everything then happens inside the program's own calls, so a
    /// test on one thread gives the same result every time, also under a runtime whose time is paused.
    pub fn clock(mut self, clock: ManualClock) -> Self {
        self.clock = Some(clock);
        self
    }

    /// Sets a hook that runs first on each worker's thread, for example to pin the thread to a core. The hook is given
    /// the worker's number, counted from zero.
    pub fn on_worker_start(mut self, hook: impl Fn(usize) + Send + Sync + 'static) -> Self {
        self.on_worker_start = Arc::new(hook);
        self
    }

    /// Sets the hook that is called when a queue or an exchange is declared or loaded with a setting that the engine
    /// does not act on, such as `x-expires`. The hook is given the name of the queue or exchange, and the name of the
    /// setting. By default a line goes to standard error.
    pub fn on_ignored(mut self, hook: impl Fn(&str, &str) + Send + Sync + 'static) -> Self {
        self.on_ignored = Arc::new(hook);
        self
    }

    /// Starts the engine. Fails if a setting is out of range or a thread cannot be started.
    pub fn start<T: Send + Sync + 'static>(self) -> io::Result<Engine<T>> {
        self.start_with(None)
    }

    /// [`start`](Self::start), with a function that tells a payload's size in bytes. Without such a function, no
    /// queue's [`max_bytes`](QueueOptions::max_bytes) has any effect. `weigh` must be quick, and must not call the
    /// engine.
    ///
    /// ```
    /// use leveret::{Engine, Overflow, QueueOptions};
    ///
    /// let engine = Engine::builder().start_weighing(String::len)?;
    /// engine.declare_queue_with("log", QueueOptions::default().max_bytes(8).overflow(Overflow::DropHead))?;
    /// for line in ["first", "second"] {
    ///     engine.publish("", "log", line.to_owned())?;
    /// }
    /// assert_eq!(engine.consume("log")?.recv()?.payload(), "second");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn start_weighing<T: Send + Sync + 'static>(
        self,
        weigh: impl Fn(&T) -> usize + Send + Sync + 'static,
    ) -> io::Result<Engine<T>> {
        self.start_with(Some(Box::new(move |payload| weigh(payload) as u64)))
    }

    fn start_with<T: Send + Sync + 'static>(self, weigher: Option<Weigher<T>>) -> io::Result<Engine<T>> {
        let Self { mut settings, clock, plain_payloads, on_worker_start, on_ignored } = self;
        check(settings)?;
        if clock.is_some() && settings.forced_path.is_none() {
            settings.workers = 0;
            // Tasks then yield at the same points in every run, whatever this thread has run before.
            reset_budget();
        }
        let sealer = Sealer::new(plain_payloads.as_deref().map(heap_bytes_of).transpose()?);
        let core = Arc::new_cyclic(|core: &Weak<Core<T>>| {
            let clock = clock.map_or_else(Clock::real, |clock| clock.0);
            let rules =
                Rules { default_capacity: settings.default_capacity, weigher, clock, timer_handler: core.clone() };
            Core::new(settings, rules, sealer, on_ignored)
        });
        let spawn = |index| {
            let (core, hook) = (Arc::clone(&core), Arc::clone(&on_worker_start));
            thread::Builder::new()
                .name(format!("leveret-{index}"))
                .spawn(move || worker::run(&core, index, || hook(index)))
        };
        let mut threads = Vec::new();
        let spawned = (0..settings.workers).try_for_each(|index| spawn(index).map(|thread| threads.push(thread)));
        // Make the handle even if a spawn has failed, so that dropping it stops the workers that did start.
        let engine = Engine::new(Arc::clone(&core), threads);
        spawned.map(|()| engine)
    }
}

fn heap_bytes_of<T: 'static>(declared: &(dyn Any + Send + Sync)) -> io::Result<HeapBytes<T>> {
    declared.downcast_ref().copied().ok_or_else(|| {
        let message = format!("plain_payloads was declared for another type than the engine's {}", type_name::<T>());
        io::Error::new(io::ErrorKind::InvalidInput, message)
    })
}

fn check(Settings { workers, ring_size, message_limit, default_capacity, .. }: Settings) -> io::Result<()> {
    for (name, value, range) in [
        ("number of workers", workers, 0..=Builder::MAX_WORKERS),
        ("ring size", ring_size, 1..=Builder::MAX_RING_SIZE),
        ("message limit", message_limit, 1..=usize::MAX),
        ("default capacity", default_capacity, 1..=usize::MAX),
    ] {
        if !range.contains(&value) {
            let message = format!("the {name} must be from {} to {}, not {value}", range.start(), range.end());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
    }
    Ok(())
}

impl Engine<()> {
    /// Configures an engine, for payloads of any type.
    pub fn builder() -> Builder {
        Builder::new()
    }
}

impl<T: Send + Sync + 'static> Engine<T> {
    /// Starts an engine with the defaults of [`Builder`].
    pub fn start() -> io::Result<Self> {
        Builder::new().start()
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
