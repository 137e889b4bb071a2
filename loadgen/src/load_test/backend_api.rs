//! What the driver needs from the thing it tests: the in-process engine, or a broker.
//!
//! A backend is built from a `Plan`, and names messages, queues and vhosts by their index in it. Pacing, threads,
//! accounting and timing belong to the driver. No call may wait much longer than it is told to, so that a run ends in
//! bounded time whatever the other side does. An error from any of them ends the run with a partial result.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use leveret::Binding;

/// A ticket holds the publisher above this many bits, and the message's index below.
pub const INDEX_BITS: u32 = 52;

pub fn ticket(publisher: usize, index: u64) -> u64 {
    (publisher as u64) << INDEX_BITS | index
}

pub fn index_of(ticket: u64) -> u64 {
    ticket & ((1 << INDEX_BITS) - 1)
}

/// What a payload carries for the driver. A backend hands it back unchanged with each copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The publisher, and the message's place in its sequence.
    pub ticket: u64,
    /// When the message was due, in nanoseconds on the run's clock; zero if it is not timed.
    pub due: u64,
    /// When the publisher handed the message over, on the same clock; zero if that is not known.
    pub sent: u64,
}

impl Stamp {
    /// The bytes that `ticket` and `due` take, and so the length of the smallest payload.
    pub const LEAST_BYTES: usize = 16;

    /// Stands for a delivery that holds no stamp. It counts as misrouted.
    pub const FOREIGN: Self = Self { ticket: u64::MAX, due: 0, sent: 0 };

    /// Writes the stamp at the start of a payload. A payload of fewer than 24 bytes goes without `sent`.
    pub fn write_to(self, payload: &mut [u8]) {
        for (word, value) in payload.as_chunks_mut().0.iter_mut().zip([self.ticket, self.due, self.sent]) {
            *word = value.to_be_bytes();
        }
    }

    /// Reads the stamp at the start of a payload.
    pub fn from_payload(payload: &[u8]) -> Self {
        let mut words = payload.as_chunks().0.iter().map(|&word| u64::from_be_bytes(word));
        match (words.next(), words.next()) {
            (Some(ticket), Some(due)) => Self { ticket, due, sent: words.next().unwrap_or(0) },
            _ => Self::FOREIGN,
        }
    }
}

/// A loaded topology that messages can be sent through.
pub trait Backend: Sync {
    type Sender: Sender;
    type Receiver: Receiver;
    type Worker: Worker;

    fn describe(&self) -> Description;

    /// Opens the `index`th publisher's way in.
    fn sender(&self, index: usize) -> Result<Self::Sender>;

    /// Prepares to consume these queues, in ascending order, at full speed. A queue that nobody reads gets its
    /// receiver only when the run is over.
    fn receiver(&self, queues: &[usize]) -> Result<Self::Receiver>;

    /// Prepares to stand for all the consumers of a queue that has a pool of them.
    fn worker(&self, queue: usize) -> Result<Self::Worker>;

    /// Adds or removes one binding, and returns once the change is in force.
    fn change(&self, vhost: usize, change: Change, binding: &Binding) -> Result<()>;

    /// Reports on as many queues as it can. Called during the run, as rarely as its cost demands, and after it.
    fn queue_counts(&self, report: impl FnMut(usize, QueueCounts));
}

#[derive(Clone, Debug)]
pub struct Description {
    /// `engine`, or the addresses of a broker's nodes. Never holds credentials.
    pub target: String,
    /// Such as `RabbitMQ 4.2.5`; `None` for the engine.
    pub broker_version: Option<String>,
    pub workers: Option<usize>,
    /// The batch size to use unless the user names one.
    pub batch: usize,
    /// How long after the last delivery a confirmed copy may still turn up.
    pub stragglers: Duration,
    /// How long the counts must stand still before they show that nothing moves.
    pub settling: Duration,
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
    /// Copies that wait for a consumer.
    pub depth: u64,
    /// Copies that a delayed exchange still holds back. They are not part of `depth`.
    pub delayed: Discards,
    /// Copies known to have entered it.
    pub arrived: u64,
    /// Where `arrived` is not exact: the dead letters that came and left again with no consumer seeing them.
    pub passed_through: Option<u64>,
    pub dead_lettered: Discards,
    pub dropped: Discards,
    pub rejected: Discards,
}

/// Copies that a queue got rid of on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discards {
    Counted(u64),
    /// Worked out from what turned up elsewhere, and possibly too high.
    Inferred(u64),
    /// The queue may do so and nobody counts, so whatever is missing from it is put down to this.
    Uncounted,
}

impl Discards {
    /// As many as are known of.
    pub fn known(self) -> u64 {
        match self {
            Self::Counted(count) | Self::Inferred(count) => count,
            Self::Uncounted => 0,
        }
    }

    pub fn since(self, earlier: Self) -> Self {
        match self {
            Self::Counted(count) => Self::Counted(count.saturating_sub(earlier.known())),
            Self::Inferred(count) => Self::Inferred(count.saturating_sub(earlier.known())),
            Self::Uncounted => self,
        }
    }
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
    /// All queues together hold as much as they may.
    FullEngine,
    /// A clause such as "the confirm window was full".
    Other(&'static str),
}

/// One consumer's way out.
pub trait Receiver: Send {
    /// Waits up to `patience` for deliveries, and hands at most `limit` of them to `sink`.
    fn receive(&mut self, limit: usize, patience: Duration, sink: &mut impl Sink) -> Result<()>;

    /// Makes sure that nothing which was received will be delivered again.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Where a receiver puts what it got.
pub trait Sink {
    /// Reads the clock for the deliveries that follow. Call it once they are in hand.
    fn arrived(&mut self);

    /// Takes consecutive deliveries from one queue, which came straight from their publishers.
    fn accept(&mut self, queue: usize, stamps: impl Iterator<Item = Stamp>);

    fn accept_dead_letters(&mut self, queue: usize, count: u64);
}

/// The way out of one queue for consumers that hold what they take until they reply.
pub trait Worker: Send {
    /// A delivery that awaits its reply.
    type Job;

    /// Waits up to `patience` for a delivery.
    fn take(&mut self, patience: Duration) -> Result<Option<(Delivery, Self::Job)>>;

    fn reply(&mut self, job: Self::Job, reply: Reply) -> Result<()>;
}

#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub stamp: Stamp,
    pub is_dead_letter: bool,
    /// How often it has been requeued since it came to this queue.
    pub returns: u32,
    /// How often it has been rejected here in all, with or without requeue.
    pub rejections: u32,
}

impl Delivery {
    /// Whether it came straight from its publisher, and no consumer has had it.
    pub fn is_first_hand(&self) -> bool {
        !self.is_dead_letter && self.returns == 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Ack,
    Reject,
    Requeue,
}
