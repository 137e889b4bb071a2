//! Joins definitions files and manifests into the text of one definitions file.
//!
//! The library then loads and judges that text like any other file, so its rules exist only once. The library names an
//! entry by its position, as in `queues[3]`, and [`Merged`] turns such a position back into a file and a line.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use leveret::Value;
use leveret::definitions::{MAX_FILE_BYTES, Version, outline};
use serde::Serializer;
use serde_json::{Value as Json, json};

use super::manifests::Manifests;
use super::remark::Remark;
use super::{DefinitionsFile, Place, unrendered};
use crate::input::ROOT_VHOST;

/// The sections whose entries belong to a vhost, and may leave it out in the export of one vhost.
const OF_A_VHOST: [&str; 5] = ["parameters", "policies", "exchanges", "queues", "bindings"];

/// Where the parts of a merged topology came from.
#[derive(Default)]
pub struct Merged {
    /// The place of each entry, by section and position.
    places: BTreeMap<&'static str, Vec<Place>>,
    /// The definitions files that went into it.
    pub parts: Vec<DefinitionsFile>,
    /// How many files with manifests went into it.
    pub manifest_files: usize,
    /// The JSON files in a folder that hold no definitions.
    pub passed_over: Vec<String>,
    pub remarks: Vec<Remark>,
    /// Whether there are manifests for users or permissions, which are not read.
    pub(super) has_account_manifests: bool,
}

impl Merged {
    pub(super) fn place(&self, section: &str, index: usize) -> Option<&Place> {
        self.places.get(section)?.get(index)
    }
}

/// The entries so far.
#[derive(Default)]
pub(super) struct Merger {
    pub merged: Merged,
    /// Each section's entries as JSON objects, each with a flag that says whether it lacks its vhost.
    sections: BTreeMap<&'static str, Vec<(Vec<u8>, bool)>>,
    bytes: u64,
    /// The version of RabbitMQ that the files state, with the first file that does.
    version: Option<(Version, Arc<str>)>,
    is_from_lavinmq: bool,
    /// Whether `--rabbitmq` was given, so that the files need not agree on a version.
    is_version_chosen: bool,
    names_a_vhost: bool,
    listed_vhosts: BTreeSet<String>,
    /// The vhosts that manifests use, each with the first resource that does.
    vhosts_of_manifests: BTreeMap<String, Place>,
    manifests: Manifests,
}

impl Merger {
    pub fn new(is_version_chosen: bool) -> Self {
        Self { is_version_chosen, ..Self::default() }
    }

    pub fn add_manifests(&mut self, name: &Arc<str>, text: &str) -> Result<()> {
        let mut manifests = std::mem::take(&mut self.manifests);
        let has_resources = manifests.read(name, text, self)?;
        self.merged.manifest_files += usize::from(has_resources);
        self.manifests = manifests;
        Ok(())
    }

    pub fn add_from_manifest(&mut self, section: &'static str, entry: &Json, place: &Place) -> Result<()> {
        self.names_a_vhost = true;
        match (section, entry["name"].as_str(), entry["vhost"].as_str()) {
            ("vhosts", Some(name), _) => drop(self.listed_vhosts.insert(name.to_owned())),
            (_, _, Some(vhost)) => drop(self.vhosts_of_manifests.entry(vhost.to_owned()).or_insert(place.clone())),
            _ => {}
        }
        self.push(section, serde_json::to_vec(entry)?, false, place.clone());
        self.check_size()
    }

    pub fn add_definitions(&mut self, file: DefinitionsFile, text: &str) -> Result<()> {
        let exporter = outline::read(text, |entry| {
            let lacks_vhost = OF_A_VHOST.contains(&entry.section) && entry.get("vhost").is_none();
            self.names_a_vhost |= !lacks_vhost;
            if let ("vhosts", Some(name)) = (entry.section, entry.get("name").and_then(Value::as_str)) {
                self.listed_vhosts.insert(name.to_owned());
            }
            let (mut json, fields) = (Vec::new(), entry.fields.iter().map(|(name, value)| (name, value)));
            serde_json::Serializer::new(&mut json).collect_map(fields).expect("what was read from JSON can be written");
            let place = Place { file: file.name.clone(), line: entry.line };
            self.push(entry.section, json, lacks_vhost && !entry.fields.is_empty(), place);
        });
        let exporter = exporter.map_err(|error| unrendered::explain(error.into(), text))?;
        self.is_from_lavinmq |= exporter.is_lavinmq;
        if let Some(version) = exporter.version.filter(|_| !self.is_version_chosen) {
            let (first, other) = self.version.get_or_insert((version, file.name.clone()));
            ensure!(*first == version, "this is for RabbitMQ {version}, and {other} for {first}; pass --rabbitmq");
        }
        self.merged.parts.push(file);
        self.check_size()
    }

    fn push(&mut self, section: &'static str, json: Vec<u8>, lacks_vhost: bool, place: Place) {
        self.bytes += json.len() as u64;
        self.sections.entry(section).or_default().push((json, lacks_vhost));
        self.merged.places.entry(section).or_default().push(place);
    }

    fn check_size(&self) -> Result<()> {
        ensure!(self.bytes <= MAX_FILE_BYTES, "the files together pass the limit of {} GiB", MAX_FILE_BYTES >> 30);
        Ok(())
    }

    /// The text of the merged file. Entries that name no vhost are put into `default_vhost`, unless no entry names one.
    pub fn finish(mut self, default_vhost: &str) -> Result<(Vec<u8>, Merged)> {
        self.list_vhosts_that_exist(default_vhost)?;
        let mut text = Vec::from(b"{");
        if let Some((version, _)) = &self.version {
            write!(text, r#""rabbit_version": "{version}.0", "#)?;
        }
        if self.is_from_lavinmq {
            write!(text, r#""lavinmq_version": "", "#)?;
        }
        for (number, &section) in outline::SECTIONS.iter().enumerate() {
            write!(text, "{}\"{section}\": [", if number > 0 { ", " } else { "" })?;
            for (index, (json, lacks_vhost)) in self.sections.get(section).into_iter().flatten().enumerate() {
                write!(text, "{}{{", if index > 0 { ", " } else { "" })?;
                if *lacks_vhost && self.names_a_vhost {
                    write!(text, "\"vhost\": {}, ", json!(default_vhost))?;
                }
                // The entry's own opening brace has been written above.
                text.extend(&json[1..]);
            }
            text.push(b']');
        }
        text.push(b'}');
        self.merged.remarks.extend(self.manifests.finish());
        Ok((text, self.merged))
    }

    /// Manifests, and the export of one vhost, are applied to a running broker that has their vhost already. So that
    /// vhost counts as listed. But where some vhosts are declared, a manifest that names another is likely a mistake.
    fn list_vhosts_that_exist(&mut self, default_vhost: &str) -> Result<()> {
        let mut existing = std::mem::take(&mut self.vhosts_of_manifests);
        existing.retain(|vhost, _| vhost == ROOT_VHOST || self.listed_vhosts.is_empty());
        let mut entries =
            self.sections.iter().flat_map(|(section, entries)| entries.iter().zip(&self.merged.places[section]));
        if let Some((_, place)) = entries.find(|((_, lacks_vhost), _)| *lacks_vhost && self.names_a_vhost) {
            existing.insert(default_vhost.to_owned(), place.clone());
        }
        for (vhost, place) in existing {
            if !self.listed_vhosts.contains(&vhost) {
                self.push("vhosts", serde_json::to_vec(&json!({"name": vhost}))?, false, place);
            }
        }
        Ok(())
    }
}
