//! A lock-free queue that carries values of any type to another thread.
//!
//! It wraps the [`List`] that queues keep their messages in, and puts each value in a block of its own. The engine uses
//! it for rare events, such as handing a new ring to a worker.

use super::{Cursor, Item, List, Unique, epoch};
use std::sync::Mutex;

/// The mutex is never locked. A list needs items that are `Sync`, and the mutex makes any `T: Send` so.
pub(crate) struct Inbox<T>(List<Mutex<T>>);

impl<T> Inbox<T> {
    pub(crate) fn new() -> Self {
        Self(List::new())
    }

    pub(crate) fn push(&self, value: T) {
        let item = Item::One(Unique::new(|| Mutex::new(value)).share());
        assert!(self.0.push_before(u64::MAX, item, &epoch::pin()).is_ok(), "there is no limit");
    }

    #[inline]
    pub(crate) fn pop(&self, cursor: &mut Cursor) -> Option<T> {
        match self.0.pop_before(u64::MAX, cursor)? {
            (_, Item::One(value)) => value.try_unique().ok()?.into_inner().into_inner().ok(),
            (_, Item::Run(_)) => unreachable!("values are pushed singly"),
        }
    }

    #[inline(always)]
    pub(crate) fn has_any(&self, cursor: &mut Cursor) -> bool {
        !self.0.is_empty(cursor)
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.has_any(&mut Cursor::default())
    }

    /// Pops values until the inbox is empty.
    pub(crate) fn drain(&self) -> impl Iterator<Item = T> {
        let mut cursor = Cursor::default();
        std::iter::from_fn(move || self.pop(&mut cursor))
    }
}
