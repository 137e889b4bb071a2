//! [`SharedConsumer`], which competes with others for a queue, and its receiving calls.
//!
//! All of a queue's shared consumers pop from the same end, one message at a time. A consumer that finds no message
//! sleeps in the queue's [`WaitList`], from which publishers wake consumers as messages come.

use super::consumer::now;
use super::held::{Attachment, Held, Hold};
use super::subscription::{attach, expire};
use crate::engine::core::Core;
use crate::engine::error::{ConsumeError, RecvError, RecvTimeoutError};
use crate::engine::local::pace;
use crate::engine::queue::Queue;
use crate::sync::wait::{cooperate, deadline_after, spend};
use crate::sync::{Cursor, Ticket, WaitList};
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};
use std::{fmt, future::poll_fn, pin::Pin, sync::Arc};

/// One of any number of consumers of a work queue. Each message goes to a consumer that is free, and is [`Held`] until
/// that consumer acknowledges it.
///
/// A clone is another consumer. Every async call is cancel-safe, and the consumer is a
/// [`Stream`](futures_core::Stream).
///
/// ```
/// let engine = leveret::Engine::start()?;
/// engine.declare_queue("jobs")?;
/// let jobs = engine.share("jobs")?;
/// let threads = [(); 4].map(|()| {
///     let jobs = jobs.clone();
///     std::thread::spawn(move || jobs.into_iter().map(|job| job.into_payload()).sum::<u32>())
/// });
///
/// (1..=100).try_for_each(|job| engine.publish("", "jobs", job).map(drop))?;
/// engine.drain();
/// engine.shutdown()?;
/// assert_eq!(threads.map(|thread| thread.join().unwrap()).iter().sum::<u32>(), 5050);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct SharedConsumer<T> {
    attachment: Arc<Attachment<T>>,
    cursor: Cursor,
    /// The consumer's place in the wait list while it is being polled as a stream.
    stream_ticket: Option<Ticket>,
}

/// A place among the consumers that wait for a message. Dropping it passes an unused wake-up on to the next consumer.
struct Waiting<'a, T> {
    queue: &'a Queue<T>,
    list: &'a WaitList,
    ticket: Option<Ticket>,
}

impl<T> Drop for Waiting<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.list.leave(ticket, || self.queue.backlog().ready);
        }
    }
}

impl<T> SharedConsumer<T> {
    pub(in crate::engine) fn new(core: &Arc<Core<T>>, queue: &str) -> Result<Self, ConsumeError> {
        let consumer = Self::attached(core, attach(core, queue, false)?);
        consumer.attachment.queue.prepare_to_share(&core.rules);
        Ok(consumer)
    }

    fn attached(core: &Arc<Core<T>>, queue: Arc<Queue<T>>) -> Self {
        Self {
            attachment: Arc::new(Attachment { core: Arc::clone(core), queue }),
            cursor: Cursor::default(),
            stream_ticket: None,
        }
    }

    /// Waits for a message.
    #[inline]
    pub fn recv(&mut self) -> Result<Held<T>, RecvError> {
        self.wait_until(None)
    }

    /// Takes a message if there is one. Never waits for one.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Held<T>, RecvError> {
        now(look(&self.attachment, &mut self.cursor))
    }

    /// Waits at most `timeout` for a message.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Held<T>, RecvTimeoutError> {
        self.wait_until(deadline_after(timeout)).map_err(RecvTimeoutError::after_waiting)
    }

    /// Waits for a message until `deadline` at the latest.
    pub fn recv_deadline(&mut self, deadline: Instant) -> Result<Held<T>, RecvTimeoutError> {
        self.wait_until(Some(deadline)).map_err(RecvTimeoutError::after_waiting)
    }

    /// Waits for a message on any runtime.
    pub async fn recv_async(&mut self) -> Result<Held<T>, RecvError> {
        let Self { attachment, cursor, .. } = self;
        let mut waiting = attachment.waiting(true, None);
        poll_fn(|context| poll_in_task(attachment, cursor, &mut waiting, context)).await
    }

    /// Waits for each message in turn, and ends when no more will come.
    pub fn iter(&mut self) -> impl Iterator<Item = Held<T>> {
        std::iter::from_fn(|| self.recv().ok())
    }

    /// The messages that are ready. Never waits. A message that is requeued is ready again at once.
    pub fn try_iter(&mut self) -> impl Iterator<Item = Held<T>> {
        std::iter::from_fn(|| self.try_recv().ok())
    }

    #[inline]
    fn wait_until(&mut self, deadline: Option<Instant>) -> Result<Held<T>, RecvError> {
        let Self { attachment, cursor, .. } = self;
        let mut waiting = attachment.waiting(true, None);
        let received =
            attachment.core.settings.wait.until(deadline, |waker| poll(attachment, cursor, &mut waiting, waker));
        received.unwrap_or(Err(RecvError::Empty))
    }
}

impl<T> Attachment<T> {
    /// `is_call` is true for a blocking call or a future, and false for a stream. Streams have a wait list of their
    /// own.
    #[inline]
    fn waiting(&self, is_call: bool, ticket: Option<Ticket>) -> Waiting<'_, T> {
        Waiting {
            queue: &self.queue,
            list: self.queue.extras().consumers.list(is_call, &self.core.rules.clock),
            ticket,
        }
    }
}

#[inline]
fn poll_in_task<T>(
    attachment: &Arc<Attachment<T>>,
    cursor: &mut Cursor,
    waiting: &mut Waiting<T>,
    context: &Context<'_>,
) -> Poll<Result<Held<T>, RecvError>> {
    ready!(cooperate(context));
    let received = ready!(poll(attachment, cursor, waiting, Some(context.waker())));
    spend(1);
    Poll::Ready(received)
}

#[inline]
fn poll<T>(
    attachment: &Arc<Attachment<T>>,
    cursor: &mut Cursor,
    waiting: &mut Waiting<T>,
    waker: Option<&Waker>,
) -> Poll<Result<Held<T>, RecvError>> {
    let outcome = look(attachment, cursor);
    let Some(waker) = waker.filter(|_| outcome.is_pending()) else { return outcome };
    waiting.ticket = Some(waiting.list.wait(waiting.ticket, 1, waker));
    look(attachment, cursor)
}

#[inline]
fn look<T>(attachment: &Arc<Attachment<T>>, cursor: &mut Cursor) -> Poll<Result<Held<T>, RecvError>> {
    if let Some(held) = take(attachment, cursor) {
        return Poll::Ready(Ok(held));
    }
    let Attachment { core, queue } = &**attachment;
    if queue.is_deleted() || (core.has_ended() && !core.may_receive_more(queue)) {
        // Try once more, to find a message that came between the first try and the end.
        return Poll::Ready(take(attachment, cursor).ok_or(RecvError::Closed));
    }
    pace::note_wait();
    Poll::Pending
}

#[inline]
fn take<T>(attachment: &Arc<Attachment<T>>, cursor: &mut Cursor) -> Option<Held<T>> {
    let Attachment { core, queue } = &**attachment;
    while !queue.is_empty(cursor) {
        let hold = Hold::new(attachment);
        let queued = queue.take_shared(cursor, &core.rules)?;
        if !queued.has_expired(&core.rules) {
            core.free_room(queue, 1);
            return Some(Held { queued: Some(queued), hold });
        }
        expire(core, queue, queued);
    }
    None
}

impl<T> Clone for SharedConsumer<T> {
    fn clone(&self) -> Self {
        let Attachment { core, queue } = &*self.attachment;
        assert!(queue.attach(false), "a queue has fewer than 2^32 consumers");
        Self::attached(core, Arc::clone(queue))
    }
}

/// Nothing in the consumer is pinned: messages live on the heap.
impl<T> Unpin for SharedConsumer<T> {}

impl<T> futures_core::Stream for SharedConsumer<T> {
    type Item = Held<T>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Held<T>>> {
        let Self { attachment, cursor, stream_ticket } = self.get_mut();
        let mut waiting = attachment.waiting(false, stream_ticket.take());
        let received = poll_in_task(attachment, cursor, &mut waiting, context);
        if received.is_pending() {
            *stream_ticket = waiting.ticket.take();
        }
        received.map(Result::ok)
    }
}

impl<T> Drop for SharedConsumer<T> {
    fn drop(&mut self) {
        drop(self.attachment.waiting(false, self.stream_ticket));
    }
}

impl<T> fmt::Debug for SharedConsumer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedConsumer").field("queue", self.attachment.queue.name()).finish()
    }
}
