//! Mistakes in the file rather than in its topology: what RabbitMQ would refuse, and what loading warns of.

use std::collections::BTreeSet;
use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use leveret::definitions::import::{self, Refusal, Verdict};
use leveret::definitions::{Object, Version, Warning, WarningRule};
use leveret::{Binding, Destination};

use super::Severity;
use super::finding::{Finding, Subject, rule};
use super::scope::{Scope, listed};
use crate::input::files::{self, DefinitionsFile, Place, RemarkRule};
use crate::support::suggest;
use crate::support::terminal::quote;

const REPAIRS: [WarningRule; 4] =
    [WarningRule::BadValue, WarningRule::BindingLeftOut, WarningRule::UndeclaredQueue, WarningRule::UnlistedVhost];

/// A file, and what RabbitMQ would make of it.
pub(super) type Judged = (DefinitionsFile, Verdict);

/// Each finding with the vhost that it concerns, if only one.
pub(super) fn inspect<'a>(judged: Option<&'a Judged>, warnings: &'a [Warning]) -> Vec<(Option<&'a str>, Finding)> {
    let is_merged = judged.is_some_and(|(file, _)| file.merged.is_some());
    let refusals = judged.iter().flat_map(|(file, verdict)| verdict.refusals.iter().map(move |it| (it, file, verdict)));
    let refused: AHashSet<_> = refusals.clone().map(|(refusal, ..)| (&refusal.vhost, &refusal.object)).collect();
    let refusals =
        refusals.map(|(refusal, file, verdict)| (refusal.vhost.as_deref(), of_refusal(refusal, file, verdict.version)));

    // Where loading repaired what RabbitMQ refuses, the refusal says it all. It also covers the warnings that were only
    // counted, which have no vhost.
    let is_refused =
        |warning: &&Warning| REPAIRS.contains(&warning.rule) && refused.contains(&(&warning.vhost, &warning.object));
    let (told, untold): (Vec<_>, Vec<_>) =
        warnings.iter().filter(|warning| warning.vhost.is_some()).partition(is_refused);
    let is_covered = |rule| told.iter().any(|it| it.rule == rule) && untold.iter().all(|it| it.rule != rule);
    let of_no_vhost = warnings.iter().filter(|warning| warning.vhost.is_none() && !is_covered(warning.rule));
    let of_import = judged.into_iter().flat_map(|(_, verdict)| &verdict.warnings);
    let warnings = untold.iter().copied().chain(of_no_vhost).chain(of_import);
    let warnings = warnings.filter_map(|warning| Some((warning.vhost.as_deref(), of_warning(warning, is_merged)?)));
    refusals.chain(warnings).collect()
}

/// The mistakes that merging leaves no trace of: the remarks on manifests, and the faults of each file as a whole.
pub(super) fn inspect_parts(file: &DefinitionsFile, version: Version) -> Vec<Finding> {
    let Some(merged) = &file.merged else { return Vec::new() };
    let mut findings = Vec::new();
    for remark in &merged.remarks {
        let finding = Finding::new(Severity::Warning, remark.rule.name(), remark.text.clone(), remark.rule.remedy());
        findings.push(finding.pointing_at(Subject::Place(remark.place.clone())));
    }
    for part in &merged.parts {
        let refusals = import::judge(&part.bytes, Some(version)).map(|verdict| verdict.refusals).unwrap_or_default();
        for refusal in refusals.iter().filter(|refusal| refusal.what == Refusal::WHOLE_FILE) {
            let place = Place { file: part.name.clone(), line: line_of(refusal).unwrap_or(1) };
            findings.push(of_refusal(refusal, part, version).pointing_at(Subject::Place(place)));
        }
    }
    findings
}

fn of_refusal(refusal: &Refusal, file: &DefinitionsFile, version: Version) -> Finding {
    let Refusal { what, why, remedy, object, place, .. } = refusal;
    let message = match file.merged {
        // A position in the merged text would mean nothing to the user.
        Some(_) => format!("RabbitMQ {version} refuses {what}: {why}"),
        None => format!("RabbitMQ {version} refuses {refusal}"),
    };
    let subject = match files::split_position(place) {
        Some((section, index, _)) => Some(Subject::Entry(section, index)),
        None => line_of(refusal).map(|line| Subject::Place(Place { file: file.name.clone(), line })),
    };
    Finding {
        subject,
        ..about(object, Finding::new(Severity::Error, rule::IMPORT_REFUSED, message, as_clause(remedy)))
    }
}

/// The line of a refusal whose place is given as `line 9, column 2`.
fn line_of(refusal: &Refusal) -> Option<usize> {
    refusal.place.strip_prefix("line ")?.split(',').next()?.parse().ok()
}

fn of_warning(Warning { rule, object, text, .. }: &Warning, is_merged: bool) -> Option<Finding> {
    let finding = about(object, Finding::new(severity(*rule)?, rule.name(), text.clone(), as_clause(rule.remedy())));
    if let Some((section, index, rest)) = files::split_position(text) {
        let message = if is_merged { format!("the binding{rest}") } else { text.clone() };
        return Some(Finding { message, ..finding.pointing_at(Subject::Entry(section, index)) });
    }
    // This warning is given once for a whole section, and starts as in `queues: "autoDelete"`.
    if *rule == WarningRule::MisspeltField
        && let Some((section, rest)) = text.split_once(": \"")
        && let Some((name, _)) = rest.split_once('"')
    {
        return Some(finding.pointing_at(Subject::Field { section: section.into(), name: name.into() }));
    }
    Some(finding)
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
    let of_loading = WarningRule::ALL.iter().filter(|&&rule| severity(rule).is_some()).map(|rule| rule.name());
    of_loading.chain(RemarkRule::ALL.map(RemarkRule::name))
}

fn about(object: &Option<Object>, finding: Finding) -> Finding {
    match object {
        Some(Object::Exchange(name)) => finding.at_exchange(name),
        Some(Object::Queue(name)) => finding.at_queue(name),
        Some(Object::Policy(name)) => finding.pointing_at(Subject::Policy { name: name.clone(), operator: false }),
        None => finding,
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
