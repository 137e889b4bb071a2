//! Finds the file and the line of each finding.
//!
//! Loading keeps no positions, so the file is read once more, and only if there are findings. Each finding lists the
//! [`Key`]s of the entries that it could point at, best first. One pass over the entries then finds the keys' places.

use std::sync::Arc;

use ahash::AHashMap;
use leveret::definitions::WarningRule;
use leveret::definitions::outline::{self, Entry};
use leveret::{Headers, Value};

use super::Located;
use crate::analysis::check::finding::Subject;
use crate::input::files::{DefinitionsFile, Place, STANDARD_INPUT_NAME};
use crate::input::{ROOT_VHOST, management};

/// A way to refer to an entry.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Position(&'static str, usize),
    /// A section, and the name of a field that the entry has.
    Field(String, String),
    /// A section, a vhost and a name.
    Declaration(&'static str, String, String),
    /// A vhost, a source, a destination and a routing key, and the arguments.
    Binding([String; 4], Headers),
    /// A binding in a vhost, by either of its ends. It stands in for an exchange or a queue that is not declared.
    BindingOf(String, String),
    /// Any entry in a vhost.
    InVhost(String),
}

pub(super) fn findings(findings: &mut [Located<'_>], file: &DefinitionsFile, is_nameless: bool) {
    // Nobody can open a broker's reply at a line.
    if findings.is_empty() || management::is_url(&file.name) {
        return;
    }
    let wanted = Vec::from_iter(findings.iter().map(|located| keys_of_finding(located, is_nameless)));
    let mut places: AHashMap<&Key, Vec<Place>> = wanted.iter().flatten().map(|key| (key, Vec::new())).collect();
    let wants_fields = places.keys().any(|key| matches!(key, Key::Field(..)));
    // The entries before a fault in the file still have their places, so an error here changes nothing.
    let _ = outline::read(&file.lossy_text(), |entry| {
        for key in keys_of_entry(entry, wants_fields) {
            // Only a finding about a second declaration needs more than the first place.
            if let Some(found) = places.get_mut(&key).filter(|found| found.len() < 2) {
                found.extend(file.place_of(entry));
            }
        }
    });

    for (located, keys) in findings.iter_mut().zip(&wanted) {
        let found = keys.iter().map(|key| &places[key]).find(|found| !found.is_empty());
        let place = match &located.finding.subject {
            Some(Subject::Place(place)) => Some(place),
            _ if located.finding.rule == WarningRule::DeclaredTwice.name() => found.and_then(|found| found.last()),
            _ => found.and_then(|found| found.first()),
        };
        let name = place.map(|place| &place.file).or(file.merged.is_none().then_some(&file.name));
        located.file = name.filter(|name| &***name != STANDARD_INPUT_NAME).map(Arc::clone);
        located.line = place.map(|place| place.line);
    }
}

fn keys_of_finding(Located { finding, vhost, .. }: &Located<'_>, is_nameless: bool) -> Vec<Key> {
    let own_vhost = || vhost.filter(|_| !is_nameless).unwrap_or(ROOT_VHOST).to_owned();
    let declaration = |section, name: &str| Key::Declaration(section, own_vhost(), name.to_owned());
    let mut keys = match &finding.subject {
        Some(Subject::Entry(section, index)) => vec![Key::Position(section, *index)],
        Some(Subject::Field { section, name }) => vec![Key::Field(section.clone(), name.clone())],
        Some(Subject::Policy { name, operator: true }) => vec![declaration("parameters", name)],
        // A warning from loading does not tell an operator policy from a policy.
        Some(Subject::Policy { name, .. }) => vec![declaration("policies", name), declaration("parameters", name)],
        Some(Subject::Binding(binding)) => {
            let names = [&*own_vhost(), &binding.source, binding.destination.name(), &binding.key].map(str::to_owned);
            vec![Key::Binding(names, binding.arguments.clone())]
        }
        Some(Subject::Place(_)) | None => Vec::new(),
    };
    for (section, name) in [("queues", &finding.queue), ("exchanges", &finding.exchange)] {
        if let Some(name) = name {
            keys.extend([declaration(section, name), Key::BindingOf(own_vhost(), name.to_string())]);
        }
    }
    if keys.is_empty() && vhost.is_some() {
        keys.push(Key::InVhost(own_vhost()));
    }
    keys
}

fn keys_of_entry(entry: Entry<'_>, with_fields: bool) -> Vec<Key> {
    let text = |field| match entry.get(field) {
        Some(Value::Int(number)) => Some(number.to_string()),
        other => other?.as_str().map(str::to_owned),
    };
    let vhost = text(if entry.section == "vhosts" { "name" } else { "vhost" }).unwrap_or(ROOT_VHOST.into());
    let mut keys = vec![Key::Position(entry.section, entry.index), Key::InVhost(vhost.clone())];
    if with_fields {
        keys.extend(entry.fields.iter().map(|(name, _)| Key::Field(entry.section.into(), name.to_string())));
    }
    if entry.section == "bindings" {
        let [source, destination, key] =
            ["source", "destination", "routing_key"].map(|it| text(it).unwrap_or_default());
        let arguments = match entry.get("arguments").cloned().map(Value::into_owned) {
            Some(Value::Table(arguments)) => arguments.into_iter().collect(),
            _ => Headers::default(),
        };
        keys.extend([&source, &destination].map(|end| Key::BindingOf(vhost.clone(), end.clone())));
        keys.push(Key::Binding([vhost, source, destination, key], arguments));
    } else {
        keys.extend(text("name").map(|name| Key::Declaration(entry.section, vhost, name)));
    }
    keys
}
