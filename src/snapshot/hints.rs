//! A guess at which exchange has a name, at a third of the cost of looking it up.
//!
//! A guess is checked against that exchange's own name, so a wrong one costs only time. It therefore needs no keyed
//! hash, and nothing is done when two names collide or an exchange is deleted.

use crate::ExchangeId;
use crate::hash::{pack, same};

/// A name of up to 23 bytes. The default is no name.
#[derive(Clone, Copy, Default)]
pub(super) struct ShortName([u64; 3]);

impl ShortName {
    #[inline(always)]
    pub(super) fn of(name: &str) -> Option<Self> {
        (name.len() < size_of::<Self>()).then(|| Self(pack(name.as_bytes())))
    }

    #[inline(always)]
    pub(super) fn is(&self, other: &Self) -> bool {
        same(&self.0, &other.0)
    }

    #[inline(always)]
    fn hash(&self) -> usize {
        let [a, b, c] = self.0;
        ((a ^ b.rotate_left(21) ^ c.rotate_left(42)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize
    }
}

/// For each hash of a name, the index of the last exchange that was declared with a name of that hash.
#[derive(Clone)]
pub(crate) struct Hints([u8; 256]);

impl Default for Hints {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Hints {
    pub(crate) fn note(&mut self, name: &str, id: ExchangeId) {
        if let (Some(name), Ok(index)) = (ShortName::of(name), u8::try_from(id.index())) {
            self.0[name.hash()] = index;
        }
    }

    #[inline(always)]
    pub(super) fn guess(&self, name: &ShortName) -> usize {
        self.0[name.hash()].into()
    }
}
