//! A plain walk over several of the plain tables, with alternate exchanges.

use leveret_jobs::workload::{Header, Workload};

use super::tables::{Found, Table};

/// Destinations are numbered: first the queues, then the exchanges.
pub struct Graph {
    /// Each with its alternate.
    exchanges: Vec<(Table, Option<u32>)>,
    queues: u32,
    /// What matched at one exchange.
    matched: Found,
    /// Every destination that the message has come to, in order.
    reached: Found,
}

impl Graph {
    pub fn build(workload: &Workload) -> Self {
        let number = |name| (workload.queues + workload.exchange_place(name)) as u32;
        let mut exchanges = Vec::new();
        for exchange in &workload.topology.exchanges {
            exchanges.push((Table::new(&exchange.options.kind), exchange.alternate().map(number)));
        }
        for binding in workload.bindings() {
            exchanges[workload.exchange_place(binding.source)].0.bind(&binding);
        }
        let [matched, reached] = [(); 2].map(|()| Found::new(workload.queues + exchanges.len()));
        Self { exchanges, queues: workload.queues as u32, matched, reached }
    }

    /// Routes a message that is published to the first exchange.
    pub fn route(&mut self, key: &str, headers: &[Header], found: &mut Found) {
        self.reached.clear();
        self.reached.add(&[self.queues]);
        let mut next = 0;
        while let Some(&destination) = self.reached.queues.get(next) {
            next += 1;
            let Some(place) = destination.checked_sub(self.queues) else {
                found.queues.push(destination);
                continue;
            };
            let (table, alternate) = &self.exchanges[place as usize];
            self.matched.clear();
            table.route(key, headers, &mut self.matched);
            self.reached.add(if self.matched.queues.is_empty() { alternate.as_slice() } else { &self.matched.queues });
        }
    }
}
