//! The labels on the trie's edges, which [`paths`](super::paths) writes and both searches read.
//!
//! A label is the sum of two numbers: one says how the edge's word is reached, and the other what follows it.

// What follows the word: more words, nothing, or a final `#`.
pub(super) const MORE: u32 = 0;
pub(super) const END: u32 = 1;
pub(super) const REST: u32 = 2;
pub(super) const FOLLOWERS: u32 = 3;

/// The most `*` that a label can skip.
pub(super) const MAX_GAP: u32 = 2;
/// A `*` that no label can absorb is an edge whose word is [`ANY_WORD`](super::split::ANY_WORD).
pub(super) const STAR: u32 = (MAX_GAP + 1) * FOLLOWERS;
pub(super) const FLOATING: u32 = STAR + FOLLOWERS;
