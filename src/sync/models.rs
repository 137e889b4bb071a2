//! Loom's models of the lock-free parts. `scripts/loom.sh` runs them.
//!
//! A model fails on a wrong answer, a data race, a leaked [`Track`], or a thread that sleeps for ever.
//!
//! Loom does not see into arc-swap or the standard `Arc`: to it they take effect at once and order nothing. So the
//! news that these models pass is a relaxed loom atomic, which a missing fence leaves stale. Loom's sequentially
//! consistent fences order more than real ones do, so a weakened ordering between two of them can go unnoticed.

use super::atomic::AtomicBool;
use super::atomic::Ordering::Relaxed;
use super::{Bell, Board, Claim, Pool, Roster, Signal, Stack, Ticket, Unique, Wait, Waiters, thread};
use loom::alloc::Track;
use std::sync::Arc;
use std::task::{Poll, Waker};

/// Runs `race` in every order that takes at most so many pre-emptions.
pub(crate) fn explore(preemptions: usize, race: impl Fn() + Send + Sync + 'static) {
    let (mut model, race) = (loom::model::Builder::new(), Arc::new(race));
    model.preemption_bound.get_or_insert(preemptions);
    model.max_branches = 10_000;
    // The model's first thread has too small a stack.
    model.check(move || spawn(&race, |race| race()).join().unwrap());
}

/// The caller keeps `shared` alive, as loom would not see what orders its drop on another thread.
pub(crate) fn spawn<S: Send + Sync + 'static, R: Send + 'static>(
    shared: &Arc<S>,
    work: impl FnOnce(&S) -> R + Send + 'static,
) -> thread::JoinHandle<R> {
    let shared = Arc::clone(shared);
    thread::Builder::new().spawn(move || work(&shared)).unwrap()
}

/// Sleeps until `is_ready`, calling `ask` to be woken.
fn sleep_until(mut ask: impl FnMut(&Waker), is_ready: impl Fn() -> bool) {
    Wait::Sleep.until(None, |waker| {
        waker.into_iter().for_each(&mut ask);
        if waker.is_some() && is_ready() { Poll::Ready(()) } else { Poll::Pending }
    });
}

#[test]
fn stack_gives_each_push_once_and_in_its_producers_order() {
    explore(4, || {
        let stack = Arc::new(Stack::default());
        let producers = [&[1, 2][..], &[3]]
            .map(|items| spawn(&stack, move |stack| items.iter().for_each(|&item| stack.push(Track::new(item)))));
        let mut taken = Vec::from_iter(stack.take_all().map(Track::into_inner));
        producers.into_iter().for_each(|producer| producer.join().unwrap());
        taken.extend(stack.take_all().map(Track::into_inner));
        assert!([[1, 2, 3], [1, 3, 2], [3, 1, 2]].iter().any(|order| taken == order), "{taken:?}");
    });
}

#[test]
fn stack_shows_a_finished_push_wherever_another_is_paused() {
    explore(4, || {
        let stack = Arc::new(Stack::default());
        let other = spawn(&stack, |stack| stack.push(Track::new("other")));
        stack.push(Track::new("mine"));
        assert!(stack.take_all().any(|item| *item.get_ref() == "mine"));
        other.join().unwrap();
    });
}

#[test]
fn pool_gives_an_object_to_one_taker_at_most() {
    explore(3, || {
        let pool = Arc::new(Pool::new(1));
        let [first, second] = [1, 2].map(|object| {
            spawn(&pool, move |pool| {
                pool.put(Track::new(object));
                pool.take().map(Track::into_inner)
            })
        });
        assert_ne!(first.join().unwrap(), second.join().unwrap());
    });
}

#[test]
fn claim_tells_its_holder_of_whoever_was_turned_away() {
    explore(4, || {
        let shared = Arc::new((Claim::new(()), AtomicBool::new(false)));
        let visitor = spawn(&shared, |(claim, news)| {
            news.store(true, Relaxed);
            claim.try_with(|()| {}).is_none()
        });
        let (claim, news) = &*shared;
        let was_wanted = claim.try_with(|()| {}) == Some(true);
        assert!(!was_wanted || news.load(Relaxed));
        assert_eq!(visitor.join().unwrap(), was_wanted);
    });
}

#[test]
fn shared_value_is_written_again_only_after_every_copy_was_read() {
    explore(4, || {
        let mut readers = Vec::new();
        Unique::new(Track::new(7)).distribute(&[(); 3], |(), copy| {
            readers.push(loom::thread::spawn(move || {
                assert_eq!(*copy.get_ref(), 7);
                copy.release().map(|mut last| *last.get_mut() = 8)
            }));
        });
        assert_eq!(readers.into_iter().filter_map(|reader| reader.join().unwrap()).count(), 1);
    });
}

#[test]
fn shared_value_is_unique_only_once_its_clone_is_gone() {
    explore(4, || {
        let copy = Unique::new(Track::new(7)).share();
        let clone = copy.clone();
        let reader = loom::thread::spawn(move || assert_eq!(*clone.get_ref(), 7));
        copy.try_unique().into_iter().for_each(|mut sole| *sole.get_mut() = 8);
        reader.join().unwrap();
    });
}

#[test]
fn signal_wakes_its_owner_for_each_notifier() {
    explore(3, || {
        let shared = Arc::new((Signal::default(), [AtomicBool::new(false), AtomicBool::new(false)]));
        let notifiers = [0, 1].map(|me| {
            spawn(&shared, move |(signal, news)| {
                news[me].store(true, Relaxed);
                signal.notify();
            })
        });
        let (signal, news) = &*shared;
        sleep_until(|waker| signal.arm(waker), || news.iter().all(|news| news.load(Relaxed)));
        notifiers.into_iter().for_each(|notifier| notifier.join().unwrap());
    });
}

#[test]
fn waiters_all_wake() {
    explore(2, || {
        let shared = Arc::new((Waiters::default(), AtomicBool::new(false)));
        let sleepers = [(); 2].map(|()| {
            spawn(&shared, |(waiters, news)| {
                let mut ticket = None;
                sleep_until(|waker| waiters.enlist(ticket.insert(Ticket::new(waker.clone()))), || news.load(Relaxed));
            })
        });
        let (waiters, news) = &*shared;
        news.store(true, Relaxed);
        waiters.wake_all();
        sleepers.into_iter().for_each(|sleeper| sleeper.join().unwrap());
    });
}

#[derive(Default)]
struct Source {
    bell: Bell,
    has_work: AtomicBool,
}

impl Source {
    fn announce_work(&self) {
        self.has_work.store(true, Relaxed);
        self.bell.ring();
    }
}

impl AsRef<Bell> for &Source {
    fn as_ref(&self) -> &Bell {
        &self.bell
    }
}

/// Returns whether anyone had a turn. A source leaves once its work has been found.
fn serve_round(roster: &mut Roster<&Source>) -> bool {
    let has_turns = roster.start_round() > 0;
    while let Some((seat, source)) = roster.current() {
        if source.has_work.load(Relaxed) {
            roster.remove(seat);
        }
        roster.end_turn(false);
    }
    has_turns
}

fn serve_all(board: &Board, roster: &mut Roster<&Source>) {
    while !roster.is_empty() {
        let mut serve = || if serve_round(roster) { Poll::Ready(()) } else { Poll::Pending };
        Wait::Sleep.until(None, |waker| board.poll(waker, &mut serve));
    }
}

#[test]
fn roster_hears_two_bells_that_share_a_row() {
    explore(2, || {
        let (board, sources) = (Arc::<Board>::default(), Arc::<[Source; 2]>::default());
        let mut roster = Roster::new(Arc::clone(&board));
        sources.iter().for_each(|source| roster.add(source));
        serve_round(&mut roster);
        let ringers = [0, 1].map(|me| spawn(&sources, move |sources| sources[me].announce_work()));
        serve_all(&board, &mut roster);
        ringers.into_iter().for_each(|ringer| ringer.join().unwrap());
    });
}

#[test]
fn roster_hears_a_bell_whose_bits_are_still_set() {
    explore(4, || {
        let (board, source) = (Arc::<Board>::default(), Arc::<Source>::default());
        let mut roster = Roster::new(Arc::clone(&board));
        roster.add(&*source);
        serve_round(&mut roster);
        source.bell.ring();
        let ringer = spawn(&source, Source::announce_work);
        serve_all(&board, &mut roster);
        ringer.join().unwrap();
    });
}

#[test]
fn roster_finds_the_work_of_a_source_that_rings_as_it_is_seated() {
    explore(4, || {
        let (board, source) = (Arc::<Board>::default(), Arc::<Source>::default());
        let ringer = spawn(&source, Source::announce_work);
        // Seating is invisible to loom, which needs a step here that it can order against the ringer's.
        source.has_work.load(Relaxed);
        let mut roster = Roster::new(Arc::clone(&board));
        roster.add(&*source);
        serve_all(&board, &mut roster);
        ringer.join().unwrap();
    });
}
