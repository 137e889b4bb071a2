//! Sorts entries into vhosts as they are read, in whatever order the sections come.

use std::collections::BTreeMap;
use std::sync::Arc;

use ahash::AHashSet;

use super::entry::{Entry, is_misspelling};
use super::error::{Cause, Error, Quoted, Warnings};
use super::json::to_headers;
use super::policy::{self, Deadline, Rules};
use super::vhost::{Draft, Origin};
use super::{DEFAULT_VHOST, Definitions, exchange, queue};
use crate::{Binding, Destination, Exchange, Policy, Queue, QueueType, limits};

pub(super) const OPERATOR_POLICY: &str = "operator_policy";

/// A top-level list that bears on routing.
pub(super) struct Section {
    pub name: &'static str,
    read: fn(&mut Loader, &mut Entry<'_>, u32) -> Result<(), Cause>,
    /// Fields whose misspelling would go unnoticed.
    optional_fields: &'static [&'static str],
}

pub(super) static SECTIONS: [Section; 6] = [
    Section { name: "vhosts", read: Loader::add_vhost, optional_fields: &[] },
    Section { name: "parameters", read: Loader::add_parameter, optional_fields: &[] },
    Section {
        name: "policies",
        read: Loader::add_policy,
        optional_fields: &["vhost", "apply-to", "priority", "definition"],
    },
    Section {
        name: "exchanges",
        read: Loader::add_exchange,
        optional_fields: &["vhost", "auto_delete", "internal", "arguments"],
    },
    Section { name: "queues", read: Loader::add_queue, optional_fields: &["vhost", "auto_delete", "arguments"] },
    Section { name: "bindings", read: Loader::add_binding, optional_fields: &["vhost", "routing_key", "arguments"] },
];

#[derive(Default)]
pub(super) struct Loader {
    drafts: BTreeMap<Arc<str>, Draft>,
    policies: Vec<Policy>,
    /// Every name so far: a million bindings share a few thousand of them.
    names: AHashSet<Arc<str>>,
    warnings: Warnings,
}

impl Loader {
    pub fn add(&mut self, section: &Section, index: u32, entry: &mut Entry<'_>) -> Result<(), Cause> {
        (section.read)(self, entry, index)?;
        for (found, _) in &entry.fields {
            if let Some(proper) = section.optional_fields.iter().find(|proper| is_misspelling(found, proper)) {
                let (section, found) = (section.name, Quoted(found));
                self.warnings.add(format_args!("{section}: {found} is ignored, as in RabbitMQ; write {proper:?}"));
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Definitions, Error> {
        let Self { mut drafts, mut policies, mut warnings, .. } = self;
        if drafts.is_empty() {
            drafts.insert(DEFAULT_VHOST.into(), Draft::default());
        }
        if drafts.values().any(|draft| draft.listed) {
            for (name, _) in drafts.iter().filter(|(_, draft)| !draft.listed) {
                warnings
                    .add(format_args!(r#"vhost {} is used but not listed under "vhosts"; it is added"#, Quoted(name)));
            }
        }
        keep_last_of_each_name(&mut policies);
        let (grouped, deadline) = (policy::by_vhost(&policies), Deadline::start());
        let vhosts = (drafts.into_iter())
            .map(|(name, draft)| {
                let mut rules = Rules::compile(grouped.get(&*name).map_or(&[], Vec::as_slice), deadline)?;
                Ok((name.to_string(), draft.finish(&name, &mut rules, &mut warnings)?))
            })
            .collect::<Result<_, Cause>>()
            .map_err(Error::new)?;
        Ok(Definitions { vhosts, policies, warnings: warnings.into_vec() })
    }

    fn add_vhost(&mut self, entry: &mut Entry<'_>, _: u32) -> Result<(), Cause> {
        let name = self.name(entry, "name")?;
        let mut metadata = Entry { fields: entry.table("metadata")? };
        let queue_type = metadata.text("default_queue_type")?.or(entry.text("default_queue_type")?);
        let draft = self.drafts.entry(name).or_default();
        draft.listed = true;
        draft.queue_type = queue_type.and_then(|name| QueueType::parse(&name)).unwrap_or_default();
        Ok(())
    }

    /// Other parameters are never looked into: those of shovels and federation hold passwords.
    fn add_parameter(&mut self, entry: &mut Entry<'_>, _: u32) -> Result<(), Cause> {
        if entry.text("component")?.as_deref() != Some(OPERATOR_POLICY) {
            return Ok(());
        }
        let body = entry.table("value")?;
        entry.fields.extend(body);
        self.read_policy(entry, true)
    }

    fn add_policy(&mut self, entry: &mut Entry<'_>, _: u32) -> Result<(), Cause> {
        self.read_policy(entry, false)
    }

    fn read_policy(&mut self, entry: &mut Entry<'_>, operator: bool) -> Result<(), Cause> {
        let (vhost, name) = (self.vhost(entry)?, self.name(entry, "name")?);
        self.policies
            .push(Policy::read(&vhost, &name, operator, entry, &mut self.warnings).map_err(about("policy", &name))?);
        self.drafts.entry(vhost).or_default();
        Ok(())
    }

    fn add_exchange(&mut self, entry: &mut Entry<'_>, _: u32) -> Result<(), Cause> {
        let (vhost, name) = (self.vhost(entry)?, self.name(entry, "name")?);
        let options = exchange::read(&name, entry, &mut self.warnings).map_err(about("exchange", &name))?;
        let exchange = Exchange { name, options, policy_alternate: None };
        self.drafts.entry(vhost).or_default().add_exchange(exchange, &mut self.warnings)
    }

    fn add_queue(&mut self, entry: &mut Entry<'_>, _: u32) -> Result<(), Cause> {
        let (vhost, name) = (self.vhost(entry)?, self.name(entry, "name")?);
        let options = queue::read(&name, entry, &mut self.warnings).map_err(about("queue", &name))?;
        self.drafts.entry(vhost).or_default().add_queue(Queue { name, options }, &mut self.warnings);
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
        self.drafts.entry(vhost).or_default().add_binding(binding, origin);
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

fn about(kind: &str, name: &str) -> impl Fn(Cause) -> Cause {
    move |cause| format!("{kind} {}: {cause}", Quoted(name))
}

/// A policy replaces an earlier one of the same name.
fn keep_last_of_each_name(policies: &mut Vec<Policy>) {
    let mut seen = AHashSet::new();
    policies.reverse();
    policies.retain(|policy| seen.insert((policy.vhost.clone(), policy.name.clone(), policy.operator)));
    policies.reverse();
}
