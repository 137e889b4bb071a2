//! What the engine carries: a plain value at the default size, and a heap buffer above it.

use std::hint::black_box;

use crate::load_test::backend_api::Stamp;

pub trait Payload: Send + Sync + 'static {
    /// A payload of `size` bytes, all of them written.
    fn new(stamp: Stamp, size: impl FnOnce() -> usize) -> Self;

    /// Reads the stamp, and from every cache line of a heap buffer.
    fn read(&self) -> Stamp;
}

/// Nothing but the stamp, where sizes are only counted.
impl Payload for Stamp {
    #[inline(always)]
    fn new(stamp: Stamp, _: impl FnOnce() -> usize) -> Self {
        stamp
    }

    #[inline(always)]
    fn read(&self) -> Stamp {
        *self
    }
}

/// Serves every size up to its own 64 bytes.
#[repr(C)]
pub struct Inline {
    stamp: Stamp,
    body: [u64; 5],
}

impl Payload for Inline {
    #[inline(always)]
    fn new(stamp: Stamp, _: impl FnOnce() -> usize) -> Self {
        Self { stamp, body: [stamp.ticket; 5] }
    }

    #[inline(always)]
    fn read(&self) -> Stamp {
        self.stamp
    }
}

pub struct Boxed {
    stamp: Stamp,
    body: Box<[u8]>,
}

impl Payload for Boxed {
    fn new(stamp: Stamp, size: impl FnOnce() -> usize) -> Self {
        // An odd byte, because a buffer of zeros may be allocated without being written.
        Self { stamp, body: vec![stamp.ticket as u8 | 1; size().saturating_sub(size_of::<Stamp>())].into() }
    }

    fn read(&self) -> Stamp {
        black_box(self.body.iter().step_by(64).fold(0, |sum, byte| sum ^ byte));
        self.stamp
    }
}
