//! Exchanges that pick a destination by a hash or by a plugin's rules, which the search cannot work backwards.

use std::collections::BTreeSet;

use ahash::{AHashMap, AHashSet};
use leveret::{Binding, Exchange, ExchangeKind, Headers, Topology, Value};

use crate::messages::Publish;
use crate::search::{Budget, fresh_words};

/// How many words are tried in each shape of [`variants`].
const TRIES: usize = 1000;

pub(super) fn picks(kind: &ExchangeKind) -> bool {
    !matches!(kind, ExchangeKind::Direct | ExchangeKind::Fanout | ExchangeKind::Topic | ExchangeKind::Headers)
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

fn bindings_at<'a>(topology: &'a Topology, positions: &[usize]) -> BTreeSet<&'a Binding> {
    positions.iter().map(|&position| &topology.bindings[position]).collect()
}

/// All that decides a pick, but for the bindings.
fn rules(exchange: &Exchange) -> (&ExchangeKind, Vec<&leveret::Header<'static>>) {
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
        match old_pickers.get(name) {
            Some((before, old_positions))
                if rules(before) == rules(after)
                    && bindings_at(old, old_positions) == bindings_at(new, &new_positions) =>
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

/// The headers that the hashes of these topologies read.
pub(super) fn hashed_headers(topologies: [&Topology; 2]) -> BTreeSet<&str> {
    let exchanges = topologies.into_iter().flat_map(|topology| &topology.exchanges);
    exchanges.filter_map(|exchange| exchange.options.arguments.get("hash-header")?.as_str()).collect()
}

/// Messages like `message` that hash otherwise, the plainest first. Some may miss a binding that it matches.
pub(super) fn variants(
    message: &Publish,
    hashed_headers: &BTreeSet<&str>,
    budget: &Budget,
) -> impl Iterator<Item = Publish> {
    let stand_in = fresh_words().next().unwrap_or_default();
    let words = || fresh_words().take(TRIES).take_while(|_| budget.spend(16).is_ok());
    let rekeyed = move |key: String, word: &str, copy: Option<&str>| {
        let absent = hashed_headers.iter().filter(|name| message.headers.get(name).is_none());
        let hashed = absent.map(|&name| (name.to_owned().into(), Value::from(word.to_owned())));
        let copy = copy.map(|key| ("BCC".into(), Value::from(vec![key.to_owned().into()])));
        let headers: Headers = message.headers.iter().cloned().chain(hashed).chain(copy).collect();
        Publish { routing_key: key, headers, ..message.clone() }
    };
    let key = &*message.routing_key;
    let reworded = words().map(move |word| {
        let words: Vec<_> = key.split('.').map(|old| if old == stand_in { &word } else { old }).collect();
        rekeyed(if key.is_empty() { word.clone() } else { words.join(".") }, &word, None)
    });
    let lengthened = words().map(move |word| rekeyed(format!("{key}.{word}"), &word, None));
    // A hash reads the routing key alone, while bindings match `BCC` too.
    let copied = words().filter(|_| message.headers.get("BCC").is_none());
    reworded.chain(lengthened).chain(copied.map(move |word| rekeyed(word.clone(), &word, Some(key))))
}
