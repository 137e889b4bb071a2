//! A leaf of a [`Table`](super::Table): a small open-addressed hash table.
//!
//! Slots come in groups, each with two bytes of every entry's hash up front, so that one vector comparison finds
//! the candidate. As in Boost's `unordered_flat_map`, a group remembers which hashes have overflowed from it,
//! so that nearly every miss ends at the first group.

use crate::cpu::{each_line, ones, positions_of_tag, prefetch};
use crate::hash::Seed;
use std::sync::Arc;

/// A group's 16 tag words fill 32 bytes, which are compared at once. Two of the words hold the overflow bits, which
/// leaves 14 for slots.
const GROUP_SLOTS: usize = 14;
const SLOT_BITS: u64 = (1 << GROUP_SLOTS) - 1;
/// The tag of an unused slot. A real tag always has its top bit set.
const VACANT: u16 = 0;
/// The average entries per group in a page that has just been built. It leaves room both to grow and to shrink before
/// the next rebuild.
const FRESH_LOAD: usize = 8;
/// A page grows at this average, beyond which too many groups would overflow.
const MOST_LOAD: usize = 11;
/// A page shrinks below this average, to give memory back.
const LEAST_LOAD: usize = 4;

/// An entry of a [`Table`](super::Table): a key, and whatever is stored with it.
pub(crate) trait Slot: Clone {
    /// The value of an unused slot. It must never match a lookup.
    fn vacant() -> Self;
    fn hash(&self, seed: &Seed) -> u64;
}

#[derive(Clone)]
#[repr(C)]
pub(super) struct Group<S> {
    /// A tag for each slot, then 32 overflow bits.
    tags: [u16; 16],
    slots: [S; GROUP_SLOTS],
}

#[inline(always)]
fn tag(hash: u64) -> u16 {
    hash as u16 | 1 << 15
}

impl<S> Group<S> {
    #[inline(always)]
    fn tagged(&self, tag: u16) -> u64 {
        u64::from(positions_of_tag(tag, &self.tags)) & SLOT_BITS
    }

    #[inline(always)]
    fn overflowed(&self, hash: u64) -> bool {
        (u32::from(self.tags[GROUP_SLOTS]) | u32::from(self.tags[GROUP_SLOTS + 1]) << 16) >> (hash % 32) & 1 == 1
    }

    /// The slot most likely to hold `hash`, and whether the entry could be anywhere else. Does not branch.
    #[inline(always)]
    pub(super) fn guess(&self, hash: u64) -> (&S, bool) {
        // With no candidate this is slot 0, which lies beside the tags and costs no further cache miss.
        let candidate = (self.tagged(tag(hash)) as u32 | 1).ilog2() as usize;
        (&self.slots[candidate], self.overflowed(hash))
    }

    /// Starts loading the first slots, which fill first, so that the miss on one overlaps the miss on the tags.
    #[inline(always)]
    pub(super) fn prefetch_slots(&self) {
        each_line(self.slots[1..].as_ptr().cast(), FRESH_LOAD * size_of::<S>(), prefetch);
    }

    fn note_overflow(&mut self, hash: u64) {
        self.tags[GROUP_SLOTS + (hash / 16 % 2) as usize] |= 1 << (hash % 16);
    }
}

#[derive(Clone)]
pub(super) struct Page<S> {
    groups: Arc<[Group<S>]>,
    len: u32,
}

impl<S: Slot> Page<S> {
    pub(super) fn build(entries: Vec<S>, seed: &Seed) -> Self {
        let vacant = || Group { tags: [VACANT; 16], slots: std::array::from_fn(|_| S::vacant()) };
        let groups = (0..entries.len().div_ceil(FRESH_LOAD).max(1)).map(|_| vacant()).collect();
        let mut page = Self { groups, len: entries.len() as u32 };
        let groups = Arc::make_mut(&mut page.groups);
        entries.into_iter().for_each(|entry| place(groups, entry.hash(seed), entry));
        page
    }

    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() >= self.groups.len() * MOST_LOAD
    }

    pub(super) fn address(&self) -> *const u8 {
        Arc::as_ptr(&self.groups).cast()
    }

    #[inline(always)]
    pub(super) fn home(&self, hash: u64) -> &Group<S> {
        &self.groups[home_index(hash, self.groups.len())]
    }

    /// The group and the slot of the first entry that has this hash's tag and that `is_wanted` accepts.
    fn position(&self, hash: u64, mut is_wanted: impl FnMut(&S) -> bool) -> Option<(usize, usize)> {
        for at in probe_order(hash, self.groups.len()) {
            let group = &self.groups[at];
            if let Some(slot) = ones(group.tagged(tag(hash))).find(|&slot| is_wanted(&group.slots[slot])) {
                return Some((at, slot));
            }
            if !group.overflowed(hash) {
                break;
            }
        }
        None
    }

    /// The entry with this `number` among those that have this hash's tag, counted from zero.
    #[cold]
    #[inline(never)]
    pub(super) fn candidate(&self, hash: u64, number: usize) -> Option<&S> {
        let mut numbers = 0..;
        self.position(hash, |_| numbers.next() == Some(number)).map(|(group, slot)| &self.groups[group].slots[slot])
    }

    pub(super) fn find_mut(&mut self, hash: u64, is_wanted: impl Fn(&S) -> bool) -> Option<&mut S> {
        self.position(hash, is_wanted).map(|(group, slot)| &mut Arc::make_mut(&mut self.groups)[group].slots[slot])
    }

    /// Adds an entry to a page that is not full.
    pub(super) fn insert(&mut self, hash: u64, entry: S) {
        place(Arc::make_mut(&mut self.groups), hash, entry);
        self.len += 1;
    }

    pub(super) fn remove(&mut self, hash: u64, is_wanted: impl Fn(&S) -> bool, seed: &Seed) -> Option<S> {
        let (at, slot) = self.position(hash, is_wanted)?;
        let group = &mut Arc::make_mut(&mut self.groups)[at];
        group.tags[slot] = VACANT;
        let removed = std::mem::replace(&mut group.slots[slot], S::vacant());
        self.len -= 1;
        let left_stale_overflow_bits = at != home_index(hash, self.groups.len());
        if left_stale_overflow_bits || self.len() < (self.groups.len() - 1) * LEAST_LOAD {
            *self = Self::build(self.iter().cloned().collect(), seed);
        }
        Some(removed)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &S> {
        self.groups.iter().flat_map(|group| ones(!group.tagged(VACANT) & SLOT_BITS).map(|slot| &group.slots[slot]))
    }
}

/// The group where the search for a hash starts. It depends mainly on the bits above the tag's and below those that the
/// branches use.
#[inline(always)]
fn home_index(hash: u64, groups: usize) -> usize {
    ((u64::from(hash as u32) * groups as u64) >> 32) as usize
}

fn probe_order(hash: u64, groups: usize) -> impl Iterator<Item = usize> {
    let home = home_index(hash, groups);
    (home..groups).chain(0..home)
}

fn place<S>(groups: &mut [Group<S>], hash: u64, entry: S) {
    for at in probe_order(hash, groups.len()) {
        let group = &mut groups[at];
        if let Some(slot) = ones(group.tagged(VACANT)).next() {
            // A guess gives one slot only, so a second entry with the same tag counts as an overflow.
            if group.tagged(tag(hash)) != 0 {
                group.note_overflow(hash);
            }
            group.tags[slot] = tag(hash);
            group.slots[slot] = entry;
            return;
        }
        group.note_overflow(hash);
    }
    unreachable!("a page grows before all its slots are taken");
}
