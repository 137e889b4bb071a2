//! What a drawing shows, in any format. Its texts are fit to show, and each format quotes them in its own way.

use std::collections::BTreeMap;

use ahash::AHashMap;
use leveret::{ExchangeId, QueueId};

use crate::support::terminal::thousands;

/// Nodes come busiest first, and groups last.
#[derive(Default)]
pub struct Diagram {
    pub exchanges: Vec<ExchangeNode>,
    pub queues: Vec<QueueNode>,
    /// By the index of the source exchange.
    pub edges: BTreeMap<(usize, End), Edge>,
    /// Some exchanges or queues are drawn only as a group.
    pub abridged: bool,
    pub has_traffic: bool,
}

/// A finding's number in the list, and the class that colours it.
pub type Mark = (usize, &'static str);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Declared,
    /// What the drawing is about.
    Focus,
    /// It stands for those that there is no room for.
    Group,
    /// It is named as an alternate or a dead-letter exchange, and does not exist.
    Missing,
}

/// What exchanges and queues have in common.
#[derive(Default)]
pub struct Caption {
    pub name: String,
    /// Its type and main settings.
    pub details: String,
    pub role: Role,
    pub marks: Vec<Mark>,
}

#[derive(Default)]
pub struct ExchangeNode {
    pub caption: Caption,
    pub traffic: AtExchange,
}

#[derive(Default)]
pub struct QueueNode {
    pub caption: Caption,
    pub copies: u64,
    pub dead_letters: Option<DeadLetters>,
}

pub struct DeadLetters {
    /// An index into the exchanges.
    pub exchange: usize,
    pub key: Option<String>,
}

/// An edge's far end, as an index into the queues or the exchanges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Queue(usize),
    Exchange(usize),
    Alternate(usize),
}

/// All the bindings between two nodes.
#[derive(Default)]
pub struct Edge {
    pub messages: u64,
    pub bindings: usize,
    /// What the first few of them test. Those of a fanout test nothing.
    pub conditions: Vec<String>,
    /// How many more conditions there are.
    pub unquoted: usize,
    /// The class of a finding about it.
    pub marked: Option<&'static str>,
}

impl Edge {
    /// The lines of its label.
    pub fn lines(&self, end: End) -> Vec<String> {
        if let End::Alternate(_) = end {
            return vec!["alternate".to_owned()];
        }
        let more = (self.unquoted > 0).then(|| format!("and {} more", thousands(self.unquoted as u64)));
        self.conditions.iter().cloned().chain(more).collect()
    }
}

impl DeadLetters {
    pub fn lines(&self) -> Vec<String> {
        ["dead letters".to_owned()].into_iter().chain(self.key.iter().map(|key| format!("as {key}"))).collect()
    }
}

/// How many of a run's messages went where.
#[derive(Default)]
pub struct Flow {
    pub exchanges: AHashMap<ExchangeId, AtExchange>,
    /// Copies, by [`QueueId::index`]. A message that reaches a queue along two edges leaves one.
    pub queues: Vec<u64>,
    pub edges: AHashMap<(ExchangeId, Target), u64>,
    /// The counts were scaled up from a random part of the messages.
    pub estimated: bool,
}

/// Where an edge leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Queue(QueueId),
    Exchange(ExchangeId),
    Alternate(ExchangeId),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct AtExchange {
    pub published: u64,
    /// Published here or passed on by another exchange.
    pub arrived: u64,
    /// Matched no binding and had no alternate exchange to go to.
    pub unmatched: u64,
}
