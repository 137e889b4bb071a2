//! A *list*: the queues and exchanges that are bound with the same key or pattern, or to the same fanout exchange.
//!
//! Routing needs them as a slice that it can lend to the caller, but an edit must not have to copy a long slice. So a
//! short list is stored as a slice. A long list is stored as a persistent table, and the first message after an edit
//! flattens the table to a slice.

use super::targets::{Change, Target};
use crate::persistent::{Pair, Slab, Table};
use crate::{ExchangeId, QueueId};
use once_cell::race::OnceBox;
use std::sync::Arc;

/// A list with more bindings than this becomes a table, because copying its 4 KB in every edit would cost more than
/// changing a table. The table stays until half as many are left, so that a list near the limit is not converted back
/// and forth.
const FEW: usize = 512;

/// A list's targets, one for each binding. The distinct queues come first, and then the distinct exchanges. A target
/// with several bindings has its further entries at the end, where routing does not read them.
#[derive(Clone, Default)]
pub(crate) struct Members {
    all: Arc<[QueueId]>,
    queues: u32,
    distinct: u32,
}

impl Members {
    #[inline(always)]
    pub(crate) fn queues(&self) -> &[QueueId] {
        &self.all[..self.queues as usize]
    }

    #[inline]
    pub(crate) fn exchanges(&self) -> impl Iterator<Item = ExchangeId> {
        self.all[self.queues as usize..self.distinct as usize].iter().map(|&member| Target::from(member).as_exchange())
    }

    /// Whether there are queues, and no exchanges.
    #[inline(always)]
    pub(crate) fn are_queues(&self) -> bool {
        self.queues == self.distinct && self.queues > 0
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.distinct == 0
    }

    /// Whether the two share one allocation, and so are the same list.
    #[inline(always)]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.all, &other.all)
    }

    fn apply(&mut self, change: Change, target: Target) {
        let mut all = Vec::with_capacity(self.all.len() + 1);
        all.extend_from_slice(&self.all);
        // Searching from the end finds a repeat before the original.
        match (change, all.iter().rposition(|&member| member == target.as_queue())) {
            (Change::Add, Some(_)) => all.push(target.as_queue()),
            (Change::Add, None) => {
                all.insert(self.queues as usize, target.as_queue());
                self.queues += u32::from(target.is_queue());
                self.distinct += 1;
            }
            (Change::Remove, at) => {
                let at = at.expect("a binding that is removed exists");
                all.remove(at);
                self.queues -= u32::from(at < self.queues as usize);
                self.distinct -= u32::from(at < self.distinct as usize);
            }
        }
        self.all = all.into();
    }
}

#[derive(Default)]
pub(super) struct Many {
    /// How many bindings lead to each target.
    counts: Table<Pair<u32>>,
    bindings: usize,
    /// The table as a slice. Threads that need the slice at the same moment each make one, and the first to finish
    /// stores its slice here, so no thread waits for another.
    flat: OnceBox<Members>,
}

impl Clone for Many {
    fn clone(&self) -> Self {
        Self { counts: self.counts.clone(), bindings: self.bindings, flat: OnceBox::new() }
    }
}

impl Many {
    fn apply(&mut self, change: Change, target: Target) {
        let count = self.counts.get(target.member_key()).copied().unwrap_or(0);
        self.counts.put(target.member_key(), change.count(count));
        change.tally(&mut self.bindings);
        self.flat = OnceBox::new();
    }

    #[cold]
    fn flatten(&self) -> Members {
        let (mut all, mut exchanges, mut repeats) = (Vec::with_capacity(self.bindings), Vec::new(), Vec::new());
        self.counts.for_each(|pair| {
            let target = Target::from_member_key(pair.key);
            if target.is_queue() { &mut all } else { &mut exchanges }.push(target.as_queue());
            if pair.value > 1 {
                repeats.extend(std::iter::repeat_n(target.as_queue(), pair.value as usize - 1));
            }
        });
        let queues = all.len() as u32;
        all.extend(exchanges.into_iter().chain(repeats));
        Members { all: all.into(), queues, distinct: self.counts.len() as u32 }
    }
}

#[derive(Clone)]
pub(super) enum List {
    Few(Members),
    Many(Arc<Many>),
}

impl Default for List {
    fn default() -> Self {
        Self::Few(Members::default())
    }
}

impl List {
    #[inline(always)]
    pub(super) fn members(&self) -> &Members {
        match self {
            Self::Few(members) => members,
            Self::Many(many) => many.flat.get_or_init(|| Box::new(many.flatten())),
        }
    }

    pub(super) fn bindings(&self) -> usize {
        match self {
            Self::Few(members) => members.all.len(),
            Self::Many(many) => many.bindings,
        }
    }

    /// The target of the only binding, if there is only one.
    pub(super) fn only(&self) -> Option<Target> {
        match self {
            Self::Few(Members { all, .. }) if all.len() == 1 => Some(all[0].into()),
            _ => None,
        }
    }

    pub(super) fn apply(&mut self, change: Change, target: Target) {
        match self {
            Self::Few(members) => members.apply(change, target),
            Self::Many(many) => Arc::make_mut(many).apply(change, target),
        }
        match self {
            Self::Few(members) if members.all.len() > FEW => {
                let mut many = Many::default();
                members.all.iter().for_each(|&member| many.apply(Change::Add, member.into()));
                *self = Self::Many(Arc::new(many));
            }
            Self::Many(many) if many.bindings < FEW / 2 => *self = Self::Few(many.flatten()),
            _ => {}
        }
    }
}

/// The lists of one exchange, by number.
#[derive(Clone, Default)]
pub(super) struct Lists {
    slab: Slab<List>,
    /// The most bindings that any of the lists has ever had.
    pub(super) longest: usize,
}

impl Lists {
    #[inline(always)]
    pub(super) fn members(&self, number: usize) -> &Members {
        self.slab.get(number).expect("a list outlives the slot that names it").members()
    }

    /// Adds or removes a binding to `target` in a table entry that led to `before`. Returns what the entry must lead to
    /// now.
    pub(super) fn apply(&mut self, before: Option<Target>, change: Change, target: Target) -> Option<Target> {
        let Some(before) = before else { return Some(target) };
        let number = match (before.list_number(), change) {
            (Some(number), _) => number,
            (None, Change::Add) => self.slab.first_vacant(),
            (None, Change::Remove) => return None,
        };
        self.slab.update(number, |place| {
            let list = place.get_or_insert_with(|| {
                let mut list = List::default();
                list.apply(Change::Add, before);
                list
            });
            list.apply(change, target);
            self.longest = self.longest.max(list.bindings());
            let only = list.only();
            if only.is_some() {
                *place = None;
            }
            only.or(Some(Target::list(number)))
        })
    }
}
