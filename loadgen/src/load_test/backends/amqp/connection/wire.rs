//! Leveret's values in the client's types, within the limits of AMQP 0-9-1.

use anyhow::{Result, anyhow, ensure};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use leveret::{Header, Value};

use crate::support::terminal::{clip, quote};

/// The longest name, key or header name that the protocol can carry.
pub const MAX_SHORT_BYTES: usize = 255;

/// AMQP's delivery mode for a message that should survive a restart.
pub const PERSISTENT: u8 = 2;

/// RabbitMQ's topic matcher takes 2^n steps when n words of a key are a literal `*` and meet `*` in a pattern.
const MAX_LITERAL_STARS: usize = 8;

pub fn short(text: &str) -> Result<ShortString> {
    ShortString::try_new(text).ok().filter(|_| !text.contains('\0')).ok_or_else(|| {
        anyhow!("{} cannot be sent: AMQP takes {MAX_SHORT_BYTES} bytes at most, and no NUL", quote(&clip(text, 40)))
    })
}

pub fn table(headers: &[Header<'_>]) -> Result<FieldTable> {
    let mut table = FieldTable::default();
    for (name, value) in headers {
        table.insert(short(name)?, field(value)?);
    }
    Ok(table)
}

fn field(value: &Value<'_>) -> Result<AMQPValue> {
    Ok(match value {
        Value::Void => AMQPValue::Void,
        Value::Bool(flag) => AMQPValue::Boolean(*flag),
        Value::Int(number) => AMQPValue::LongLongInt(*number),
        Value::Float(number) => AMQPValue::Double(*number),
        Value::Str(text) => AMQPValue::LongString(text.as_bytes().into()),
        Value::Bytes(bytes) => AMQPValue::ByteArray(bytes[..].into()),
        Value::Array(items) => AMQPValue::FieldArray(items.iter().map(field).collect::<Result<Vec<_>>>()?.into()),
        Value::Table(entries) => AMQPValue::FieldTable(table(entries)?),
    })
}

/// Refuses a message whose keys could exhaust a broker's memory.
pub fn check_harmless(key: &str, headers: &[Header<'_>]) -> Result<()> {
    for key in leveret::explain::routing_keys(key.as_bytes(), headers) {
        let stars = key.split(|&byte| byte == b'.').filter(|word| word == b"*").count();
        ensure!(
            stars <= MAX_LITERAL_STARS,
            "a key has {stars} words that are a literal *, which costs RabbitMQ exponential time; \
             the limit is {MAX_LITERAL_STARS}"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_protocol_cannot_carry_is_refused() {
        assert!(short(&"k".repeat(255)).is_ok());
        assert!(short(&"k".repeat(256)).unwrap_err().to_string().contains("255 bytes"));
        let nested = Value::Table([("n".repeat(256).into(), Value::Void)].into());
        assert!(table(&[("outer".into(), nested)]).is_err());
    }

    #[test]
    fn many_literal_stars_are_refused_in_any_key() {
        let stars = |count| vec!["*"; count].join(".");
        assert!(check_harmless(&stars(8), &[]).is_ok());
        assert!(check_harmless(&stars(9), &[]).is_err());
        assert!(check_harmless("a", &[("BCC".into(), Value::Array([stars(9).into()].into()))]).is_err());
    }
}
