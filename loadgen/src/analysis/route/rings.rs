//! Consistent hashes. Their pick goes by bind order, which an export does not keep, so an answer must own up to them.

use std::mem;

use ahash::{AHashMap, AHashSet};
use leveret::explain::Hop;
use leveret::{Destination, ExchangeKind, RouteError, Snapshot, Topology};

pub(super) struct Rings<'a> {
    /// Those that have more than one destination to pick from.
    with_choice: AHashSet<&'a str>,
    passed: Vec<&'a str>,
}

impl<'a> Rings<'a> {
    pub fn of(topology: &'a Topology) -> Self {
        let hashes = topology.exchanges.iter().filter(|exchange| exchange.options.kind == ExchangeKind::ConsistentHash);
        let mut firsts: AHashMap<&str, Option<&Destination>> = hashes.map(|exchange| (&*exchange.name, None)).collect();
        let rivals = topology.bindings.iter().filter(|&binding| {
            let first = firsts.get_mut(&*binding.source).map(|first| *first.get_or_insert(&binding.destination));
            first.is_some_and(|first| *first != binding.destination)
        });
        Self { with_choice: rivals.map(|binding| &*binding.source).collect(), passed: Vec::new() }
    }

    /// Notes the rings among the hops of `trace`, which is only run if there can be any.
    pub fn watch(&mut self, snapshot: &'a Snapshot, trace: impl FnOnce() -> Result<Vec<Hop>, RouteError>) {
        if !self.with_choice.is_empty() {
            let names = trace().into_iter().flatten().filter_map(|hop| Some(&*snapshot.exchange(hop.exchange)?.name));
            self.passed.extend(names.filter(|name| self.with_choice.contains(name)));
        }
    }

    /// Those that were noted since the last call, sorted.
    pub fn take_passed(&mut self) -> Vec<&'a str> {
        self.passed.sort_unstable();
        self.passed.dedup();
        mem::take(&mut self.passed)
    }
}
