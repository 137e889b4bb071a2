//! Messages that enter a queue together.

use super::envelope::Sealed;
use super::spares::Spare;
use crate::cpu::{each_line, prefetch_for_write};
use crate::sync::Link;
use smallvec::SmallVec;
use std::{ops::Range, sync::Arc};

/// So many make a parcel two cache lines.
const INLINE: usize = 13;

/// Messages, newest first, so that the oldest comes off the end.
pub(super) enum Contents<T> {
    /// This queue's own references.
    Own(SmallVec<[Sealed<T>; INLINE]>),
    /// Part of a run of messages that all went to the same queues, which share one reference count for all of it.
    Run(Arc<Vec<Sealed<T>>>, Range<usize>),
}

pub(super) type Parcel<T> = Link<Contents<T>>;

impl<T> Spare for Parcel<T> {
    type Hint = ();
    const BYTES: usize = size_of::<Contents<T>>();

    fn allocate() -> Self {
        Link::new(Contents::Own(SmallVec::new()))
    }

    #[inline(always)]
    fn prefetch(&self, (): ()) {
        each_line(self.address(), Self::BYTES, prefetch_for_write);
    }
}

impl<T> Contents<T> {
    #[inline]
    pub(super) fn newest_first(&self) -> &[Sealed<T>] {
        match self {
            Self::Own(copies) => copies,
            Self::Run(run, range) => &run[range.clone()],
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.newest_first().len()
    }

    /// The list to fill in a spare parcel.
    #[inline(always)]
    pub(super) fn own(&mut self) -> &mut SmallVec<[Sealed<T>; INLINE]> {
        match self {
            Self::Own(copies) => copies,
            Self::Run(..) => unreachable!("a spare parcel has been emptied"),
        }
    }

    #[inline]
    pub(super) fn take_oldest(&mut self) -> Option<Sealed<T>> {
        match self {
            Self::Own(copies) => copies.pop(),
            Self::Run(run, range) => range.next_back().map(|at| run[at].clone()),
        }
    }

    /// Takes off the oldest `count` messages, of which there must be so many.
    pub(super) fn split_oldest(&mut self, count: usize) -> Parcel<T> {
        Link::new(match self {
            Self::Own(copies) => Self::Own(copies.drain(copies.len() - count..).collect()),
            Self::Run(run, range) => {
                range.end -= count;
                Self::Run(Arc::clone(run), range.end..range.end + count)
            }
        })
    }

    /// Passes on every reference that no other parcel needs, and leaves a spare.
    #[inline(always)]
    pub(super) fn empty(&mut self, mut give_up: impl FnMut(Sealed<T>)) {
        match self {
            Self::Own(copies) if !copies.spilled() => copies.drain(..).for_each(give_up),
            _ => match std::mem::replace(self, Self::Own(SmallVec::new())) {
                Self::Own(copies) => copies.into_vec().into_iter().for_each(give_up),
                Self::Run(run, _) => Arc::into_inner(run).into_iter().flatten().for_each(&mut give_up),
            },
        }
    }
}
