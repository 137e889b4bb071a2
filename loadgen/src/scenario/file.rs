//! Reading a scenario file, and checking it against its topology.

use std::fmt::Display;
use std::fs::File;
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ahash::AHashMap;
use anyhow::{Context, Result, anyhow, ensure};
use leveret::{Overflow, Router, Topology, definitions};
use rand::distr::weighted::WeightedIndex;
use serde::Deserialize;
use toml::Spanned;

use super::stream::Stream;
use super::{Arrival, Load, MAX_PAYLOAD_BYTES, Pace, Scenario, SlowConsumer};
use crate::terminal::{clip, quote};
use crate::{suggest, traffic, units};

const VERSION: i64 = 1;
const MAX_FILE_BYTES: usize = 16 << 20;
/// `{id}` has 24 bits for a message's place in the cycle.
const MAX_CYCLE: usize = 10_000_000;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(rename = "version")]
    _version: Option<i64>,
    topology: String,
    vhost: Option<String>,
    seed: Option<u64>,
    messages: Option<Spanned<PathBuf>>,
    cycle: Option<Spanned<usize>>,
    #[serde(default)]
    load: LoadTable,
    #[serde(default)]
    stream: Vec<Stream>,
    #[serde(default)]
    queue: Vec<QueueTable>,
}

/// Read first, so that a newer file is refused for its version and not for its fields.
#[derive(Deserialize)]
struct Versioned {
    version: Option<Spanned<i64>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct LoadTable {
    duration: Option<Time>,
    count: Option<NonZeroU64>,
    warmup: Option<Time>,
    rate: Option<Spanned<Rate>>,
    arrival: Option<Spanned<ArrivalName>>,
    burst: Option<Spanned<NonZeroU32>>,
    publishers: Option<NonZeroUsize>,
    consumers: Option<NonZeroUsize>,
    workers: Option<usize>,
    size: Option<Spanned<usize>>,
    churn: Option<Rate>,
    max_p99: Option<Time>,
    min_rate: Option<Rate>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ArrivalName {
    Steady,
    Poisson,
    Burst,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct QueueTable {
    name: Spanned<String>,
    delay: Option<Time>,
    #[serde(default)]
    stalled: bool,
    max_length: Option<usize>,
    overflow: Option<OverflowName>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum OverflowName {
    Block,
    DropHead,
    RejectPublish,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Time(Duration);

impl TryFrom<toml::Value> for Time {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = value.as_str().ok_or(r#"expected a time with its unit, in quotes, such as "10s" or "250us""#)?;
        units::parse_duration(text).map(Self)
    }
}

/// Events a second.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Rate(f64);

impl TryFrom<toml::Value> for Rate {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = match value {
            toml::Value::Integer(number) => number.to_string(),
            toml::Value::Float(number) => number.to_string(),
            toml::Value::String(text) => text,
            _ => String::new(),
        };
        units::parse_quantity(&text).map(Self)
    }
}

/// A scenario that is well formed, but not yet checked against its topology.
#[derive(Clone, Debug)]
pub struct ScenarioFile {
    path: PathBuf,
    text: String,
    document: Document,
}

/// An error that names the file and the line, and shows the line.
fn error_at(path: &Path, text: &str, span: Range<usize>, cause: impl Display) -> anyhow::Error {
    let number = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
    let line = clip(text.lines().nth(number).unwrap_or_default().trim(), 100);
    let aside = if line.contains('\u{a0}') { " (the line has a no-break space)" } else { "" };
    anyhow!("{}: line {}: {cause}{aside}\n{line}", path.display(), number + 1)
}

/// Adds a suggestion to serde's "unknown field `a`, expected one of `b`, `c`", and its like for variants,
/// and puts Rust's type names in plain words.
fn reworded(message: &str) -> String {
    const INTEGER_TYPES: [&str; 3] = ["expected i64", "expected u64", "expected usize"];
    let mut names = message.split('`').skip(1).step_by(2);
    let meant = names.next().filter(|_| message.starts_with("unknown ")).map(|typed| suggest::hint(typed, names));
    match (meant, message.split_once(", expected")) {
        (Some(hint), Some((unknown, _))) if !hint.is_empty() => format!("{unknown}{hint}"),
        _ => INTEGER_TYPES.iter().fold(message.to_owned(), |text, name| text.replace(name, "expected a whole number")),
    }
}

impl ScenarioFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = File::open(path).and_then(definitions::read_text);
        Self::parse(path, text.with_context(|| format!("cannot read {}", path.display()))?)
    }

    /// `path` names the file in errors, and other files are looked for beside it.
    pub fn parse(path: &Path, text: String) -> Result<Self> {
        ensure!(text.len() <= MAX_FILE_BYTES, "{}: a scenario is limited to {MAX_FILE_BYTES} bytes", path.display());
        let explain = |error: toml::de::Error| match error.span().filter(|span| span.end > 0) {
            Some(span) => error_at(path, &text, span, reworded(error.message())),
            None => anyhow!("{}: {}", path.display(), error.message()),
        };
        let Versioned { version } = toml::from_str(&text).map_err(explain)?;
        if let Some(version) = version.filter(|version| *version.get_ref() != VERSION) {
            let cause = format!("this leveret reads scenarios of version {VERSION}, not {}", version.get_ref());
            return Err(error_at(path, &text, version.span(), cause));
        }
        let document = toml::from_str(&text).map_err(explain)?;
        Ok(Self { path: path.to_owned(), text, document })
    }

    pub(super) fn error_at(&self, span: Range<usize>, cause: impl Display) -> anyhow::Error {
        error_at(&self.path, &self.text, span, cause)
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// A preset, or a definitions file relative to [`folder`](Self::folder).
    pub fn topology(&self) -> &str {
        &self.document.topology
    }

    pub fn messages(&self) -> Option<PathBuf> {
        self.document.messages.as_ref().map(|path| self.folder().join(path.get_ref()))
    }

    pub fn vhost(&self) -> Option<String> {
        self.document.vhost.clone()
    }

    pub fn seed(&self) -> Option<u64> {
        self.document.seed
    }

    /// Checks the file's names against `topology`, and sets its queue limits there.
    pub fn apply_to(self, topology: &mut Topology) -> Result<Scenario> {
        let Document { stream: streams, messages, cycle, .. } = &self.document;
        if let Some(messages) = messages.as_ref().filter(|_| !streams.is_empty()) {
            return Err(self.error_at(messages.span(), "give a messages file or streams, not both"));
        }
        if let Some(cycle) = cycle.as_ref().filter(|cycle| !(1..=MAX_CYCLE).contains(cycle.get_ref())) {
            return Err(self.error_at(cycle.span(), format_args!("cycle must be from 1 to {MAX_CYCLE} messages")));
        }
        self.check_exchanges(topology)?;
        Ok(Scenario {
            load: self.load()?,
            consumers: self.apply_queues(topology)?,
            streams: streams.clone(),
            weights: self.weights()?,
            cycle: cycle.as_ref().map_or(traffic::DEFAULT_CYCLE, |cycle| *cycle.get_ref()),
            file: self,
        })
    }

    fn check_exchanges(&self, topology: &Topology) -> Result<()> {
        let predeclared = Router::new().topology().exchanges;
        let exchanges = predeclared.iter().chain(&topology.exchanges);
        let is_internal: AHashMap<&str, bool> = exchanges.map(|known| (&*known.name, known.options.internal)).collect();
        for stream in &self.document.stream {
            let name = stream.exchange.get_ref();
            let cause = match is_internal.get(&**name) {
                Some(false) => continue,
                Some(true) => format!("exchange {} is internal, so nobody can publish to it", quote(name)),
                None => format!("no exchange {}{}", quote(name), suggest::hint(name, is_internal.keys().copied())),
            };
            return Err(self.error_at(stream.span(), cause));
        }
        Ok(())
    }

    fn weights(&self) -> Result<Option<WeightedIndex<f64>>> {
        let Some(first) = self.document.stream.first() else { return Ok(None) };
        let weight = |stream: &Stream| match &stream.weight {
            None => Ok(1.0),
            Some(weight) if (0.0..=1e12).contains(weight.get_ref()) => Ok(*weight.get_ref()),
            Some(weight) => Err(self.error_at(weight.span(), "a weight must be from 0 to 1e12")),
        };
        let weights: Vec<_> = self.document.stream.iter().map(weight).collect::<Result<_>>()?;
        WeightedIndex::new(weights).map(Some).map_err(|_| self.error_at(first.span(), "every stream's weight is zero"))
    }

    fn load(&self) -> Result<Load> {
        let table = &self.document.load;
        if let Some(size) = table.size.as_ref().filter(|size| *size.get_ref() > MAX_PAYLOAD_BYTES) {
            return Err(self.error_at(size.span(), format_args!("size is limited to {MAX_PAYLOAD_BYTES} bytes")));
        }
        if let Some(rate) = table.rate.as_ref().filter(|rate| rate.get_ref().0 == 0.0) {
            return Err(self.error_at(rate.span(), "rate must be above 0; leave it out to publish flat out"));
        }
        Ok(Load {
            duration: table.duration.map(|time| time.0),
            count: table.count.map(NonZeroU64::get),
            warmup: table.warmup.map(|time| time.0),
            rate: table.rate.as_ref().map(|rate| rate.get_ref().0),
            arrival: self.arrival()?,
            publishers: table.publishers.map(NonZeroUsize::get),
            consumers: table.consumers.map(NonZeroUsize::get),
            workers: table.workers,
            size: table.size.as_ref().map(|size| *size.get_ref()),
            churn: table.churn.map(|rate| rate.0),
            max_p99: table.max_p99.map(|time| time.0),
            min_rate: table.min_rate.map(|rate| rate.0),
        })
    }

    fn arrival(&self) -> Result<Arrival> {
        let LoadTable { arrival, burst, .. } = &self.document.load;
        match (arrival.as_ref().map(|name| (*name.get_ref(), name.span())), burst) {
            (None | Some((ArrivalName::Steady, _)), None) => Ok(Arrival::Steady),
            (Some((ArrivalName::Poisson, _)), None) => Ok(Arrival::Poisson),
            (None | Some((ArrivalName::Burst, _)), Some(size)) => Ok(Arrival::Burst(*size.get_ref())),
            (Some((ArrivalName::Burst, span)), None) => {
                Err(self.error_at(span, "say how many messages come at once, such as burst = 500"))
            }
            (Some(_), Some(size)) => Err(self.error_at(size.span(), r#"burst goes with arrival = "burst""#)),
        }
    }

    fn apply_queues(&self, topology: &mut Topology) -> Result<Vec<SlowConsumer>> {
        let mut consumers = Vec::new();
        let mut places = AHashMap::new();
        if !self.document.queue.is_empty() {
            places.extend(topology.queues.iter().enumerate().map(|(place, queue)| (queue.name.clone(), Some(place))));
        }
        for table in &self.document.queue {
            let (name, refuse) = (table.name.get_ref(), |cause: String| self.error_at(table.name.span(), cause));
            let Some(place) = places.get_mut(&**name).map(Option::take) else {
                let hint = suggest::hint(name, places.keys().map(|name| &**name));
                return Err(refuse(format!("no queue {}{hint}", quote(name))));
            };
            let place = place.ok_or_else(|| refuse(format!("queue {} is described twice", quote(name))))?;
            topology.queues[place].options = topology.queues[place].effective_options();
            let options = &mut topology.queues[place].options;
            options.capacity = table.max_length.or(options.capacity);
            options.overflow = match table.overflow {
                Some(OverflowName::Block) => Overflow::Block,
                Some(OverflowName::DropHead) => Overflow::DropHead,
                Some(OverflowName::RejectPublish) => Overflow::RejectPublish,
                None => options.overflow,
            };
            let pace = match (table.delay, table.stalled) {
                (None, false) => continue,
                (Some(delay), false) => Pace::Delay(delay.0),
                (None, true) => Pace::Stalled,
                (Some(_), true) => return Err(refuse("a consumer has a delay or is stalled, not both".to_owned())),
            };
            consumers.push(SlowConsumer { queue: name.clone(), pace });
        }
        Ok(consumers)
    }
}
