//! Handles to exchanges and queues.

use std::cmp::Ordering;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A number above zero that this process has not had before.
pub(crate) fn unique_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// An id means something only to the router or engine that issued it.
        // One word, so that a loop over a slice of them is vectorised: the generation above the index.
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub struct $name(u64);

        impl $name {
            /// A small number to index an array with. After a deletion, the next declaration may reuse it, so the
            /// index alone does not tell whose it is. [`QueueMap`](crate::QueueMap) takes care of that.
            #[inline]
            pub fn index(self) -> usize {
                self.slot() as usize
            }

            /// Tells apart the successive holders of one [`index`](Self::index).
            #[inline]
            pub fn generation(self) -> u32 {
                (self.0 >> 32) as u32
            }

            #[inline(always)]
            pub(crate) fn new(index: u32, generation: u32) -> Self {
                Self(u64::from(generation) << 32 | u64::from(index))
            }

            /// The index as it is stored.
            #[inline(always)]
            pub(crate) fn slot(self) -> u32 {
                self.0 as u32
            }

            #[inline(always)]
            pub(crate) fn to_bits(self) -> u64 {
                self.0
            }

            #[inline(always)]
            pub(crate) const fn from_bits(bits: u64) -> Self {
                Self(bits)
            }
        }

        impl Ord for $name {
            fn cmp(&self, other: &Self) -> Ordering {
                (self.slot(), self.generation()).cmp(&(other.slot(), other.generation()))
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let (index, generation) = (self.index(), self.generation());
                f.debug_struct(stringify!($name)).field("index", &index).field("generation", &generation).finish()
            }
        }
    };
}

id! {
    /// Names one queue. A queue that is deleted and declared again gets a different id.
    QueueId
}

id! {
    /// Names one exchange, and saves looking its name up. It goes stale when the exchange is deleted.
    ExchangeId
}

/// An exchange to publish to. Wherever one is wanted, a `&str` or an [`ExchangeId`] will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExchangeRef<'a> {
    /// Looked up for each message.
    Name(&'a str),
    /// Looked up beforehand.
    Id(ExchangeId),
}

impl<'a, S: AsRef<str> + ?Sized> From<&'a S> for ExchangeRef<'a> {
    #[inline]
    fn from(name: &'a S) -> Self {
        Self::Name(name.as_ref())
    }
}

impl From<ExchangeId> for ExchangeRef<'_> {
    #[inline]
    fn from(id: ExchangeId) -> Self {
        Self::Id(id)
    }
}
