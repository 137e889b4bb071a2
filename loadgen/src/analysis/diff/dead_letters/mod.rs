//! Finds queues whose dead letters go somewhere else in the new topology. The cause may be a different dead-letter
//! exchange or key, or a change to the bindings behind the same exchange.
//!
//! This file dead-letters one message in both topologies and compares where it arrives. [`search`] looks for the
//! messages to try.

mod search;

use std::collections::BTreeMap;

use ahash::AHashSet;
use leveret::dead_letter::{DeadLetter, Dying};
use leveret::{Death, DeathReason, QueueId, Scratch};

use super::report::{DeadLetterChange, Sought, loses_a_queue};
use super::side::Side;
use crate::routing::Publish;

/// A queue that both topologies have: its old id and its new one.
type Pair = [QueueId; 2];
/// A dead-letter exchange and key.
type Route<'a> = Option<(&'a str, Option<&'a str>)>;

pub(super) struct DeadLetters<'a> {
    /// The old and the new, as in every array of two here.
    sides: [&'a Side<'a>; 2],
    /// Those that some binding can tell apart.
    reasons: &'static [DeathReason],
    sought: Sought,
    scratch: Scratch,
    /// One for each queue, by its old id.
    pub(super) changes: BTreeMap<QueueId, DeadLetterChange>,
}

impl<'a> DeadLetters<'a> {
    pub(super) fn new(old: &'a Side<'a>, new: &'a Side<'a>, sought: Sought) -> Self {
        use DeathReason::{DeliveryLimit, Expired, MaxLength, Rejected};
        let bindings = [old, new].into_iter().flat_map(|side| &side.vhost().topology.bindings);
        let is_tested = bindings.flat_map(|it| it.arguments.iter()).any(|(name, _)| name.ends_with("-death-reason"));
        let reasons: &[_] = if is_tested { &[Rejected, Expired, MaxLength, DeliveryLimit] } else { &[Rejected] };
        Self { sides: [old, new], reasons, sought, scratch: Scratch::new(), changes: BTreeMap::new() }
    }

    fn pair(&self, old_id: QueueId) -> Option<Pair> {
        let [old, new] = self.sides;
        Some([old_id, new.snapshot.queue_id(old.snapshot.queue_name(old_id)?)?])
    }

    fn routes(&self, pair: Pair) -> [Route<'a>; 2] {
        [0, 1].map(|side| self.sides[side].vhost().dead_letter_route(pair[side]))
    }

    /// Tries `message` in each queue that it gets to in both topologies.
    pub(super) fn follow(&mut self, message: &Publish) {
        let before = self.sides[0].route(message, &mut self.scratch).unwrap_or_default().to_vec();
        let pairs = before.into_iter().filter(|id| !self.changes.contains_key(id)).filter_map(|id| self.pair(id));
        let pairs: Vec<_> = pairs.filter(|&pair| self.routes(pair) != [None, None]).collect();
        if pairs.is_empty() {
            return;
        }
        let after = self.sides[1].route(message, &mut self.scratch).unwrap_or_default();
        let after: AHashSet<_> = after.iter().copied().collect();
        for pair in pairs.into_iter().filter(|[_, new_id]| after.contains(new_id)) {
            self.differs(pair, message);
        }
    }

    /// Returns whether `message` goes elsewhere when it dies in the queue, and if so lists it.
    fn differs(&mut self, pair: Pair, message: &Publish) -> bool {
        for &reason in self.reasons {
            let [old, new] = [0, 1].map(|side| {
                let queues = self.give_up(side, pair, reason, message, |letter| [letter.queues, letter.cut].concat());
                self.sides[side].sorted_names(queues.into_iter().flatten())
            });
            let counts = if self.sought == Sought::Loss { loses_a_queue(&old, &new) } else { old != new };
            if let Some(queue) = self.sides[0].snapshot.queue(pair[0]).filter(|_| counts) {
                let (queue, message, reason) = (queue.name.clone(), message.clone(), reason.as_str());
                self.changes.insert(pair[0], DeadLetterChange { queue, message, reason, old, new });
                return true;
            }
        }
        false
    }

    /// Shows `look` the dead letter on one side, unless it is lost before it is routed.
    fn give_up<R>(
        &mut self,
        side: usize,
        pair: Pair,
        reason: DeathReason,
        Publish { exchange, routing_key, headers, .. }: &Publish,
        look: impl FnOnce(DeadLetter<'_>) -> R,
    ) -> Option<R> {
        // A message that tells of a first death has had one, and keeps telling of that.
        let has_died = headers.iter().any(|(name, _)| name.starts_with("x-first-death-"));
        let earlier = || Death { queue: "".into(), reason, count: 1, exchange: "".into(), routing_keys: [].into() };
        let death = has_died.then(earlier);
        let dying = Dying { exchange, key: routing_key.as_bytes(), headers, deaths: death.as_slice() };
        self.sides[side].snapshot.dead_letter(pair[side], reason, dying, &mut self.scratch).ok().map(look)
    }
}
