//! One vhost of one of the two files.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use std::{panic, thread};

use anyhow::Result;
use leveret::definitions::Definitions;
use leveret::{QueueId, RouteError, Scratch, Snapshot, Topology};

use crate::analysis::ignore::Ignore;
use crate::input::Source;
use crate::routing::Publish;
use crate::routing::vhost::{self, Vhost};

static NOTHING: LazyLock<Topology> = LazyLock::new(Topology::default);

pub(super) struct Side<'a> {
    pub(super) name: &'a str,
    pub(super) definitions: &'a Definitions,
    /// `None` if the file has no such vhost.
    topology: Option<&'a Topology>,
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) ignore: &'a Ignore,
}

impl<'a> Side<'a> {
    pub(super) fn of(source: &'a Source, vhost: Option<&'a str>, ignore: &'a Ignore) -> Result<Self> {
        let name = vhost.unwrap_or(&source.vhost);
        let (definitions, topology) = (&source.definitions, source.definitions.vhosts.get(name));
        Ok(Self { name, definitions, topology, snapshot: vhost::load(topology.unwrap_or(&NOTHING))?, ignore })
    }

    pub(super) fn exists(&self) -> bool {
        self.topology.is_some()
    }

    pub(super) fn vhost(&self) -> Vhost<'_> {
        Vhost { topology: self.topology.unwrap_or(&NOTHING), snapshot: &self.snapshot }
    }

    pub(super) fn route<'s>(&self, message: &Publish, scratch: &'s mut Scratch) -> Result<&'s [QueueId], RouteError> {
        if !self.exists() {
            return Err(RouteError::UnknownExchange(message.exchange.clone()));
        }
        self.snapshot.route(message.exchange.as_str(), &message.routing_key, &message.headers, scratch)
    }

    /// The queues that the file binds and does not declare.
    pub(super) fn undeclared_queues(&self) -> BTreeSet<&Arc<str>> {
        self.definitions.undeclared_queues.get(self.name).into_iter().flatten().collect()
    }

    /// The names of those `queues` that are not ignored.
    pub(super) fn sorted_names(&self, queues: impl Iterator<Item = QueueId>) -> Vec<Arc<str>> {
        let mut names: Vec<_> = queues.filter_map(|id| Some(self.snapshot.queue(id)?.name.clone())).collect();
        names.retain(|name| !self.ignore.matches(name));
        names.sort_unstable();
        names
    }
}

/// Does `work` for the old and the new side at once.
pub(super) fn on_both<T: Send, R: Send>([old, new]: [T; 2], work: impl Fn(T) -> Result<R> + Sync) -> Result<[R; 2]> {
    thread::scope(|scope| {
        let new = scope.spawn(|| work(new));
        Ok([work(old)?, new.join().unwrap_or_else(|payload| panic::resume_unwind(payload))?])
    })
}
