//! Used envelopes, on their way back from consumers to publishers.
//!
//! Allocators are slow to take back memory on another thread than the one that asked for it. Here it returns in
//! bundles, at one atomic operation for each.

use super::message::{Envelope, Sealed};
use crate::sync::{Blank, Pool};

/// The most memory that an engine keeps in spare envelopes.
const DEPOT_BYTES: usize = 8 << 20;
const BUNDLE_BYTES: usize = 32 << 10;
/// A publisher sends this many before it takes a bundle, so that quiet ones hoard none.
const QUIET_MESSAGES: usize = 64;
const PREFETCH_AHEAD: usize = 8;

type Bundle<T> = Vec<Blank<Envelope<T>>>;

pub(super) struct Depot<T>(Pool<Bundle<T>>);

impl<T> Depot<T> {
    const BUNDLE: usize = BUNDLE_BYTES.div_ceil(size_of::<Envelope<T>>());

    pub(super) fn new() -> Self {
        Self(Pool::new(if cfg!(leveret_loom) { 1 } else { DEPOT_BYTES / (Self::BUNDLE * size_of::<Envelope<T>>()) }))
    }
}

/// One thread's bundle.
pub(super) struct Spares<T> {
    bundle: Bundle<T>,
    /// How many to allocate before asking the depot again.
    until_restock: usize,
}

impl<T> Spares<T> {
    pub(super) fn new() -> Self {
        Self { bundle: Vec::new(), until_restock: QUIET_MESSAGES }
    }

    #[inline(always)]
    pub(super) fn take(&mut self, depot: &Depot<T>) -> Blank<Envelope<T>> {
        if let Some(later) = self.bundle.len().checked_sub(PREFETCH_AHEAD + 1) {
            Envelope::prefetch_to_fill(&self.bundle[later]);
        }
        self.bundle.pop().unwrap_or_else(|| self.restock(depot))
    }

    #[inline(never)]
    fn restock(&mut self, depot: &Depot<T>) -> Blank<Envelope<T>> {
        if self.until_restock > 0 {
            self.until_restock -= 1;
        } else if let Some(bundle) = depot.0.take() {
            self.bundle = bundle;
            self.bundle.iter().rev().take(PREFETCH_AHEAD + 1).for_each(Envelope::prefetch_to_fill);
        } else {
            self.until_restock = Depot::<T>::BUNDLE;
        }
        self.bundle.pop().unwrap_or_else(Blank::new)
    }

    /// Drops a copy of a message, and keeps the envelope if it was the last.
    #[inline(always)]
    pub(super) fn recycle(&mut self, sealed: Sealed<T>, depot: &Depot<T>) {
        self.bundle.extend(sealed.recycle());
        if self.bundle.len() >= Depot::<T>::BUNDLE {
            self.hand_in(depot);
        }
    }

    #[cold]
    fn hand_in(&mut self, depot: &Depot<T>) {
        depot.0.put(std::mem::replace(&mut self.bundle, Vec::with_capacity(Depot::<T>::BUNDLE)));
    }
}
