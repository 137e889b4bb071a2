//! Which of a consumer's queues have messages, so that idle ones cost it nothing.
//!
//! Each queue has a seat. The consumer looks at the first few seats itself. Any other has a bit in a page, and beyond
//! the first pages, each page has a bit in a summary. A producer reads each bit before it sets it, so the cache lines
//! are written only when a queue turns from idle to ready. It takes every step itself, whatever it finds already done,
//! so one that is paused halfway hides nobody else's news.

use super::atomic::{AtomicU64, Ordering::Relaxed};
use super::epoch::{Guard, Swap};
use super::{Signal, Wakeup, fence};
use crate::cpu::ones;
use crossbeam_utils::CachePadded;
use std::sync::Arc;

const WORD: usize = u64::BITS as usize;
const WORDS: usize = if cfg!(leveret_loom) { 1 } else { 16 };
const PAGE: usize = if cfg!(leveret_loom) { 2 } else { WORDS * WORD };
/// Looking at so few queues is quicker than learning which one to look at.
const WATCHED: usize = if cfg!(leveret_loom) { 1 } else { 4 };

type Page = CachePadded<[AtomicU64; WORDS]>;

/// What a consumer shares with all who may have news for it.
#[derive(Default)]
pub(crate) struct Board {
    pub(crate) signal: CachePadded<Signal>,
    /// Pages whose numbers are equal modulo [`WORD`] share a bit. The first page needs none.
    summary: AtomicU64,
}

struct Seat {
    number: usize,
    page: Option<Arc<Page>>,
    board: Arc<Board>,
}

/// A queue's way to tell its consumer, if it has one, that there is news.
pub(crate) struct Bell(Swap<Seat>);

impl Bell {
    pub(crate) fn new() -> Self {
        Self(Swap::new())
    }

    /// Marks the queue as ready. The caller has fenced since writing its news.
    #[inline(always)]
    pub(crate) fn ring(&self, guard: &Guard) -> Option<Wakeup> {
        let seat = self.0.load(guard)?.get();
        if let Some(page) = &seat.page {
            mark(seat.number, page, &seat.board);
        }
        seat.board.signal.take()
    }

    /// The queue's seat with whichever consumer has it.
    pub(crate) fn seat(&self, guard: &Guard) -> Option<usize> {
        self.0.load(guard).map(|seat| seat.get().number)
    }

    pub(crate) fn disconnect(&self) {
        self.0.store(None);
    }
}

#[inline(always)]
fn mark(seat: usize, page: &Page, board: &Board) {
    set(&page[seat % PAGE / WORD], seat % PAGE % WORD);
    if seat >= PAGE {
        set(&board.summary, seat / PAGE % WORD);
    }
}

#[inline(always)]
fn set(word: &AtomicU64, bit: usize) {
    if word.load(Relaxed) >> bit & 1 == 0 {
        word.fetch_or(1 << bit, Relaxed);
    }
    fence::after_rmw();
}

#[inline(always)]
fn take(word: &AtomicU64) -> impl Iterator<Item = usize> + use<> {
    let mut bits = 0;
    if word.load(Relaxed) != 0 {
        bits = word.swap(0, Relaxed);
        // Pairs with the fence before `Bell::ring`: a producer that still saw the bit has its news seen by us.
        fence::after_rmw();
    }
    ones(bits)
}

/// The consumer's side.
pub(crate) struct ReadySet {
    board: Arc<Board>,
    pages: Vec<Arc<Page>>,
    /// One more than the highest seat that there has been.
    seats: usize,
}

impl ReadySet {
    pub(crate) fn new(board: Arc<Board>) -> Self {
        Self { board, pages: Vec::new(), seats: 0 }
    }

    /// Gives a queue a seat, and marks it as ready for the messages that it already has.
    pub(crate) fn connect(&mut self, bell: &Bell, seat: usize) {
        self.seats = self.seats.max(seat + 1);
        let page = (seat >= WATCHED).then(|| {
            self.pages.resize_with(self.seats.div_ceil(PAGE), Arc::default);
            Arc::clone(&self.pages[seat / PAGE])
        });
        bell.0.store(Some(Arc::new(Seat { number: seat, page, board: Arc::clone(&self.board) })));
        fence::after_rmw();
        self.put_back(seat);
    }

    /// Marks a seat whose queue has not been emptied.
    #[inline]
    pub(crate) fn put_back(&self, seat: usize) {
        if seat >= WATCHED {
            mark(seat, &self.pages[seat / PAGE], &self.board);
        }
    }

    /// Lists the seats whose queues may have messages. Each is then the consumer's to empty or to put back.
    #[inline]
    pub(crate) fn take_into(&self, seats: &mut Vec<usize>) {
        seats.extend(0..self.seats.min(WATCHED));
        if !self.pages.is_empty() {
            self.take_page(0, seats);
            for bit in take(&self.board.summary) {
                (bit..self.pages.len()).step_by(WORD).for_each(|page| self.take_page(page, seats));
            }
        }
    }

    #[inline]
    fn take_page(&self, page: usize, seats: &mut Vec<usize>) {
        let words = self.pages[page].iter().take((self.seats - page * PAGE).div_ceil(WORD));
        for (index, word) in words.enumerate() {
            take(word).for_each(|bit| seats.push(page * PAGE + index * WORD + bit));
        }
    }
}
