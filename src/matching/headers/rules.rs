//! Which rules go under an anchor, and which in the bitsets.
//!
//! That depends on all the rules, and they come one at a time. So each is placed by a census of those before it, and
//! while there are few, which is when the census misleads, all are placed anew now and then.

use super::anchors::Anchors;
use super::bitsets::{Bitsets, SEGMENT};
use super::condition::slot_of;
use super::message::Met;
use crate::buffer::Buffer;
use crate::hash::hash_any;
use crate::matching::alone::Alone;
use crate::matching::hit::Hit;
use crate::matching::targets::{Change, Target};
use crate::matching::word::Word;
use crate::persistent::{Pair, Slab, Table};

/// A header with so many values is selective, however many rules test it.
const MANY_VALUES: u32 = 32;
/// So is one whose usual value is in no more rules than this, or than this part of all.
const FEW_RULES: u32 = 4;
const SMALL_SHARE: usize = 64;
/// A value that is in more rules than this is avoided as an anchor.
const CROWDED: u32 = 64;
/// Every message reads all of the shared bitsets. Beyond this, even a poor anchor spares it more than it costs.
const MOST_SHARED: usize = 8 * SEGMENT;
/// With more conditions than this in all, placing the rules anew would make one edit too slow.
const MOST_REVISED: usize = 4096;

/// How the rules use one slot.
#[derive(Clone, Copy, Default)]
struct Spread {
    rules: u32,
    values: u32,
}

#[derive(Clone, Default)]
struct Census {
    /// How many rules have each condition, by its hash. A collision could only make a rule slower.
    uses: Table<Pair<u32>>,
    slots: Slab<Spread>,
    rules: usize,
    conditions: usize,
}

#[derive(Clone, Copy)]
enum Home {
    /// Under the rule's condition with this index.
    Anchor(usize),
    Shared,
}

#[derive(Clone, Default)]
pub(super) struct Rules {
    anchors: Anchors,
    shared: Bitsets,
    census: Census,
    /// How many more rules may come or go before all are placed anew.
    until_revision: usize,
}

impl Rules {
    pub(super) fn anchors(&self) -> &Anchors {
        &self.anchors
    }

    /// Replaces what a rule leads to. Its conditions, of which there must be one, are in the order of their names.
    pub(super) fn update(&mut self, rule: &[Word], apply: impl FnOnce(Option<Target>) -> Option<Target>) {
        let home = self.home_of(rule).unwrap_or_else(|| {
            self.census.count(Change::Add, rule);
            self.choose_home(rule)
        });
        let Some(change) = self.update_at(home, rule, apply) else { return };
        if change == Change::Remove {
            self.census.count(change, rule);
        }
        self.until_revision = self.until_revision.saturating_sub(1);
        if self.until_revision == 0 && self.census.conditions <= MOST_REVISED {
            self.revise();
        }
    }

    fn update_at(
        &mut self,
        home: Home,
        rule: &[Word],
        apply: impl FnOnce(Option<Target>) -> Option<Target>,
    ) -> Option<Change> {
        match home {
            Home::Anchor(at) => self.anchors.update(rule, at, apply),
            Home::Shared => self.shared.update(rule, apply),
        }
    }

    fn home_of(&self, rule: &[Word]) -> Option<Home> {
        if self.shared.contains(rule) {
            return Some(Home::Shared);
        }
        (0..rule.len()).find(|&at| self.anchors.contains(rule, at)).map(Home::Anchor)
    }

    fn choose_home(&self, rule: &[Word]) -> Home {
        let promise = |&at: &usize| self.census.promise(rule[at]);
        let anchor = (0..rule.len()).max_by_key(promise).expect("a rule has a condition");
        let is_anchored = rule.len() == 1 || self.census.is_selective(rule[anchor]) || self.shared.len() >= MOST_SHARED;
        let is_forced = Alone::Anchors.is_forced() || Alone::Overflow.is_forced();
        if (is_anchored || is_forced) && !Alone::Bitsets.is_forced() { Home::Anchor(anchor) } else { Home::Shared }
    }

    /// Waits for half as many changes as there are rules, so that on average a change moves two.
    fn revise(&mut self) {
        let (anchors, shared) = (std::mem::take(&mut self.anchors), std::mem::take(&mut self.shared));
        let mut place = |rule: &[Word], target| {
            self.update_at(self.choose_home(rule), rule, |_| Some(target));
        };
        anchors.for_each(&mut place);
        shared.for_each(&mut place);
        self.until_revision = self.census.rules / 2 + 1;
    }

    #[inline(always)]
    pub(super) fn find(&self, met: Met, hits: &mut Buffer<Hit>) {
        self.anchors.find(met, hits);
        if self.shared.len() > 0 {
            self.shared.find(met, hits);
        }
    }
}

fn key(condition: Word) -> u64 {
    hash_any(condition) | 1
}

impl Census {
    fn count(&mut self, change: Change, rule: &[Word]) {
        change.tally(&mut self.rules);
        for &condition in rule {
            change.tally(&mut self.conditions);
            let before = self.uses(condition);
            let after = change.count(before);
            self.uses.put(key(condition), after);
            self.slots.update(slot_of(condition) as usize, |spread| {
                let Spread { rules, values } = spread.unwrap_or_default();
                let values = (values + u32::from(before == 0)).saturating_sub(after.is_none().into());
                *spread = change.count(rules).map(|rules| Spread { rules, values });
            });
        }
    }

    fn uses(&self, condition: Word) -> u32 {
        self.uses.get(key(condition)).copied().unwrap_or(0)
    }

    fn spread(&self, condition: Word) -> Spread {
        self.slots.get(slot_of(condition) as usize).copied().unwrap_or_default()
    }

    /// Judged by the header and not the value, since one rule in the bitsets makes every message read them.
    fn is_selective(&self, condition: Word) -> bool {
        let Spread { rules, values } = self.spread(condition);
        values >= MANY_VALUES || rules <= values * FEW_RULES.max((self.rules / SMALL_SHARE) as u32)
    }

    /// Higher for a better anchor. Rules that agree on the header cost a message one lookup together.
    fn promise(&self, condition: Word) -> impl Ord + use<> {
        (self.is_selective(condition), self.uses(condition) <= CROWDED, self.spread(condition).values)
    }
}

#[cfg(test)]
mod tests {
    use super::super::condition::equality;
    use super::*;
    use rand::prelude::*;

    /// Rules that each test the first column and two others, which have so many values.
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
        assert_eq!((anchored_columns(&rules), rules.shared.len()), (vec![], rules.census.rules));
    }
}
