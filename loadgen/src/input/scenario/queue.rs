//! `[[queue]]`: a queue's limit, and how its consumers behave.

use std::time::Duration;

use ahash::AHashSet;
use anyhow::Result;
use leveret::{Overflow, Queue, QueueOptions, Topology};
use serde::Deserialize;
use toml::Spanned;

use super::fields::{Count, Delay, Share, Time};
use super::limits::{MAX_CAPACITY, MAX_CONSUMERS, MAX_REJECT_TIMES};
use super::names::QueueNames;
use super::text::Text;
use crate::support::suggest;
use crate::support::terminal::quote;

/// What a scenario or a flag says about the consumers of a queue.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Consumers {
    /// A name, or a pattern that [`QueueNames`] matches.
    pub queue: String,
    /// They compete. Zero means that nobody reads the queue.
    pub count: Option<usize>,
    pub pace: Option<Pace>,
    /// The share of the messages that fails here.
    pub reject: Option<f64>,
    /// A message that fails is accepted once it has been rejected here so often.
    pub reject_times: Option<u32>,
    /// A rejected message goes back into the queue.
    pub requeue: bool,
    /// The consumers reject with `basic.nack`, and not with `basic.reject`.
    pub nack: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Each consumer spends this long on each message.
    Delay(Delay),
    /// The true delay is not known, but it is no longer than this one, which is played.
    AtMost(Duration),
    /// They take nothing.
    Stalled,
}

impl Consumers {
    /// Nothing is said yet.
    pub fn of(queue: &str) -> Self {
        Self { queue: queue.into(), ..Self::default() }
    }

    /// Takes over whatever `later` says.
    pub fn update(&mut self, later: &Self) {
        self.count = later.count.or(self.count);
        self.pace = later.pace.or(self.pace);
        self.reject = later.reject.or(self.reject);
        self.reject_times = later.reject_times.or(self.reject_times);
        self.requeue |= later.requeue;
        self.nack |= later.nack;
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QueueTable {
    name: Spanned<String>,
    consumers: Option<Count<0, MAX_CONSUMERS>>,
    delay: Option<Delay>,
    delay_at_most: Option<Time>,
    #[serde(default)]
    stalled: bool,
    reject: Option<Share>,
    reject_times: Option<Count<0, MAX_REJECT_TIMES>>,
    #[serde(default)]
    requeue: bool,
    #[serde(default)]
    nack: bool,
    max_length: Option<Count<0, MAX_CAPACITY>>,
    overflow: Option<OverflowName>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum OverflowName {
    Block,
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

/// Sets the tables' limits in `topology`, and returns what they say about consumers.
pub fn apply_all(tables: &[QueueTable], topology: &mut Topology, text: &Text) -> Result<Vec<Consumers>> {
    if tables.is_empty() {
        return Ok(Vec::new());
    }
    let declared: Vec<_> = topology.queues.iter().map(|queue| queue.name.clone()).collect();
    let (names, mut seen) = (QueueNames::new(declared.iter().map(|name| &**name)), AHashSet::new());
    let refuse = |table: &QueueTable, cause: String| text.error_at(table.name.span(), cause);
    for table in names.by_precedence(tables, |table| table.name.get_ref()) {
        let name = table.name.get_ref();
        let places = names.find(name);
        if places.is_empty() {
            let hint = suggest::hint(name, declared.iter().map(|name| &**name));
            let matches = if names.is_pattern(name) { "matches " } else { "" };
            return Err(refuse(table, format!("no queue {matches}{}{hint}", quote(name))));
        }
        if !seen.insert(name) {
            return Err(refuse(table, format!("queue {} is described twice", quote(name))));
        }
        for place in places {
            table.limit(&mut topology.queues[place]);
        }
    }
    tables.iter().map(|table| table.consumers().map_err(|cause| refuse(table, cause))).collect()
}

impl QueueTable {
    fn limit(&self, queue: &mut Queue) {
        if self.max_length.is_none() && self.overflow.is_none() {
            return;
        }
        // These override the queue's arguments and policies alike.
        queue.options = queue.effective_options();
        let max_bytes = queue.settings().max_bytes;
        let options = &mut queue.options;
        options.capacity = self.max_length.map(|length| length.0 as usize).or(options.capacity);
        options.overflow = match self.overflow {
            Some(OverflowName::Block) => Overflow::Block,
            Some(OverflowName::DropHead) => Overflow::DropHead,
            Some(OverflowName::RejectPublish) => Overflow::RejectPublish,
            Some(OverflowName::RejectPublishDlx) => Overflow::RejectPublishDlx,
            None => options.overflow,
        };
        if options.overflow != Overflow::Block && max_bytes.is_none() {
            options.capacity.get_or_insert(QueueOptions::DEFAULT_CAPACITY);
        }
    }

    fn consumers(&self) -> Result<Consumers, String> {
        let pace = match (self.delay, self.delay_at_most, self.stalled) {
            (None, None, false) => None,
            (Some(delay), None, false) => Some(Pace::Delay(delay)),
            (None, Some(bound), false) => Some(Pace::AtMost(bound.0)),
            (None, None, true) => Some(Pace::Stalled),
            (Some(_), Some(_), _) => return Err("give delay or delay_at_most, not both".to_owned()),
            (_, _, true) => return Err("a consumer has a delay or is stalled, not both".to_owned()),
        };
        Ok(Consumers {
            queue: self.name.get_ref().clone(),
            count: self.consumers.map(|count| count.0 as usize),
            pace,
            reject: self.reject.map(|share| share.0),
            reject_times: self.reject_times.map(|times| times.0 as u32),
            requeue: self.requeue,
            nack: self.nack,
        })
    }
}
