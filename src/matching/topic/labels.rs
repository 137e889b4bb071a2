//! The labels on the trie's edges, which [`paths`](super::paths) writes and both searches read.
//!
//! A label is the sum of two numbers: one says how the edge's word is reached, and the other what follows the word. The
//! word is reached after skipping up to [`MAX_GAP`] words, or it is itself a `*`, or it comes anywhere after a `#`.
//! Those five ways and three followers make fifteen labels, so the labels of a node fit in sixteen bits.

// What follows the word: more words, nothing, or a final `#`.
pub(super) const MORE: u32 = 0;
pub(super) const END: u32 = 1;
pub(super) const REST: u32 = 2;
/// How many kinds of follower there are, and so the step between two ways to reach a word.
pub(super) const FOLLOWERS: u32 = 3;

/// The most `*` that a label can skip. One more would need more than sixteen labels.
pub(super) const MAX_GAP: u32 = 2;
/// A `*` that no label can absorb is an edge whose word is [`ANY_WORD`](super::split::ANY_WORD).
pub(super) const STAR: u32 = (MAX_GAP + 1) * FOLLOWERS;
/// The word follows a `#`, so it can be at any later place in the key.
pub(super) const FLOATING: u32 = STAR + FOLLOWERS;
