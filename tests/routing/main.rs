//! The routing layer and definitions files, through the public API.

mod cliffs;
mod control_plane;
mod corpus;
mod dead_letters;
mod definitions;
mod exports;
mod fuzz;
mod import;
#[path = "../support/mutate.rs"]
mod mutate;
mod properties;
mod queue_map;
mod regressions;
mod settings;
mod shared;
mod subjects;

use leveret::{Header, Router, Scratch, Snapshot, Topology};
use shared::{Answer, answer};

fn route(snapshot: &Snapshot, exchange: &str, key: &str, headers: &[Header<'_>]) -> Answer {
    answer(snapshot, snapshot.route(exchange, key, headers, &mut Scratch::new()).as_deref())
}

fn queues(names: &[&str]) -> Answer {
    Ok(names.iter().map(ToString::to_string).collect())
}

/// The text of a file under `tests/data`.
fn data(path: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/data/{path}", env!("CARGO_MANIFEST_DIR"))).expect(path)
}

fn load(topology: &Topology) -> Router {
    let router = Router::new();
    router.load(topology).unwrap();
    router
}
