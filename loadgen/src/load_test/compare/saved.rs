//! Reading a saved result, and what makes two of them hard to compare.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use leveret::definitions;
use serde_json::Value;

use crate::routing::describe;
use crate::support::provenance::FORMAT_VERSION;

/// Fields that describe the work done rather than how well it went.
const WORKLOAD: &[&str] = &[
    "source",
    "target",
    "seed",
    "vary",
    "max_p99_ns",
    "exchanges",
    "queues",
    "bindings",
    "cycle",
    "messages",
    "distinct_keys",
    "threads",
    "publishers",
    "consumers",
    "workers",
    "size",
    "rate",
    "phases",
    "churn.rate",
];
const BROKER: &[&str] = &["broker_version"];
const MACHINE: &[&str] = &["machine.cpu", "machine.cores", "machine.os", "machine.arch"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Run,
    Bench,
    Sweep,
}

impl Kind {
    pub(super) fn command(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Bench => "bench",
            Self::Sweep => "sweep",
        }
    }
}

/// A result as plain JSON, so that one from a version with other fields still compares on those it shares.
pub(super) struct Saved {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) json: Value,
}

impl Saved {
    pub(super) fn read(path: &Path) -> Result<Self> {
        const EXPECTED: &str = "what `leveret run`, `bench` or `sweep` prints with --json";
        let name = path.display().to_string();
        let text = File::open(path).and_then(definitions::read_text).with_context(|| format!("cannot read {name}"))?;
        let json: Value = serde_json::from_str(&text).with_context(|| format!("{name} is not {EXPECTED}"))?;

        match json.get("format_version") {
            Some(version) if version.as_f64() == Some(FORMAT_VERSION.into()) => {}
            Some(version) => bail!(
                "{name} has format version {}, and this Leveret reads version {FORMAT_VERSION}; \
                 measure again, or compare with the Leveret that wrote it",
                describe::json(version)
            ),
            None if json.get("bindings").is_some_and(Value::is_array) => {
                bail!("{name} holds definitions, not a result; `leveret diff` compares topologies")
            }
            None => bail!("{name} is not {EXPECTED}: it has no \"format_version\""),
        }
        let sources = sources(&json);
        ensure!(!sources.is_empty() && !sources.iter().any(Vec::is_empty), "{name} holds no finished round");
        let first = sources[0][0];
        let kind = if first["points"].is_array() {
            Kind::Sweep
        } else if first["ns_per_message"].is_number() {
            Kind::Bench
        } else if first["messages_per_second"].is_number() {
            Kind::Run
        } else {
            bail!("{name} is not {EXPECTED}: it has no number under \"messages_per_second\"")
        };
        Ok(Self { name, kind, json })
    }

    /// For each source, the result of each round. No list is empty.
    pub(super) fn sources(&self) -> Vec<Vec<&Value>> {
        sources(&self.json)
    }

    pub(super) fn rounds(&self) -> usize {
        self.sources()[0].len()
    }
}

/// A result that was made without `--repeat` is one round of one source.
fn sources(json: &Value) -> Vec<Vec<&Value>> {
    match json["results"].as_array() {
        Some(results) => results.iter().map(|it| it["runs"].as_array().into_iter().flatten().collect()).collect(),
        None => vec![vec![json]],
    }
}

/// The value at a dotted path such as `latency_ns.p99`, or null.
pub(super) fn field<'a>(json: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(json, |json, name| &json[name])
}

/// Reasons to doubt that a difference between `a` and `b` is down to what was changed on purpose.
pub(super) fn caveats(a: &Saved, b: &Saved) -> Vec<String> {
    let sources = a.sources().into_iter().zip(b.sources());
    let mut workload: Vec<_> = sources.flat_map(|(a, b)| differences(a[0], b[0], WORKLOAD)).collect();
    if a.kind == Kind::Sweep {
        // What was held fixed shows only in the points. The first rate is the sweep's own choice.
        let fixed: Vec<_> = WORKLOAD.iter().copied().filter(|&name| name != "rate" && a.json[name].is_null()).collect();
        workload.extend(differences(&a.json["points"][0], &b.json["points"][0], &fixed));
    }
    // Results of 0.2.0 and before do not name the broker's version.
    let broker = if [a, b].iter().all(|saved| saved.json["broker_version"].is_string()) { BROKER } else { &[] };
    let [machines, brokers] = [MACHINE, broker].map(|paths| differences(&a.json, &b.json, paths));
    let lists = [("machines", machines), ("brokers", brokers), ("workloads", workload)];
    let differing = lists.into_iter().filter(|(_, list)| !list.is_empty());
    let partial = [a, b].into_iter().filter(|saved| saved.json["partial"] == true);
    differing
        .map(|(what, list)| format!("the {what} differ: {}", list.join("; ")))
        .chain(partial.map(|saved| format!("{} is partial: it ended early", saved.name)))
        .collect()
}

fn differences(a: &Value, b: &Value, paths: &[&str]) -> Vec<String> {
    let show = |value: &Value| if value.is_null() { "none".into() } else { describe::json(value) };
    let differ = |a: &Value, b: &Value| if a.is_number() { a.as_f64() != b.as_f64() } else { a != b };
    (paths.iter().map(|path| (path, field(a, path), field(b, path))))
        .filter(|(_, a, b)| differ(a, b))
        .map(|(path, a, b)| format!("{path} is {} in A and {} in B", show(a), show(b)))
        .collect()
}
