//! A `[[stream]]`: one kind of message, and how to draw one.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use leveret::limits::MAX_NESTING;
use leveret::{Header, Value};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde::Deserialize;
use toml::Spanned;

use super::limits::MAX_PAYLOAD_BYTES;
use super::template::{Draws, Template};
use super::text::Text;
use crate::input::messages::properties;
use crate::routing::Publish;
use crate::support::suggest;
use crate::support::terminal::quote;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stream {
    pub exchange: Spanned<String>,
    #[serde(alias = "routing_key")]
    key: Option<Spanned<Template>>,
    #[serde(default)]
    headers: BTreeMap<Spanned<String>, ValueTemplate>,
    pub weight: Option<Spanned<f64>>,
    size: Option<Spanned<ValueTemplate>>,
    priority: Option<Spanned<ValueTemplate>>,
    expiration: Option<Spanned<ValueTemplate>>,
}

impl Stream {
    /// Where the stream is in its file.
    pub fn span(&self) -> Range<usize> {
        self.exchange.span()
    }

    /// A message, and its payload size if the stream sets one.
    pub fn draw(&self, draws: &mut Draws, text: &Text) -> Result<(Publish, Option<u32>)> {
        let at = |span| move |error: anyhow::Error| text.error_at(span, format_args!("{error:#}"));
        let mut publish = Publish::new(self.exchange.get_ref(), "");
        if let Some(key) = &self.key {
            publish.routing_key = key.get_ref().draw(draws);
            publish.check_limits().map_err(at(key.span()))?;
        }
        let header = |(name, template): (&Spanned<String>, &ValueTemplate)| {
            let value = template.draw(draws).with_context(|| format!("header {}", quote(name.get_ref())));
            Ok((name.get_ref().clone(), value.map_err(at(name.span()))?))
        };
        publish.headers = self.headers.iter().map(header).collect::<Result<_>>()?;
        publish.check_limits().map_err(at(self.headers.keys().next().map_or(self.span(), Spanned::span)))?;

        publish.priority = draw_number(&self.priority, properties::priority, draws, text)?;
        publish.expiration = draw_number(&self.expiration, properties::expiration, draws, text)?;
        Ok((publish, draw_number(&self.size, payload_size, draws, text)?))
    }

    /// About how much memory one of its messages takes in a cycle.
    pub fn typical_bytes(&self, text: &Text) -> Result<usize> {
        const SAMPLES: usize = 4;
        const OVERHEAD: usize = 24;
        let (mut draws, mut bytes) = (Draws { rng: SmallRng::seed_from_u64(0), sequence: 0 }, 0);
        for _ in 0..SAMPLES {
            let (publish, _) = self.draw(&mut draws, text)?;
            bytes += OVERHEAD + publish.routing_key.len() + header_bytes(&publish.headers);
        }
        Ok(bytes / SAMPLES)
    }
}

/// Draws a value for a field, if the stream has that field, and has `read` check the value.
fn draw_number<N>(
    field: &Option<Spanned<ValueTemplate>>,
    read: fn(&Value) -> Result<N>,
    draws: &mut Draws,
    text: &Text,
) -> Result<Option<N>> {
    let Some(template) = field else { return Ok(None) };
    let number = template.get_ref().draw(draws).and_then(|drawn| read(&drawn));
    number.map(Some).map_err(|error| text.error_at(template.span(), format_args!("{error:#}")))
}

fn header_bytes(headers: &[Header]) -> usize {
    headers.iter().map(|(name, value)| size_of::<Header>() + name.len() + value_bytes(value)).sum()
}

fn value_bytes(value: &Value) -> usize {
    match value {
        Value::Str(text) => text.len(),
        Value::Array(items) => items.iter().map(|item| size_of::<Value>() + value_bytes(item)).sum(),
        Value::Table(fields) => header_bytes(fields),
        _ => 0,
    }
}

fn payload_size(drawn: &Value) -> Result<u32> {
    let bytes = match drawn {
        Value::Int(bytes) => *bytes,
        Value::Str(text) => whole_number(text).context("size is in bytes, such as 256 or \"{64..1024}\"")?,
        _ => bail!("size is a whole number of bytes, such as 256 or \"{{64..1024}}\""),
    };
    let allowed = u32::try_from(bytes).ok().filter(|&bytes| u64::from(bytes) <= MAX_PAYLOAD_BYTES);
    allowed.with_context(|| format!("size must be from 0 to {MAX_PAYLOAD_BYTES} bytes, not {bytes}"))
}

fn whole_number(text: &str) -> Result<i64> {
    text.trim().parse().ok().with_context(|| format!("{} is not a whole number", quote(text)))
}

/// A header value of any type, with placeholders in its strings.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
enum ValueTemplate {
    Fixed(Value<'static>),
    Text(Template),
    Integer(Template),
    OneOf(Vec<Self>),
    Array(Vec<Self>),
    Table(BTreeMap<String, Self>),
}

impl TryFrom<toml::Value> for ValueTemplate {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        Self::parse(&value, 0).map_err(|error| format!("{error:#}"))
    }
}

impl ValueTemplate {
    fn parse(value: &toml::Value, depth: usize) -> Result<Self> {
        use toml::Value as Toml;
        const FORMS: &str = r#"{ int = "{1..9}" }, { one_of = [1, true] } or { table = { a = 1 } }"#;
        ensure!(depth <= MAX_NESTING, "values nest more than {MAX_NESTING} deep");
        let each = |items: &[Toml]| items.iter().map(|item| Self::parse(item, depth + 1)).collect::<Result<_>>();
        Ok(match value {
            Toml::String(text) => Self::Text(Template::parse(text)?),
            Toml::Integer(number) => Self::Fixed(Value::Int(*number)),
            Toml::Float(number) if number.is_finite() => Self::Fixed(Value::Float(*number)),
            Toml::Float(number) => bail!("{number} cannot be a header value"),
            Toml::Boolean(flag) => Self::Fixed(Value::Bool(*flag)),
            Toml::Datetime(_) => bail!("a date cannot be a header value; put it in quotes"),
            Toml::Array(items) => Self::Array(each(items)?),
            Toml::Table(table) => match table.iter().map(|(form, value)| (&**form, value)).collect::<Vec<_>>()[..] {
                [("int", Toml::String(text))] => Self::Integer(Template::parse(text)?),
                [("one_of", Toml::Array(items))] if !items.is_empty() => Self::OneOf(each(items)?),
                [("table", Toml::Table(fields))] => {
                    let field = |(name, value): (&String, _)| Ok((name.clone(), Self::parse(value, depth + 1)?));
                    Self::Table(fields.iter().map(field).collect::<Result<_>>()?)
                }
                _ => {
                    let first = table.keys().next().map_or("", String::as_str);
                    let hint = suggest::hint(first, ["int", "one_of", "table"]);
                    bail!("expected {FORMS}{hint}\nA header name with a dot in it needs quotes")
                }
            },
        })
    }

    fn draw(&self, draws: &mut Draws) -> Result<Value<'static>> {
        Ok(match self {
            Self::Fixed(value) => value.clone(),
            Self::Text(template) => template.draw(draws).into(),
            Self::Integer(template) => whole_number(&template.draw(draws))?.into(),
            Self::OneOf(options) => options[draws.rng.random_range(0..options.len())].draw(draws)?,
            Self::Array(items) => Value::Array(items.iter().map(|item| item.draw(draws)).collect::<Result<_>>()?),
            Self::Table(fields) => {
                let field = |(name, value): (&String, &Self)| Ok((name.clone().into(), value.draw(draws)?));
                Value::Table(fields.iter().map(field).collect::<Result<_>>()?)
            }
        })
    }
}
