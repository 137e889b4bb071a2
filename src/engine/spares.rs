//! Used envelopes and parcels, on their way back to the threads that fill them.
//!
//! Allocators are slow to take back memory on another thread than the one that asked for it. Here it returns in
//! bundles, at one atomic operation for each, and can be prefetched before it is written.

use super::envelope::{Blank, Sealed};
use super::parcel::Parcel;
use crate::cpu::prefetch;
use crate::sync::Pool;

/// The most bundles of each kind that an engine keeps.
const DEPOT_BUNDLES: usize = if cfg!(leveret_loom) { 1 } else { 64 };
/// A bundle is as large as the batch that it came from, within these bounds. Passing one on costs several cache misses.
const LEAST_BUNDLE: usize = 32;
const MOST_BUNDLE_BYTES: usize = 192 << 10;
/// A thread allocates this many before it takes a bundle, so that quiet ones hoard none.
const QUIET_USES: usize = 64;
const PREFETCH_AHEAD: usize = 16;

/// A box that can be used again.
pub(super) trait Spare {
    /// Tells how much of it will be written.
    type Hint: Copy;
    const BYTES: usize;
    const MOST_BUNDLE: usize = MOST_BUNDLE_BYTES.div_ceil(Self::BYTES);
    fn allocate() -> Self;
    fn prefetch(&self, hint: Self::Hint);
}

pub(super) struct Depot<S>(Pool<Vec<S>>);

impl<S: Spare> Default for Depot<S> {
    fn default() -> Self {
        Self(Pool::new(DEPOT_BUNDLES.min((DEPOT_BUNDLES * MOST_BUNDLE_BYTES / S::BYTES).max(1))))
    }
}

/// One thread's bundle.
pub(super) struct Spares<S> {
    bundle: Vec<S>,
    quiet_uses_left: usize,
}

impl<S> Default for Spares<S> {
    fn default() -> Self {
        Self { bundle: Vec::new(), quiet_uses_left: QUIET_USES }
    }
}

impl<S: Spare> Spares<S> {
    #[inline(always)]
    pub(super) fn take(&mut self, depot: &Depot<S>, hint: S::Hint) -> S {
        if let Some(later) = self.bundle.len().checked_sub(PREFETCH_AHEAD + 1) {
            self.bundle[later].prefetch(hint);
        }
        self.bundle.pop().unwrap_or_else(|| self.restock(depot, hint))
    }

    #[inline(never)]
    fn restock(&mut self, depot: &Depot<S>, hint: S::Hint) -> S {
        if self.quiet_uses_left > 0 {
            self.quiet_uses_left -= 1;
        } else if let Some(bundle) = depot.0.take() {
            self.bundle = bundle;
            self.bundle.iter().rev().step_by(8).for_each(|eighth| prefetch(eighth));
            self.bundle.iter().rev().take(PREFETCH_AHEAD + 1).for_each(|spare| spare.prefetch(hint));
        } else {
            // Together, so that their cache misses overlap.
            self.bundle.extend(std::iter::repeat_with(S::allocate).take(LEAST_BUNDLE.min(S::MOST_BUNDLE)));
        }
        self.bundle.pop().unwrap_or_else(S::allocate)
    }

    #[inline(always)]
    fn put(&mut self, spare: S, depot: &Depot<S>) {
        if self.bundle.len() == S::MOST_BUNDLE {
            self.hand_in(depot);
        }
        self.bundle.push(spare);
    }

    #[inline]
    fn hand_in_if_worthwhile(&mut self, depot: &Depot<S>) {
        if self.bundle.len() >= LEAST_BUNDLE {
            self.hand_in(depot);
        }
    }

    #[cold]
    fn hand_in(&mut self, depot: &Depot<S>) {
        let next = Vec::with_capacity(self.bundle.len());
        depot.0.put(std::mem::replace(&mut self.bundle, next));
    }
}

pub(super) struct Depots<T> {
    pub(super) envelopes: Depot<Blank<T>>,
    pub(super) parcels: Depot<Parcel<T>>,
}

impl<T> Depots<T> {
    pub(super) fn new() -> Self {
        Self { envelopes: Depot::default(), parcels: Depot::default() }
    }
}

/// Drops messages, and keeps their boxes.
pub(super) struct Recycler<T> {
    envelopes: Spares<Blank<T>>,
    pub(super) parcels: Spares<Parcel<T>>,
}

impl<T> Recycler<T> {
    pub(super) fn new() -> Self {
        Self { envelopes: Spares::default(), parcels: Spares::default() }
    }

    #[inline(always)]
    pub(super) fn envelope(&mut self, mut envelope: Blank<T>, depots: &Depots<T>) {
        envelope.empty();
        self.envelopes.put(envelope, &depots.envelopes);
    }

    #[inline]
    pub(super) fn parcel(&mut self, mut parcel: Parcel<T>, depots: &Depots<T>) {
        parcel.empty(|copy: Sealed<T>| copy.release().into_iter().for_each(|last| self.envelope(last, depots)));
        self.parcels.put(parcel, &depots.parcels);
    }

    /// Passes on what a batch has left. The parcels stay with a thread that fills some itself.
    #[inline]
    pub(super) fn end_batch(&mut self, fills_parcels: bool, depots: &Depots<T>) {
        self.envelopes.hand_in_if_worthwhile(&depots.envelopes);
        if !fills_parcels {
            self.parcels.hand_in_if_worthwhile(&depots.parcels);
        }
    }
}
