//! Sets of routing keys, as patterns that can be intersected and drawn from.

use ahash::AHashSet;
use rand::rngs::SmallRng;

use super::random;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Word<'a> {
    Literal(&'a str),
    /// `*`
    One,
    /// `#`
    Any,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern<'a>(Vec<Word<'a>>);

fn words(key: &str) -> impl Iterator<Item = &str> {
    key.split('.').filter(move |_| !key.is_empty())
}

/// Whether `key` has a word that is exactly `*`. Each one can double RabbitMQ's work.
pub fn has_literal_star(key: &str) -> bool {
    key.split('.').any(|word| word == "*")
}

impl<'a> Pattern<'a> {
    /// The keys that a topic binding matches.
    pub fn topic(pattern: &'a str) -> Self {
        let classify = |word| match word {
            "*" => Word::One,
            "#" => Word::Any,
            _ => Word::Literal(word),
        };
        Self(words(pattern).map(classify).collect())
    }

    /// The one key that a direct binding matches.
    pub fn exact(key: &'a str) -> Self {
        Self(words(key).map(Word::Literal).collect())
    }

    pub fn has_literal_star(&self) -> bool {
        self.0.contains(&Word::Literal("*"))
    }

    /// Whether its keys differ in their number of words.
    pub fn is_elastic(&self) -> bool {
        self.0.contains(&Word::Any)
    }

    /// A pattern whose keys match both, if any key does. With `#` on both sides it may not hold all such keys.
    pub fn intersect(&self, other: &Self) -> Option<Self> {
        let mut search = Intersection { shared: Vec::new(), dead_ends: None };
        search.extend(&self.0, &other.0).then_some(Self(search.shared))
    }

    /// A key that matches, with a fresh word for each `*` and `stretch` of them for each `#`.
    pub fn draw(&self, rng: &mut SmallRng, stretch: usize) -> String {
        // Long patterns get short words, to stay within the 255 bytes that AMQP allows.
        let literal_bytes = |word: &Word| if let Word::Literal(text) = word { text.len() } else { 0 };
        let fixed: usize = self.0.iter().map(literal_bytes).sum();
        let letters = if fixed + self.0.len() * 6 * stretch.max(1) <= 255 { 5 } else { 1 };

        let mut key = String::with_capacity(fixed + self.0.len() * 3);
        for word in &self.0 {
            if let Word::Literal(text) = word {
                key.extend([text, "."]);
                continue;
            }
            for _ in 0..if *word == Word::One { 1 } else { stretch } {
                key.extend(random::letters(rng, letters).chain(['.']));
            }
        }
        // No key consists of one empty word: the empty key has none.
        if key == "." && self.is_elastic() {
            return self.draw(rng, 1);
        }
        key.pop();
        key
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
    use rand::SeedableRng;

    use super::*;
    use crate::routing::search::tests::sequences;

    #[test]
    fn two_patterns_intersect_whenever_a_key_matches_both() {
        let matches = |pattern: &str, key: &str| {
            Binding::queue("x", "q", pattern).matches(&ExchangeKind::Topic, key.as_bytes(), &[])
        };
        let (patterns, keys) = (sequences(&["a", "", "*", "#"], 3), sequences(&["a", "", "z"], 4));
        let matched: Vec<Vec<bool>> =
            patterns.iter().map(|pattern| keys.iter().map(|key| matches(pattern, key)).collect()).collect();
        let mut rng = SmallRng::seed_from_u64(1);
        for (left, left_keys) in patterns.iter().zip(&matched) {
            for (right, right_keys) in patterns.iter().zip(&matched) {
                match Pattern::topic(left).intersect(&Pattern::topic(right)) {
                    Some(shared) => {
                        let key = shared.draw(&mut rng, left.len() % 3);
                        assert!(matches(left, &key) && matches(right, &key), "{left:?} and {right:?} gave {key:?}");
                    }
                    None => assert!(!left_keys.iter().zip(right_keys).any(|(l, r)| l & r), "{left:?} and {right:?}"),
                }
            }
        }
    }

    #[test]
    fn many_hashes_do_not_explode() {
        let (pattern, key) = ("#.a.".repeat(40) + "b", ["a"; 120].join("."));
        assert_eq!(Pattern::topic(&pattern).intersect(&Pattern::exact(&key)), None);
    }
}
