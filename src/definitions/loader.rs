//! Sorts entries into vhosts as they are read, in whatever order the sections come.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ahash::{AHashMap, AHashSet};

use super::document::{LAVINMQ_VERSION, Reader, stated_version};
use super::entry::{Entry, is_misspelling};
use super::error::{Cause, Error, Quoted};
use super::json::to_headers;
use super::policy::{self, Deadline, Rules};
use super::vhost::{Draft, Origin};
use super::warning::{Object, WarningRule, Warnings};
use super::{DEFAULT_VHOST, Definitions, Parameter, exchange, queue};
use crate::settings::{Policy, Version};
use crate::{Binding, Destination, Exchange, Queue, QueueType, Value, limits};

pub(super) const OPERATOR_POLICY: &str = "operator_policy";

/// The fields of a section's entries whose misspelling would go unnoticed.
fn optional_fields(section: &str) -> &'static [&'static str] {
    match section {
        "policies" => &["vhost", "apply-to", "priority", "definition"],
        "exchanges" => &["vhost", "auto_delete", "internal", "arguments"],
        "queues" => &["vhost", "auto_delete", "arguments"],
        "bindings" => &["vhost", "routing_key", "arguments"],
        _ => &[],
    }
}

#[derive(Default)]
pub(super) struct Loader {
    drafts: BTreeMap<Arc<str>, Draft>,
    policies: Vec<Policy>,
    shovelled: Vec<(Arc<str>, Object)>,
    /// Every name so far: a million bindings share a few thousand of them.
    names: AHashSet<Arc<str>>,
    warnings: Warnings,
    is_from_lavinmq: bool,
    stated_version: Option<Version>,
    unknown_release: Option<String>,
    names_a_vhost: bool,
    parameters: Vec<Parameter>,
    unread: BTreeSet<&'static str>,
}

impl Reader for Loader {
    const SECTIONS: &[&str] = &["vhosts", "parameters", "policies", "exchanges", "queues", "bindings"];
    /// Only whether these are empty is noted.
    const WHOLE_FIELDS: &[&str] = &["users", "permissions", "topic_permissions", "global_parameters"];

    fn entry(&mut self, section: &'static str, index: u32, entry: &mut Entry<'_>) -> Result<(), Cause> {
        self.names_a_vhost |= section == "vhosts" || entry.name("vhost").is_some();
        match section {
            "vhosts" => self.add_vhost(entry),
            "parameters" => self.add_parameter(entry),
            "policies" => self.add_policy(entry, false),
            "exchanges" => self.add_exchange(entry),
            "queues" => self.add_queue(entry),
            _ => self.add_binding(entry, index),
        }?;
        for (found, _) in &entry.fields {
            if let Some(proper) = optional_fields(section).iter().find(|proper| is_misspelling(found, proper)) {
                let text = format_args!("{section}: {} is ignored, as in RabbitMQ; write {proper:?}", Quoted(found));
                self.warnings.add(WarningRule::MisspeltField, None, None, text);
            }
        }
        Ok(())
    }

    fn other_field(&mut self, name: &str, value: &Value<'_>) {
        if let Some(version) = stated_version(name, value) {
            self.stated_version = Some(version);
            self.unknown_release = value.as_str().filter(|it| it.parse::<Version>().is_err()).map(str::to_owned);
        }
        self.is_from_lavinmq |= name == LAVINMQ_VERSION;
        self.unread.extend(Self::WHOLE_FIELDS.iter().copied().filter(|field| *field == name && holds_entries(value)));
    }
}

impl Loader {
    /// `version` overrides the one that the file states.
    pub fn finish(mut self, version: Option<Version>) -> Result<Definitions, Error> {
        if self.drafts.is_empty() {
            draft(&mut self.drafts, DEFAULT_VHOST.into());
        }
        let Self { drafts, policies, mut warnings, is_from_lavinmq, shovelled, stated_version, .. } = self;
        let (stated_version, is_nameless) = (version.or(stated_version), !self.names_a_vhost);
        if drafts.values().any(|draft| draft.listed) {
            for (name, _) in drafts.iter().filter(|(_, draft)| !draft.listed) {
                let text = format_args!(r#"vhost {} is used but not listed under "vhosts"; it is added"#, Quoted(name));
                warnings.add(WarningRule::UnlistedVhost, Some(name), None, text);
            }
        }
        let policies = keep_last_of_each_name(policies, &mut warnings);
        let with_default = drafts.iter().filter(|(_, draft)| draft.queue_type != QueueType::Classic);
        let default_queue_types = with_default.map(|(name, draft)| (name.to_string(), draft.queue_type)).collect();
        let (grouped, deadline) = (policy::by_vhost(&policies), Deadline::start());
        let (mut vhosts, mut undeclared_queues) = (BTreeMap::new(), BTreeMap::new());
        for (name, mut draft) in drafts {
            draft.is_from_lavinmq = is_from_lavinmq;
            draft.version = stated_version.unwrap_or(Version::NEWEST);
            let own_policies = grouped.get(&*name).map_or(&[][..], Vec::as_slice);
            let mut rules = Rules::compile(own_policies, deadline).map_err(Error::new)?;
            let (topology, undeclared) = draft.finish(&mut rules, &mut warnings).map_err(Error::new)?;
            vhosts.insert(name.to_string(), topology);
            if !undeclared.is_empty() {
                undeclared_queues.insert(name.to_string(), undeclared);
            }
        }
        let warnings = warnings.into_vec();
        Ok(Definitions {
            vhosts,
            default_queue_types,
            policies,
            warnings,
            undeclared_queues,
            shovelled,
            is_nameless,
            parameters: self.parameters,
            unread: self.unread,
            unknown_release: self.unknown_release.filter(|_| version.is_none()),
            stated_version,
        })
    }

    fn add_vhost(&mut self, entry: &mut Entry<'_>) -> Result<(), Cause> {
        let name = self.name(entry, "name")?;
        let mut metadata = Entry { fields: entry.table("metadata")? };
        let queue_type = metadata.text("default_queue_type")?.and_then(|it| QueueType::parse(&it)).unwrap_or_default();
        // An export repeats the type outside the metadata. That is harmless while the two agree.
        for (field, value) in entry.fields.iter().chain(&metadata.fields) {
            let stated = value.as_str().and_then(QueueType::parse).filter(|_| field.to_lowercase().contains("type"));
            if stated.is_some_and(|stated| stated != queue_type) {
                let (vhost, field) = (Quoted(&name), Quoted(field));
                let text =
                    format_args!("vhost {vhost}: RabbitMQ ignores {field} there, so the default is {queue_type}");
                self.warnings.add(WarningRule::IgnoredField, Some(&name), None, text);
            }
        }
        if entry.get("limits").is_some_and(holds_entries) {
            self.unread.insert("the limits in vhosts' entries");
        }
        let draft = draft(&mut self.drafts, name);
        draft.listed = true;
        draft.queue_type = queue_type;
        Ok(())
    }

    fn add_parameter(&mut self, entry: &mut Entry<'_>) -> Result<(), Cause> {
        let component = entry.text("component")?;
        if component.as_deref() == Some(OPERATOR_POLICY) {
            let body = entry.table("value")?;
            entry.fields.extend(body);
            return self.add_policy(entry, true);
        }
        let vhost: Arc<str> = entry.name("vhost").as_deref().unwrap_or(DEFAULT_VHOST).into();
        let (name, value) = (entry.name("name").unwrap_or_default(), entry.get("value").unwrap_or(&Value::Void));
        let Some(parameter) = Parameter::new(&vhost, &component.unwrap_or_default(), &name, value) else {
            self.unread.insert("the parameters of other plugins");
            return Ok(());
        };
        if let ("shovel", Value::Table(ends)) = (parameter.component, &parameter.value) {
            let name = |end| crate::headers::find(ends, end)?.as_str().map(Arc::from);
            let ends = [name("dest-queue").map(Object::Queue), name("src-exchange").map(Object::Exchange)];
            self.shovelled.extend(ends.into_iter().flatten().map(|end| (vhost.clone(), end)));
        }
        self.parameters.push(parameter);
        draft(&mut self.drafts, vhost);
        Ok(())
    }

    fn add_policy(&mut self, entry: &mut Entry<'_>, operator: bool) -> Result<(), Cause> {
        let (vhost, name) = (self.vhost(entry)?, self.name(entry, "name")?);
        let object = Object::Policy(name.clone());
        let policy = Policy::read(&vhost, &name, operator, entry, &mut self.warnings.of(&vhost, &object));
        self.policies.push(policy.map_err(about(&object))?);
        draft(&mut self.drafts, vhost);
        Ok(())
    }

    fn add_exchange(&mut self, entry: &mut Entry<'_>) -> Result<(), Cause> {
        let (vhost, name) = (self.vhost(entry)?, self.name(entry, "name")?);
        let object = Object::Exchange(name.clone());
        let options = exchange::read(entry, &mut self.warnings.of(&vhost, &object)).map_err(about(&object))?;
        let exchange = Exchange { name, options, policy_alternate: None };
        draft(&mut self.drafts, vhost).add_exchange(exchange, &mut self.warnings)
    }

    fn add_queue(&mut self, entry: &mut Entry<'_>) -> Result<(), Cause> {
        let (vhost, name) = (self.vhost(entry)?, self.name(entry, "name")?);
        let object = Object::Queue(name.clone());
        let options = queue::read(entry, &mut self.warnings.of(&vhost, &object)).map_err(about(&object))?;
        draft(&mut self.drafts, vhost).add_queue(Queue { name, options }, &mut self.warnings);
        Ok(())
    }

    fn add_binding(&mut self, entry: &mut Entry<'_>, index: u32) -> Result<(), Cause> {
        let (vhost, source, name) = (self.vhost(entry)?, self.name(entry, "source")?, self.name(entry, "destination")?);
        let destination = match &*entry.required_text("destination_type")? {
            "queue" => Destination::Queue(name),
            "exchange" => Destination::Exchange(name),
            other => return Err(format!(r#""destination_type" is {}; expected queue or exchange"#, Quoted(other))),
        };
        let key = entry.text("routing_key")?;
        let origin = Origin { index, has_key: key.is_some() };
        let arguments = to_headers(entry.table("arguments")?);
        let binding = Binding { source, destination, key: key.unwrap_or_default().into(), arguments };
        draft(&mut self.drafts, vhost).add_binding(binding, origin);
        Ok(())
    }

    fn vhost(&mut self, entry: &mut Entry<'_>) -> Result<Arc<str>, Cause> {
        self.intern("vhost", entry.text("vhost")?.as_deref().unwrap_or(DEFAULT_VHOST))
    }

    fn name(&mut self, entry: &mut Entry<'_>, field: &str) -> Result<Arc<str>, Cause> {
        self.intern(field, &entry.required_text(field)?)
    }

    fn intern(&mut self, field: &str, name: &str) -> Result<Arc<str>, Cause> {
        limits::check_name(name).map_err(|error| format!("{field:?}: {error}"))?;
        Ok(self.names.get(name).cloned().unwrap_or_else(|| {
            let name = Arc::<str>::from(name);
            self.names.insert(name.clone());
            name
        }))
    }
}

fn draft(drafts: &mut BTreeMap<Arc<str>, Draft>, vhost: Arc<str>) -> &mut Draft {
    drafts.entry(vhost).or_insert_with_key(Draft::new)
}

fn about(object: &Object) -> impl Fn(Cause) -> Cause {
    move |cause| format!("{object}: {cause}")
}

fn holds_entries(value: &Value<'_>) -> bool {
    matches!(value, Value::Array(members) if !members.is_empty())
        || matches!(value, Value::Table(fields) if !fields.is_empty())
}

/// A policy replaces an earlier one of the same name.
fn keep_last_of_each_name(policies: Vec<Policy>, warnings: &mut Warnings) -> Vec<Policy> {
    let (mut kept, mut positions) = (Vec::<Policy>::new(), AHashMap::new());
    for policy in policies.into_iter().rev() {
        let name = (policy.vhost.clone(), policy.name.clone(), policy.operator);
        match kept.get(*positions.entry(name).or_insert(kept.len())) {
            None => kept.push(policy),
            Some(last) if *last == policy => {}
            Some(_) => {
                let text = " is declared twice, differently; the second replaces the first";
                let object = Object::Policy(policy.name.into());
                warnings.about(&policy.vhost.into(), object, WarningRule::DeclaredTwice, text);
            }
        }
    }
    kept.reverse();
    kept
}
