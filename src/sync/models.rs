//! Loom's models of the lock-free building blocks. `scripts/loom.sh` runs them.
//!
//! A model fails on a wrong answer, a data race, a leaked [`Track`], or a thread that sleeps for ever.
//!
//! Loom has limits that shape how the models and the code are written:
//!
//! - Loom does not see into the standard `Arc`, which therefore orders nothing here. The data that a model passes between
//!   threads, called `news`, is a relaxed loom atomic. A missing fence leaves that atomic stale.
//! - Loom's sequentially consistent fences order more than real ones do, so they hide a weakened ordering between two of
//!   them. Each Release therefore has a model of its own, whose reader does not fence.
//! - Loom overlooks a race with a thread that loads a value just before it stores the value, unless that thread runs
//!   first. Such code must run on the model's own thread.
//! - Loom lets a `swap` miss a plain store that raced with an earlier `swap`. A flag that threads swap must therefore be
//!   cleared with a `swap` too, or be taken with `compare_exchange`.
//!
//! The aim is that weakening an ordering or removing a fence, here or in the engine, fails a model. These are the known
//! exceptions:
//!
//! | Where | Why loom cannot tell |
//! | --- | --- |
//! | The Acquire in `TryLock::try_lock` | A fence follows, which is left out only on x86 |
//! | The two AcqRel on a queue's `full_under` | They order read-modify-writes, which loom never reorders |
//! | The fence in `Queue::extras_after_news` | It guards a standard `OnceLock` |
//! | A drain's first fence | It guards counters, which are standard atomics |
//! | The flag in `epoch::synchronize` | A stand-in takes its place |

use super::atomic::AtomicBool;
use super::atomic::Ordering::Relaxed;
use super::{
    Cursor, Item, LateDrop, List, Notifier, ReadySet, Run, Shared, SharedReadySet, Signal, TryLock, TryLockGuard,
    Unique,
};
use super::{Wait, Waiters, epoch, fence, pool, stand_ins, thread};
use loom::alloc::Track;
use std::sync::Arc;
use std::task::Poll;

/// Runs `race` in every interleaving that needs at most the given number of pre-emptions.
pub(crate) fn explore(preemptions: usize, race: impl Fn() + Send + Sync + 'static) {
    let (mut model, race) = (loom::model::Builder::new(), Arc::new(race));
    model.preemption_bound.get_or_insert(preemptions);
    model.max_branches = 10_000;
    model.check(move || {
        // The statics are made here, because making one orders the thread that does it before all that use it.
        drop((epoch::pin(), pool::stand_in::depot()));
        // The race has a thread of its own, because the stack of loom's first thread is too small.
        let run = spawn(&race, |race| {
            race();
            stand_ins::epoch::free_retired();
            pool::stand_in::join_trimmers();
        });
        run.join().unwrap();
    });
}

/// Like [`explore`], for a long race. Each epoch guard is a full fence, which leaves fewer stale values to try.
pub(crate) fn explore_fully_fenced(preemptions: usize, race: impl Fn() + Send + Sync + 'static) {
    stand_ins::epoch::IS_FULLY_FENCED.set(true);
    explore(preemptions, race);
    stand_ins::epoch::IS_FULLY_FENCED.set(false);
}

/// Like [`explore`], with the pool's depot open, and so with the thread that trims the depot.
pub(crate) fn explore_with_depot(preemptions: usize, race: impl Fn() + Send + Sync + 'static) {
    pool::stand_in::IS_DEPOT_OPEN.set(true);
    explore(preemptions, race);
    pool::stand_in::IS_DEPOT_OPEN.set(false);
}

/// Starts a thread that borrows `shared`. The caller keeps `shared` alive, because loom cannot see how an `Arc` orders a
/// drop on another thread.
pub(crate) fn spawn<S: Send + Sync + 'static, R: Send + 'static>(
    shared: &Arc<S>,
    work: impl FnOnce(&S) -> R + Send + 'static,
) -> thread::JoinHandle<R> {
    let shared = Arc::clone(shared);
    thread::Builder::new().spawn(move || work(&shared)).unwrap()
}

/// Checks that `act` releases and `has_happened` acquires. A thread for which `has_happened` is true must see everything
/// that the other thread did before `act`.
pub(crate) fn assert_synchronizes<S: Send + Sync + 'static>(
    prepare: fn() -> S,
    act: fn(&S),
    has_happened: fn(&S) -> bool,
) {
    explore(0, move || {
        let state = prepare();
        assert!(!has_happened(&state));
        act(&state);
        assert!(has_happened(&state));
    });
    let write = move |(state, news): &(S, AtomicBool)| {
        news.store(true, Relaxed);
        act(state);
    };
    let read = move |(state, news): &(S, AtomicBool)| assert!(!has_happened(state) || news.load(Relaxed));
    for writes_first in [true, false] {
        explore(2, move || {
            let shared = Arc::new((prepare(), AtomicBool::new(false)));
            let other = if writes_first { spawn(&shared, read) } else { spawn(&shared, write) };
            if writes_first {
                write(&shared)
            } else {
                read(&shared)
            }
            other.join().unwrap();
        });
    }
}

pub(crate) fn ready_if(is_ready: bool) -> Poll<()> {
    if is_ready { Poll::Ready(()) } else { Poll::Pending }
}

type Numbers = List<Track<u32>>;

fn push(list: &Numbers, limit: u64, number: u32) -> bool {
    list.push_before(limit, Item::One(Unique::new(|| Track::new(number)).share()), &epoch::pin()).is_ok()
}

fn pop_all(list: &Numbers) -> Vec<u32> {
    let mut cursor = Cursor::default();
    let number = |(_, item)| match item {
        Item::<Track<u32>>::One(number) => *number.get_ref(),
        Item::Run(_) => unreachable!("none was pushed"),
    };
    std::iter::from_fn(|| list.pop_before(u64::MAX, &mut cursor)).map(number).collect()
}

#[test]
fn list_gives_each_push_once_and_in_its_producers_order() {
    explore(3, || {
        let list = Arc::new(Numbers::new());
        let producers = [&[1, 2][..], &[3]]
            .map(|numbers| spawn(&list, move |list| numbers.iter().all(|&number| push(list, u64::MAX, number))));
        let mut taken = pop_all(&list);
        producers.into_iter().for_each(|producer| assert!(producer.join().unwrap()));
        assert_eq!(list.tail(&epoch::pin()), 3);
        taken.extend(pop_all(&list));
        assert!([[1, 2, 3], [1, 3, 2], [3, 1, 2]].iter().any(|order| taken == order), "{taken:?}");
    });
}

#[test]
fn list_shows_a_finished_push_wherever_another_is_paused() {
    for earlier in 0..3 {
        explore(4, move || {
            let list = Arc::new(Numbers::new());
            (0..earlier).for_each(|_| assert!(push(&list, u64::MAX, 0)));
            let other = spawn(&list, |list| push(list, u64::MAX, 1));
            push(&list, u64::MAX, 2);
            assert!(pop_all(&list).contains(&2));
            other.join().unwrap();
        });
    }
}

#[test]
fn list_gives_each_item_to_one_of_two_consumers() {
    explore(3, || {
        let list = Arc::new(Numbers::new());
        (1..=3).for_each(|number| assert!(push(&list, u64::MAX, number)));
        let other = spawn(&list, pop_all);
        let (mut cursor, mut singles) = (Cursor::default(), Vec::new());
        while list.pop_singles(2, &mut cursor, || true, &mut singles).is_ok() {}
        let mut taken = other.join().unwrap();
        taken.extend(singles.iter().map(|number| number.get_ref()));
        taken.sort_unstable();
        assert_eq!(taken, [1, 2, 3]);
    });
}

#[test]
fn list_gives_several_items_at_once_as_they_were_written() {
    explore(3, || {
        let list = Arc::new(Numbers::new());
        let consumer = spawn(&list, |list| {
            let mut singles = Vec::new();
            _ = list.pop_singles(2, &mut Cursor::default(), || true, &mut singles);
            assert!(singles.iter().map(|number| *number.get_ref()).eq((1..).take(singles.len())));
        });
        assert!(push(&list, u64::MAX, 1) && push(&list, u64::MAX, 2));
        consumer.join().unwrap();
    });
}

#[test]
fn list_keeps_racing_producers_within_a_limit() {
    explore(4, || {
        let list = Arc::new(Numbers::new());
        push(&list, 2, 0);
        let other = spawn(&list, |list| push(list, 2, 1));
        assert_ne!(push(&list, 2, 2), other.join().unwrap());
    });
}

#[test]
fn list_counts_a_push_after_all_that_came_before_it() {
    // The first push makes a segment, whose link would order it.
    let begun = || {
        let list = Numbers::new();
        push(&list, u64::MAX, 1);
        list
    };
    assert_synchronizes(begun, |list| _ = push(list, u64::MAX, 2), |list| list.tail_hint() == 2);
    assert_synchronizes(begun, |list| _ = push(list, u64::MAX, 2), |list| list.tail(&epoch::pin()) == 2);
}

#[test]
fn swap_shows_a_value_after_all_that_came_before_it() {
    let has_value = |swap: &epoch::Swap<u32>| swap.load(&epoch::pin()).is_some_and(|value| *value.get() == 7);
    assert_synchronizes(epoch::Swap::new, |swap| swap.store(Some(Arc::new(7))), has_value);
}

#[test]
fn last_copy_comes_after_the_others_reads() {
    explore(4, || {
        let mut copies = Unique::new(|| Track::new(7)).split(2);
        let (mine, theirs) = (copies.next().unwrap(), copies.next().unwrap());
        let writer = spawn(&Arc::new(()), move |()| theirs.try_unique().map(|mut last| *last.get_mut() = 8).is_ok());
        assert_eq!(*mine.get_ref(), 7);
        drop(mine);
        writer.join().unwrap();
    });
}

#[test]
fn run_drops_each_value_once_however_its_holders_leave() {
    explore(3, || {
        let mut holders = Run::split([1, 2].into_iter().map(|number| Unique::new(|| Track::new(number))), 3);
        let [opening, dropping, mine] = [(); 3].map(|()| holders.next().unwrap());
        let opener = spawn(&Arc::new(()), move |()| *opening.open().next().unwrap().get_ref());
        let dropper = spawn(&Arc::new(()), move |()| *dropping.as_slice()[1].get_ref());
        assert_eq!(*mine.as_slice()[1].get_ref(), 2);
        drop(mine);
        assert_eq!((opener.join().unwrap(), dropper.join().unwrap()), (1, 2));
    });
}

#[test]
fn try_lock_lends_its_value_to_one_thread_at_a_time() {
    for other_waits in [false, true] {
        explore(4, move || {
            let lock = Arc::new(TryLock::new(0));
            let add = |guard: Option<TryLockGuard<u32>>| guard.map_or(0, |mut count| (*count += 1, 1).1);
            let other = spawn(&lock, move |lock| add(if other_waits { Some(lock.lock()) } else { lock.try_lock() }));
            let added = add(lock.try_lock()) + add(lock.try_lock()) + other.join().unwrap();
            assert!(added > 0, "an attempt fails only while another thread has the lock");
            assert_eq!(lock.try_lock().as_deref(), Some(&added));
        });
    }
}

#[test]
fn try_lock_is_seen_free_after_all_that_was_done_under_it() {
    explore(3, || {
        let shared = Arc::new((TryLock::new(()), AtomicBool::new(false)));
        let guard = shared.0.lock();
        let observer = spawn(&shared, |(lock, news)| assert!(lock.is_locked() || news.load(Relaxed)));
        shared.1.store(true, Relaxed);
        drop(guard);
        observer.join().unwrap();
    });
}

/// A value that stays in its block when its last copy goes.
fn dropped_late(number: u32) -> Unique<Track<u32>> {
    let mut value = Unique::new(|| Track::new(number));
    value.drop_late(&LateDrop::WHOLE, 1);
    value
}

/// Whichever thread gives up the last copy gets the block back, and drops the leftover as it does.
#[test]
fn pool_reuses_a_block_after_every_copy_has_been_read() {
    explore(4, || {
        let value = dropped_late(7);
        let address = value.address().addr();
        let read_and_allocate = move |copy: Shared<Track<u32>>| {
            assert_eq!(*copy.get_ref(), 7);
            drop(copy);
            dropped_late(8).address().addr() == address
        };
        let mut copies = value.split(2);
        let (mine, theirs) = (copies.next().unwrap(), copies.next().unwrap());
        let other = spawn(&Arc::new(()), move |()| read_and_allocate(theirs));
        assert!(read_and_allocate(mine) | other.join().unwrap());
    });
}

/// A magazine holds one block here, so a thread's second free sends its first block to the depot.
#[test]
fn depot_passes_a_block_to_one_thread_and_its_leftover_is_dropped_once() {
    static HAS_BEEN_REUSED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    explore_with_depot(2, || {
        let values = [1, 2].map(dropped_late);
        let address = values[0].address().addr();
        let other = spawn(&Arc::new(()), |()| dropped_late(3));
        drop(values);
        let (mine, theirs) = ([4, 5].map(dropped_late), other.join().unwrap());
        assert_eq!([&theirs, &mine[0], &mine[1]].map(|value| *value.get_ref()), [3, 4, 5]);
        HAS_BEEN_REUSED.fetch_or(theirs.address().addr() == address, Relaxed);
        // Freed here, they would start more trimming threads than loom has room for.
        [theirs].into_iter().chain(mine).for_each(|value| (drop(value), pool::trim()).0);
    });
    assert!(HAS_BEEN_REUSED.load(Relaxed));
}

/// The second magazine may come just as the first one's trimming thread exits.
#[test]
fn depot_is_emptied_whenever_its_last_magazine_comes() {
    explore_with_depot(3, || {
        for value in [1, 2, 3].map(dropped_late) {
            drop(value);
            thread::yield_now();
        }
        pool::stand_in::join_trimmers();
        assert_eq!(pool::stand_in::depot().unwrap().bytes(), 0);
    });
}

/// An earlier notification must not disarm the signal without finding the waker.
#[test]
fn signal_wakes_a_waiter_that_has_just_missed_the_news() {
    for older_news in 0..2 {
        explore(4, move || {
            let shared = Arc::new((Signal::default(), AtomicBool::new(false)));
            let notifier = spawn(&shared, move |(signal, news)| {
                (0..older_news).for_each(|_| signal.notify());
                news.store(true, Relaxed);
                signal.notify();
            });
            let (signal, news) = &*shared;
            Wait::Sleep.until(None, |waker| signal.poll(waker, || ready_if(news.load(Relaxed))));
            notifier.join().unwrap();
        });
    }
}

#[test]
fn notifier_that_is_being_connected_is_found_or_has_its_news_seen() {
    explore(3, || {
        let shared = Arc::new((Notifier::new(), AtomicBool::new(false)));
        let producer = spawn(&shared, |(notifier, news)| {
            news.swap(true, Relaxed);
            fence::after_rmw();
            notifier.token(&epoch::pin()).is_some()
        });
        ReadySet::new(Arc::default()).connect(&shared.0, 0);
        assert!(shared.1.load(Relaxed) | producer.join().unwrap());
    });
}

/// Two producers notify one queue's consumer, which must learn of each push even if the other producer is paused.
#[test]
fn notifier_wakes_the_consumer_for_every_kind_of_token() {
    for token in 0..3 {
        explore(2, move || {
            let ready_set = Arc::new(SharedReadySet::default());
            let shared = Arc::new((Notifier::new(), [(); 2].map(|()| AtomicBool::new(false))));
            let mut ready = ReadySet::new(Arc::clone(&ready_set));
            ready.connect(&shared.0, token);
            ready.take_into(&mut Vec::new());
            let producers = [0, 1].map(|me| {
                spawn(&shared, move |(notifier, news)| {
                    let guard = epoch::pin();
                    news[me].swap(true, Relaxed);
                    fence::after_rmw();
                    drop(notifier.notify(&guard));
                })
            });
            let mut heard = [false; 2];
            let mut look = || {
                let mut tokens = Vec::new();
                ready.take_into(&mut tokens);
                if tokens.contains(&token) {
                    heard = shared.1.each_ref().map(|news| news.load(Relaxed));
                }
                ready_if(heard == [true; 2])
            };
            Wait::Sleep.sleep(None, |waker| ready_set.signal.poll(Some(waker), &mut look));
            producers.into_iter().for_each(|producer| producer.join().unwrap());
        });
    }
}

#[test]
fn line_wakes_a_waiter_while_another_has_its_lock() {
    explore(3, || {
        let shared = Arc::new((Waiters::default(), AtomicBool::new(false)));
        let wait = |(waiters, news): &(Waiters, AtomicBool)| {
            let (list, mut ticket) = (&waiters.calls, None);
            Wait::Sleep.sleep(None, |waker| {
                ticket = Some(list.wait(ticket, 1, waker));
                ready_if(news.load(Relaxed))
            });
            list.leave(ticket.unwrap(), || 0);
        };
        let waiters = [(); 2].map(|()| spawn(&shared, wait));
        shared.1.store(true, Relaxed);
        shared.0.wake_all();
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
    });
}
