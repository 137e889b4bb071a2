//! Judges each entry of a file as it is written, with none of the loader's repairs.
//!
//! One cause is one refusal: a vhost or an end that is missing is reported where it is first used, and a binding
//! is not blamed for a queue that is itself refused.

use ahash::AHashSet;

use super::rules::Values;
use super::settings::{self, Declared, check_value};
use super::survey::{Survey, is_skipped, text_in};
use super::{Fault, Refusal, Version, accounts};
use crate::definitions::document::Reader;
use crate::definitions::entry::Entry;
use crate::definitions::error::{Cause, Quoted};
use crate::definitions::exchange::{DELAYED_TYPE, parse_kind};
use crate::definitions::json::kind_of;
use crate::definitions::loader::OPERATOR_POLICY;
use crate::definitions::queue::is_undefined_type;
use crate::definitions::{DEFAULT_VHOST, Object};
use crate::headers::find;
use crate::settings::Feature;
use crate::topology::DELAYED;
use crate::{Header, QueueType, Value};

const MATCH_MODES: Values = Values::OneOf(&["all", "any", "all-with-x", "any-with-x"]);
const HASHED_PROPERTIES: Values = Values::OneOf(&["correlation_id", "message_id", "timestamp"]);
/// The most `#` words in a topic pattern, since 4.3.5.
const MAX_HASHES: usize = 2;
/// The largest weight of a binding on a consistent hash, since 4.3.
const MAX_WEIGHT: i64 = 10_000;

pub(super) struct Judge<'s> {
    survey: &'s Survey,
    version: Version,
    refusals: Vec<Refusal>,
    /// The faults of the entry being judged.
    faults: Vec<Fault>,
    /// The exchanges and queues so far, with their vhosts. The importer passes over a second declaration.
    declared: AHashSet<(String, Object)>,
    /// The vhosts and ends that have been reported missing.
    missing: AHashSet<(String, Option<Object>)>,
    /// The refusal of entries that name no vhost, and how many more of them there are.
    without_vhost: Option<(usize, usize)>,
}

impl Reader for Judge<'_> {
    const SECTIONS: &'static [&'static str] = &["vhosts", "parameters", "policies", "exchanges", "queues", "bindings"];
    const WHOLE_FIELDS: &'static [&'static str] = &["users", "permissions", "topic_permissions"];

    fn entry(&mut self, section: &'static str, index: u32, entry: &mut Entry<'_>) -> Result<(), Cause> {
        let vhost = entry.name("vhost").unwrap_or(DEFAULT_VHOST.into());
        let object = match section {
            "vhosts" => self.vhost(entry),
            "parameters" => self.parameter(entry),
            "policies" => self.policy(entry, &entry.fields, false),
            "exchanges" => self.exchange(&vhost, entry),
            "queues" => self.queue(&vhost, entry),
            _ => self.binding(&vhost, entry),
        };
        if !self.faults.is_empty() {
            let what = describe(section, entry, object.as_ref());
            let vhost = Some(&*vhost).filter(|_| section != "vhosts");
            self.refuse(what, format!("{section}[{index}]"), vhost, object);
        }
        if section != "vhosts" && self.survey.is_whole_broker {
            self.check_vhost(section, index, entry);
        }
        Ok(())
    }

    fn other_field(&mut self, name: &str, value: &Value<'_>) {
        let of_accounts = accounts::SECTIONS.into_iter().find(|(section, _)| *section == name);
        match (value, of_accounts) {
            (Value::Array(entries), Some((_, what))) if self.survey.is_whole_broker => {
                for (index, entry) in entries.iter().enumerate() {
                    self.faults = accounts::check(name, entry, self.survey, self.version);
                    if !self.faults.is_empty() {
                        self.refuse(what.to_owned(), format!("{name}[{index}]"), None, None);
                    }
                }
            }
            (Value::Array(_), _) => {}
            _ if Self::SECTIONS.contains(&name) || of_accounts.is_some() => {
                let fault = Fault::new(format!("{name:?} must be a list"), "Write [], or remove it.");
                self.refusals.push(fault.of_file(name.to_owned()));
            }
            _ => {}
        }
    }
}

impl<'s> Judge<'s> {
    pub fn new(survey: &'s Survey, version: Version, refusals: Vec<Refusal>) -> Self {
        let (declared, missing) = Default::default();
        Self { survey, version, refusals, faults: Vec::new(), declared, missing, without_vhost: None }
    }

    pub fn finish(mut self) -> Vec<Refusal> {
        if let Some((position, others @ 1..)) = self.without_vhost {
            self.refusals[position].place += &format!(" and {others} more");
        }
        self.refusals
    }

    /// Turns the faults found into one refusal.
    fn refuse(&mut self, what: String, place: String, vhost: Option<&str>, object: Option<Object>) {
        let (whys, mut remedies): (Vec<_>, Vec<_>) = self.faults.drain(..).map(|it| (it.why, it.remedy)).unzip();
        remedies.dedup();
        let (why, remedy) = (whys.join("; "), remedies.join(" "));
        self.refusals.push(Refusal { what, place, why, remedy, vhost: vhost.map(Into::into), object });
    }

    fn fault(&mut self, why: impl Into<String>, remedy: impl Into<String>) {
        self.faults.push(Fault::new(why, remedy));
    }

    fn check_vhost(&mut self, section: &str, index: u32, entry: &Entry<'_>) {
        let place = || format!("{section}[{index}]");
        match (entry.name("vhost"), &mut self.without_vhost) {
            (Some(vhost), _) if self.survey.has_vhost(&vhost) => {}
            (Some(vhost), _) => {
                if self.missing.insert((vhost.to_string(), None)) {
                    self.fault(
                        r#"it is used but not listed under "vhosts""#,
                        "List it, or create it before the import.",
                    );
                    self.refuse(format!("vhost {}", Quoted(&vhost)), place(), Some(&vhost), None);
                }
            }
            (None, Some((_, others))) => *others += 1,
            (None, None) => {
                self.without_vhost = Some((self.refusals.len(), 0));
                let why = r#"in a file for a whole broker, every entry needs a "vhost""#;
                self.fault(why, r#"Add "vhost": "/" to each, or import the file into one vhost."#);
                self.refuse(Refusal::WHOLE_FILE.to_owned(), place(), None, None);
            }
        }
    }

    /// A field that must be there, as a string.
    fn text<'e>(&mut self, entry: &'e Entry<'_>, field: &str) -> Option<&'e str> {
        match entry.get(field) {
            Some(value) => self.faults.extend(check_value(field, value, Values::Text)),
            None => self.fault(format!("{field:?} is missing"), format!("Add {field:?}, spelt just so.")),
        }
        entry.get(field)?.as_str()
    }

    fn flag(&mut self, entry: &Entry<'_>, field: &str, default: bool) -> bool {
        let value = entry.get(field);
        self.faults.extend(value.and_then(|value| check_value(field, value, Values::Flag)));
        if let Some(Value::Bool(flag)) = value { *flag } else { default }
    }

    fn arguments<'e, 'a>(&mut self, entry: &'e Entry<'a>) -> &'e [Header<'a>] {
        match entry.get("arguments") {
            Some(Value::Table(arguments)) => {
                for (name, _) in arguments.iter().filter(|(_, value)| holds_null(value)) {
                    self.fault(format!("the argument {} holds null", Quoted(name)), "Give it a value, or remove it.");
                }
                return arguments;
            }
            Some(Value::Array(members)) if members.is_empty() => {}
            Some(other) => self.fault(format!(r#""arguments" is {}"#, kind_of(other)), "Write an object, or {}."),
            None => {}
        }
        &[]
    }

    fn vhost(&mut self, entry: &Entry<'_>) -> Option<Object> {
        self.text(entry, "name");
        let default_type = text_in(entry.get("metadata"), "default_queue_type");
        if let Some(name) = default_type.filter(|name| QueueType::parse(name).is_none()) {
            self.fault(format!("there is no queue type {}", Quoted(name)), "Write classic, quorum or stream.");
        }
        None
    }

    /// Other parameters belong to plugins, and hold passwords.
    fn parameter(&mut self, entry: &Entry<'_>) -> Option<Object> {
        if self.text(entry, "component")? != OPERATOR_POLICY {
            return None;
        }
        let fields = if let Some(Value::Table(fields)) = entry.get("value") { &fields[..] } else { &[] };
        self.policy(entry, fields, true)
    }

    fn policy(&mut self, entry: &Entry<'_>, fields: &[Header<'_>], operator: bool) -> Option<Object> {
        let name = if operator { entry.get("name").and_then(Value::as_str) } else { self.text(entry, "name") };
        settings::check_policy(fields, operator, self.version, &mut self.faults);
        Some(Object::Policy(name?.into()))
    }

    fn exchange(&mut self, vhost: &str, entry: &Entry<'_>) -> Option<Object> {
        let name = self.text(entry, "name")?;
        let object = Object::Exchange(name.into());
        if name.is_empty() || is_skipped(name) || !self.declared.insert((vhost.to_owned(), object.clone())) {
            return None;
        }
        let arguments = self.arguments(entry);
        if !self.version.has(Feature::CheckedImport) && !matches!(entry.get("durable"), Some(Value::Bool(_))) {
            self.fault(r#"before 4.2, "durable" must be true or false"#, r#"Set "durable": true."#);
        }
        let mut kind = self.text(entry, "type");
        if kind == Some(DELAYED) {
            kind = find(arguments, DELAYED_TYPE).and_then(Value::as_str);
            if kind.is_none() {
                self.fault(format!("it needs the argument {DELAYED_TYPE:?}"), "Give the type that it routes as.");
            }
        }
        if let Some(unknown) = kind.filter(|kind| *kind == "mqtt" || parse_kind(kind).is_err()) {
            self.fault(
                format!("there is no exchange type {}", Quoted(unknown)),
                "Write direct, fanout, topic or headers.",
            );
        }
        if let (Some("x-consistent-hash"), Some(property)) = (kind, find(arguments, "hash-property")) {
            self.faults.extend(check_value("hash-property", property, HASHED_PROPERTIES));
            if find(arguments, "hash-header").is_some() {
                self.fault(r#"it has both "hash-header" and "hash-property""#, "Keep one of them.");
            }
        }
        Some(object)
    }

    fn queue(&mut self, vhost: &str, entry: &Entry<'_>) -> Option<Object> {
        let name = self.text(entry, "name")?;
        let object = Object::Queue(name.into());
        if is_skipped(name) || !self.declared.insert((vhost.to_owned(), object.clone())) {
            return None;
        }
        let queue = Declared {
            durable: self.flag(entry, "durable", true),
            auto_delete: self.flag(entry, "auto_delete", false),
            default_type: self.survey.default_type(vhost),
        };
        let arguments = self.arguments(entry).iter().filter(|it| !holds_null(&it.1) && !is_undefined_type(it));
        let arguments = Vec::from_iter(arguments.cloned());
        settings::check_queue(&queue, &arguments, self.version, &mut self.faults);
        Some(object)
    }

    fn binding(&mut self, vhost: &str, entry: &Entry<'_>) -> Option<Object> {
        let arguments = self.arguments(entry);
        let [source, name, to] = ["source", "destination", "destination_type"].map(|field| self.text(entry, field));
        let (source, name, to) = (source?, name?, to?);
        let (end, exists): (fn(_) -> _, _) = match to {
            "queue" => (Object::Queue, self.survey.has_queue(vhost, name)),
            "exchange" => (Object::Exchange, self.survey.exchange_type(vhost, name).is_some()),
            _ => {
                self.faults.extend(check_value("destination_type", &to.into(), Values::OneOf(&["queue", "exchange"])));
                return None;
            }
        };
        let Some(kind) = self.survey.exchange_type(vhost, source) else {
            return Some(self.missing_end(vhost, Object::Exchange(source.into())));
        };
        self.check_binding(kind, entry.get("routing_key"), arguments);
        if !exists {
            return Some(self.missing_end(vhost, end(name.into())));
        }
        (!self.faults.is_empty()).then(|| end(name.into()))
    }

    fn missing_end(&mut self, vhost: &str, end: Object) -> Object {
        if self.missing.insert((vhost.to_owned(), Some(end.clone()))) {
            match &end {
                Object::Exchange(name) | Object::Queue(name) if is_skipped(name) => self.fault(
                    format!(r#"the importer makes nothing named "amq.…", so there is no {end}"#),
                    "Remove the bindings that name it.",
                ),
                _ => self.fault(format!("{end} is not declared"), "Correct the name, or declare it."),
            }
        }
        end
    }

    fn check_binding(&mut self, kind: &str, key: Option<&Value<'_>>, arguments: &[Header<'_>]) {
        let key = key.unwrap_or(&Value::Void);
        let text = key.as_str();
        // Older versions store any key, and trip only where they split one into words.
        let needs_text = if self.version.has(Feature::CheckedImport) { *key != Value::Void } else { kind == "topic" };
        if needs_text && text.is_none() {
            return self.fault(format!(r#""routing_key" must be a string, not {}"#, kind_of(key)), "Put it in quotes.");
        }
        let hashes = || text.unwrap_or_default().split('.').filter(|word| *word == "#").count();
        let weight = text.and_then(|text| text.parse::<i64>().ok());
        match kind {
            "headers" => {
                let mode = find(arguments, "x-match").filter(|mode| !holds_null(mode));
                self.faults.extend(mode.and_then(|mode| check_value("x-match", mode, MATCH_MODES)));
            }
            "x-consistent-hash" if weight < Some(1) => {
                self.fault("on a consistent hash, the key is a weight from 1 up", r#"Set "routing_key" to "1"."#);
            }
            "x-consistent-hash" if self.version.has(Feature::SizeLimits) && weight > Some(MAX_WEIGHT) => {
                self.fault(format!("since 4.3 a weight is {MAX_WEIGHT} at most"), "Scale the weights down.");
            }
            "x-local-random" if text != Some("") => {
                self.fault("this type of exchange takes only an empty key", r#"Set "routing_key" to ""."#);
            }
            "topic" if self.version.has(Feature::SizeLimits) && hashes() > MAX_HASHES => {
                self.fault(format!("since 4.3.5 a pattern has {MAX_HASHES} # at most"), "Use fewer of them.");
            }
            _ => {}
        }
    }
}

fn holds_null(value: &Value<'_>) -> bool {
    match value {
        Value::Void => true,
        Value::Array(members) => members.iter().any(holds_null),
        Value::Table(fields) => fields.iter().any(|(_, field)| holds_null(field)),
        _ => false,
    }
}

fn describe(section: &str, entry: &Entry<'_>, object: Option<&Object>) -> String {
    match (section, object, entry.name("source").zip(entry.name("destination"))) {
        ("bindings", _, Some((source, destination))) => {
            format!("the binding from {} to {}", Quoted(&source), Quoted(&destination))
        }
        ("parameters", Some(policy), _) => format!("operator {policy}"),
        (_, Some(object), _) => object.to_string(),
        _ => "an entry".to_owned(),
    }
}
