//! A hash table made of shared pages.
//!
//! The top bits of a hash lead through branches to a [`Page`]. A page that grows too large becomes a
//! branch of small pages, so no change ever rehashes more than one page.

use super::page::{Group, Page, Slot};
use super::{BRANCH_BITS, BRANCHES};
use crate::cpu::{prefetch, prefetch_for_write};
use crate::hash::Seed;
use std::sync::Arc;

/// Deeper branches would use hash bits that the pages need.
const MAX_DEPTH: u32 = 32 / BRANCH_BITS;
/// A table of more bytes than this does not stay in a core's own caches.
const CACHED_BYTES: usize = 96 << 10;
/// Hardly any of a table of more bytes than this stays in those caches, so even a single lookup prefetches slots that
/// it may not need.
const COLD_BYTES: usize = 8 * CACHED_BYTES;
/// How many lookups go through each pass together, which is enough to keep the processor's memory requests busy.
const OVERLAP: usize = 64;
/// Fewer lookups than this gain nothing from being done in passes.
const FEW_KEYS: usize = 12;

/// An entry whose key is a number. Zero marks an unused slot, so it cannot be a key.
#[derive(Clone)]
pub(crate) struct Pair<V> {
    pub(crate) key: u64,
    pub(crate) value: V,
}

impl<V: Clone + Default> Slot for Pair<V> {
    fn vacant() -> Self {
        Self { key: 0, value: V::default() }
    }

    fn hash(&self, seed: &Seed) -> u64 {
        seed.hash_one(self.key)
    }
}

#[derive(Clone)]
enum Node<S> {
    Leaf(Page<S>),
    Branch { children: Arc<[Node<S>; BRANCHES]>, len: usize },
}

#[derive(Clone)]
pub(crate) struct Table<S> {
    root: Option<Node<S>>,
    seed: Seed,
}

impl<S> Default for Table<S> {
    fn default() -> Self {
        Self { root: None, seed: Seed::default() }
    }
}

impl<S: Slot> Table<S> {
    #[inline(always)]
    pub(crate) fn seed(&self) -> &Seed {
        &self.seed
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.root.as_ref().map_or(0, Node::len)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.root.is_none()
    }

    /// Whether lookups can expect no cache misses.
    #[inline]
    pub(crate) fn fits_cache(&self) -> bool {
        self.len() * size_of::<S>() <= CACHED_BYTES
    }

    #[inline(always)]
    pub(crate) fn find(&self, hash: u64, is_wanted: impl Fn(&S) -> bool) -> Option<&S> {
        self.likeliest(hash, &is_wanted).filter(|slot| is_wanted(slot))
    }

    /// Returns the wanted slot if there is one, or else some other slot. The caller can then tell the two apart without
    /// a branch.
    #[inline(always)]
    pub(crate) fn likeliest(&self, hash: u64, is_wanted: impl Fn(&S) -> bool) -> Option<&S> {
        Some(self.root.as_ref()?.likeliest(hash, is_wanted))
    }

    /// Looks up many keys, in order, telling `report` a slot for each and whether it is the wanted one.
    ///
    /// Hits and misses take the same path, so that an unpredictable mix of them costs no mispredictions.
    #[inline(always)]
    pub(crate) fn find_each<'t, K>(
        &'t self,
        keys: &'t [K],
        hash: impl Fn(&K) -> u64,
        is_wanted: impl Fn(&K, &S) -> bool,
        mut report: impl FnMut(&'t K, &'t S, bool),
    ) {
        let Some(root) = self.root.as_ref().filter(|_| keys.len() >= FEW_KEYS) else {
            return self.find_in_turn(keys, hash, is_wanted, report);
        };
        // In three short passes, the processor works on many lookups at once, and each pass prefetches for the next.
        let any = root.page(0).home(0);
        let (mut homes, mut slots) = ([(0, any); OVERLAP], [any.guess(0).0; OVERLAP]);
        for keys in keys.chunks(OVERLAP) {
            for (key, home) in keys.iter().zip(&mut homes) {
                let hash = hash(key);
                *home = (hash, root.page(hash).home(hash));
                prefetch(home.1);
            }
            for ((key, &(hash, home)), slot) in keys.iter().zip(&homes).zip(&mut slots) {
                *slot = root.settle(hash, home, |slot| is_wanted(key, slot));
                prefetch(*slot);
                prefetch(std::ptr::from_ref(*slot).wrapping_add(1).wrapping_byte_sub(1));
            }
            for (key, slot) in keys.iter().zip(&slots) {
                report(key, slot, is_wanted(key, slot));
            }
        }
    }

    /// [`find_each`](Self::find_each) in one pass, for a few keys.
    #[inline(always)]
    fn find_in_turn<'t, K>(
        &'t self,
        keys: &'t [K],
        hash: impl Fn(&K) -> u64,
        is_wanted: impl Fn(&K, &S) -> bool,
        mut report: impl FnMut(&'t K, &'t S, bool),
    ) {
        let Some(root) = &self.root else { return };
        for key in keys {
            let slot = root.likeliest(hash(key), |slot| is_wanted(key, slot));
            report(key, slot, is_wanted(key, slot));
        }
    }

    /// Calls `visit` for each of the keys that the table has. If the table is large, `start_loading` may first prefetch
    /// what their entries point to. `MESSAGES` is how many messages the keys can come from, and one message's keys are
    /// always looked up one by one.
    #[inline(always)]
    pub(crate) fn filter<K, const MESSAGES: usize>(
        &self,
        keys: &[K],
        hash: impl Fn(&K) -> u64,
        is_wanted: impl Fn(&K, &S) -> bool,
        start_loading: impl Fn(&S),
        mut visit: impl FnMut(&K, &S),
    ) {
        if MESSAGES == 1 || keys.len() < FEW_KEYS || self.fits_cache() {
            for key in keys {
                if let Some(slot) = self.find(hash(key), |slot| is_wanted(key, slot)) {
                    visit(key, slot);
                }
            }
            return;
        }
        for keys in keys.chunks(2 * OVERLAP) {
            let (mut found, mut count) = ([None; 2 * OVERLAP], 0);
            self.find_each(keys, &hash, &is_wanted, |key, slot, is_it| {
                found[count % (2 * OVERLAP)] = Some((key, slot));
                count += usize::from(is_it);
            });
            let found = found[..count].iter().flatten();
            found.clone().for_each(|(_, slot)| start_loading(slot));
            found.for_each(|(key, slot)| visit(key, slot));
        }
    }

    /// Inserts `entry` or replaces the wanted entry with it. If `entry` is `None`, removes the wanted entry.
    pub(crate) fn set(&mut self, hash: u64, is_wanted: impl Fn(&S) -> bool, entry: Option<S>) {
        let root = self.root.get_or_insert_with(|| Node::build(Vec::new(), 0, &self.seed));
        root.set(hash, &is_wanted, entry, 0, &self.seed);
        if root.len() == 0 {
            self.root = None;
        }
    }

    /// Visits every entry, in no particular order.
    pub(crate) fn for_each<'a>(&'a self, mut visit: impl FnMut(&'a S)) {
        if let Some(root) = &self.root {
            root.for_each(&mut visit);
        }
    }
}

impl<V: Clone + Default> Table<Pair<V>> {
    #[inline]
    pub(crate) fn get(&self, key: u64) -> Option<&V> {
        self.find(self.seed.hash_one(key), |pair| pair.key == key).map(|pair| &pair.value)
    }

    /// Stores a value, or removes the key if it is `None`.
    pub(crate) fn put(&mut self, key: u64, value: Option<V>) {
        self.set(self.seed.hash_one(key), |pair| pair.key == key, value.map(|value| Pair { key, value }));
    }
}

fn child_index(hash: u64, depth: u32) -> usize {
    (hash << (depth * BRANCH_BITS) >> (u64::BITS - BRANCH_BITS)) as usize
}

impl<S: Slot> Node<S> {
    /// A page with more entries than this becomes a branch, which bounds what one change copies. Entries that own
    /// something cost a reference count each to copy, so their pages stay smaller.
    const SPLIT_ABOVE: usize = if std::mem::needs_drop::<S>() { 160 } else { 400 };
    /// A branch with fewer entries than this becomes one page again. The gap to `SPLIT_ABOVE` keeps a table from
    /// splitting and merging over and over.
    const MERGE_BELOW: usize = Self::SPLIT_ABOVE * 3 / 8;

    fn build(entries: Vec<S>, depth: u32, seed: &Seed) -> Self {
        if entries.len() <= Self::SPLIT_ABOVE || depth == MAX_DEPTH {
            return Self::Leaf(Page::build(entries, seed));
        }
        let (len, mut parts) = (entries.len(), [const { Vec::new() }; BRANCHES]);
        entries.into_iter().for_each(|entry| parts[child_index(entry.hash(seed), depth)].push(entry));
        Self::Branch { children: Arc::new(parts.map(|part| Self::build(part, depth + 1, seed))), len }
    }

    #[inline]
    fn len(&self) -> usize {
        match self {
            Self::Leaf(page) => page.len(),
            Self::Branch { len, .. } => *len,
        }
    }

    #[inline(always)]
    fn page(&self, mut hash: u64) -> &Page<S> {
        let mut node = self;
        loop {
            match node {
                Self::Leaf(page) => return page,
                Self::Branch { children, .. } => {
                    hash = hash.rotate_left(BRANCH_BITS);
                    node = &children[hash as usize % BRANCHES];
                }
            }
        }
    }

    /// The wanted slot if there is one, or else any other.
    #[inline(always)]
    fn likeliest(&self, hash: u64, is_wanted: impl Fn(&S) -> bool) -> &S {
        let home = self.page(hash).home(hash);
        if matches!(self, Self::Branch { len, .. } if len * size_of::<S>() > COLD_BYTES) {
            home.prefetch_slots();
        }
        self.settle(hash, home, is_wanted)
    }

    #[inline(always)]
    fn settle<'a>(&'a self, hash: u64, home: &'a Group<S>, is_wanted: impl Fn(&S) -> bool) -> &'a S {
        // Asking first whether the guess is right would be a branch that cannot be predicted.
        let (guess, may_be_elsewhere) = home.guess(hash);
        if may_be_elsewhere {
            // `is_wanted` is called here and not passed on, so that its key need not be put in memory for a call that
            // is hardly ever made.
            let mut number = 0;
            while let Some(slot) = self.page(hash).candidate(hash, number) {
                if is_wanted(slot) {
                    return slot;
                }
                number += 1;
            }
        }
        guess
    }

    fn set(&mut self, hash: u64, is_wanted: &impl Fn(&S) -> bool, entry: Option<S>, depth: u32, seed: &Seed) {
        match (&mut *self, entry) {
            (Self::Branch { children, len }, entry) => {
                let child = &mut unshare(children)[child_index(hash, depth)];
                *len -= child.len();
                child.set(hash, is_wanted, entry, depth + 1, seed);
                *len += child.len();
                if *len < Self::MERGE_BELOW {
                    self.rebuild(None, depth, seed);
                }
            }
            (Self::Leaf(page), None) => drop(page.remove(hash, is_wanted, seed)),
            (Self::Leaf(page), Some(entry)) => {
                if let Some(slot) = page.find_mut(hash, is_wanted) {
                    *slot = entry;
                } else if page.is_full() {
                    self.rebuild(Some(entry), depth, seed);
                } else {
                    page.insert(hash, entry);
                }
            }
        }
    }

    fn rebuild(&mut self, extra: Option<S>, depth: u32, seed: &Seed) {
        let mut entries = Vec::with_capacity(self.len() + 1);
        self.for_each(&mut |entry| entries.push(entry.clone()));
        entries.extend(extra);
        *self = Self::build(entries, depth, seed);
    }

    fn for_each<'a>(&'a self, visit: &mut impl FnMut(&'a S)) {
        match self {
            Self::Leaf(page) => page.iter().for_each(visit),
            Self::Branch { children, .. } => children.iter().for_each(|child| child.for_each(visit)),
        }
    }
}

/// `Arc::make_mut`, with the cache misses on the children's reference counts overlapped.
fn unshare<S: Slot>(children: &mut Arc<[Node<S>; BRANCHES]>) -> &mut [Node<S>; BRANCHES] {
    if Arc::strong_count(children) > 1 {
        for child in children.iter() {
            let contents = match child {
                Node::Leaf(page) => page.address(),
                Node::Branch { children, .. } => Arc::as_ptr(children).cast(),
            };
            prefetch_for_write(contents.wrapping_sub(2 * size_of::<usize>()));
        }
    }
    Arc::make_mut(children)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contents(table: &Table<Pair<u64>>) -> Vec<(u64, u64)> {
        let mut pairs = Vec::new();
        table.for_each(|pair| pairs.push((pair.key, pair.value)));
        pairs.sort();
        pairs
    }

    #[test]
    fn grows_and_shrinks_without_disturbing_a_clone() {
        const COUNT: u64 = 20_000;
        let mut table = Table::default();
        (1..=COUNT).for_each(|key| table.put(key, Some(key * 3)));
        let before = table.clone();
        (1..=COUNT).filter(|key| key % 200 != 0).for_each(|key| table.put(key, None));
        table.put(200, Some(7));

        assert!(contents(&before).into_iter().eq((1..=COUNT).map(|key| (key, key * 3))));
        assert!((1..=COUNT).all(|key| before.get(key) == Some(&(key * 3))));
        assert!((1..=COUNT).all(|key| table.get(key).is_some() == (key % 200 == 0)));
        assert_eq!((table.len(), table.get(200)), (100, Some(&7)));
        assert!(matches!(table.root, Some(Node::Leaf(_))), "the branches have merged again");
    }

    #[test]
    fn overlapped_lookups_agree_with_single_ones() {
        let mut table = Table::default();
        (1..30_000).step_by(2).for_each(|key| table.put(key, Some(key + 1)));
        let (keys, mut answers) = (Vec::from_iter(1..30_000), Vec::new());
        table.find_each(
            &keys,
            |&key| table.seed().hash_one(key),
            |&key, pair| pair.key == key,
            |_, pair, found| answers.push(found.then_some(pair.value)),
        );
        assert!(answers.into_iter().eq(keys.iter().map(|&key| (key % 2 == 1).then_some(key + 1))));
    }
}
