//! The routing layer and definitions files, through the public API.

mod control_plane;
mod corpus;
mod dead_letters;
mod definitions;
mod exports;
mod fuzz;
mod generate;
mod import;
mod model;
#[path = "../support/mutate.rs"]
mod mutate;
mod properties;
mod regressions;
mod settings;

use leveret::{Header, QueueId, RouteError, Router, Scratch, Snapshot, Topology};

/// The sorted names of the queues that get a message, or the code of its refusal.
type Answer = Result<Vec<String>, &'static str>;

fn answer(snapshot: &Snapshot, routed: Result<&[QueueId], &RouteError>) -> Answer {
    let name = |&id| snapshot.queue_name(id).expect("routed to a queue that exists").to_owned();
    let mut names: Vec<_> = routed.map_err(RouteError::code)?.iter().map(name).collect();
    names.sort();
    Ok(names)
}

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
