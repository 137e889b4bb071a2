//! What loading left out, added or does not act on.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, ops::Deref};

use super::error::Quoted;
use crate::Destination;

/// Something in a file that was left out, or may not mean what its author thought. It displays as its text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Warning {
    /// The kind of warning.
    pub rule: WarningRule,
    /// The vhost that it concerns, if only one.
    pub vhost: Option<Arc<str>>,
    /// What it concerns. For a binding, that is its destination.
    pub object: Option<Object>,
    /// One sentence, with names quoted and their control characters spelt out.
    pub text: String,
}

/// Something named in a vhost.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Object {
    /// The exchange with this name.
    Exchange(Arc<str>),
    /// The queue with this name.
    Queue(Arc<str>),
    /// The policy or operator policy with this name.
    Policy(Arc<str>),
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exchange(name) => write!(f, "exchange {}", Quoted(name)),
            Self::Queue(name) => write!(f, "queue {}", Quoted(name)),
            Self::Policy(name) => write!(f, "policy {}", Quoted(name)),
        }
    }
}

impl From<&Destination> for Object {
    fn from(destination: &Destination) -> Self {
        match destination {
            Destination::Queue(name) => Self::Queue(name.clone()),
            Destination::Exchange(name) => Self::Exchange(name.clone()),
        }
    }
}

macro_rules! rules {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $remedy:literal;)*) => {
        /// The kinds of [`Warning`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum WarningRule {
            $($(#[$doc])* $variant,)*
        }

        impl WarningRule {
            /// Every rule.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name, such as `undeclared-queue`. Scripts may depend on it.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// What to do about it.
            pub fn remedy(self) -> &'static str {
                match self {
                    $(Self::$variant => $remedy,)*
                }
            }
        }
    };
}

rules! {
    /// A setting or flag has a value that it does not take, and is left out.
    BadValue = "bad-value", "Correct the value, or remove it.";
    /// A binding can match nothing, and is left out.
    BindingLeftOut = "binding-left-out", "Correct the binding, or remove it.";
    /// One name is declared twice, differently.
    DeclaredTwice = "declared-twice", "Keep one of the declarations.";
    /// A field gives a queue type in a place where RabbitMQ's importer does not look for one.
    IgnoredField = "ignored-field",
        "Give a queue's type as its argument \"x-queue-type\", and a vhost's as \"default_queue_type\" in its \"metadata\".";
    /// The file relies on the vhost `/` or the user `guest`, which a broker does not make if it loads the file at boot.
    /// Only [`import::judge`](super::import::judge) gives this warning.
    MissingAtBoot = "missing-at-boot", "List it in the file, unless the file is only ever imported into a running broker.";
    /// A field is spelt in a way that RabbitMQ does not read.
    MisspeltField = "misspelt-field", "Spell the field as RabbitMQ does.";
    /// Two policies with one priority give an object different settings.
    PolicyTie = "policy-tie", "Give the policy that should win a higher priority.";
    /// An exchange or queue has a name that only the broker may give, and is left out.
    ReservedName = "reserved-name", "Choose a name that does not start with \"amq.\".";
    /// A queue is bound but not declared, and is added.
    UndeclaredQueue = "undeclared-queue", "Correct the binding's destination, or declare the queue.";
    /// A vhost is used but not listed, and is added.
    UnlistedVhost = "unlisted-vhost", "List it under \"vhosts\".";
    /// An exchange has a type whose rules are unknown here.
    UnsupportedType = "unsupported-type", "Test what passes through this exchange on a broker.";
    /// A hash exchange may pick other queues here than on the broker.
    DifferentHash = "different-hash", "Do not rely on which of its queues a message reaches here.";
    /// The engine does not act on a setting.
    IgnoredSetting = "ignored-setting", "Test what depends on this setting on a broker.";
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl Deref for Warning {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

/// Lets a list of warnings be joined.
impl Borrow<str> for Warning {
    fn borrow(&self) -> &str {
        &self.text
    }
}

impl PartialEq<&str> for Warning {
    fn eq(&self, text: &&str) -> bool {
        self.text == *text
    }
}

/// The first few warnings of each rule and a count of the rest: one habit can repeat a million times.
#[derive(Default)]
pub(super) struct Warnings {
    kept: Vec<Warning>,
    counts: BTreeMap<WarningRule, usize>,
}

impl Warnings {
    const MAX_KEPT: usize = 50;

    pub fn add(&mut self, rule: WarningRule, vhost: Option<&Arc<str>>, object: Option<Object>, text: fmt::Arguments) {
        let count = self.counts.entry(rule).or_default();
        if *count < Self::MAX_KEPT {
            let warning = Warning { rule, vhost: vhost.cloned(), object, text: text.to_string() };
            if self.kept.contains(&warning) {
                return;
            }
            self.kept.push(warning);
        }
        *count += 1;
    }

    /// Adds a warning whose text starts with the object's name.
    pub fn about(&mut self, vhost: &Arc<str>, object: Object, rule: WarningRule, text: impl fmt::Display) {
        self.add(rule, Some(vhost), Some(object.clone()), format_args!("{object}{text}"));
    }

    /// Takes warnings that read as `object: text`.
    pub fn of(&mut self, vhost: &Arc<str>, object: &Object) -> impl FnMut(WarningRule, &str) {
        move |rule, text| self.about(vhost, object.clone(), rule, format_args!(": {text}"))
    }

    pub fn into_vec(mut self) -> Vec<Warning> {
        for (rule, count) in self.counts.into_iter().filter(|&(_, count)| count > Self::MAX_KEPT) {
            let text = format!("and {} more warnings of the rule {}", count - Self::MAX_KEPT, rule.name());
            self.kept.push(Warning { rule, vhost: None, object: None, text });
        }
        self.kept
    }
}

/// Takes the warnings about one entry.
pub(super) type Warn<'w> = &'w mut dyn FnMut(WarningRule, &str);
