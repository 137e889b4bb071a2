//! What both these tests and the library's own use. The library runs them once more with every binding forced into one index.

pub mod cases;
pub mod generate;
pub mod model;
pub mod paths;
pub mod twins;

use leveret::{QueueId, RouteError, Snapshot};

/// The sorted names of the queues that get a message, or the code of its refusal.
pub type Answer = Result<Vec<String>, &'static str>;

pub fn answer(snapshot: &Snapshot, routed: Result<&[QueueId], &RouteError>) -> Answer {
    let name = |&id| snapshot.queue_name(id).expect("routed to a queue that exists").to_owned();
    let mut names: Vec<_> = routed.map_err(RouteError::code)?.iter().map(name).collect();
    names.sort();
    Ok(names)
}
