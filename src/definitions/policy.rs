//! Policies, and which of them governs an exchange or a queue.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use fancy_regex::{BytesMode, Regex, RegexBuilder};

use super::entry::{Entry, integer};
use super::error::{Cause, Quoted, Warnings};
use super::exchange::ALTERNATE;
use super::json::{kind_of, to_headers};
use super::queue::{DEAD_LETTER_KEYS, LIMIT_KEYS, Limit};
use crate::{Headers, limits};

/// Backtracking steps allowed for one pattern on one name.
const MAX_BACKTRACKING: usize = 100_000;
/// The size allowed for each compiled part of a pattern.
const MAX_COMPILED_BYTES: usize = 1 << 20;
/// The time allowed for all of a file's patterns on all of its names. The cost is their product, and the
/// regex engine does not report its steps, so only a clock bounds it.
const MAX_MATCHING_TIME: Duration = Duration::from_secs(20);

/// Settings for every exchange or queue whose name matches a pattern.
///
/// Leveret acts on `alternate-exchange`, `max-length` and `overflow`, copies the dead-letter settings into
/// each queue's arguments, and carries the rest.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// The vhost in which it applies.
    pub vhost: String,
    /// Its name, unique in the vhost.
    pub name: String,
    /// A Perl-style regular expression, looked for anywhere in a name.
    pub pattern: String,
    /// The kind of object it applies to.
    pub apply_to: ApplyTo,
    /// Of the policies that match an object, only the one with the highest priority counts.
    pub priority: i64,
    /// The settings.
    pub definition: Headers,
    /// Whether it is an operator policy: one of those applies on top of the ordinary one, and the
    /// smaller limit wins.
    pub operator: bool,
}

/// The objects that a [`Policy`] can apply to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApplyTo {
    /// Exchanges and queues.
    All,
    /// Exchanges.
    Exchanges,
    /// Queues of every type, streams included.
    Queues,
    /// Classic queues.
    ClassicQueues,
    /// Quorum queues.
    QuorumQueues,
    /// Streams.
    Streams,
}

impl ApplyTo {
    const EVERY: [Self; 6] =
        [Self::All, Self::Exchanges, Self::Queues, Self::ClassicQueues, Self::QuorumQueues, Self::Streams];

    /// RabbitMQ's name for it, such as `quorum_queues`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Exchanges => "exchanges",
            Self::Queues => "queues",
            Self::ClassicQueues => "classic_queues",
            Self::QuorumQueues => "quorum_queues",
            Self::Streams => "streams",
        }
    }

    fn parse(text: &str) -> Result<Self, Cause> {
        Self::EVERY.into_iter().find(|known| known.as_str() == text).ok_or_else(|| {
            format!(r#""apply-to" is {}; expected one of {}"#, Quoted(text), Self::EVERY.map(Self::as_str).join(", "))
        })
    }

    fn covers(self, object: Self) -> bool {
        self == object || self == Self::All || (self == Self::Queues && object != Self::Exchanges)
    }
}

impl Policy {
    pub(super) fn read(vhost: &str, name: &str, operator: bool, entry: &mut Entry<'_>) -> Result<Self, Cause> {
        let definition = to_headers(entry.table("definition")?);
        if let Some(value) = definition.get(ALTERNATE) {
            let name =
                value.as_str().ok_or_else(|| format!("{ALTERNATE:?} must be a string, not {}", kind_of(value)))?;
            limits::check_name(name).map_err(|error| format!("{ALTERNATE:?}: {error}"))?;
        }
        Limit::of_policy(&definition)?;
        Ok(Self {
            vhost: vhost.to_owned(),
            name: name.to_owned(),
            pattern: entry.required_text("pattern")?.into_owned(),
            apply_to: entry.text("apply-to")?.map_or(Ok(ApplyTo::All), |text| ApplyTo::parse(&text))?,
            priority: entry.take("priority")?.map_or(Ok(0), |value| integer("priority", &value))?,
            definition,
            operator,
        })
    }

    fn refusal(&self, cause: impl std::fmt::Display) -> Cause {
        let (name, vhost, pattern) = (Quoted(&self.name), Quoted(&self.vhost), Quoted(&self.pattern));
        format!("policy {name} in vhost {vhost}: pattern {pattern}: {cause}")
    }
}

/// When matching must be done by.
#[derive(Clone, Copy)]
pub(super) struct Deadline(Instant);

impl Deadline {
    pub fn start() -> Self {
        Self(Instant::now() + MAX_MATCHING_TIME)
    }

    fn check(self, policy: &Policy) -> Result<(), Cause> {
        if Instant::now() < self.0 {
            return Ok(());
        }
        Err(policy.refusal(format_args!("the policies take longer than the limit of {MAX_MATCHING_TIME:?} to match")))
    }
}

struct Rule<'p> {
    policy: &'p Policy,
    regex: Regex,
}

impl<'p> Rule<'p> {
    fn compile(policy: &'p Policy) -> Result<Self, Cause> {
        let regex = RegexBuilder::new(&policy.pattern)
            // RabbitMQ matches bytes, not characters.
            .bytes_mode(BytesMode::Ascii)
            .backtrack_limit(MAX_BACKTRACKING)
            .delegate_size_limit(MAX_COMPILED_BYTES)
            .max_prog_size(MAX_COMPILED_BYTES / 16)
            .build()
            .map_err(|error| policy.refusal(format_args!("not a usable regular expression ({error})")))?;
        Ok(Self { policy, regex })
    }
}

/// Something that policies can set.
struct Setting {
    keys: &'static [&'static str],
    operator: bool,
    /// The lowest priority of a policy that sets it. Nothing below that needs matching.
    floor: Option<i64>,
}

/// One vhost's policies, compiled, highest priority first.
pub(super) struct Rules<'p> {
    rules: Vec<Rule<'p>>,
    alternate: Setting,
    limit: Setting,
    operator_limit: Setting,
    dead_letter: Setting,
    deadline: Deadline,
}

impl<'p> Rules<'p> {
    pub fn compile(policies: &[&'p Policy], deadline: Deadline) -> Result<Self, Cause> {
        let mut rules = Vec::new();
        for policy in policies {
            deadline.check(policy)?;
            rules.push(Rule::compile(policy)?);
        }
        rules.sort_by_key(|rule| Reverse(rule.policy.priority));
        let setting = |keys: &'static [&'static str], operator| {
            let sets_it = |policy: &Policy| keys.iter().any(|key| policy.definition.get(key).is_some());
            let setters = policies.iter().filter(|policy| policy.operator == operator && sets_it(policy));
            Setting { keys, operator, floor: setters.map(|policy| policy.priority).min() }
        };
        Ok(Self {
            rules,
            alternate: setting(&[ALTERNATE], false),
            limit: setting(&LIMIT_KEYS, false),
            operator_limit: setting(&LIMIT_KEYS, true),
            dead_letter: setting(&DEAD_LETTER_KEYS, false),
            deadline,
        })
    }

    /// The alternate exchange that an exchange's policy gives it.
    pub fn alternate(&self, exchange: &str, warnings: &mut Warnings) -> Result<Option<&'p str>, Cause> {
        let definition = self.winner(&self.alternate, ApplyTo::Exchanges, exchange, warnings)?;
        Ok(definition.and_then(|definition| definition.get(ALTERNATE)?.as_str()))
    }

    /// The limit that a queue's policy and operator policy give it.
    pub fn limit(&self, queue: &str, object: ApplyTo, warnings: &mut Warnings) -> Result<Limit, Cause> {
        let mut limit =
            |setting| self.winner(setting, object, queue, warnings)?.map_or(Ok(Limit::default()), Limit::of_policy);
        Ok(limit(&self.operator_limit)?.over(limit(&self.limit)?))
    }

    /// The definition that says where a queue's dead letters go.
    pub fn dead_letter(
        &self,
        queue: &str,
        object: ApplyTo,
        warnings: &mut Warnings,
    ) -> Result<Option<&'p Headers>, Cause> {
        self.winner(&self.dead_letter, object, queue, warnings)
    }

    fn winner(
        &self,
        setting: &Setting,
        object: ApplyTo,
        name: &str,
        warnings: &mut Warnings,
    ) -> Result<Option<&'p Headers>, Cause> {
        let Some(floor) = setting.floor else { return Ok(None) };
        let mut winner: Option<&Policy> = None;
        for (tried, &Rule { policy, ref regex }) in self.rules.iter().enumerate() {
            if policy.priority < winner.map_or(floor, |winner| winner.priority) {
                break;
            }
            // Reading the clock costs as much as a match.
            if tried % 32 == 0 {
                self.deadline.check(policy)?;
            }
            let too_costly = |error| policy.refusal(format_args!("too costly on {} ({error})", Quoted(name)));
            let eligible = policy.operator == setting.operator && policy.apply_to.covers(object);
            if !(eligible && regex.is_match(name.as_bytes()).map_err(too_costly)?) {
                continue;
            }
            let first = *winner.get_or_insert(policy);
            if setting.keys.iter().any(|key| first.definition.get(key) != policy.definition.get(key)) {
                let [first, second, name] = [&first.name, &policy.name, name].map(Quoted);
                warnings.add(format_args!(
                    "policies {first} and {second} match {name} with the same priority; \
                     RabbitMQ may pick either, and {first} is used here"
                ));
                break;
            }
        }
        Ok(winner.map(|policy| &policy.definition))
    }
}

/// Each vhost's policies.
pub(super) fn by_vhost(policies: &[Policy]) -> ahash::AHashMap<&str, Vec<&Policy>> {
    let mut grouped = ahash::AHashMap::<_, Vec<_>>::new();
    for policy in policies {
        grouped.entry(&*policy.vhost).or_default().push(policy);
    }
    grouped
}
