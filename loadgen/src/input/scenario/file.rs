//! Reading a scenario file, and checking it against its topology.

use std::fs::File;
use std::path::{Path, PathBuf};

use ahash::AHashMap;
use anyhow::{Context, Result, ensure};
use leveret::{Router, Topology, definitions};
use rand::distr::weighted::WeightedIndex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde::Deserialize;
use toml::Spanned;

use super::fields::Count;
use super::limits::MAX_CYCLE;
use super::load::{Load, LoadTable, PhaseTable};
use super::queue::{self, Consumers, QueueTable};
use super::stream::Stream;
use super::template::Draws;
use super::text::Text;
use crate::input::traffic::DEFAULT_CYCLE;
use crate::routing::Publish;
use crate::support::suggest;
use crate::support::terminal::{quote, thousands};

const VERSION: i64 = 1;
const MAX_FILE_BYTES: usize = 16 << 20;

/// The memory that a cycle's keys and headers may take, unless the file sets its length, and if it does.
const DEFAULT_CYCLE_BYTES: f64 = 128e6;
const MAX_CYCLE_BYTES: f64 = 1e9;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(rename = "version")]
    _version: Option<i64>,
    topology: String,
    vhost: Option<String>,
    seed: Option<u64>,
    messages: Option<Spanned<PathBuf>>,
    cycle: Option<Spanned<Count<1, MAX_CYCLE>>>,
    #[serde(default)]
    load: LoadTable,
    #[serde(default)]
    phase: Vec<PhaseTable>,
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

/// A scenario that is well formed, but not yet checked against its topology.
#[derive(Clone, Debug)]
pub struct ScenarioFile {
    text: Text,
    document: Document,
}

impl ScenarioFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = File::open(path).and_then(definitions::read_text);
        Self::parse(path, text.with_context(|| format!("cannot read {}", path.display()))?)
    }

    /// `path` names the file in errors, and other files are looked for beside it.
    pub fn parse(path: &Path, text: String) -> Result<Self> {
        ensure!(text.len() <= MAX_FILE_BYTES, "{}: a scenario is limited to {MAX_FILE_BYTES} bytes", path.display());
        let text = Text { path: path.to_owned(), toml: text };
        let Versioned { version } = text.parse()?;
        if let Some(version) = version.filter(|version| *version.get_ref() != VERSION) {
            let cause = format!("this leveret reads scenarios of version {VERSION}, not {}", version.get_ref());
            return Err(text.error_at(version.span(), cause));
        }
        let document: Document = text.parse()?;
        // Showing the line, as other errors do, would show the URL's password.
        ensure!(
            !document.topology.contains("://"),
            "{}: a scenario's topology cannot be a URL; `leveret capture` saves a broker's as a file",
            path.display()
        );
        Ok(Self { document, text })
    }

    pub fn folder(&self) -> &Path {
        self.text.path.parent().unwrap_or(Path::new(""))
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
        let Document { stream: streams, messages, load, phase: phases, queue: queues, .. } = &self.document;
        if let Some(messages) = messages.as_ref().filter(|_| !streams.is_empty()) {
            return Err(self.text.error_at(messages.span(), "give a messages file or streams, not both"));
        }
        self.check_exchanges(topology)?;
        let weights = self.weights()?;
        Ok(Scenario {
            load: load.read(phases, &self.text)?,
            consumers: queue::apply_all(queues, topology, &self.text)?,
            cycle: weights.as_ref().map_or(Ok(0), |weights| self.cycle(weights))?,
            weights,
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
            return Err(self.text.error_at(stream.span(), cause));
        }
        Ok(())
    }

    fn weights(&self) -> Result<Option<WeightedIndex<f64>>> {
        let Some(first) = self.document.stream.first() else { return Ok(None) };
        let weight = |stream: &Stream| match &stream.weight {
            None => Ok(1.0),
            Some(weight) if (0.0..=1e12).contains(weight.get_ref()) => Ok(*weight.get_ref()),
            Some(weight) => Err(self.text.error_at(weight.span(), "a weight must be from 0 to 1e12")),
        };
        let weights: Vec<_> = self.document.stream.iter().map(weight).collect::<Result<_>>()?;
        WeightedIndex::new(weights)
            .map(Some)
            .map_err(|_| self.text.error_at(first.span(), "every stream's weight is zero"))
    }

    /// How many messages the streams make: as many as the file asks for, or else as fit.
    fn cycle(&self, weights: &WeightedIndex<f64>) -> Result<usize> {
        let mut mean_bytes = 0.0;
        for (stream, weight) in self.document.stream.iter().zip(weights.weights()) {
            mean_bytes += stream.typical_bytes(&self.text)? as f64 * weight / weights.total_weight();
        }
        let Some(asked) = &self.document.cycle else {
            return Ok(((DEFAULT_CYCLE_BYTES / mean_bytes) as usize).clamp(1, DEFAULT_CYCLE));
        };
        let most = (MAX_CYCLE_BYTES / mean_bytes) as u64;
        if asked.get_ref().0 > most {
            let cause = format!("the keys and headers of more than {} such messages would pass 1 GB", thousands(most));
            return Err(self.text.error_at(asked.span(), format_args!("cycle is too long: {cause}")));
        }
        Ok(asked.get_ref().0 as usize)
    }
}

/// A scenario file, checked against its topology.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub load: Load,
    /// One for each `[[queue]]`, in the order of the file.
    pub consumers: Vec<Consumers>,
    /// Of the streams, if there are any.
    weights: Option<WeightedIndex<f64>>,
    cycle: usize,
    file: ScenarioFile,
}

impl Scenario {
    pub(crate) fn file(&self) -> &ScenarioFile {
        &self.file
    }

    pub fn has_streams(&self) -> bool {
        self.weights.is_some()
    }

    /// One cycle of the streams' messages, each with its payload size if its stream sets one.
    pub fn messages(&self, seed: u64) -> impl Iterator<Item = Result<(Publish, Option<u32>)>> {
        let mut draws = Draws { rng: SmallRng::seed_from_u64(seed), sequence: 0 };
        (0..self.cycle).map_while(move |sequence| {
            draws.sequence = sequence;
            let stream = &self.file.document.stream[draws.rng.sample(self.weights.as_ref()?)];
            Some(stream.draw(&mut draws, &self.file.text))
        })
    }
}
