//! Routing the same messages through one vhost before and after a change.

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use leveret::{QueueId, RouteError, Scratch, Snapshot, Topology};
use serde::Serialize;

use super::Report;
use super::causes::Edits;
use crate::messages::Publish;
use crate::source::Source;
use crate::vhost::{self, Vhost};

static NOTHING: LazyLock<Topology> = LazyLock::new(Topology::default);

/// A message whose fate differs.
#[derive(Serialize)]
pub(super) struct Change {
    pub(super) message: Publish,
    pub(super) gained: Vec<Arc<str>>,
    pub(super) lost: Vec<Arc<str>>,
    /// Whether it reaches no queue any more.
    #[serde(skip)]
    pub(super) stranded: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) old_error: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) new_error: Option<&'static str>,
    pub(super) causes: Vec<String>,
}

/// One vhost of one file.
pub(super) struct Side<'a> {
    pub(super) name: &'a str,
    /// `None` if the file has no such vhost.
    topology: Option<&'a Topology>,
    snapshot: Arc<Snapshot>,
}

impl<'a> Side<'a> {
    pub(super) fn of(source: &'a Source, vhost: Option<&'a str>) -> Result<Self> {
        let name = vhost.unwrap_or(&source.vhost);
        let topology = source.definitions.vhosts.get(name);
        Ok(Self { name, topology, snapshot: vhost::load(topology.unwrap_or(&NOTHING))? })
    }

    pub(super) fn exists(&self) -> bool {
        self.topology.is_some()
    }

    pub(super) fn vhost(&self) -> Vhost<'_> {
        Vhost { topology: self.topology.unwrap_or(&NOTHING), snapshot: &self.snapshot }
    }

    /// The queues that `message` reaches, or the code of its refusal.
    fn route<'s>(&'s self, message: &Publish, scratch: &'s mut Scratch) -> (&'s [QueueId], Option<&'static str>) {
        if !self.exists() {
            return (&[], Some("not_found"));
        }
        let routed = self.snapshot.route(message.exchange.as_str(), &message.routing_key, &message.headers, scratch);
        (routed.as_ref().copied().unwrap_or_default(), routed.as_ref().err().map(RouteError::code))
    }

    fn sorted_names(&self, queues: impl Iterator<Item = QueueId>) -> Vec<Arc<str>> {
        let mut names: Vec<_> = queues.filter_map(|id| Some(self.snapshot.queue(id)?.name.clone())).collect();
        names.sort_unstable();
        names
    }
}

pub(super) struct Comparison<'a> {
    old: &'a Side<'a>,
    new: &'a Side<'a>,
    /// For each old queue, the index of the new one with its name.
    successors: Vec<Option<usize>>,
    /// For each new queue, the number of the last message that it got and its predecessor did not.
    marks: Vec<usize>,
    /// Worked out when the first change needs them.
    edits: Option<Edits<'a>>,
}

impl<'a> Comparison<'a> {
    pub(super) fn new(old: &'a Side<'a>, new: &'a Side<'a>) -> Self {
        let mut successors = vec![None; old.snapshot.queue_slots()];
        for (id, queue) in old.snapshot.queues() {
            successors[id.index()] = new.snapshot.queue_id(&queue.name).map(|id| id.index());
        }
        let marks = vec![0; new.snapshot.queue_slots()];
        Self { old, new, successors, marks, edits: None }
    }

    /// Reports each of `messages` whose fate differs.
    pub(super) fn try_all(mut self, messages: impl IntoIterator<Item = Publish>) -> Result<Report> {
        let mut report = Report::default();
        let (mut old_scratch, mut new_scratch) = (Scratch::new(), Scratch::new());
        for message in messages {
            report.messages_tried += 1;
            let (before, old_error) = self.old.route(&message, &mut old_scratch);
            let (after, new_error) = self.new.route(&message, &mut new_scratch);
            let (gained, lost) = self.difference(before, after, report.messages_tried);
            if gained.is_empty() && lost.is_empty() && old_error.is_some() == new_error.is_some() {
                continue;
            }
            let stranded = after.is_empty();
            let mut change = Change { message, gained, lost, stranded, old_error, new_error, causes: Vec::new() };
            let edits = match &mut self.edits {
                Some(edits) => edits,
                None => self.edits.insert(Edits::between(self.old, self.new)?),
            };
            change.causes = edits.behind(&change);
            report.changes.push(change);
        }
        Ok(report)
    }

    /// The queues gained and lost, in time linear in the queues reached. `mark` is new for each call, and not zero.
    fn difference(&mut self, before: &[QueueId], after: &[QueueId], mark: usize) -> (Vec<Arc<str>>, Vec<Arc<str>>) {
        let Self { successors, marks, .. } = self;
        after.iter().for_each(|queue| marks[queue.index()] = mark);
        let lost = self.old.sorted_names(before.iter().copied().filter(|queue| {
            successors[queue.index()].is_none_or(|successor| std::mem::take(&mut marks[successor]) != mark)
        }));
        (self.new.sorted_names(after.iter().copied().filter(|queue| marks[queue.index()] == mark)), lost)
    }
}
