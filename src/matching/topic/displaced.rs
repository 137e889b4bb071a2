//! Counts the *displaced* patterns: those that have a layout, but are in the prefixes or the trie because the layouts
//! were full.
//!
//! Without these counts, the speed of an exchange would depend on the order in which its patterns were once bound. With
//! them, a layout that turns out to be common is admitted after all. And as soon as all layouts in use would fit again,
//! every displaced pattern moves back.

use super::layout::Layout;
use super::layouts::{Layouts, MAX_COST};
use crate::matching::targets::Change;
use crate::persistent::{Pair, Table};

/// A layout is common if at least this many displaced patterns have it. With fewer, the layout would add a lookup to
/// every message and take little work from the other indexes.
const COMMON_COUNT: usize = 32;
/// A common layout must also have one in this many of all displaced patterns, so that only a few layouts can be common.
const COMMON_SHARE: usize = 8;
/// Moving the displaced patterns back also reinserts the patterns that can have no layout. So that this wasted work
/// stays small, the move is put off while those patterns outnumber the displaced ones by more than this.
const MOST_EXTRA_MOVES: usize = 256;

#[derive(Clone, Copy, Default)]
struct LayoutUse {
    patterns: u32,
    cost: u32,
}

#[derive(Clone, Default)]
pub(super) struct Displaced {
    /// The layouts of the displaced patterns, by [fingerprint](Layout::fingerprint).
    uses: Table<Pair<LayoutUse>>,
    len: usize,
}

impl Displaced {
    pub(super) fn patterns_with(&self, layout: &Layout) -> u32 {
        self.uses.get(layout.fingerprint).map_or(0, |used| used.patterns)
    }

    pub(super) fn count(&mut self, change: Change, layout: &Layout) {
        let patterns = change.count(self.patterns_with(layout));
        self.uses.put(layout.fingerprint, patterns.map(|patterns| LayoutUse { patterns, cost: layout.cost() as u32 }));
        change.tally(&mut self.len);
    }

    /// Whether a new layout is worth its lookup, given that the other indexes may have to be searched anyway.
    pub(super) fn is_worth_admitting(&self, layout: &Layout) -> bool {
        self.len == 0 || self.patterns_with(layout) as usize >= COMMON_COUNT.max(self.len / COMMON_SHARE)
    }

    /// Whether there are displaced patterns, and the layouts now have room for all of them.
    pub(super) fn would_fit(&self, layouts: &Layouts, outside_layouts: usize) -> bool {
        if self.len == 0 || self.uses.len() > MAX_COST || outside_layouts > 2 * self.len + MOST_EXTRA_MOVES {
            return false;
        }
        let mut cost = layouts.cost();
        self.uses.for_each(|used| {
            if layouts.iter().all(|layout| layout.fingerprint != used.key) {
                cost += used.value.cost as usize;
            }
        });
        cost <= MAX_COST
    }
}
