//! Reads messages files, for `--messages`.
//!
//! A file holds one message a line as JSON, or a sample that RabbitMQ recorded. Each message becomes a [`Publish`]. For
//! a recorded one, `capture` recovers the original keys, headers and properties from the record.

mod capture;
pub(super) mod properties;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use leveret::{Headers, Value, definitions};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::routing::Publish;
use crate::support::suggest;
use crate::support::terminal::{self, quote};

pub const STANDARD_INPUT: &str = "-";
/// RabbitMQ's own default limit on a message. A larger payload in a sample is taken to have this size.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 20;
const FIELDS: [&str; 7] = ["exchange", "routing_key", "headers", "vhost", "priority", "expiration", "expect"];

/// One message of a file.
#[derive(Clone, Debug, Default)]
pub struct Message {
    pub publish: Publish,
    /// The size of the payload, if that was recorded.
    pub payload_size: Option<u32>,
    pub expectation: Option<Expectation>,
}

impl From<Publish> for Message {
    fn from(publish: Publish) -> Self {
        Self { publish, ..Self::default() }
    }
}

/// The queues that a message must reach, with no others.
#[derive(Clone, Debug)]
pub struct Expectation {
    pub queues: BTreeSet<String>,
    /// The line on which the message starts.
    pub line: usize,
}

/// A publish as people write it, or as RabbitMQ records it.
#[derive(Deserialize)]
#[serde(expecting = r#"a message such as {"exchange": "orders", "routing_key": "order.created"}"#)]
struct Line {
    vhost: Option<String>,
    exchange: Option<String>,
    routing_key: Option<String>,
    headers: Option<Headers>,
    priority: Option<Value<'static>>,
    expiration: Option<Value<'static>>,
    expect: Option<Value<'static>>,
    /// AMQP's properties, among them the headers.
    properties: Option<Value<'static>>,
    /// In the tracing log: the routing key, and then those in `CC` and `BCC`.
    routing_keys: Option<Vec<String>>,
    /// In the tracing log: `published` or `received`.
    r#type: Option<Value<'static>>,
    payload: Option<Value<'static>>,
    payload_bytes: Option<Value<'static>>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

impl Line {
    /// Whether RabbitMQ wrote it, in which case its other fields are no slips.
    fn is_recorded(&self) -> bool {
        self.routing_keys.is_some() || self.payload_bytes.is_some()
    }

    fn payload_size(&self) -> Result<Option<u32>> {
        let bytes = match (&self.payload_bytes, &self.payload) {
            (Some(Value::Int(bytes)), _) => *bytes as f64,
            (Some(Value::Float(bytes)), _) => *bytes,
            (Some(other), _) => other.as_str().and_then(|text| text.trim().parse().ok()).unwrap_or(f64::NAN),
            // The tracing log has the payload itself, in base64.
            (None, Some(Value::Str(text))) if self.is_recorded() => (text.trim_end_matches('=').len() * 3 / 4) as f64,
            (None, _) => return Ok(None),
        };
        ensure!(bytes >= 0.0 && bytes.fract() == 0.0, r#""payload_bytes" must be a whole number of bytes"#);
        Ok(Some(bytes.min(MAX_PAYLOAD_BYTES as f64) as u32))
    }

    fn expected_queues(&self) -> Result<Option<BTreeSet<String>>> {
        let names = |value: &Value| match value {
            Value::Array(members) => members.iter().map(|member| member.as_str().map(str::to_owned)).collect(),
            _ => None,
        };
        let cause = r#""expect" must be a list of queue names, such as ["billing"], or [] for none"#;
        self.expect.as_ref().map(|value| names(value).context(cause)).transpose()
    }

    /// Other fields are noted in `ignored`, unless one looks like a slip for a field that is missing.
    fn check_other_fields(&self, ignored: &mut Vec<String>) -> Result<()> {
        const REPORTED: usize = 5;
        let given = [
            self.exchange.is_some(),
            self.routing_key.is_some(),
            self.headers.is_some(),
            self.vhost.is_some(),
            self.priority.is_some(),
            self.expiration.is_some(),
            self.expect.is_some(),
        ];
        let is_definitions =
            self.exchange.is_none() && ["exchanges", "bindings"].iter().any(|&name| self.others.contains_key(name));
        ensure!(!is_definitions, "this looks like a definitions file; give it as SOURCE");
        let unread = [("type", &self.r#type), ("payload", &self.payload)].into_iter().filter(|(_, it)| it.is_some());
        for name in self.others.keys().map(String::as_str).chain(unread.map(|(name, _)| name)) {
            let missing = FIELDS.into_iter().zip(given).filter(|&(_, given)| !given).map(|(field, _)| field);
            let alias = (name == "key" && self.routing_key.is_none()).then_some("routing_key");
            if let Some(meant) = alias.or_else(|| suggest::closest(name, missing)) {
                bail!("unknown field {}; did you mean {}?", quote(name), quote(meant));
            }
            if ignored.len() < REPORTED && !ignored.iter().any(|known| known == name) {
                ignored.push(name.to_owned());
            }
        }
        Ok(())
    }

    /// `None` for the record of a delivery.
    fn into_publish(self, ignored: &mut Vec<String>) -> Result<Option<Publish>> {
        if !self.is_recorded() {
            self.check_other_fields(ignored)?;
        } else if self.r#type == Some("received".into()) {
            return Ok(None);
        }
        let plain = Publish {
            vhost: self.vhost,
            exchange: self.exchange.context(r#"the message has no "exchange" (the default exchange is "")"#)?,
            routing_key: self.routing_key.unwrap_or_default(),
            headers: self.headers.unwrap_or_default(),
            priority: self.priority.as_ref().map(properties::priority).transpose()?,
            expiration: self.expiration.as_ref().map(properties::expiration).transpose()?,
        };
        let publish = capture::complete(plain, self.routing_keys.as_deref(), self.properties.as_ref())?;
        publish.as_ref().map_or(Ok(()), Publish::check_limits)?;
        Ok(publish)
    }
}

/// How to name the messages file at `path` to the user.
pub fn label(path: &Path) -> String {
    if path == STANDARD_INPUT { "standard input".to_owned() } else { path.display().to_string() }
}

/// Reads the file at `path`, or standard input for `-`.
pub fn read(path: &Path) -> Result<Vec<Publish>> {
    Ok(read_whole(path)?.into_iter().map(|message| message.publish).collect())
}

/// As [`read`], with all that the file says about each message.
pub fn read_whole(path: &Path) -> Result<Vec<Message>> {
    let mut messages = Vec::new();
    for_each(path, |message| {
        messages.push(message);
        Ok(())
    })?;
    if messages.is_empty() {
        terminal::warn(format_args!("{} holds no messages", label(path)));
    }
    Ok(messages)
}

/// As [`read_whole`], without holding all the messages at once.
pub fn for_each(path: &Path, take: impl FnMut(Message) -> Result<()>) -> Result<()> {
    let text = if path == STANDARD_INPUT {
        definitions::read_text(io::stdin().lock())
    } else {
        File::open(path).and_then(definitions::read_text)
    };
    let text = text.with_context(|| format!("cannot read {}", label(path)))?;
    let ignored = parse(&text, take).with_context(|| label(path))?;
    if !ignored.is_empty() {
        let names: Vec<_> = ignored.iter().map(|name| quote(name).to_string()).collect();
        terminal::warn(format_args!(
            "{}: ignoring {}; only {} are read",
            label(path),
            names.join(", "),
            FIELDS.join(", ")
        ));
    }
    Ok(())
}

/// Hands each message in `text` to `take`, and returns the first few fields that were ignored.
/// Objects spread over several lines, and JSON arrays of them, are read alike.
pub fn parse(text: &str, mut take: impl FnMut(Message) -> Result<()>) -> Result<Vec<String>> {
    // Lines are counted on from the last place that was asked about, so that the text is read only once for them.
    let counted = Cell::new((0, 1));
    let line_of = |rest: &str| {
        let ((from, line), to) = (counted.get(), text.len() - rest.len());
        counted.set((to, line + text[from..to].matches('\n').count()));
        counted.get().1
    };
    let mut ignored = Vec::new();
    let mut rest = skip_filler(text);
    ensure!(!rest.starts_with("========"), "this is a tracing log in the Text format; trace again in the JSON format");
    let (mut in_array, mut count) = (false, 0);
    loop {
        rest = skip_filler(rest);
        if let Some(after) = rest.strip_prefix(if in_array { ']' } else { '[' }) {
            (rest, in_array) = (after, !in_array);
            continue;
        }
        let mut objects = serde_json::Deserializer::from_str(rest).into_iter::<Line>();
        let Some(line) = objects.next() else { break };
        let line = line.map_err(|error| locate(&error, line_of(rest)))?;
        count += 1;
        let mut hand_over = |line: Line| {
            let payload_size = line.payload_size()?;
            let expectation = line.expected_queues()?.map(|queues| Expectation { queues, line: line_of(rest) });
            line.into_publish(&mut ignored)?
                .map_or(Ok(()), |publish| take(Message { publish, payload_size, expectation }))
        };
        // The management API writes a whole array on one line.
        hand_over(line).with_context(|| match in_array {
            true => format!("line {}, message {count}", line_of(rest)),
            false => format!("line {}", line_of(rest)),
        })?;
        rest = &rest[objects.byte_offset()..];
    }
    ensure!(!in_array, "line {}: the file ends before the array's closing ]", line_of(rest));
    Ok(ignored)
}

/// Skips what may stand between messages: space, commas, comment lines and Markdown fences.
fn skip_filler(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(|c: char| c.is_whitespace() || matches!(c, ',' | '\u{feff}'));
        if !["#", "//", "```"].iter().any(|mark| text.starts_with(mark)) {
            return text;
        }
        text = text.trim_start_matches(|c| !matches!(c, '\n' | '\r'));
    }
}

/// Restates an error in the message that starts on `first_line`, as its own position counts from there.
fn locate(error: &serde_json::Error, first_line: usize) -> anyhow::Error {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    let is_no_value = cause == "expected value";
    let cause = if is_no_value {
        "not valid JSON: expected a value; strings take double quotes, and numbers are finite"
    } else {
        cause
    };
    match error.line() {
        _ if is_no_value && error.column() == 1 && error.line() == 1 => {
            anyhow!("line {first_line}: expected a message, as a JSON object")
        }
        _ if error.is_eof() => anyhow!("line {first_line}: the file ends in the middle of this message"),
        0 | 1 => anyhow!("line {first_line}, column {}: {cause}", error.column()),
        line => anyhow!("line {first_line}: {cause} (on line {})", first_line + line - 1),
    }
}

#[cfg(test)]
mod tests {
    use leveret::limits::MAX_KEY_BYTES;

    use super::*;

    fn parsed(text: &str) -> Result<Vec<Publish>, String> {
        let mut publishes = Vec::new();
        let outcome = parse(text, |message| {
            publishes.push(message.publish);
            Ok(())
        });
        outcome.map(|_| publishes).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn every_layout_gives_the_same_messages() {
        let expected = vec![Publish::new("a", "k").headers([("n", 1)]), Publish::new("", "")];
        let lines: Vec<_> = expected.iter().map(|publish| serde_json::to_string(publish).unwrap()).collect();
        assert_eq!(lines[1], r#"{"exchange":"","routing_key":""}"#);
        for text in [
            lines.join("\n"),
            format!("```json\n# first\n{} // second\n{}\n```", lines[0], lines[1]),
            format!("\r\n{}\r\n\r\n", lines.join(" \r\n")),
            serde_json::to_string_pretty(&expected).unwrap(),
            format!("{}\n{}", lines[0], r#"{"exchange": "", "headers": null, "payload": [1]}"#),
        ] {
            assert_eq!(parsed(&text).as_ref(), Ok(&expected), "{text}");
        }
    }

    #[test]
    fn a_priority_and_an_expiration_are_read_from_every_kind_of_record() {
        let properties = r#""properties": {"priority": 7, "expiration": "500"}"#;
        let wrapper = format!(r#"{{"exchange_name": "a", "routing_keys": [""], {properties}}}"#);
        for line in [
            r#"{"exchange": "a", "priority": 7, "expiration": 500}"#.to_owned(),
            r#"{"exchange": "a", "priority": "7", "expiration": "500"}"#.to_owned(),
            format!(r#"{{"exchange": "a", "payload_bytes": 2, {properties}}}"#),
            format!(r#"{{"exchange": "a", "type": "published", "routing_keys": [""], {properties}}}"#),
            format!(r#"{{"exchange": "amq.rabbitmq.trace", "properties": {{"priority": 1, "headers": {wrapper}}}}}"#),
        ] {
            let expected = Publish { priority: Some(7), expiration: Some(500), ..Publish::new("a", "") };
            assert_eq!(parsed(&line), Ok(vec![expected]), "{line}");
        }
    }

    #[test]
    fn errors_name_the_line_and_the_cause() {
        let long_key = format!(r#"{{"exchange": "a", "routing_key": "{}"}}"#, "k".repeat(MAX_KEY_BYTES + 1));
        for (line, cause) in [
            (r#"{"exchange": "a", "routingKey": "k"}"#, r#"did you mean "routing_key"?"#),
            (r#"{"routing_key": "k"}"#, r#"no "exchange""#),
            (r#"{"exchange": 5}"#, "column 14: invalid type: integer `5`, expected a string"),
            (r#"{"exchange": "a""#, "ends in the middle"),
            ("{\"exchange\": \"a\"\n{}", "(on line 4)"),
            (r#"{"exchanges": []}"#, "a definitions file"),
            ("exchange,key", "as a JSON object"),
            ("7", "expected a message such as"),
            (r#"{"exchange": "a", "priority": 256}"#, "from 0 to 255, not 256"),
            (
                r#"{"exchange": "a", "expiration": "5s"}"#,
                r#"milliseconds, such as 500 or "500", up to ten years, not "5s""#,
            ),
            (r#"{"exchange": "a", "properties": {"expiration": -1}}"#, "not -1"),
            (r#"{"exchange": "a", "Priority": 1}"#, r#"did you mean "priority"?"#),
            (r#"{"exchange": "a", "expect": "billing"}"#, "a list of queue names"),
            (r#"{"exchange": "a", "expected": []}"#, r#"did you mean "expect"?"#),
            (&long_key, "the limit is 4096"),
        ] {
            let error = parsed(&format!("{{\"exchange\": \"a\"}}\n\n{line}")).unwrap_err();
            assert!(error.starts_with("line 3") && error.contains(cause), "{error}");
        }
    }
}
