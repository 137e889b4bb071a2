//! A lock for a value that one thread uses all the time and others hardly ever.
//!
//! This is Dekker's algorithm with an asymmetric [fence](super::fence). The owner goes in and out with plain stores,
//! and never waits: while a visitor is inside, it is turned away.

#![allow(unsafe_code)]

use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::atomic::{AtomicBool, AtomicU64};
use super::{UnsafeCell, fence, thread};
use std::ptr::NonNull;

const UNCLAIMED: u64 = 0;

pub(crate) struct Biased<T> {
    /// The number of the owner's [`Claim`].
    claim: AtomicU64,
    has_owner_inside: AtomicBool,
    has_visitor: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time gets at the value, as with a mutex.
unsafe impl<T: Send> Sync for Biased<T> {}

/// Proof of being the owner of one lock.
pub(crate) struct Claim(u64);

/// Lowers a flag, also when the closure that ran under it has panicked.
struct Raised<'a>(&'a AtomicBool);

impl Drop for Raised<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Release: pairs with the Acquire by which the next thread finds the flag down.
        self.0.store(false, Release);
    }
}

/// The owner's turn inside.
pub(crate) struct Entered<'a, T> {
    value: NonNull<T>,
    _inside: Raised<'a>,
}

impl<T> Entered<'_, T> {
    #[inline(always)]
    pub(crate) fn get(&mut self) -> &mut T {
        // SAFETY: nobody else gets at the value until our flag is lowered.
        unsafe { self.value.as_mut() }
    }
}

impl<T> Biased<T> {
    pub(crate) fn new(value: T) -> Self {
        let (has_owner_inside, has_visitor) = Default::default();
        Self { claim: AtomicU64::new(UNCLAIMED), has_owner_inside, has_visitor, value: UnsafeCell::new(value) }
    }

    /// Becomes the owner, unless there is one.
    pub(crate) fn claim(&self) -> Option<Claim> {
        let number = crate::id::unique_number();
        // Acquire: pairs with the Release in `disclaim`.
        self.claim.compare_exchange(UNCLAIMED, number, Acquire, Relaxed).ok()?;
        // Pairs with the fence in `visit`: a visitor who found no owner is seen by our first `enter`.
        fence::after_rmw();
        Some(Claim(number))
    }

    /// Gives the lock up. The claim is good for nothing afterwards.
    pub(crate) fn disclaim(&self, claim: &mut Claim) {
        self.check(claim);
        self.claim.store(UNCLAIMED, Release);
    }

    #[inline(always)]
    fn check(&self, claim: &Claim) {
        assert!(self.claim.load(Relaxed) == claim.0, "the claim is for another lock");
    }

    /// Lends the value to its owner, unless a visitor is there. Never waits.
    #[inline(always)]
    pub(crate) fn enter<'a>(&'a self, claim: &'a mut Claim) -> Option<Entered<'a, T>> {
        self.check(claim);
        self.has_owner_inside.store(true, Relaxed);
        let inside = Raised(&self.has_owner_inside);
        fence::light();
        if self.has_visitor.load(Acquire) {
            return None;
        }
        // There is one claim, and it is borrowed. A visitor who comes now sees our flag, by the fences.
        Some(Entered { value: self.value.with_mut(NonNull::new)?, _inside: inside })
    }

    /// Uses the value from any thread, unless somebody is inside. Never waits.
    pub(crate) fn try_visit<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let _visiting = self.knock()?;
        if self.has_owner_inside.load(Acquire) {
            return None;
        }
        // SAFETY: the owner is out, and it and other visitors stay out while our flag is up.
        Some(self.value.with_mut(|value| work(unsafe { &mut *value })))
    }

    /// Uses the value from any thread, yielding until whoever is inside has left.
    pub(crate) fn visit<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let _visiting = loop {
            match self.knock() {
                Some(raised) => break raised,
                None => thread::yield_now(),
            }
        };
        while self.has_owner_inside.load(Acquire) {
            thread::yield_now();
        }
        // SAFETY: as in `try_visit`.
        self.value.with_mut(|value| work(unsafe { &mut *value }))
    }

    /// Raises the visitors' flag so that the owner sees it, unless another visitor has.
    fn knock(&self) -> Option<Raised<'_>> {
        self.has_visitor.compare_exchange(false, true, Acquire, Relaxed).ok()?;
        fence::after_rmw();
        if self.claim.load(Acquire) != UNCLAIMED {
            fence::heavy();
        }
        Some(Raised(&self.has_visitor))
    }
}
