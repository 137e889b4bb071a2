//! Queues joining and leaving a consumer.

use super::ConsumeError;
use super::channel::Channel;
use super::hub::Hub;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicUsize};
use crate::sync::{Bell, Board, Stack, full_fence};
use std::{convert::Infallible, fmt, sync::Arc};

/// The sole right to consume a queue.
pub(super) struct Subscription<T> {
    pub(super) channel: Arc<Channel<T>>,
    hub: Arc<Hub<T>>,
}

impl<T> Subscription<T> {
    pub(super) fn new(hub: &Arc<Hub<T>>, queue: &str) -> Result<Self, ConsumeError> {
        let channel = hub.channel_named(queue).ok_or_else(|| ConsumeError::UnknownQueue(queue.into()))?;
        if channel.attach() {
            Ok(Self { channel, hub: Arc::clone(hub) })
        } else {
            Err(ConsumeError::InUse(queue.into()))
        }
    }
}

impl<T> AsRef<Bell> for Subscription<T> {
    fn as_ref(&self) -> &Bell {
        &self.channel.bell
    }
}

impl<T> Drop for Subscription<T> {
    fn drop(&mut self) {
        let Self { channel, hub } = self;
        if channel.queue.declared.options.auto_delete && !channel.is_deleted() {
            let Ok(()) = hub.edit(|edit| {
                edit.destroy_queue(channel.queue.id);
                Ok::<_, Infallible>(())
            });
        }
        channel.detach();
        hub.purge_orphans([&**channel]);
    }
}

pub(super) enum Request<T> {
    Join(Subscription<T>),
    Leave(Arc<Channel<T>>),
}

/// How other threads reach a consumer.
pub(super) struct Desk<T> {
    pub(super) board: Arc<Board>,
    pub(super) requests: Stack<Request<T>>,
    memberships: AtomicUsize,
    is_closed: AtomicBool,
}

impl<T> Desk<T> {
    pub(super) fn new() -> Self {
        let (board, requests, memberships, is_closed) = Default::default();
        Self { board, requests, memberships, is_closed }
    }

    /// Whether a request may yet come. If not, all that were made are visible.
    pub(super) fn has_memberships(&self) -> bool {
        // Acquire: pairs with the Release in `Membership::drop`.
        self.memberships.load(Acquire) > 0
    }

    /// Gives up the queues that were asked for and not yet taken on.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Relaxed);
        full_fence();
        self.requests.take_all();
    }

    fn submit(&self, request: Request<T>) -> Result<(), ConsumeError> {
        self.requests.push(request);
        // Its fence also pairs with the one in `close`: one side or the other takes the request back.
        self.board.nudge();
        if self.is_closed.load(Relaxed) {
            self.requests.take_all();
            return Err(ConsumeError::ConsumerGone);
        }
        Ok(())
    }
}

/// Changes a [`Consumer`](crate::Consumer)'s queues from another thread, even while the consumer waits.
///
/// ```
/// let engine = leveret::Engine::start()?;
/// let mut consumer = engine.consumer();
/// let membership = consumer.membership();
/// let waiting = std::thread::spawn(move || consumer.recv().map(|delivery| delivery.into_payload()));
///
/// engine.declare_queue("late")?;
/// membership.join("late")?;
/// engine.publisher().publish("", "late", 1)?;
/// assert_eq!(waiting.join().unwrap(), Ok(1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Membership<T> {
    desk: Arc<Desk<T>>,
    hub: Arc<Hub<T>>,
}

impl<T> Membership<T> {
    pub(super) fn new(desk: &Arc<Desk<T>>, hub: &Arc<Hub<T>>) -> Self {
        desk.memberships.fetch_add(1, Relaxed);
        Self { desk: Arc::clone(desk), hub: Arc::clone(hub) }
    }

    /// Adds a queue that has no consumer. Never waits.
    pub fn join(&self, queue: &str) -> Result<(), ConsumeError> {
        self.desk.submit(Request::Join(Subscription::new(&self.hub, queue)?))
    }

    /// Asks the consumer to give up a queue, if it has it. It does so at once if it is waiting, and otherwise in its
    /// next call. Never waits.
    pub fn leave(&self, queue: &str) -> Result<(), ConsumeError> {
        self.hub.channel_named(queue).map_or(Ok(()), |channel| self.desk.submit(Request::Leave(channel)))
    }
}

impl<T> Clone for Membership<T> {
    fn clone(&self) -> Self {
        Self::new(&self.desk, &self.hub)
    }
}

impl<T> Drop for Membership<T> {
    fn drop(&mut self) {
        if self.desk.memberships.fetch_sub(1, Release) == 1 {
            self.desk.board.nudge();
        }
    }
}

impl<T> fmt::Debug for Membership<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Membership").finish_non_exhaustive()
    }
}
