//! Adding queues to a consumer and removing them, from other threads.
//!
//! Only the consumer's own thread may change its subscriptions. So a [`Membership`] leaves a request in the consumer's
//! [`Mailbox`] and wakes the consumer, which handles its requests at the start of each call.

use super::subscription::Subscription;
use crate::engine::core::Core;
use crate::engine::error::ConsumeError;
use crate::engine::queue::Queue;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicUsize};
use crate::sync::{Inbox, SharedReadySet, fence};
use std::{fmt, sync::Arc};

pub(super) enum Request<T> {
    Join(Subscription<T>),
    Leave(Arc<Queue<T>>),
}

/// How other threads reach a consumer.
pub(super) struct Mailbox<T> {
    pub(super) requests: Inbox<Request<T>>,
    ready_set: Arc<SharedReadySet>,
    memberships: AtomicUsize,
    is_closed: AtomicBool,
}

impl<T> Mailbox<T> {
    pub(super) fn new(ready_set: Arc<SharedReadySet>) -> Self {
        Self { requests: Inbox::new(), ready_set, memberships: AtomicUsize::new(0), is_closed: AtomicBool::new(false) }
    }

    /// Whether a [`Membership`] exists, so that a request may yet come. If none exists, the caller will find in
    /// `requests` every request that has been made and not yet handled.
    pub(super) fn has_memberships(&self) -> bool {
        // Acquire: pairs with the Release in `Membership::drop`.
        self.memberships.load(Acquire) > 0
    }

    /// Refuses further requests, and releases the queues of the requests that were not handled.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Relaxed);
        fence::full();
        self.requests.drain().for_each(drop);
    }

    /// Makes a request and sends it, unless the consumer has gone. If the consumer goes meanwhile, the call succeeds,
    /// as if the consumer had gone just afterwards.
    fn submit(&self, request: impl FnOnce() -> Result<Option<Request<T>>, ConsumeError>) -> Result<(), ConsumeError> {
        if self.is_closed.load(Relaxed) {
            return Err(ConsumeError::ConsumerGone);
        }
        let Some(request) = request()? else { return Ok(()) };
        self.requests.push(request);
        // The fence in `notify` also pairs with the one in `close`, so one side or the other drops the request.
        self.ready_set.signal.notify();
        if self.is_closed.load(Relaxed) {
            self.close();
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
/// engine.publish("", "late", 1)?;
/// assert_eq!(waiting.join().unwrap(), Ok(1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Membership<T> {
    mailbox: Arc<Mailbox<T>>,
    core: Arc<Core<T>>,
}

impl<T> Membership<T> {
    pub(super) fn new(mailbox: &Arc<Mailbox<T>>, core: &Arc<Core<T>>) -> Self {
        mailbox.memberships.fetch_add(1, Relaxed);
        Self { mailbox: Arc::clone(mailbox), core: Arc::clone(core) }
    }

    /// Adds a queue that has no consumer. Never waits.
    pub fn join(&self, queue: &str) -> Result<(), ConsumeError> {
        self.mailbox.submit(|| Subscription::new(&self.core, queue).map(Request::Join).map(Some))
    }

    /// Asks the consumer to give up a queue, if the consumer has that queue. The consumer does so at once if it is
    /// waiting, and otherwise in its next call. Never waits.
    pub fn leave(&self, queue: &str) -> Result<(), ConsumeError> {
        self.mailbox.submit(|| Ok(self.core.queue_named(queue).map(Request::Leave)))
    }
}

impl<T> Clone for Membership<T> {
    fn clone(&self) -> Self {
        Self::new(&self.mailbox, &self.core)
    }
}

impl<T> Drop for Membership<T> {
    fn drop(&mut self) {
        if self.mailbox.memberships.fetch_sub(1, Release) == 1 {
            self.mailbox.ready_set.signal.notify();
        }
    }
}

impl<T> fmt::Debug for Membership<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Membership").finish_non_exhaustive()
    }
}
