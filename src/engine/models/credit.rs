//! Models of credit: the budget never lends too much, a full queue stops credit, and credit resumes when the queue has
//! room.

use super::*;
use crate::engine::credit::{Budget, ExchangeSet, Reach};
use crate::engine::stats::Tallies;
use crate::sync::ThreadId;

/// Room for two messages on credit, which is the least that lets two borrowers race.
const REACH: Reach = Reach { slack: 2, has_small_queue: false, width: 1, exchanges: ExchangeSet::DEFAULT };

#[test]
fn credit_stays_within_the_slack() {
    explore(3, || {
        let budget = Arc::new(Budget::new(100));
        let borrow = |budget: &Budget| std::iter::from_fn(|| budget.lend(REACH, 1)).take(2).count();
        let other = spawn(&budget, borrow);
        assert_eq!(borrow(&budget) + other.join().unwrap(), 2);
    });
}

#[test]
fn credit_that_has_filled_a_queue_is_not_lent_again() {
    explore(4, || {
        let budget = Arc::new(Budget::new(100));
        let credits = [(); 2].map(|()| budget.lend(REACH, 1).unwrap());
        let worker = spawn(&budget, move |budget| {
            budget.add_full_queue(ExchangeSet::DEFAULT);
            credits.into_iter().for_each(|credit| budget.repay(credit));
        });
        assert!(budget.lend(REACH, 1).is_none());
        worker.join().unwrap();
    });
}

#[test]
fn credit_is_seen_repaid_after_its_messages_are_queued() {
    let lent = || {
        let budget = Budget::new(100);
        (budget.lend(REACH, 1).unwrap(), budget)
    };
    assert_synchronizes(lent, |(credit, budget)| budget.repay(*credit), |(_, budget)| !budget.has_lent());
}

#[test]
fn credit_and_a_wide_message_do_not_pass_the_limit_together() {
    explore(4, || {
        let shared = Arc::new((Budget::new(8), Tallies::default()));
        assert!(shared.0.try_charge(shared.1.of(&ThreadId::current()), 1));
        let charging = spawn(&shared, |(budget, tallies)| budget.try_charge(tallies.of(&ThreadId::current()), 6));
        let credit = shared.0.lend(Reach { width: 3, ..REACH }, 1);
        assert_ne!(credit.is_some(), charging.join().unwrap());
    });
}

#[test]
fn credit_comes_back_when_a_queue_is_emptied_as_it_fills() {
    explore(3, || {
        let engine = without_workers(holding(3));
        let mut consumer = engine.consume("q").unwrap();
        (0..2).for_each(|number| publish(&engine, number).unwrap());
        let publishing = publish_on_a_thread(&engine, 2);
        receive(&mut consumer).unwrap();
        publishing.join().unwrap().unwrap();
        assert!(engine.core().budget.lend(REACH, 1).is_some());
    });
}

#[test]
fn queue_that_fills_as_it_is_bound_stops_that_exchanges_credit() {
    explore(3, || {
        let engine = without_workers(holding(3));
        (0..2).for_each(|number| publish(&engine, number).unwrap());
        let publishing = publish_on_a_thread(&engine, 2);
        engine.bind("amq.fanout", "q", "").unwrap();
        publishing.join().unwrap().unwrap();
        let exchanges = ExchangeSet::of(engine.exchange_id("amq.fanout").unwrap().index());
        assert!(engine.core().budget.lend(Reach { exchanges, ..REACH }, 1).is_none());
    });
}
