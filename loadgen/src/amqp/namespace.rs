//! The names under which one vhost's topology is copied to a broker. Nothing else makes up a name that goes on the
//! wire, and every name made here starts with the run's prefix: that is what keeps a run away from real data.

use std::borrow::Cow;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};

use leveret::{Header, Value};

use super::wire::MAX_SHORT_BYTES;

#[derive(Clone, Debug)]
pub struct Namespace {
    prefix: String,
}

/// Where and how a message is really published.
#[derive(Debug, PartialEq)]
pub struct Envelope<'a> {
    pub exchange: String,
    pub routing_key: Cow<'a, str>,
    pub headers: Cow<'a, [Header<'static>]>,
}

/// Sixteen hexadecimal digits, whatever the run's seed: the standard library keys its hashers from the system.
pub fn random_id() -> String {
    format!("{:016x}", RandomState::new().hash_one(()))
}

impl Namespace {
    /// One that no other run has.
    pub fn unique() -> Self {
        Self { prefix: format!("leveret-{}", random_id()) }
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

    /// The default exchange is the only one that a run shares. Its keys are queue names, so they change too.
    pub fn address<'a>(&self, exchange: &str, key: &'a str, headers: &'a [Header<'static>]) -> Envelope<'a> {
        if !exchange.is_empty() {
            return Envelope { exchange: self.copy_of(exchange), routing_key: key.into(), headers: headers.into() };
        }
        let rename = |member: &Value<'static>| member.as_str().map_or(member.clone(), |name| self.copy_of(name).into());
        let headers = headers.iter().map(|(name, value)| match (&**name, value) {
            ("CC" | "BCC", Value::Array(members)) => (name.clone(), Value::Array(members.iter().map(rename).collect())),
            _ => (name.clone(), value.clone()),
        });
        Envelope { exchange: String::new(), routing_key: self.copy_of(key).into(), headers: headers.collect() }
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
    fn only_the_default_exchange_has_its_keys_renamed() {
        let space = Namespace { prefix: "run".into() };
        let headers = |queue: &str| {
            let members = || Value::Array([queue.to_owned().into(), 7.into()].into());
            vec![("CC".into(), members()), ("BCC".into(), members()), ("cc".into(), "audit".into())]
        };
        let sent = headers("audit");
        assert_eq!(
            space.address("", "orders", &sent),
            Envelope { exchange: "".into(), routing_key: "run.orders".into(), headers: headers("run.audit").into() }
        );
        assert_eq!(
            space.address("amq.direct", "orders", &sent),
            Envelope { exchange: "run.amq.direct".into(), routing_key: "orders".into(), headers: (&sent).into() }
        );
    }
}
