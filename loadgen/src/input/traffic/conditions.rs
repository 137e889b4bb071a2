//! Merges the conditions of the bindings along a path, and draws random messages that meet them.

use leveret::{Header, Headers, Value};
use rand::rngs::SmallRng;

use super::random;
use crate::routing::search::{CC, Condition, Overlap, Test, Word, extra_keys};

/// A path that needs more keys than this is given up, so that long chains cost in proportion to their length.
const MOST_KEYS: usize = 32;

/// How odd a message may be. Each step is taken only for bindings that the one before could not reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Licence {
    /// One routing key serves the whole path.
    OneKey,
    /// Hops may match different keys, carried in `CC`.
    ExtraKeys,
    /// Keys may have words that are exactly `*`.
    LiteralStars,
}

impl Licence {
    pub fn up_to(most: Self) -> impl Iterator<Item = Self> {
        [Self::OneKey, Self::ExtraKeys, Self::LiteralStars].into_iter().filter(move |&licence| licence <= most)
    }
}

/// One way to match a binding, or the bindings of a whole path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Conditions<'a> {
    /// Each must match the routing key or a member of `CC`.
    keys: Vec<Overlap<'a>>,
    /// Sorted by name.
    tests: Vec<Test<'a>>,
}

impl<'a> Conditions<'a> {
    pub fn of(condition: Condition<'a>) -> Self {
        match condition {
            Condition::Key(pattern) => Self { keys: vec![Overlap::of(pattern)], tests: Vec::new() },
            Condition::Headers(tests) => Self { keys: Vec::new(), tests: tests.into() },
            _ => Self::default(),
        }
    }

    /// These conditions and those of one more `binding`, unless they conflict or take more than `licence`.
    pub fn and(&self, binding: &Self, licence: Licence) -> Option<Self> {
        let merged = match binding.keys.first() {
            Some(key) => self.and_key(key, licence)?,
            None => self.clone().and_tests(&binding.tests)?,
        };
        let has_literal_star = || merged.keys.iter().any(|key| key.0.contains(&Word::Literal("*")));
        let is_licensed = (licence >= Licence::ExtraKeys || merged.keys.len() <= 1)
            && (licence >= Licence::LiteralStars || !has_literal_star());
        is_licensed.then_some(merged)
    }

    fn and_key(&self, wanted: &Overlap<'a>, licence: Licence) -> Option<Self> {
        let shared = self.keys.iter().enumerate().find_map(|(index, key)| Some((index, key.and(wanted)?)));
        let room = if licence == Licence::OneKey { 1 } else { MOST_KEYS };
        if shared.is_none() && self.keys.len() >= room {
            return None;
        }
        let mut merged = self.clone();
        match shared {
            Some((index, shared)) => merged.keys[index] = shared,
            None => merged.keys.push(wanted.clone()),
        }
        Some(merged)
    }

    pub fn and_tests(mut self, tests: &[Test<'a>]) -> Option<Self> {
        tests.iter().try_for_each(|test| test.add_to(&mut self.tests))?;
        Some(self)
    }

    /// Whether all messages that meet these conditions have keys of the same lengths.
    pub fn is_rigid(&self) -> bool {
        !self.keys.is_empty() && !self.keys.iter().any(|key| key.0.contains(&Word::Any))
    }

    /// A routing key and headers that meet the conditions, with `stretch` words for each `#`.
    /// `free_key` puts all the demanded keys in `CC`, which leaves the routing key to chance.
    pub fn draw(&self, rng: &mut SmallRng, stretch: usize, free_key: bool) -> (String, Headers) {
        let mut patterns = self.keys.iter().map(|key| &key.0[..]);
        let first = if free_key { None } else { patterns.next() };
        let routing_key = draw_key(first.unwrap_or(&[Word::Any]), rng, stretch);
        let is_cc_tested = self.tests.iter().any(|test| test.name == CC);
        let extra_keys = extra_keys(patterns.map(|pattern| draw_key(pattern, rng, stretch)), is_cc_tested);
        (routing_key, self.tests.iter().map(|&test| draw_header(test, rng)).chain(extra_keys).collect())
    }
}

fn draw_header(Test { name, value }: Test<'_>, rng: &mut SmallRng) -> Header<'static> {
    let value = match value {
        Some(value) => value.clone(),
        None if name == CC => Value::Array(Box::default()),
        None => Value::from(random::token(rng).to_string()),
    };
    (name.to_owned().into(), value)
}

/// A key that matches `pattern`, with a random word for each `*` and `stretch` of them for each `#`.
fn draw_key(pattern: &[Word<'_>], rng: &mut SmallRng, stretch: usize) -> String {
    // Long patterns get short words, to stay within the 255 bytes that AMQP allows.
    let bytes_of = |word| 6 * stretch.max(1) + if let Word::Literal(text) = word { text.len() } else { 0 };
    let most_bytes = pattern.iter().copied().map(bytes_of).sum();
    let letters = if most_bytes <= 255 { 5 } else { 1 };

    let mut key = String::with_capacity(most_bytes);
    for &word in pattern {
        if let Word::Literal(text) = word {
            key.extend([text, "."]);
            continue;
        }
        for _ in 0..if word == Word::One { 1 } else { stretch } {
            key.extend(random::letters(rng, letters).chain(['.']));
        }
    }
    // No key consists of one empty word: the empty key has none.
    if key == "." && pattern.contains(&Word::Any) {
        return draw_key(pattern, rng, 1);
    }
    key.pop();
    key
}

#[cfg(test)]
mod tests {
    use leveret::{Binding, ExchangeKind};
    use rand::SeedableRng;

    use super::*;
    use crate::routing::search::{Pattern, tests::sequences};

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
                match Overlap::of(Pattern::topic(left)).and(&Overlap::of(Pattern::topic(right))) {
                    Some(shared) => {
                        let key = draw_key(&shared.0, &mut rng, left.len() % 3);
                        assert!(matches(left, &key) && matches(right, &key), "{left:?} and {right:?} gave {key:?}");
                    }
                    None => assert!(!left_keys.iter().zip(right_keys).any(|(l, r)| l & r), "{left:?} and {right:?}"),
                }
            }
        }
    }
}
