//! Reads the Kubernetes manifests of RabbitMQ's Messaging Topology Operator.
//!
//! Each resource of a kind that `kinds` knows becomes entries in the [`Merger`]. Documents of other kinds are passed
//! over. What would make the cluster differ from that merged topology becomes a [`Remark`].

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::kinds::{Entries, KINDS, Resource};
use super::merge::Merger;
use super::remark::{Remark, RemarkRule};
use super::spec::Spec;
use super::yaml::{self, Fields, Node};
use super::{Place, unrendered};
use crate::input::ROOT_VHOST;
use crate::support::suggest;
use crate::support::terminal::quote;

const API_GROUP: &str = "rabbitmq.com/";
const CLUSTER_REFERENCE: &str = "rabbitmqClusterReference";
const RESOURCE_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
const REFERENCE_FIELDS: [&str; 3] = ["name", "namespace", "connectionSecret"];
const ACCOUNT_KINDS: [&str; 3] = ["User", "Permission", "TopicPermission"];
/// The operator's one other kind, which has no bearing on the topology.
const REPLICATION_KIND: &str = "SchemaReplication";
/// The fields with which a `kustomization.yaml` changes or adds resources.
const KUSTOMIZE_EDITS: [&str; 6] =
    ["patches", "patchesStrategicMerge", "patchesJson6902", "replacements", "transformers", "helmCharts"];
/// No file within the limit on size has this many entries, unless super streams multiply them.
const MAX_ENTRIES: usize = 250_000;

/// Whether `text` may hold a resource of the operator.
pub(super) fn mentions_the_operator(text: &str) -> bool {
    text.contains(CLUSTER_REFERENCE) || (text.contains("apiVersion") && text.contains("rabbitmq.com/v1"))
}

/// What is remembered from one manifest to the next.
#[derive(Default)]
pub(super) struct Manifests {
    /// The resources so far, by kind, namespace and name, which together identify a resource in Kubernetes.
    resources: BTreeMap<[String; 3], (Place, Entries)>,
    /// Each cluster that is referred to, with the first resource that does so.
    clusters: BTreeMap<String, Place>,
    kustomizations: Vec<Place>,
    entries_in_file: usize,
}

impl Manifests {
    /// Adds the resources in `text` to `merger`, and returns whether there were any.
    pub fn read(&mut self, file: &Arc<str>, text: &str, merger: &mut Merger) -> Result<bool> {
        self.entries_in_file = 0;
        unrendered::check_for_ytt(text)?;
        yaml::for_each_document(text, |document| self.read_document(file, document, merger))
            .map_err(|error| unrendered::explain(yaml::explain(error, text), text))?;
        Ok(self.entries_in_file > 0)
    }

    fn read_document(&mut self, file: &Arc<str>, document: &Node, merger: &mut Merger) -> Result<()> {
        let fields = document.fields()?;
        // `kubectl get -o yaml` prints a list of resources under "items".
        let items = fields.and_then(|fields| fields.get("items")).map_or(document, |items| items);
        if let Some(items) = items.list() {
            return items.iter().try_for_each(|item| self.read_document(file, item, merger));
        }
        let Some(fields) = fields else { return Ok(()) };
        let (line, kind) = (document.line, text_of(fields, "kind"));
        let place = Place { file: file.clone(), line };
        if matches!(kind, "" | "Kustomization") && KUSTOMIZE_EDITS.iter().any(|&edit| fields.contains_key(edit)) {
            self.kustomizations.push(place);
            return Ok(());
        }

        let spec = mapping_of(fields, "spec")?;
        let translate = KINDS.iter().find(|(known, _)| *known == kind).map(|(_, translate)| translate);
        if !text_of(fields, "apiVersion").starts_with(API_GROUP) {
            let is_meant_for_the_operator = translate.is_some() && spec.contains_key(CLUSTER_REFERENCE);
            ensure!(!is_meant_for_the_operator, "line {line}: \"apiVersion\" must start with {API_GROUP}");
            return Ok(());
        }
        let Some(translate) = translate else {
            ensure!(!kind.is_empty(), "line {line}: the resource has no \"kind\"");
            if let Some(meant) = suggest::closest(kind, KINDS.map(|(known, _)| known)) {
                bail!("line {line}: the operator has no kind {}; did you mean {}?", quote(kind), quote(meant));
            }
            let is_account = ACCOUNT_KINDS.contains(&kind);
            merger.merged.has_account_manifests |= is_account;
            // Other operators share the API group, but their resources refer to no cluster in this way.
            if !is_account && kind != REPLICATION_KIND && spec.contains_key(CLUSTER_REFERENCE) {
                let text = format!("the operator has no kind {}, so the resource is ignored", quote(kind));
                merger.merged.remarks.push(Remark::new(RemarkRule::UnknownKind, place, text));
            }
            return Ok(());
        };

        let reference = mapping_of(spec, CLUSTER_REFERENCE)?;
        let (metadata, mut spec) = (mapping_of(fields, "metadata")?, Spec::new(line, spec));
        let (namespace, name) = (text_of(metadata, "namespace"), text_of(metadata, "name"));
        spec.pass_over(&["deletionPolicy", CLUSTER_REFERENCE]);
        // A reference names a cluster, or else the Secret with a cluster's address.
        let names = [reference, mapping_of(reference, "connectionSecret")?].map(|fields| text_of(fields, "name"));
        if let Some(cluster) = names.into_iter().find(|name| !name.is_empty()) {
            self.clusters.entry(cluster.to_owned()).or_insert_with(|| place.clone());
        }
        let mut resource = Resource { line, name, vhost: spec.text_or("vhost", ROOT_VHOST)?, spec };
        let entries = translate(&mut resource)?;
        // A field that is indented too little or too much ends up beside the `spec`, or in the cluster's reference.
        let misplaced = other_fields(fields, &RESOURCE_FIELDS).chain(other_fields(reference, &REFERENCE_FIELDS));
        for (field, line) in resource.spec.unknown_fields()?.into_iter().chain(misplaced) {
            let text = format!("the operator's {kind} has no field {} there, so it is ignored", quote(field));
            merger.merged.remarks.push(Remark::new(RemarkRule::UnknownField, Place { line, ..place.clone() }, text));
        }
        self.entries_in_file += entries.len();
        ensure!(self.entries_in_file <= MAX_ENTRIES, "the file declares more than the limit of {MAX_ENTRIES} objects");
        for (section, entry) in &entries {
            merger.add_from_manifest(section, entry, &place)?;
        }
        if !name.is_empty() {
            merger.merged.remarks.extend(self.check_name([kind, namespace, name], place, entries));
        }
        Ok(())
    }

    /// Kubernetes keeps one resource of a name, so a copy that was not renamed replaces its original.
    fn check_name(&mut self, identity: [&str; 3], place: Place, entries: Entries) -> Option<Remark> {
        let [kind, _, name] = identity;
        let (earlier_place, earlier) =
            self.resources.insert(identity.map(str::to_owned), (place.clone(), entries.clone()))?;
        (earlier != entries).then(|| {
            let text =
                format!("another {kind} is named {} too ({earlier_place}), and Kubernetes keeps only one", quote(name));
            Remark::new(RemarkRule::ResourceNamedTwice, place, text)
        })
    }

    /// The remarks that concern the manifests as a whole.
    pub fn finish(self) -> Vec<Remark> {
        let mut remarks = Vec::new();
        let mut clusters = self.clusters.into_iter();
        if let Some((first, _)) = clusters.next() {
            for (other, place) in clusters {
                let text = format!(
                    "the resources for the clusters {} and {} are read as one topology",
                    quote(&first),
                    quote(&other)
                );
                remarks.push(Remark::new(RemarkRule::SeveralClusters, place, text));
            }
            for place in self.kustomizations {
                let text = "the changes that Kustomize makes to the manifests are not applied".to_owned();
                remarks.push(Remark::new(RemarkRule::PatchesNotApplied, place, text));
            }
        }
        remarks
    }
}

/// The fields that are not among the `known`, each with its line.
fn other_fields<'a>(fields: &'a Fields, known: &'a [&str]) -> impl Iterator<Item = (&'a str, usize)> {
    let others = fields.iter().filter(|(field, _)| !known.contains(&field.as_str()));
    others.map(|(field, node)| (field.as_str(), node.line))
}

/// A field that is a string, or else the empty string.
fn text_of<'a>(fields: &'a Fields, field: &str) -> &'a str {
    fields.get(field).and_then(|node| node.scalar()?.as_str()).unwrap_or_default()
}

/// A field that is a mapping, or else an empty mapping.
fn mapping_of<'a>(fields: &'a Fields, field: &str) -> Result<&'a Fields> {
    let Some(node) = fields.get(field) else { return Ok(const { &Fields::new() }) };
    Ok(node.fields()?.unwrap_or(const { &Fields::new() }))
}
