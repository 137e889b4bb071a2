//! AMQP values as JSON: string, 64-bit integer, double, boolean, null (void), array, and object (a
//! table, with sorted keys).

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use crate::limits::MAX_NESTING;
use crate::{Header, Headers, Value};

/// JSON has no infinity or NaN, so those are written as strings; null would turn them into presence tests.
impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Value::Void => serializer.serialize_unit(),
            Value::Bool(flag) => serializer.serialize_bool(*flag),
            Value::Int(number) => serializer.serialize_i64(*number),
            Value::Float(number) if number.is_finite() => serializer.serialize_f64(*number),
            Value::Float(number) => serializer.collect_str(number),
            Value::Str(text) => serializer.serialize_str(text),
            Value::Bytes(bytes) => match str::from_utf8(bytes) {
                Ok(text) => serializer.serialize_str(text),
                Err(_) => serializer.collect_str(&bytes.escape_ascii()),
            },
            Value::Array(members) => serializer.collect_seq(members),
            Value::Table(fields) => serialize_table(fields, serializer),
        }
    }
}

impl Serialize for Headers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize_table(self, serializer)
    }
}

fn serialize_table<S: Serializer>(fields: &[Header<'_>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(fields.iter().map(|(name, value)| (name, value)))
}

/// An integer beyond the signed 64-bit range becomes the nearest double.
impl<'de> Deserialize<'de> for Value<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Borrowed::VALUE.deserialize(deserializer).map(Value::into_owned)
    }
}

/// Besides an object, null and `[]` are accepted, for no headers.
impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = into_table(Borrowed::TABLE.deserialize(deserializer)?)
            .map_err(|found| de::Error::custom(format_args!("headers must be an object, not {found}")))?;
        Ok(to_headers(fields))
    }
}

/// The fields of an object, or else what kind of value it is. Erlang writes an empty table as `[]`.
pub(super) fn into_table(value: Value<'_>) -> Result<Vec<Header<'_>>, &'static str> {
    match value {
        Value::Table(fields) => Ok(fields.into_vec()),
        Value::Void => Ok(Vec::new()),
        Value::Array(members) if members.is_empty() => Ok(Vec::new()),
        other => Err(kind_of(&other)),
    }
}

pub(super) fn to_headers(fields: Vec<Header<'_>>) -> Headers {
    let owned = |(name, value)| match value {
        Value::Str(text) => (owned_text(name), Value::Str(owned_text(text))),
        other => (owned_text(name), other.into_owned()),
    };
    fields.into_iter().map(owned).collect()
}

/// Words that recur in most entries of a large file are not worth an allocation each.
fn owned_text(text: Cow<'_, str>) -> Cow<'static, str> {
    const COMMON: [&str; 6] = ["x-match", "all", "any", "x-queue-type", "classic", "quorum"];
    COMMON.into_iter().find(|word| *word == text).map_or_else(|| text.into_owned().into(), Cow::Borrowed)
}

/// Describes a value without quoting it, since it could be a secret in the wrong place.
pub(super) fn kind_of(value: &Value<'_>) -> &'static str {
    match value {
        Value::Void => "null",
        Value::Bool(_) => "a boolean",
        Value::Int(_) => "a whole number",
        Value::Float(_) => "a decimal number",
        Value::Str(_) => "a string",
        Value::Bytes(_) => "binary data",
        Value::Array(_) => "a list",
        Value::Table(_) => "an object",
    }
}

/// Reads any value, borrowing its strings from the input.
#[derive(Clone, Copy)]
pub(super) struct Borrowed {
    levels_left: usize,
    keeps_members: bool,
}

impl Borrowed {
    const VALUE: Self = Self { levels_left: MAX_NESTING, keeps_members: true };
    /// A table of headers or arguments, which is not itself a level of nesting.
    pub const TABLE: Self = Self { levels_left: MAX_NESTING + 1, ..Self::VALUE };
    /// Passes over a value. With serde's `IgnoredAny` the parser would refuse trailing commas.
    pub const SKIPPED: Self = Self { keeps_members: false, ..Self::TABLE };

    fn descend<E: de::Error>(self) -> Result<Self, E> {
        match self.levels_left.checked_sub(1) {
            Some(levels_left) => Ok(Self { levels_left, ..self }),
            None => Err(E::custom(format_args!("nested deeper than the limit of {MAX_NESTING} levels"))),
        }
    }

    /// Reads the name of an object's next field.
    pub fn next_name<'de, A: MapAccess<'de>>(map: &mut A) -> Result<Option<Cow<'de, str>>, A::Error> {
        match map.next_key_seed(Self::VALUE)? {
            None => Ok(None),
            Some(Value::Str(name)) => Ok(Some(name)),
            Some(other) => Err(de::Error::custom(format_args!("a name must be a string, not {}", kind_of(&other)))),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Borrowed {
    type Value = Value<'de>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value<'de>, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Borrowed {
    type Value = Value<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a header value")
    }

    fn visit_unit<E>(self) -> Result<Value<'de>, E> {
        Ok(Value::Void)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value<'de>, E> {
        Ok(Value::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value<'de>, E> {
        Ok(Value::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value<'de>, E> {
        Ok(i64::try_from(number).map_or(Value::Float(number as f64), Value::Int))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value<'de>, E> {
        Ok(Value::Float(number))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Value<'de>, E> {
        Ok(Value::Str(Cow::Borrowed(text)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value<'de>, E> {
        Ok(Value::Str(Cow::Owned(text.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Value<'de>, A::Error> {
        let inner = self.descend()?;
        let mut members = Vec::new();
        while let Some(member) = seq.next_element_seed(inner)? {
            members.extend(self.keeps_members.then_some(member));
        }
        Ok(Value::Array(members.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value<'de>, A::Error> {
        let inner = self.descend()?;
        let mut fields = Vec::new();
        while let Some(name) = Self::next_name(&mut map)? {
            let value = map.next_value_seed(inner)?;
            fields.extend(self.keeps_members.then_some((name, value)));
        }
        // Of two fields with one name the last counts, as in most JSON readers.
        fields.reverse();
        fields.sort_by(|a, b| a.0.cmp(&b.0));
        fields.dedup_by(|a, b| a.0 == b.0);
        Ok(Value::Table(fields.into()))
    }
}
