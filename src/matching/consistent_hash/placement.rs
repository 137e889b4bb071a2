//! Where RabbitMQ's `x-consistent-hash` exchange places a message.
//!
//! The plugin runs Lamping and Veach's jump consistent hash on Erlang's `exs1024` generator, seeded
//! with Erlang's `phash2` of the key. Both are reproduced bit for bit, so a key reaches the same
//! queue here as on the broker.

/// `erlang:phash2` with no range given keeps 27 bits.
const PHASH2_MASK: u32 = (1 << 27) - 1;

/// The seed of a message without the hashed header: `erlang:phash2(undefined)`.
pub(crate) const MISSING_HEADER_SEED: i64 = 45_914_356;

/// The seed of a routing key or string header: `erlang:phash2` of a binary.
pub(crate) fn seed_of_bytes(bytes: &[u8]) -> i64 {
    i64::from(hash_binary(0, bytes) & PHASH2_MASK)
}

/// `erlang:phash2` of a list of binaries.
pub(crate) fn hash_of_list<'b>(binaries: impl IntoIterator<Item = &'b [u8]>) -> u32 {
    // Erlang mixes in this constant for the empty list that ends a list.
    const END_TAG: u32 = 0x3c6e_f372;
    let mut state = [END_TAG, END_TAG, binaries.into_iter().fold(0, hash_binary)];
    mix(&mut state, [2, 0, 0]);
    state[2] & PHASH2_MASK
}

/// Adds a binary to the hash of what came before it.
fn hash_binary(before: u32, bytes: &[u8]) -> u32 {
    // Erlang starts the hash of a binary from this constant.
    const BINARY_TAG: u32 = 0x08d1_2e65;
    let initial = BINARY_TAG.wrapping_add(before);
    if bytes.is_empty() { initial } else { lookup2(bytes, initial) }
}

/// The bucket in `0..buckets` that the jump hash picks for `seed`, in O(log buckets) steps. Zero if there are no
/// buckets.
pub(crate) fn bucket(seed: i64, buckets: u64) -> u64 {
    let mut generator = Exs1024::new(seed);
    let (mut bucket, mut jump) = (0, 0);
    while jump < buckets {
        bucket = jump;
        // The cast saturates, so a draw of zero ends the loop like any other long jump.
        jump = ((bucket + 1) as f64 / generator.uniform()) as u64;
    }
    bucket
}

/// Bob Jenkins' 1996 hash.
fn lookup2(bytes: &[u8], initial: u32) -> u32 {
    const GOLDEN_RATIO: u32 = 0x9e37_79b9;
    let mut state = [GOLDEN_RATIO, GOLDEN_RATIO, initial];
    let (blocks, rest) = bytes.as_chunks::<12>();
    for block in blocks {
        mix(&mut state, words(block));
    }
    let mut last = [0; 12];
    last[..rest.len()].copy_from_slice(rest);
    let [a, b, c] = words(&last);
    // The third word's low byte is reserved for the length.
    mix(&mut state, [a, b, (c << 8).wrapping_add(bytes.len() as u32)]);
    state[2]
}

fn words(block: &[u8; 12]) -> [u32; 3] {
    let (words, _) = block.as_chunks();
    std::array::from_fn(|index| u32::from_le_bytes(words[index]))
}

fn mix(state: &mut [u32; 3], input: [u32; 3]) {
    let [mut a, mut b, mut c] = std::array::from_fn(|index| state[index].wrapping_add(input[index]));
    for [first, second, third] in [[13, 8, 13], [12, 16, 5], [3, 10, 15]] {
        a = a.wrapping_sub(b).wrapping_sub(c) ^ (c >> first);
        b = b.wrapping_sub(c).wrapping_sub(a) ^ (a << second);
        c = c.wrapping_sub(a).wrapping_sub(b) ^ (b >> third);
    }
    *state = [a, b, c];
}

/// Vigna's xorshift1024*, seeded as by Erlang's `rand:seed_s(exs1024, {K, K, K})`.
struct Exs1024 {
    state: [u64; 16],
    position: usize,
}

impl Exs1024 {
    fn new(seed: i64) -> Self {
        let [high, middle, low] = [2_097_131, 2_097_133, 2_097_143]
            .map(|prime| (seed as u64).wrapping_add(1).wrapping_mul(prime) & ((1 << 21) - 1));
        let mut xorshift64 = high << 43 | middle << 22 | low << 1 | 1;
        let mut state = [0; 16];
        // Erlang builds a list from the front, so the first output ends up last.
        for word in state.iter_mut().rev() {
            xorshift64 ^= xorshift64 >> 12;
            xorshift64 ^= xorshift64 << 25;
            xorshift64 ^= xorshift64 >> 27;
            *word = xorshift64.wrapping_mul(2_685_821_657_736_338_717);
        }
        Self { state, position: 0 }
    }

    /// The next output, scaled to `0.0..=1.0`.
    fn uniform(&mut self) -> f64 {
        let previous = self.state[self.position];
        self.position = (self.position + 1) % self.state.len();
        let word = &mut self.state[self.position];
        *word ^= *word << 31;
        *word ^= *word >> 11;
        *word ^= previous ^ (previous >> 30);
        word.wrapping_mul(1_181_783_497_276_652_981) as f64 / 2f64.powi(64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every expected bucket was recorded on RabbitMQ 4.2.5.
    #[test]
    fn hashes_lists_as_erlang_does() {
        let lists: [&[&str]; 5] = [&[""], &["a"], &["order.eu.created"], &["a", "b"], &["a", "", "c"]];
        let hashes = lists.map(|list| hash_of_list(list.iter().map(|key| key.as_bytes())));
        assert_eq!(hashes, [38_220_213, 53_691_870, 78_187_034, 3_094_894, 33_563_639]);
    }

    #[test]
    fn places_as_rabbitmq_does() {
        let cases = [
            (seed_of_bytes(b""), 16, 9),
            (seed_of_bytes(b"37f"), 16, 12),
            (seed_of_bytes(b"order.957492"), 16, 13),
            (seed_of_bytes(b"1ff49b7889463e85759cde66"), 4, 2),
            (seed_of_bytes(b"daf61a146d3f31fc377a4c4a15544d"), 4, 0),
            (MISSING_HEADER_SEED, 4, 1),
            (747_373_610_112, 4, 3),
            (1_948_718_483, 4, 0),
            (0, 4, 3),
            (-1, 4, 2),
        ];
        for (seed, buckets, expected) in cases {
            assert_eq!(bucket(seed, buckets), expected, "seed {seed}");
        }
    }
}
