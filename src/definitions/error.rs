//! Why a file cannot be loaded.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// Why definitions were refused. It displays as `file: line, column: entry: cause`, less what does not apply.
#[derive(Debug)]
pub struct Error {
    file: Option<PathBuf>,
    position: Option<(usize, usize)>,
    cause: String,
    is_syntax: bool,
}

impl Error {
    pub(super) fn new(cause: String) -> Self {
        Self { file: None, position: None, cause, is_syntax: false }
    }

    pub(super) fn from_parser(error: &serde_json_lenient::Error) -> Self {
        let (line, column) = (error.line(), error.column());
        let message = error.to_string();
        let cause = message.strip_suffix(&format!(" at line {line} column {column}")).unwrap_or(&message);
        let cause = match error {
            _ if error.is_eof() => "the JSON ends too early; is the file cut short, or a bracket missing?".to_owned(),
            _ if cause == "expected value" => {
                "not valid JSON: expected an object, a list, a string in double quotes, a finite number, true, false or null".to_owned()
            }
            _ if error.is_syntax() => format!("not valid JSON: {cause}"),
            _ => cause.to_owned(),
        };
        Self { file: None, position: Some((line, column)), cause, is_syntax: error.is_syntax() || error.is_eof() }
    }

    pub(super) fn in_file(self, path: &Path) -> Self {
        Self { file: Some(path.to_owned()), ..self }
    }

    /// The line and column, counted from 1. A conflict between entries has none: its message names them.
    pub fn position(&self) -> Option<(usize, usize)> {
        self.position
    }

    /// What is wrong, without the file, the line and the column.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// Whether the text is not JSON at all.
    pub fn is_syntax(&self) -> bool {
        self.is_syntax
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{}: ", file.display())?;
        }
        if let Some((line, column)) = self.position {
            write!(f, "line {line}, column {column}: ")?;
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Error {}

/// A refusal that does not know its place yet.
pub(super) type Cause = String;

/// Text from the file, shown in quotes, with control characters escaped, and cut if it would swamp the message.
pub(super) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_SHOWN: usize = 255;
        let shown = &self.0[..self.0.floor_char_boundary(MAX_SHOWN)];
        write!(f, "{shown:?}{}", if shown.len() < self.0.len() { "…" } else { "" })
    }
}
