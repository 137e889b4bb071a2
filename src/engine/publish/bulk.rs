//! The bulk path: routing and delivering a batch on the publisher's own thread, as a worker would.
//!
//! The publisher borrows credit for the batch in place of checking each queue for room. It routes the messages
//! together, sorts their copies by queue, pushes them, and repays the credit.

use super::coverage::Coverage;
use super::direct::CheckedMessage;
use super::offer::Offer;
use crate::Query;
use crate::engine::core::Core;
use crate::engine::credit::Credit;
use crate::engine::deliver::{Dispatcher, Flushed, Sorter};
use crate::engine::local::workspace::Routing;
use crate::engine::topology::View;
use crate::snapshot::ExchangeEntry;

/// The most messages that a publisher delivers under one epoch guard. The guard delays a shutdown and the freeing of
/// memory, so it must not last long.
const MOST_IN_BULK: usize = 4096;

/// Delivers the offer's first messages together: as many as one credit covers, stopping before the first message that
/// is bound for a queue with no slack. Returns `None` if there is no credit or the engine is closed.
///
/// `last_coverage` has the exchanges that the last batch's credit covered.
pub(super) fn deliver<'a, T>(
    core: &Core<T>,
    view: &View<T>,
    first: &ExchangeEntry,
    last_coverage: &mut Option<Coverage>,
    offer: &mut impl Offer<'a, T>,
) -> Option<Flushed> {
    let (credit, coverage) = Coverage::borrow(core, view, first, *last_coverage, offer.len().min(MOST_IN_BULK))?;
    let coverage = last_coverage.insert(coverage);
    let _repayment = Repayment(core, credit);
    Dispatcher::run_on(core, Some(view), |dispatcher, Routing { scratch, group_numbers }| {
        if core.is_closed() {
            return None;
        }
        let (mut sorter, mut total) = (Sorter::new(group_numbers), Flushed::default());
        let mut credit_left = credit.messages as usize;
        while credit_left > 0 {
            let (exchange, count) = same_exchange(offer, view, credit_left.min(Sorter::<T>::MOST_ROUTED));
            let Some(exchange) = exchange.filter(|exchange| coverage.covers(view, exchange)) else { break };
            let queries =
                offer.messages()[..count].iter().map(|it| Query::new(exchange.id, &*it.routing_key, &it.headers));
            let routes = view.snapshot.route_batch(queries, scratch);
            let is_covered = |queues: &Result<_, _>| queues.is_ok_and(|queues| !view.has_small_queue(queues));
            let covered = if coverage.has_small_queue() { routes.iter().take_while(is_covered).count() } else { count };
            if covered > 0 {
                let envelopes = std::iter::repeat_with(|| core.sealer.seal(offer.accept(), exchange, false));
                total.add(dispatcher.deliver_routed(envelopes, exchange.id, routes, 0..covered, &mut sorter));
            }
            credit_left = if covered == count { credit_left - count } else { 0 };
        }
        dispatcher.push_sorted(&mut sorter);
        Some(total)
    })
}

/// The exchange of the first message, and how many messages in a row, up to `most`, are plain ones for that exchange.
#[inline]
fn same_exchange<'a, 'v, T>(
    offer: &impl Offer<'a, T>,
    view: &'v View<T>,
    most: usize,
) -> (Option<&'v ExchangeEntry>, usize) {
    let mut exchanges = offer.messages().iter().take(most).map_while(|message| {
        CheckedMessage::of(message, view).ok().filter(|checked| checked.is_plain).map(|checked| checked.exchange)
    });
    let Some(first) = exchanges.next() else { return (None, 0) };
    (Some(first), 1 + exchanges.take_while(|exchange| exchange.id == first.id).count())
}

/// Repays a credit when it is dropped, so also when a payload's destructor has panicked.
struct Repayment<'a, T>(&'a Core<T>, Credit);

impl<T> Drop for Repayment<'_, T> {
    fn drop(&mut self) {
        self.0.budget.repay(self.1);
    }
}
