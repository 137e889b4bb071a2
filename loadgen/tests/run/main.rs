//! `run`, `sweep` and `simulate`: the driver with faults planted beneath it, and the commands as a user types them.

mod broker;
mod budget;
mod command;
mod lifecycle;
mod management;
mod planted;
mod properties;
mod real_designs;
mod released;
mod repeat;
mod report;
mod signals;
mod simulate;
mod sweep;
mod verdicts;

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder holding `shop.json` and `seen.jsonl`. Its cycle of four messages makes five copies, and one is unroutable.
struct Shop(TempDir);

impl Shop {
    fn new() -> Self {
        Self::with_audit_arguments(json!({}))
    }

    /// With the two files of a folder of test data in place of its own.
    fn from_case(case: &str) -> Self {
        let shop = Self(tempfile::tempdir().unwrap());
        for (from, to) in [("definitions.json", "shop.json"), ("messages.jsonl", "seen.jsonl")] {
            let from = format!("{}/../tests/data/{case}/{from}", env!("CARGO_MANIFEST_DIR"));
            fs::copy(from, shop.0.path().join(to)).unwrap();
        }
        shop
    }

    /// With the files of this folder, relative to the package, in place of its own.
    fn copy_of(folder: impl AsRef<Path>) -> Self {
        let shop = Self(tempfile::tempdir().unwrap());
        for file in Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap().flatten() {
            fs::copy(file.path(), shop.0.path().join(file.file_name())).unwrap();
        }
        shop
    }

    /// With these queues and their arguments in `shop.json`, and one message in `seen.jsonl`, for the first of them.
    fn with_queues(queues: &[(&str, Value)]) -> Self {
        let shop = Self(tempfile::tempdir().unwrap());
        let declared = queues.iter().map(|(name, arguments)| json!({"name": name, "arguments": arguments}));
        shop.write("shop.json", &json!({"queues": declared.collect::<Value>()}).to_string());
        shop.write_messages([json!({"exchange": "", "routing_key": queues[0].0})]);
        shop
    }

    /// The page that these words write.
    #[track_caller]
    fn page(&self, words: &str, status: i32) -> String {
        self.text(&format!("{words} --html report.html"), status);
        self.read("report.html")
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn with_audit_arguments(arguments: Value) -> Self {
        let binding = |queue: &str, key: &str| json!({"source": "orders", "destination": queue, "destination_type": "queue", "routing_key": key});
        let definitions = json!({
            "exchanges": [{"name": "orders", "type": "topic"}],
            "queues": [{"name": "audit", "arguments": arguments}, {"name": "europe"}, {"name": "asia"}],
            "bindings": [binding("audit", "order.#"), binding("europe", "order.eu.*"), binding("asia", "order.as.*")],
        });
        let keys = ["order.eu.paid", "order.us.paid", "refund.eu", "order.eu.sent"];
        let shop = Self(tempfile::tempdir().unwrap());
        shop.write("shop.json", &definitions.to_string());
        shop.write_messages(keys.map(|key| json!({"exchange": "orders", "routing_key": key})));
        shop
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn write_messages(&self, messages: impl IntoIterator<Item = Value>) {
        self.write("seen.jsonl", &messages.into_iter().map(|message| message.to_string() + "\n").collect::<String>());
    }

    /// `leveret` with these words, where `SHOP` stands for the two files.
    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_leveret"));
        command.args(words.replace("SHOP", "shop.json --messages seen.jsonl").split_whitespace());
        command.current_dir(self.0.path()).env_remove("LEVERET_URI").env_remove("CLICOLOR_FORCE");
        command
    }

    /// Standard output and standard error, given the exit status.
    #[track_caller]
    fn text(&self, words: &str, status: i32) -> (String, String) {
        checked(self.command(words).output().unwrap(), status)
    }

    #[track_caller]
    fn json(&self, words: &str, status: i32) -> Value {
        serde_json::from_str(&self.text(&format!("{words} --json"), status).0).unwrap()
    }
}

#[track_caller]
fn checked(output: Output, status: i32) -> (String, String) {
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{out}{err}");
    (out, err)
}

/// The whole numbers in these fields.
#[track_caller]
fn counts<const N: usize>(result: &Value, fields: [&str; N]) -> [u64; N] {
    fields.map(|field| result[field].as_u64().unwrap_or_else(|| panic!("no {field} in {result}")))
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// The arguments of a queue whose dead letters go to the queue `to`, together with `others`.
fn dead_letters_to(to: &str, mut others: Value) -> Value {
    others["x-dead-letter-exchange"] = "".into();
    others["x-dead-letter-routing-key"] = to.into();
    others
}

#[track_caller]
fn assert_close(found: &Value, expected: f64, percent: f64) {
    assert!(
        (number(found) - expected).abs() <= expected * percent / 100.0,
        "{found} is not within {percent}% of {expected}"
    );
}
