//! Searches the trie with a key of very many words.
//!
//! After a `#`, a node can be reached at many places in the key, and the [usual search](super::paths) continues from
//! each place. For long keys and long patterns that takes millions of steps. The search here visits a node once, with
//! the set of all the places at which the node is reached, and tries each distinct word of the key once.

use super::labels::{END, FLOATING, FOLLOWERS, MORE, STAR};
use super::split::ANY_WORD;
use super::trie::{Node, Step, Trie};
use crate::cpu::ones;
use crate::limits::MAX_KEY_BYTES;
use crate::matching::targets::Target;
use crate::matching::word::Word;
use ahash::AHashMap;

/// How many 64-bit words a set of places needs: enough for the longest key if it is all separators, and for a few
/// places past the key's end.
const LANES: usize = MAX_KEY_BYTES / 64 + 1;

/// A set of places in a key, with one bit for each word.
#[derive(Clone, Copy)]
struct Places([u64; LANES]);

impl Places {
    const NONE: Self = Self([0; LANES]);

    fn range(start: usize, end: usize) -> Self {
        let below = |place: usize, lane: usize| !u64::MAX.unbounded_shl(place.saturating_sub(64 * lane) as u32);
        Self(std::array::from_fn(|lane| below(end, lane) & !below(start, lane)))
    }

    fn first(&self) -> Option<usize> {
        let lane = self.0.iter().position(|&lane| lane != 0)?;
        Some(64 * lane + self.0[lane].trailing_zeros() as usize)
    }

    fn and(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] & other.0[lane]))
    }

    fn without(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] & !other.0[lane]))
    }

    /// The same places, moved `words` words towards the end of the key.
    fn after(&self, words: u32) -> Self {
        let carry = |lane: usize| lane.checked_sub(1).map_or(0, |lower| self.0[lower].unbounded_shr(64 - words));
        Self(std::array::from_fn(|lane| self.0[lane] << words | carry(lane)))
    }
}

/// One of a key's distinct words.
struct Occurrences {
    word: Word,
    places: Places,
    last: usize,
}

#[derive(Default)]
pub(super) struct Workspace {
    distinct: Vec<Occurrences>,
    /// Each word's place in `distinct`.
    numbers: AHashMap<Word, usize>,
    /// Nodes that are still to be visited, each with the places of the words that may come next.
    pending: Vec<(Node, Places)>,
}

pub(super) fn search(trie: &Trie, key: &[Word], workspace: &mut Workspace, mut hit: impl FnMut(Target)) {
    workspace.read(key);
    let Workspace { distinct, numbers, pending } = workspace;
    let (whole_key, last_word) = (Places::range(0, key.len()), Places::range(key.len() - 1, key.len()));
    pending.push((trie.root(), Places::range(0, 1)));
    while let Some((node, next)) = pending.pop() {
        for label in ones(node.labels().into()).map(|label| label as u32) {
            let Some(earliest) = next.first() else { break };
            let mut places = match label {
                FLOATING.. => Places::range(earliest, key.len()),
                STAR.. => next,
                _ => next.after(label / FOLLOWERS),
            }
            .and(if label % FOLLOWERS == END { &last_word } else { &whole_key });
            // `occurrences` must hold one of `places`.
            let mut try_edge =
                |word, places: &Places, occurrences: &Places| match trie.follow(node, &Step { label, word }) {
                    Some(child) if label % FOLLOWERS == MORE => {
                        pending.push((Node(child), places.and(occurrences).after(1)))
                    }
                    Some(target) => hit(Target(target)),
                    None => {}
                };
            if label >= FLOATING && label % FOLLOWERS != END {
                for Occurrences { word, places: occurrences, last } in distinct.iter() {
                    if (earliest..key.len()).contains(last) {
                        try_edge(*word, &places, occurrences);
                    }
                }
                continue;
            }
            while let Some(place) = places.first() {
                let (word, occurrences) = match label {
                    STAR..FLOATING => (ANY_WORD, &whole_key),
                    _ => (key[place], &distinct[numbers[&key[place]]].places),
                };
                try_edge(word, &places, occurrences);
                places = places.without(occurrences);
            }
        }
    }
}

impl Workspace {
    fn read(&mut self, key: &[Word]) {
        self.distinct.clear();
        self.numbers.clear();
        for (place, &word) in key.iter().enumerate() {
            let number = *self.numbers.entry(word).or_insert_with(|| {
                self.distinct.push(Occurrences { word, places: Places::NONE, last: 0 });
                self.distinct.len() - 1
            });
            let occurrences = &mut self.distinct[number];
            occurrences.places.0[place / 64] |= 1 << (place % 64);
            occurrences.last = place;
        }
    }
}
