//! Routing one message through a vhost before and after a change. Nothing is reported that has not passed here.

use std::collections::BTreeSet;
use std::sync::Arc;

use ahash::AHashSet;
use leveret::{QueueId, RouteError, Scratch};

use super::report::{Change, Doubt, Sought};
use super::side::Side;
use crate::routing::Publish;
use crate::routing::search::{self, Budget, Example};

pub(super) struct Comparison<'a> {
    old: &'a Side<'a>,
    new: &'a Side<'a>,
    sought: Sought,
    hashed_headers: BTreeSet<&'a str>,
    scratches: [Scratch; 2],
    /// For each old queue, the index of the new one with its name.
    successors: Vec<Option<usize>>,
    /// For each new queue, the number of the last message that it got and its predecessor did not.
    marks: Vec<usize>,
    pub(super) tried: usize,
    /// Each message once, and without its causes yet.
    pub(super) changes: Vec<Change>,
    listed: AHashSet<Publish>,
    /// The queues that some listed message loses.
    pub(super) lost: AHashSet<Arc<str>>,
    pub(super) gained: AHashSet<Arc<str>>,
}

impl<'a> Comparison<'a> {
    pub(super) fn new(old: &'a Side<'a>, new: &'a Side<'a>, sought: Sought) -> Self {
        let mut successors = vec![None; old.snapshot.queue_slots()];
        for (id, queue) in old.snapshot.queues() {
            successors[id.index()] = new.snapshot.queue_id(&queue.name).map(|id| id.index());
        }
        let marks = vec![0; new.snapshot.queue_slots()];
        let hashed_headers = search::hashed_headers([old, new].map(|side| side.vhost().topology));
        let (scratches, changes, listed, lost, gained) = Default::default();
        Self { old, new, sought, hashed_headers, scratches, successors, marks, tried: 0, changes, listed, lost, gained }
    }

    /// Returns whether the fate of `message` differs, and if so lists it.
    pub(super) fn differs(&mut self, message: &Publish) -> bool {
        self.tried += 1;
        if self.listed.contains(message) {
            return true;
        }
        let Self { old, new, scratches: [old_scratch, new_scratch], successors, marks, tried: mark, .. } = self;
        let (before, after) = (old.route(message, old_scratch), new.route(message, new_scratch));
        let [old_error, new_error] = [&before, &after].map(|routed| routed.as_ref().err().map(RouteError::code));
        let (before, after): (&[QueueId], &[QueueId]) = (before.unwrap_or_default(), after.unwrap_or_default());

        // Marking keeps this linear in the queues reached.
        after.iter().for_each(|queue| marks[queue.index()] = *mark);
        let lost = old.sorted_names(before.iter().copied().filter(|queue| {
            successors[queue.index()].is_none_or(|successor| std::mem::take(&mut marks[successor]) != *mark)
        }));
        let gained = new.sorted_names(after.iter().copied().filter(|queue| marks[queue.index()] == *mark));
        let refusal_differs = old_error.is_some() != new_error.is_some() && !old.ignore.matches(&message.exchange);
        let differs_otherwise = self.sought == Sought::Any && (refusal_differs || !gained.is_empty());
        if lost.is_empty() && !differs_otherwise {
            return false;
        }

        let (message, stranded) = (message.clone(), after.is_empty());
        self.lost.extend(lost.iter().cloned());
        self.gained.extend(gained.iter().cloned());
        self.listed.insert(message.clone());
        self.changes.push(Change { message, gained, lost, stranded, old_error, new_error, causes: Vec::new() });
        true
    }

    /// Lists `example`, or a message like it that the hashes on its way do send where it should go.
    pub(super) fn confirm(&mut self, example: Example<'_>, exchange: &str, budget: &Budget) -> Result<(), Doubt> {
        let (depends_on_picks, message) = (example.depends_on_picks(), example.published_to(exchange));
        if self.differs(&message) {
            return Ok(());
        }
        if let Err(RouteError::Unsupported { exchange, .. }) = self.old.route(&message, &mut self.scratches[0]) {
            return Err(Doubt::Plugin(exchange));
        }
        if !depends_on_picks {
            return Err(Doubt::TooLarge);
        }
        let hashed_headers = self.hashed_headers.clone();
        let is_shown = search::variants(&message, &hashed_headers, budget).any(|variant| self.differs(&variant));
        if is_shown { Ok(()) } else { Err(Doubt::Hash) }
    }
}
