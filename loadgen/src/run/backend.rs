//! What the driver needs from the thing it tests: the in-process engine, or a broker.
//!
//! A backend is built from a `Plan`, and names messages, queues and vhosts by their index in it. Pacing, threads,
//! accounting and timing belong to the driver. No call may wait much longer than it is told to, so that a run ends in
//! bounded time whatever the other side does. An error from any of them ends the run with a partial result.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use leveret::Binding;

/// What a payload carries for the driver. A backend hands it back unchanged with each copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The publisher, and the message's place in its sequence.
    pub ticket: u64,
    /// When the message was due, in nanoseconds on the run's clock; zero if it is not timed.
    pub due: u64,
}

impl Stamp {
    /// The length of [`Stamp::to_bytes`], and so of the smallest payload.
    pub const BYTES: usize = 16;

    /// Stands for a delivery that holds no stamp. It counts as misrouted.
    pub const FOREIGN: Self = Self { ticket: u64::MAX, due: 0 };

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        (u128::from(self.ticket) << 64 | u128::from(self.due)).to_be_bytes()
    }

    /// Reads the stamp at the start of a payload.
    pub fn from_payload(payload: &[u8]) -> Self {
        payload.first_chunk().map_or(Self::FOREIGN, |bytes| {
            let both = u128::from_be_bytes(*bytes);
            Self { ticket: (both >> 64) as u64, due: both as u64 }
        })
    }
}

/// A loaded topology that messages can be sent through.
pub trait Backend: Sync {
    type Sender: Sender;
    type Receiver: Receiver;

    fn describe(&self) -> Description;

    /// Opens the `index`th publisher's way in.
    fn sender(&self, index: usize) -> Result<Self::Sender>;

    /// Prepares to consume these queues, all of one vhost. Each queue goes to one receiver, which is kept until the
    /// last [`Backend::queue_counts`]. A stalled consumer is a receiver that is not read until publishing ends.
    fn receiver(&self, queues: &[usize]) -> Result<Self::Receiver>;

    /// Adds or removes one binding, and returns once the change is in force.
    fn change(&self, vhost: usize, change: Change, binding: &Binding) -> Result<()>;

    /// Reports on as many queues as it can. Called during the run, as rarely as its cost demands, and after it.
    fn queue_counts(&self, report: impl FnMut(usize, QueueCounts));
}

#[derive(Clone, Debug)]
pub struct Description {
    /// `engine`, or a broker's product and version. Never holds credentials.
    pub target: String,
    pub workers: Option<usize>,
    /// The batch size to use unless the user names one.
    pub batch: usize,
    /// How long after the last delivery a confirmed copy may still turn up.
    pub stragglers: Duration,
    /// Shown with the result.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Bind,
    Unbind,
}

/// One queue's counters since the backend was built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueCounts {
    pub depth: u64,
    pub dropped: Discards,
    pub rejected: Discards,
}

/// Copies that a queue threw away on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discards {
    Counted(u64),
    /// The queue may do so and nobody counts, so whatever is missing from it is put down to this.
    Uncounted,
}

impl Default for Discards {
    fn default() -> Self {
        Self::Counted(0)
    }
}

/// One publisher's way in.
pub trait Sender: Send {
    /// Publishes the messages of the plan's cycle from `position` on, one for each stamp; they never run past its
    /// end. Waits for room for about `patience` at most. What it does not accept is offered again.
    fn send(
        &mut self,
        position: usize,
        stamps: impl ExactSizeIterator<Item = Stamp>,
        patience: Duration,
    ) -> Result<Sent>;

    /// Waits, for a bounded time, until all that was accepted is confirmed. Also called after an error.
    fn flush(&mut self) -> Result<()>;

    /// The tickets of messages that were accepted and never confirmed, in disjoint ranges. One sender's tickets are
    /// consecutive. Asked after each flush, about what was sent since the one before.
    fn take_unconfirmed(&mut self) -> Vec<Range<u64>> {
        Vec::new()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sent {
    /// How many messages were taken, from the first on.
    pub accepted: usize,
    /// What the call waited for, and how long.
    pub held: Option<(Obstacle, Duration)>,
}

/// Something a publisher waits for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Obstacle {
    FullQueue(std::sync::Arc<str>),
    /// A clause such as "the confirm window was full".
    Other(&'static str),
}

/// One consumer's way out.
pub trait Receiver: Send {
    /// Waits up to `patience` for deliveries, and hands at most `limit` of them to `sink`.
    fn receive(&mut self, limit: usize, patience: Duration, sink: &mut impl Sink) -> Result<()>;
}

/// Where a receiver puts what it got.
pub trait Sink {
    /// Reads the clock for the deliveries that follow. Call it once they are in hand.
    fn arrived(&mut self);

    /// Takes consecutive deliveries from one queue.
    fn accept(&mut self, queue: usize, stamps: impl Iterator<Item = Stamp>);
}
