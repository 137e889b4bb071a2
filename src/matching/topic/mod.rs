//! A topic exchange: patterns with common [layouts](super::layouts) in front, and a [trie](super::paths) for
//! the rest. Each pattern is in exactly one of the two.

mod layouts;
mod paths;
mod split;

use self::layouts::{Layouts, Token};
use self::split::word_of;
use crate::buffer::Buffer;
use crate::matching::targets::{Change, Target};
use crate::matching::trie::Trie;
use crate::matching::word::Dictionary;
use crate::matching::{Hit, Input, Workspace};
pub(super) use {layouts::Attempt, paths::Floated, split::Words};

#[derive(Clone, Default)]
pub(crate) struct Topic {
    layouts: Layouts,
    trie: Trie,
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
        let tokens = tokens(pattern, |text| self.long_words.apply(change, text));
        let path = paths::path(&tokens);
        if path.is_empty() {
            self.every_key = apply(self.every_key);
        } else if self.trie.contains(&path) {
            self.trie.update(&path, apply);
            if self.trie.is_empty() {
                self.layouts.reopen();
            }
        } else if let Err(apply) = self.layouts.update(&tokens, apply) {
            self.trie.update(&path, apply);
            self.layouts.evict_if_closed(|pattern, target| self.trie.update(&paths::path(pattern), |_| Some(target)));
        }
    }

    pub(super) fn searches_trie(&self) -> bool {
        !self.trie.is_empty()
    }

    #[inline(never)]
    pub(super) fn find(&self, inputs: &[Input], workspace: &mut Workspace, hits: &mut Buffer<Hit>) {
        let Workspace { words, attempts, frontier, floated, .. } = workspace;
        words.split(inputs, self.layouts.seed(), &self.long_words);
        if let Some(target) = self.every_key {
            inputs.iter().for_each(|input| hits.push(Hit { target, message: input.message }));
        }
        if let Some(target) = self.empty_key {
            inputs
                .iter()
                .filter(|input| input.key.is_empty())
                .for_each(|input| hits.push(Hit { target, message: input.message }));
        }
        if !self.layouts.is_empty() {
            self.layouts.find(words, attempts, hits);
        }
        if !self.trie.is_empty() {
            paths::search(&self.trie, words, frontier, floated, hits);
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
