//! Lets tests force every binding into one index, and runs the table of cases and the property tests that way.
//!
//! Topic and headers exchanges each choose among several indexes for a binding, and the choice must never change an
//! answer. Normally an index gets only the bindings that suit it, so its rarer cases would go untested. Outside tests
//! nothing is forced, and the checks compile to nothing.

/// The index that a test gives every binding that the index can hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ForcedIndex {
    Prefixes,
    Trie,
    /// The trie, searched as for a long key.
    LongKeySearch,
    Anchors,
    /// The bitsets under each anchor.
    Overflow,
    Bitsets,
}

impl ForcedIndex {
    pub(super) fn bypasses_layouts() -> bool {
        [Self::Prefixes, Self::Trie, Self::LongKeySearch].into_iter().any(Self::is_forced)
    }
}

#[cfg(not(test))]
impl ForcedIndex {
    #[inline(always)]
    pub(super) fn is_forced(self) -> bool {
        false
    }
}

#[cfg(test)]
#[allow(dead_code)]
#[path = "../../tests/routing/shared/mod.rs"]
mod shared;

#[cfg(test)]
mod tests {
    use super::ForcedIndex;
    use super::shared::{cases, twins};
    use std::cell::Cell;

    thread_local!(static FORCED: Cell<Option<ForcedIndex>> = const { Cell::new(None) });

    impl ForcedIndex {
        pub(crate) fn is_forced(self) -> bool {
            FORCED.get() == Some(self)
        }
    }

    /// The layouts need no forcing, because a pattern that is alone on its exchange goes to the layouts if it can. The
    /// ordinary tests bind each pattern in the table of cases that way.
    fn check(index: ForcedIndex, kind: crate::ExchangeKind) {
        FORCED.set(Some(index));
        cases::check_all();
        twins::seeds(12).for_each(|seed| twins::grow_and_shrink(seed, &kind, &[3, 10, 40, 100]));
        FORCED.set(None);
    }

    #[test]
    fn the_prefixes() {
        check(ForcedIndex::Prefixes, crate::ExchangeKind::Topic);
    }

    #[test]
    fn the_trie() {
        check(ForcedIndex::Trie, crate::ExchangeKind::Topic);
    }

    #[test]
    fn the_search_for_long_keys() {
        check(ForcedIndex::LongKeySearch, crate::ExchangeKind::Topic);
    }

    #[test]
    fn the_anchors() {
        check(ForcedIndex::Anchors, crate::ExchangeKind::Headers);
    }

    #[test]
    fn the_bitsets_under_anchors() {
        check(ForcedIndex::Overflow, crate::ExchangeKind::Headers);
    }

    #[test]
    fn the_shared_bitsets() {
        check(ForcedIndex::Bitsets, crate::ExchangeKind::Headers);
    }
}
