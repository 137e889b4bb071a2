//! `--uri`. Tests that need RabbitMQ are ignored by default; `scripts/broker.sh with` starts a throwaway node for them:
//!
//! ```sh
//! scripts/broker.sh with cargo test -p leveret-loadgen --test run -- --ignored broker::
//! ```

#![cfg(all(feature = "amqp", target_os = "linux"))]

mod capturing;
mod connecting;
mod failing;
mod importing;
mod lifecycle;
mod random_lifecycle;
mod random_order;
mod routing;
mod safety;

use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::{checked, counts};

/// The throwaway node. Tests raise alarms on it and stop it, so they take turns.
struct Node {
    uri: String,
    _turn: MutexGuard<'static, ()>,
}

impl Node {
    fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        Self { uri: setting("LEVERET_TEST_URI"), _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner) }
    }

    /// What `rabbitmqctl` prints.
    #[track_caller]
    fn ctl(&self, args: &[&str]) -> String {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/broker.sh");
        checked(Command::new(script).args(["ctl", "--silent"]).args(args).output().unwrap(), 0).0
    }

    /// The exchanges and queues that runs have left.
    fn leftovers(&self) -> Vec<String> {
        // One call where `list_exchanges` and `list_queues` would be two, each of which starts an Erlang VM.
        let all = "[io:format(\"~ts~n\", [Name]) \
                   || {resource, _, _, Name} <- rabbit_exchange:list_names() ++ rabbit_amqqueue:list_names()], ok.";
        self.ctl(&["eval", all]).lines().filter(|name| name.starts_with("leveret-")).map(String::from).collect()
    }

    #[track_caller]
    fn assert_clean(&self) {
        assert_eq!(self.leftovers(), [""; 0]);
    }

    #[track_caller]
    fn await_clean(&self) {
        let deadline = Instant::now() + Duration::from_secs(90);
        while let left @ [_, ..] = &self.leftovers()[..] {
            assert!(Instant::now() < deadline, "{left:?}");
            std::thread::sleep(Duration::from_secs(1));
        }
    }
}

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run this under `scripts/broker.sh with`"))
}

/// Every expected copy came, once and in order, and no other did.
#[track_caller]
fn assert_exact(result: &Value) {
    let [expected, delivered] = counts(result, ["expected", "delivered"]);
    assert!(expected > 0 && delivered == expected, "{result}");
    assert_faultless(result);
}

#[track_caller]
fn assert_faultless(result: &Value) {
    assert_eq!(counts(result, ["lost", "duplicated", "reordered", "misrouted"]), [0; 4], "{result}");
}
