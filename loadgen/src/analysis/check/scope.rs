//! What the rules look at, and what they share in naming it.

use std::hash::Hash;
use std::sync::Arc;

use indexmap::IndexMap;
use leveret::definitions::Object;
use leveret::policy::{Origin, Policy};
use leveret::{Queue, QueueId, QueueSettings};

use crate::analysis::ignore::Ignore;
use crate::routing::describe;
use crate::routing::vhost::Vhost;

/// How many names a sentence lists. JSON has them all.
pub(super) const NAMED: usize = 5;

/// One vhost, with what its file and the command line say about it.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub vhost: Vhost<'a>,
    /// What it names is routed through like anything else, and never reported.
    pub ignore: &'a Ignore,
    pub policies: &'a [&'a Policy],
    /// What a shovel fills or reads.
    pub shovelled: &'a [&'a Object],
}

impl<'a> Scope<'a> {
    /// The queues that are not ignored.
    pub fn queues(self) -> impl Iterator<Item = (QueueId, &'a Queue)> {
        self.vhost.snapshot.queues().filter(|(_, queue)| !self.ignore.matches(&queue.name))
    }

    pub fn is_ignored(self, queue: QueueId) -> bool {
        self.ignore.matches(self.name(queue))
    }

    pub fn queue(self, id: QueueId) -> &'a Queue {
        self.vhost.snapshot.queue(id).expect("the id is from this snapshot")
    }

    pub fn settings(self, id: QueueId) -> &'a QueueSettings {
        self.vhost.snapshot.queue_settings(id).expect("the id is from this snapshot")
    }

    pub fn name(self, id: QueueId) -> &'a Arc<str> {
        &self.queue(id).name
    }

    /// Each name once, in the order given.
    pub fn names(self, queues: impl IntoIterator<Item = QueueId>) -> Vec<Arc<str>> {
        grouped(queues, |&queue| queue).keys().map(|&queue| self.name(queue).clone()).collect()
    }
}

/// The policy that gives `queue` this setting, if one does.
pub(super) fn policy_behind<'a>(queue: &'a Queue, setting: &str) -> Option<&'a Policy> {
    if let Origin::Policy(policy) = queue.setting(setting)?.origin { Some(policy) } else { None }
}

/// One cause is one finding, so cases are sorted by their cause. The causes keep the order in which they first occur.
pub(super) fn grouped<C: Hash + Eq, T>(
    cases: impl IntoIterator<Item = T>,
    mut cause: impl FnMut(&T) -> C,
) -> IndexMap<C, Vec<T>, ahash::RandomState> {
    let mut groups = IndexMap::<_, Vec<_>, _>::default();
    for case in cases {
        groups.entry(cause(&case)).or_default().push(case);
    }
    groups
}

/// `queue "a"`, or `queues "a", "b"`.
pub(super) fn listed(noun: &str, names: &[impl AsRef<str>]) -> String {
    describe::listed(noun, names, NAMED)
}

/// What becomes of those dead letters of `queues` that reach no queue, to follow "the dead letters are".
pub(super) fn lost_or_held(scope: Scope<'_>, mut queues: impl Iterator<Item = QueueId>) -> &'static str {
    match queues.all(|queue| scope.settings(queue).dead_letters_at_least_once) {
        true => "never delivered, and pile up where they were",
        false => "lost",
    }
}
