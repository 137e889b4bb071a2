//! The typed values of headers and arguments.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

/// A header's name and value. Either may be borrowed, so routing needs no copy of a message's headers.
pub type Header<'a> = (Cow<'a, str>, Value<'a>);

/// The value of a header or an argument.
///
/// Equality is strict, as in RabbitMQ: values of different types differ, and floats compare by their bits.
///
/// ```
/// use leveret::Value;
///
/// assert_eq!(Value::from("eu"), Value::from(String::from("eu")));
/// assert_ne!(Value::from(1), Value::from(1.0));
/// assert_ne!(Value::from(0.0), Value::from(-0.0));
/// ```
#[derive(Clone, Debug)]
pub enum Value<'a> {
    /// No value. As a binding's argument it tests only that the header is present.
    Void,
    /// A boolean.
    Bool(bool),
    /// An integer of any wire width.
    Int(i64),
    /// A floating-point number.
    Float(f64),
    /// A string.
    Str(Cow<'a, str>),
    /// Binary data. A headers exchange finds it equal to a string of the same bytes, as RabbitMQ does.
    Bytes(Box<[u8]>),
    /// Values in order.
    Array(Box<[Value<'a>]>),
    /// Named values. Their order counts when tables are compared.
    Table(Box<[Header<'a>]>),
}

impl<'a> Value<'a> {
    /// The text, if this is a string.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Str(text) => Some(text),
            _ => None,
        }
    }

    /// The bytes, if this is binary data or a string.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            other => other.as_str().map(str::as_bytes),
        }
    }

    /// The same value, owning all its text.
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Void => Value::Void,
            Self::Bool(flag) => Value::Bool(flag),
            Self::Int(number) => Value::Int(number),
            Self::Float(number) => Value::Float(number),
            Self::Str(text) => Value::Str(text.into_owned().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes),
            Self::Array(items) => Value::Array(items.into_iter().map(Self::into_owned).collect()),
            Self::Table(fields) => Value::Table(
                fields.into_iter().map(|(name, value)| (name.into_owned().into(), value.into_owned())).collect(),
            ),
        }
    }

    fn identity(&self) -> Identity<'_, 'a> {
        match self {
            Self::Void => Identity::Void,
            Self::Bool(flag) => Identity::Bool(*flag),
            Self::Int(number) => Identity::Int(*number),
            Self::Float(number) => Identity::Float(number.to_bits()),
            Self::Str(text) => Identity::Str(text),
            Self::Bytes(bytes) => Identity::Bytes(bytes),
            Self::Array(items) => Identity::Array(items),
            Self::Table(fields) => Identity::Table(fields),
        }
    }
}

/// A value with floats as bits, so that the comparisons can be derived.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Identity<'v, 'a> {
    Void,
    Bool(bool),
    Int(i64),
    Float(u64),
    Str(&'v str),
    Bytes(&'v [u8]),
    Array(&'v [Value<'a>]),
    Table(&'v [Header<'a>]),
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Value<'_> {}

impl Ord for Value<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.identity().cmp(&other.identity())
    }
}

impl PartialOrd for Value<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Value<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(bool => Bool, i32 => Int, u32 => Int, i64 => Int, f64 => Float, &'a str => Str, String => Str);
// Not `Vec<u8>`: it would leave the type of `vec!["a".into()]` in doubt.
value_from!(Vec<Value<'a>> => Array, &[u8] => Bytes, Box<[u8]> => Bytes);
