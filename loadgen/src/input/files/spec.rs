//! Reads the fields of one Kubernetes resource's `spec`, with the types that the API server insists on.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value as Json};

use super::unrendered;
use super::yaml::{Fields, Node};
use crate::support::suggest;
use crate::support::terminal::quote;

/// A `spec`, and the names of the fields that have been asked for. A null field counts as absent.
pub(super) struct Spec<'a> {
    /// The line on which the resource starts.
    line: usize,
    fields: &'a Fields,
    known: BTreeSet<&'a str>,
}

impl<'a> Spec<'a> {
    pub fn new(line: usize, fields: &'a Fields) -> Self {
        Self { line, fields, known: BTreeSet::new() }
    }

    /// Accepts fields that have no effect on the topology.
    pub fn pass_over(&mut self, fields: &[&'static str]) {
        self.known.extend(fields);
    }

    /// The value of `field`, converted by `convert`. `expected` describes the values that convert.
    fn value<T>(&mut self, field: &'a str, expected: &str, convert: fn(Json) -> Option<T>) -> Result<Option<T>> {
        self.known.insert(field);
        let Some(node) = self.fields.get(field) else { return Ok(None) };
        let (value, line) = (node.to_json()?, node.line);
        ensure!(!holds_placeholder(&value), "line {line}: {} holds a placeholder", quote(field));
        if value.is_null() {
            return Ok(None);
        }
        convert(value).map(Some).with_context(|| format!("line {line}: {} must be {expected}", quote(field)))
    }

    pub fn text(&mut self, field: &'a str) -> Result<Option<String>> {
        self.value(field, "a string; put it in quotes", |value| value.as_str().map(str::to_owned))
    }

    /// A string for which the operator has a default.
    pub fn text_or(&mut self, field: &'a str, default: &str) -> Result<String> {
        Ok(self.text(field)?.unwrap_or_else(|| default.to_owned()))
    }

    pub fn required_text(&mut self, field: &'a str) -> Result<String> {
        self.text(field)?.with_context(|| {
            let cause = format!("line {}: the resource has no \"spec.{field}\"", self.line);
            match suggest::closest(field, self.fields.keys().map(String::as_str)) {
                Some(found) => format!("{cause}; the operator does not read {}", quote(found)),
                None => format!("{cause}; if it is a patch, pass what `kustomize build` prints"),
            }
        })
    }

    pub fn texts(&mut self, field: &'a str) -> Result<Vec<String>> {
        Ok(self.value(field, "a list of strings", |value| serde_json::from_value(value).ok())?.unwrap_or_default())
    }

    /// Every flag of the operator is false by default, `durable` too.
    pub fn flag(&mut self, field: &'a str) -> Result<bool> {
        Ok(self.value(field, "true or false, without quotes", |value| value.as_bool())?.unwrap_or(false))
    }

    pub fn integer(&mut self, field: &'a str) -> Result<Option<i64>> {
        self.value(field, "a whole number, without quotes", |value| value.as_i64())
    }

    pub fn table(&mut self, field: &'a str) -> Result<Map<String, Json>> {
        Ok(self.value(field, "a mapping", |value| value.as_object().cloned())?.unwrap_or_default())
    }

    /// Every field that has not been asked for yet, as it is.
    pub fn rest(&mut self) -> Result<Vec<(&'a str, Json)>> {
        let mut rest = Vec::new();
        for (field, _) in self.unasked() {
            rest.extend(self.value(field, "a value", Some)?.map(|value| (field.as_str(), value)));
        }
        Ok(rest)
    }

    /// The fields that were never asked for, each with its line. A newer operator may have them, so only a field that
    /// looks like a slip for a known one is an error.
    pub fn unknown_fields(&self) -> Result<Vec<(&'a str, usize)>> {
        let mut unknown = Vec::new();
        for (field, node) in self.unasked() {
            if let Some(meant) = suggest::closest(field, self.known.iter().copied()) {
                bail!("line {}: the operator has no field {}; did you mean {}?", node.line, quote(field), quote(meant));
            }
            unknown.push((field.as_str(), node.line));
        }
        Ok(unknown)
    }

    fn unasked(&self) -> Vec<(&'a String, &'a Rc<Node>)> {
        self.fields.iter().filter(|(field, _)| !self.known.contains(field.as_str())).collect()
    }
}

fn holds_placeholder(value: &Json) -> bool {
    match value {
        Json::String(text) => unrendered::has_placeholder(text),
        Json::Array(members) => members.iter().any(holds_placeholder),
        Json::Object(fields) => fields.values().any(holds_placeholder),
        _ => false,
    }
}
