//! `leveret check` on the ladder of delay queues that NServiceBus declares.
//!
//! A delayed message's key spells its delay in seconds as 28 binary digits, followed by the name of its endpoint. Each
//! level holds the message for its own power of two if its digit is 1, and passes the message straight down otherwise.
//! That makes 2²⁸ ways through the ladder.

use std::fs;

use anyhow::{Context, Result};
use leveret_jobs::Bench;
use leveret_loadgen::support::terminal::thousands;
use leveret_loadgen::support::units::nanoseconds;
use serde_json::{Value, json};

use crate::command::leveret;
use crate::page::Page;
use crate::trial::{Trial, interleave};

const LEVELS: usize = 28;
const ENDPOINTS: [usize; 3] = [10, 100, 1000];
const DELIVERY: &str = "nsb.v2.delay-delivery";

pub fn measure(bench: &Bench) -> Result<Page> {
    let (folder, mut trials) = (tempfile::tempdir()?, Vec::new());
    let names = ENDPOINTS.map(|endpoints| thousands(endpoints as u64));
    for (endpoints, name) in ENDPOINTS.into_iter().zip(&names) {
        let path = folder.path().join(format!("ladder-{endpoints}.json"));
        fs::write(&path, definitions(endpoints).to_string())?;
        let path = path.to_str().context("the temporary folder's name is not UTF-8")?.to_owned();
        trials.push(Trial::new(name, move || Ok(leveret(&["check", "--strict", &path])?.seconds * 1e9)));
    }
    let samples = interleave(bench.rounds(5), trials)?;

    let mut page = Page::new("A delay ladder");
    let measure = format_args!("`check` of a ladder of {LEVELS} levels with {} endpoints", names[2]);
    page.at_most(measure, samples.median(&names[2]), 1e9, nanoseconds);
    page.text(
        "Time from start to exit for `leveret check --strict`, on the delay queues that NServiceBus declares. Each endpoint \
         has a fanout exchange and a quorum queue. The topology is sound, so a run counts only if it passes.",
    );
    page.table(&["Endpoints", "Time"], names.iter().map(|name| vec![name.clone(), samples.cell(name, nanoseconds)]));
    Ok(page)
}

fn definitions(endpoints: usize) -> Value {
    let exchange = |name: &str, kind: &str| json!({"vhost": "/", "name": name, "type": kind, "durable": true});
    let queue = |name: &str, arguments| json!({"vhost": "/", "name": name, "durable": true, "arguments": arguments});
    let binding = |source: &str, kind: &str, destination: &str, key: &str| {
        json!({
            "vhost": "/",
            "source": source,
            "destination_type": kind,
            "destination": destination,
            "routing_key": key,
            "arguments": {},
        })
    };
    let (mut exchanges, mut queues, mut bindings) = (vec![exchange(DELIVERY, "topic")], Vec::new(), Vec::new());
    let mut below = DELIVERY.to_owned();
    for level in 0..LEVELS {
        let (name, higher_digits) = (format!("nsb.v2.delay-level-{level:02}"), "*.".repeat(LEVELS - 1 - level));
        let arguments = json!({
            "x-queue-type": "quorum",
            "x-dead-letter-strategy": "at-least-once",
            "x-overflow": "reject-publish",
            "x-message-ttl": 1000_u64 << level,
            "x-dead-letter-exchange": below,
        });
        exchanges.push(exchange(&name, "topic"));
        queues.push(queue(&name, arguments));
        bindings.push(binding(&name, "queue", &name, &format!("{higher_digits}1.#")));
        bindings.push(binding(&name, "exchange", &below, &format!("{higher_digits}0.#")));
        below = name;
    }
    for name in (0..endpoints).map(|number| format!("Endpoint{number}")) {
        exchanges.push(exchange(&name, "fanout"));
        queues.push(queue(&name, json!({"x-queue-type": "quorum"})));
        bindings.push(binding(&name, "queue", &name, ""));
        bindings.push(binding(DELIVERY, "exchange", &name, &format!("#.{name}")));
    }
    json!({
        "rabbit_version": "4.2.5",
        "vhosts": [{"name": "/"}],
        "exchanges": exchanges,
        "queues": queues,
        "bindings": bindings,
    })
}
