//! Borrowing credit, and telling which exchanges it is good for.

use crate::ExchangeId;
use crate::engine::core::Core;
use crate::engine::credit::{Credit, Reach};
use crate::engine::topology::View;
use crate::snapshot::ExchangeEntry;

#[derive(Clone, Copy)]
pub(super) struct Coverage {
    reach: Reach,
    /// The exchange that was last found to be covered.
    last: ExchangeId,
}

impl Coverage {
    /// Credit for up to so many messages to an exchange. If it can, it covers what an earlier one did too, so that a
    /// publisher that alternates between exchanges needs no new credit at each change.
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

    /// Whether a message to a covered exchange must still be routed, to see that it is bound for no small queue.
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
