//! Why one binding does not match one message, and by how far.
//!
//! Whether it matches is never decided here. A likely slip is confirmed by repairing it and asking the real matcher.

use std::{fmt, slice};

use crate::matching::{HeaderTests, MatchMode, Part, Syntax};
use crate::{Binding, ExchangeKind, Header, SubjectError, Value};

/// One thing that kept a binding from matching. It displays as a phrase, with users' text quoted and escaped.
///
/// ```
/// use leveret::explain::{Explainer, Reason};
/// use leveret::Router;
///
/// let router = Router::new();
/// router.declare_queue("reports")?;
/// router.bind("amq.direct", "reports", "report.*")?;
/// let (snapshot, topology) = (router.snapshot(), router.topology());
///
/// let steps = Explainer::new(&snapshot, &topology)?.explain("amq.direct", "report.daily", &[])?.steps;
/// assert_eq!(steps[0].nearest[0].reasons, [Reason::WildcardOnDirect]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// A direct binding has another key.
    DifferentKey,
    /// It would match but for upper and lower case.
    Case,
    /// It would match but for white space around a word.
    Whitespace,
    /// It would match on a topic exchange, but this one is direct.
    WildcardOnDirect,
    /// It would match if the wildcard character inside this word of the pattern were a wildcard.
    WildcardInWord(String),
    /// A word of the pattern is not the key's.
    Word {
        /// Which word of the key, counting from 1.
        position: usize,
        /// The pattern's word.
        expected: String,
        /// The key's word.
        found: String,
    },
    /// The key lacks this word, which the pattern has between two `#`, or has it too early.
    WordAbsent(String),
    /// The key has too few or too many words.
    WordCount {
        /// How many the pattern takes.
        expected: usize,
        /// Whether it has a `#` or a `>`, and so takes more as well.
        or_more: bool,
        /// How many the key has.
        found: usize,
    },
    /// MQTT or NATS forbids the key, so it matches no binding.
    ForbiddenKey(SubjectError),
    /// The key starts with `$`, which in MQTT a pattern that starts with a wildcard does not match.
    ReservedKey,
    /// The message has no header of this name. `BCC` is never visible to a binding.
    HeaderAbsent(String),
    /// A header has another value or type.
    HeaderValue {
        /// The header.
        name: String,
        /// The binding's value.
        expected: Value<'static>,
        /// The message's value.
        found: Value<'static>,
    },
    /// `x-match` is `any` and there is nothing to test, so the binding never matches.
    NothingToTest,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DifferentKey => f.write_str("the key differs"),
            Self::Case => f.write_str("it differs only in upper and lower case"),
            Self::Whitespace => f.write_str("it differs only in white space"),
            Self::WildcardOnDirect => f.write_str("* and # are ordinary characters on a direct exchange"),
            Self::WildcardInWord(word) => write!(f, "{word:?} is literal: a wildcard must be a whole word"),
            Self::Word { position, expected, found } => write!(f, "word {position} is {found:?}, not {expected:?}"),
            Self::WordAbsent(word) => write!(f, "the key has no word {word:?} where the pattern needs one"),
            Self::WordCount { expected, or_more, found } => {
                let (least, plural) = (if *or_more { "at least " } else { "" }, if *expected == 1 { "" } else { "s" });
                write!(f, "the pattern takes {least}{expected} word{plural} and the key has {found}")
            }
            Self::ForbiddenKey(reason) => write!(f, "the key is not allowed: {reason}"),
            Self::ReservedKey => f.write_str("a wildcard in the first level does not match a key that starts with $"),
            Self::HeaderAbsent(name) => write!(f, "header {name:?} is absent"),
            Self::HeaderValue { name, expected, found } => {
                write!(f, "header {name:?} is {}, not {}", Typed(found), Typed(expected))
            }
            Self::NothingToTest => f.write_str("x-match is \"any\" with nothing to test"),
        }
    }
}

/// A value with its type, since `1` and `"1"` differ in nothing else.
struct Typed<'a>(&'a Value<'a>);

impl fmt::Display for Typed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Value::Void => f.write_str("null"),
            Value::Bool(value) => write!(f, "the boolean {value}"),
            Value::Int(value) => write!(f, "the integer {value}"),
            Value::Float(value) => write!(f, "the float {value:?}"),
            Value::Str(value) => write!(f, "the string {value:?}"),
            Value::Bytes(bytes) => write!(f, "the bytes \"{}\"", bytes.escape_ascii()),
            Value::Array(items) => write!(f, "the array {items:?}"),
            Value::Table(fields) => write!(f, "the table {fields:?}"),
        }
    }
}

/// How a value reads whatever its type and case, so that `1`, `1.0` and `"1"` come out the same.
///
/// ```
/// use leveret::Value;
/// use leveret::explain::spelling;
///
/// assert_eq!(spelling(&Value::from(true)), spelling(&Value::from("True")));
/// assert_ne!(spelling(&Value::from(1)), spelling(&Value::from("one")));
/// ```
pub fn spelling(value: &Value<'_>) -> String {
    match value {
        Value::Bool(value) => value.to_string(),
        Value::Int(value) => value.to_string(),
        Value::Float(value) => value.to_string(),
        Value::Str(value) => value.trim().to_lowercase(),
        other => format!("{other:?}"),
    }
}

/// The distance of a slip that, once repaired, leaves a match. A wholly wrong word or value counts 1.
const SLIP: f32 = 0.1;

/// What lies between a binding and a message.
#[derive(Default)]
pub(super) struct Gap {
    pub(super) reasons: Vec<Reason>,
    pub(super) distance: f32,
}

impl Gap {
    fn of(reason: Reason, distance: f32) -> Self {
        Self { reasons: vec![reason], distance }
    }

    fn add(&mut self, reason: Reason, distance: f32) {
        self.reasons.push(reason);
        self.distance += distance;
    }

    /// Averages over the `tested` conditions, so that a binding is not near merely for asking little.
    fn shared_among(self, tested: usize) -> Self {
        Self { distance: self.distance / tested.max(1) as f32, ..self }
    }
}

/// Why `binding` misses a message with these `keys` (the routing key, CC and BCC) and `headers`.
pub(super) fn diagnose(binding: &Binding, kind: &ExchangeKind, keys: &[&[u8]], headers: &[Header<'_>]) -> Option<Gap> {
    if *kind == ExchangeKind::Headers {
        return headers_gap(binding, headers);
    }
    let gap_to = |key: &[u8]| {
        let text = String::from_utf8_lossy(key);
        match (Syntax::of(kind), kind.check_key(key)) {
            (_, Err(reason)) => Some(Gap::of(Reason::ForbiddenKey(reason), unlikeness(&binding.key, &text))),
            (Some(syntax), Ok(())) => Some(topic_gap(binding, kind, syntax, &text)),
            (None, Ok(())) => (*kind == ExchangeKind::Direct).then(|| direct_gap(binding, &text)),
        }
    };
    let gaps = keys.iter().copied().filter_map(gap_to).filter(|gap| !gap.reasons.is_empty());
    gaps.min_by(|a, b| a.distance.total_cmp(&b.distance))
}

fn direct_gap(binding: &Binding, key: &str) -> Gap {
    let bound = &*binding.key;
    let slip = if bound.to_lowercase() == key.to_lowercase() {
        Reason::Case
    } else if bound.trim() == key.trim() {
        Reason::Whitespace
    } else if bound.contains(['*', '#']) && binding.matches(&ExchangeKind::Topic, key.as_bytes(), &[]) {
        Reason::WildcardOnDirect
    } else {
        return Gap::of(Reason::DifferentKey, unlikeness(bound, key));
    };
    Gap::of(slip, 0.0)
}

fn topic_gap(binding: &Binding, kind: &ExchangeKind, syntax: Syntax, key: &str) -> Gap {
    let (pattern, words) = (Vec::from_iter(syntax.parts(&binding.key)), Vec::from_iter(syntax.words(key)));
    if let Some(slip) = topic_slip(binding, kind, syntax, &words) {
        return Gap::of(slip, 0.0);
    }
    let mut gap = words_gap(&pattern, &words);
    if syntax.is_reserved(key.as_bytes()) && !matches!(pattern.first(), Some(Part::Literal(_))) {
        gap.add(Reason::ReservedKey, SLIP);
    }
    gap.shared_among(pattern.iter().filter(|part| matches!(part, Part::Literal(_))).count())
}

/// The words, and the number of words, in which a key differs from a pattern.
fn words_gap(pattern: &[Part], key: &[&str]) -> Gap {
    let mut gap = Gap::default();
    let mut compare = |part: Part, at: usize| {
        if let Part::Literal(expected) = part
            && expected != key[at]
        {
            let reason = Reason::Word { position: at + 1, expected: expected.into(), found: key[at].into() };
            // The first word usually names the subject, so it tells the most.
            gap.add(reason, unlikeness(expected, key[at]) * if at == 0 { 1.5 } else { 1.0 });
        }
    };

    // Words before the first `#` line up with the start of the key, and those after the last with its end.
    let mut runs = pattern.split(|&part| part == Part::Many);
    let (head, tail) = (runs.next().unwrap_or_default(), runs.next_back());
    let start = head.len().min(key.len());
    let end = key.len().saturating_sub(tail.map_or(0, <[_]>::len)).max(start);
    head.iter().zip(0..start).for_each(|(&part, at)| compare(part, at));
    tail.unwrap_or_default().iter().rev().zip((end..key.len()).rev()).for_each(|(&part, at)| compare(part, at));

    let expected = pattern.iter().filter(|&&part| part != Part::Many).count();
    let (found, or_more) = (key.len(), tail.is_some());
    if found < expected || (found > expected && !or_more) {
        gap.add(Reason::WordCount { expected, or_more, found }, 0.4 * expected.abs_diff(found) as f32);
    } else if let Some(word) = first_absent(runs, &key[start..end]) {
        gap.add(Reason::WordAbsent(word), 1.0);
    }
    gap
}

/// The first of the `runs` of words that cannot be found, in order, in `key`. Only AMQP has words between two `#`.
fn first_absent<'a>(mut runs: impl Iterator<Item = &'a [Part<'a>]>, mut key: &[&str]) -> Option<String> {
    let absent = runs.find(|run| {
        let takes = |(&part, &found): (&Part, &&str)| part == Part::One || part == Part::Literal(found);
        let fits = |window: &[&str]| run.iter().zip(window).all(takes);
        let place = if run.is_empty() { Some(0) } else { key.windows(run.len()).position(fits) };
        place.inspect(|place| key = &key[place + run.len()..]).is_none()
    });
    let text = |part: &Part<'a>| if let Part::Literal(word) = *part { word } else { "*" };
    absent.map(|run| Vec::from_iter(run.iter().map(text)).join("."))
}

/// The slip, if any, whose repair makes the pattern match.
fn topic_slip(binding: &Binding, kind: &ExchangeKind, syntax: Syntax, key: &[&str]) -> Option<Reason> {
    let (pattern, separator) = (Vec::from_iter(syntax.words(&binding.key)), char::from(syntax.separator()).to_string());
    let matches_after = |kind: &ExchangeKind, repair: &dyn Fn(&str) -> String| {
        let repaired = |words: &[&str]| words.iter().map(|word| repair(word)).collect::<Vec<_>>().join(&separator);
        let binding = Binding { key: repaired(&pattern).into(), ..binding.clone() };
        binding.matches(kind, repaired(key).as_bytes(), &[])
    };
    let any_word_has = |test: fn(char) -> bool| pattern.iter().chain(key).any(|word| word.contains(test));

    if any_word_has(char::is_uppercase) && matches_after(kind, &str::to_lowercase) {
        return Some(Reason::Case);
    }
    if any_word_has(char::is_whitespace) && matches_after(kind, &|word| word.trim().into()) {
        return Some(Reason::Whitespace);
    }
    // MQTT refuses a wildcard inside a word, so the rest concerns AMQP and NATS, whose words are both separated by dots.
    let wildcards @ [_, many] = syntax.wildcards();
    let is_wildcard_character = |character: char| wildcards.iter().any(|wildcard| wildcard.starts_with(character));
    let partial = *pattern.iter().find(|word| !wildcards.contains(word) && word.contains(is_wildcard_character))?;
    let (before, after) = partial.split_once(is_wildcard_character)?;
    let before = before.trim_end_matches('/');
    let after = after.trim_matches(|character| character == '/' || is_wildcard_character(character));
    let as_amqp_glob = |word: &str| match word {
        _ if word == partial => "#.\0.#".into(),
        _ if word == many => "#".into(),
        _ if !wildcards.contains(&word) && word.starts_with(before) && word.ends_with(after) => "\0".into(),
        _ => word.into(),
    };
    matches_after(&ExchangeKind::Topic, &as_amqp_glob).then(|| Reason::WildcardInWord(partial.into()))
}

fn headers_gap(binding: &Binding, headers: &[Header<'_>]) -> Option<Gap> {
    let HeaderTests { mode, tests } = HeaderTests::of(&binding.arguments).ok()?;
    if tests.is_empty() {
        return Some(Gap::of(Reason::NothingToTest, 2.0));
    }
    let (mut gap, mut nearest) = (Gap::default(), f32::MAX);
    for &(name, expected) in &tests {
        let header = headers.iter().find(|(sent, _)| sent == name && sent != "BCC");
        let (reason, distance) = match header {
            None => {
                let miscased = headers.iter().any(|(sent, _)| sent.eq_ignore_ascii_case(name));
                (Reason::HeaderAbsent(name.to_string()), if miscased { SLIP } else { 1.25 })
            }
            Some(header) if passes(binding, name, expected, header) => continue,
            Some((_, found)) => {
                let distance = unlikeness(&spelling(expected), &spelling(found));
                let (expected, found) = (expected.clone(), found.clone().into_owned());
                (Reason::HeaderValue { name: name.to_string(), expected, found }, distance)
            }
        };
        nearest = nearest.min(distance);
        gap.add(reason, distance);
    }
    let gap = if mode == MatchMode::Any { Gap { distance: nearest, ..gap } } else { gap.shared_among(tests.len()) };
    Some(gap).filter(|gap| !gap.reasons.is_empty())
}

/// Whether `header` passes one test of `binding`.
fn passes(binding: &Binding, name: &str, expected: &Value<'static>, header: &Header<'_>) -> bool {
    // Asking the matcher means building one, which a plain value compared with another does not need.
    if !matches!(expected, Value::Void | Value::Array(_) | Value::Table(_)) {
        return header.1 == *expected || expected.as_bytes().is_some_and(|bytes| header.1.as_bytes() == Some(bytes));
    }
    let arguments = [("x-match".to_owned(), Value::from("all-with-x")), (name.to_owned(), expected.clone())];
    let alone = Binding { arguments: arguments.into_iter().collect(), ..binding.clone() };
    alone.matches(&ExchangeKind::Headers, b"", slice::from_ref(header))
}

/// From [`SLIP`] for the same text to 1 for texts that share neither start nor end.
fn unlikeness(a: &str, b: &str) -> f32 {
    let start = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
    let end = a.bytes().skip(start).rev().zip(b.bytes().skip(start).rev()).take_while(|(a, b)| a == b).count();
    let longest = a.len().max(b.len());
    SLIP + (1.0 - SLIP) * (longest - start - end) as f32 / longest.max(1) as f32
}
