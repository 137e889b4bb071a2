//! The bindings that came nearest to matching a message.

use std::sync::OnceLock;

use ahash::RandomState;

use super::reason::{self, Reason};
use crate::snapshot::routing_keys;
use crate::{Binding, ExchangeKind, Header};

/// How many misses a step lists.
const LISTED: usize = 3;
/// How many bindings of one exchange are compared with a message, so that a miss costs the same at any size.
const COMPARED: usize = 256;
/// How many bytes at each end of a key serve as a clue.
const KEY_END: usize = 8;

/// A binding that did not match, and why. See [`Explainer`](super::Explainer) for an example.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Miss<'t> {
    /// The binding.
    pub binding: &'t Binding,
    /// What stood in its way; at least one.
    pub reasons: Vec<Reason>,
}

/// The bindings of one exchange.
#[derive(Debug, Default)]
pub(super) struct Neighbourhood<'t> {
    bindings: Vec<&'t Binding>,
    hasher: RandomState,
    /// Sorted pairs of a clue and a binding that has it, made when a large exchange first misses.
    clues: OnceLock<Vec<(u64, usize)>>,
}

impl<'t> Neighbourhood<'t> {
    pub(super) fn add(&mut self, binding: &'t Binding) {
        self.bindings.push(binding);
    }

    pub(super) fn len(&self) -> usize {
        self.bindings.len()
    }

    /// The nearest bindings, given that none matches.
    pub(super) fn nearest(&self, kind: &ExchangeKind, key: &[u8], headers: &[Header<'_>]) -> Vec<Miss<'t>> {
        let keys: Vec<_> = routing_keys(key, headers).collect();
        let mut misses: Vec<_> = (self.candidates(kind, key, headers).into_iter())
            .map(|position| self.bindings[position])
            .filter_map(|binding| Some((binding, reason::diagnose(binding, kind, &keys, headers)?)))
            .collect();
        misses.sort_by(|(_, a), (_, b)| a.distance.total_cmp(&b.distance));
        misses.into_iter().take(LISTED).map(|(binding, gap)| Miss { binding, reasons: gap.reasons }).collect()
    }

    /// Every binding of a small exchange; of a large one, those that share the rarest clues with the message.
    fn candidates(&self, kind: &ExchangeKind, key: &[u8], headers: &[Header<'_>]) -> Vec<usize> {
        if self.len() <= COMPARED {
            return (0..self.len()).collect();
        }
        let clues = self.clues.get_or_init(|| {
            let mut clues = Vec::new();
            for (position, binding) in self.bindings.iter().enumerate() {
                self.each_clue(kind, binding.key.as_bytes(), &binding.arguments, |clue| clues.push((clue, position)));
            }
            clues.sort_unstable();
            clues.dedup();
            clues
        });
        let mut sharing = Vec::new();
        self.each_clue(kind, key, headers, |wanted| {
            let rest = &clues[clues.partition_point(|&(clue, _)| clue < wanted)..];
            sharing.push(&rest[..rest.partition_point(|&(clue, _)| clue == wanted)]);
        });
        sharing.sort_by_key(|bindings| bindings.len());

        let sharing = sharing.into_iter().flatten().map(|&(_, position)| position);
        let mut candidates: Vec<_> = sharing.chain(0..LISTED).take(COMPARED).collect();
        candidates.sort_unstable();
        candidates.dedup();
        candidates
    }

    /// Hashes the parts that a message and a nearly matching binding are likely to have in common.
    fn each_clue(&self, kind: &ExchangeKind, key: &[u8], headers: &[Header<'_>], mut found: impl FnMut(u64)) {
        if *kind == ExchangeKind::Headers {
            for (name, value) in headers {
                found(self.hasher.hash_one(name));
                found(self.hasher.hash_one((name, reason::spelling(value))));
            }
            return;
        }
        let key = key.trim_ascii().to_ascii_lowercase();
        let end = key.len().min(KEY_END);
        let punctuation: &[u8] = if *kind == ExchangeKind::Mqtt { b"/+#" } else { b".*#>" };
        let words = key.split(|byte| punctuation.contains(byte)).filter(|word| !word.is_empty());
        for part in words.chain([&key[..end], &key[key.len() - end..]]) {
            found(self.hasher.hash_one(part));
        }
    }
}
