//! The index of rules that have a selective condition, such as `tenant=acme`.
//!
//! A rule is stored in a hash table under its most selective condition, which is called the rule's *anchor*. A message
//! looks up each of its own conditions that could be an anchor. The entry that it finds lists the other conditions of
//! the rules with that anchor, and those are compared with the message one by one. If an anchor has too many rules for
//! a list, the further rules go into [`Bitsets`] that belong to that anchor.

use super::bitsets::Bitsets;
use super::condition::slot_of;
use super::message::MetConditions;
use crate::buffer::Buffer;
use crate::cpu::{each_line, prefetch};
use crate::hash::Seed;
use crate::matching::forced::ForcedIndex;
use crate::matching::hit::{CHUNK, Hit};
use crate::matching::targets::{Change, Target};
use crate::matching::word::Word;
use crate::persistent::{Slab, Slot, Table};
use std::sync::Arc;

/// The most conditions in one anchor's list. A pass through small bitsets costs about as much.
const MAX_TESTS: usize = 32;

/// One condition of a rule, other than the rule's anchor. The tests of one rule are adjacent in the list.
#[derive(Clone, Copy)]
struct Test {
    condition: Word,
    target: Target,
    slot: u32,
    /// Where the anchor stood among the rule's conditions.
    anchor_at: u16,
    is_last: bool,
}

#[derive(Clone)]
struct Anchor {
    condition: Word,
    tests: Arc<[Test]>,
    /// The rules that did not fit in `tests`. They are stored whole, with the anchor among their conditions.
    overflow: Option<Arc<Bitsets>>,
}

impl Slot for Anchor {
    fn vacant() -> Self {
        Self { condition: Word::NONE, tests: Arc::default(), overflow: None }
    }

    fn hash(&self, seed: &Seed) -> u64 {
        self.condition.hash(seed)
    }
}

/// The conditions that a rule has tests for. A rule whose only condition is the anchor tests the anchor again, because
/// a rule's target is reported at its last test.
fn tested(rule: &[Word], anchor_at: usize) -> impl Iterator<Item = Word> {
    rule.iter().enumerate().filter(move |&(at, _)| at != anchor_at || rule.len() == 1).map(|(_, &condition)| condition)
}

impl Anchor {
    fn listed(&self) -> impl Iterator<Item = &[Test]> {
        self.tests.split_inclusive(|test| test.is_last)
    }

    fn position(&self, rule: &[Word], anchor_at: usize) -> Option<usize> {
        self.listed().position(|tests| tests.iter().map(|test| test.condition).eq(tested(rule, anchor_at)))
    }

    fn overflows_with(&self, rule: &[Word]) -> bool {
        self.overflow.as_ref().is_some_and(|overflow| overflow.contains(rule))
    }

    fn update(
        &mut self,
        rule: &[Word],
        anchor_at: usize,
        apply: impl FnOnce(Option<Target>) -> Option<Target>,
    ) -> Option<Change> {
        let (position, count) = (self.position(rule, anchor_at), tested(rule, anchor_at).count());
        let is_full = self.tests.len() + count > MAX_TESTS || ForcedIndex::Overflow.is_forced();
        if position.is_none() && (is_full || self.overflows_with(rule)) {
            let change = Arc::make_mut(self.overflow.get_or_insert_default()).update(rule, apply);
            self.overflow.take_if(|overflow| overflow.len() == 0);
            return change;
        }
        let mut listed = Vec::from_iter(self.listed());
        let before = position.map(|at| listed.remove(at)[0].target);
        let after = apply(before);
        let mut tests = listed.concat();
        if let Some(target) = after {
            tests.extend((1..).zip(tested(rule, anchor_at)).map(|(number, condition)| {
                let (slot, anchor_at) = (slot_of(condition), anchor_at as u16);
                Test { condition, target, slot, anchor_at, is_last: number == count }
            }));
        }
        self.tests = tests.into();
        Change::between(before, after)
    }
}

#[derive(Clone, Default)]
pub(super) struct Anchors {
    table: Table<Anchor>,
    /// How many rules have their anchor in each slot.
    counts: Slab<u32>,
}

impl Anchors {
    pub(super) fn has_any_in(&self, slot: u32) -> bool {
        self.counts.get(slot as usize).is_some()
    }

    pub(super) fn fit_cache(&self) -> bool {
        self.table.fits_cache()
    }

    #[inline(always)]
    fn get(&self, condition: Word) -> Option<&Anchor> {
        self.table.find(condition.hash(self.table.seed()), |anchor| anchor.condition == condition)
    }

    /// Whether a rule is filed under the condition `rule[anchor_at]`.
    pub(super) fn contains(&self, rule: &[Word], anchor_at: usize) -> bool {
        let has_rule = |anchor: &Anchor| anchor.position(rule, anchor_at).is_some() || anchor.overflows_with(rule);
        self.get(rule[anchor_at]).is_some_and(has_rule)
    }

    /// Replaces what a rule leads to. Returns whether the rule was added or removed, if either.
    pub(super) fn update(
        &mut self,
        rule: &[Word],
        anchor_at: usize,
        apply: impl FnOnce(Option<Target>) -> Option<Target>,
    ) -> Option<Change> {
        let condition = rule[anchor_at];
        let mut anchor = self.get(condition).cloned().unwrap_or(Anchor { condition, ..Anchor::vacant() });
        let change = anchor.update(rule, anchor_at, apply);
        let anchor = Some(anchor).filter(|anchor| !anchor.tests.is_empty() || anchor.overflow.is_some());
        self.table.set(condition.hash(self.table.seed()), |anchor| anchor.condition == condition, anchor);
        if let Some(change) = change {
            self.counts.update(slot_of(condition) as usize, |count| *count = change.count(count.unwrap_or(0)));
        }
        change
    }

    pub(super) fn for_each(&self, visit: &mut impl FnMut(&[Word], Target)) {
        self.table.for_each(|anchor| {
            for tests in anchor.listed() {
                let mut rule = Vec::from_iter(tests.iter().map(|test| test.condition));
                if rule != [anchor.condition] {
                    rule.insert(tests[0].anchor_at.into(), anchor.condition);
                }
                visit(&rule, tests[0].target);
            }
            anchor.overflow.iter().for_each(|overflow| overflow.for_each(visit));
        });
    }

    #[inline(always)]
    pub(super) fn find(&self, met: MetConditions, hits: &mut Buffer<Hit>) {
        for condition in met.anchors() {
            let Some(anchor) = self.get(condition) else { continue };
            if let Some(overflow) = &anchor.overflow {
                overflow.find(met, hits);
            }
            let (mut hits, mut passes) = (hits.append(anchor.tests.len()), true);
            for test in anchor.tests.iter() {
                passes &= met.in_slot(test.slot) == test.condition;
                hits.push_if(passes & test.is_last, Hit::only(test.target));
                passes |= test.is_last;
            }
        }
    }

    /// Starts loading the anchors that are among these conditions, and their tests.
    pub(super) fn prefetch(&self, conditions: &[Word]) {
        self.table.filter::<_, CHUNK>(
            conditions,
            |condition| condition.hash(self.table.seed()),
            |&condition, anchor| anchor.condition == condition,
            |anchor| each_line(anchor.tests.as_ptr().cast(), 192, prefetch),
            |_, _| (),
        );
    }
}
