//! Where a saved result came from: enough to repeat it, and to tell whether two results compare.

use std::env::consts;
use std::time::SystemTime;
use std::{fmt, fs, thread};

use serde::{Deserialize, Serialize};

use super::terminal::counted;

/// Raised when a field of a result changes its meaning or goes away.
pub const FORMAT_VERSION: u32 = 1;

/// The fields that open every saved result. Embed it with `#[serde(flatten)]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    pub format_version: u32,
    pub leveret_version: String,
    /// In UTC, such as `2027-01-04T22:40:15Z`. Empty in a result of 0.2.0 or before.
    pub date: String,
    /// Such as `RabbitMQ 4.2.5`; `None` if no broker took part.
    pub broker_version: Option<String>,
    /// The command line, with credentials removed.
    pub command: Vec<String>,
    pub machine: Machine,
}

/// The machine on which this program ran. AMQP tells nothing about a broker's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    /// Whose machine it is, in words.
    pub role: String,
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
            date: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            broker_version: None,
            command: std::iter::once("leveret".into())
                .chain(std::env::args_os().skip(1).map(|word| without_credentials(&word.to_string_lossy())))
                .collect(),
            machine: Machine {
                role: "the machine that ran Leveret".into(),
                cpu: cpu_model().unwrap_or_else(|| "unknown".into()),
                cores: thread::available_parallelism().map_or(1, usize::from),
                os: consts::OS.into(),
                arch: consts::ARCH.into(),
            },
        }
    }

    /// Describes this process with only the day as its date, for a result that is the same each time it is worked out.
    pub fn today() -> Self {
        let mut current = Self::current();
        current.date.truncate("YYYY-MM-DD".len());
        current
    }

    /// Notes the broker that was measured, if there was one.
    pub fn against(mut self, broker_version: Option<&str>) -> Self {
        if let Some(version) = broker_version {
            self.broker_version = Some(version.into());
            self.machine.role = "the load generator's machine, not the broker's".into();
        }
        self
    }
}

/// When and where, such as `2027-01-04 22:40:15 UTC, on the machine that ran Leveret: AMD EPYC, 2 cores, linux x86_64`.
impl fmt::Display for Provenance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Machine { role, cpu, cores, os, arch } = &self.machine;
        let date = self.date.replace('T', " ").replace('Z', " UTC");
        write!(f, "{date}, on {role}: {cpu}, {}, {os} {arch}", counted(*cores, "core"))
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
