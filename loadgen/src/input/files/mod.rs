//! Reads a topology as it is kept in a repository: a definitions file, Kubernetes manifests, or a folder of either.
//!
//! Whatever is named becomes one [`DefinitionsFile`]. A single definitions file stays as it is written. Anything else is
//! joined into the text of one such file, which remembers where each of its entries came from.
//!
//! | Module | Does |
//! | --- | --- |
//! | `folder` | finds the files in a folder that are about RabbitMQ |
//! | `unrendered` | refuses Terraform, Helm charts and templates |
//! | `yaml` | parses YAML, within limits |
//! | `manifests`, `kinds`, `spec`, `remark` | translate the Messaging Topology Operator's resources into entries |
//! | `merge` | joins the entries |

mod folder;
mod kinds;
mod manifests;
mod merge;
mod remark;
mod spec;
mod unrendered;
mod yaml;

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use leveret::definitions::{self, Definitions, MAX_FILE_BYTES, Version, outline};

pub use self::merge::Merged;
use self::merge::Merger;
pub use self::remark::{Remark, RemarkRule};
use super::ROOT_VHOST;
use super::messages::STANDARD_INPUT;
use crate::support::terminal::escape;

const YAML_EXTENSIONS: [&str; 2] = ["yaml", "yml"];
/// What stands for the name of a file that was piped in.
pub const STANDARD_INPUT_NAME: &str = "standard input";

/// A line of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub file: Arc<str>,
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", escape(&self.file), self.line)
    }
}

/// A definitions file, either as it is written or as it was merged from others.
pub struct DefinitionsFile {
    pub name: Arc<str>,
    pub bytes: Vec<u8>,
    pub merged: Option<Merged>,
}

impl DefinitionsFile {
    /// A byte past the limit is enough for loading to refuse it.
    pub fn read(name: &str, reader: io::Result<impl Read>) -> Result<Self> {
        let mut bytes = Vec::new();
        reader.and_then(|reader| reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).context(name.to_owned())?;
        Ok(Self { name: name.into(), bytes, merged: None })
    }

    fn open(path: &Path) -> Result<Self> {
        if path == STANDARD_INPUT {
            return Self::read(STANDARD_INPUT_NAME, Ok(io::stdin().lock()));
        }
        let name = path.strip_prefix(".").unwrap_or(path).display().to_string();
        let bytes = fs::metadata(path).map_or(0, |metadata| metadata.len());
        ensure!(bytes <= MAX_FILE_BYTES, "{name}: larger than the limit of {} GiB", MAX_FILE_BYTES >> 30);
        Self::read(&name, File::open(path))
    }

    /// The contents as text, with any bytes that are no text replaced.
    pub fn lossy_text(&self) -> String {
        definitions::read_text(&self.bytes[..]).unwrap_or_else(|_| String::from_utf8_lossy(&self.bytes).into_owned())
    }

    /// Loads the topology by the rules of `version`, or else of the version that the file names.
    pub fn load(&self, version: Option<Version>) -> Result<Definitions> {
        let mut definitions = Definitions::from_slice_for(&self.bytes, version).map_err(|error| self.restate(error))?;
        if self.merged.as_ref().is_some_and(|merged| merged.has_account_manifests) {
            definitions.unread.insert("the manifests for users and permissions");
        }
        Ok(definitions)
    }

    /// Where the user wrote an entry of this file.
    pub fn place_of(&self, entry: outline::Entry<'_>) -> Option<Place> {
        match &self.merged {
            Some(merged) => merged.place(entry.section, entry.index).cloned(),
            None => Some(Place { file: self.name.clone(), line: entry.line }),
        }
    }

    /// Gives an error of the library the name and the line of the file that the user wrote.
    pub fn restate(&self, error: definitions::Error) -> anyhow::Error {
        match &self.merged {
            Some(_) => {
                anyhow!("{}", self.with_place(error.cause()).unwrap_or(format!("{}: {}", self.name, error.cause())))
            }
            None if error.is_syntax() => {
                unrendered::explain(error.into(), &self.lossy_text()).context(self.name.clone())
            }
            None => anyhow!(error).context(self.name.clone()),
        }
    }

    /// For a merged file, rewrites a text of the library that starts with an entry's position to start with its place.
    pub fn with_place(&self, text: &str) -> Option<String> {
        let (section, index, rest) = split_position(text)?;
        let place = self.merged.as_ref()?.place(section, index)?;
        Some(if rest.starts_with(':') { format!("{place}{rest}") } else { format!("{place}: the binding{rest}") })
    }
}

/// Splits a text that starts with the position of an entry, such as `queues[3]`, into the section, the index and the rest.
pub fn split_position(text: &str) -> Option<(&'static str, usize, &str)> {
    let (section, rest) = text.split_once('[')?;
    let (index, rest) = rest.split_once(']')?;
    Some((outline::SECTIONS.iter().find(|known| **known == section)?, index.parse().ok()?, rest))
}

/// Reads files and folders as one topology. `-` is standard input. `vhost` and `version` are the user's choices.
pub fn read(paths: &[&Path], vhost: Option<&str>, version: Option<Version>) -> Result<DefinitionsFile> {
    let name = paths.iter().map(|path| super::messages::label(path)).collect::<Vec<_>>().join(", ");
    let (mut files, passed_over) = collect(paths)?;
    if matches!(&files[..], [Found { is_yaml: false, .. }]) && passed_over.is_empty() {
        return Ok(files.remove(0).file);
    }

    let mut merger = Merger::new(version.is_some());
    merger.merged.passed_over = passed_over;
    for Found { file, is_yaml } in files {
        let name = file.name.clone();
        let text = definitions::read_text(&file.bytes[..]).context(name.clone())?;
        if is_yaml { merger.add_manifests(&name, &text) } else { merger.add_definitions(file, &text) }.context(name)?;
    }
    let (bytes, merged) = merger.finish(vhost.unwrap_or(ROOT_VHOST))?;
    ensure!(
        merged.manifest_files + merged.parts.len() > 0,
        "{name}: found no RabbitMQ definitions in JSON, and no exchange, queue, binding, policy or vhost in a manifest \
         of the Messaging Topology Operator"
    );
    Ok(DefinitionsFile { name: name.into(), bytes, merged: Some(merged) })
}

struct Found {
    file: DefinitionsFile,
    is_yaml: bool,
}

/// The files that `paths` stand for, each once, and the names of the JSON files in folders that are passed over.
fn collect(paths: &[&Path]) -> Result<(Vec<Found>, Vec<String>)> {
    let (mut found, mut passed_over, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    for &named in paths {
        let label = || named.display().to_string();
        unrendered::check_path(named).with_context(label)?;
        let is_folder = named.is_dir() && named != STANDARD_INPUT;
        if !is_folder && has_extension(named, &YAML_EXTENSIONS) {
            yaml::check_size(fs::metadata(named).with_context(label)?.len()).with_context(label)?;
        }
        for path in if is_folder { folder::candidates(named)? } else { vec![named.to_owned()] } {
            if !seen.insert(fs::canonicalize(&path).unwrap_or_else(|_| path.clone())) {
                continue;
            }
            let file = DefinitionsFile::open(&path)?;
            let text = file.lossy_text();
            if is_folder && !folder::is_relevant(&path, &text) {
                passed_over.extend(has_extension(&path, &["json"]).then(|| file.name.to_string()));
                continue;
            }
            unrendered::check_path(&path).context(file.name.clone())?;
            // A pipe has no name to go by, and Kubernetes takes manifests in JSON too, which is a form of YAML.
            let is_yaml = has_extension(&path, &YAML_EXTENSIONS) || manifests::mentions_the_operator(&text);
            found.push(Found { file, is_yaml });
        }
    }
    Ok((found, passed_over))
}

pub(super) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|extension| found.eq_ignore_ascii_case(extension)))
}
