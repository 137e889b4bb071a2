//! The set of a consumer's queues that have messages. With it, idle queues cost the consumer nothing.
//!
//! Each of a consumer's queues has an index, called its *seat*. Three types work together:
//!
//! - The consumer owns a [`ReadySet`], and takes the seats of the ready queues from it.
//! - Each queue has a [`Bell`], through which a producer marks the queue as ready and wakes the consumer.
//! - The [`Board`] is what the consumer shares with all its queues, including the signal that it sleeps on.
//!
//! The set is a bitmap of two levels. The first few seats have no bit, because the consumer always polls those queues.
//! Every other seat has a bit in a page, and every page but the first has a bit in the board's summary word.
//!
//! A producer reads each bit before it sets the bit, so a cache line is written only when a queue turns from idle to
//! ready. A producer checks the page, the summary and the signal in turn, even if it finds the first bit already set. So
//! a producer that is pre-empted between two of those steps cannot hide another producer's message.

use super::atomic::{AtomicU64, Ordering::Relaxed};
use super::epoch::{Guard, Swap};
use super::{Signal, Wakeup, fence};
use crate::cpu::ones;
use crossbeam_utils::CachePadded;
use std::sync::Arc;

const WORD: usize = u64::BITS as usize;
/// The words in a page. Sixteen fill the 128 bytes that `CachePadded` takes anyway.
const WORDS: usize = if cfg!(leveret_loom) { 1 } else { 16 };
/// The seats in a page.
const PAGE: usize = if cfg!(leveret_loom) { 2 } else { WORDS * WORD };
/// How many seats the consumer always polls. Polling so few queues is quicker than keeping bits for them.
const ALWAYS_POLLED: usize = if cfg!(leveret_loom) { 1 } else { 4 };

type Page = CachePadded<[AtomicU64; WORDS]>;

/// The state that a consumer shares with every thread that may have to wake it.
#[derive(Default)]
pub(crate) struct Board {
    pub(crate) signal: CachePadded<Signal>,
    /// A bit for each page that has a ready seat. Pages whose numbers are equal modulo [`WORD`] share a bit. The first
    /// page needs no bit, because the consumer always reads it.
    summary: AtomicU64,
}

/// Where a queue's producers find the queue's bit and its consumer.
struct Registration {
    seat: usize,
    /// `None` for a seat that is always polled.
    page: Option<Arc<Page>>,
    board: Arc<Board>,
}

/// A queue's notifier. It tells the queue's consumer, if there is one, to look at the queue.
pub(crate) struct Bell(Swap<Registration>);

impl Bell {
    pub(crate) fn new() -> Self {
        Self(Swap::new())
    }

    /// Marks the queue as ready, and returns a wake-up if the consumer is asleep. The caller must have fenced since it
    /// changed the queue.
    #[inline(always)]
    pub(crate) fn ring(&self, guard: &Guard) -> Option<Wakeup> {
        let Registration { seat, page, board } = self.0.load(guard)?.get();
        if let Some(page) = page {
            mark(*seat, page, board);
        }
        board.signal.take()
    }

    /// The queue's seat in its consumer's set, if the queue has a consumer.
    pub(crate) fn seat(&self, guard: &Guard) -> Option<usize> {
        self.0.load(guard).map(|registration| registration.get().seat)
    }

    pub(crate) fn disconnect(&self) {
        self.0.store(None);
    }
}

/// Sets the seat's bit in its page, and the page's bit in the summary.
#[inline(always)]
fn mark(seat: usize, page: &Page, board: &Board) {
    set_bit(&page[seat % PAGE / WORD], seat % PAGE % WORD);
    if seat >= PAGE {
        set_bit(&board.summary, seat / PAGE % WORD);
    }
}

#[inline(always)]
fn set_bit(word: &AtomicU64, bit: usize) {
    if word.load(Relaxed) >> bit & 1 == 0 {
        word.fetch_or(1 << bit, Relaxed);
    }
    fence::after_rmw();
}

/// Clears a word, and returns the positions of the bits that were set.
#[inline(always)]
fn take_bits(word: &AtomicU64) -> impl Iterator<Item = usize> + use<> {
    let mut bits = 0;
    if word.load(Relaxed) != 0 {
        bits = word.swap(0, Relaxed);
        // Pairs with the fence before `Bell::ring`: if a producer still saw the bit set, this thread sees its push.
        fence::after_rmw();
    }
    ones(bits)
}

/// The consumer's side of the set.
pub(crate) struct ReadySet {
    board: Arc<Board>,
    pages: Vec<Arc<Page>>,
    /// One more than the highest seat that has ever been connected.
    seats: usize,
}

impl ReadySet {
    pub(crate) fn new(board: Arc<Board>) -> Self {
        Self { board, pages: Vec::new(), seats: 0 }
    }

    /// Gives a queue a seat, and marks the seat as ready because the queue may have messages already.
    pub(crate) fn connect(&mut self, bell: &Bell, seat: usize) {
        self.seats = self.seats.max(seat + 1);
        let page = (seat >= ALWAYS_POLLED).then(|| {
            self.pages.resize_with(self.seats.div_ceil(PAGE), Arc::default);
            Arc::clone(&self.pages[seat / PAGE])
        });
        bell.0.store(Some(Arc::new(Registration { seat, page, board: Arc::clone(&self.board) })));
        fence::after_rmw();
        self.put_back(seat);
    }

    /// Marks a seat as ready again, because the consumer has not emptied its queue.
    #[inline]
    pub(crate) fn put_back(&self, seat: usize) {
        if seat >= ALWAYS_POLLED {
            mark(seat, &self.pages[seat / PAGE], &self.board);
        }
    }

    /// Appends the seats whose queues may have messages, and clears their bits. The consumer must then empty each of those
    /// queues, or [put its seat back](Self::put_back).
    #[inline]
    pub(crate) fn take_into(&self, seats: &mut Vec<usize>) {
        seats.extend(0..self.seats.min(ALWAYS_POLLED));
        if !self.pages.is_empty() {
            self.take_page(0, seats);
            for bit in take_bits(&self.board.summary) {
                (bit..self.pages.len()).step_by(WORD).for_each(|page| self.take_page(page, seats));
            }
        }
    }

    #[inline]
    fn take_page(&self, page: usize, seats: &mut Vec<usize>) {
        let words = self.pages[page].iter().take((self.seats - page * PAGE).div_ceil(WORD));
        for (index, word) in words.enumerate() {
            take_bits(word).for_each(|bit| seats.push(page * PAGE + index * WORD + bit));
        }
    }
}
