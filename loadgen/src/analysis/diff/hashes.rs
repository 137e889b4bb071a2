//! Exchanges that pick a destination by a hash or by a plugin's rules, which the search cannot work backwards.

use std::collections::BTreeSet;

use ahash::{AHashMap, AHashSet};
use leveret::{Binding, Exchange, ExchangeKind, Header, Headers, Topology};

pub(super) fn picks(kind: &ExchangeKind) -> bool {
    kind.is_hash() || matches!(kind, ExchangeKind::Plugin(_))
}

pub(super) fn reads_property(exchange: &Exchange) -> bool {
    exchange.options.arguments.get("hash-property").is_some()
}

/// The positions of the bindings of each exchange that picks.
fn pickers(topology: &Topology) -> AHashMap<&str, (&Exchange, Vec<usize>)> {
    let exchanges = topology.exchanges.iter().filter(|exchange| picks(&exchange.options.kind));
    let mut pickers: AHashMap<_, _> = exchanges.map(|exchange| (&*exchange.name, (exchange, Vec::new()))).collect();
    if !pickers.is_empty() {
        for (position, binding) in topology.bindings.iter().enumerate() {
            pickers.entry(&binding.source).and_modify(|(_, positions)| positions.push(position));
        }
    }
    pickers
}

/// What an exchange of this `kind` reads of the bindings at `positions`, sorted.
fn shares(topology: &Topology, kind: &ExchangeKind, positions: &[usize]) -> Vec<Binding> {
    let distinct: BTreeSet<_> = positions.iter().map(|&position| &topology.bindings[position]).collect();
    let keyed =
        |binding: &Binding, key: &str| Binding { key: key.into(), arguments: Headers::new(), ..binding.clone() };
    match kind {
        // A second binding to a destination adds no buckets.
        ExchangeKind::ConsistentHash => {
            let weights = distinct.into_iter().map(|it| keyed(it, it.key.trim_start_matches(['+', '0'])));
            Vec::from_iter(BTreeSet::from_iter(weights))
        }
        ExchangeKind::ModulusHash => distinct.into_iter().map(|it| keyed(it, "")).collect(),
        _ => distinct.into_iter().cloned().collect(),
    }
}

/// All that decides a pick, but for the bindings.
fn rules(exchange: &Exchange) -> (&ExchangeKind, Vec<&Header<'static>>) {
    let is_plugin = matches!(exchange.options.kind, ExchangeKind::Plugin(_));
    let arguments = exchange.options.arguments.iter().filter(|(name, _)| is_plugin || name.starts_with("hash-"));
    (&exchange.options.kind, arguments.collect())
}

/// Returns the exchanges that pick differently in `new`, and gives the others there the bind order of `old`.
/// A hash goes by that order, but an export does not keep it, so another order is no edit.
pub(super) fn align(old: &Topology, new: &mut Topology) -> AHashSet<String> {
    let (old_pickers, new_pickers) = (pickers(old), pickers(new));
    let (mut edited, mut replaced, mut replacements) = (AHashSet::new(), AHashSet::new(), Vec::new());
    for (name, (after, new_positions)) in new_pickers {
        let kind = &after.options.kind;
        match old_pickers.get(name) {
            Some((before, old_positions))
                if rules(before) == rules(after)
                    && shares(old, kind, old_positions) == shares(new, kind, &new_positions) =>
            {
                replaced.insert(before.name.clone());
                replacements.extend(old_positions);
            }
            _ => drop(edited.insert(name.to_owned())),
        }
    }
    if !replaced.is_empty() {
        replacements.sort_unstable();
        new.bindings.retain(|binding| !replaced.contains(&binding.source));
        new.bindings.extend(replacements.into_iter().map(|position: usize| old.bindings[position].clone()));
    }
    edited
}
