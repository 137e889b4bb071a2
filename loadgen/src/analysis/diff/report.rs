//! What `diff` finds, as `--json` prints it.

use std::fmt;
use std::sync::Arc;

use leveret::Value;
use serde::{Serialize, Serializer};

use crate::routing::{Publish, search};
use crate::support::terminal::quote;

/// The differences that are looked for, and that make the command fail.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Sought {
    /// Any difference
    #[default]
    Any,
    /// A queue misses messages or dead letters that it got, or a queue or an exchange has to be declared again
    Loss,
}

#[derive(Default, Serialize)]
pub(super) struct Report {
    /// With `--fail-on loss`, whether there is a loss or one cannot be ruled out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) loss: Option<bool>,
    /// Every possible message is accounted for: if none is listed, none is routed differently.
    pub(super) proven: bool,
    pub(super) messages_tried: usize,
    pub(super) changes: Vec<Change>,
    pub(super) dead_letters: Vec<DeadLetterChange>,
    pub(super) settings: Vec<SettingChange>,
    pub(super) unreplicated: Vec<Unreplicated>,
    pub(super) undecided: Vec<Undecided>,
    /// What the files hold that the comparison says nothing about.
    pub(super) not_examined: Vec<String>,
    pub(super) rabbitmq: Rules,
    /// Whether only the user's messages were tried.
    #[serde(skip)]
    pub(super) is_sample: bool,
    /// How many names of exchanges and queues `--ignore` matches.
    pub(super) ignored: usize,
    /// What to make of an empty list that proves nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) note: Option<&'static str>,
}

impl Report {
    pub(super) fn has_differences(&self) -> bool {
        !(self.changes.is_empty()
            && self.dead_letters.is_empty()
            && self.settings.is_empty()
            && self.unreplicated.is_empty())
    }

    /// Whether what has been found so far is a loss, or leaves one open.
    pub(super) fn may_lose(&self) -> bool {
        self.changes.iter().any(|change| !change.lost.is_empty())
            || self.dead_letters.iter().any(|change| loses_a_queue(&change.old, &change.new))
            || self.settings.iter().any(|change| change.edit.redeclare)
            || !self.undecided.is_empty()
            || self.changes_a_link()
    }

    /// Whether a shovel or federation changes. Messages then move otherwise, in ways that the proof does not follow.
    pub(super) fn changes_a_link(&self) -> bool {
        self.settings.iter().any(|SettingChange { kind, edit, .. }| {
            *kind == "shovel" || kind.starts_with("federation-") || edit.setting.starts_with("federation-")
        })
    }
}

/// Whether `old` has a name that `new` lacks. Both are sorted.
pub(super) fn loses_a_queue(old: &[Arc<str>], new: &[Arc<str>]) -> bool {
    old.iter().any(|queue| new.binary_search(queue).is_err())
}

/// The version of RabbitMQ whose rules each file was read by.
#[derive(Default, Serialize)]
pub(super) struct Rules {
    pub(super) old: &'static str,
    pub(super) new: &'static str,
}

/// A queue that was kept on several nodes, and is now kept on one.
#[derive(Serialize)]
pub(super) struct Unreplicated {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) vhost: Option<String>,
    pub(super) queue: Arc<str>,
}

/// A message whose fate differs.
#[derive(Serialize)]
pub(super) struct Change {
    pub(super) message: Publish,
    pub(super) gained: Vec<Arc<str>>,
    pub(super) lost: Vec<Arc<str>>,
    /// Whether it reaches no queue any more.
    #[serde(skip)]
    pub(super) stranded: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) old_error: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) new_error: Option<&'static str>,
    pub(super) causes: Vec<String>,
}

/// A message that gets to `queue` in both topologies, and to different queues once it dies there.
#[derive(Serialize)]
pub(super) struct DeadLetterChange {
    pub(super) queue: Arc<str>,
    pub(super) message: Publish,
    pub(super) reason: &'static str,
    pub(super) old: Vec<Arc<str>>,
    pub(super) new: Vec<Arc<str>>,
}

/// One setting of an exchange, a queue or a vhost that both topologies have, of a policy that is in force on nothing,
/// or of a parameter such as a shovel.
#[derive(Serialize)]
pub(super) struct SettingChange {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) vhost: Option<String>,
    /// `exchange`, `queue`, `policy`, `vhost`, or the component of a parameter.
    pub(super) kind: &'static str,
    pub(super) name: Arc<str>,
    #[serde(flatten)]
    pub(super) edit: SettingEdit,
}

impl SettingChange {
    pub(super) fn new(kind: &'static str, name: Arc<str>, edit: SettingEdit) -> Self {
        Self { vhost: None, kind, name, edit }
    }
}

#[derive(PartialEq, Eq, Hash, Serialize)]
pub(super) struct SettingEdit {
    pub(super) setting: String,
    pub(super) old: Option<Value<'static>>,
    pub(super) new: Option<Value<'static>>,
    pub(super) old_origin: Option<String>,
    pub(super) new_origin: Option<String>,
    /// It is part of the declaration, which a broker never changes.
    pub(super) redeclare: bool,
}

/// An exchange where some message may be routed differently, or none.
#[derive(PartialEq, Eq, Hash, Serialize)]
pub(super) struct Undecided {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) vhost: Option<String>,
    pub(super) exchange: Arc<str>,
    pub(super) reason: Doubt,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Doubt {
    Bound,
    Hash,
    Property,
    /// The name of the plugin's exchange.
    Plugin(String),
    TooLarge,
    DeadLetters,
}

impl From<search::Undecided> for Doubt {
    fn from(_: search::Undecided) -> Self {
        Self::Bound
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bound => f.write_str("the search reached its bound"),
            Self::Hash => f.write_str("it depends on what a hash picks, and no key that was tried shows a difference"),
            Self::Property => f.write_str("it is edited, and hashes a message property, which no example can set"),
            Self::Plugin(name) => write!(f, "it depends on the plugin behind {}, whose rules are unknown", quote(name)),
            Self::TooLarge => f.write_str("the message that would show a difference is past the limits on size"),
            Self::DeadLetters => f.write_str("it routes differently, but no dead letter was found that shows it"),
        }
    }
}

impl Serialize for Doubt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
