//! A mistake, and the names of the rules that find them.

use std::sync::Arc;

use leveret::{Binding, Destination};
use serde::Serialize;

macro_rules! rules {
    ($($constant:ident = $name:literal,)*) => {
        /// Scripts depend on these names. `docs/analysis.md` describes each.
        pub(super) mod rule {
            $(pub const $constant: &str = $name;)*
        }
        pub(super) const RULES: &[&str] = &[$($name),*];
    };
}

rules! {
    DEAD_END = "dead-end",
    EMPTY_PATTERN = "empty-pattern",
    EMPTY_WORD = "empty-word",
    FOREIGN_WILDCARD = "foreign-wildcard",
    HEADER_MISMATCH = "header-mismatch",
    IGNORED_ARGUMENTS = "ignored-arguments",
    IGNORED_CONDITION = "ignored-condition",
    IGNORED_KEY = "ignored-key",
    LONE_STAR = "lone-star",
    MISNAMED_ARGUMENT = "misnamed-argument",
    MISSING_ALTERNATE = "missing-alternate-exchange",
    MISSING_DEAD_LETTER = "missing-dead-letter-exchange",
    NO_CONDITIONS = "no-conditions",
    PARTIAL_WILDCARD = "partial-wildcard",
    PATTERN_TOO_SHORT = "pattern-too-short",
    REDUNDANT_BINDING = "redundant-binding",
    REFUSED_MESSAGES = "refused-messages",
    SELF_BINDING = "self-binding",
    STRAY_WHITESPACE = "stray-whitespace",
    TOO_MANY_HASHES = "too-many-hashes",
    UNBOUND_EXCHANGE = "unbound-exchange",
    UNBOUND_QUEUE = "unbound-queue",
    UNREACHABLE_EXCHANGE = "unreachable-exchange",
    UNROUTABLE_DEAD_LETTERS = "unroutable-dead-letters",
    UNROUTABLE_MESSAGES = "unroutable-messages",
    WILDCARD_ON_DIRECT = "wildcard-on-direct",
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Messages are lost or sent astray, and hardly on purpose.
    Error,
    /// It may be intended, or it costs no messages.
    Warning,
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
}

impl Finding {
    pub(super) fn new(severity: Severity, rule: &'static str, message: String, remedy: impl Into<String>) -> Self {
        Self { rule, severity, message, remedy: remedy.into(), exchange: None, queue: None }
    }

    pub(super) fn at_exchange(self, name: &Arc<str>) -> Self {
        Self { exchange: Some(name.clone()), ..self }
    }

    pub(super) fn at_queue(self, name: &Arc<str>) -> Self {
        Self { queue: Some(name.clone()), ..self }
    }

    pub(super) fn at_binding(self, binding: &Binding) -> Self {
        match &binding.destination {
            Destination::Queue(queue) => self.at_exchange(&binding.source).at_queue(queue),
            Destination::Exchange(_) => self.at_exchange(&binding.source),
        }
    }

    /// Findings are listed in this order.
    pub(super) fn rank(&self) -> (Severity, &'static str) {
        (self.severity, self.rule)
    }
}
