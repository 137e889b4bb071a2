//! `[[queue]]`: a queue's limit, and how its consumers behave.

use std::time::Duration;

use ahash::AHashMap;
use anyhow::Result;
use leveret::{Overflow, Queue, QueueOptions, Topology};
use serde::Deserialize;
use toml::Spanned;

use super::fields::{Count, Share, Time};
use super::limits::{MAX_CAPACITY, MAX_CONSUMERS, MAX_REJECT_TIMES};
use super::text::Text;
use crate::support::suggest;
use crate::support::terminal::quote;

/// What a scenario or a flag says about the consumers of one queue.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Consumers {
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
    Delay(Duration),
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
    delay: Option<Time>,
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
    let mut consumers = Vec::new();
    let mut places = AHashMap::new();
    if !tables.is_empty() {
        places.extend(topology.queues.iter().enumerate().map(|(place, queue)| (queue.name.clone(), Some(place))));
    }
    for table in tables {
        let (name, refuse) = (table.name.get_ref(), |cause: String| text.error_at(table.name.span(), cause));
        let Some(place) = places.get_mut(&**name).map(Option::take) else {
            let hint = suggest::hint(name, places.keys().map(|name| &**name));
            return Err(refuse(format!("no queue {}{hint}", quote(name))));
        };
        let place = place.ok_or_else(|| refuse(format!("queue {} is described twice", quote(name))))?;
        table.limit(&mut topology.queues[place]);
        consumers.push(table.consumers().map_err(refuse)?);
    }
    Ok(consumers)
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
        let pace = match (self.delay, self.stalled) {
            (None, false) => None,
            (Some(delay), false) => Some(Pace::Delay(delay.0)),
            (None, true) => Some(Pace::Stalled),
            (Some(_), true) => return Err("a consumer has a delay or is stalled, not both".to_owned()),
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
