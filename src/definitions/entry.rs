//! One object of a section, with its fields read as loosely as their meaning allows.

use std::borrow::Cow;

use super::error::{Cause, Quoted};
use super::json::{into_table, kind_of};
use crate::{Header, Value, headers};

/// The fields that have not been taken yet. A null field counts as absent.
#[derive(Default)]
pub(super) struct Entry<'a> {
    pub fields: Vec<Header<'a>>,
}

impl<'a> Entry<'a> {
    /// A field as it is written, which stays in the entry.
    pub fn get(&self, field: &str) -> Option<&Value<'a>> {
        headers::find(&self.fields, field)
    }

    /// The same for a name, which may lack its quotes.
    pub fn name(&self, field: &str) -> Option<Cow<'_, str>> {
        match self.get(field)? {
            Value::Int(number) => Some(number.to_string().into()),
            other => other.as_str().map(Cow::Borrowed),
        }
    }

    pub fn take(&mut self, field: &str) -> Result<Option<Value<'a>>, Cause> {
        let Some(position) = self.fields.iter().position(|(name, _)| name == field) else { return Ok(None) };
        let (_, value) = self.fields.swap_remove(position);
        if self.fields[position..].iter().any(|(name, other)| name == field && *other != value) {
            return Err(format!("{field:?} is given twice, with different values"));
        }
        Ok(Some(value).filter(|value| !matches!(value, Value::Void)))
    }

    /// A string. People leave the quotes off keys such as `404`.
    pub fn text(&mut self, field: &str) -> Result<Option<Cow<'a, str>>, Cause> {
        match self.take(field)? {
            None => Ok(None),
            Some(Value::Str(text)) => Ok(Some(text)),
            Some(Value::Int(number)) => Ok(Some(number.to_string().into())),
            Some(other) => Err(format!("{field:?} must be a string, not {}", kind_of(&other))),
        }
    }

    pub fn required_text(&mut self, field: &str) -> Result<Cow<'a, str>, Cause> {
        self.text(field)?.ok_or_else(|| match self.fields.iter().find(|(name, _)| is_misspelling(name, field)) {
            Some((name, _)) => format!("{field:?} is missing; RabbitMQ does not read {}", Quoted(name)),
            None => format!("{field:?} is missing"),
        })
    }

    pub fn flag(&mut self, field: &str) -> Result<Option<bool>, Cause> {
        self.take(field)?.map(|value| flag(field, &value)).transpose()
    }

    pub fn table(&mut self, field: &str) -> Result<Vec<Header<'a>>, Cause> {
        into_table(self.take(field)?.unwrap_or(Value::Void))
            .map_err(|found| format!("{field:?} must be an object, not {found}"))
    }
}

pub(super) fn flag(field: &str, value: &Value<'_>) -> Result<bool, Cause> {
    match value {
        Value::Bool(flag) => Ok(*flag),
        Value::Str(text) if text.eq_ignore_ascii_case("true") => Ok(true),
        Value::Str(text) if text.eq_ignore_ascii_case("false") => Ok(false),
        other => Err(format!("{field:?} must be true or false, not {}", kind_of(other))),
    }
}

/// A whole number, also when written as `"5"` or `5.0`.
pub(super) fn integer(field: &str, value: &Value<'_>) -> Result<i64, Cause> {
    let number = match value {
        Value::Int(number) => Some(*number),
        Value::Float(number) if number.fract() == 0.0 => Some(*number as i64),
        Value::Str(text) => text.trim().parse().ok(),
        _ => None,
    };
    number.ok_or_else(|| format!("{field:?} must be a whole number, not {}", kind_of(value)))
}

/// Whether `name` differs from `proper` only in case and separators, as `routingKey` from `routing_key`.
pub(super) fn is_misspelling(name: &str, proper: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        text.bytes().filter(|byte| !b"-_ ".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    letters(name).eq(letters(proper)) && name != proper
}
