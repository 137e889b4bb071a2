//! Borrowing credit, and telling which exchanges the credit covers.
//!
//! Credit is lent for a [`Reach`]: the most that one message can do to the queues. The credit therefore covers every
//! exchange whose own reach lies within that one.

use crate::ExchangeId;
use crate::engine::core::Core;
use crate::engine::credit::{Credit, Reach};
use crate::engine::topology::View;
use crate::snapshot::ExchangeEntry;

/// The reach that some credit was lent for.
#[derive(Clone, Copy)]
pub(super) struct Coverage {
    reach: Reach,
    /// The exchange that was last found to be covered.
    last: ExchangeId,
}

impl Coverage {
    /// Borrows credit for up to `most` messages to an exchange. If possible, the new credit also covers all that the
    /// `earlier` credit did, so that a publisher that alternates between exchanges needs no new credit at each change.
    #[inline]
    pub(super) fn borrow<T>(
        core: &Core<T>,
        view: &View<T>,
        exchange: &ExchangeEntry,
        earlier: Option<Self>,
        most: usize,
    ) -> Option<(Credit, Self)> {
        let own = view.reach(exchange).filter(|reach| reach.slack > 0)?;
        let wider = earlier.filter(|earlier| earlier.last != exchange.id).map(|earlier| earlier.reach.or(own));
        let lend = |reach| Some((core.budget.lend(reach, most as u64)?, Self { reach, last: exchange.id }));
        wider.filter(|&wider| wider != own).and_then(lend).or_else(|| lend(own))
    }

    /// Whether a covered exchange leads to a small queue: one with no slack, which takes no message on credit. The
    /// publisher must then route each message, to check that the message is not bound for such a queue.
    #[inline(always)]
    pub(super) fn has_small_queue(&self) -> bool {
        self.reach.has_small_queue
    }

    #[inline(always)]
    pub(super) fn covers<T>(&mut self, view: &View<T>, exchange: &ExchangeEntry) -> bool {
        if exchange.id != self.last && view.reach(exchange).is_some_and(|reach| self.reach.or(reach) == self.reach) {
            self.last = exchange.id;
        }
        exchange.id == self.last
    }
}
