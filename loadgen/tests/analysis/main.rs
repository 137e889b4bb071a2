//! `route`, `check`, `diff` and `compare`, through the binary.

mod check;
mod compare;
mod dead_letters;
mod diff;
mod fates;
mod graph;
mod guide;
mod incidents;
mod mistakes;
mod random;
mod repository;
mod review;
mod route;
mod safety;
mod versions;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

/// A path under the repository's test data.
fn data(path: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/data").join(path).display().to_string()
}

fn shop() -> String {
    data("definitions/shop/definitions.json")
}

fn shop_messages() -> String {
    data("definitions/shop/messages.jsonl")
}

/// Every folder of test data.
fn cases() -> Vec<PathBuf> {
    let folders =
        ["conformance", "definitions"].into_iter().flat_map(|corpus| std::fs::read_dir(data(corpus)).unwrap());
    folders.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect()
}

/// What the binary did.
#[derive(Debug)]
struct Ran {
    status: i32,
    stdout: String,
    stderr: String,
}

fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leveret"));
    command.args(args).env_remove("CLICOLOR_FORCE");
    command
}

fn leveret(args: &[&str]) -> Ran {
    ran(&mut command(args))
}

fn ran(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { status: output.status.code().unwrap(), stdout, stderr }
}

impl Ran {
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:#?}"))
    }

    #[track_caller]
    fn assert_prints(&self, status: i32, phrases: &[&str]) {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        for phrase in phrases {
            assert!(self.stdout.contains(phrase), "no {phrase:?} in:\n{}", self.stdout);
        }
    }

    #[track_caller]
    fn assert_refuses(&self, cause: &str) {
        assert!(self.status == 2 && self.stdout.is_empty() && self.stderr.contains(cause), "{cause}: {self:#?}");
    }
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A file that goes when it is dropped. It dereferences to its path.
struct File(NamedTempFile);

impl File {
    fn of(content: impl ToString) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, content.to_string()).unwrap();
        Self(file)
    }

    fn of_lines<'a>(lines: impl IntoIterator<Item = &'a Value>) -> Self {
        Self::of(lines.into_iter().map(|line| format!("{line}\n")).collect::<String>())
    }
}

impl std::ops::Deref for File {
    type Target = str;

    fn deref(&self) -> &str {
        self.0.path().to_str().unwrap()
    }
}

/// Definitions written briefly. Binding to a queue declares it.
#[derive(Clone, Default)]
struct Sketch {
    exchanges: Vec<Value>,
    queues: std::collections::BTreeMap<String, Value>,
    bindings: Vec<Value>,
    policies: Vec<Value>,
}

impl Sketch {
    fn exchange(self, name: &str, kind: &str) -> Self {
        self.exchange_with(json!({"name": name, "type": kind}))
    }

    fn exchange_with(mut self, exchange: Value) -> Self {
        self.exchanges.push(exchange);
        self
    }

    fn queue(mut self, name: &str, arguments: Value) -> Self {
        self.queues.insert(name.into(), json!({"name": name, "arguments": arguments}));
        self
    }

    /// `condition` is a key, or an object of arguments.
    fn bind(mut self, source: &str, queue: &str, condition: impl Into<Value>) -> Self {
        self.queues.entry(queue.into()).or_insert_with(|| json!({"name": queue}));
        self.binding(source, queue, "queue", condition.into())
    }

    fn link(self, source: &str, exchange: &str, condition: impl Into<Value>) -> Self {
        self.binding(source, exchange, "exchange", condition.into())
    }

    fn binding(mut self, source: &str, destination: &str, kind: &str, condition: Value) -> Self {
        let (key, arguments) = if condition.is_object() { (json!(""), condition) } else { (condition, json!({})) };
        self.bindings.push(json!({
            "source": source, "destination": destination, "destination_type": kind,
            "routing_key": key, "arguments": arguments,
        }));
        self
    }

    /// A policy for queues.
    fn policy(mut self, pattern: &str, priority: i64, definition: Value) -> Self {
        self.policies.push(json!({
            "name": format!("p{}", self.policies.len()), "pattern": pattern, "apply-to": "queues",
            "priority": priority, "definition": definition,
        }));
        self
    }

    fn json(&self) -> Value {
        let queues = Vec::from_iter(self.queues.values());
        json!({"exchanges": self.exchanges, "queues": queues, "bindings": self.bindings, "policies": self.policies})
    }

    fn file(&self) -> File {
        File::of(self.json())
    }
}

fn sketch() -> Sketch {
    Sketch::default()
}
