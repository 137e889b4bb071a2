//! Which edits to a topology are behind a change in where one message goes.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use anyhow::Result;
use leveret::explain::Hop;
use leveret::{Binding, Destination, Exchange};

use super::hashes;
use super::report::Change;
use super::side::{Side, on_both};
use crate::routing::vhost::{Vhost, Watched};
use crate::routing::{Publish, describe};
use crate::support::terminal::{escape, quote};

/// All that differs between two versions of a vhost.
pub(super) struct Edits<'a> {
    removed: OneSided<'a>,
    added: OneSided<'a>,
    /// The hashes and plugins that pick differently.
    rehashed: &'a AHashSet<String>,
}

/// The bindings that one version has and the other lacks.
struct OneSided<'a> {
    side: &'a Side<'a>,
    other: Vhost<'a>,
    verb: &'static str,
    bindings: Vec<&'a Binding>,
    watched: Watched,
}

/// The hops of one message through one version, by exchange name. A refused message has none.
type Walk<'a> = AHashMap<&'a str, Hop>;

impl<'a> Edits<'a> {
    pub(super) fn between(old: &'a Side<'a>, new: &'a Side<'a>, rehashed: &'a AHashSet<String>) -> Result<Self> {
        let sides = [(old, new.vhost(), "removed"), (new, old.vhost(), "added")];
        let [removed, added] = on_both(sides, |(side, other, verb)| OneSided::new(side, other, verb))?;
        Ok(Self { removed, added, rehashed })
    }

    /// The edits that `change` is down to, in words and sorted.
    pub(super) fn behind(&mut self, change: &Change) -> Vec<String> {
        let (message, old, new) = (&change.message, self.removed.side, self.added.side);
        if old.exists() != new.exists() {
            let alone = if old.exists() { &self.removed } else { &self.added };
            return vec![format!("vhost {} was {}", quote(alone.side.name), alone.verb)];
        }
        let (before, after) = (walk(old.vhost(), message), walk(new.vhost(), message));
        let mut causes = self.at_entry(change);
        if causes.is_empty() {
            // A message refused by a plugin has no walk of its own, so the other one has to tell.
            let (old_hops, new_hops) = (or_else(&before, &after), or_else(&after, &before));
            causes.extend(self.removed.matched(message, old_hops, &after, &change.lost));
            causes.extend(self.added.matched(message, new_hops, &before, &change.gained));
            for name in old_hops.keys().filter(|&name| new_hops.contains_key(name)) {
                causes.extend(self.at_exchange(name, [before.get(name), after.get(name)]));
            }
        }
        if causes.is_empty() {
            causes.push("several edits together".into());
        }
        causes.sort_unstable();
        causes.dedup();
        causes
    }

    /// Edits that decide a message's fate before any binding is tried.
    fn at_entry(&self, change: &Change) -> Vec<String> {
        let name = &*change.message.exchange;
        if name.is_empty() {
            let described = |queues: &[Arc<str>], verb| {
                queues.iter().map(|queue| format!("queue {} was {verb}", quote(queue))).collect::<Vec<_>>()
            };
            return [described(&change.lost, "removed"), described(&change.gained, "added")].concat();
        }
        let what = match (self.added.other.exchange(name), self.removed.other.exchange(name)) {
            (Some(_), None) => "was removed",
            (None, Some(_)) => "was added",
            (Some(old), Some(new)) if !old.options.internal && new.options.internal => "became internal",
            (Some(old), Some(new)) if old.options.internal && !new.options.internal => "is no longer internal",
            _ => return Vec::new(),
        };
        vec![format!("exchange {} {what}", quote(name))]
    }

    /// An edit to the exchange itself that bears on these hops through it.
    fn at_exchange(&self, name: &str, hops: [Option<&Hop>; 2]) -> Option<String> {
        let (old, new) = (self.added.other.exchange(name)?, self.removed.other.exchange(name)?);
        let (old_kind, new_kind, quoted) = (&old.options.kind, &new.options.kind, quote(name));
        if old_kind != new_kind {
            let (old_kind, new_kind) = (escape(old_kind.as_str()), escape(new_kind.as_str()));
            return Some(format!("exchange {quoted} changed from {old_kind} to {new_kind}"));
        }
        if self.rehashed.contains(name) {
            return Some(format!("exchange {quoted} spreads messages differently: its bindings or hash input changed"));
        }
        if !hops.iter().flatten().any(|hop| hop.alternate.is_some()) {
            return None;
        }
        if old.options.is_delayed() != new.options.is_delayed() {
            return Some(format!(
                "exchange {quoted} {} messages",
                if new.options.is_delayed() { "now delays" } else { "no longer delays" }
            ));
        }
        let show = |exchange: &Exchange| exchange.alternate().map_or("none".into(), |name| quote(name).to_string());
        if old.alternate() != new.alternate() {
            return Some(format!("the alternate exchange of {quoted} changed from {} to {}", show(old), show(new)));
        }
        let lacking = [&self.removed, &self.added]
            .into_iter()
            .find(|side| old.alternate().is_some_and(|alternate| side.other.exchange(alternate).is_none()))?;
        Some(format!("exchange {} was {}", show(old), lacking.verb))
    }
}

impl<'a> OneSided<'a> {
    fn new(side: &'a Side<'a>, other: Vhost<'a>, verb: &'static str) -> Result<Self> {
        let own = side.vhost();
        let shared: AHashSet<_> = other.topology.bindings.iter().map(identity).collect();
        let bindings: Vec<_> = (own.topology.bindings.iter())
            .filter(|&binding| !shared.contains(&identity(binding)))
            .filter(|binding| !hashes::picks(own.kind_of(binding)))
            .collect();
        let watched = Watched::new(own.snapshot, bindings.iter().copied().cloned())?;
        Ok(Self { side, other, verb, bindings, watched })
    }

    /// Those that `message` matches on `walk` and that make a difference: by leading to one of the `own_queues`,
    /// which only this version reaches, or to an exchange off the `other` walk, or by keeping an alternate out.
    fn matched(
        &mut self,
        message: &Publish,
        walk: &Walk<'_>,
        other: &Walk<'_>,
        own_queues: &[Arc<str>],
    ) -> Vec<String> {
        let (own, mut causes) = (self.side.vhost(), Vec::new());
        for (name, exchange) in walk.keys().filter_map(|&name| Some((name, own.snapshot.exchange_id(name)?))) {
            let keeps_alternate_out = other.get(name).is_some_and(|hop| hop.alternate.is_some());
            // Past the point where the walks part, an edit makes no difference of its own.
            if !other.is_empty() && !other.contains_key(name) {
                continue;
            }
            for binding in self.watched.matching(exchange, message).into_iter().map(|at| self.bindings[at]) {
                let leads_elsewhere = match &binding.destination {
                    Destination::Queue(queue) => own_queues.binary_search(queue).is_ok(),
                    Destination::Exchange(exchange) => !other.contains_key(&**exchange),
                };
                if leads_elsewhere || keeps_alternate_out {
                    causes.push(if self.other.has(&binding.destination) {
                        format!("{} was {}", describe::binding(binding, own.kind_of(binding)), self.verb)
                    } else {
                        format!("{} was {}", describe::destination(&binding.destination), self.verb)
                    });
                }
            }
        }
        causes
    }
}

fn identity(binding: &Binding) -> (&str, &Destination, &str, &leveret::Headers) {
    (&binding.source, &binding.destination, &binding.key, &binding.arguments)
}

fn walk<'a>(vhost: Vhost<'a>, message: &Publish) -> Walk<'a> {
    let hops = vhost.snapshot.trace(message.exchange.as_str(), &message.routing_key, &message.headers);
    let named = |hop: Hop| Some((&*vhost.snapshot.exchange(hop.exchange)?.name, hop));
    hops.into_iter().flatten().filter_map(named).collect()
}

fn or_else<'w, 'a>(walk: &'w Walk<'a>, fallback: &'w Walk<'a>) -> &'w Walk<'a> {
    if walk.is_empty() { fallback } else { walk }
}
