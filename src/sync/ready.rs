//! The set of a consumer's queues that have messages. With it, idle queues cost the consumer nothing.
//!
//! Each of a consumer's queues has an index, called its *token*. Three types work together:
//!
//! - The consumer owns a [`ReadySet`], and takes the tokens of the ready queues from it.
//! - Each queue has a [`Notifier`], through which a producer marks the queue as ready and wakes the consumer.
//! - The [`SharedReadySet`] is what the consumer shares with all its queues, including the signal that it sleeps on.
//!
//! The set is a bitmap of two levels. The first few tokens have no bit, because the consumer always polls those queues.
//! Every other token has a bit in a page, and every page but the first has a bit in the shared summary word.
//!
//! A producer reads each bit before it sets the bit, so a cache line is written only when a queue turns from idle to
//! ready. A producer checks the page, the summary and the signal in turn, even if it finds the first bit already set.
//! So a producer that is pre-empted between two of those steps cannot hide another producer's message.

use super::atomic::{AtomicU64, Ordering::Relaxed};
use super::epoch::{Guard, Swap};
use super::{Signal, Wakeup, fence};
use crate::cpu::ones;
use crossbeam_utils::CachePadded;
use std::sync::Arc;

const WORD: usize = u64::BITS as usize;
/// The words in a page. Sixteen fill the 128 bytes that `CachePadded` takes anyway.
const WORDS: usize = if cfg!(leveret_loom) { 1 } else { 16 };
/// The tokens in a page.
const PAGE: usize = if cfg!(leveret_loom) { 2 } else { WORDS * WORD };
/// How many tokens the consumer always polls. Polling so few queues is quicker than keeping bits for them.
const ALWAYS_POLLED: usize = if cfg!(leveret_loom) { 1 } else { 4 };

type Page = CachePadded<[AtomicU64; WORDS]>;

/// The state that a consumer shares with every thread that may have to wake it.
#[derive(Default)]
pub(crate) struct SharedReadySet {
    pub(crate) signal: CachePadded<Signal>,
    /// A bit for each page that has a ready token. Pages whose numbers are equal modulo [`WORD`] share a bit. The first
    /// page needs no bit, because the consumer always reads it.
    summary: AtomicU64,
}

/// Where a queue's producers find the queue's bit and its consumer.
struct Registration {
    token: usize,
    /// `None` for a token that is always polled.
    page: Option<Arc<Page>>,
    shared: Arc<SharedReadySet>,
}

/// A queue's notifier. It tells the queue's consumer, if there is one, to look at the queue.
pub(crate) struct Notifier(Swap<Registration>);

impl Notifier {
    pub(crate) fn new() -> Self {
        Self(Swap::new())
    }

    /// Marks the queue as ready, and returns a wake-up if the consumer is asleep. The caller must have fenced since it
    /// changed the queue.
    #[inline(always)]
    pub(crate) fn notify(&self, guard: &Guard) -> Option<Wakeup> {
        let Registration { token, page, shared } = self.0.load(guard)?.get();
        if let Some(page) = page {
            mark(*token, page, shared);
        }
        shared.signal.take()
    }

    /// The queue's token in its consumer's set, if the queue has a consumer.
    pub(crate) fn token(&self, guard: &Guard) -> Option<usize> {
        self.0.load(guard).map(|registration| registration.get().token)
    }

    pub(crate) fn disconnect(&self) {
        self.0.store(None);
    }
}

/// Sets the token's bit in its page, and the page's bit in the summary.
#[inline(always)]
fn mark(token: usize, page: &Page, shared: &SharedReadySet) {
    set_bit(&page[token % PAGE / WORD], token % PAGE % WORD);
    if token >= PAGE {
        set_bit(&shared.summary, token / PAGE % WORD);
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
        // Pairs with the fence before `Notifier::notify`: if a producer still saw the bit set, this thread sees its
        // push.
        fence::after_rmw();
    }
    ones(bits)
}

/// The consumer's side of the set.
pub(crate) struct ReadySet {
    shared: Arc<SharedReadySet>,
    pages: Vec<Arc<Page>>,
    /// One more than the highest token that has ever been connected.
    token_count: usize,
}

impl ReadySet {
    pub(crate) fn new(shared: Arc<SharedReadySet>) -> Self {
        Self { shared, pages: Vec::new(), token_count: 0 }
    }

    /// Gives a queue a token, and marks the token as ready because the queue may have messages already.
    pub(crate) fn connect(&mut self, notifier: &Notifier, token: usize) {
        self.token_count = self.token_count.max(token + 1);
        let page = (token >= ALWAYS_POLLED).then(|| {
            self.pages.resize_with(self.token_count.div_ceil(PAGE), Arc::default);
            Arc::clone(&self.pages[token / PAGE])
        });
        notifier.0.store(Some(Arc::new(Registration { token, page, shared: Arc::clone(&self.shared) })));
        fence::after_rmw();
        self.put_back(token);
    }

    /// Marks a token as ready again, because the consumer has not emptied its queue.
    #[inline]
    pub(crate) fn put_back(&self, token: usize) {
        if token >= ALWAYS_POLLED {
            mark(token, &self.pages[token / PAGE], &self.shared);
        }
    }

    /// Appends the tokens whose queues may have messages, and clears their bits. The consumer must then empty each of
    /// those queues, or [put its token back](Self::put_back).
    #[inline]
    pub(crate) fn take_into(&self, tokens: &mut Vec<usize>) {
        tokens.extend(0..self.token_count.min(ALWAYS_POLLED));
        if !self.pages.is_empty() {
            self.take_page(0, tokens);
            for bit in take_bits(&self.shared.summary) {
                (bit..self.pages.len()).step_by(WORD).for_each(|page| self.take_page(page, tokens));
            }
        }
    }

    #[inline]
    fn take_page(&self, page: usize, tokens: &mut Vec<usize>) {
        let words = self.pages[page].iter().take((self.token_count - page * PAGE).div_ceil(WORD));
        for (index, word) in words.enumerate() {
            take_bits(word).for_each(|bit| tokens.push(page * PAGE + index * WORD + bit));
        }
    }
}
