//! Sources, scenarios, made-up traffic and `bench`.

mod bench;
mod derived_traffic;
mod fuzz;
mod recordings;
mod scenarios;
mod sources;

use std::path::{Path, PathBuf};

use leveret_loadgen::input::{Source, SourceArgs};

/// A path under the workspace's `tests/data`.
fn data(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/data").join(path)
}

fn load(path: &Path, args: SourceArgs) -> Result<Source, String> {
    args.load_named(path.to_str().unwrap()).map_err(|error| format!("{error:#}"))
}
