//! Runs every rule on one vhost.

use std::cell::LazyCell;

use anyhow::Result;
use leveret::Destination;

use super::finding::Finding;
use super::scope::Scope;
use super::{arguments, bindings, dead_letters, drops, examples, graph, policies, redundancy, sample};
use crate::routing::Publish;
use crate::routing::search::Graph;

/// The findings in the topology and in these `messages` to it, errors first.
pub(super) fn inspect(scope: Scope<'_>, messages: &[&Publish]) -> Result<Vec<Finding>> {
    let (vhost, mut findings) = (scope.vhost, Vec::new());
    bindings::inspect(scope, &mut findings);
    redundancy::inspect(scope, &mut findings);
    graph::inspect(scope, &mut findings);
    arguments::inspect(scope, &mut findings);

    // The graph costs about as much as loading did, so it is built only for a use.
    let graph = LazyCell::new(|| Graph::new(vhost));
    if vhost.topology.bindings.iter().any(|binding| matches!(binding.destination, Destination::Exchange(_))) {
        graph::links::inspect(scope, &graph, &mut findings);
    }
    let has_dead_letters = scope.queues().any(|(id, _)| scope.settings(id).dead_letter_exchange.is_some());

    let roles = if has_dead_letters { dead_letters::inspect(scope, &graph, &mut findings) } else { Default::default() };
    policies::inspect(scope, &roles.dead_letter_queues, &mut findings);
    drops::inspect(scope, &roles.unpublished, &mut findings);
    if findings.iter().any(|finding| finding.wants_example) {
        examples::attach(&graph, &mut findings);
    }

    sample::inspect(vhost, messages, &mut findings)?;
    findings.retain(|finding| !finding.is_about(scope.ignore));
    findings.sort_by_key(Finding::rank);
    Ok(findings)
}
