//! Random words for keys and header values.

use std::fmt::{self, Display};

use rand::Rng;
use rand::rngs::SmallRng;

pub fn letters(rng: &mut SmallRng, length: usize) -> impl Iterator<Item = char> {
    (0..length).map(|_| char::from(rng.random_range(b'a'..=b'z')))
}

/// Twelve hexadecimal digits.
pub fn token(rng: &mut SmallRng) -> impl Display + use<> {
    let bits = rng.random::<u64>() >> 16;
    fmt::from_fn(move |f| write!(f, "{bits:012x}"))
}

/// A version 4 UUID.
pub fn uuid(rng: &mut SmallRng) -> impl Display + use<> {
    let ((a, b, c, d), node) = (rng.random::<(u32, u16, u16, u16)>(), token(rng));
    fmt::from_fn(move |f| write!(f, "{a:08x}-{b:04x}-4{:03x}-{:04x}-{node}", c >> 4, 0x8000 | d >> 2))
}
