//! The third index of topic patterns: each pattern is written as a path in a [`Trie`], and a key follows the paths that
//! it matches.
//!
//! Most wildcards need no edge of their own. They become the [label](super::labels) of a literal word's edge. The label
//! says how the word is reached (after some `*`, or anywhere after a `#`) and what follows the word (more words,
//! nothing, or a final `#`). So `*.orders.*.paid.#` is two edges. A word that comes after a `#` is said to *float*,
//! because it has no fixed place in the key.

use super::labels::{END, FLOATING, FOLLOWERS, MAX_GAP, MORE, REST, STAR};
use super::layout::Token;
use super::long_key;
use super::split::{ANY_WORD, KeySpan, Words};
use super::trie::{Cursor, Frontier, Node, Probe, Step, Trie};
use crate::buffer::Buffer;
use crate::matching::forced::ForcedIndex;
use crate::matching::hit::Hit;
use crate::matching::word::Word;
use ahash::AHashSet;

/// The one label that no edge has. It stands in when a node has no label left to try.
const UNUSED: u32 = FLOATING + FOLLOWERS;

/// A bit for each of the three labels of a floating word.
const FLOATING_LABELS: u32 = 0b111 << FLOATING;
/// A bit for each label that ends a path: every label whose follower is `END` or `REST`.
pub(super) const ENDINGS: u32 = 0b110_110_110_110_110;

/// How many words each label skips.
const GAPS: [u8; 16] = [0, 0, 0, 1, 1, 1, 2, 2, 2, 0, 0, 0, 0, 0, 0, 0];

/// `POSSIBLE[n]` has a bit for each label that can still match when `n` words of the key are left. The floating labels
/// are left out. The last entry also holds for any greater `n`.
const POSSIBLE: [u32; MAX_GAP as usize + 3] = {
    let (mut possible, mut left) = ([0; MAX_GAP as usize + 3], 0);
    while left < possible.len() {
        let mut label = 0;
        while label < FLOATING {
            let needed = GAPS[label as usize] as usize + 1;
            let fits = match label % FOLLOWERS {
                MORE => left > needed,
                END => left == needed,
                _ => left >= needed,
            };
            possible[left] |= (fits as u32) << label;
            label += 1;
        }
        left += 1;
    }
    possible
};

// A cursor is one integer, so that a single addition advances it. From the lowest byte up, it holds the message's
// number, whether the path has passed a `#`, how many words are left, and the index of the next word.
const PASSED_HASH: Cursor = 1 << 8;
const LEFT_SHIFT: u32 = 16;
const NEXT_SHIFT: u32 = 32;
/// Adding this to a cursor raises the index of the next word by one, and lowers the number of words left by one.
const ONE_WORD: Cursor = (1 << NEXT_SHIFT) - (1 << LEFT_SHIFT);

/// A key with more words than this is searched by [`long_key`], if any pattern floats. That search is slower for
/// everyday keys, but its cost does not grow with the square of the key's length.
const MOST_WORDS: u16 = 40;

#[derive(Default)]
pub(super) struct Workspace {
    frontier: Frontier,
    floated: Floated,
    long_key: Option<Box<long_key::Workspace>>,
}

impl Workspace {
    pub(super) fn reserve(&mut self, items: usize) {
        self.frontier.reached.append(items);
        self.frontier.probes.append(items);
        self.floated.reserve(items);
    }
}

/// Appends the hits of the keys. `any_floats` tells whether [`floats`] holds for any path.
#[inline(never)]
pub(super) fn search(
    trie: &Trie,
    any_floats: bool,
    spans: &[KeySpan],
    words: &Words,
    Workspace { frontier, floated, long_key }: &mut Workspace,
    hits: &mut Buffer<Hit>,
) {
    let words = words.all();
    for &span @ KeySpan { first, count, message } in spans {
        if (any_floats && count > MOST_WORDS) || (ForcedIndex::LongKeySearch.is_forced() && count > 0) {
            let key = &words[first as usize..][..count.into()];
            long_key::search(trie, key, long_key.get_or_insert_default(), |target| hits.push(span.hit(target)));
            continue;
        }
        let cursor = Cursor::from(first) << NEXT_SHIFT | Cursor::from(count) << LEFT_SHIFT | Cursor::from(message);
        frontier.reached.push((trie.root(), cursor));
    }
    trie.search::<ENDINGS>(frontier, |node, cursor, probes| expand(node, cursor, words, floated, probes), hits);
    if !floated.is_empty() {
        floated.clear();
    }
}

/// The nodes whose floating edges a message has already tried, each with that message's number. Only nodes below a `#`
/// are recorded, because no other node can be reached twice.
type Floated = AHashSet<(Node, u8)>;

#[inline(always)]
fn expand(node: Node, cursor: Cursor, words: &[Word], floated: &mut Floated, probes: &mut Buffer<Probe>) {
    let (next, left) = ((cursor >> NEXT_SHIFT) as usize, usize::from((cursor >> LEFT_SHIFT) as u16));
    let mut labels = node.labels() & POSSIBLE[left.min(POSSIBLE.len() - 1)];
    let mut probes = probes.append(UNUSED as usize + 2 * left);
    let mut probe_lowest = |labels: &mut u32| {
        let label = (*labels | 1 << UNUSED).trailing_zeros() & 15;
        let gap = usize::from(GAPS[label as usize]);
        let word = words[std::hint::select_unpredictable(label < STAR, next + gap, 0)];
        probes.push_if(*labels != 0, node.probe(label, word, cursor + (gap as Cursor + 1) * ONE_WORD));
        *labels &= labels.wrapping_sub(1);
    };
    // Most nodes have one or two labels. Trying two regardless is cheaper than a mispredicted branch on the number.
    probe_lowest(&mut labels);
    probe_lowest(&mut labels);
    while labels != 0 {
        probe_lowest(&mut labels);
    }

    // A node below a `#` can be reached at several places in the key, and the earliest place comes first. The floating
    // edges are then tried with every later word, so the later visits would find nothing new. Skipping them is what
    // keeps `#.a.#.a.#.a` from taking exponential time.
    if node.labels() & FLOATING_LABELS != 0 && (cursor & PASSED_HASH == 0 || floated.insert((node, cursor as u8))) {
        let has = |follower| node.labels() >> (FLOATING + follower) & 1 == 1;
        let Some((&last, earlier)) = words[next..next + left].split_last() else { return };
        let mut cursor = cursor | PASSED_HASH;
        probes.push_if(has(END), node.probe(FLOATING + END, last, cursor));
        probes.push_if(has(REST), node.probe(FLOATING + REST, last, cursor));
        if has(MORE) || has(REST) {
            for &word in earlier {
                cursor += ONE_WORD;
                probes.push_if(has(MORE), node.probe(FLOATING + MORE, word, cursor));
                probes.push_if(has(REST), node.probe(FLOATING + REST, word, cursor));
            }
        }
    }
}

/// Whether a literal word follows a `#`.
pub(super) fn floats(path: &[Step]) -> bool {
    path.iter().any(|step| step.label >= FLOATING)
}

/// The inverse of [`path`].
pub(super) fn pattern(path: &[Step]) -> Vec<Token> {
    let mut pattern = Vec::new();
    for &Step { label, word } in path {
        pattern.extend(std::iter::repeat_n(Token::Star, GAPS[label as usize].into()));
        pattern.extend((label >= FLOATING).then_some(Token::Hash));
        pattern.push(if (STAR..FLOATING).contains(&label) { Token::Star } else { Token::Literal(word) });
        pattern.extend((label % FOLLOWERS == REST).then_some(Token::Hash));
    }
    pattern
}

/// The path of a pattern other than a lone `#`.
pub(super) fn path(pattern: &[Token]) -> Vec<Step> {
    let star_edges = |count: u32| std::iter::repeat_n(Step { label: STAR, word: ANY_WORD }, count as usize);
    let (mut path, mut stars, mut hash) = (Vec::with_capacity(8), 0, false);
    for &token in pattern {
        match token {
            Token::Star => stars += 1,
            Token::Hash => hash = true,
            Token::Literal(word) => {
                let gap = if hash { 0 } else { stars.min(MAX_GAP) };
                path.extend(star_edges(stars - gap));
                let label = if hash { FLOATING } else { gap * FOLLOWERS };
                path.push(Step { label, word });
                (stars, hash) = (0, false);
            }
        }
    }
    path.extend(star_edges(stars));
    if let Some(last) = path.last_mut() {
        last.label += if hash { REST } else { END };
    }
    path
}
