//! Sets of routing keys: those that one direct or topic binding matches, and those that several have in common.

use ahash::AHashSet;

/// The keys that a direct or topic binding matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pattern<'a> {
    text: &'a str,
    has_wildcards: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Word<'a> {
    Literal(&'a str),
    /// `*`
    One,
    /// `#`
    Any,
}

/// The empty key has no words. In any other, empty words count.
fn words(key: &str) -> impl Iterator<Item = &str> + Clone {
    key.split('.').filter(move |_| !key.is_empty())
}

impl<'a> Pattern<'a> {
    pub const EVERY_KEY: Self = Self { text: "#", has_wildcards: true };

    pub fn exact(key: &'a str) -> Self {
        Self { text: key, has_wildcards: false }
    }

    pub fn topic(text: &'a str) -> Self {
        Self { text, has_wildcards: words(text).any(|word| matches!(word, "*" | "#")) }
    }

    pub fn text(self) -> &'a str {
        self.text
    }

    pub fn has_wildcards(self) -> bool {
        self.has_wildcards
    }

    pub(super) fn words(self) -> impl Iterator<Item = Word<'a>> + Clone {
        words(self.text).map(move |word| match word {
            "*" if self.has_wildcards => Word::One,
            "#" if self.has_wildcards => Word::Any,
            _ => Word::Literal(word),
        })
    }

    pub fn matches(self, key: &str) -> bool {
        if !self.has_wildcards {
            return self.text == key;
        }
        let (mut pattern, mut key) = (self.words(), words(key));
        // What follows the last `#`, and the words that it has not taken yet.
        let mut retry = None;
        loop {
            let expected = pattern.next();
            if expected == Some(Word::Any) {
                retry = Some((pattern.clone(), key.clone()));
                continue;
            }
            match (expected, key.next(), &mut retry) {
                (None, None, _) => return true,
                (Some(Word::One), Some(_), _) => {}
                (Some(Word::Literal(literal)), Some(word), _) if literal == word => {}
                (_, Some(_), Some((after, untaken))) => {
                    untaken.next();
                    (pattern, key) = (after.clone(), untaken.clone());
                }
                _ => return false,
            }
        }
    }
}

/// Keys that match each of several patterns. Where two patterns have a `#`, some such keys may be left out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Overlap<'a>(pub Vec<Word<'a>>);

impl<'a> Overlap<'a> {
    pub fn of(pattern: Pattern<'a>) -> Self {
        Self(pattern.words().collect())
    }

    /// `None` if no key matches both.
    pub fn and(&self, other: &Self) -> Option<Self> {
        let mut search = Intersection { shared: Vec::new(), dead_ends: None };
        search.extend(&self.0, &other.0).then_some(Self(search.shared))
    }
}

/// A depth-first search for a way to line two patterns up.
struct Intersection<'a> {
    shared: Vec<Word<'a>>,
    /// Places in the two patterns, by address, that lead nowhere. Without this, several `#` take exponential time.
    dead_ends: Option<AHashSet<(usize, usize)>>,
}

impl<'a> Intersection<'a> {
    /// Appends words that satisfy both `left` and `right`, or changes nothing and returns false.
    fn extend(&mut self, left: &[Word<'a>], right: &[Word<'a>]) -> bool {
        use Word::{Any, Literal, One};
        match (left, right) {
            ([], []) => self.shared != [Literal("")],
            ([Any, ..], _) => self.stretch(left, right),
            (_, [Any, ..]) => self.stretch(right, left),
            ([], _) | (_, []) => false,
            ([One, left @ ..], [word, right @ ..]) | ([word, left @ ..], [One, right @ ..]) => {
                self.extend_after(*word, left, right)
            }
            ([word, left @ ..], [other, right @ ..]) => word == other && self.extend_after(*word, left, right),
        }
    }

    fn extend_after(&mut self, word: Word<'a>, left: &[Word<'a>], right: &[Word<'a>]) -> bool {
        self.shared.push(word);
        let found = self.extend(left, right);
        if !found {
            self.shared.pop();
        }
        found
    }

    /// The `#` that starts `elastic` either takes the next word of `other` or ends.
    fn stretch(&mut self, elastic: &[Word<'a>], other: &[Word<'a>]) -> bool {
        let state = (elastic.as_ptr().addr(), other.as_ptr().addr());
        if self.dead_ends.as_ref().is_some_and(|dead_ends| dead_ends.contains(&state)) {
            return false;
        }
        let found = match other {
            [] => self.extend(&elastic[1..], other),
            [Word::Any, rest @ ..] => {
                self.extend_after(Word::Any, &elastic[1..], rest)
                    || self.extend_after(Word::Any, elastic, rest)
                    || self.extend_after(Word::Any, &elastic[1..], other)
            }
            [word, rest @ ..] => self.extend(&elastic[1..], other) || self.extend_after(*word, elastic, rest),
        };
        // With less than two words so far, the failure may be that of the lone empty word and not of this place.
        if !found && self.shared.len() > 1 {
            self.dead_ends.get_or_insert_default().insert(state);
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use leveret::{Binding, ExchangeKind};

    use super::*;
    use crate::routing::search::tests::sequences;

    #[test]
    fn patterns_match_as_the_router_has_it() {
        for pattern in sequences(&["a", "", "*", "#"], 4) {
            let binding = Binding::queue("x", "q", &*pattern);
            for key in sequences(&["a", "", "*"], 3) {
                let routed = binding.matches(&ExchangeKind::Topic, key.as_bytes(), &[]);
                assert_eq!(Pattern::topic(&pattern).matches(&key), routed, "{pattern:?} on {key:?}");
            }
        }
    }

    #[test]
    fn many_hashes_do_not_explode() {
        let (pattern, key) = ("#.a.".repeat(40) + "b", ["a"; 120].join("."));
        assert_eq!(Overlap::of(Pattern::topic(&pattern)).and(&Overlap::of(Pattern::exact(&key))), None);
    }
}
