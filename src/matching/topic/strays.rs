//! A census of the patterns that have a layout and are elsewhere, because there were too many layouts.
//!
//! It keeps the past from deciding the present. A layout that turns out to be common is admitted after all, and once
//! the odd patterns are gone, the others go back.

use super::layout::Layout;
use super::layouts::{Layouts, MAX_COST};
use crate::matching::targets::Change;
use crate::persistent::{Pair, Table};

/// A layout is common if at least so many strays have it, and they are at least this part of all.
const COMMON_COUNT: usize = 32;
const COMMON_SHARE: usize = 8;
/// Going back places every pattern outside the layouts anew. That waits while those that must stay outnumber the strays by
/// more than this.
const BYSTANDERS: usize = 256;

#[derive(Clone, Copy, Default)]
struct Kind {
    patterns: u32,
    cost: u32,
}

#[derive(Clone, Default)]
pub(super) struct Strays {
    /// By [fingerprint](Layout::fingerprint).
    kinds: Table<Pair<Kind>>,
    len: usize,
}

impl Strays {
    pub(super) fn patterns_with(&self, layout: &Layout) -> u32 {
        self.kinds.get(layout.fingerprint).map_or(0, |kind| kind.patterns)
    }

    pub(super) fn count(&mut self, change: Change, layout: &Layout) {
        let patterns = change.count(self.patterns_with(layout));
        self.kinds.put(layout.fingerprint, patterns.map(|patterns| Kind { patterns, cost: layout.cost() as u32 }));
        change.tally(&mut self.len);
    }

    /// Whether a new layout is worth its lookup, given that the other indexes may have to be searched anyway.
    pub(super) fn let_in(&self, layout: &Layout) -> bool {
        self.len == 0 || self.patterns_with(layout) as usize >= COMMON_COUNT.max(self.len / COMMON_SHARE)
    }

    /// Whether there are strays, and all could now be admitted.
    pub(super) fn would_fit(&self, layouts: &Layouts, outside_layouts: usize) -> bool {
        if self.len == 0 || self.kinds.len() > MAX_COST || outside_layouts > 2 * self.len + BYSTANDERS {
            return false;
        }
        let mut cost = layouts.cost();
        self.kinds.for_each(|kind| {
            if layouts.iter().all(|layout| layout.fingerprint != kind.key) {
                cost += kind.value.cost as usize;
            }
        });
        cost <= MAX_COST
    }
}
