//! The index of rules that have no selective condition. It tests 1,024 rules at a time, with operations on sets of
//! bits.
//!
//! Each rule has a bit. For each [slot](super::condition::slots) there is the set of rules that test the slot, and for
//! each condition the set of rules that ask for the condition. A message starts with the set of all rules. For each
//! slot, it drops the rules that test the slot but do not ask for the message's condition. The rules that are left
//! match.
//!
//! The rules are kept in segments of a fixed size, so that a set fits the vector registers and an edit copies little.

use super::condition::slot_of;
use super::message::MetConditions;
use crate::buffer::Buffer;
use crate::hash::{Seed, hash_any};
use crate::matching::hit::Hit;
use crate::matching::targets::{Change, Target};
use crate::matching::word::Word;
use crate::persistent::{Slot, Table};
use std::sync::Arc;

/// How many 64-bit words a set has. Sixteen fit in eight vector registers, where the remaining rules then stay.
const LANES: usize = 16;
/// How many rules a segment holds.
pub(super) const SEGMENT: usize = 64 * LANES;

/// A set of one segment's rules.
#[derive(Clone, Copy, PartialEq)]
struct Set([u64; LANES]);

static NO_RULES: Set = Set([0; LANES]);

impl Set {
    fn with(mut self, bit: usize, change: Change) -> Self {
        let lane = &mut self.0[bit / 64];
        *lane = *lane & !(1 << (bit % 64)) | u64::from(change == Change::Add) << (bit % 64);
        self
    }

    fn first_missing(&self) -> Option<usize> {
        let lane = self.0.iter().position(|&lane| lane != u64::MAX)?;
        Some(64 * lane + self.0[lane].trailing_ones() as usize)
    }

    /// Visits the set bits in one loop. With a loop for each lane, the end of every loop would be mispredicted.
    #[inline(always)]
    fn for_each(mut self, mut visit: impl FnMut(usize)) {
        let mut lanes = self.0.iter().rev().fold(0_u32, |lanes, &lane| 2 * lanes + u32::from(lane != 0));
        while lanes != 0 {
            let at = lanes.trailing_zeros() as usize % LANES;
            let lane = &mut self.0[at];
            visit(64 * at + lane.trailing_zeros() as usize);
            *lane &= lane.wrapping_sub(1);
            lanes &= lanes - u32::from(*lane == 0);
        }
    }
}

/// The rules that ask for a condition.
#[derive(Clone)]
struct Row {
    condition: Word,
    rules: Option<Arc<Set>>,
}

impl Slot for Row {
    fn vacant() -> Self {
        Self { condition: Word::NONE, rules: None }
    }

    fn hash(&self, seed: &Seed) -> u64 {
        self.condition.hash(seed)
    }
}

#[derive(Clone)]
struct Segment {
    rules: Set,
    /// The rules that test each slot, in the order of the slots.
    testers: Vec<(u32, Set)>,
    rows: Table<Row>,
    /// Each rule's target, by the rule's bit.
    targets: Vec<Target>,
}

impl Default for Segment {
    fn default() -> Self {
        Self { rules: NO_RULES, testers: Vec::new(), rows: Table::default(), targets: Vec::new() }
    }
}

impl Segment {
    #[inline(always)]
    fn asking_for(&self, condition: Word) -> &Set {
        let row = self.rows.find(condition.hash(self.rows.seed()), |row| row.condition == condition);
        row.and_then(|row| row.rules.as_deref()).unwrap_or(&NO_RULES)
    }

    /// Gives a rule a bit, or takes the bit away.
    fn mark(&mut self, change: Change, bit: usize, rule: &[Word]) {
        self.rules = self.rules.with(bit, change);
        for &condition in rule {
            let rules = self.asking_for(condition).with(bit, change);
            let row = (rules != NO_RULES).then(|| Row { condition, rules: Some(Arc::new(rules)) });
            self.rows.set(condition.hash(self.rows.seed()), |row| row.condition == condition, row);

            let slot = slot_of(condition);
            let at = self.testers.binary_search_by_key(&slot, |&(slot, _)| slot).unwrap_or_else(|at| {
                self.testers.insert(at, (slot, NO_RULES));
                at
            });
            self.testers[at].1 = self.testers[at].1.with(bit, change);
        }
        self.testers.retain(|(_, rules)| *rules != NO_RULES);
    }

    #[inline(always)]
    fn find(&self, met: MetConditions, hits: &mut Buffer<Hit>) {
        let mut left = self.rules;
        for (slot, testers) in &self.testers {
            let satisfied = self.asking_for(met.in_slot(*slot));
            for lane in 0..LANES {
                // Every satisfied rule tests the slot, so the difference of the two sets is the rules that fail.
                left.0[lane] &= !(testers.0[lane] ^ satisfied.0[lane]);
            }
        }
        left.for_each(|bit| hits.push(Hit::only(self.targets[bit])));
    }
}

/// Where a rule's bit is. Only edits read this.
#[derive(Clone)]
struct Place {
    hash: u64,
    rule: Arc<[Word]>,
    number: usize,
}

impl Slot for Place {
    fn vacant() -> Self {
        Self { hash: 0, rule: Arc::default(), number: 0 }
    }

    fn hash(&self, _: &Seed) -> u64 {
        self.hash
    }
}

#[derive(Clone, Default)]
pub(super) struct Bitsets {
    segments: Vec<Arc<Segment>>,
    places: Table<Place>,
}

impl Bitsets {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.places.len()
    }

    fn number_of(&self, rule: &[Word]) -> Option<usize> {
        self.places.find(hash_any(rule), |place| *place.rule == *rule).map(|place| place.number)
    }

    pub(super) fn contains(&self, rule: &[Word]) -> bool {
        self.number_of(rule).is_some()
    }

    fn target(&self, number: usize) -> Target {
        self.segments[number / SEGMENT].targets[number % SEGMENT]
    }

    fn first_vacant(&self) -> usize {
        let vacancy = |(at, segment): (usize, &Arc<Segment>)| Some(SEGMENT * at + segment.rules.first_missing()?);
        self.segments.iter().enumerate().find_map(vacancy).unwrap_or(SEGMENT * self.segments.len())
    }

    /// Replaces what a rule leads to. Returns whether the rule was added or removed, if either.
    pub(super) fn update(
        &mut self,
        rule: &[Word],
        apply: impl FnOnce(Option<Target>) -> Option<Target>,
    ) -> Option<Change> {
        let known = self.number_of(rule);
        let before = known.map(|number| self.target(number));
        let (after, number) = (apply(before), known.unwrap_or_else(|| self.first_vacant()));
        if number / SEGMENT == self.segments.len() {
            self.segments.push(Arc::default());
        }
        let (segment, bit) = (Arc::make_mut(&mut self.segments[number / SEGMENT]), number % SEGMENT);
        segment.targets.resize(segment.targets.len().max(bit + 1), Target::default());
        segment.targets[bit] = after.unwrap_or_default();

        let change = Change::between(before, after)?;
        segment.mark(change, bit, rule);
        let hash = hash_any(rule);
        self.places.set(hash, |place| *place.rule == *rule, after.map(|_| Place { hash, rule: rule.into(), number }));
        while self.segments.pop_if(|segment| segment.rules == NO_RULES).is_some() {}
        Some(change)
    }

    pub(super) fn for_each(&self, visit: &mut impl FnMut(&[Word], Target)) {
        self.places.for_each(|place| visit(&place.rule, self.target(place.number)));
    }

    #[inline(never)]
    pub(super) fn find(&self, met: MetConditions, hits: &mut Buffer<Hit>) {
        for segment in &self.segments {
            segment.find(met, hits);
        }
    }
}
