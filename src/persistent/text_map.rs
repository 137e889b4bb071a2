//! A persistent map from text to small values, made of three [`Table`]s for keys of different lengths.
//!
//! Short and medium keys are packed into the slots themselves. A lookup then follows no pointer, and copying a page
//! touches no reference count. Only long keys are kept on the heap.

use super::{Slot, Table};
use crate::hash::{Seed, pack, same};
use arrayvec::ArrayVec;
use std::sync::Arc;

/// The words of a short key, which hold up to 23 bytes: enough for most names.
const SHORT: usize = 3;
/// The words of a medium key, which hold up to 55 bytes: enough for a UUID with a prefix.
const MEDIUM: usize = 7;

#[derive(Clone)]
struct Inline<V, const N: usize> {
    key: [u64; N],
    value: V,
}

impl<V: Copy + Default, const N: usize> Slot for Inline<V, N> {
    fn vacant() -> Self {
        Self { key: [0; N], value: V::default() }
    }

    fn hash(&self, seed: &Seed) -> u64 {
        seed.hash(self.key)
    }
}

impl<V: Copy + Default, const N: usize> Table<Inline<V, N>> {
    #[inline(always)]
    fn probe_text(&self, text: &[u8]) -> (V, bool) {
        let key = pack(text);
        let is_wanted = move |slot: &Inline<V, N>| same(&slot.key, &key);
        let slot = self.likeliest(self.seed().hash(key), is_wanted);
        slot.map_or((V::default(), false), |slot| (slot.value, is_wanted(slot)))
    }

    #[inline(always)]
    fn get_packed(&self, keys: &[([u64; N], usize)], report: &mut impl FnMut(usize, V, bool)) {
        self.find_each(
            keys,
            |(key, _)| self.seed().hash(*key),
            |(key, _), slot| same(&slot.key, key),
            |(_, number), slot, found| report(*number, slot.value, found),
        );
    }

    fn set_text(&mut self, text: &[u8], value: Option<V>) {
        let key = pack(text);
        self.set(self.seed().hash(key), |slot| slot.key == key, value.map(|value| Inline { key, value }));
    }
}

#[derive(Clone)]
struct Spilled<V> {
    hash: u64,
    key: Option<Arc<[u8]>>,
    value: V,
}

impl<V> Spilled<V> {
    fn holds(&self, hash: u64, text: &[u8]) -> bool {
        self.hash == hash && self.key.as_deref() == Some(text)
    }
}

impl<V: Copy + Default> Slot for Spilled<V> {
    fn vacant() -> Self {
        Self { hash: 0, key: None, value: V::default() }
    }

    fn hash(&self, _: &Seed) -> u64 {
        self.hash
    }
}

#[derive(Clone, Default)]
pub(crate) struct TextMap<V> {
    short: Table<Inline<V, SHORT>>,
    medium: Table<Inline<V, MEDIUM>>,
    long: Table<Spilled<V>>,
}

impl<V: Copy + Default> TextMap<V> {
    /// Whether lookups can expect no cache misses.
    pub(crate) fn fits_cache(&self) -> bool {
        self.short.fits_cache() && self.medium.fits_cache() && self.long.fits_cache()
    }

    #[inline(always)]
    pub(crate) fn get(&self, text: &[u8]) -> Option<V> {
        let (value, found) = self.probe(text);
        found.then_some(value)
    }

    /// Returns a value, and whether that value belongs to this text. Unlike an `Option`, the pair can be used without a
    /// branch.
    #[inline(always)]
    pub(crate) fn probe(&self, text: &[u8]) -> (V, bool) {
        if text.len() < 8 * SHORT { self.short.probe_text(text) } else { self.probe_longer(text) }
    }

    #[inline(never)]
    fn probe_longer(&self, text: &[u8]) -> (V, bool) {
        self.probe_any(text)
    }

    /// [`probe`](Self::probe) with the code for all lengths inlined, for texts that are seldom short.
    #[inline(always)]
    pub(crate) fn probe_any(&self, text: &[u8]) -> (V, bool) {
        match text.len() / 8 {
            ..SHORT => self.short.probe_text(text),
            SHORT..MEDIUM => self.medium.probe_text(text),
            MEDIUM.. => self.probe_long(text),
        }
    }

    #[inline(always)]
    fn probe_long(&self, text: &[u8]) -> (V, bool) {
        let hash = self.long.seed().hash_long(text, 0);
        let is_wanted = move |slot: &Spilled<V>| slot.holds(hash, text);
        self.long.likeliest(hash, is_wanted).map_or((V::default(), false), |slot| (slot.value, is_wanted(slot)))
    }

    /// Looks up at most `N` texts, in any order. `report` is given each text's number, and what [`probe`](Self::probe)
    /// would return for it.
    #[inline(always)]
    pub(crate) fn get_each<'a, const N: usize>(
        &self,
        texts: impl Iterator<Item = &'a [u8]>,
        mut report: impl FnMut(usize, V, bool),
    ) {
        if self.fits_cache() {
            for (number, text) in texts.enumerate() {
                let (value, found) = self.probe_any(text);
                report(number, value, found);
            }
            return;
        }
        let mut short = ArrayVec::<_, N>::new();
        let mut medium = ArrayVec::<_, N>::new();
        let mut long = ArrayVec::<_, N>::new();
        for (number, text) in texts.enumerate() {
            match text.len() / 8 {
                ..SHORT if !self.short.is_empty() => short.push((pack(text), number)),
                SHORT..MEDIUM if !self.medium.is_empty() => medium.push((pack(text), number)),
                MEDIUM.. if !self.long.is_empty() => long.push((self.long.seed().hash_long(text, 0), text, number)),
                _ => report(number, V::default(), false),
            }
        }
        self.short.get_packed(&short, &mut report);
        self.medium.get_packed(&medium, &mut report);
        self.long.find_each(
            &long,
            |&(hash, ..)| hash,
            |&(hash, text, _), slot| slot.holds(hash, text),
            |&(.., number), slot, found| report(number, slot.value, found),
        );
    }

    /// Stores a value, or removes the text if it is `None`.
    pub(crate) fn set(&mut self, text: &[u8], value: Option<V>) {
        match text.len() / 8 {
            ..SHORT => self.short.set_text(text, value),
            SHORT..MEDIUM => self.medium.set_text(text, value),
            MEDIUM.. => {
                let hash = self.long.seed().hash_long(text, 0);
                let entry = value.map(|value| Spilled { hash, key: Some(text.into()), value });
                self.long.set(hash, |slot| slot.holds(hash, text), entry);
            }
        }
    }
}
