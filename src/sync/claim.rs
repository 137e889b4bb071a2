//! Exclusive access that nobody waits for: whoever comes second leaves a note for the holder and moves on.

#![allow(unsafe_code)]

use super::UnsafeCell;
use super::atomic::{AtomicU8, Ordering::AcqRel};

const FREE: u8 = 0;
const HELD: u8 = 1;
const WANTED: u8 = 2;

pub(crate) struct Claim<T> {
    state: AtomicU8,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time reaches the value, as with a `Mutex`.
unsafe impl<T: Send> Sync for Claim<T> {}

impl<T> Claim<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { state: AtomicU8::new(FREE), value: UnsafeCell::new(value) }
    }

    /// Runs `work`, which must not panic, and returns whether anyone was turned away meanwhile. The caller then
    /// sees all that they did before. Returns `None` if this thread is the one turned away.
    #[inline]
    pub(crate) fn try_with(&self, work: impl FnOnce(&mut T)) -> Option<bool> {
        // AcqRel here and below: Acquire sees the last holder's writes or a visitor's news, and Release hands ours on.
        let next = |state| Some(if state == FREE { HELD } else { WANTED });
        if self.state.fetch_update(AcqRel, super::atomic::Ordering::Relaxed, next) != Ok(FREE) {
            return None;
        }
        // SAFETY: this thread took the state from FREE, and only the swap below puts it back.
        self.value.with_mut(|value| work(unsafe { &mut *value }));
        Some(self.state.swap(FREE, AcqRel) == WANTED)
    }
}
