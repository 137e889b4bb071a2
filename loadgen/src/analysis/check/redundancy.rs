//! Bindings that deliver nothing beyond what another between the same two ends does.

use ahash::AHashMap;
use leveret::explain::{HeaderTests, MatchMode};
use leveret::{Binding, ExchangeId, ExchangeKind, Header, Headers, Value};

use super::Severity::Warning;
use super::bindings::is_wildcard;
use super::finding::{Finding, rule};
use super::scope::Scope;
use crate::routing::vhost::{Vhost, Watched};
use crate::routing::{Publish, describe};

/// Up to this many bindings between two ends are compared pair by pair.
const FEW: usize = 24;

pub(super) fn inspect(scope: Scope<'_>, findings: &mut Vec<Finding>) {
    let vhost = scope.vhost;
    for siblings in siblings(&vhost.topology.bindings).chunk_by(|a, b| a.0 == b.0).filter(|pair| pair.len() > 1) {
        if scope.ignore.touches(siblings[0].1) {
            continue;
        }
        let siblings: Vec<&Binding> = siblings.iter().map(|&(_, binding)| binding).collect();
        let kind = vhost.kind_of(siblings[0]);
        let mut rivals = Rivals::among(&siblings, kind, vhost);
        for (position, &binding) in siblings.iter().enumerate() {
            // Of two that match the same messages the first stays. An entry repeated in the file is one binding.
            let is_enough = |&other: &usize| {
                let rival = siblings[other];
                rival != binding && covers(rival, binding, kind) && (other < position || !covers(binding, rival, kind))
            };
            if let Some(other) = rivals.of(binding, kind).into_iter().find(is_enough) {
                findings.push(redundant(binding, siblings[other], kind));
            }
        }
    }
}

/// The bindings, each with a number for its two ends, sorted by that number.
fn siblings(bindings: &[Binding]) -> Vec<(usize, &Binding)> {
    let mut numbers = AHashMap::with_capacity(bindings.len());
    let mut numbered: Vec<_> = (bindings.iter().enumerate())
        .map(|(first, binding)| (*numbers.entry((&binding.source, &binding.destination)).or_insert(first), binding))
        .collect();
    numbered.sort_by_key(|&(ends, _)| ends);
    numbered
}

fn redundant(binding: &Binding, rival: &Binding, kind: &ExchangeKind) -> Finding {
    let (subject, other) = (describe::binding(binding, kind), describe::condition(rival, kind));
    let why = match kind {
        ExchangeKind::ConsistentHash => format!("only the first weight, {other}, counts"),
        _ if other == describe::condition(binding, kind) => "another differs only in what is ignored".into(),
        _ => format!("{other} already matches all that it does"),
    };
    Finding::new(Warning, rule::REDUNDANT_BINDING, format!("{subject} is redundant: {why}"), "remove it")
        .at_binding(binding)
}

/// How many siblings have each argument.
type Frequency<'a> = AHashMap<&'a Header<'static>, usize>;

/// Finds the siblings that could cover a binding without trying them all.
enum Rivals<'a> {
    First(usize),
    /// Where each key first occurs.
    ByKey(AHashMap<&'a str, usize>),
    /// Whatever covers a binding matches its witness.
    Matching {
        watched: Box<Watched>,
        exchange: ExchangeId,
        frequency: Frequency<'a>,
    },
}

impl<'a> Rivals<'a> {
    fn among(siblings: &[&'a Binding], kind: &ExchangeKind, vhost: Vhost<'_>) -> Self {
        if siblings.len() <= FEW {
            return Self::First(siblings.len());
        }
        let literal = || !siblings.iter().any(|binding| binding.key.split('.').any(is_wildcard));
        if *kind == ExchangeKind::Direct || (*kind == ExchangeKind::Topic && literal()) {
            return Self::ByKey(siblings.iter().enumerate().rev().map(|(at, binding)| (&*binding.key, at)).collect());
        }
        if matches!(kind, ExchangeKind::Topic | ExchangeKind::Headers)
            && let Some(exchange) = vhost.snapshot.exchange_id(&siblings[0].source)
            && let Ok(watched) = Watched::new(vhost.snapshot, siblings.iter().copied().cloned())
        {
            let mut frequency = Frequency::new();
            for argument in siblings.iter().flat_map(|binding| binding.arguments.iter()) {
                *frequency.entry(argument).or_default() += 1;
            }
            return Self::Matching { watched: Box::new(watched), exchange, frequency };
        }
        Self::First(1)
    }

    fn of(&mut self, binding: &Binding, kind: &ExchangeKind) -> Vec<usize> {
        match self {
            Self::First(count) => (0..*count).collect(),
            Self::ByKey(first) => vec![first[&*binding.key]],
            Self::Matching { watched, exchange, frequency } => {
                watched.matching(*exchange, &witness(binding, kind, frequency))
            }
        }
    }
}

/// A message that `binding` matches and that as few others as possible do.
fn witness(binding: &Binding, kind: &ExchangeKind, frequency: &Frequency<'_>) -> Publish {
    let headers = match HeaderTests::of(&binding.arguments) {
        Ok(HeaderTests { mode, tests }) if *kind == ExchangeKind::Headers => {
            let tests = tests.into_iter().filter(|(name, _)| name != "CC" && name != "BCC");
            match mode {
                MatchMode::All => tests.cloned().collect(),
                MatchMode::Any => tests.min_by_key(|test| frequency.get(test)).into_iter().cloned().collect(),
            }
        }
        _ => Headers::default(),
    };
    // Only a wildcard matches a literal `#` in a key.
    let words: Vec<_> = binding.key.split('.').map(|word| if word == "*" { "#" } else { word }).collect();
    Publish::new("", words.join(".")).headers(headers)
}

/// Whether `wide` is sure to match every message that `narrow` does.
fn covers(wide: &Binding, narrow: &Binding, kind: &ExchangeKind) -> bool {
    match kind {
        ExchangeKind::Direct => wide.key == narrow.key,
        ExchangeKind::Topic => pattern_covers(&wide.key, &narrow.key),
        ExchangeKind::Headers => conditions_cover(&wide.arguments, &narrow.arguments),
        ExchangeKind::Fanout | ExchangeKind::ConsistentHash => true,
        ExchangeKind::ModulusHash | ExchangeKind::Plugin(_) | ExchangeKind::Mqtt | ExchangeKind::Nats => false,
    }
}

/// Matches `wide` against the words of `narrow`, where only `#` can take a `#`. That is never wrong about a cover,
/// and overlooks only oddities such as `*.#` for `#.a`.
fn pattern_covers(wide: &str, narrow: &str) -> bool {
    let words = |pattern| str::split(pattern, '.').skip(usize::from(str::is_empty(pattern)));
    let (mut wide, mut narrow) = (words(wide), words(narrow));
    // Where to resume if the last `#` has to take one more word.
    let mut retry = None;
    loop {
        match (wide.next(), narrow.clone().next()) {
            (Some("#"), _) => retry = Some((wide.clone(), narrow.clone())),
            (Some(word), Some(taken)) if word == taken || (word == "*" && taken != "#") => _ = narrow.next(),
            (None, None) => return true,
            _ => {
                let Some((after_hash, rest)) = &mut retry else { return false };
                if rest.next().is_none() {
                    return false;
                }
                (wide, narrow) = (after_hash.clone(), rest.clone());
            }
        }
    }
}

fn conditions_cover(wide: &Headers, narrow: &Headers) -> bool {
    // One whose only conditions are ignored is a mistake of its own, and no reason to remove the others.
    let has_conditions = wide.iter().any(|(name, _)| name != "x-match");
    let (Ok(wide), Ok(narrow)) = (HeaderTests::of(wide), HeaderTests::of(narrow)) else { return false };
    if wide.tests.is_empty() {
        return wide.mode == MatchMode::All && !has_conditions;
    }
    let implies =
        |known: &Header<'_>, test: &Header<'_>| known.0 == test.0 && (known.1 == test.1 || test.1 == Value::Void);
    let follows_from = |known: &[&Header<'static>]| {
        let mut passed = wide.tests.iter().map(|test| known.iter().any(|known| implies(known, test)));
        if wide.mode == MatchMode::All { passed.all(|passed| passed) } else { passed.any(|passed| passed) }
    };
    match narrow.mode {
        MatchMode::All => follows_from(&narrow.tests),
        MatchMode::Any => !narrow.tests.is_empty() && narrow.tests.chunks(1).all(follows_from),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routing::search::tests::sequences;

    #[test]
    fn a_covering_pattern_matches_every_key_of_the_covered_one_and_its_witness() {
        let keys = sequences(&["a", "b", "c"], 5);
        let matches = |binding: &Binding, key: &str| binding.matches(&ExchangeKind::Topic, key.as_bytes(), &[]);
        let patterns: Vec<_> = (sequences(&["a", "b", "*", "#"], 3).into_iter())
            .map(|pattern| Binding::queue("x", "q", pattern.as_str()))
            .map(|binding| (keys.iter().map(|key| matches(&binding, key)).collect::<Vec<_>>(), binding))
            .collect();
        for (wide_keys, wide) in &patterns {
            for (narrow_keys, narrow) in &patterns {
                let truly = wide_keys.iter().zip(narrow_keys).all(|(&wide, &narrow)| wide || !narrow);
                if pattern_covers(&wide.key, &narrow.key) {
                    assert!(truly, "{wide:?} {narrow:?}");
                    assert!(
                        matches(wide, &witness(narrow, &ExchangeKind::Topic, &Frequency::new()).routing_key),
                        "{wide:?} {narrow:?}"
                    );
                } else {
                    let oddity = wide.key.contains('*') && wide.key.contains('#') && narrow.key.contains('#');
                    assert!(!truly || oddity, "{wide:?} {narrow:?}");
                }
            }
        }
    }
}
