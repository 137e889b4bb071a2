//! Writes a capture as a scenario, with a comment on where each figure came from.

use std::fmt::{self, Display, Formatter};

use leveret::Value;

use super::consumers::{QueueActivity, Rejects, Speed};
use super::mix::{Origin, Stream};
use super::{Capture, DEFINITIONS_FILE};
use crate::input::scenario::limits::{MAX_CONSUMERS, MAX_PAYLOAD_BYTES, RATES};
use crate::routing::{Publish, describe};
use crate::support::terminal::{self, counted};
use crate::support::units::{seconds, short};

const QUEUES_NAMED: usize = 6;

const KEY: &str = "\
#   measured  The broker counted it.
#   bound     The worst figure that the counters make plausible. The real one may be much better.
#   guess     The broker does not show it. Put in the real figure if you know it.";

/// Whether a scenario can express the message. TOML has no null, and no bytes.
pub fn can_write(message: &Publish) -> bool {
    message.headers.iter().all(|(_, value)| header_value(value).is_some())
}

pub struct ScenarioText<'a>(pub &'a Capture);

impl Display for ScenarioText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let capture = self.0;
        let broker = capture.broker();
        writeln!(f, "# The traffic of {broker}, watched for {}.", seconds(capture.seconds))?;
        writeln!(f, "{KEY}\n\nversion = 1\ntopology = \"{DEFINITIONS_FILE}\"\nvhost = {}", string(&capture.vhost))?;

        writeln!(f, "\n[load]")?;
        let rate = capture.streams.iter().map(|stream| stream.rate).sum::<f64>().max(*RATES.start());
        let has_stand_ins = capture.streams.iter().any(|stream| stream.origin == Origin::StandIn);
        let basis = if has_stand_ins { "measured, with the stand-ins below added" } else { "measured" };
        field(f, "rate", rounded(rate), basis)?;
        field(f, "arrival", "\"steady\"", "guess: the counters show no bursts; try \"poisson\"")?;
        field(f, "duration", format_args!("\"{:.0}s\"", capture.seconds), "as long as the capture")?;

        if !capture.streams.is_empty() {
            writeln!(
                f,
                "\n# Each weight is a number of messages a second. Together the streams give each queue its measured rate."
            )?;
        }
        capture.streams.iter().try_for_each(|stream| self.stream(f, stream))?;
        let some_expire = capture.streams.iter().any(|stream| stream.message.expiration.is_some());
        capture.queues.iter().try_for_each(|(name, activity)| queue(f, name, activity, some_expire))
    }
}

impl ScenarioText<'_> {
    fn stream(&self, f: &mut Formatter<'_>, stream: &Stream) -> fmt::Result {
        let Stream { message, queues, .. } = stream;
        writeln!(f, "\n[[stream]]")?;
        match &queues[..] {
            [] => writeln!(f, "# It reaches none of the queues in the definitions.")?,
            _ => writeln!(f, "# It reaches {}.", describe::names(queues, QUEUES_NAMED))?,
        }
        let (of_key, of_weight) = match stream.origin {
            Origin::Traced => ("measured", "measured"),
            Origin::Guessed => ("guess: made from the bindings", "guess: fitted to the measured rates"),
            Origin::StandIn => {
                ("guess: stands in for messages whose route was not found", "measured: what the queue lacked")
            }
        };
        writeln!(f, "exchange = {}", string(&message.exchange))?;
        field(f, "key", template(&message.routing_key), of_key)?;
        if let Some(headers) = table(&message.headers).filter(|_| !message.headers.is_empty()) {
            field(f, "headers", headers, of_key)?;
        }
        for (name, property) in [("priority", message.priority.map(u64::from)), ("expiration", message.expiration)] {
            property.map_or(Ok(()), |value| field(f, name, value, "measured"))?;
        }
        field(f, "weight", rounded(stream.rate), of_weight)?;

        let held = queues.iter().find_map(|queue| self.0.queues.get(queue)?.message_bytes);
        match (stream.bytes, held) {
            (Some(bytes), _) => field(f, "size", bytes, "measured: the mean"),
            (None, Some(bytes)) => {
                field(f, "size", (bytes as u64).min(MAX_PAYLOAD_BYTES), "guess: the mean of what a queue held")
            }
            (None, None) => Ok(()),
        }
    }
}

/// `some_expire` says whether any of the scenario's messages has an expiration of its own.
fn queue(f: &mut Formatter<'_>, name: &str, activity: &QueueActivity, some_expire: bool) -> fmt::Result {
    let QueueActivity { consumers, working, .. } = *activity;
    // The default is one consumer that takes no time, but a queue that is taken for a delay queue would get none.
    let may_pass_for_delay_queue = activity.has_dead_letter_exchange && (activity.has_ttl || some_expire);
    let is_default = working == 1 && activity.speed.is_unknown() && !may_pass_for_delay_queue;
    if is_default && activity.publish_rate == 0.0 && activity.speed == Speed::Idle {
        return Ok(());
    }
    let (incoming, outgoing) = (short(activity.publish_rate), short(activity.consume_rate));
    writeln!(f, "\n[[queue]]\n# Measured: {incoming}/s published to it, and {outgoing}/s consumed.")?;
    if let Some(held) = activity.messages.filter(|&held| held > consumers) {
        writeln!(f, "# It held {}, but a scenario starts with empty queues.", counted(held as usize, "message"))?;
    }
    writeln!(f, "name = {}", string(name))?;
    let basis = match consumers {
        _ if consumers == working => "measured".into(),
        0 => "guess: it is read with basic.get, or by consumers that come and go".into(),
        _ => format!("measured: {consumers}, which do not compete"),
    };
    // `simulate` lists a queue among its assumptions only if nothing is said about its consumers.
    field(f, if is_default { "# consumers" } else { "consumers" }, working.min(MAX_CONSUMERS), &basis)?;

    let no_delay = |f: &mut Formatter<'_>, reason| writeln!(f, "# Guess: the consumers take no time. {reason}");
    match activity.speed {
        Speed::Measured { delay_seconds, backlog_seconds } => {
            field(f, "delay", time(delay_seconds), &format!("measured: over {} of backlog", seconds(backlog_seconds)))?;
        }
        Speed::Bound { delay_seconds } => {
            field(f, "delay_at_most", time(delay_seconds), "bound: a speed shows only while there is a backlog")?;
        }
        Speed::Stalled => field(f, "stalled", true, "measured: messages waited throughout, and none was finished")?,
        Speed::Unacknowledged => no_delay(f, "They do not acknowledge, so the broker cannot tell their speed.")?,
        Speed::Stream => no_delay(f, "The broker does not show how far behind a stream's consumers are.")?,
        Speed::Idle => no_delay(f, "They got no message.")?,
        Speed::NoConsumers => {}
    }
    if let Some(Rejects { share, times, requeue }) = activity.rejects {
        field(f, "reject", rounded(share), "measured: deliveries that were never acknowledged")?;
        field(f, "reject_times", times, "guess: the fewest that explain the rejections")?;
        field(f, "requeue", requeue, "measured: from the redeliveries")?;
    }
    Ok(())
}

fn field(f: &mut Formatter<'_>, name: &str, value: impl Display, basis: &str) -> fmt::Result {
    writeln!(f, "{:<27} # {basis}", format!("{name} = {value}"))
}

/// To four significant digits.
fn rounded(number: f64) -> f64 {
    format!("{number:.3e}").parse().unwrap_or(number)
}

fn time(seconds: f64) -> String {
    if seconds < 1e-3 { format!("\"{:.0}ns\"", seconds * 1e9) } else { format!("\"{}ms\"", rounded(seconds * 1e3)) }
}

/// A JSON string is a TOML string too, once every control character in it is escaped.
fn string(text: &str) -> String {
    let mut line = Vec::new();
    terminal::write_json_line(&mut line, &text).expect("memory takes any text");
    String::from_utf8_lossy(line.trim_ascii_end()).into_owned()
}

/// A template that gives exactly `text`.
fn template(text: &str) -> String {
    string(&text.replace('{', "{{").replace('}', "}}"))
}

fn table(fields: &[leveret::Header<'_>]) -> Option<String> {
    let pairs = fields.iter().map(|(name, value)| Some(format!("{} = {}", string(name), header_value(value)?)));
    Some(format!("{{ {} }}", pairs.collect::<Option<Vec<_>>>()?.join(", ")))
}

fn header_value(value: &Value<'_>) -> Option<String> {
    Some(match value {
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) if number.is_finite() => format!("{number:?}"),
        Value::Str(text) => template(text),
        Value::Array(items) => format!("[{}]", items.iter().map(header_value).collect::<Option<Vec<_>>>()?.join(", ")),
        Value::Table(fields) => format!("{{ table = {} }}", table(fields)?),
        Value::Void | Value::Bytes(_) | Value::Float(_) => return None,
    })
}
