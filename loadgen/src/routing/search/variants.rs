//! A hash cannot be worked backwards, so an example that depends on its pick is varied until the pick is right.

use std::collections::BTreeSet;

use leveret::{Headers, Topology, Value};

use super::budget::Budget;
use super::keys::fresh_words;
use crate::routing::publish::Publish;

/// How many words are tried in each shape of [`variants`].
const TRIES: usize = 1000;

/// The headers that the hashes of these topologies read.
pub fn hashed_headers<'a>(topologies: impl IntoIterator<Item = &'a Topology>) -> BTreeSet<&'a str> {
    let exchanges = topologies.into_iter().flat_map(|topology| &topology.exchanges);
    exchanges.filter_map(|exchange| exchange.options.arguments.get("hash-header")?.as_str()).collect()
}

/// Messages like `message` that hash otherwise, the plainest first. Some may miss a binding that it matches.
pub fn variants(message: &Publish, hashed_headers: &BTreeSet<&str>, budget: &Budget) -> impl Iterator<Item = Publish> {
    let stand_in = fresh_words().next().unwrap_or_default();
    let words = || fresh_words().take(TRIES).take_while(|_| budget.spend(16).is_ok());
    let rekeyed = move |key: String, word: &str, copy: Option<&str>| {
        let absent = hashed_headers.iter().filter(|name| message.headers.get(name).is_none());
        // Each gets a value of its own, so that it shows which of them a hash reads.
        let hashed = (1..).zip(absent).map(|(times, &name)| (name.to_owned().into(), Value::from(word.repeat(times))));
        let copy = copy.map(|key| ("BCC".into(), Value::from(vec![key.to_owned().into()])));
        let headers: Headers = message.headers.iter().cloned().chain(hashed).chain(copy).collect();
        Publish { routing_key: key, headers, ..message.clone() }
    };
    let key = &*message.routing_key;
    let can_reword = key.is_empty() || key.split('.').any(|word| word == stand_in) || !hashed_headers.is_empty();
    let reworded = words().take(if can_reword { TRIES } else { 1 }).map(move |word| {
        let words: Vec<_> = key.split('.').map(|old| if old == stand_in { &word } else { old }).collect();
        rekeyed(if key.is_empty() { word.clone() } else { words.join(".") }, &word, None)
    });
    let lengthened = words().map(move |word| rekeyed(format!("{key}.{word}"), &word, None));
    // A hash reads the routing key alone, while bindings match `BCC` too.
    let copied = words().filter(|_| message.headers.get("BCC").is_none());
    reworded.chain(lengthened).chain(copied.map(move |word| rekeyed(word.clone(), &word, Some(key))))
}
