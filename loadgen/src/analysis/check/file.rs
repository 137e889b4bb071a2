//! Mistakes in the file rather than in its topology: what RabbitMQ would refuse, and what loading warns of.

use std::collections::BTreeSet;
use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use leveret::definitions::import::{Refusal, Verdict};
use leveret::definitions::{Object, Warning, WarningRule};
use leveret::{Binding, Destination};

use super::Severity;
use super::finding::{Finding, rule};
use super::scope::{Scope, listed};
use crate::support::suggest;
use crate::support::terminal::quote;

const REPAIRS: [WarningRule; 4] =
    [WarningRule::BadValue, WarningRule::BindingLeftOut, WarningRule::UndeclaredQueue, WarningRule::UnlistedVhost];

/// Each finding with the vhost that it concerns, if only one.
pub(super) fn inspect<'a>(verdict: Option<&'a Verdict>, warnings: &'a [Warning]) -> Vec<(Option<&'a str>, Finding)> {
    let refusals = verdict.iter().flat_map(|verdict| verdict.refusals.iter().map(|refusal| (refusal, verdict.version)));
    let refused: AHashSet<_> = refusals.clone().map(|(refusal, _)| (&refusal.vhost, &refusal.object)).collect();
    let refusals = refusals.map(|(refusal @ Refusal { vhost, object, remedy, .. }, version)| {
        let message = format!("RabbitMQ {version} refuses {refusal}");
        (
            vhost.as_deref(),
            about(object, Finding::new(Severity::Error, rule::IMPORT_REFUSED, message, as_clause(remedy))),
        )
    });

    // Where loading repaired what RabbitMQ refuses, the refusal says it all. It also covers the warnings that were only
    // counted, which have no vhost.
    let is_refused =
        |warning: &&Warning| REPAIRS.contains(&warning.rule) && refused.contains(&(&warning.vhost, &warning.object));
    let (told, untold): (Vec<_>, Vec<_>) =
        warnings.iter().filter(|warning| warning.vhost.is_some()).partition(is_refused);
    let is_covered = |rule| told.iter().any(|it| it.rule == rule) && untold.iter().all(|it| it.rule != rule);
    let of_no_vhost = warnings.iter().filter(|warning| warning.vhost.is_none() && !is_covered(warning.rule));
    let of_import = verdict.into_iter().flat_map(|verdict| &verdict.warnings);
    let warnings = untold.iter().copied().chain(of_no_vhost).chain(of_import).filter_map(|warning| {
        let Warning { rule, vhost, object, text, .. } = warning;
        let finding = Finding::new(severity(*rule)?, rule.name(), text.clone(), as_clause(rule.remedy()));
        Some((vhost.as_deref(), about(object, finding)))
    });
    refusals.chain(warnings).collect()
}

fn severity(rule: WarningRule) -> Option<Severity> {
    match rule {
        // The first has a fuller rule of its own, and the second is about the engine, not about the topology.
        WarningRule::PolicyTie | WarningRule::IgnoredSetting => None,
        WarningRule::DifferentHash => Some(Severity::Note),
        _ => Some(Severity::Warning),
    }
}

/// The names of loading's rules that become findings.
pub(super) fn rules() -> impl Iterator<Item = &'static str> {
    WarningRule::ALL.iter().filter(|&&rule| severity(rule).is_some()).map(|rule| rule.name())
}

fn about(object: &Option<Object>, finding: Finding) -> Finding {
    match object {
        Some(Object::Exchange(name)) => finding.at_exchange(name),
        Some(Object::Queue(name)) => finding.at_queue(name),
        _ => finding,
    }
}

/// `Remove it.` as `remove it`, like the other remedies.
fn as_clause(sentences: &str) -> String {
    let mut characters = sentences.trim_end_matches('.').chars();
    characters.next().into_iter().flat_map(char::to_lowercase).chain(characters).collect()
}

/// Merges the findings of one vhost's topology into those of its file, where they have the same cause.
pub(super) fn merge<'f>(
    scope: Scope<'_>,
    undeclared: Option<&BTreeSet<Arc<str>>>,
    of_file: impl Iterator<Item = &'f mut Finding>,
    findings: &mut Vec<Finding>,
) {
    let mut phantoms = AHashMap::new();
    for binding in &scope.vhost.topology.bindings {
        if let Destination::Queue(name) = &binding.destination
            && undeclared.is_some_and(|names| names.contains(name))
        {
            phantoms.entry(name).or_insert(binding);
        }
    }
    let unbound = findings.iter().filter(|finding| finding.rule == rule::UNBOUND_QUEUE);
    let unbound: Vec<Arc<str>> = unbound.filter_map(|finding| finding.queue.clone()).collect();

    let (mut meant, mut refused) = (AHashSet::new(), AHashSet::new());
    for finding in of_file {
        if finding.rule == rule::IMPORT_REFUSED {
            refused.extend([finding.queue.clone(), finding.exchange.clone()].into_iter().flatten());
        }
        let Some(binding) = finding.queue.as_ref().and_then(|name| phantoms.remove(name)) else { continue };
        finding.message += &broken_route(scope, binding);
        if let Some(name) = suggest::closest(binding.destination.name(), unbound.iter().map(|name| &**name)) {
            finding.remedy += &format!("; did you mean {}, which has no binding?", quote(name));
            meant.insert(name);
        }
    }
    findings.retain(|finding| match (finding.rule, &finding.queue) {
        (rule::UNBOUND_QUEUE, Some(queue)) => !meant.contains(&**queue),
        (rule::TOO_MANY_HASHES, Some(queue)) => !refused.contains(queue),
        _ => true,
    });
}

/// Names the queues whose dead letters depend on `binding`, if any do.
fn broken_route(scope: Scope<'_>, binding: &Binding) -> String {
    let takes = |key: &str| binding.matches(scope.vhost.kind_of(binding), key.as_bytes(), &binding.arguments);
    let dependent = scope.queues().map(|(id, _)| id).filter(|&id| {
        let settings = scope.settings(id);
        settings.dead_letter_exchange.as_ref() == Some(&binding.source)
            && settings.dead_letter_key.as_deref().is_none_or(takes)
    });
    match scope.names(dependent) {
        names if names.is_empty() => String::new(),
        names => format!("; the dead letters of {} need that binding", listed("queue", &names)),
    }
}
