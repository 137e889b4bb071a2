//! The answer to whether RabbitMQ would import a file: what it would refuse, why, and what to do about it.

use std::fmt;
use std::sync::Arc;

use crate::definitions::{Object, Warning};
use crate::settings::Version;

/// What a version of RabbitMQ would make of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// The version that it was judged for.
    pub version: Version,
    /// One for each thing that it would refuse, in file order. With none, the file imports.
    pub refusals: Vec<Refusal>,
    /// What imports into a running broker, but fails if a broker loads the file at boot.
    pub warnings: Vec<Warning>,
}

/// One thing that RabbitMQ would refuse. Names in its texts are quoted, with control characters spelt out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// What is refused, such as `queue "orders"`.
    pub what: String,
    /// Where that is in the file, such as `queues[3]` or `line 9, column 2`.
    pub place: String,
    /// Why.
    pub why: String,
    /// What to do about it, in whole sentences.
    pub remedy: String,
    /// The vhost that it concerns, if only one.
    pub vhost: Option<Arc<str>>,
    /// What it concerns. For a binding, that is the end that is missing, or else its destination.
    pub object: Option<Object>,
}

impl Refusal {
    /// The [`what`](Self::what) of a refusal that concerns the file as a whole.
    pub const WHOLE_FILE: &str = "the file";
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}): {}", self.what, self.place, self.why)
    }
}

/// One reason to refuse an entry.
pub(super) struct Fault {
    pub why: String,
    pub remedy: String,
}

impl Fault {
    pub fn new(why: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { why: why.into(), remedy: remedy.into() }
    }

    pub fn of_file(self, place: String) -> Refusal {
        Refusal {
            what: Refusal::WHOLE_FILE.to_owned(),
            place,
            why: self.why,
            remedy: self.remedy,
            vhost: None,
            object: None,
        }
    }
}
