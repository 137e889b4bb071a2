//! A seeded mutator of JSON text, for the tests of every file reader.

use rand::prelude::*;

/// Text that a reader treats specially, separated by spaces.
const TOKENS: &str = r##"{ } [ ] , : " \ // /* */ null true [] {} [[[[[[ "" -0 -1 0 1.5 1e999 18446744073709551615
    "\ud800" "\u0000" "a\nb" "\n" "amq.gen-a" "amq.other" "amq.topic" "#.#.#" "*" "true" "7" "exchange" "queue" "x-other"
    "headers" "topic" "x-consistent-hash" "x-delayed-message" "4294967295" "(a*)*b" "(?<=" "CC" "x-match" "any" "quorum"
    {"x-match":1} {"alternate-exchange":""} {"x-max-length":0,"x-overflow":"reject-publish"} {"max-length":"1"}
    {"x-delayed-type":"x-delayed-message"} {"hash-header":1} {"CC":[1,"a"]} {"dead-letter-exchange":"d"}"##;

/// How many inputs to try: `LEVERET_FUZZ_ROUNDS`, or else a number that is quick.
pub fn rounds(default: u64) -> u64 {
    std::env::var("LEVERET_FUZZ_ROUNDS").map_or(default, |rounds| rounds.parse().expect("a number of rounds"))
}

/// One of the samples, damaged in a few places.
pub fn mutate(samples: &[Vec<u8>], seed: u64) -> Vec<u8> {
    let rng = &mut SmallRng::seed_from_u64(seed);
    let mut bytes = samples.choose(rng).unwrap().clone();
    for _ in 0..rng.random_range(1..=3) {
        let token = TOKENS.split_whitespace().choose(rng).unwrap().as_bytes();
        let donor = samples.choose(rng).unwrap();
        let start = rng.random_range(0..=bytes.len());
        let span = start..bytes.len().min(start + rng.random_range(0..20));
        let (range, replacement) = match rng.random_range(0..12) {
            0 => (start..bytes.len(), Vec::new()),
            1 => (span, rng.random::<[u8; 2]>().to_vec()),
            2 => (span, Vec::new()),
            3 => (start..start, token.repeat(*[1, 200, 5_000].choose(rng).unwrap())),
            // Swapping whole values mostly keeps the syntax intact, and so reaches the checks behind it.
            4..8 => (value_after(&bytes, start), token.to_vec()),
            _ => (value_after(&bytes, start), donor[value_after(donor, rng.random_range(0..donor.len()))].to_vec()),
        };
        bytes.splice(range, replacement);
    }
    bytes
}

/// Roughly, the value of the next field.
fn value_after(bytes: &[u8], from: usize) -> std::ops::Range<usize> {
    let start = (from..bytes.len()).find(|&at| bytes[at] == b':').map_or(bytes.len(), |colon| colon + 1);
    let mut depth = 0;
    let end = (start..bytes.len()).find(|&at| {
        depth += i32::from(b"{[".contains(&bytes[at])) - i32::from(b"}]".contains(&bytes[at]));
        depth < 0 || (depth == 0 && bytes[at] == b',')
    });
    start..end.unwrap_or(bytes.len())
}
