//! Messages that enter a queue together.

use super::message::Sealed;
use smallvec::SmallVec;
use std::{ops::Range, sync::Arc};

/// So many fit one cache line together with the rest of a queue's node.
pub(super) type Copies<T> = SmallVec<[Sealed<T>; 4]>;

pub(super) enum Parcel<T> {
    /// This queue's own references.
    Own(smallvec::IntoIter<[Sealed<T>; 4]>),
    /// Part of a run of messages that all went to the same queues. They share one reference count for the whole run.
    Run(Arc<Vec<Sealed<T>>>, Range<usize>),
}

impl<T> Parcel<T> {
    #[inline]
    pub(super) fn own(copies: Copies<T>) -> Self {
        Self::Own(copies.into_iter())
    }

    #[inline]
    pub(super) fn messages(&self) -> &[Sealed<T>] {
        match self {
            Self::Own(copies) => copies.as_slice(),
            Self::Run(run, range) => &run[range.clone()],
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.messages().len()
    }

    /// Takes off the oldest `count` messages, of which there must be so many.
    pub(super) fn split_front(&mut self, count: usize) -> Self {
        match self {
            Self::Own(copies) => Self::own(copies.take(count).collect()),
            Self::Run(run, range) => {
                range.start += count;
                Self::Run(Arc::clone(run), range.start - count..range.start)
            }
        }
    }

    /// Passes on every reference that nobody else needs.
    #[inline]
    pub(super) fn dismantle(self, recycle: impl FnMut(Sealed<T>)) {
        match self {
            Self::Own(copies) => copies.for_each(recycle),
            Self::Run(run, _) => Arc::into_inner(run).into_iter().flatten().for_each(recycle),
        }
    }
}

impl<T> Iterator for Parcel<T> {
    type Item = Sealed<T>;

    #[inline]
    fn next(&mut self) -> Option<Sealed<T>> {
        match self {
            Self::Own(copies) => copies.next(),
            Self::Run(run, range) => range.next().map(|at| run[at].clone()),
        }
    }
}
