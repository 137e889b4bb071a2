//! Reads AMQP's `priority` and `expiration`, wherever a user or RabbitMQ has written them.

use anyhow::{Context, Result};
use leveret::Value;

use crate::routing::describe;

/// RabbitMQ refuses an expiration of more than ten years.
const MAX_EXPIRATION_MILLISECONDS: u64 = 315_360_000_000;

pub fn priority(value: &Value) -> Result<u8> {
    let priority = whole_number(value).and_then(|number| number.try_into().ok());
    priority.with_context(|| format!("a priority is a whole number from 0 to 255, not {}", describe::json(value)))
}

/// The message's TTL in milliseconds.
pub fn expiration(value: &Value) -> Result<u64> {
    whole_number(value).filter(|&milliseconds| milliseconds <= MAX_EXPIRATION_MILLISECONDS).with_context(|| {
        format!(
            "an expiration is a whole number of milliseconds, such as 500 or \"500\", up to ten years, not {}",
            describe::json(value)
        )
    })
}

/// A number that is not negative. It may be written as a string, because that is how AMQP carries an expiration.
fn whole_number(value: &Value) -> Option<u64> {
    match value {
        Value::Int(number) => (*number).try_into().ok(),
        Value::Float(number) if *number >= 0.0 && number.fract() == 0.0 => Some(*number as u64),
        _ => value.as_str()?.trim().parse().ok(),
    }
}
