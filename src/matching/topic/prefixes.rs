//! The second index of topic patterns, for when there are too many layouts. A pattern is filed under its first literal
//! words.
//!
//! Even when patterns have hundreds of layouts, they begin in only a few ways. So `eu.*.stock.*.low.*` is put in a
//! short list under the *prefix* `eu.*.stock.#`, and the prefixes are matched as [`Layouts`]. A key is then compared
//! with the patterns in the list of each prefix that it matches. The comparison starts with a *signature*, which has
//! one byte of hash for each of the eight words after the prefix.

use super::attempts::Attempt;
use super::layout::{Layout, Token};
use super::layouts::Layouts;
use super::split::{ANY_WORD, KeySpan, Words};
use crate::buffer::Buffer;
use crate::cpu::{each_line, prefetch};
use crate::hash::window;
use crate::matching::hit::Hit;
use crate::matching::targets::{Change, Target};
use crate::matching::word::Word;
use crate::persistent::Slab;
use std::ops::RangeInclusive;
use std::sync::Arc;

/// How many literal words a prefix has. One word would select too little, so the shortest prefix has two. A longer
/// prefix is tried when the list of a shorter prefix is full.
const LITERALS: RangeInclusive<usize> = 2..=5;
/// The most patterns in a list. Comparing this many signatures costs about as much as one more lookup.
const MAX_LIST: usize = 24;

#[derive(Clone)]
struct Pattern {
    signature: u64,
    /// The bytes of the signature that stand for literal words.
    mask: u64,
    /// With [`ANY_WORD`] for each `*`, and without the final `#`.
    words: Arc<[Word]>,
    /// Whether the pattern ends with `#`.
    is_open: bool,
    target: Target,
}

#[derive(Clone)]
struct List {
    /// How many words the prefix takes.
    start: usize,
    patterns: Arc<[Pattern]>,
}

#[derive(Clone, Default)]
pub(super) struct Prefixes {
    /// A prefix leads to the number of its list, in the form of a target.
    prefixes: Layouts,
    lists: Slab<List>,
}

/// Where a pattern is or would go.
pub(super) struct Place {
    prefix: (Layout, Vec<Word>),
    start: usize,
    number: Option<usize>,
    at: Option<usize>,
    words: Vec<Word>,
    is_open: bool,
}

impl Place {
    pub(super) fn is_taken(&self) -> bool {
        self.at.is_some()
    }
}

#[inline(always)]
fn signature(hashes: &[u64; 8]) -> u64 {
    u64::from_le_bytes(hashes.map(|hash| hash as u8))
}

impl Prefixes {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.prefixes.is_empty()
    }

    /// Where a pattern is, or else the first list that has room for the pattern. A pattern with a `#` before its end
    /// has no place.
    pub(super) fn place(&self, pattern: &[Token]) -> Option<Place> {
        let (tokens, is_open) = pattern.strip_suffix(&[Token::Hash]).map_or((pattern, false), |tokens| (tokens, true));
        let word = |token: &Token| match *token {
            Token::Literal(word) => Some(word),
            Token::Star => Some(ANY_WORD),
            Token::Hash => None,
        };
        let words: Vec<Word> = tokens.iter().map(word).collect::<Option<_>>()?;
        let mut vacancy = None;
        for literals in LITERALS {
            let ends = (1..).zip(&words).filter(|&(_, &word)| word != ANY_WORD).map(|(end, _)| end);
            let start = ends.take(literals).last().unwrap_or(0);
            let Some(prefix) = Layout::of(&[&tokens[..start], &[Token::Hash]].concat()) else { break };
            let number = self.prefixes.get(&prefix.0, &prefix.1).map(|number| number.0 as usize);
            let patterns = number.map_or(&[][..], |number| &self.list(number).patterns);
            let at = patterns.iter().position(|other| other.is_open == is_open && *other.words == *words);
            let has_room = match number {
                Some(_) => patterns.len() < MAX_LIST,
                None => self.prefixes.can_take(&prefix.0, &prefix.1),
            };
            if at.is_some() {
                return Some(Place { prefix, start, number, at, words, is_open });
            } else if has_room && vacancy.is_none() {
                vacancy = Some((prefix, start, number));
            }
        }
        vacancy.map(|(prefix, start, number)| Place { prefix, start, number, at: None, words, is_open })
    }

    #[inline(always)]
    fn list(&self, number: usize) -> &List {
        self.lists.get(number).expect("a list outlives its prefix")
    }

    /// Replaces what a pattern leads to. Returns whether the pattern was added or removed, if either.
    pub(super) fn update(
        &mut self,
        Place { prefix: (layout, literals), start, number, at, words, is_open }: Place,
        apply: impl FnOnce(Option<Target>) -> Option<Target>,
    ) -> Option<Change> {
        let mut patterns = number.map_or_else(Vec::new, |number| self.list(number).patterns.to_vec());
        let before = at.map(|at| patterns.swap_remove(at).target);
        let after = apply(before);
        if let Some(target) = after {
            let next: [_; 8] = std::array::from_fn(|at| words.get(start + at).filter(|&&word| word != ANY_WORD));
            let mask = signature(&next.map(|word| word.map_or(0, |_| u64::MAX)));
            let signature = signature(&next.map(|word| word.map_or(0, |word| word.half_hash(self.prefixes.seed()))));
            patterns.push(Pattern { signature, mask, words: words.into(), is_open, target });
        }
        let list = (!patterns.is_empty()).then(|| List { start, patterns: patterns.into() });
        let (is_new, number) = (number.is_none(), number.unwrap_or_else(|| self.lists.first_vacant()));
        if is_new || list.is_none() {
            self.prefixes.update(layout, literals, |_| list.is_some().then_some(Target(number as u64)));
        }
        self.lists.set(number, list);
        Change::between(before, after)
    }

    pub(super) fn for_each(&self, mut visit: impl FnMut(&[Token], Target)) {
        for pattern in self.lists.iter().flat_map(|list| list.patterns.iter()) {
            let token = |&word| if word == ANY_WORD { Token::Star } else { Token::Literal(word) };
            let tokens = pattern.words.iter().map(token).chain(pattern.is_open.then_some(Token::Hash));
            visit(&Vec::from_iter(tokens), pattern.target);
        }
    }

    /// Appends the hits of up to `N` keys. `lists` is working space.
    #[inline(always)]
    pub(super) fn find<const N: usize>(
        &self,
        spans: &[KeySpan],
        words: &Words,
        attempts: &mut Buffer<Attempt>,
        lists: &mut Buffer<Hit>,
        hits: &mut Buffer<Hit>,
    ) {
        lists.clear();
        self.prefixes.find::<N>(spans, words, attempts, lists);
        if N > 1 {
            for patterns in lists.iter().map(|list| &self.list(list.target.0 as usize).patterns) {
                each_line(patterns.as_ptr().cast(), size_of_val(&**patterns), prefetch);
            }
        }
        for &Hit { target: Target(number), message } in lists.iter() {
            let (List { start, patterns }, span) = (self.list(number as usize), spans[usize::from(message) % N]);
            let first = span.first as usize;
            let (key, signature) = (
                &words.all()[first..first + usize::from(span.count)],
                signature(window(words.hashes(), first + start)),
            );
            for pattern in patterns.iter() {
                if signature & pattern.mask == pattern.signature && pattern.matches(key, *start) {
                    hits.push(span.hit(pattern.target));
                }
            }
        }
    }
}

impl Pattern {
    /// The words before `start` are known to match.
    #[inline(always)]
    fn matches(&self, key: &[Word], start: usize) -> bool {
        let fits = if self.is_open { key.len() >= self.words.len() } else { key.len() == self.words.len() };
        let agrees = |all, (&word, &found): (&Word, &Word)| all & ((word == ANY_WORD) | (word == found));
        fits && self.words[start..].iter().zip(&key[start..]).fold(true, agrees)
    }
}
