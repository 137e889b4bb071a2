//! Says what a check has assumed or left out, so that a clean result is not taken for more than it is.

use std::collections::BTreeSet;

use leveret::definitions::Definitions;

use super::scope::{NAMED, Scope};
use crate::input::files::DefinitionsFile;
use crate::routing::{describe, follow};
use crate::support::terminal::counted;

/// The assumptions of all the vhosts that were checked.
#[derive(Default)]
pub(super) struct Assumptions {
    has_dead_letters: bool,
    unmodelled_settings: BTreeSet<String>,
}

impl Assumptions {
    pub fn add(&mut self, scope: Scope<'_>) {
        for (id, queue) in scope.queues() {
            self.has_dead_letters |= scope.settings(id).dead_letter_exchange.is_some();
            // `drops` and `dead_letters` judge a queue's expiry, although the engine does not act on it.
            let settings = follow::unmodelled_settings(queue).filter(|name| !name.ends_with("expires"));
            self.unmodelled_settings.extend(settings.map(str::to_owned));
        }
        let exchanges = scope.vhost.snapshot.exchanges().filter(|(_, it)| !scope.ignore.matches(&it.name));
        self.unmodelled_settings.extend(exchanges.flat_map(|(_, it)| it.ignored_settings()).map(str::to_owned));
    }

    /// One sentence for each. `has_messages` tells whether a sample of real messages was checked too.
    pub fn sentences(&self, definitions: &Definitions, has_messages: bool) -> Vec<String> {
        let mut sentences = Vec::new();
        if !has_messages {
            sentences.push("Not checked: the keys and headers that publishers really send. Pass --messages.".into());
        }
        let components = BTreeSet::from_iter(definitions.parameters.iter().map(|parameter| parameter.component));
        if !components.is_empty() {
            let components = Vec::from_iter(components).join(", ");
            sentences.push(format!("Not checked: the effect of these kinds of parameter: {components}."));
        }
        if !self.unmodelled_settings.is_empty() {
            let settings = Vec::from_iter(&self.unmodelled_settings);
            sentences.push(format!("Not checked: the effect of {}.", describe::names(&settings, 4 * NAMED)));
        }
        sentences.extend(describe::assumed_version(definitions).map(|it| format!("Assumed: {it}. Pass --rabbitmq.")));
        if self.has_dead_letters {
            let sentence = "Assumed for dead letters: the bindings show where applications publish, a message has one \
                            key and no TTL of its own, and publishers give a delay queue only keys that lead on.";
            sentences.push(sentence.into());
        }
        sentences
    }
}

/// For several files or a folder, says how many files were merged, and names those that were passed over.
pub(super) fn about_files(file: &DefinitionsFile) -> Vec<String> {
    let Some(merged) = &file.merged else { return Vec::new() };
    let mut sentences = Vec::new();
    if !merged.passed_over.is_empty() {
        let names = describe::names(&merged.passed_over, NAMED);
        sentences.push(format!("Not checked, because no definitions were recognised in them: {names}."));
    }
    if let files @ 2.. = merged.manifest_files + merged.parts.len() {
        sentences.push(format!("Assumed: the {} that were read describe one broker.", counted(files, "file")));
    }
    sentences
}
