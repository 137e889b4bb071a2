//! Finding a routing key that matches some patterns and none of some others.
//!
//! Words are endless, but only a few need trying. Where no wanted pattern spells a word out, one that no pattern
//! mentions does best: it passes every wildcard that another word would, and no unwanted literal. What is left is a
//! breadth-first search over the places that a key can have reached in the patterns, of which there are finitely many.

use std::collections::VecDeque;

use ahash::AHashSet;

use super::budget::{Budget, Undecided};
use super::pattern::{Pattern, Word};

/// The stand-ins for a word or value that does not matter: `x`, `x2`, `x3` and so on.
pub fn fresh_words() -> impl Iterator<Item = String> {
    (1u64..).map(|number| if number == 1 { "x".to_owned() } else { format!("x{number}") })
}

/// The key of fewest words that matches all of `wanted` and none of `unwanted`.
pub fn find(wanted: &[Pattern<'_>], unwanted: &[Pattern<'_>], budget: &Budget) -> Result<Option<String>, Undecided> {
    let mut automaton = Automaton::default();
    let mut start = State::default();
    for pattern in wanted {
        start.wanted.push(automaton.add(*pattern));
    }
    for pattern in unwanted {
        let place = automaton.add(*pattern);
        automaton.enter(place, &mut start.unwanted);
    }
    budget.spend(automaton.places.len())?;
    let fresh = fresh_words().find(|word| !automaton.places.contains(&Some(Word::Literal(word)))).unwrap_or_default();

    let (mut pending, mut seen) = (VecDeque::from([(start, Vec::new())]), AHashSet::new());
    while let Some((state, key)) = pending.pop_front() {
        budget.spend(4 + (state.wanted.len() + state.unwanted.len() + key.len()) / 4)?;
        if !seen.insert(state.clone()) {
            continue;
        }
        if automaton.accepts(&state) {
            return Ok(Some(key.join(".")));
        }
        for (pattern, &place) in state.wanted.iter().enumerate() {
            // A final `#` may as well stay open to the end. To close each in turn would double the states for every
            // such pattern, and a delay ladder has 28 of them.
            if automaton.places[place] == Some(Word::Any) && !automaton.is_final_hash(place) {
                budget.spend(1 + state.wanted.len() / 4)?;
                let mut ended = state.clone();
                ended.wanted[pattern] += 1;
                pending.push_front((ended, key.clone()));
            }
        }
        let word = automaton.spelt_out(&state).unwrap_or(&fresh);
        if let Some(next) = automaton.step(&state, word) {
            let next = State { is_one_empty_word: key.is_empty() && word.is_empty(), ..next };
            pending.push_back((next, [&key[..], &[word]].concat()));
        }
    }
    Ok(None)
}

/// The words of all patterns end to end, with `None` after each pattern.
#[derive(Default)]
struct Automaton<'a> {
    places: Vec<Option<Word<'a>>>,
}

/// How far the words so far have got.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct State {
    /// One place in each wanted pattern: any one way to match it will do.
    wanted: Vec<usize>,
    /// Every place that is possible in the unwanted ones, sorted.
    unwanted: Vec<usize>,
    /// No key is like this: it would be written as the empty key, which has no words.
    is_one_empty_word: bool,
}

impl<'a> Automaton<'a> {
    /// Returns the pattern's first place.
    fn add(&mut self, pattern: Pattern<'a>) -> usize {
        let first = self.places.len();
        self.places.extend(pattern.words().map(Some).chain([None]));
        first
    }

    /// Adds `place` to `places`, and those that follow if a `#` takes no word.
    fn enter(&self, mut place: usize, places: &mut Vec<usize>) {
        // Places are entered in order, so this one and all that follow from it may be there already.
        if places.last().is_some_and(|&last| place <= last) {
            return;
        }
        places.push(place);
        while self.places[place] == Some(Word::Any) {
            place += 1;
            places.push(place);
        }
    }

    /// The place after `word`, if it fits at `place`.
    fn after(&self, place: usize, word: &str) -> Option<usize> {
        match self.places[place]? {
            Word::Any => Some(place),
            Word::One => Some(place + 1),
            Word::Literal(literal) => (literal == word).then_some(place + 1),
        }
    }

    /// The next word, if a wanted pattern dictates it.
    fn spelt_out(&self, state: &State) -> Option<&'a str> {
        state.wanted.iter().find_map(|&place| match self.places[place] {
            Some(Word::Literal(word)) => Some(word),
            _ => None,
        })
    }

    fn step(&self, state: &State, word: &str) -> Option<State> {
        let wanted = state.wanted.iter().map(|&place| self.after(place, word)).collect::<Option<_>>()?;
        let mut next = State { wanted, ..State::default() };
        for place in state.unwanted.iter().filter_map(|&place| self.after(place, word)) {
            self.enter(place, &mut next.unwanted);
        }
        Some(next)
    }

    fn is_final_hash(&self, place: usize) -> bool {
        self.places[place] == Some(Word::Any) && self.places[place + 1].is_none()
    }

    fn accepts(&self, state: &State) -> bool {
        let is_end = |&place: &usize| self.places[place].is_none();
        let matches_wanted = state.wanted.iter().all(|place| is_end(place) || self.is_final_hash(*place));
        matches_wanted && !state.unwanted.iter().any(is_end) && !state.is_one_empty_word
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::routing::search::tests::sequences;

    fn key_for(wanted: &[&str], unwanted: &[&str]) -> Option<String> {
        let [wanted, unwanted] = [wanted, unwanted].map(|all| Vec::from_iter(all.iter().map(|it| Pattern::topic(it))));
        find(&wanted, &unwanted, &Budget::new(1_000_000)).unwrap()
    }

    #[test]
    fn the_shortest_key_is_found() {
        for (wanted, unwanted, key) in [
            (&["a.#"][..], &["a", "a.*", "a.*.*"][..], Some("a.x.x.x")),
            (&["a.#"], &["a", "a.*.#"], None),
            (&["#.a", "b.#"], &["*.*"], Some("b.x.a")),
            (&["*"], &["x", "x2"], Some("x3")),
            (&["#"], &["*.#"], Some("")),
            (&[".#"], &[], Some(".x")),
            (&[".#", "*"], &[], None),
        ] {
            assert_eq!(key_for(wanted, unwanted).as_deref(), key, "{wanted:?} without {unwanted:?}");
        }
    }

    #[test]
    fn patterns_that_would_blow_up_a_deterministic_automaton_are_decided() {
        let stars = ".*".repeat(40);
        assert_eq!(key_for(&[&format!("#.a{stars}")], &[&format!("#.a{stars}.#")]), None);
        assert_eq!(key_for(&[&"#.a.".repeat(30)], &[&"#.a.".repeat(31)]), Some("a.".repeat(30)));
    }

    #[test]
    fn a_key_for_every_level_of_a_delay_ladder_is_found() {
        let levels: Vec<_> = (0..28).map(|level| format!("{}0.#", "*.".repeat(level))).collect();
        let wanted: Vec<_> = levels.iter().map(String::as_str).chain(["#.mail"]).collect();
        assert_eq!(key_for(&wanted, &[]), Some("0.".repeat(28) + "mail"));
    }

    #[test]
    fn a_key_is_found_whenever_trying_all_finds_one() {
        let (patterns, keys) = (sequences(&["a", "b", "", "*", "#"], 3), sequences(&["a", "b", "", "z"], 5));
        let mut rng = SmallRng::seed_from_u64(1);
        for round in 0..1000 {
            let mut draw = |count| patterns.choose_multiple(&mut rng, count).map(|it| &**it).collect::<Vec<_>>();
            let (wanted, unwanted) = (draw(1 + round % 2), draw(round % 7));
            let is_sought = |key: &String| {
                let matches = |pattern: &&str| Pattern::topic(pattern).matches(key);
                wanted.iter().all(matches) && !unwanted.iter().any(matches)
            };
            match key_for(&wanted, &unwanted) {
                Some(key) => assert!(is_sought(&key), "{wanted:?} without {unwanted:?} gave {key:?}"),
                None => assert!(!keys.iter().any(is_sought), "{wanted:?} without {unwanted:?}"),
            }
        }
    }
}
