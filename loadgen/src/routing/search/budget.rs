//! The bound on a search. It counts steps, not time, so that an answer is the same on every machine.

use std::cell::Cell;

/// The search ran out of steps, so the question is still open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Undecided;

/// The steps that are left. One is about the work of a small allocation.
#[derive(Debug)]
pub struct Budget {
    left: Cell<usize>,
}

impl Budget {
    pub fn new(steps: usize) -> Self {
        Self { left: Cell::new(steps) }
    }

    /// Enough to ask a few questions about each of so many bindings, and some hard ones.
    pub fn for_bindings(count: usize) -> Self {
        const BASE: usize = 40_000_000;
        const PER_BINDING: usize = 400;
        Self::new(BASE + PER_BINDING * count)
    }

    pub fn spend(&self, steps: usize) -> Result<(), Undecided> {
        let left = self.left.get().checked_sub(steps);
        self.left.set(left.unwrap_or(0));
        left.map(drop).ok_or(Undecided)
    }

    /// Lends `work` a quarter of what is left, but no less than `least`, so that a hard question starves no easy one.
    pub fn lend<R>(&self, least: usize, work: impl FnOnce(&Self) -> R) -> R {
        let lent = (self.left.get() / 4).max(least);
        let part = Self::new(lent);
        let outcome = work(&part);
        self.left.set(self.left.get().saturating_sub(lent - part.left.get()));
        outcome
    }
}
