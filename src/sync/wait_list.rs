//! A list of threads and tasks that wait for the same thing, such as room in a queue.
//!
//! Waiters are woken in the order of their [`Ticket`]s: by *round* first, and then by arrival. A new waiter normally
//! joins the round after the current one. But a waiter that has already had `n` *turns* at the expense of the others,
//! such as a publisher that has sent `n` messages while others waited, joins `n` rounds after the current one. This is
//! start-time fair queueing.
//!
//! A waiter that is woken and still cannot go on keeps its place in the list. Waking never waits for the list's lock:
//! if another thread holds the lock, that thread carries out the wake-up when it unlocks.
//!
//! Streams and sinks have a list of their own. A program can stop polling one without dropping it, and a wake-up that
//! goes to such a stream or sink is lost. So their list wakes a few more waiters than can go on. It also has a
//! [`Watchdog`], which wakes all the sleepers if a waiter that was woken is not polled in time.

use super::atomic::Ordering::Relaxed;
use super::atomic::{AtomicU64, AtomicUsize};
use super::{Mutex, MutexGuard, Wakeup, fence, lock, try_lock};
use crate::clock::{Clock, Timer};
use smallvec::SmallVec;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

/// How many more streams or sinks are woken than can go on, so that a few abandoned ones delay nobody.
const SPARE_WAKEUPS: u64 = 2;
/// How long the [`Watchdog`] waits for a woken stream or sink to be polled. This is far longer than a runtime takes to
/// poll a task, yet delays the other waiters only briefly.
const WATCHDOG_TIMEOUT: Duration = Duration::from_millis(50);

/// A waiter's place in a list. The waiter must hand the ticket back with [`leave`](WaitList::leave).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    round: u64,
    serial: u64,
}

/// The value of [`WaitList::first`] for an empty list. Serial numbers start at one.
const NOBODY: u64 = 0;

#[derive(Default)]
struct Members {
    /// How many tickets have been issued, which is the serial number of the newest.
    issued: u64,
    /// The current round: the highest round of any waiter that has left from the front of the list.
    round: u64,
    /// Every waiter, whether it is asleep or has been woken.
    all: BTreeSet<Ticket>,
    asleep: BTreeMap<Ticket, Waker>,
    /// `None` in a list that needs no watchdog, because its waiters always respond to a wake-up or are all woken
    /// together.
    watchdog: Option<Waker>,
    watchdog_timer: Option<Timer>,
}

/// Wakes all the sleepers of a list if a waiter that was woken has neither left nor gone back to sleep.
struct Watchdog(Weak<WaitList>);

impl Wake for Watchdog {
    fn wake(self: Arc<Self>) {
        let Some(list) = self.0.upgrade() else { return };
        let mut members = lock(&list.members);
        members.watchdog_timer = None;
        if members.all.len() > members.asleep.len() {
            // Remove the waiters that have not responded. One that is polled later rejoins with its old ticket.
            members.all = members.asleep.keys().copied().collect();
            list.owed.fetch_add(members.asleep.len() as u64, Relaxed);
        }
        list.unlock(members);
    }
}

#[derive(Default)]
pub(crate) struct WaitList {
    /// The number of sleepers, copied from `members` so that it can be read without the lock.
    asleep: AtomicUsize,
    /// The serial number of the first waiter's ticket, or [`NOBODY`]. It is copied from `members` too.
    first: AtomicU64,
    /// Wake-ups that nobody has carried out yet.
    owed: AtomicU64,
    members: Mutex<Members>,
    /// Whether every call of [`wake`](Self::wake) wakes all the sleepers, whatever its count.
    wakes_all: bool,
}

impl WaitList {
    fn for_streams(clock: &Clock) -> Arc<Self> {
        // A watchdog goes by real time, and under a manual clock no outcome may depend on that.
        if !clock.is_real() {
            return Arc::new(Self { wakes_all: true, ..Self::default() });
        }
        Arc::new_cyclic(|list| {
            let watchdog = Some(Arc::new(Watchdog(list.clone())).into());
            Self { members: Mutex::new(Members { watchdog, ..Members::default() }), ..Self::default() }
        })
    }

    /// Registers a waker, and returns the waiter's ticket. A waiter that has a ticket already keeps its place. A new
    /// waiter is placed `turns_had` rounds after the current round, and at least one. The caller must then check its
    /// condition once more.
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

    /// Removes a waiter, and returns by how many rounds its ticket was later than the current round. A publisher counts
    /// those rounds as turns that it has had, the next time that it waits.
    ///
    /// The waiter may have been given a wake-up that it has not used. So one more waiter is woken if `available`, the
    /// number of waiters that could go on now, is more than the number that are awake.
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

    /// Whether any waiter is asleep. The caller must have fenced since the change that it would announce.
    #[inline(always)]
    pub(crate) fn has_sleepers(&self) -> bool {
        self.asleep.load(Relaxed) > 0
    }

    /// Wakes up to `count` sleepers, from the front of the list. The caller must have fenced since the change that it
    /// is announcing. Never waits.
    #[inline]
    pub(crate) fn wake(&self, count: u64) {
        if self.has_sleepers() {
            let count = if self.wakes_all { u64::MAX } else { count };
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
            if !wakeups.is_empty() && !members.asleep.is_empty() && members.watchdog_timer.is_none() {
                members.watchdog_timer =
                    members.watchdog.clone().map(|it| Clock::system().wake_after(WATCHDOG_TIMEOUT, it));
            }
            self.asleep.store(members.asleep.len(), Relaxed);
            self.first.store(members.all.first().map_or(NOBODY, |ticket| ticket.serial), Relaxed);
            drop(members);
            // Pairs with the fence in `wake`: either that call gets the lock, or this thread sees the wake-ups that the
            // call has added to `owed`.
            fence::full();
            let again = if self.owed.load(Relaxed) > 0 { try_lock(&self.members) } else { None };
            match again {
                Some(again) => members = again,
                None => return,
            }
        }
    }
}

/// All the waiters for one thing, in two lists.
#[derive(Default)]
pub(crate) struct Waiters {
    /// Threads and futures, which leave the list when they stop waiting.
    pub(crate) calls: WaitList,
    /// Streams and sinks, which may stay in the list without ever being polled again.
    streams: OnceLock<Arc<WaitList>>,
}

impl Waiters {
    pub(crate) fn list(&self, is_call: bool, clock: &Clock) -> &WaitList {
        if is_call { &self.calls } else { self.streams.get_or_init(|| WaitList::for_streams(clock)) }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.streams.get().is_none_or(|list| list.is_empty())
    }

    /// Whether any waiter is asleep. The caller must have fenced since the change that it would announce.
    #[inline(always)]
    pub(crate) fn has_sleepers(&self) -> bool {
        self.calls.has_sleepers() || self.streams.get().is_some_and(|list| list.has_sleepers())
    }

    /// Announces a change that lets `count` waiters go on, by waking that many in each list and some spare streams or
    /// sinks. The caller must have fenced since the change. Never waits for a waiter.
    pub(crate) fn wake(&self, count: u64) {
        self.calls.wake(count);
        if let Some(list) = self.streams.get() {
            list.wake(count.saturating_add(SPARE_WAKEUPS));
        }
    }

    pub(crate) fn wake_all(&self) {
        fence::full();
        self.wake(u64::MAX);
    }
}
