//! A mistake, and the names of the rules that find them.

use std::sync::Arc;

use leveret::policy::Policy;
use leveret::{Binding, DeathReason, Destination};
use serde::{Deserialize, Serialize, Serializer};

use crate::analysis::ignore::Ignore;
use crate::input::files::Place;
use crate::routing::Publish;

macro_rules! rules {
    ($($constant:ident = $name:literal,)*) => {
        /// Scripts depend on these names. `docs/reference/analysis.md` describes each.
        pub(super) mod rule {
            $(pub const $constant: &str = $name;)*
        }
        pub(super) const RULES: &[&str] = &[$($name),*];
    };
}

rules! {
    BINDING_LEADS_NOWHERE = "binding-leads-nowhere",
    BROKEN_LADDER = "broken-delay-ladder",
    DEAD_END = "dead-end",
    DEAD_LETTER_CYCLE = "dead-letter-cycle",
    DEAD_LETTERS_EXPIRE = "dead-letters-expire",
    DELIVERY_LIMIT_DROPS = "delivery-limit-drops",
    EMPTY_PATTERN = "empty-pattern",
    EMPTY_WORD = "empty-word",
    FOREIGN_WILDCARD = "foreign-wildcard",
    HEADER_MISMATCH = "header-mismatch",
    IGNORED_ARGUMENTS = "ignored-arguments",
    IGNORED_CONDITION = "ignored-condition",
    IGNORED_KEY = "ignored-key",
    IMPORT_REFUSED = "import-refused",
    KEY_TOO_LONG = "key-too-long",
    LONE_STAR = "lone-star",
    MISNAMED_ARGUMENT = "misnamed-argument",
    MISSING_ALTERNATE = "missing-alternate-exchange",
    MISSING_DEAD_LETTER = "missing-dead-letter-exchange",
    MISSPELT_KEY = "misspelt-key",
    NO_CONDITIONS = "no-conditions",
    NO_DEAD_LETTER = "no-dead-letter-exchange",
    NO_LADDER_EXIT = "no-exit-from-delay-ladder",
    NOT_FOLLOWED = "not-followed",
    NOTHING_CHECKED = "nothing-checked",
    PARTIAL_WILDCARD = "partial-wildcard",
    PATTERN_TOO_SHORT = "pattern-too-short",
    POLICY_HIDDEN = "policy-hidden",
    POLICY_MATCHES_NOTHING = "policy-matches-nothing",
    POLICY_TIE = "policy-tie",
    QUEUE_EXPIRES_FIRST = "queue-expires-first",
    REDUNDANT_BINDING = "redundant-binding",
    REFUSED_MESSAGES = "refused-messages",
    RETRY_REACHES_SIBLINGS = "retry-reaches-siblings",
    SELF_BINDING = "self-binding",
    SETTING_WITHOUT_EFFECT = "setting-without-effect",
    STRAY_WHITESPACE = "stray-whitespace",
    TOO_MANY_HASHES = "too-many-hashes",
    UNBOUND_EXCHANGE = "unbound-exchange",
    UNBOUND_QUEUE = "unbound-queue",
    UNREACHABLE_EXCHANGE = "unreachable-exchange",
    UNROUTABLE_DEAD_LETTERS = "unroutable-dead-letters",
    UNROUTABLE_MESSAGES = "unroutable-messages",
    UNUSED_DEAD_LETTER = "unused-dead-letter-exchange",
    WILDCARD_ON_DIRECT = "wildcard-on-direct",
    WRONG_DEAD_LETTER_QUEUE = "wrong-dead-letter-queue",
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Messages are lost or sent astray, and hardly on purpose.
    Error,
    /// Worth acting on, although it may be intended or cost no messages.
    Warning,
    /// Worth knowing, and no mistake. It fails no check.
    Note,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }
}

/// One mistake. Names in its texts are quoted, with control characters spelt out.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub rule: &'static str,
    pub severity: Severity,
    pub message: String,
    pub remedy: String,
    /// The exchange at fault, or the source of the binding that is.
    pub exchange: Option<Arc<str>>,
    /// The queue at fault, or the destination of the binding that is.
    pub queue: Option<Arc<str>>,
    /// Where one cause affects several queues, all of them. `queue` is the first.
    pub queues: Vec<Arc<str>>,
    /// A message that shows the mistake.
    pub example: Option<Publish>,
    /// The queues that give up on the example before the mistake shows, in order.
    pub deaths: Vec<Death>,
    /// Any message that reaches `queue` will do as the example, and one is yet to be found.
    #[serde(skip)]
    pub(super) wants_example: bool,
    /// What to edit, where that is not the declaration of `queue` or `exchange`.
    #[serde(skip)]
    pub(super) subject: Option<Subject>,
}

/// What a finding points at in the source.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Subject {
    Binding(Binding),
    Policy {
        name: Arc<str>,
        operator: bool,
    },
    /// The entry with this index in this section.
    Entry(&'static str, usize),
    /// The first entry of a section that has a field of this name.
    Field {
        section: String,
        name: String,
    },
    Place(Place),
}

/// A queue gives up on a message.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Death {
    pub queue: Arc<str>,
    #[serde(serialize_with = "as_text")]
    pub reason: DeathReason,
}

fn as_text<S: Serializer>(reason: &DeathReason, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(reason)
}

impl Finding {
    pub(super) fn new(severity: Severity, rule: &'static str, message: String, remedy: impl Into<String>) -> Self {
        let (exchange, queue, queues, example, deaths, wants_example, subject) = Default::default();
        let remedy = remedy.into();
        Self { rule, severity, message, remedy, exchange, queue, queues, example, deaths, wants_example, subject }
    }

    pub(super) fn at_exchange(self, name: &Arc<str>) -> Self {
        Self { exchange: Some(name.clone()), ..self }
    }

    pub(super) fn at_queue(self, name: &Arc<str>) -> Self {
        self.at_queues(vec![name.clone()])
    }

    pub(super) fn at_queues(self, queues: Vec<Arc<str>>) -> Self {
        Self { queue: queues.first().cloned(), queues, ..self }
    }

    /// Says that any message to the first queue shows the mistake.
    pub(super) fn for_any_message(self) -> Self {
        Self { wants_example: self.queue.is_some(), ..self }
    }

    /// The same, once that queue gives up on it for this reason.
    pub(super) fn upon(self, reason: DeathReason) -> Self {
        let deaths = self.queue.iter().map(|queue| Death { queue: queue.clone(), reason }).collect();
        Self { deaths, ..self.for_any_message() }
    }

    pub(super) fn at_binding(self, binding: &Binding) -> Self {
        let finding = self.at_exchange(&binding.source).pointing_at(Subject::Binding(binding.clone()));
        match &binding.destination {
            Destination::Queue(queue) => finding.at_queue(queue),
            Destination::Exchange(_) => finding,
        }
    }

    /// Points at `policy`, if a policy is the cause.
    pub(super) fn at_policy(self, policy: Option<&Policy>) -> Self {
        match policy {
            Some(Policy { name, operator, .. }) => {
                self.pointing_at(Subject::Policy { name: name.as_str().into(), operator: *operator })
            }
            None => self,
        }
    }

    pub(super) fn pointing_at(self, subject: Subject) -> Self {
        Self { subject: Some(subject), ..self }
    }

    pub(super) fn is_about(&self, ignored: &Ignore) -> bool {
        self.exchange.iter().chain(&self.queue).any(|name| ignored.matches(name))
    }

    /// Findings are listed in this order.
    pub(super) fn rank(&self) -> (Severity, &'static str) {
        (self.severity, self.rule)
    }
}
