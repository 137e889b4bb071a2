//! A topic exchange: patterns with common [layouts] in front, and a [trie](paths) for the rest.
//!
//! Each pattern is in exactly one of the two. One that has a layout and is in the trie all the same is a
//! [stray](strays).

mod attempts;
mod filter;
mod layout;
mod layouts;
mod long_key;
mod paths;
mod split;
mod strays;
mod trie;

use self::attempts::Attempt;
use self::layout::{Layout, Token};
use self::layouts::{Layouts, MAX_COST};
use self::split::{EVERY_PLACE, Lookup, Words, word_of};
use self::strays::Strays;
use self::trie::{Step, Trie};
use super::alone::Alone;
use super::targets::{Change, Target};
use super::word::Dictionary;
use super::{CHUNK, Hit, Input};
use crate::buffer::Buffer;
use crate::cpu::with_wide_instructions;

/// If the layouts run out with no more patterns than this, most later ones would not fit either.
const SCATTERED_PATTERNS: usize = 3 * MAX_COST;

/// Buffers that matching reuses.
#[derive(Default)]
pub(crate) struct Workspace {
    words: Words,
    attempts: Buffer<Attempt>,
    trie: paths::Workspace,
}

#[derive(Clone, Default)]
pub(crate) struct Topic {
    layouts: Layouts,
    trie: Trie,
    strays: Strays,
    /// How many patterns are in the trie, and how many of them have a literal word after a `#`.
    in_trie: usize,
    floating: usize,
    long_words: Dictionary,
    /// The two patterns that take no word: `#` and the empty one.
    every_key: Option<Target>,
    empty_key: Option<Target>,
}

impl Topic {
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
        match &*tokens(pattern, |text| self.long_words.apply(change, text)) {
            [Token::Hash] => self.every_key = apply(self.every_key),
            pattern => self.update_pattern(pattern, apply),
        }
        if change == Change::Remove && self.strays.would_fit(&self.layouts, self.in_trie) {
            self.bring_strays_home();
        }
    }

    fn update_pattern(&mut self, pattern: &[Token], apply: impl FnOnce(Option<Target>) -> Option<Target>) {
        let path = paths::path(pattern);
        let trie_only = Alone::Trie.is_forced() || Alone::LongKeySearch.is_forced();
        let Some((layout, literals)) = Layout::of(pattern).filter(|_| !trie_only) else {
            return self.update_trie(&path, None, apply);
        };
        if self.trie.contains(&path) {
            return self.update_trie(&path, Some(&layout), apply);
        }
        let has_room = self.layouts.has_room_for(&layout);
        let is_welcome = self.layouts.has(&layout) || (has_room && self.strays.let_in(&layout));
        if is_welcome && !self.layouts.would_collide(&layout, &literals) {
            return self.layouts.update(layout, literals, apply);
        }
        self.update_trie(&path, Some(&layout), apply);
        if !is_welcome && !has_room && self.layouts.len() <= SCATTERED_PATTERNS {
            std::mem::take(&mut self.layouts).for_each(|layout, pattern, target| {
                self.update_trie(&paths::path(pattern), Some(layout), |_| Some(target));
            });
        }
    }

    fn update_trie(
        &mut self,
        path: &[Step],
        layout: Option<&Layout>,
        apply: impl FnOnce(Option<Target>) -> Option<Target>,
    ) {
        let Some(change) = self.trie.update(path, apply) else { return };
        change.tally(&mut self.in_trie);
        if paths::floats(path) {
            change.tally(&mut self.floating);
        }
        if let Some(layout) = layout {
            self.strays.count(change, layout);
        }
    }

    /// Places each pattern of the trie anew.
    fn bring_strays_home(&mut self) {
        (self.strays, self.in_trie, self.floating) = Default::default();
        std::mem::take(&mut self.trie).for_each(paths::ENDINGS, |path, target| {
            self.update_pattern(&paths::pattern(path), |_| Some(target));
        });
    }

    #[inline(always)]
    pub(super) fn searches_trie(&self) -> bool {
        self.in_trie > 0
    }

    /// Appends the hits of one key.
    #[inline(always)]
    pub(super) fn find(&self, key: &[u8], workspace: &mut Workspace, hits: &mut Buffer<Hit>) {
        self.find_up_to::<1>(&[Input { key, headers: &[] }], workspace, hits);
    }

    /// Appends the hits of a chunk, in no particular order.
    pub(crate) fn find_each(&self, inputs: &[Input], workspace: &mut Workspace, hits: &mut Buffer<Hit>) {
        with_wide_instructions(
            #[inline(always)]
            || self.find_up_to::<CHUNK>(inputs, workspace, hits),
        );
    }

    /// With `N` at one, all loops over the messages are compiled away.
    #[inline(always)]
    fn find_up_to<const N: usize>(&self, inputs: &[Input], workspace: &mut Workspace, hits: &mut Buffer<Hit>) {
        let Workspace { words, attempts, trie } = workspace;
        let wanted = match (self.long_words.is_empty(), self.searches_trie()) {
            (true, _) => 0,
            (_, true) => EVERY_PLACE,
            _ => self.layouts.places_read(),
        };
        let lookup = Lookup { seed: self.layouts.seed(), dictionary: &self.long_words, wanted };
        let sentences = &words.split::<N>(inputs, lookup)[..inputs.len()];
        if let Some(target) = self.every_key {
            sentences.iter().for_each(|sentence| hits.push(sentence.hit(target)));
        }
        if let Some(target) = self.empty_key {
            let empty = sentences.iter().filter(|sentence| sentence.count == 0);
            empty.for_each(|sentence| hits.push(sentence.hit(target)));
        }
        self.layouts.find::<N>(sentences, words, attempts, hits);
        if self.searches_trie() {
            paths::search(&self.trie, self.floating > 0, sentences, words, trie, hits);
        }
    }
}

/// The words of a pattern that is not empty. Between two literal words only the number of `*` and the presence of a
/// `#` matter, so each such stretch becomes its `*` followed by one `#` at most.
fn tokens(pattern: &str, mut number: impl FnMut(&[u8]) -> u64) -> Vec<Token> {
    let mut tokens = Vec::with_capacity(8);
    for text in pattern.split('.') {
        let follows_hash = tokens.last() == Some(&Token::Hash);
        match text {
            "#" if follows_hash => {}
            "#" => tokens.push(Token::Hash),
            "*" => tokens.insert(tokens.len() - usize::from(follows_hash), Token::Star),
            _ => tokens.push(Token::Literal(word_of(text.as_bytes(), &mut number))),
        }
    }
    tokens
}
