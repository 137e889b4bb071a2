//! Threads and tasks that wait for the same thing.
//!
//! They stand in order of arrival, except that one who has had many turns at once sits out as many rounds. This is
//! start-time fair queueing.
//!
//! Unlike an event listener, a waiter that is woken in vain keeps its place, and waking takes no lock: if the lock is
//! busy, its holder is left to do it.
//!
//! Streams and sinks stand in a line of their own. Nothing tells us when a program stops polling one, so a wake-up may be
//! wasted on it. That line therefore wakes a few more than it needs, and has a [`Watchdog`] that wakes all the others
//! if one of those never comes back.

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
/// How long a stream or a sink that has been woken has to come back. It is far longer than a runtime takes to poll a
/// task, and short enough to pass for a hiccup.
const WATCHDOG_TIMEOUT: Duration = Duration::from_millis(50);

/// A place in line. Its holder must [leave](WaitList::leave).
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
    /// Absent in a line whose members always answer a wake-up.
    watchdog: Option<Waker>,
    watchdog_timer: Option<Timer>,
}

/// Wakes the rest of a line if a member that was woken has neither left nor gone back to sleep.
struct Watchdog(Weak<WaitList>);

impl Wake for Watchdog {
    fn wake(self: Arc<Self>) {
        let Some(list) = self.0.upgrade() else { return };
        let mut members = lock(&list.members);
        members.watchdog_timer = None;
        if members.all.len() > members.asleep.len() {
            // A member that does come back rejoins with its ticket.
            members.all = members.asleep.keys().copied().collect();
            list.owed.fetch_add(members.asleep.len() as u64, Relaxed);
        }
        list.unlock(members);
    }
}

#[derive(Default)]
pub(crate) struct WaitList {
    /// These two follow the members, for reading without the lock.
    asleep: AtomicUsize,
    first: AtomicU64,
    /// Wake-ups that nobody has carried out yet.
    owed: AtomicU64,
    members: Mutex<Members>,
    /// Whether any wake-up goes to all the sleepers.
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
    pub(crate) fn has_sleepers(&self) -> bool {
        self.asleep.load(Relaxed) > 0
    }

    /// Wakes so many of those who sleep, from the front. The caller has fenced since writing its news. Never waits.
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
    /// Threads and futures, which leave the line when they stop waiting.
    pub(crate) calls: WaitList,
    /// Streams and sinks, which may stay in the line without ever being polled again.
    streams: OnceLock<Arc<WaitList>>,
}

impl Waiters {
    pub(crate) fn list(&self, is_call: bool, clock: &Clock) -> &WaitList {
        if is_call { &self.calls } else { self.streams.get_or_init(|| WaitList::for_streams(clock)) }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.streams.get().is_none_or(|list| list.is_empty())
    }

    /// The caller has fenced since writing its news.
    #[inline(always)]
    pub(crate) fn has_sleepers(&self) -> bool {
        self.calls.has_sleepers() || self.streams.get().is_some_and(|list| list.has_sleepers())
    }

    /// For news that lets so many go on. The caller has fenced since writing it. Never waits for a waiter.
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
