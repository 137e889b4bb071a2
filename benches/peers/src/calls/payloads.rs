//! What a message carries: its payload, and how it comes by its headers.

use std::hint::black_box;

use leveret::Headers;

use crate::workload::{Header, Value};

type Ours = &'static [leveret::Header<'static>];

pub trait Payload: Send + Sync + 'static {
    /// What a baseline's message keeps of its headers.
    type Headers: Send + Sync;

    fn new() -> Self;
    /// Gives 1.
    fn read(&self) -> u64;
    fn our_headers(headers: Ours) -> Headers;
    fn their_headers(headers: &'static [Header]) -> Self::Headers;
}

macro_rules! payload {
    ($(#[$doc:meta])* $name:ident($type:ty = $new:expr), $headers:ty, $ours:expr, $theirs:expr) => {
        $(#[$doc])*
        pub struct $name($type);

        impl Payload for $name {
            type Headers = $headers;

            #[inline(always)]
            fn new() -> Self {
                Self($new)
            }

            #[inline(always)]
            fn read(&self) -> u64 {
                u64::from(self.0[self.0.len() - 1])
            }

            #[inline(always)]
            fn our_headers(headers: Ours) -> Headers {
                $ours(headers)
            }

            #[inline(always)]
            fn their_headers(headers: &'static [Header]) -> $headers {
                $theirs(headers)
            }
        }
    };
}

payload! {
    /// 64 bytes, and headers that live as long as the program.
    Bytes([u64; 8] = black_box([1; 8])), &'static [Header], Headers::from_static, std::convert::identity
}

payload! {
    /// 64 bytes on the heap, as a `String` has them.
    Text(Vec<u8> = black_box(&[1; 64]).to_vec()), &'static [Header], Headers::from_static, std::convert::identity
}

payload! {
    /// A list of headers is built for each message, of names and values that live as long as the program.
    Built([u64; 8] = black_box([1; 8])), Vec<Header>, |headers: Ours| headers.iter().cloned().collect(), Vec::from
}

payload! {
    /// The headers are borrowed for the call, so the list and its strings are copied.
    Borrowed([u64; 8] = black_box([1; 8])), Vec<(Box<str>, Option<Box<str>>)>, Headers::from, copy_strings
}

fn copy_strings(headers: &[Header]) -> Vec<(Box<str>, Option<Box<str>>)> {
    let text = |value| if let Value::Text(text) = value { Some(text.into()) } else { None };
    headers.iter().map(|&(name, value)| (name.into(), text(value))).collect()
}
