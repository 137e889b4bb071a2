//! The errors of the engine's calls: one enum for each family of operations. A failed publish also hands its message
//! back, in a [`PublishError`].

use crate::RouteError;
use std::{error::Error, fmt, sync::Arc};

/// Why a message was not accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The message is routed to this queue, which is full.
    #[error("queue {0:?} is full")]
    QueueFull(Arc<str>),
    /// The publisher has handed earlier messages to a worker thread, and must wait until the worker has delivered them.
    /// Either the buffer between the two, the *ring*, is full, or this message has to be delivered directly and would
    /// overtake the earlier ones.
    #[error("a worker has yet to deliver the publisher's earlier messages")]
    RingFull,
    /// The message does not fit in the engine's [limit](crate::Builder::message_limit) for all blocking queues
    /// together.
    #[error("the engine holds as many messages as its limit allows")]
    EngineFull,
    /// The message is mandatory, and is routed to no queue. A [`Publisher`](crate::Publisher) keeps such a message for
    /// [`take_returned`](crate::Publisher::take_returned) instead of failing.
    #[error("the message matches no binding")]
    Unroutable,
    /// The message is mandatory, and all its queues are full and refuse it. A [`Publisher`](crate::Publisher) keeps
    /// such a message for [`take_returned`](crate::Publisher::take_returned) instead of failing.
    #[error("every queue that the message is bound for has refused it")]
    Rejected,
    /// The message is mandatory, and too many returned messages have not been collected with
    /// [`take_returned`](crate::Publisher::take_returned).
    #[error("too many returned messages have not been collected")]
    ReturnsUncollected,
    /// The engine has shut down.
    #[error("the engine has shut down")]
    Closed,
    /// The message cannot be routed. Its exchange is unknown, deleted or internal, it has reached an exchange of an
    /// unsupported type, or it is malformed or too large.
    #[error(transparent)]
    Route(#[from] RouteError),
}

impl Refusal {
    /// Whether the message was refused for lack of room. Only the `try_` calls and the calls with a timeout fail for
    /// this reason. The other publishing calls wait for room.
    pub fn is_full(&self) -> bool {
        matches!(self, Self::QueueFull(_) | Self::RingFull | Self::EngineFull)
    }
}

/// A message that was refused, and is handed back. No queue got it.
#[derive(Clone, PartialEq, Eq)]
pub struct PublishError<M> {
    /// Why the message was refused.
    pub refusal: Refusal,
    /// The message, which no longer borrows anything. A `publish` call hands back only the payload.
    pub message: M,
}

impl<M> fmt::Debug for PublishError<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PublishError").field("refusal", &self.refusal).finish_non_exhaustive()
    }
}

impl<M> fmt::Display for PublishError<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.refusal.fmt(f)
    }
}

impl<M> Error for PublishError<M> {}

impl<M> From<PublishError<M>> for Refusal {
    fn from(error: PublishError<M>) -> Self {
        error.refusal
    }
}

/// Why nothing was received.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
// As wide as a pointer. Otherwise a `Result` that holds this error is copied in pieces, which stalls the processor.
#[repr(usize)]
pub enum RecvError {
    /// There is no message now. Only the calls that never wait return this.
    #[error("no message is waiting")]
    Empty,
    /// No message will ever come. Either the engine has shut down and the queues are empty, or the consumer has no
    /// queue left and no [`Membership`](crate::Membership) that could give it one.
    #[error("no more messages will come")]
    Closed,
}

/// Why nothing was received in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[repr(usize)]
pub enum RecvTimeoutError {
    /// The time is up.
    #[error("no message came in time")]
    Timeout,
    /// No message will ever come, for the reasons given at [`RecvError::Closed`].
    #[error("no more messages will come")]
    Closed,
}

impl RecvTimeoutError {
    /// The error of a call that has waited until its deadline.
    pub(super) fn after_waiting(error: RecvError) -> Self {
        match error {
            RecvError::Empty => Self::Timeout,
            RecvError::Closed => Self::Closed,
        }
    }
}

/// Why a queue cannot be consumed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConsumeError {
    /// No queue has this name.
    #[error("there is no queue {0:?}")]
    UnknownQueue(String),
    /// A queue has either one [`Consumer`](crate::Consumer) or any number of [shared](crate::SharedConsumer) ones.
    #[error("queue {0:?} already has a consumer")]
    InUse(String),
    /// The consumer that a [`Membership`](crate::Membership) belongs to has been dropped.
    #[error("the consumer has been dropped")]
    ConsumerGone,
}

/// The engine has failed and closed itself.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EngineError {
    /// A worker panicked with this text, in the [`on_worker_start`](crate::Builder::on_worker_start) hook or in a
    /// payload's destructor. The messages that the worker had not yet routed are dropped.
    #[error("a worker panicked: {0}")]
    WorkerPanicked(String),
}
