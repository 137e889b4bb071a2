//! Choosing a path for each of a publisher's messages. A publisher is *busy* if its [`Pace`] has found that delivering
//! would take much of its time. The first row that applies decides:
//!
//! | If | Then |
//! | --- | --- |
//! | the publisher is busy, and has or gets credit | the message goes down its ring |
//! | earlier messages are still in the ring | the publisher waits for them, to keep the order |
//! | the message is one of a batch, and there is credit | the publisher routes the batch, as a worker would |
//! | none of these | the publisher delivers the message alone, if its queues have room |

use super::bulk;
use super::coverage::Coverage;
use super::direct::{self, CheckedMessage, Feedback};
use super::offer::Offer;
use super::ring_sender::{RingSender, is_for_small_queue};
use super::waiter::{Obstacle, Reason, Stop, Waiter};
use crate::ablation::Speedup;
use crate::engine::core::Core;
use crate::engine::deliver::Flushed;
use crate::engine::error::{EngineError, Refusal};
use crate::engine::local::pace::Pace;
use crate::engine::topology::View;
use crate::snapshot::ExchangeEntry;
use std::task::{Poll, Waker};
use std::{sync::Arc, time::Instant};

/// While this many returned messages are uncollected, mandatory messages are refused. A program that never collects
/// them would otherwise run out of memory.
const MOST_RETURNED: usize = 65_536;
/// When a batch cannot be delivered in bulk, this many of its messages are delivered one by one before the next try. A
/// failed try may have routed this many messages for nothing, so the wasted work is at most one extra routing for each
/// message.
const SINGLES_BETWEEN_TRIES: usize = 256;

/// One publisher's state for choosing a path.
pub(super) struct Admission<T> {
    sender: Option<RingSender<T>>,
    /// The exchanges that the last batch's credit covered. Kept so that the next batch need not work them out again.
    coverage: Option<Coverage>,
    pace: Pace,
    /// What became of the messages since the last flush, apart from those that the open ring has yet to report.
    outcomes: Flushed,
    pub(super) feedback: Feedback<T>,
}

impl<T> Admission<T> {
    pub(super) fn new(core: &Core<T>) -> Self {
        let (sender, coverage, outcomes, feedback) = Default::default();
        Self { sender, coverage, pace: Pace::new(core.settings.forced_path), outcomes, feedback }
    }

    /// Accepts messages until none is left, or one is refused or blocked. Never waits.
    ///
    /// A caller that will not wait passes `false` for `may_open_ring`. Without a ring, its messages are never refused
    /// merely because a worker is behind.
    #[inline(always)]
    pub(super) fn attempt<'a>(
        &mut self,
        offer: &mut impl Offer<'a, T>,
        waiter: &mut Waiter<T>,
        may_open_ring: bool,
    ) -> Result<(), Stop<T>> {
        // Nearly every single message takes the same path as the one before.
        if offer.len() == 1 && self.pace.skips_next() {
            match &mut self.sender {
                None => return self.deliver_one(offer, waiter),
                Some(sender) => _ = self.pace.is_busy() && sender.send(waiter.core, offer) > 0,
            }
        }
        while offer.len() > 0 {
            self.accept_some(offer, waiter, may_open_ring)?;
        }
        waiter.leave();
        Ok(())
    }

    /// Chooses a path, and accepts at least one message or fails.
    #[inline(never)]
    fn accept_some<'a>(
        &mut self,
        offer: &mut impl Offer<'a, T>,
        waiter: &mut Waiter<T>,
        may_open_ring: bool,
    ) -> Result<(), Stop<T>> {
        let (core, offered) = (waiter.core, offer.len());
        if core.is_closed() {
            return Err(Reason::refused(Refusal::Closed));
        }
        self.pace.resume();
        if self.pace.is_busy() && self.send_to_worker(core, offer, may_open_ring) {
            waiter.leave();
            self.pace.count(offered - offer.len(), None);
            return Ok(());
        }
        self.wait_for_worker()?;

        let started = Instant::now();
        if self.pace.wants_bulk(offered) && Speedup::Bulk.is_on() {
            self.deliver_in_bulk(core, offer);
        }
        if offer.len() < offered {
            waiter.leave();
        }
        // If the bulk path took few messages or none, trying it again at once would route the rest in vain again.
        let singles = if offered - offer.len() < 8 { offer.len().min(SINGLES_BETWEEN_TRIES) } else { 0 };
        let delivered = (0..singles).try_for_each(|_| self.deliver_one(offer, waiter));
        self.pace.count(offered - offer.len(), Some(started));
        delivered
    }

    /// Sends the first messages down the ring, if there is credit for them. Returns whether it has sent any.
    fn send_to_worker<'a>(&mut self, core: &Core<T>, offer: &mut impl Offer<'a, T>, may_open_ring: bool) -> bool {
        if self.sender.as_mut().is_some_and(|sender| sender.send(core, offer) > 0) {
            return true;
        }
        self.forget_closed_ring();
        let (view, message) = (core.view(), offer.first().expect("there is a message"));
        let Ok(CheckedMessage { exchange, is_plain, .. }) = CheckedMessage::of(message, &view) else { return false };
        // To tell whether a message is for a small queue, the publisher has to route it. The bulk path routes a batch
        // on this thread anyway, so a batch that may reach a small queue takes that path.
        let has_small_queue = view.reach(exchange).is_some_and(|reach| reach.has_small_queue);
        if !is_plain || (has_small_queue && (offer.len() > 1 || is_for_small_queue(&view, exchange, message))) {
            // A publisher that mixes in such messages is better off without a ring, since each one would have to wait
            // for the ring to empty.
            self.pace.reset();
            return false;
        }
        self.get_credit(core, &view, exchange, may_open_ring).is_some_and(|sender| sender.send(core, offer) > 0)
    }

    /// Renews the open ring's grant, or opens a ring. Returns the sender if it now has credit.
    fn get_credit(
        &mut self,
        core: &Core<T>,
        view: &Arc<View<T>>,
        exchange: &ExchangeEntry,
        may_open_ring: bool,
    ) -> Option<&mut RingSender<T>> {
        match &mut self.sender {
            Some(sender) => sender.renew(core, view, exchange).then_some(())?,
            None if may_open_ring => self.sender = RingSender::open(core, view, exchange),
            None => {}
        }
        self.sender.as_mut()
    }

    /// A publisher delivers a message itself only once its ring is empty, which keeps its messages in order.
    fn wait_for_worker(&mut self) -> Result<(), Stop<T>> {
        self.forget_closed_ring();
        let Some(sender) = &mut self.sender else { return Ok(()) };
        sender.forfeit();
        if sender.is_delivered() {
            return Ok(());
        }
        self.pace.pause();
        Err(Reason::blocked(Obstacle::Worker(Arc::clone(sender.link()))))
    }

    fn deliver_in_bulk<'a>(&mut self, core: &Core<T>, offer: &mut impl Offer<'a, T>) {
        let view = core.view();
        if let Some(Ok(CheckedMessage { exchange, is_plain: true, .. })) =
            offer.first().map(|it| CheckedMessage::of(it, &view))
            && let Some(delivered) = bulk::deliver(core, &view, exchange, &mut self.coverage, offer)
        {
            self.outcomes.add(delivered);
        }
    }

    #[inline(always)]
    fn deliver_one<'a>(&mut self, offer: &mut impl Offer<'a, T>, waiter: &mut Waiter<T>) -> Result<(), Stop<T>> {
        if self.feedback.returned.len() >= MOST_RETURNED && offer.first().is_some_and(|message| message.mandatory) {
            return Err(Reason::refused(Refusal::ReturnsUncollected));
        }
        let outcome =
            direct::deliver(waiter.core, offer, &mut self.feedback).inspect_err(|_| self.pace.note_held_back())?;
        waiter.add_overtakes(std::mem::take(&mut self.feedback.overtaking));
        waiter.leave();
        self.outcomes.add(outcome);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn has_ring(&self) -> bool {
        self.sender.is_some()
    }

    /// Call this when the publisher's task yields to its runtime although there is room. The time away does not count
    /// towards the publisher's pace, and unused credit goes back for other publishers.
    pub(super) fn pause(&mut self) {
        self.pace.pause();
        if let Some(sender) = &mut self.sender {
            sender.give_back();
        }
    }

    fn forget_closed_ring(&mut self) {
        if let Some(mut sender) = self.sender.take_if(|sender| sender.is_closed() && sender.is_delivered()) {
            self.outcomes.add(sender.collect());
            self.pace.reset();
        }
    }

    /// Ready once every accepted message is in its queues.
    pub(super) fn poll_flush(&mut self, core: &Core<T>, waker: Option<&Waker>) -> Poll<Result<Flushed, EngineError>> {
        // A publisher that flushes often would mostly wait for its worker, so it goes back to delivering by itself.
        self.pace.reset();
        if let Some(sender) = &mut self.sender {
            let look = || match core.failure.get() {
                _ if sender.is_delivered() => Poll::Ready(Ok(())),
                Some(failure) => Poll::Ready(Err(failure.clone())),
                None => Poll::Pending,
            };
            std::task::ready!(sender.link().progress.signal.poll(waker, look))?;
            self.outcomes.add(sender.collect());
        }
        Poll::Ready(Ok(std::mem::take(&mut self.outcomes)))
    }
}
