//! What a message carries. Both sides make a new payload for each message, and read it in each copy.

use std::hint::black_box;

pub trait Payload: Send + Sync + 'static {
    fn new() -> Self;
    /// Reads the payload's last byte, and returns 1 if it is intact.
    fn read(&self) -> u64;
}

impl Payload for [u8; 64] {
    #[inline]
    fn new() -> Self {
        black_box([1; 64])
    }

    #[inline]
    fn read(&self) -> u64 {
        self[63].into()
    }
}

/// The size of a small JSON document.
impl Payload for Vec<u8> {
    #[inline]
    fn new() -> Self {
        black_box(&[1; 200]).to_vec()
    }

    #[inline]
    fn read(&self) -> u64 {
        self[199].into()
    }
}

/// A program's own type, of which the library knows nothing.
pub struct Order {
    id: u64,
    body: String,
}

impl Order {
    pub(crate) fn heap_bytes(&self) -> usize {
        self.body.capacity()
    }
}

impl Payload for Order {
    #[inline]
    fn new() -> Self {
        const BODY: &str = match str::from_utf8(&[b'a'; 120]) {
            Ok(text) => text,
            Err(_) => unreachable!(),
        };
        Self { id: 1, body: black_box(BODY).to_owned() }
    }

    #[inline]
    fn read(&self) -> u64 {
        self.id * u64::from(self.body.ends_with('a'))
    }
}
