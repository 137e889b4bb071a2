//! The labels on the trie's edges, which [`paths`](super::paths) writes and both searches read.
//!
//! An edge stands for one word of a pattern. Its label says how that word is reached, and what follows the word.
//!
//! There are five ways to reach a word: after skipping 0, 1 or 2 words (up to [`MAX_GAP`]) for the `*` before it, as a
//! `*` itself, or anywhere after a `#`. There are three *followers*: more words, nothing, or a final `#`. The label is
//! `way * FOLLOWERS + follower`. That makes fifteen labels, so the set of a node's labels fits in sixteen bits.

// What follows the word: more words, nothing, or a final `#`.
pub(super) const MORE: u32 = 0;
pub(super) const END: u32 = 1;
pub(super) const REST: u32 = 2;
/// How many kinds of follower there are.
pub(super) const FOLLOWERS: u32 = 3;

/// The most `*` that a label can skip. One more would need more than sixteen labels.
pub(super) const MAX_GAP: u32 = 2;
/// The way for a `*` that the next literal word's label cannot skip, or that no literal word follows. Such a `*` gets
/// an edge of its own, whose word is [`ANY_WORD`](super::split::ANY_WORD).
pub(super) const STAR: u32 = (MAX_GAP + 1) * FOLLOWERS;
/// The word follows a `#`, so it can be at any later place in the key.
pub(super) const FLOATING: u32 = STAR + FOLLOWERS;
