//! What a message must carry to match each binding along a path.

use std::borrow::Cow;

use leveret::explain::{HeaderTests, MatchMode};
use leveret::{Binding, ExchangeKind, Header, Headers, Value};
use rand::rngs::SmallRng;

use super::pattern::Pattern;
use super::random;

const CC: &str = "CC";
const BCC: &str = "BCC";

/// A path that needs more keys than this is given up, so that long chains cost in proportion to their length.
const MOST_KEYS: usize = 32;

/// How odd a message may be. Each step is taken only for bindings that the one before could not reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Licence {
    /// One routing key serves the whole path.
    OneKey,
    /// Hops may match different keys, carried in `CC`.
    ExtraKeys,
    /// Keys may have words that are exactly `*`.
    LiteralStars,
}

impl Licence {
    pub fn up_to(most: Self) -> impl Iterator<Item = Self> {
        [Self::OneKey, Self::ExtraKeys, Self::LiteralStars].into_iter().filter(move |&licence| licence <= most)
    }
}

/// One way to match one binding.
#[derive(Clone, Debug)]
pub enum Demand<'a> {
    Nothing,
    Key(Pattern<'a>),
    Headers(Vec<&'a Header<'static>>),
}

impl<'a> Demand<'a> {
    /// Every way to match `binding` on an exchange of `kind`. There may be none.
    pub fn of(binding: &'a Binding, kind: &ExchangeKind) -> Vec<Self> {
        match kind {
            ExchangeKind::Direct => vec![Self::Key(Pattern::exact(&binding.key))],
            ExchangeKind::Topic => vec![Self::Key(Pattern::topic(&binding.key))],
            ExchangeKind::Fanout | ExchangeKind::ConsistentHash | ExchangeKind::ModulusHash => vec![Self::Nothing],
            ExchangeKind::Headers => match HeaderTests::of(&binding.arguments) {
                Ok(HeaderTests { mode: MatchMode::All, tests }) => vec![Self::Headers(tests)],
                Ok(HeaderTests { mode: MatchMode::Any, tests }) => {
                    tests.into_iter().map(|test| Self::Headers(vec![test])).collect()
                }
                Err(_) => vec![],
            },
            ExchangeKind::Plugin(_) | ExchangeKind::Mqtt | ExchangeKind::Nats => vec![],
        }
    }
}

/// The demands of a path, merged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Conditions<'a> {
    /// Each must match the routing key or a member of `CC`.
    keys: Vec<Pattern<'a>>,
    /// Sorted by name. Without a value, any will do.
    headers: Vec<(&'a str, Option<&'a Value<'static>>)>,
}

impl<'a> Conditions<'a> {
    /// These conditions and `demand` together, unless they conflict or take more than `licence`.
    pub fn and(&self, demand: &Demand<'a>, licence: Licence) -> Option<Self> {
        let merged = match demand {
            Demand::Nothing => self.clone(),
            Demand::Key(pattern) => self.and_key(pattern, licence)?,
            Demand::Headers(tests) => tests.iter().try_fold(self.clone(), |merged, (name, value)| {
                merged.and_header(name, Some(value).filter(|value| **value != Value::Void))
            })?,
        };
        (merged.licence() <= licence).then_some(merged)
    }

    fn and_key(&self, pattern: &Pattern<'a>, licence: Licence) -> Option<Self> {
        let shared = self.keys.iter().enumerate().find_map(|(index, key)| Some((index, key.intersect(pattern)?)));
        let room = if licence == Licence::OneKey { 1 } else { MOST_KEYS };
        if shared.is_none() && self.keys.len() >= room {
            return None;
        }
        let mut merged = self.clone();
        match shared {
            Some((index, shared)) => merged.keys[index] = shared,
            None => merged.keys.push(pattern.clone()),
        }
        Some(merged)
    }

    /// Also asks for the header `name`, with `value` or with any.
    pub fn and_header(mut self, name: &'a str, value: Option<&'a Value<'static>>) -> Option<Self> {
        // Matching never sees BCC, and a CC that is no array is refused.
        if name == BCC || (name == CC && !matches!(value, None | Some(Value::Array(_)))) {
            return None;
        }
        match self.headers.binary_search_by_key(&name, |&(name, _)| name) {
            Err(place) => self.headers.insert(place, (name, value)),
            Ok(place) => match (self.headers[place].1, value) {
                (Some(held), Some(wanted)) if held != wanted => return None,
                (held, wanted) => self.headers[place].1 = held.or(wanted),
            },
        }
        Some(self)
    }

    /// The least licence under which these conditions can be met.
    pub fn licence(&self) -> Licence {
        if self.keys.iter().any(Pattern::has_literal_star) {
            Licence::LiteralStars
        } else if self.keys.len() > 1 {
            Licence::ExtraKeys
        } else {
            Licence::OneKey
        }
    }

    /// Whether a demanded key has a `#`.
    pub fn is_elastic(&self) -> bool {
        self.keys.iter().any(Pattern::is_elastic)
    }

    /// Whether all messages that meet these conditions have keys of the same lengths.
    pub fn is_rigid(&self) -> bool {
        !self.keys.is_empty() && !self.is_elastic()
    }

    /// A routing key and headers that meet the conditions, with `stretch` words for each `#`.
    /// `free_key` puts all the demanded keys in `CC`, which leaves the routing key to chance.
    pub fn draw(&self, rng: &mut SmallRng, stretch: usize, free_key: bool) -> (String, Headers) {
        let mut keys = self.keys.iter();
        let routing_key = match (!free_key).then(|| keys.next()).flatten() {
            Some(pattern) => pattern.draw(rng, stretch),
            None => Pattern::topic("#").draw(rng, stretch),
        };
        let extra_keys: Box<[_]> = keys.map(|pattern| Value::from(pattern.draw(rng, stretch))).collect();
        if self.headers.is_empty() && extra_keys.is_empty() {
            return (routing_key, Headers::default());
        }

        let mut headers: Vec<Header> = Vec::with_capacity(self.headers.len() + 1);
        for &(name, value) in &self.headers {
            let value = match value {
                Some(value) => value.clone(),
                None if name == CC => Value::Array(Box::default()),
                None => Value::from(random::token(rng).to_string()),
            };
            headers.push((Cow::Owned(name.to_owned()), value));
        }
        if !extra_keys.is_empty() {
            // BCC routes as CC does, and leaves alone a CC that some binding tests.
            let carrier = if headers.iter().any(|(name, _)| name == CC) { BCC } else { CC };
            headers.push((Cow::Borrowed(carrier), Value::Array(extra_keys)));
        }
        (routing_key, headers.into_iter().collect())
    }
}
