//! The memory fences that the engine uses.
//!
//! The [parent module](super) explains how a pair of full fences keeps a wake-up from being lost.

use super::atomic::Ordering::{Acquire, Release, SeqCst};
use super::atomic::fence;

/// Orders this thread's earlier stores before its later loads.
#[inline(always)]
pub(crate) fn full() {
    fence(SeqCst);
}

#[inline(always)]
pub(crate) fn acquire() {
    fence(Acquire);
}

#[inline(always)]
pub(crate) fn release() {
    fence(Release);
}

/// A [`full`] fence, for a caller whose earlier stores that need ordering were all read-modify-write operations.
///
/// On x86-64 each such operation is a full fence already, so it is enough to stop the compiler from reordering.
/// crossbeam-epoch relies on the same fact.
#[inline(always)]
pub(crate) fn after_rmw() {
    if cfg!(all(target_arch = "x86_64", not(leveret_loom), not(leveret_portable))) {
        std::sync::atomic::compiler_fence(SeqCst);
    } else {
        full();
    }
}
