//! Where a saved result came from: enough to repeat it, and to tell whether two results compare.

use std::env::consts;
use std::{fs, thread};

use serde::{Deserialize, Serialize};

/// Raised when a field of a result changes its meaning or goes away.
pub const FORMAT_VERSION: u32 = 1;

/// The fields that open every saved result. Embed it with `#[serde(flatten)]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    pub format_version: u32,
    pub leveret_version: String,
    /// The command line, with credentials removed.
    pub command: Vec<String>,
    pub machine: Machine,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub cpu: String,
    /// Those this process may use.
    pub cores: usize,
    pub os: String,
    pub arch: String,
}

impl Provenance {
    /// Describes this process.
    pub fn current() -> Self {
        Self {
            format_version: FORMAT_VERSION,
            leveret_version: env!("CARGO_PKG_VERSION").into(),
            command: std::iter::once("leveret".into())
                .chain(std::env::args_os().skip(1).map(|word| without_credentials(&word.to_string_lossy())))
                .collect(),
            machine: Machine {
                cpu: cpu_model().unwrap_or_else(|| "unknown".into()),
                cores: thread::available_parallelism().map_or(1, usize::from),
                os: consts::OS.into(),
                arch: consts::ARCH.into(),
            },
        }
    }
}

fn cpu_model() -> Option<String> {
    let description = fs::read_to_string("/proc/cpuinfo").ok()?;
    let (_, model) = description.lines().find(|line| line.starts_with("model name"))?.split_once(':')?;
    Some(model.trim().into())
}

/// Removes the user and password from a word that holds a URI, even a malformed one.
pub fn without_credentials(word: &str) -> String {
    match word.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1))) {
        Some((scheme, host)) => format!("{scheme}://{host}"),
        None => word.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::without_credentials;

    #[test]
    fn credentials_are_cut_from_uris_and_nothing_else() {
        for (word, kept) in [
            ("amqp://user:secret@localhost/shop", "amqp://localhost/shop"),
            ("--uri=amqps://user:s@cr/et@localhost", "--uri=amqps://localhost"),
            ("amqp://localhost", "amqp://localhost"),
            ("me@home.json", "me@home.json"),
        ] {
            assert_eq!(without_credentials(word), kept);
        }
    }
}
