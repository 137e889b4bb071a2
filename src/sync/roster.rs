//! One thread serving many sources without polling them: a consumer its queues, or a worker its rings.
//!
//! A source has a seat, which is a bit in a row, and each row has a bit on the board. Ringing a source's [`Bell`]
//! sets both bits and notifies the server. Each ringer takes every step itself, whatever it finds already done, so
//! one that is paused halfway hides nobody else's news.

use super::atomic::{AtomicU64, Ordering::Relaxed};
use super::{Signal, full_fence};
use arc_swap::ArcSwapOption;
use crossbeam_utils::CachePadded;
use std::{collections::VecDeque, sync::Arc, task::Poll, task::Waker};

const WIDTH: usize = u64::BITS as usize;

#[derive(Default)]
pub(crate) struct Board {
    /// Rows whose numbers are equal modulo [`WIDTH`] share a bit.
    rows: CachePadded<AtomicU64>,
    signal: Signal,
}

impl Board {
    /// Wakes the server for news that belongs to no source.
    pub(crate) fn nudge(&self) {
        self.signal.notify();
    }

    /// Polls `serve`, which must try everything in line. With a waker, a bell or a nudge after that wakes it.
    #[inline]
    pub(crate) fn poll<R>(&self, waker: Option<&Waker>, serve: impl FnOnce() -> Poll<R>) -> Poll<R> {
        let Some(waker) = waker else { return serve() };
        self.signal.arm(waker);
        let outcome = serve();
        if outcome.is_ready() {
            self.signal.disarm();
        }
        outcome
    }
}

/// A bit for each of [`WIDTH`] seats.
type Row = CachePadded<AtomicU64>;

struct Seat {
    number: usize,
    row: Arc<Row>,
    board: Arc<Board>,
}

/// A source's way to tell its server, if it has one, that there is work.
#[derive(Default)]
pub(crate) struct Bell(ArcSwapOption<Seat>);

impl Bell {
    /// The server will see all that this thread has done.
    #[inline]
    pub(crate) fn ring(&self) {
        let set = |bits: &AtomicU64, number: usize| {
            // Reading first leaves the cache line shared while the server is busy.
            if bits.load(Relaxed) >> (number % WIDTH) & 1 == 0 {
                bits.fetch_or(1 << (number % WIDTH), Relaxed);
            }
        };
        full_fence();
        if let Some(seat) = &*self.0.load() {
            set(&seat.row, seat.number);
            full_fence();
            set(&seat.board.rows, seat.number / WIDTH);
            seat.board.nudge();
        }
    }

    /// The source's seat on whichever roster has it.
    pub(crate) fn seat(&self) -> Option<usize> {
        self.0.load().as_ref().map(|seat| seat.number)
    }
}

/// The server's side. Sources that may have work stand in line and are served in rounds.
pub(crate) struct Roster<S> {
    board: Arc<Board>,
    rows: Vec<Arc<Row>>,
    sources: Vec<Option<S>>,
    vacant: Vec<usize>,
    line: VecDeque<usize>,
    is_in_line: Vec<bool>,
    left_in_round: usize,
}

impl<S: AsRef<Bell>> Roster<S> {
    pub(crate) fn new(board: Arc<Board>) -> Self {
        let (rows, sources, vacant, line, is_in_line) = Default::default();
        Self { board, rows, sources, vacant, line, is_in_line, left_in_round: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.sources.len() == self.vacant.len()
    }

    /// Seats a source, and puts it in line for the work that it already has.
    pub(crate) fn add(&mut self, source: S) {
        let number = self.vacant.pop().unwrap_or_else(|| {
            self.sources.push(None);
            self.is_in_line.push(false);
            self.sources.len() - 1
        });
        if number / WIDTH == self.rows.len() {
            self.rows.push(Arc::default());
        }
        let seat = Seat { number, row: Arc::clone(&self.rows[number / WIDTH]), board: Arc::clone(&self.board) };
        source.as_ref().0.store(Some(Arc::new(seat)));
        full_fence();
        self.sources[number] = Some(source);
        self.enqueue(number);
    }

    pub(crate) fn remove(&mut self, seat: usize) -> Option<S> {
        let source = self.sources[seat].take()?;
        source.as_ref().0.store(None);
        self.vacant.push(seat);
        Some(source)
    }

    pub(crate) fn remove_all(&mut self) -> impl Iterator<Item = S> {
        (0..self.sources.len()).filter_map(|seat| self.remove(seat))
    }

    #[inline]
    pub(crate) fn get(&self, seat: usize) -> Option<&S> {
        self.sources.get(seat)?.as_ref()
    }

    /// Puts every source in line, rung or not.
    pub(crate) fn enqueue_all(&mut self) {
        (0..self.sources.len()).for_each(|seat| self.enqueue(seat));
    }

    #[inline]
    fn enqueue(&mut self, seat: usize) {
        if !std::mem::replace(&mut self.is_in_line[seat], true) {
            self.line.push_back(seat);
        }
    }

    /// Unless a round is under way, starts one with the sources in line and those that have rung.
    /// Returns how many turns it has left.
    #[inline]
    pub(crate) fn start_round(&mut self) -> usize {
        if self.left_in_round == 0 {
            for column in take_bits(&self.board.rows) {
                for row in (column..self.rows.len()).step_by(WIDTH) {
                    take_bits(&self.rows[row]).for_each(|seat| self.enqueue(row * WIDTH + seat));
                }
            }
            self.left_in_round = self.line.len();
        }
        self.left_in_round
    }

    /// The source whose turn it is, and its seat, or `None` at the end of the round.
    #[inline]
    pub(crate) fn current(&mut self) -> Option<(usize, &mut S)> {
        while self.left_in_round > 0 && self.sources[self.line[0]].is_none() {
            self.end_turn(false);
        }
        let seat = *self.line.front().filter(|_| self.left_in_round > 0)?;
        Some((seat, self.sources[seat].as_mut()?))
    }

    /// The source whose turn comes this much later.
    #[inline]
    pub(crate) fn upcoming(&self, turns: usize) -> Option<&S> {
        self.get(*self.line.get(turns)?)
    }

    /// Sends the current source to the back of the line, or out of it until its bell rings.
    #[inline]
    pub(crate) fn end_turn(&mut self, has_more: bool) {
        let seat = self.line.pop_front().expect("it is somebody's turn");
        self.left_in_round -= 1;
        self.is_in_line[seat] = has_more;
        if has_more {
            self.line.push_back(seat);
        }
    }
}

#[inline]
fn take_bits(bits: &AtomicU64) -> impl Iterator<Item = usize> + use<> {
    let mut taken = 0;
    if bits.load(Relaxed) != 0 {
        taken = bits.swap(0, Relaxed);
        full_fence();
    }
    crate::cpu::ones(taken)
}
