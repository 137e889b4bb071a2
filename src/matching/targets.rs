//! Where a match leads.
//!
//! Most keys and patterns lead to one queue, so that case lives in the matcher's own slot. Anything more is a list
//! in a side table, which keeps the slots plain data.

use crate::persistent::{Pair, Table};
use crate::{ExchangeId, QueueId};
use std::sync::Arc;

const EXCHANGE: u32 = 1 << 31;
const LIST: u32 = 1 << 30;
/// Beyond this a list becomes a table, so that a change does not copy all of it.
const FEW: usize = 512;

/// A queue, an exchange, or a list of them in [`Lists`]: an id, with its kind in the spare bits of the index.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target(pub(super) u64);

impl Target {
    #[inline(always)]
    fn new(slot: u32, generation: u32) -> Self {
        Self(u64::from(generation) << 32 | u64::from(slot))
    }

    /// The index and the kind, without the generation.
    #[inline(always)]
    pub(crate) fn slot(self) -> u32 {
        self.0 as u32
    }

    /// The index in a [`slot`](Self::slot), and whether it is an exchange's.
    pub(crate) fn parse_slot(slot: u32) -> (usize, bool) {
        ((slot & !EXCHANGE) as usize, slot & EXCHANGE != 0)
    }

    #[inline(always)]
    pub(crate) fn is_queue(self) -> bool {
        self.slot() & (EXCHANGE | LIST) == 0
    }

    #[inline(always)]
    fn is_list(self) -> bool {
        self.slot() & LIST != 0
    }

    /// The queue's id. Any other target survives the round trip through a `QueueId` unchanged.
    #[inline(always)]
    pub(crate) fn as_queue(self) -> QueueId {
        QueueId { index: self.slot(), generation: (self.0 >> 32) as u32 }
    }

    #[inline(always)]
    pub(crate) fn as_exchange(self) -> ExchangeId {
        ExchangeId { index: self.slot() & !EXCHANGE, generation: (self.0 >> 32) as u32 }
    }

    /// Never zero, as a table's keys must be.
    pub(super) fn member_key(self) -> u64 {
        !self.0
    }
}

impl From<QueueId> for Target {
    #[inline(always)]
    fn from(queue: QueueId) -> Self {
        Self::new(queue.index, queue.generation)
    }
}

impl From<ExchangeId> for Target {
    fn from(exchange: ExchangeId) -> Self {
        Self::new(exchange.index | EXCHANGE, exchange.generation)
    }
}

/// A binding comes or goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    Add,
    Remove,
}

impl Change {
    /// A count of bindings after the change, if any are left.
    pub(super) fn count(self, before: u32) -> Option<u32> {
        let after = if self == Self::Add { before + 1 } else { before - 1 };
        (after > 0).then_some(after)
    }
}

/// Distinct targets, each with the number of bindings that put it there.
#[derive(Clone)]
enum List {
    Few(Arc<[(Target, u32)]>),
    Many(Arc<Table<Pair<u32>>>),
}

impl List {
    fn of(members: Vec<(Target, u32)>) -> Self {
        if members.len() <= FEW {
            return Self::Few(members.into());
        }
        let mut table = Table::default();
        members.into_iter().for_each(|(target, count)| table.put(target.member_key(), Some(count)));
        Self::Many(Arc::new(table))
    }

    #[inline(always)]
    fn for_each(&self, mut visit: impl FnMut(Target, u32)) {
        match self {
            Self::Few(members) => members.iter().for_each(|&(target, count)| visit(target, count)),
            Self::Many(table) => table.for_each(|pair| visit(Target(!pair.key), pair.value)),
        }
    }

    fn apply(mut self, change: Change, target: Target) -> Self {
        if let Self::Many(table) = &mut self
            && table.len() > FEW / 2
        {
            let count = table.get(target.member_key()).copied().unwrap_or(0);
            Arc::make_mut(table).put(target.member_key(), change.count(count));
            return self;
        }
        let (mut members, mut count) = (Vec::new(), 0);
        self.for_each(|member, uses| if member == target { count = uses } else { members.push((member, uses)) });
        members.extend(change.count(count).map(|count| (target, count)));
        Self::of(members)
    }
}

/// The lists of one exchange.
#[derive(Clone, Default)]
pub(crate) struct Lists {
    by_id: Table<Pair<Option<List>>>,
    made: u64,
    has_had_many: bool,
}

impl Lists {
    /// Whether expanding so many hits, repeats and all, could cost far more than their answer is long.
    #[inline(always)]
    pub(crate) fn are_costly_to_repeat(&self, hits: usize) -> bool {
        hits > 1 && (self.has_had_many || (hits > 32 && !self.by_id.is_empty()))
    }

    /// Appends the queues that `target` stands for, and passes on the exchanges. Each comes once.
    #[inline(always)]
    pub(crate) fn expand(&self, target: Target, queues: &mut Vec<QueueId>, exchange: impl FnMut(ExchangeId)) {
        if target.is_queue() { queues.push(target.as_queue()) } else { self.expand_other(target, queues, exchange) }
    }

    #[inline(never)]
    fn expand_other(&self, target: Target, queues: &mut Vec<QueueId>, mut exchange: impl FnMut(ExchangeId)) {
        if !target.is_list() {
            return exchange(target.as_exchange());
        }
        let start = queues.len();
        match self.list(target) {
            List::Few(members) => queues.extend(members.iter().map(|(member, _)| member.as_queue())),
            list => list.for_each(|member, _| queues.push(member.as_queue())),
        }
        // Exchanges are rare, so it is quicker to copy everything and look for them afterwards.
        if queues[start..].iter().fold(0, |kinds, queue| kinds | queue.index) & EXCHANGE != 0 {
            let exchanges = queues.extract_if(start.., |member| !Target::from(*member).is_queue());
            exchanges.for_each(|member| exchange(Target::from(member).as_exchange()));
        }
    }

    #[inline]
    fn list(&self, id: Target) -> &List {
        self.by_id.get(id.0).and_then(Option::as_ref).expect("a list outlives the slot that names it")
    }

    /// What a slot that held `before` must hold once a binding to `target` has come or gone.
    pub(super) fn apply(&mut self, before: Option<Target>, change: Change, target: Target) -> Option<Target> {
        let (id, list) = match (before, change) {
            (None, _) => return Some(target),
            (Some(id), _) if id.is_list() => (id, self.take(id)),
            (Some(_), Change::Remove) => return None,
            (Some(only), Change::Add) => (self.new_id(), List::of(vec![(only, 1)])),
        };
        match list.apply(change, target) {
            List::Few(members) if matches!(*members, [(_, 1)]) => {
                self.by_id.put(id.0, None);
                Some(members[0].0)
            }
            list => {
                self.has_had_many |= matches!(list, List::Many(_));
                self.by_id.put(id.0, Some(Some(list)));
                Some(id)
            }
        }
    }

    /// Leaves no second reference behind, so that a list which no snapshot shares is changed in place.
    fn take(&mut self, id: Target) -> List {
        let list = self.list(id).clone();
        self.by_id.put(id.0, Some(None));
        list
    }

    fn new_id(&mut self) -> Target {
        self.made += 1;
        Target::new((self.made >> 32) as u32 | LIST, self.made as u32)
    }
}
