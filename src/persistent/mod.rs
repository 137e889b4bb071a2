//! Persistent collections, whose clones share their memory.
//!
//! Each collection is a tree of small pages behind `Arc`s. Cloning takes constant time, and a change copies only the
//! pages on the path from the root to the changed entry. A page that no clone shares is changed in place, which makes
//! bulk loading cheap.
//!
//! [`Slab`] is indexed by small integers, [`Table`] is a hash table, and [`TextMap`] is a hash table for text keys.

mod page;
mod slab;
mod table;
mod text_map;

pub(crate) use page::Slot;
pub(crate) use slab::Slab;
pub(crate) use table::{Pair, Table};
pub(crate) use text_map::TextMap;

/// How many bits of a hash or index choose among the children of a branch.
///
/// Copying a branch touches the reference count of every child, so wider branches make changes dearer,
/// and narrower ones add a load to every lookup.
const BRANCH_BITS: u32 = 5;
const BRANCHES: usize = 1 << BRANCH_BITS;
