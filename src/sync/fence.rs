//! Memory fences, named for what they are used for.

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

/// [`full`], where every store that it has to order was a read-modify-write. On x86-64 each of those is a full fence
/// already, so only the compiler has to be held back. crossbeam-epoch relies on the same fact.
#[inline(always)]
pub(crate) fn after_rmw() {
    if cfg!(all(target_arch = "x86_64", not(leveret_loom), not(leveret_portable))) {
        std::sync::atomic::compiler_fence(SeqCst);
    } else {
        full();
    }
}
