//! The names under which one vhost's topology is copied to a broker. Nothing else makes up a name that goes on the
//! wire, and every name made here starts with the run's prefix: that is what keeps a run away from real data.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};

use anyhow::{Result, ensure};
use leveret::Header;

use super::connection::wire::MAX_SHORT_BYTES;

#[derive(Clone, Debug)]
pub struct Namespace {
    prefix: String,
}

/// The headers in which RabbitMQ names the queues and exchanges of a dead letter's past.
const NAMING_HEADERS: [&str; 4] =
    ["x-first-death-queue", "x-first-death-exchange", "x-last-death-queue", "x-last-death-exchange"];

/// Sixteen hexadecimal digits, whatever the run's seed: the standard library keys its hashers from the system.
pub fn random_id() -> String {
    format!("{:016x}", RandomState::new().hash_one(()))
}

impl Namespace {
    /// One that no other run has.
    pub fn unique() -> Self {
        Self { prefix: format!("leveret-{}", random_id()) }
    }

    /// That of an earlier run. It is nothing but a whole prefix, so that it cannot stand for anything else.
    pub fn named(prefix: &str) -> Result<Self> {
        let prefix = prefix.trim().trim_end_matches(['-', '…']);
        let id = prefix.strip_prefix("leveret-").unwrap_or_default();
        let is_id = id.len() == 16 && id.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        ensure!(is_id, "expected the prefix that the run printed, such as leveret-3f9c0a17d2b45e68");
        Ok(Self { prefix: prefix.into() })
    }

    pub fn owns(&self, name: &str) -> bool {
        name.strip_prefix(&self.prefix).is_some_and(|rest| rest.starts_with('-'))
    }

    /// The queue that exchanges are tethered to. The run consumes from it for as long as it lasts.
    pub fn anchor(&self) -> String {
        self.own("anchor")
    }

    /// The queue that holds the run's manifest, and the exchange that leads there.
    pub fn manifest(&self) -> String {
        self.own("manifest")
    }

    /// The part of this one that holds the run's `index`th vhost.
    pub fn for_vhost(&self, index: usize) -> Self {
        Self { prefix: format!("{}-{index}", self.prefix) }
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The name of the copy of the user's exchange or queue.
    pub fn copy_of(&self, name: &str) -> String {
        self.join(".", name)
    }

    /// Where a message goes that is published or dead-lettered to `exchange`. As an alternate, the default exchange
    /// does not deliver by name, so its copy serves for that alone.
    pub fn entrance(&self, exchange: &str) -> String {
        if exchange.is_empty() { self.own("default") } else { self.copy_of(exchange) }
    }

    /// The name of the exchange that passes messages on to the copy of `exchange`.
    pub fn relay_to(&self, exchange: &str) -> String {
        self.join("-relay.", exchange)
    }

    /// The name of something that the run needs for itself. No copy can have it.
    pub fn own(&self, purpose: &str) -> String {
        [&self.prefix, "-", purpose].concat()
    }

    fn join(&self, separator: &str, name: &str) -> String {
        let joined = [&self.prefix, separator, name].concat();
        // RabbitMQ drops line breaks from a name when declaring, but not when publishing.
        if joined.len() <= MAX_SHORT_BYTES && !name.contains(['\r', '\n', '\0']) {
            return joined;
        }
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(joined);
        self.own(&format!("renamed.{digest:016x}"))
    }

    /// A message's headers or a binding's arguments, as they have to be for the copy to route alike.
    pub fn copy_headers(&self, headers: &[Header<'static>]) -> Vec<Header<'static>> {
        let copy = |(name, value): &Header<'static>| match value.as_str() {
            Some(text) if NAMING_HEADERS.contains(&&**name) => (name.clone(), self.entrance(text).into()),
            _ => (name.clone(), value.clone()),
        };
        headers.iter().map(copy).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn names_are_distinct_prefixed_and_fit_the_wire() {
        let run = Namespace::unique();
        let long = "n".repeat(255);
        let mut made = HashSet::new();
        for space in [run.for_vhost(1), run.for_vhost(11)] {
            assert!(made.insert(space.own("anchor")));
            for name in ["", "anchor", "-anchor", "relay.a", "a", "a\n", "a\r", "amq.topic", &long, &long[1..]] {
                assert!(made.insert(space.copy_of(name)) && made.insert(space.relay_to(name)), "{name:?}");
            }
        }
        for name in made {
            assert!(name.starts_with(run.prefix()) && name.len() <= 255 && !name.contains(['\r', '\n']), "{name:?}");
        }
        assert_ne!(run.prefix(), Namespace::unique().prefix());
    }

    #[test]
    fn only_a_whole_prefix_names_a_run() {
        let run = Namespace::unique();
        assert!(Namespace::named(&format!("{}-", run.prefix())).unwrap().owns(&run.for_vhost(0).copy_of("q")));
        assert!(!run.owns(&format!("{}0-q", run.prefix())));
        for prefix in ["", "leveret-", "orders", &run.prefix()[..20], run.for_vhost(0).prefix()] {
            assert!(Namespace::named(prefix).is_err(), "{prefix}");
        }
    }
}
