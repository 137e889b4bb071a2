//! Chooses for each rule whether it goes under an [anchor](super::anchors) or into the shared
//! [bitsets](super::bitsets).
//!
//! The best choice depends on how selective each header is among all rules, but rules are added one at a time. So each
//! rule is placed by statistics of the rules before it. Those statistics mislead while there are few rules, so a small
//! exchange places all of its rules again from time to time.

use super::anchors::Anchors;
use super::bitsets::{Bitsets, SEGMENT};
use super::condition::slot_of;
use super::message::MetConditions;
use crate::buffer::Buffer;
use crate::hash::hash_any;
use crate::matching::forced::ForcedIndex;
use crate::matching::hit::Hit;
use crate::matching::targets::{Change, Target};
use crate::matching::word::Word;
use crate::persistent::{Pair, Slab, Table};

/// A header is selective if rules ask for this many of its values, because one value then selects a small part of the
/// rules.
const MANY_VALUES: u32 = 32;
/// A header is also selective if its average value is in at most this many rules, because so few are quick to compare.
const FEW_RULES: u32 = 4;
/// A header is also selective if its average value is in at most one in this many of all rules. Testing this many rules
/// in the bitsets costs about as much as testing one in an anchor's list.
const SMALL_SHARE: usize = 64;
/// A value that is in more rules than this is avoided as an anchor, because the rules would overflow the anchor's list.
const MOST_RULES_PER_ANCHOR: u32 = 64;
/// Every message reads all of the shared bitsets. Beyond this many rules, even a poor anchor costs a message less.
const MOST_SHARED: usize = 8 * SEGMENT;
/// With more conditions than this in all, placing all rules again would make one edit too slow.
const MOST_REVISED: usize = 4096;

/// How the rules use one slot.
#[derive(Clone, Copy, Default)]
struct SlotUse {
    rules: u32,
    values: u32,
}

#[derive(Clone, Default)]
struct Statistics {
    /// How many rules have each condition, by the condition's hash. A collision could only make a rule slower.
    uses: Table<Pair<u32>>,
    slots: Slab<SlotUse>,
    rules: usize,
    conditions: usize,
}

#[derive(Clone, Copy)]
enum Placement {
    /// Under the rule's condition with this index.
    Anchor(usize),
    Shared,
}

#[derive(Clone, Default)]
pub(super) struct Rules {
    anchors: Anchors,
    shared: Bitsets,
    statistics: Statistics,
    /// How many more rules may be added or removed before all rules are placed again.
    until_revision: usize,
}

impl Rules {
    pub(super) fn anchors(&self) -> &Anchors {
        &self.anchors
    }

    /// Replaces what a rule leads to. The rule must have a condition, and its conditions must be sorted by header name.
    pub(super) fn update(&mut self, rule: &[Word], apply: impl FnOnce(Option<Target>) -> Option<Target>) {
        let placement = self.placement_of(rule).unwrap_or_else(|| {
            self.statistics.count(Change::Add, rule);
            self.choose_placement(rule)
        });
        let Some(change) = self.update_at(placement, rule, apply) else { return };
        if change == Change::Remove {
            self.statistics.count(change, rule);
        }
        self.until_revision = self.until_revision.saturating_sub(1);
        if self.until_revision == 0 && self.statistics.conditions <= MOST_REVISED {
            self.revise();
        }
    }

    fn update_at(
        &mut self,
        placement: Placement,
        rule: &[Word],
        apply: impl FnOnce(Option<Target>) -> Option<Target>,
    ) -> Option<Change> {
        match placement {
            Placement::Anchor(at) => self.anchors.update(rule, at, apply),
            Placement::Shared => self.shared.update(rule, apply),
        }
    }

    fn placement_of(&self, rule: &[Word]) -> Option<Placement> {
        if self.shared.contains(rule) {
            return Some(Placement::Shared);
        }
        (0..rule.len()).find(|&at| self.anchors.contains(rule, at)).map(Placement::Anchor)
    }

    fn choose_placement(&self, rule: &[Word]) -> Placement {
        let anchor_score = |&at: &usize| self.statistics.anchor_score(rule[at]);
        let anchor = (0..rule.len()).max_by_key(anchor_score).expect("a rule has a condition");
        let is_anchored =
            rule.len() == 1 || self.statistics.is_selective(rule[anchor]) || self.shared.len() >= MOST_SHARED;
        let is_forced = ForcedIndex::Anchors.is_forced() || ForcedIndex::Overflow.is_forced();
        if (is_anchored || is_forced) && !ForcedIndex::Bitsets.is_forced() {
            Placement::Anchor(anchor)
        } else {
            Placement::Shared
        }
    }

    /// Places all rules again. The next revision comes after half as many changes as there are rules, so on average a
    /// change pays for moving two rules.
    fn revise(&mut self) {
        let (anchors, shared) = (std::mem::take(&mut self.anchors), std::mem::take(&mut self.shared));
        let mut place = |rule: &[Word], target| {
            self.update_at(self.choose_placement(rule), rule, |_| Some(target));
        };
        anchors.for_each(&mut place);
        shared.for_each(&mut place);
        self.until_revision = self.statistics.rules / 2 + 1;
    }

    #[inline(always)]
    pub(super) fn find(&self, met: MetConditions, hits: &mut Buffer<Hit>) {
        self.anchors.find(met, hits);
        if self.shared.len() > 0 {
            self.shared.find(met, hits);
        }
    }
}

fn key(condition: Word) -> u64 {
    hash_any(condition) | 1
}

impl Statistics {
    fn count(&mut self, change: Change, rule: &[Word]) {
        change.tally(&mut self.rules);
        for &condition in rule {
            change.tally(&mut self.conditions);
            let before = self.uses(condition);
            let after = change.count(before);
            self.uses.put(key(condition), after);
            self.slots.update(slot_of(condition) as usize, |slot_use| {
                let SlotUse { rules, values } = slot_use.unwrap_or_default();
                let values = (values + u32::from(before == 0)).saturating_sub(after.is_none().into());
                *slot_use = change.count(rules).map(|rules| SlotUse { rules, values });
            });
        }
    }

    fn uses(&self, condition: Word) -> u32 {
        self.uses.get(key(condition)).copied().unwrap_or(0)
    }

    fn slot_use(&self, condition: Word) -> SlotUse {
        self.slots.get(slot_of(condition) as usize).copied().unwrap_or_default()
    }

    /// Whether the condition's header is selective. Values are not judged one by one, because the rules with one common
    /// value would then go to the bitsets, and a single rule there makes every message read the bitsets.
    fn is_selective(&self, condition: Word) -> bool {
        let SlotUse { rules, values } = self.slot_use(condition);
        values >= MANY_VALUES || rules <= values * FEW_RULES.max((self.rules / SMALL_SHARE) as u32)
    }

    /// Is higher for a better anchor. The header with the most values wins, so that rules tend to choose the same
    /// header, and a message then needs only one lookup for all of them.
    fn anchor_score(&self, condition: Word) -> impl Ord + use<> {
        (self.is_selective(condition), self.uses(condition) <= MOST_RULES_PER_ANCHOR, self.slot_use(condition).values)
    }
}

#[cfg(test)]
mod tests {
    use super::super::condition::equality;
    use super::*;
    use rand::prelude::*;

    /// Rules that each test the first column and two others, which have the given numbers of values.
    fn rules(count: usize, values: [i64; 6]) -> Rules {
        let (mut rules, mut rng) = (Rules::default(), SmallRng::seed_from_u64(0));
        for _ in 0..count {
            let columns = [0, rng.random_range(1..3), rng.random_range(3..6)];
            let mut test = |at: usize| (at as u32 + 1, rng.random_range(0..values[at]).into());
            let rule = columns.map(&mut test).map(|(column, value)| equality(column, &value, &mut Vec::new(), |_| 0));
            rules.update(&rule, |_| Some(Target::default()));
        }
        rules
    }

    fn anchored_columns(rules: &Rules) -> Vec<u32> {
        (1..=6).filter(|column| rules.anchors.has_any_in(2 * column)).collect()
    }

    #[test]
    fn one_selective_header_anchors_every_rule() {
        for count in [100, 3000] {
            let rules = rules(count, [count as i64 / 2, 4, 4, 3, 2, 6]);
            assert_eq!((anchored_columns(&rules), rules.shared.len()), (vec![1], 0), "{count}");
        }
    }

    #[test]
    fn with_no_selective_header_every_rule_is_in_the_bitsets() {
        let rules = rules(1000, [6; 6]);
        assert_eq!((anchored_columns(&rules), rules.shared.len()), (vec![], rules.statistics.rules));
    }
}
