//! Example messages for the findings that are about a queue's settings, and so hold for any message that it gets.

use super::finding::Finding;
use crate::routing::Publish;
use crate::routing::search::{Budget, Entry, Graph, Node, Question};

/// What the search for one example may take. Past that, the example is sent to the queue by name.
const STEPS: usize = 2000;

pub(super) fn attach(graph: &Graph<'_>, findings: &mut [Finding]) {
    for finding in findings.iter_mut().filter(|finding| finding.wants_example) {
        let Some(name) = finding.queue.as_deref() else { continue };
        let by_binding = graph.snapshot.queue_id(name).and_then(|queue| reaching(graph, Node::Queue(queue)));
        finding.example = Some(by_binding.unwrap_or_else(|| Publish::new("", name)));
    }
}

fn reaching(graph: &Graph<'_>, queue: Node) -> Option<Publish> {
    let budget = Budget::new(STEPS);
    graph.entrances(queue, &budget).ok()?.into_iter().find_map(|entrance| {
        let name = Some(&*graph.exchange(entrance).name).filter(|name| !name.is_empty())?;
        let example = Question::default().reaching(Entry::new(graph, entrance), queue).answer(&budget).ok()??;
        (!example.depends_on_picks()).then(|| example.published_to(name))
    })
}
