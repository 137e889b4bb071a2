//! Whether RabbitMQ would import a file.
//!
//! [`Definitions`](super::Definitions) reads what people type. RabbitMQ is stricter, stops at the first fault, and
//! leaves behind what it has made by then. [`judge`] lists all that a new broker would refuse, with the plugins that
//! the file needs enabled.
//!
//! ```
//! use leveret::definitions::import::{self, Version};
//!
//! let file = r#"{"policies": [{"name": "mirror", "pattern": "", "definition": {"ha-mode": "all"}}]}"#;
//! assert_eq!(import::judge(file, Some(Version::V3_13))?.refusals, []);
//!
//! let refusal = &import::judge(file, Some(Version::V4_2))?.refusals[0];
//! assert_eq!(refusal.to_string(), r#"policy "mirror" (policies[0]): RabbitMQ 4 has no mirrored queues ("ha-mode")"#);
//! # Ok::<(), leveret::definitions::Error>(())
//! ```

mod accounts;
mod entries;
mod rules;
mod settings;
mod survey;

use std::fmt;
use std::sync::Arc;

use super::document::{self, Syntax};
use super::{Error, Object, Warning, read_text};
pub use crate::settings::{UnknownVersion, Version};
use entries::Judge;
use survey::Survey;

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
struct Fault {
    why: String,
    remedy: String,
}

impl Fault {
    fn new(why: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { why: why.into(), remedy: remedy.into() }
    }

    fn of_file(self, place: String) -> Refusal {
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

/// Lists what RabbitMQ would refuse in a file's contents, in time linear in their size.
///
/// Without a `version`, it is the one that exported the file, or else the newest; a file that LavinMQ exported is
/// then not judged. This fails only for what cannot be read as definitions at all.
pub fn judge(file: impl AsRef<[u8]>, version: Option<Version>) -> Result<Verdict, Error> {
    judge_with_users(file, version, &[])
}

/// As [`judge`], for a broker that has these users already, so that the file need not list them.
pub fn judge_with_users(file: impl AsRef<[u8]>, version: Option<Version>, users: &[String]) -> Result<Verdict, Error> {
    let (file, mut refusals) = (file.as_ref(), Vec::new());
    let text = read_text(file)?;
    if str::from_utf8(file).is_err() {
        refusals.push(Fault::new("it is UTF-16", "Save it as UTF-8.").of_file("line 1".to_owned()));
    }
    let mut survey = Survey::default();
    if let Err(error) = document::parse(&text, Syntax::Strict, &mut survey) {
        survey = Survey::default();
        document::parse(&text, Syntax::Lenient, &mut survey)?;
        let (line, column) = error.position().unwrap_or((1, 1));
        let fault = Fault::new("JSON has no comments or trailing commas", "Remove this one, and any others.");
        refusals.push(fault.of_file(format!("line {line}, column {column}")));
    }
    if version.is_none() && survey.is_from_lavinmq {
        return Ok(Verdict { version: Version::NEWEST, refusals: Vec::new(), warnings: Vec::new() });
    }
    survey.users.extend(users.iter().cloned());
    let version = version.or(survey.version).unwrap_or(Version::NEWEST);
    let mut judge = Judge::new(&survey, version, refusals);
    document::parse(&text, Syntax::Lenient, &mut judge)?;
    Ok(Verdict { version, refusals: judge.finish(), warnings: survey.missing_at_boot() })
}
