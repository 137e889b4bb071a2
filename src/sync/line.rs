//! Threads and tasks that wait for the same thing.
//!
//! They stand in order of arrival, except that one who has had many turns at once sits out as many rounds. This is
//! start-time fair queueing.
//!
//! Unlike an event listener, a waiter that is woken in vain keeps its place, and waking takes no lock: if the lock is
//! busy, its holder is left to do it.

use super::atomic::Ordering::Relaxed;
use super::atomic::{AtomicU64, AtomicUsize};
use super::{Mutex, MutexGuard, Wakeup, fence, lock, try_lock};
use smallvec::SmallVec;
use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

/// A place in line. Its holder must [leave](Line::leave).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    round: u64,
    serial: u64,
}

const NOBODY: u64 = 0;

#[derive(Default)]
struct Members {
    issued: u64,
    /// That of the last waiter to leave from the front.
    round: u64,
    all: BTreeSet<Ticket>,
    asleep: BTreeMap<Ticket, Waker>,
}

#[derive(Default)]
pub(crate) struct Line {
    /// These two follow the members, for reading without the lock.
    asleep: AtomicUsize,
    first: AtomicU64,
    /// Wake-ups that nobody has carried out yet.
    owed: AtomicU64,
    members: Mutex<Members>,
}

impl Line {
    /// Joins the line after having had so many turns, or with a ticket goes back to sleep in its place. The caller must
    /// then look once more for what it waits for.
    pub(crate) fn wait(&self, ticket: Option<Ticket>, turns_had: u64, waker: &Waker) -> Ticket {
        let waker = waker.clone();
        let mut members = lock(&self.members);
        let ticket = ticket.unwrap_or_else(|| {
            members.issued += 1;
            Ticket { round: members.round + turns_had.max(1), serial: members.issued }
        });
        members.all.insert(ticket);
        let _replaced = members.asleep.insert(ticket, waker);
        self.unlock(members);
        ticket
    }

    /// A wake-up may have been spent on the leaver. So another is woken if `available`, the number who could go on now,
    /// is more than are awake. Returns how many rounds before its turn it leaves.
    pub(crate) fn leave(&self, ticket: Ticket, available: impl FnOnce() -> u64) -> u64 {
        let mut members = lock(&self.members);
        if members.all.first() == Some(&ticket) {
            members.round = members.round.max(ticket.round);
        }
        members.all.remove(&ticket);
        let _unused = members.asleep.remove(&ticket);
        let (awake, early) = (members.all.len() - members.asleep.len(), ticket.round.saturating_sub(members.round));
        self.unlock(members);
        if self.has_sleepers() && available() > awake as u64 {
            self.wake(1);
        }
        early
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first.load(Relaxed) == NOBODY
    }

    pub(crate) fn is_first(&self, ticket: Ticket) -> bool {
        self.first.load(Relaxed) == ticket.serial
    }

    /// The caller has fenced since writing its news.
    #[inline(always)]
    fn has_sleepers(&self) -> bool {
        self.asleep.load(Relaxed) > 0
    }

    /// Wakes so many of those who sleep, from the front. The caller has fenced since writing its news. Never waits.
    #[inline]
    fn wake(&self, count: u64) {
        if self.has_sleepers() {
            self.owed.fetch_add(count.min(u32::MAX.into()), Relaxed);
            fence::after_rmw();
            if let Some(members) = try_lock(&self.members) {
                self.unlock(members);
            }
        }
    }

    /// Carries out the wake-ups that are owed, unlocks, and fences.
    fn unlock<'a>(&'a self, mut members: MutexGuard<'a, Members>) {
        let mut wakeups = SmallVec::<[Wakeup; 4]>::new();
        loop {
            let owed = (0..self.owed.swap(0, Relaxed)).map_while(|_| members.asleep.pop_first());
            wakeups.extend(owed.map(|(_, waker)| Wakeup::from(waker)));
            self.asleep.store(members.asleep.len(), Relaxed);
            self.first.store(members.all.first().map_or(NOBODY, |ticket| ticket.serial), Relaxed);
            drop(members);
            // Pairs with the fence in `wake`: either that gets the lock, or we see what it left owing.
            fence::full();
            let again = if self.owed.load(Relaxed) > 0 { try_lock(&self.members) } else { None };
            match again {
                Some(again) => members = again,
                None => return,
            }
        }
    }
}

/// Everyone who waits for one thing.
#[derive(Default)]
pub(crate) struct Waiters {
    pub(crate) in_turn: Line,
    /// Those on whom a wake-up may be wasted, and who are therefore all woken. Nothing tells us when a stream or a sink
    /// is no longer being polled.
    pub(crate) together: Line,
}

impl Waiters {
    pub(crate) fn line(&self, takes_turns: bool) -> &Line {
        if takes_turns { &self.in_turn } else { &self.together }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.in_turn.is_empty() && self.together.is_empty()
    }

    /// The caller has fenced since writing its news.
    #[inline(always)]
    pub(crate) fn has_sleepers(&self) -> bool {
        self.in_turn.has_sleepers() || self.together.has_sleepers()
    }

    /// For news that lets so many go on. The caller has fenced since writing it. Never waits.
    pub(crate) fn wake(&self, count: u64) {
        self.in_turn.wake(count);
        self.together.wake(u64::MAX);
    }

    pub(crate) fn wake_all(&self) {
        fence::full();
        self.wake(u64::MAX);
    }
}
