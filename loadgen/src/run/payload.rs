//! What the engine carries: a plain value at the default size, and a heap buffer above it.

use std::hint::black_box;

use super::backend::Stamp;

pub trait Payload: Send + Sync + 'static {
    /// A payload of `size` bytes, all of them written.
    fn new(stamp: Stamp, size: impl FnOnce() -> usize) -> Self;

    /// Reads from every cache line of the payload.
    fn read(&self) -> Stamp;
}

/// Serves every size up to its own. The stamp's halves sit at the two ends, so reading it reads the whole value.
#[repr(C)]
pub struct Inline {
    ticket: u64,
    body: [u64; 6],
    due: u64,
}

impl Payload for Inline {
    #[inline(always)]
    fn new(Stamp { ticket, due }: Stamp, _: impl FnOnce() -> usize) -> Self {
        Self { ticket, body: [ticket; 6], due }
    }

    #[inline(always)]
    fn read(&self) -> Stamp {
        Stamp { ticket: self.ticket, due: self.due }
    }
}

pub struct Boxed {
    stamp: Stamp,
    body: Box<[u8]>,
}

impl Payload for Boxed {
    fn new(stamp: Stamp, size: impl FnOnce() -> usize) -> Self {
        // An odd byte, because a buffer of zeros may be allocated without being written.
        Self { stamp, body: vec![stamp.ticket as u8 | 1; size().saturating_sub(Stamp::BYTES)].into() }
    }

    fn read(&self) -> Stamp {
        black_box(self.body.iter().step_by(64).fold(0, |sum, byte| sum ^ byte));
        self.stamp
    }
}
