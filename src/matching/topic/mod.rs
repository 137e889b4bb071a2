//! The topic matcher: finds the patterns that match a key, in the [syntax](super::syntax) of AMQP, MQTT or NATS.
//!
//! Whatever the syntax, this module calls the wildcard for one word `*`, and the wildcard for any number of words `#`.
//! A key is first [split] into words, and then looked up in up to three indexes. Each pattern is in exactly one of the
//! indexes: the first that takes it.
//!
//! 1. The [layouts] are the fastest. All patterns with their wildcards in the same places cost one lookup together.
//! 2. The [prefixes] take patterns when there are too many different layouts.
//! 3. The [trie](paths) takes any pattern.
//!
//! A pattern that has a layout, but is in a later index because the layouts were full, is called [displaced].

mod attempts;
mod displaced;
mod filter;
mod labels;
mod layout;
mod layouts;
mod long_key;
mod paths;
mod prefixes;
mod split;
mod trie;

use self::attempts::Attempt;
use self::displaced::Displaced;
use self::layout::{Layout, Token};
use self::layouts::{Layouts, MAX_COST};
use self::prefixes::Prefixes;
use self::split::{EVERY_PLACE, KeySpan, Lookup, Words, word_of};
use self::trie::Trie;
use super::forced::ForcedIndex;
use super::hit::{CHUNK, Hit, Input};
use super::syntax::{Part, Syntax};
use super::targets::{Change, Target};
use super::word::Dictionary;
use crate::buffer::Buffer;
use crate::cpu::out_of_line;

/// If the layouts are full while they hold no more patterns than this, few patterns share a layout, and most later
/// patterns would not fit either. All patterns then move to the other indexes, which have to be searched anyway.
const FEW_PATTERNS: usize = 3 * MAX_COST;

/// How many bytes of a key, and how many lookups, [`Workspace::reserve`] makes room for. AMQP's longest key fits.
const RESERVED_ITEMS: usize = 256;

/// Buffers that matching reuses.
#[derive(Default)]
pub(crate) struct Workspace {
    words: Words,
    attempts: Buffer<Attempt>,
    lists: Buffer<Hit>,
    trie: paths::Workspace,
}

impl Workspace {
    pub(super) fn reserve(&mut self) {
        self.words.reserve_for_key(RESERVED_ITEMS);
        self.attempts.append(RESERVED_ITEMS);
        self.lists.append(RESERVED_ITEMS);
        self.trie.reserve(RESERVED_ITEMS);
    }
}

#[derive(Clone, Default)]
pub(crate) struct Topic {
    syntax: Syntax,
    /// The separator of `syntax`, kept here so that matching need not work it out for each key.
    separator: u8,
    layouts: Layouts,
    prefixes: Prefixes,
    trie: Trie,
    displaced: Displaced,
    /// How many patterns are in the prefixes or the trie.
    outside_layouts: usize,
    /// How many of those patterns [float](paths::floats).
    floating: usize,
    long_words: Dictionary,
    /// The targets of the pattern `#` and of the empty pattern. These two read no word of a key, and are in no index.
    every_key: Option<Target>,
    empty_key: Option<Target>,
}

impl Topic {
    pub(super) fn new(syntax: Syntax) -> Self {
        Self { syntax, separator: syntax.separator(), ..Self::default() }
    }

    #[inline(always)]
    pub(super) fn syntax(&self) -> Syntax {
        self.syntax
    }

    pub(super) fn update(
        &mut self,
        change: Change,
        pattern: &str,
        apply: impl FnOnce(Option<Target>) -> Option<Target>,
    ) {
        if pattern.is_empty() {
            self.empty_key = apply(self.empty_key);
            return;
        }
        match &*tokens(self.syntax, pattern, |text| self.long_words.apply(change, text)) {
            [Token::Hash] => self.every_key = apply(self.every_key),
            pattern => self.update_pattern(pattern, apply),
        }
        if change == Change::Remove && self.displaced.would_fit(&self.layouts, self.outside_layouts) {
            self.readmit_displaced();
        }
    }

    fn update_pattern(&mut self, pattern: &[Token], apply: impl FnOnce(Option<Target>) -> Option<Target>) {
        let Some((layout, literals)) = Layout::of(pattern).filter(|_| !ForcedIndex::bypasses_layouts()) else {
            return self.update_outside_layouts(pattern, None, apply);
        };
        let (is_admitted, has_room) = (self.layouts.has(&layout), self.layouts.has_room_for(&layout));
        let may_enter = is_admitted || (has_room && self.displaced.is_worth_admitting(&layout));
        if may_enter && self.layouts.can_take(&layout, &literals) && !self.is_displaced(pattern, &layout) {
            return self.layouts.update(layout, literals, apply);
        }
        self.update_outside_layouts(pattern, Some(&layout), apply);
        if !is_admitted && !has_room && self.layouts.len() <= FEW_PATTERNS {
            std::mem::take(&mut self.layouts).for_each(|layout, pattern, target| {
                self.update_outside_layouts(pattern, Some(layout), |_| Some(target))
            });
        }
    }

    fn is_displaced(&self, pattern: &[Token], layout: &Layout) -> bool {
        self.displaced.patterns_with(layout) > 0
            && (self.prefixes.place(pattern).is_some_and(|place| place.is_taken())
                || self.trie.contains(&paths::path(pattern)))
    }

    /// Updates a pattern in the prefixes or the trie.
    fn update_outside_layouts(
        &mut self,
        pattern: &[Token],
        layout: Option<&Layout>,
        apply: impl FnOnce(Option<Target>) -> Option<Target>,
    ) {
        let path = paths::path(pattern);
        let trie_only = ForcedIndex::Trie.is_forced() || ForcedIndex::LongKeySearch.is_forced();
        let change = match self.prefixes.place(pattern).filter(|_| !self.trie.contains(&path) && !trie_only) {
            Some(place) => self.prefixes.update(place, apply),
            None => self.trie.update(&path, apply),
        };
        let Some(change) = change else { return };
        change.tally(&mut self.outside_layouts);
        if paths::floats(&path) {
            change.tally(&mut self.floating);
        }
        if let Some(layout) = layout {
            self.displaced.count(change, layout);
        }
    }

    /// Empties the prefixes and the trie, and chooses an index for each of their patterns again.
    fn readmit_displaced(&mut self) {
        (self.displaced, self.outside_layouts, self.floating) = Default::default();
        let (prefixes, trie) = (std::mem::take(&mut self.prefixes), std::mem::take(&mut self.trie));
        prefixes.for_each(|pattern, target| self.update_pattern(pattern, |_| Some(target)));
        trie.for_each(paths::ENDINGS, |path, target| self.update_pattern(&paths::pattern(path), |_| Some(target)));
    }

    /// Whether any pattern is in the slower indexes.
    #[inline(always)]
    pub(super) fn uses_slower_indexes(&self) -> bool {
        self.outside_layouts > 0
    }

    /// An upper bound on the number of patterns that one key matches.
    pub(super) fn most_patterns_matched(&self) -> usize {
        self.layouts.most_matched() + self.outside_layouts + self.every_key.iter().chain(&self.empty_key).count()
    }

    /// Appends the hits of one key.
    #[inline(always)]
    pub(super) fn find(&self, key: &[u8], workspace: &mut Workspace, hits: &mut Buffer<Hit>) {
        self.find_up_to::<1>(&[Input { key, headers: &[] }], workspace, hits);
    }

    /// Appends the hits of a chunk, in no particular order.
    #[inline(never)]
    pub(crate) fn find_each(&self, inputs: &[Input], workspace: &mut Workspace, hits: &mut Buffer<Hit>) {
        self.find_up_to::<CHUNK>(inputs, workspace, hits);
    }

    /// Appends the hits of up to `N` keys. When `N` is one, the compiler removes all loops over the keys.
    #[inline(always)]
    fn find_up_to<const N: usize>(&self, inputs: &[Input], workspace: &mut Workspace, hits: &mut Buffer<Hit>) {
        let Workspace { words, attempts, .. } = workspace;
        let wanted = match (self.long_words.is_empty(), self.uses_slower_indexes()) {
            (true, _) => 0,
            (_, true) => EVERY_PLACE,
            _ => self.layouts.places_read(),
        };
        let lookup =
            Lookup { seed: self.layouts.seed(), dictionary: &self.long_words, wanted, separator: self.separator };
        let spans = &words.split::<N>(inputs, lookup)[..inputs.len()];
        if let Some(target) = self.every_key {
            spans.iter().for_each(|span| hits.push(span.hit(target)));
        }
        if let Some(target) = self.empty_key {
            let empty = spans.iter().filter(|span| span.count == 0);
            empty.for_each(|span| hits.push(span.hit(target)));
        }
        if !self.layouts.is_empty() {
            self.layouts.find::<N>(spans, words, attempts, hits);
        }
        if self.uses_slower_indexes() {
            self.find_outside_layouts::<N>(spans, workspace, hits);
        }
    }

    #[inline(never)]
    fn find_outside_layouts<const N: usize>(
        &self,
        spans: &[KeySpan],
        workspace: &mut Workspace,
        hits: &mut Buffer<Hit>,
    ) {
        let Workspace { words, attempts, lists, trie } = workspace;
        if !self.prefixes.is_empty() {
            out_of_line(|| self.prefixes.find::<N>(spans, words, attempts, lists, hits));
        }
        if !self.trie.is_empty() {
            paths::search(&self.trie, self.floating > 0, spans, words, trie, hits);
        }
    }
}

/// The words of a pattern that is not empty. Between two literal words only the number of `*` and the presence of a
/// `#` matter, so each run of wildcards is rewritten as all of its `*`, followed by at most one `#`.
fn tokens(syntax: Syntax, pattern: &str, mut number: impl FnMut(&[u8]) -> u64) -> Vec<Token> {
    let mut tokens = Vec::with_capacity(8);
    for part in syntax.parts(pattern) {
        let follows_hash = tokens.last() == Some(&Token::Hash);
        match part {
            Part::Many if follows_hash => {}
            Part::Many => tokens.push(Token::Hash),
            Part::One => tokens.insert(tokens.len() - usize::from(follows_hash), Token::Star),
            Part::Literal(text) => {
                tokens.push(Token::Literal(word_of(text.as_bytes(), syntax.separator(), &mut number)))
            }
        }
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(topic: &mut Topic, change: Change, patterns: &[String]) {
        for pattern in patterns {
            topic.update(change, pattern, |_| (change == Change::Add).then(Target::default));
        }
    }

    /// Patterns that each have a layout of their own. Some suit the prefixes, and some only the trie.
    fn odd_patterns(count: usize) -> Vec<String> {
        let pattern = |n: usize| format!("{}odd.{}x", "*.".repeat(n / 3), ["", "*.", "#."][n % 3]);
        (0..count).map(pattern).collect()
    }

    fn usual_patterns(count: usize) -> Vec<String> {
        (0..count).map(|n| if n % 2 == 0 { format!("*.s{n}.#") } else { format!("#.s{n}.*.end") }).collect()
    }

    #[test]
    fn odd_patterns_leave_no_trace_whichever_came_first() {
        for (usual, odd) in [(12, 17), (12, 60), (90, 33), (1000, 60)] {
            let (usual, odd) = (usual_patterns(usual), odd_patterns(odd));
            for order in [[&usual, &odd], [&odd, &usual]] {
                let mut topic = Topic::new(Syntax::Amqp);
                order.into_iter().for_each(|patterns| change(&mut topic, Change::Add, patterns));
                change(&mut topic, Change::Remove, &odd);
                assert_eq!((topic.layouts.len(), topic.layouts.cost()), (usual.len(), 2));
                assert!(!topic.uses_slower_indexes() && topic.prefixes.is_empty() && topic.trie.is_empty());
            }
        }
    }

    #[test]
    fn a_key_matches_one_pattern_of_a_layout_unless_that_slides() {
        let mut topic = Topic::new(Syntax::Amqp);
        change(&mut topic, Change::Add, &usual_patterns(1000));
        assert_eq!(topic.most_patterns_matched(), 2);
        change(&mut topic, Change::Add, &["#", "#.a.#", "#.s0.#", "#.end.#", "#.a.#.s1.#"].map(String::from));

        let mut hits = Buffer::default();
        topic.find(b"a.s0.s1.b.end", &mut Workspace::default(), &mut hits);
        assert_eq!((hits.len(), topic.most_patterns_matched()), (7, 7));
    }

    #[test]
    fn a_common_layout_is_admitted_although_odd_patterns_came_first() {
        let mut topic = Topic::new(Syntax::Amqp);
        change(&mut topic, Change::Add, &odd_patterns(60));
        change(&mut topic, Change::Add, &usual_patterns(1000));
        assert!(topic.layouts.len() > 900);
    }
}
