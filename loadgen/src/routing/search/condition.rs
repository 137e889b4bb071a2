//! What a binding asks of a message, in one form for every type of exchange.

use std::sync::LazyLock;

use leveret::explain::{HeaderTests, MatchMode, routing_keys};
use leveret::{Binding, Destination, ExchangeKind, Header, Headers, Value};

use super::pattern::Pattern;
use crate::routing::publish::Publish;

pub const CC: &str = "CC";
pub const BCC: &str = "BCC";
pub const DELAY: &str = "x-delay";

/// Equal conditions match the same messages, whatever exchange or topology they come from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Condition<'a> {
    Always,
    /// The routing key, or a member of `CC` or `BCC`, matches.
    Key(Pattern<'a>),
    /// All of these tests pass. They are sorted by name.
    Headers(Box<[Test<'a>]>),
    /// It asks for a delay, and so gets to a delayed exchange's alternate whatever else it matches.
    Delayed,
    /// A hash or a plugin picks a destination, by rules that cannot be worked backwards.
    Picked(Box<Pick<'a>>),
}

/// A header is present, with this value or with any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Test<'a> {
    pub name: &'a str,
    pub value: Option<&'a Value<'static>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pick<'a> {
    pub picker: Picker<'a>,
    pub destination: &'a Destination,
}

/// Equal pickers pick alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Picker<'a> {
    pub exchange: &'a str,
    /// It is not what it was in the topology that this one is compared with.
    pub is_edited: bool,
    /// A hash picks exactly one destination. A plugin may pick any number.
    pub picks_one: bool,
    /// The key that it sees in place of the message's own.
    pub key: Option<&'a str>,
}

impl<'a> Picker<'a> {
    /// For an exchange that is not edited, and that sees each message's own key.
    pub fn of(exchange: &'a str, kind: &ExchangeKind) -> Self {
        Self { exchange, is_edited: false, picks_one: !matches!(kind, ExchangeKind::Plugin(_)), key: None }
    }
}

impl<'a> Condition<'a> {
    /// Hands `take` each way to match `binding`. There may be none.
    pub fn each_of(binding: &'a Binding, kind: &ExchangeKind, picker: Picker<'a>, mut take: impl FnMut(Self)) {
        match kind {
            ExchangeKind::Fanout => take(Self::Always),
            ExchangeKind::Direct => take(Self::Key(Pattern::exact(&binding.key))),
            ExchangeKind::Topic if &*binding.key == "#" => take(Self::Always),
            ExchangeKind::Topic => take(Self::Key(Pattern::topic(&binding.key))),
            ExchangeKind::Headers => {
                let Ok(HeaderTests { mode, tests }) = HeaderTests::of(&binding.arguments) else { return };
                match mode {
                    MatchMode::All => Self::all(tests.into_iter().map(Test::of)).into_iter().for_each(take),
                    MatchMode::Any => tests.into_iter().filter_map(|test| Self::all([Test::of(test)])).for_each(take),
                }
            }
            _ => take(Self::Picked(Box::new(Pick { picker, destination: &binding.destination }))),
        }
    }

    /// `None` if no message can pass all of `tests`.
    pub fn all(tests: impl IntoIterator<Item = Test<'a>>) -> Option<Self> {
        let tests = tests.into_iter().map(|test| test.can_pass().then_some(test)).collect::<Option<Box<_>>>()?;
        Some(if tests.is_empty() { Self::Always } else { Self::Headers(tests) })
    }

    pub fn tests(&self) -> &[Test<'a>] {
        if let Self::Headers(tests) = self { tests } else { &[] }
    }

    pub fn matches(&self, message: &Publish, picks: &[Pick<'_>]) -> bool {
        match self {
            Self::Always => true,
            Self::Key(pattern) if message.headers.is_empty() => pattern.matches(&message.routing_key),
            Self::Key(pattern) => routing_keys(message.routing_key.as_bytes(), &message.headers)
                .any(|key| str::from_utf8(key).is_ok_and(|key| pattern.matches(key))),
            Self::Headers(tests) => {
                tests.iter().all(|test| message.headers.get(test.name).is_some_and(|value| test.accepts(value)))
            }
            Self::Delayed => leveret::explain::is_delayed(&message.headers),
            Self::Picked(pick) => picks.contains(pick),
        }
    }

    /// A binding on a predeclared exchange that matches as this does, or always if none can. It leads nowhere.
    pub fn as_binding(&self) -> Binding {
        match self {
            Self::Always | Self::Delayed | Self::Picked(_) => Binding::queue("amq.fanout", "", ""),
            Self::Key(pattern) if pattern.has_wildcards() => Binding::queue("amq.topic", "", pattern.text()),
            Self::Key(pattern) => Binding::queue("amq.direct", "", pattern.text()),
            Self::Headers(tests) => {
                let tests = tests.iter().map(|test| (test.name.to_owned(), test.value.cloned().unwrap_or(Value::Void)));
                let arguments: Headers = tests.chain([("x-match".to_owned(), "all-with-x".into())]).collect();
                Binding::queue("amq.headers", "", "").arguments(arguments)
            }
        }
    }
}

impl<'a> Test<'a> {
    /// Adds this test to `tests`, which are sorted and have one test for each name. `None` if no message can pass all.
    pub fn add_to(self, tests: &mut Vec<Self>) -> Option<()> {
        match tests.binary_search_by_key(&self.name, |test| test.name) {
            Err(place) => tests.insert(place, self),
            Ok(place) if tests[place].value.is_some_and(|held| !self.accepts(held)) => return None,
            Ok(place) => tests[place].value = tests[place].value.or(self.value),
        }
        self.can_pass().then_some(())
    }

    fn of((name, value): &'a Header<'static>) -> Self {
        Self { name, value: (*value != Value::Void).then(|| as_compared(value)) }
    }

    /// Matching never sees `BCC`, and a message whose `CC` is no array is refused.
    fn can_pass(self) -> bool {
        self.name != BCC && (self.name != CC || matches!(self.value, None | Some(Value::Array(_))))
    }

    pub fn accepts(self, value: &Value<'static>) -> bool {
        self.value.is_none_or(|wanted| wanted == as_compared(value))
    }
}

/// The header that carries a message's `keys` besides its routing key, if there are any. `BCC` routes as `CC` does, and
/// no binding can test it, so it takes over where a binding tests `CC`.
pub fn extra_keys(keys: impl Iterator<Item = String>, is_cc_tested: bool) -> Option<Header<'static>> {
    let keys: Box<[_]> = keys.map(Value::from).collect();
    (!keys.is_empty()).then(|| (if is_cc_tested { BCC } else { CC }.into(), Value::Array(keys)))
}

/// At the top level, RabbitMQ cannot tell an empty table from an empty array.
fn as_compared<'v>(value: &'v Value<'static>) -> &'v Value<'static> {
    static EMPTY: LazyLock<Value<'static>> = LazyLock::new(|| Value::Array(Box::default()));
    if matches!(value, Value::Table(fields) if fields.is_empty()) { &EMPTY } else { value }
}
