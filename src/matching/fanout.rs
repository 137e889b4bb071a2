//! A fanout exchange: one [list](super::list) of all destinations, which is the answer for every message.

use super::list::{List, Members};
use super::targets::{Change, Target};

#[derive(Clone, Default)]
pub(crate) struct Fanout(List);

impl Fanout {
    pub(super) fn update(&mut self, change: Change, target: Target) {
        self.0.apply(change, target);
    }

    #[inline(always)]
    pub(crate) fn members(&self) -> &Members {
        self.0.members()
    }

    /// A target that stands for the whole list, unless the list is empty.
    pub(super) fn hit(&self) -> Option<Target> {
        (!self.members().is_empty()).then(|| Target::list(0))
    }
}
