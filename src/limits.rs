//! The largest inputs that are accepted. Anything beyond them is refused with a [`LimitError`].
//!
//! They lie well above AMQP's, which caps names and keys at 255 bytes.

use crate::{Header, Value};

/// The longest exchange or queue name, in bytes.
pub const MAX_NAME_BYTES: usize = 4096;
/// The longest routing key, binding key, or member of `CC` or `BCC`, in bytes.
pub const MAX_KEY_BYTES: usize = 4096;
/// The most headers on a message, or arguments on a binding, exchange or queue.
pub const MAX_HEADERS: usize = 1024;
/// How many arrays and tables may lie inside one another in a value.
pub const MAX_NESTING: usize = 32;
/// The most distinct header names that the bindings of one exchange may test.
pub const MAX_TESTED_NAMES: usize = 1 << 23;

/// An input beyond one of the [limits](self).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LimitError {
    /// A name of this many bytes.
    #[error("a name of {0} bytes is longer than the limit of {MAX_NAME_BYTES}")]
    NameTooLong(usize),
    /// A key of this many bytes.
    #[error("a key of {0} bytes is longer than the limit of {MAX_KEY_BYTES}")]
    KeyTooLong(usize),
    /// This many headers or arguments.
    #[error("{0} headers or arguments are more than the limit of {MAX_HEADERS}")]
    TooManyHeaders(usize),
    /// A value with too many levels.
    #[error("a value is nested deeper than the limit of {MAX_NESTING} levels")]
    NestedTooDeeply,
    /// A headers exchange whose bindings test too many different names.
    #[error("the bindings of one exchange test more header names than the limit of {MAX_TESTED_NAMES}")]
    TooManyTestedNames,
}

pub(crate) fn check_name(name: &str) -> Result<(), LimitError> {
    if name.len() > MAX_NAME_BYTES { Err(LimitError::NameTooLong(name.len())) } else { Ok(()) }
}

#[inline]
pub(crate) fn check_key(key: &[u8]) -> Result<(), LimitError> {
    if key.len() > MAX_KEY_BYTES { Err(LimitError::KeyTooLong(key.len())) } else { Ok(()) }
}

pub(crate) fn check_headers(headers: &[Header]) -> Result<(), LimitError> {
    if headers.len() > MAX_HEADERS {
        return Err(LimitError::TooManyHeaders(headers.len()));
    }
    if headers.iter().all(|(_, value)| fits(value, MAX_NESTING)) { Ok(()) } else { Err(LimitError::NestedTooDeeply) }
}

pub(crate) fn check_binding(key: &str, arguments: &[Header]) -> Result<(), LimitError> {
    check_key(key.as_bytes()).and(check_headers(arguments))
}

fn fits(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(|item| fits(item, levels - 1)),
        Value::Table(fields) => levels > 0 && fields.iter().all(|(_, field)| fits(field, levels - 1)),
        _ => true,
    }
}
