//! The plainest message that matches some conditions and none of some others.
//!
//! It has no header, value or key that the wanted conditions do not call for. So if even it matches an unwanted
//! condition, every message that matches the wanted ones does.

use leveret::{Header, Headers, Value};

use super::budget::{Budget, Undecided};
use super::condition::{CC, Condition, DELAY, Pick, Test, extra_keys};
use super::keys::{self, fresh_words};
use super::pattern::Pattern;
use crate::routing::publish::Publish;

/// How many keys a message may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Keys {
    /// Its routing key alone, as nearly all real messages have.
    #[default]
    One,
    /// Any number more in `CC` or `BCC`, so that each exchange on its way can match another.
    Many,
}

/// A message that answers a question.
#[derive(Clone, Debug)]
pub struct Example<'a> {
    /// Its key and headers. The exchange is for the asker to fill in.
    pub message: Publish,
    pub(super) picks: Vec<Pick<'a>>,
    pub(super) has_extra_keys: bool,
}

impl<'a> Example<'a> {
    /// Whether it holds only if a hash or a plugin on the way picks a certain destination, which this very message
    /// may not get.
    pub fn depends_on_picks(&self) -> bool {
        !self.picks.is_empty()
    }

    pub fn published_to(self, exchange: &str) -> Publish {
        Publish { exchange: exchange.to_owned(), ..self.message }
    }

    pub(super) fn plainest(
        wanted: &[&Condition<'a>],
        unwanted: &[&Condition<'a>],
        keys: Keys,
        budget: &Budget,
    ) -> Result<Option<Self>, Undecided> {
        let (Some(picks), Some(mut headers)) = (picks(wanted), headers(wanted, unwanted)) else { return Ok(None) };
        let Some(mut keys) = routing_keys(&patterns(wanted), &patterns(unwanted), keys, budget)? else {
            return Ok(None);
        };
        let routing_key = keys.remove(0);
        let has_extra_keys = !keys.is_empty();
        let is_cc_tested = wanted.iter().chain(unwanted).flat_map(|it| it.tests()).any(|test| test.name == CC);
        headers.extend(extra_keys(keys.into_iter(), is_cc_tested));
        headers.sort_by(|(left, _), (right, _)| left.cmp(right));
        let message = Publish::new("", routing_key).headers(Headers::from_iter(headers));
        let is_clear = !unwanted.iter().any(|condition| condition.matches(&message, &picks));
        Ok(is_clear.then_some(Self { message, picks, has_extra_keys }))
    }
}

/// `None` if a hash would have to pick two destinations.
fn picks<'a>(wanted: &[&Condition<'a>]) -> Option<Vec<Pick<'a>>> {
    let mut picks: Vec<Pick> = Vec::new();
    for condition in wanted {
        let Condition::Picked(pick) = condition else { continue };
        let is_rival = |other: &Pick| other.picker == pick.picker && other.destination != pick.destination;
        if pick.picker.picks_one && picks.iter().any(is_rival) {
            return None;
        }
        picks.push(**pick);
    }
    Some(picks)
}

/// `None` if a header would need two values.
fn headers(wanted: &[&Condition<'_>], unwanted: &[&Condition<'_>]) -> Option<Vec<Header<'static>>> {
    let is_delayed = wanted.contains(&&Condition::Delayed);
    let delay = is_delayed.then_some(Test { name: DELAY, value: None });
    let mut tests = Vec::new();
    wanted.iter().flat_map(|condition| condition.tests()).chain(&delay).try_for_each(|test| test.add_to(&mut tests))?;
    let filled = |Test { name, value }| {
        (name.to_owned().into(), value.map_or_else(|| fresh_value(name, is_delayed, unwanted), Value::clone))
    };
    let headers: Vec<_> = tests.into_iter().map(filled).collect();
    (!is_delayed || leveret::explain::is_delayed(&headers)).then_some(headers)
}

/// A value for the header `name` that no unwanted condition asks for.
fn fresh_value(name: &str, is_delayed: bool, unwanted: &[&Condition<'_>]) -> Value<'static> {
    let tests = || unwanted.iter().flat_map(|condition| condition.tests()).filter(|test| test.name == name);
    let value = |(count, word)| match name {
        // It must be an array, and members that are no strings add no keys.
        CC => Value::from(vec![Value::Int(0); count]),
        DELAY if is_delayed => Value::Int(1000 + count as i64),
        _ => Value::from(word),
    };
    let mut values = fresh_words().enumerate().map(value);
    values.find(|value| tests().all(|test| test.value != Some(value))).expect("there is no end of values")
}

fn patterns<'a>(conditions: &[&Condition<'a>]) -> Vec<Pattern<'a>> {
    conditions.iter().filter_map(|it| if let Condition::Key(pattern) = it { Some(*pattern) } else { None }).collect()
}

/// At least one key, such that each wanted pattern matches some key and no unwanted pattern matches any.
fn routing_keys(
    wanted: &[Pattern<'_>],
    unwanted: &[Pattern<'_>],
    keys: Keys,
    budget: &Budget,
) -> Result<Option<Vec<String>>, Undecided> {
    let wanted = if wanted.is_empty() { &[Pattern::EVERY_KEY] } else { wanted };
    if keys == Keys::One {
        return Ok(keys::find(wanted, unwanted, budget)?.map(|key| vec![key]));
    }
    let mut found: Vec<String> = Vec::new();
    for &pattern in wanted {
        budget.spend(found.len() / 4)?;
        if !found.iter().any(|key| pattern.matches(key)) {
            let Some(key) = keys::find(&[pattern], unwanted, budget)? else { return Ok(None) };
            found.push(key);
        }
    }
    Ok(Some(found))
}
