//! Lists a file's entries as they are written, each with its line.
//!
//! [`Definitions`](super::Definitions) keeps no positions, because a million bindings would pay for them. A tool that
//! points at an entry, or that joins several files, reads the file again with [`read`].

use std::borrow::Cow;
use std::fmt;

use super::document::{self, LAVINMQ_VERSION, Reader, Syntax};
use super::entry::Entry as Fields;
use super::error::Cause;
use super::{Error, Version};
use crate::{Header, Value};

/// The top-level lists of a definitions file.
pub const SECTIONS: &[&str] = &[
    "vhosts",
    "users",
    "permissions",
    "topic_permissions",
    "global_parameters",
    "parameters",
    "policies",
    "exchanges",
    "queues",
    "bindings",
];

/// One object in one of the [`SECTIONS`].
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Entry<'a> {
    /// The list that holds the entry.
    pub section: &'static str,
    /// The entry's position in that list, counted from 0.
    pub index: usize,
    /// The line of the entry's first field, counted from 1.
    pub line: usize,
    /// The entry's fields, in file order and with nothing repaired.
    pub fields: &'a [Header<'a>],
}

impl<'a> Entry<'a> {
    /// The value of a field.
    pub fn get(&self, field: &str) -> Option<&'a Value<'a>> {
        self.fields.iter().find(|(name, _)| name == field).map(|(_, value)| value)
    }
}

/// Leaves out the fields, because they can hold a password.
impl fmt::Debug for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}] on line {}", self.section, self.index, self.line)
    }
}

/// What a file says about the broker that exported it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exporter {
    /// The version of RabbitMQ that is nearest to the file's `rabbit_version`.
    pub version: Option<Version>,
    /// Whether the file has a `lavinmq_version`.
    pub is_lavinmq: bool,
}

/// Hands each entry of `text` to `visit`, in file order.
///
/// ```
/// let mut lines = Vec::new();
/// leveret::definitions::outline::read("{\"queues\": [\n{\"name\": \"a\"},\n{\"name\": \"b\"}]}", |entry| {
///     lines.push((entry.section, entry.line));
/// })?;
/// assert_eq!(lines, [("queues", 2), ("queues", 3)]);
/// # Ok::<(), leveret::definitions::Error>(())
/// ```
pub fn read(text: &str, mut visit: impl FnMut(Entry<'_>)) -> Result<Exporter, Error> {
    let mut outline = Outline { text, offset: 0, line: 1, visit: &mut visit, exporter: Exporter::default() };
    document::parse(text, Syntax::Lenient, &mut outline)?;
    Ok(outline.exporter)
}

struct Outline<'a> {
    text: &'a str,
    /// Where the latest entry starts in `text`, and on which line.
    offset: usize,
    line: usize,
    visit: &'a mut dyn FnMut(Entry<'_>),
    exporter: Exporter,
}

impl Reader for Outline<'_> {
    const SECTIONS: &'static [&'static str] = SECTIONS;

    fn entry(&mut self, section: &'static str, index: u32, entry: &mut Fields<'_>) -> Result<(), Cause> {
        // The parser does not tell its position. But it lends out a name that has no escapes as a slice of the text,
        // and the slice's address gives the position.
        if let Some((name, _)) = entry.fields.iter().find(|(name, _)| matches!(name, Cow::Borrowed(_))) {
            let offset = name.as_ptr().addr() - self.text.as_ptr().addr();
            self.line += self.text[self.offset..offset].matches('\n').count();
            self.offset = offset;
        }
        (self.visit)(Entry { section, index: index as usize, line: self.line, fields: &entry.fields });
        Ok(())
    }

    fn other_field(&mut self, name: &str, value: &Value<'_>) {
        self.exporter.version = document::stated_version(name, value).or(self.exporter.version);
        self.exporter.is_lavinmq |= name == LAVINMQ_VERSION;
    }
}
