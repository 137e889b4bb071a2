//! What every opponent has besides its channels: a table behind a lock, and a type for its messages.

use leveret_jobs::case::Case;
use leveret_jobs::payload::Payload;
use leveret_jobs::workload::{self, Header, Message, Value};
use parking_lot::RwLock;
use smallvec::SmallVec;

use crate::baseline::tables::{Found, Table};

/// Like Leveret's envelope, it owns its key and the values of its headers. It need not copy the headers' names.
pub struct Event<P> {
    _key: SmallVec<[u8; 64]>,
    _headers: Vec<(&'static str, OwnedValue)>,
    pub payload: P,
}

#[expect(dead_code, reason = "consumers read only the payload, on both sides")]
enum OwnedValue {
    Text(String),
    Other(Value),
}

pub struct Glue {
    pub case: &'static Case,
    pub table: RwLock<Table>,
    messages: Vec<Message<'static>>,
}

impl Glue {
    /// The result is never freed, because tasks borrow it.
    pub fn new(case: &'static Case) -> &'static Self {
        let (table, messages) = (Table::build(case.workload), workload::messages(&case.workload.traffic));
        Box::leak(Box::new(Self { case, table: RwLock::new(table), messages }))
    }

    pub fn queues(&self) -> usize {
        self.case.workload.queues
    }

    /// Makes the message with this number, and leaves its queues in `found`.
    #[inline(always)]
    pub fn route<P: Payload>(&self, number: usize, found: &mut Found) -> Event<P> {
        self.find(&self.table.read(), number, found);
        self.event(number)
    }

    /// For a caller that holds the table's lock already.
    #[inline(always)]
    pub fn find(&self, table: &Table, number: usize, found: &mut Found) {
        let Message { key, headers } = &self.messages[number];
        found.clear();
        table.route(key, headers, found);
    }

    #[inline(always)]
    pub fn event<P: Payload>(&self, number: usize) -> Event<P> {
        let Message { key, headers } = &self.messages[number];
        let own = |&(name, value): &Header| match value {
            Value::Text(text) => (name, OwnedValue::Text(text.to_owned())),
            other => (name, OwnedValue::Other(other)),
        };
        let headers = headers.iter().map(own).collect();
        Event { _key: SmallVec::from_slice(key.as_bytes()), _headers: headers, payload: P::new() }
    }
}
