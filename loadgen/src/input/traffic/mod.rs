//! Holds the cycle of messages that a run or a benchmark publishes. When the user gives no messages, [`from_bindings`]
//! makes some that between them match every binding that can be matched.
//!
//! Timed loops read tens of millions of them a second, so they lie in the order they are read: 16 bytes a message,
//! all keys in one string, and all headers in one slice whose equal strings share their bytes.

mod conditions;
mod derive;
mod paths;
pub(crate) mod random;

use std::borrow::Cow;
use std::ops::Range;

use ahash::{AHashMap, AHashSet};
use anyhow::{Context, Result};
use leveret::{Header, Headers, Value};

pub use self::derive::{Purpose, from_bindings, has_literal_star};
use crate::routing::Publish;

/// How many messages presets and scenarios make before they repeat: three times what the router's key cache holds.
pub const DEFAULT_CYCLE: usize = 200_000;

/// An exchange that messages are published to. It may not exist.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub vhost: String,
    pub exchange: String,
}

/// One message of a [`Traffic`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prepared<'a> {
    /// An index into [`Traffic::targets`].
    pub target: usize,
    pub routing_key: &'a str,
    pub headers: &'static [Header<'static>],
}

/// The properties of a message that its queues act on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Properties {
    pub priority: Option<u8>,
    /// In milliseconds.
    pub expiration: Option<u64>,
}

#[derive(Clone, Copy)]
struct Entry {
    target: u32,
    key_start: u32,
    headers_start: u32,
    key_length: u16,
    header_count: u16,
}

/// A sequence of messages. Its headers are never freed, so that publishing them touches no reference count.
#[derive(Clone)]
pub struct Traffic {
    targets: Vec<Target>,
    entries: Vec<Entry>,
    keys: String,
    headers: &'static [Header<'static>],
    /// These two end with the last message that has one, so most traffic pays nothing for them.
    payload_sizes: Vec<Option<u32>>,
    properties: Vec<Properties>,
}

impl Traffic {
    /// Lays out `publishes`; those that name no vhost go to `vhost`.
    pub fn new(vhost: &str, publishes: impl IntoIterator<Item = Publish>) -> Result<Self> {
        let mut builder = Builder::new(vhost);
        publishes.into_iter().try_for_each(|publish| builder.push(&publish))?;
        Ok(builder.finish())
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn targets(&self) -> &[Target] {
        &self.targets
    }

    #[inline]
    pub fn get(&self, index: usize) -> Prepared<'_> {
        self.unpack(self.entries[index])
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Prepared<'_>> + Clone {
        self.range(0..self.len())
    }

    #[inline]
    pub fn range(&self, range: Range<usize>) -> impl ExactSizeIterator<Item = Prepared<'_>> + Clone {
        self.entries[range].iter().map(|&entry| self.unpack(entry))
    }

    #[inline]
    fn unpack(&self, entry: Entry) -> Prepared<'_> {
        let span = |start: u32, length: u16| start as usize..start as usize + usize::from(length);
        Prepared {
            target: entry.target as usize,
            routing_key: &self.keys[span(entry.key_start, entry.key_length)],
            headers: &self.headers[span(entry.headers_start, entry.header_count)],
        }
    }

    /// The payload size that the message's stream asks for, if any.
    #[inline]
    pub fn payload_size(&self, index: usize) -> Option<usize> {
        self.payload_sizes.get(index).copied().flatten().map(|size| size as usize)
    }

    /// `None` if the message has neither a priority nor an expiration, and no later message has.
    #[inline]
    pub fn properties(&self, index: usize) -> Option<Properties> {
        self.properties.get(index).copied()
    }

    pub fn distinct_keys(&self) -> usize {
        self.iter().map(|message| message.routing_key).collect::<AHashSet<_>>().len()
    }

    /// An owned copy of one message.
    pub fn publish(&self, index: usize) -> Publish {
        let message = self.get(index);
        let Target { vhost, exchange } = self.targets[message.target].clone();
        let publish = Publish::new(exchange, message.routing_key).headers(Headers::from_static(message.headers));
        let Properties { priority, expiration } = self.properties(index).unwrap_or_default();
        Publish { vhost: Some(vhost), priority, expiration, ..publish }
    }
}

/// Lays out a [`Traffic`] one message at a time.
pub struct Builder {
    vhost: String,
    traffic: Traffic,
    target_indexes: AHashMap<(&'static str, &'static str), u32>,
    headers: Vec<Header<'static>>,
    strings: Interner,
}

impl Builder {
    /// Messages that name no vhost will go to `vhost`.
    pub fn new(vhost: &str) -> Self {
        let traffic = Traffic {
            targets: vec![],
            entries: vec![],
            keys: String::new(),
            headers: &[],
            payload_sizes: vec![],
            properties: vec![],
        };
        let (target_indexes, headers, strings) = Default::default();
        Self { vhost: vhost.to_owned(), traffic, target_indexes, headers, strings }
    }

    pub fn is_empty(&self) -> bool {
        self.traffic.is_empty()
    }

    pub fn push(&mut self, publish: &Publish) -> Result<()> {
        publish.check_limits()?;
        let traffic = &mut self.traffic;
        let offset = |length: usize| u32::try_from(length).context("the messages' keys take more than 4 GiB");
        let vhost = publish.vhost.as_deref().unwrap_or(&self.vhost);
        let names = (self.strings.intern(vhost), self.strings.intern(&publish.exchange));
        let next_target = offset(traffic.targets.len())?;
        let target = *self.target_indexes.entry(names).or_insert_with(|| {
            traffic.targets.push(Target { vhost: vhost.to_owned(), exchange: publish.exchange.clone() });
            next_target
        });
        let properties = Properties { priority: publish.priority, expiration: publish.expiration };
        if properties != Properties::default() {
            traffic.properties.resize(traffic.len(), Properties::default());
            traffic.properties.push(properties);
        }
        traffic.entries.push(Entry {
            target,
            key_start: offset(traffic.keys.len())?,
            headers_start: offset(self.headers.len())?,
            key_length: publish.routing_key.len().try_into()?,
            header_count: publish.headers.len().try_into()?,
        });
        traffic.keys.push_str(&publish.routing_key);
        for (name, value) in publish.headers.iter() {
            let name = Cow::Borrowed(self.strings.intern(name));
            let value = match value {
                Value::Str(text) => Value::Str(Cow::Borrowed(self.strings.intern(text))),
                other => other.clone(),
            };
            self.headers.push((name, value));
        }
        Ok(())
    }

    /// As [`push`](Self::push), for a message that may have a payload size of its own.
    pub fn push_sized(&mut self, publish: &Publish, payload_size: Option<u32>) -> Result<()> {
        if payload_size.is_some() {
            self.traffic.payload_sizes.resize(self.traffic.len(), None);
            self.traffic.payload_sizes.push(payload_size);
        }
        self.push(publish)
    }

    pub fn finish(self) -> Traffic {
        Traffic { headers: Box::leak(self.headers.into_boxed_slice()), ..self.traffic }
    }
}

/// Keeps one copy of each string for good, side by side in the order they first came.
#[derive(Default)]
struct Interner {
    known: AHashSet<&'static str>,
    spare: &'static mut [u8],
}

impl Interner {
    const BLOCK_BYTES: usize = 1 << 16;

    fn intern(&mut self, text: &str) -> &'static str {
        if let Some(known) = self.known.get(text) {
            return known;
        }
        if self.spare.len() < text.len() {
            self.spare = vec![0; Self::BLOCK_BYTES.max(text.len())].leak();
        }
        let bytes = self.spare.split_off_mut(..text.len()).expect("room was just made");
        bytes.copy_from_slice(text.as_bytes());
        let copy = str::from_utf8(bytes).expect("copied from a string");
        self.known.insert(copy);
        copy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_come_back_as_they_went_in() {
        let in_vhost = |vhost: &str, publish| Publish { vhost: Some(vhost.to_owned()), ..publish };
        let publishes = [
            Publish::new("a", "größe.1").headers([("h", Value::from("v")), ("n", Value::from(1))]),
            in_vhost("other", Publish { priority: Some(3), expiration: Some(0), ..Publish::new("a", "") }),
            Publish::new("a", "größe.1").headers([("h", "v")]),
        ];
        let mut builder = Builder::new("/");
        for (publish, size) in publishes.iter().zip([None, Some(9), None]) {
            builder.push_sized(publish, size).unwrap();
        }
        let traffic = builder.finish();
        let [first, second, third] = publishes;
        assert_eq!([0, 1, 2].map(|index| traffic.publish(index)), [in_vhost("/", first), second, in_vhost("/", third)]);
        assert_eq!([0, 1, 2].map(|index| traffic.payload_size(index)), [None, Some(9), None]);
        assert_eq!((traffic.targets().len(), traffic.distinct_keys()), (2, 2));
    }
}
