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
mod verdict;

use super::document::{self, Syntax};
use super::{Error, read_text};
pub use crate::settings::{UnknownVersion, Version};
use entries::Judge;
use survey::Survey;
use verdict::Fault;
pub use verdict::{Refusal, Verdict};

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
