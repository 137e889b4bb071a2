//! Reading a pattern from left to right.

use std::fmt;

/// Why a pattern cannot be used.
pub(in crate::definitions) enum Fault {
    /// RabbitMQ refuses it too.
    Invalid(&'static str),
    /// RabbitMQ may well take it.
    Unsupported(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(cause) => f.write_str(cause),
            Self::Unsupported(cause) => f.write_str(cause),
        }
    }
}

/// What is left of a pattern.
pub(super) struct Cursor<'p> {
    pub rest: &'p [u8],
}

impl<'p> Cursor<'p> {
    pub fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    pub fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    /// Takes what comes before `end`, and `end` with it.
    pub fn until(&mut self, end: &str) -> Option<&'p [u8]> {
        let length = self.rest.windows(end.len()).position(|window| window == end.as_bytes())?;
        let (taken, rest) = self.rest.split_at(length);
        self.rest = &rest[end.len()..];
        Some(taken)
    }

    pub fn take_while(&mut self, most: usize, test: impl Fn(&u8) -> bool) -> &'p str {
        let (taken, rest) = self.rest.split_at(self.rest.iter().take(most).take_while(|byte| test(byte)).count());
        self.rest = rest;
        str::from_utf8(taken).expect("the tests pass only ASCII")
    }

    /// After `\Q`.
    pub fn quoted(&mut self) -> &'p [u8] {
        self.until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.rest))
    }
}
