//! Loads the `SOURCE` argument, which names files, a scenario or a preset, and picks the traffic for it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use leveret::Topology;
use leveret::definitions::{Definitions, Version, Warning, WarningRule};

use super::files::{self, DefinitionsFile};
use super::management::{self, Access, Client};
use super::messages::{self, Message};
use super::presets::{self, Messages, Preset};
use super::scenario::{Scenario, ScenarioFile};
use super::traffic::{self, Purpose, Traffic};
use crate::routing::Publish;
use crate::support::provenance::without_credentials;
use crate::support::suggest;
use crate::support::terminal::{self, quote};

const DEFAULT_SEED: u64 = 1;
/// The vhost that every broker starts with.
pub const ROOT_VHOST: &str = "/";

/// The arguments that name a topology and its traffic.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct SourceArgs {
    /// A RabbitMQ definitions.json, Topology Operator YAML, or a folder of them (`-` is standard input); a broker's
    /// management URL; a scenario .toml; or a preset (`leveret presets` lists them)
    #[arg(value_name = "SOURCE", value_hint = clap::ValueHint::AnyPath)]
    pub source: Option<String>,

    /// Publishes to replay, one JSON object a line; `-` is standard input
    #[arg(long, value_name = "FILE")]
    pub messages: Option<PathBuf>,

    /// The vhost of messages that name none [default: the only vhost that has queues, else /]
    #[arg(long, value_name = "NAME")]
    pub vhost: Option<String>,

    /// Seeds made-up traffic and presets [default: 1]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,

    #[arg(long, value_name = "VERSION", help = Self::RABBITMQ_HELP)]
    pub rabbitmq: Option<Version>,

    #[command(flatten)]
    pub access: Access,
}

impl SourceArgs {
    /// The help of `--rabbitmq`, for the commands that declare the flag themselves.
    pub const RABBITMQ_HELP: &str =
        "Follow the rules of RabbitMQ 3.13, 4.0, 4.1, 4.2 or 4.3 [default: the file's rabbit_version, else 4.3]";

    /// The paths that these arguments name, if they are files.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.source.as_deref().map(Path::new).into_iter().chain(self.messages.as_deref())
    }

    /// Loads `SOURCE`, or the default preset if there is none.
    pub fn load(&self) -> Result<Source> {
        self.load_named(self.source.as_deref().unwrap_or(presets::DEFAULT))
    }

    /// Loads `name` in place of `SOURCE`. Warnings about the file go to standard error.
    pub fn load_named(&self, name: &str) -> Result<Source> {
        // Naming it in the error, as a missing file, would show its password.
        let is_other_uri = name.contains("://") && !management::is_url(name);
        ensure!(!is_other_uri, "a URL as SOURCE starts with http:// or https://; an AMQP URI goes after --uri");
        let source = match name {
            messages::STANDARD_INPUT => self.load_path(Path::new(name))?,
            _ if management::is_url(name) => self.load_file(&self.download(name)?)?,
            _ if is_scenario(name) => self.load_scenario(name)?,
            _ => self.load_topology(name, Path::new(""))?,
        };
        source.warnings().for_each(terminal::warn);
        Ok(source)
    }

    /// Reads `SOURCE` and the `others` as one file, for a caller that needs its bytes as well: a pipe has them only once.
    /// `None` if `SOURCE` is a scenario or a preset, or does not exist.
    pub fn read_file(&self, others: &[String]) -> Result<Option<DefinitionsFile>> {
        if let Some(url) = self.source.as_deref().filter(|name| management::is_url(name) && others.is_empty()) {
            return self.download(url).map(Some);
        }
        let names = Vec::from_iter(self.source.iter().chain(others));
        let is_file = |name: &str| {
            let is_path =
                !is_scenario(name) && Path::new(name).exists() && preset_named(name, Path::new(name)).is_none();
            is_path || name == messages::STANDARD_INPUT
        };
        match names.iter().find(|name| !is_file(name)) {
            None => self.read_paths(&Vec::from_iter(names.iter().map(Path::new))).map(Some),
            Some(_) if others.is_empty() => Ok(None),
            Some(name) => bail!(
                "{} is no definitions file, manifest or folder, and only those can be merged",
                quote(&without_credentials(name))
            ),
        }
    }

    /// Loads `file` in place of `SOURCE`, and leaves its warnings to the caller.
    pub fn load_file(&self, file: &DefinitionsFile) -> Result<Source> {
        let definitions = file.load(self.rabbitmq)?;
        self.apply_to(Source::from_definitions(&file.name, definitions, self.seed.unwrap_or(DEFAULT_SEED)))
    }

    fn download(&self, url: &str) -> Result<DefinitionsFile> {
        let client = Client::new(url, &self.access)?;
        Ok(DefinitionsFile { name: client.name().into(), bytes: client.definitions()?, merged: None })
    }

    fn read_paths(&self, paths: &[&Path]) -> Result<DefinitionsFile> {
        let standard_input = Path::new(messages::STANDARD_INPUT);
        let is_taken = paths.contains(&standard_input) && self.messages.as_deref() == Some(standard_input);
        ensure!(!is_taken, "standard input can hold the definitions or the messages, not both");
        files::read(paths, self.vhost.as_deref(), self.rabbitmq)
    }

    /// Loads a file or a folder, prints the remarks on its manifests, and gives its warnings their places.
    fn load_path(&self, path: &Path) -> Result<Source> {
        let file = self.read_paths(&[path])?;
        file.merged.iter().flat_map(|merged| &merged.remarks).for_each(terminal::warn);
        let mut source = self.load_file(&file)?;
        for warning in &mut source.definitions.warnings {
            if let Some(text) = file.with_place(&warning.text) {
                warning.text = text;
            }
        }
        Ok(source)
    }

    fn load_scenario(&self, name: &str) -> Result<Source> {
        let file = ScenarioFile::read(Path::new(name))?;
        let merged = Self {
            source: None,
            messages: self.messages.clone().or_else(|| file.messages()),
            vhost: self.vhost.clone().or_else(|| file.vhost()),
            seed: self.seed.or(file.seed()),
            ..self.clone()
        };
        let mut source = merged.load_topology(file.topology(), file.folder()).with_context(|| name.to_owned())?;
        name.clone_into(&mut source.name);
        source.follow(file)?;
        Ok(source)
    }

    /// Loads a file or a folder, relative to `folder`, or failing that a preset.
    fn load_topology(&self, name: &str, folder: &Path) -> Result<Source> {
        let path = folder.join(name);
        if let Some(preset) = preset_named(name, &path) {
            return self.apply_to(Source::from_preset(preset, self.seed.unwrap_or(DEFAULT_SEED)));
        }
        if path.try_exists().is_ok_and(|exists| !exists) {
            let hint = suggest::hint(name, Preset::all().iter().map(|preset| preset.name));
            let advice = if hint.is_empty() { "; `leveret presets` lists the presets" } else { &hint };
            bail!("{} is neither a file nor a preset{advice}", quote(&path.to_string_lossy()))
        }
        let scenario = path.join("scenario.toml");
        if self.source.is_some() && scenario.is_file() {
            terminal::note(format_args!(
                "a folder gives only a topology; for its traffic, pass {}",
                scenario.display()
            ));
        }
        Ok(Source { name: name.to_owned(), ..self.load_path(&path)? })
    }

    fn apply_to(&self, mut source: Source) -> Result<Source> {
        source.messages.clone_from(&self.messages);
        if let Some(version) = self.rabbitmq {
            source.definitions.set_version(version);
        }
        if let Some(vhost) = &self.vhost {
            source.definitions.name_vhost(vhost);
            source.vhost.clone_from(vhost);
        } else if let Some(path) = self.messages.as_ref().filter(|_| source.definitions.is_nameless) {
            let mut sample = Vec::new();
            messages::for_each(path, |message| {
                sample.push(message);
                Ok(())
            })?;
            source.take_vhost_name_from(sample.iter().map(|message| &message.publish));
            source.sample = Some(sample);
        }
        Ok(source)
    }
}

/// A broker's export has `/` whether or not anyone uses it.
fn default_vhost(definitions: &Definitions) -> &str {
    let is_alone = definitions.vhosts.len() == 1;
    let mut in_use = definitions.vhosts.iter().filter(|(_, topology)| is_alone || !topology.queues.is_empty());
    match (in_use.next(), in_use.next()) {
        (Some((only, _)), None) => only,
        _ => ROOT_VHOST,
    }
}

fn is_scenario(name: &str) -> bool {
    Path::new(name).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

/// The preset of this name, unless there is a file at `path`. A folder does not count: it may hold the preset's results.
fn preset_named(name: &str, path: &Path) -> Option<Preset> {
    Preset::named(name).filter(|_| !path.exists() || path.is_dir())
}

/// A loaded topology, and what is known about its traffic.
pub struct Source {
    /// The path or preset, as the user gave it.
    pub name: String,
    /// With the scenario's queue limits applied.
    pub definitions: Definitions,
    pub scenario: Option<Scenario>,
    pub preset: Option<Preset>,
    /// A file to replay, in place of any other traffic.
    pub messages: Option<PathBuf>,
    /// The vhost of messages that name none. The definitions may not have it.
    pub vhost: String,
    pub seed: u64,
    preset_messages: Option<Messages>,
    /// The contents of [`messages`](Self::messages), if loading had to read them: a pipe has them only once.
    sample: Option<Vec<Message>>,
}

impl Source {
    pub fn from_definitions(name: &str, definitions: Definitions, seed: u64) -> Self {
        let vhost = default_vhost(&definitions).to_owned();
        let name = name.to_owned();
        Self {
            name,
            definitions,
            scenario: None,
            preset: None,
            messages: None,
            vhost,
            seed,
            preset_messages: None,
            sample: None,
        }
    }

    pub fn from_preset(preset: Preset, seed: u64) -> Self {
        let (topology, messages) = preset.generate(seed);
        let plain = Self::from_definitions(preset.name, topology.into(), seed);
        Self { preset: Some(preset), preset_messages: Some(messages), ..plain }
    }

    /// The same preset with about `size` bindings.
    pub fn resized(&self, size: usize) -> Result<Self> {
        let preset = self.preset.with_context(|| format!("only a preset can be resized, and {} is none", self.name))?;
        let mut resized = Self::from_preset(preset.resized(size)?, self.seed);
        resized.definitions.set_version(self.definitions.version());
        resized.name.clone_from(&self.name);
        resized.messages.clone_from(&self.messages);
        if let Some(scenario) = &self.scenario {
            resized.follow(scenario.file().clone())?;
        }
        Ok(resized)
    }

    /// The export of one vhost has no name, so it takes the name that a sample gives, if all its messages agree.
    pub fn take_vhost_name_from<'p>(&mut self, sample: impl IntoIterator<Item = &'p Publish>) {
        let mut names = sample.into_iter().map(|publish| publish.vhost.as_deref());
        if self.definitions.is_nameless
            && let Some(Some(first)) = names.next()
            && names.all(|name| name == Some(first))
        {
            self.definitions.name_vhost(first);
            first.clone_into(&mut self.vhost);
        }
    }

    fn follow(&mut self, file: ScenarioFile) -> Result<()> {
        let Some(topology) = self.definitions.vhosts.get_mut(&self.vhost) else { return Err(self.missing_vhost()) };
        self.scenario = Some(file.apply_to(topology)?);
        Ok(())
    }

    /// The warnings about the file. Ignored settings are left out, because each command names those that matter to it.
    pub fn warnings(&self) -> impl Iterator<Item = &Warning> {
        self.definitions.warnings.iter().filter(|warning| warning.rule != WarningRule::IgnoredSetting)
    }

    /// The topology of [`vhost`](Self::vhost).
    pub fn topology(&self) -> Result<&Topology> {
        self.definitions.vhosts.get(&self.vhost).ok_or_else(|| self.missing_vhost())
    }

    fn missing_vhost(&self) -> anyhow::Error {
        const LISTED: usize = 10;
        let vhosts = &self.definitions.vhosts;
        let mut known: Vec<_> = vhosts.keys().take(LISTED).map(|name| quote(name).to_string()).collect();
        known.extend((vhosts.len() > LISTED).then(|| "…".to_owned()));
        anyhow!("{} has no vhost {}; choose one with --vhost: {}", self.name, quote(&self.vhost), known.join(", "))
    }

    fn streams(&self) -> Option<&Scenario> {
        self.scenario.as_ref().filter(|scenario| scenario.has_streams())
    }

    /// The messages that the user described, in a file or as a scenario's streams.
    pub fn given_messages(&self) -> Result<Option<Vec<Publish>>> {
        Ok(self.whole_messages()?.map(|messages| messages.into_iter().map(|message| message.publish).collect()))
    }

    /// The same messages, with all that a file says about each.
    pub fn whole_messages(&self) -> Result<Option<Vec<Message>>> {
        if let Some(sample) = self.sample.as_ref().filter(|sample| !sample.is_empty()) {
            return Ok(Some(sample.clone()));
        }
        match (&self.messages, self.streams()) {
            (Some(path), _) => messages::read_whole(path).map(Some),
            (None, Some(scenario)) => scenario.messages(self.seed).map(|message| Ok(Some(message?.0.into()))).collect(),
            (None, None) => Ok(None),
        }
    }

    /// The cycle to publish: the messages file, else the scenario's streams, else the preset's own messages, else
    /// messages made from the bindings. It is never empty.
    pub fn traffic(&self, purpose: Purpose) -> Result<Traffic> {
        let mut traffic = traffic::Builder::new(&self.vhost);
        if let Some(path) = &self.messages {
            let mut push = |message: &Message| traffic.push_sized(&message.publish, message.payload_size);
            match &self.sample {
                Some(sample) => sample.iter().try_for_each(push)?,
                None => messages::for_each(path, |message| push(&message))?,
            }
            ensure!(!traffic.is_empty(), "{} holds no messages", messages::label(path));
        } else if let Some(scenario) = self.streams() {
            for message in scenario.messages(self.seed) {
                let (publish, payload_size) = message?;
                traffic.push_sized(&publish, payload_size)?;
            }
        } else if let Some(messages) = &self.preset_messages {
            self.topology()?;
            messages.iter().take(traffic::DEFAULT_CYCLE).try_for_each(|publish| traffic.push(&publish))?;
        } else {
            let made = traffic::from_bindings(self.topology()?, self.seed, purpose);
            made.into_iter().try_for_each(|publish| traffic.push(&publish))?;
            ensure!(!traffic.is_empty(), "{}", self.nothing_to_publish());
        }
        Ok(traffic.finish())
    }

    fn nothing_to_publish(&self) -> String {
        let busy = self.definitions.vhosts.iter().find(|(_, topology)| !topology.queues.is_empty());
        let advice = busy.map(|(vhost, _)| format!("; try --vhost {}", quote(vhost))).unwrap_or_default();
        format!("{}: vhost {} has no queue or binding to make traffic for{advice}", self.name, quote(&self.vhost))
    }
}
