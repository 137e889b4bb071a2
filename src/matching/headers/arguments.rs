//! Reads the arguments of a headers binding as RabbitMQ does: `x-match` gives the mode, and the other arguments are the
//! tests. An argument whose name starts with `x-` is a test only in the `-with-x` modes.

use crate::{Header, Headers, TopologyError, Value};

/// How many of a headers binding's tests must pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatchMode {
    /// Every test. With no tests, every message matches.
    All,
    /// At least one test. With no tests, no message matches.
    Any,
}

/// The arguments of a headers binding, read as RabbitMQ reads them.
///
/// ```
/// use leveret::explain::{HeaderTests, MatchMode};
/// use leveret::Headers;
///
/// let arguments = Headers::from([("x-match", "any"), ("x-tier", "gold"), ("region", "eu")]);
/// let HeaderTests { mode, tests } = HeaderTests::of(&arguments)?;
/// assert_eq!((mode, tests), (MatchMode::Any, vec![&("region".into(), "eu".into())]));
/// # Ok::<(), leveret::TopologyError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeaderTests<'a> {
    /// How many of the tests must pass.
    pub mode: MatchMode,
    /// The arguments that are tested, sorted by name. If a name is repeated, the first argument counts.
    /// An argument with a void value asks only that the header be present.
    pub tests: Vec<&'a Header<'static>>,
}

impl<'a> HeaderTests<'a> {
    /// Fails if `x-match` is not one of the four modes.
    pub fn of(arguments: &'a Headers) -> Result<Self, TopologyError> {
        let (mode, with_x) = match arguments.get("x-match") {
            None => (MatchMode::All, false),
            Some(Value::Str(mode)) => match &**mode {
                "all" => (MatchMode::All, false),
                "any" => (MatchMode::Any, false),
                "all-with-x" => (MatchMode::All, true),
                "any-with-x" => (MatchMode::Any, true),
                other => return Err(TopologyError::BadMatchMode(format!("{other:?}"))),
            },
            Some(_) => return Err(TopologyError::BadMatchMode("a value that is no string".into())),
        };
        let is_tested = |name: &str| if with_x { name != "x-match" } else { !name.starts_with("x-") };
        let mut tests: Vec<_> = arguments.iter().filter(|(name, _)| is_tested(name)).collect();
        tests.sort_by_key(|(name, _)| name);
        tests.dedup_by_key(|(name, _)| name);
        Ok(Self { mode, tests })
    }
}
