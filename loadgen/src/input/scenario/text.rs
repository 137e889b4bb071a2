//! A scenario's text, and errors that point into it.

use std::fmt::Display;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;

use crate::support::suggest;
use crate::support::terminal::clip;

#[derive(Clone, Debug)]
pub struct Text {
    pub path: PathBuf,
    pub toml: String,
}

impl Text {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.toml).map_err(|error| match error.span().filter(|span| span.end > 0) {
            Some(span) => self.error_at(span, reworded(error.message())),
            None => anyhow!("{}: {}", self.path.display(), error.message()),
        })
    }

    /// An error that names the file and the line, and shows the line.
    pub fn error_at(&self, span: Range<usize>, cause: impl Display) -> anyhow::Error {
        let number = self.toml.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        let line = clip(self.toml.lines().nth(number).unwrap_or_default().trim(), 100);
        let aside = if line.contains('\u{a0}') { " (the line has a no-break space)" } else { "" };
        anyhow!("{}: line {}: {cause}{aside}\n{line}", self.path.display(), number + 1)
    }
}

/// Adds a suggestion to serde's "unknown field `a`, expected one of `b`, `c`", and its like for variants,
/// and puts Rust's type names in plain words.
fn reworded(message: &str) -> String {
    const INTEGER_TYPES: [&str; 3] = ["expected i64", "expected u64", "expected usize"];
    let mut names = message.split('`').skip(1).step_by(2);
    let meant = names.next().filter(|_| message.starts_with("unknown ")).map(|typed| suggest::hint(typed, names));
    match (meant, message.split_once(", expected")) {
        (Some(hint), Some((unknown, _))) if !hint.is_empty() => format!("{unknown}{hint}"),
        _ => INTEGER_TYPES.iter().fold(message.to_owned(), |text, name| text.replace(name, "expected a whole number")),
    }
}
