//! Finds the file and the line of each finding.
//!
//! Loading keeps no positions, so the file is read once more, and only if there are findings. Each finding lists the
//! [`Key`]s of the entries that it could point at, best first. One pass over the entries then finds the keys' places.
//! Keys are compared by their 64-bit hashes, so that a million bindings pass without their names being copied.

use std::borrow::Cow;
use std::sync::Arc;

use ahash::{AHashMap, RandomState};
use leveret::definitions::WarningRule;
use leveret::definitions::outline::{self, Entry};
use leveret::{Header, Value};

use super::Located;
use crate::analysis::check::finding::Subject;
use crate::input::files::{DefinitionsFile, Place, STANDARD_INPUT_NAME};
use crate::input::{ROOT_VHOST, management};

/// A way to refer to an entry.
#[derive(Hash)]
enum Key<'a> {
    Position {
        section: &'a str,
        index: usize,
    },
    /// An entry that has a field of this name.
    Field {
        section: &'a str,
        name: &'a str,
    },
    Declaration {
        section: &'a str,
        vhost: &'a str,
        name: &'a str,
    },
    Binding {
        vhost: &'a str,
        source: &'a str,
        destination: &'a str,
        key: &'a str,
        arguments: &'a [Header<'a>],
    },
    /// A binding with this name at either end. It stands in for an exchange or a queue that is not declared.
    BindingOf {
        vhost: &'a str,
        name: &'a str,
    },
    /// Any entry in this vhost.
    InVhost(&'a str),
}

pub(super) fn findings(findings: &mut [Located<'_>], file: &DefinitionsFile, is_nameless: bool) {
    // Nobody can open a broker's reply at a line.
    if findings.is_empty() || management::is_url(&file.name) {
        return;
    }
    let hasher = RandomState::new();
    let hashes = |located| Vec::from_iter(keys_of_finding(located, is_nameless).iter().map(|key| hasher.hash_one(key)));
    let wanted = Vec::from_iter(findings.iter().map(hashes));
    let mut places: AHashMap<u64, Vec<Place>> = wanted.iter().flatten().map(|&hash| (hash, Vec::new())).collect();
    // The entries before a fault in the file still have their places, so an error here changes nothing.
    let _ = outline::read(&file.lossy_text(), |entry| {
        for_each_key(entry, |key| {
            // Only a finding about a second declaration needs more than the first place.
            if let Some(found) = places.get_mut(&hasher.hash_one(key)).filter(|found| found.len() < 2) {
                found.extend(file.place_of(entry));
            }
        });
    });

    for (located, hashes) in findings.iter_mut().zip(&wanted) {
        let found = hashes.iter().map(|hash| &places[hash]).find(|found| !found.is_empty());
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

fn keys_of_finding<'a>(located: &'a Located<'_>, is_nameless: bool) -> Vec<Key<'a>> {
    let (finding, vhost) = (&located.finding, located.vhost.filter(|_| !is_nameless).unwrap_or(ROOT_VHOST));
    let declaration = |section, name| Key::Declaration { section, vhost, name };
    let mut keys = match &finding.subject {
        Some(Subject::Entry(section, index)) => vec![Key::Position { section, index: *index }],
        Some(Subject::Field { section, name }) => vec![Key::Field { section, name }],
        Some(Subject::Policy { name, operator: true }) => vec![declaration("parameters", name)],
        // A warning from loading does not tell an operator policy from a policy.
        Some(Subject::Policy { name, .. }) => vec![declaration("policies", name), declaration("parameters", name)],
        Some(Subject::Binding(binding)) => {
            let (source, destination) = (&binding.source, binding.destination.name());
            vec![Key::Binding { vhost, source, destination, key: &binding.key, arguments: &binding.arguments }]
        }
        Some(Subject::Place(_)) | None => Vec::new(),
    };
    for (section, name) in [("queues", &finding.queue), ("exchanges", &finding.exchange)] {
        if let Some(name) = name {
            keys.extend([declaration(section, name), Key::BindingOf { vhost, name }]);
        }
    }
    if keys.is_empty() && located.vhost.is_some() {
        keys.push(Key::InVhost(vhost));
    }
    keys
}

fn for_each_key(entry: Entry<'_>, mut take: impl FnMut(Key<'_>)) {
    let text = |field| match entry.get(field) {
        Some(Value::Int(number)) => Some(Cow::Owned(number.to_string())),
        other => other?.as_str().map(Cow::Borrowed),
    };
    let section = entry.section;
    let vhost = &text(if section == "vhosts" { "name" } else { "vhost" }).unwrap_or(ROOT_VHOST.into());
    take(Key::Position { section, index: entry.index });
    take(Key::InVhost(vhost));
    entry.fields.iter().for_each(|(name, _)| take(Key::Field { section, name }));
    if section == "bindings" {
        let [source, destination, key] =
            &["source", "destination", "routing_key"].map(|it| text(it).unwrap_or_default());
        let arguments = if let Some(Value::Table(arguments)) = entry.get("arguments") { &arguments[..] } else { &[] };
        take(Key::Binding { vhost, source, destination, key, arguments });
        take(Key::BindingOf { vhost, name: source });
        take(Key::BindingOf { vhost, name: destination });
    } else if let Some(name) = &text("name") {
        take(Key::Declaration { section, vhost, name });
    }
}
