//! Checking a message before it is routed, and finding the further routing keys in its `CC` and `BCC` headers.
//!
//! Nearly every message is *ordinary*: its key is within the limit, and it has no `CC`, `BCC` or nested header. A quick
//! test recognises those, and only the other messages are checked in full.

use crate::limits::{self, MAX_HEADERS, MAX_KEY_BYTES};
use crate::{Header, RouteError, Value, headers};

/// The headers that RabbitMQ reads further routing keys from.
const KEY_HEADERS: [&str; 2] = ["CC", "BCC"];

/// A message that has been checked.
pub(super) struct Subject<'a> {
    pub(super) key: &'a [u8],
    pub(super) headers: &'a [Header<'a>],
    pub(super) has_more_keys: bool,
}

/// The keys that a message is routed by: its routing key, then the strings in its `CC` and `BCC` headers.
///
/// ```
/// use leveret::explain::routing_keys;
/// use leveret::{Headers, Value};
///
/// let headers = Headers::from([("CC", vec![Value::from("audit"), Value::from(7)])]);
/// assert!(routing_keys(b"orders", &headers).eq([&b"orders"[..], b"audit"]));
/// ```
pub fn routing_keys<'a>(key: &'a [u8], headers: &'a [Header<'a>]) -> impl Iterator<Item = &'a [u8]> {
    let members = KEY_HEADERS.into_iter().flat_map(|name| match headers::find(headers, name) {
        Some(Value::Array(members)) => &members[..],
        _ => &[],
    });
    std::iter::once(key).chain(members.filter_map(Value::as_str).map(str::as_bytes))
}

/// Whether a message is certain to pass [`check_message`], and has no further keys.
#[inline(always)]
pub(super) fn is_ordinary(key: &[u8], headers: &[Header]) -> bool {
    let is_special = |(name, value): &Header| {
        (name.len() <= 3 && KEY_HEADERS.contains(&&**name)) || matches!(value, Value::Array(_) | Value::Table(_))
    };
    key.len() <= MAX_KEY_BYTES
        && (headers.is_empty() || (headers.len() <= MAX_HEADERS && !headers.iter().any(is_special)))
}

/// Checks a message against the limits, and checks that `CC` and `BCC` are arrays. Returns whether the message has
/// either of those headers.
#[inline(always)]
pub(crate) fn check_message(key: &[u8], headers: &[Header]) -> Result<bool, RouteError> {
    if is_ordinary(key, headers) { Ok(false) } else { check_thoroughly(key, headers) }
}

#[cold]
fn check_thoroughly(key: &[u8], headers: &[Header]) -> Result<bool, RouteError> {
    limits::check_headers(headers)?;
    routing_keys(key, headers).try_for_each(limits::check_key)?;
    let mut has_more_keys = false;
    for name in KEY_HEADERS {
        match headers::find(headers, name) {
            Some(Value::Array(_)) => has_more_keys = true,
            Some(_) => return Err(RouteError::BadCc(name)),
            None => {}
        }
    }
    Ok(has_more_keys)
}
