//! Lets tests put every binding in one index, and runs the table of cases and the properties that way.
//!
//! Which index holds a binding must never change an answer. Left to itself, each sees only what suits it.

/// An index that takes everything that it can hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Alone {
    Prefixes,
    Trie,
    /// The trie, searched as for a long key.
    LongKeySearch,
    Anchors,
    /// The bitsets under each anchor.
    Overflow,
    Bitsets,
}

impl Alone {
    pub(super) fn bypasses_layouts() -> bool {
        [Self::Prefixes, Self::Trie, Self::LongKeySearch].into_iter().any(Self::is_forced)
    }
}

#[cfg(not(test))]
impl Alone {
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
    use super::Alone;
    use super::shared::{cases, twins};
    use std::cell::Cell;

    thread_local!(static FORCED: Cell<Option<Alone>> = const { Cell::new(None) });

    impl Alone {
        pub(in crate::matching) fn is_forced(self) -> bool {
            FORCED.get() == Some(self)
        }
    }

    /// The layouts need no forcing: they hold each row of the table that has a layout when it is bound by itself.
    fn check(index: Alone, kind: crate::ExchangeKind) {
        FORCED.set(Some(index));
        cases::check_all();
        twins::seeds(12).for_each(|seed| twins::grow_and_shrink(seed, &kind, &[3, 10, 40, 100]));
        FORCED.set(None);
    }

    #[test]
    fn the_prefixes() {
        check(Alone::Prefixes, crate::ExchangeKind::Topic);
    }

    #[test]
    fn the_trie() {
        check(Alone::Trie, crate::ExchangeKind::Topic);
    }

    #[test]
    fn the_search_for_long_keys() {
        check(Alone::LongKeySearch, crate::ExchangeKind::Topic);
    }

    #[test]
    fn the_anchors() {
        check(Alone::Anchors, crate::ExchangeKind::Headers);
    }

    #[test]
    fn the_bitsets_under_anchors() {
        check(Alone::Overflow, crate::ExchangeKind::Headers);
    }

    #[test]
    fn the_shared_bitsets() {
        check(Alone::Bitsets, crate::ExchangeKind::Headers);
    }
}
