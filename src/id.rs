//! Handles to exchanges and queues.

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
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(C, align(8))]
        pub struct $name {
            pub(crate) index: u32,
            pub(crate) generation: u32,
        }

        impl $name {
            /// A small number to index an array with. After a deletion, the next declaration may reuse it.
            #[inline]
            pub fn index(self) -> usize {
                self.index as usize
            }

            /// Tells apart the successive holders of one [`index`](Self::index).
            #[inline]
            pub fn generation(self) -> u32 {
                self.generation
            }

            #[inline(always)]
            pub(crate) fn to_bits(self) -> u64 {
                u64::from(self.generation) << 32 | u64::from(self.index)
            }

            #[inline(always)]
            pub(crate) const fn from_bits(bits: u64) -> Self {
                Self { index: bits as u32, generation: (bits >> 32) as u32 }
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
