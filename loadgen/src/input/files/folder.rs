//! Finds the files in a folder that describe a RabbitMQ topology.
//!
//! A repository holds much else, and a fault in an unrelated file must not stop a check. So a file in a folder counts
//! only if its contents show that it is about RabbitMQ. From then on it is held to the same rules as a named file.

use std::path::{Path, PathBuf};

use anyhow::Result;
use leveret::definitions::outline::{self, Entry};
use walkdir::{DirEntry, WalkDir};

use super::unrendered::{self, TEMPLATE_EXTENSIONS};
use super::{YAML_EXTENSIONS, has_extension, manifests};

/// Folders that package managers and compilers fill.
const GENERATED: [&str; 2] = ["node_modules", "target"];
/// Fields that show a file to be definitions, even if it cannot be parsed.
const TELLING_FIELDS: [&str; 5] =
    ["\"rabbit_version\"", "\"destination_type\"", "\"auto_delete\"", "\"apply-to\"", "\"exchanges\""];

/// The files under `folder` whose names suggest that they may count, in the order of their paths.
pub(super) fn candidates(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_skipped = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() > 0 && (name.starts_with('.') || GENERATED.contains(&&*name))
    };
    let mut paths = Vec::new();
    for entry in
        WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(|it| !is_skipped(it))
    {
        match entry {
            Ok(entry) if entry.file_type().is_file() && is_candidate(entry.path()) => paths.push(entry.into_path()),
            Ok(_) => {}
            // A link that leads nowhere or back up the tree hides nothing, unless it is named like a file that counts.
            Err(error) if error.path().is_some_and(|path| path.is_symlink() && !is_candidate(path)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(paths)
}

fn is_candidate(path: &Path) -> bool {
    [&["json", "tf", "tofu"][..], &YAML_EXTENSIONS, &TEMPLATE_EXTENSIONS].iter().any(|list| has_extension(path, list))
}

/// Whether the candidate at `path` is about RabbitMQ.
pub(super) fn is_relevant(path: &Path, text: &str) -> bool {
    if manifests::mentions_the_operator(text) || unrendered::is_terraform(text) {
        return true;
    }
    if has_extension(path, &YAML_EXTENSIONS) {
        return path.file_stem().is_some_and(|stem| stem == "kustomization");
    }
    // The results of load tests list queues too.
    if text.contains("\"format_version\"") {
        return false;
    }
    let mut has_entries = false;
    let outcome = outline::read(text, |entry| has_entries |= is_of_rabbitmq(entry));
    let is_broken = outcome.is_err_and(|error| error.is_syntax());
    has_entries || (is_broken && TELLING_FIELDS.iter().any(|field| text.contains(field)))
}

/// Other programs' files have lists named `bindings`, `users` or `parameters` as well.
fn is_of_rabbitmq(entry: Entry<'_>) -> bool {
    matches!(entry.section, "vhosts" | "exchanges" | "queues")
        || ["vhost", "destination", "definition", "password_hash", "tags"]
            .iter()
            .any(|field| entry.get(field).is_some())
}
