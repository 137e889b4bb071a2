//! The processor-specific instructions, each behind a safe function with a portable twin.
//!
//! `--cfg leveret_portable` selects the twins on x86-64 too. What the instructions gain is in `results/unsafe.md`.

#[cfg(not(all(target_arch = "x86_64", not(leveret_portable))))]
pub(crate) use portable::{positions_of, positions_of_tag, prefetch, prefetch_for_write, words_of};
#[cfg(all(target_arch = "x86_64", not(leveret_portable)))]
pub(crate) use x86::{positions_of, positions_of_tag, prefetch, prefetch_for_write, words_of};

/// The positions of the bits that are set, lowest first.
#[inline(always)]
pub(crate) fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

/// Runs `work` in a function of its own, so that it takes no registers from its caller's other paths.
#[inline(never)]
pub(crate) fn out_of_line<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Calls `prefetch` on each cache line of `bytes` bytes from `address`, up to four of them.
#[inline(always)]
pub(crate) fn each_line(address: *const u8, bytes: usize, prefetch: impl Fn(*const u8)) {
    (0..bytes.min(256)).step_by(64).for_each(|offset| prefetch(address.wrapping_add(offset)));
}

#[cfg(all(target_arch = "x86_64", not(leveret_portable)))]
#[allow(unsafe_code)]
mod x86 {
    use std::arch::x86_64::*;

    /// A bit for each of the bytes that equals `wanted`.
    #[inline(always)]
    pub(crate) fn positions_of(wanted: u8, bytes: &[u8; 16]) -> u32 {
        // SAFETY: every x86-64 has SSE2, and the unaligned load reads exactly the sixteen borrowed bytes.
        unsafe {
            let equal = _mm_cmpeq_epi8(_mm_loadu_si128(bytes.as_ptr().cast()), _mm_set1_epi8(wanted as i8));
            _mm_movemask_epi8(equal) as u32
        }
    }

    /// A bit for each of the tags that equals `wanted`.
    #[inline(always)]
    pub(crate) fn positions_of_tag(wanted: u16, tags: &[u16; 16]) -> u32 {
        // SAFETY: every x86-64 has SSE2, and the two unaligned loads read exactly the borrowed tags.
        unsafe {
            let equal =
                |half: &[u16]| _mm_cmpeq_epi16(_mm_loadu_si128(half.as_ptr().cast()), _mm_set1_epi16(wanted as i16));
            _mm_movemask_epi8(_mm_packs_epi16(equal(&tags[..8]), equal(&tags[8..]))) as u32
        }
    }

    /// Starts loading the cache line at `address`.
    #[inline(always)]
    pub(crate) fn prefetch<T: ?Sized>(address: *const T) {
        // SAFETY: a prefetch is a hint. It never faults, whatever the address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    /// Starts taking the cache line at `address` away from other cores.
    #[inline(always)]
    pub(crate) fn prefetch_for_write<T: ?Sized>(address: *const T) {
        // SAFETY: as in `prefetch`. The intrinsic would emit this only under a target feature, yet x86-64
        // processors that lack it run it as a no-op.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) address.addr(), options(nostack, preserves_flags, nomem));
        }
    }

    /// The machine words that a value is made of, to guess addresses from. Padding gives any number.
    #[inline(always)]
    pub(crate) fn words_of<T>(value: &T) -> impl Iterator<Item = usize> {
        (0..size_of::<T>() / size_of::<usize>()).map(move |index| {
            let address = std::ptr::from_ref(value).cast::<usize>().wrapping_add(index);
            let word;
            // SAFETY: the word lies inside the borrowed value. Rust code may not read padding, but the processor may,
            // and an instruction that only loads disturbs no other thread.
            unsafe { std::arch::asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, preserves_flags, readonly, pure)) };
            word
        })
    }
}

#[cfg(any(test, not(all(target_arch = "x86_64", not(leveret_portable)))))]
#[cfg_attr(test, allow(dead_code))]
pub(crate) mod portable {
    #[inline(always)]
    pub(crate) fn positions_of(wanted: u8, bytes: &[u8; 16]) -> u32 {
        const LOW_SEVEN: u64 = u64::from_ne_bytes([0x7f; 8]);
        let in_half = |half: u64| {
            let difference = half ^ u64::from_ne_bytes([wanted; 8]);
            let high_bit_where_zero = !(((difference & LOW_SEVEN) + LOW_SEVEN) | difference | LOW_SEVEN);
            // The multiplication gathers the eight high bits in the top byte.
            (high_bit_where_zero.wrapping_mul(0x0002_0408_1020_4081) >> 56) as u32
        };
        let all = u128::from_le_bytes(*bytes);
        in_half(all as u64) | in_half((all >> 64) as u64) << 8
    }

    #[inline(always)]
    pub(crate) fn positions_of_tag(wanted: u16, tags: &[u16; 16]) -> u32 {
        // The compiler makes a vector comparison of the first step, on any processor that has one.
        positions_of(1, &tags.map(|tag| u8::from(tag == wanted)))
    }

    #[inline(always)]
    pub(crate) fn prefetch<T: ?Sized>(_: *const T) {}

    #[inline(always)]
    pub(crate) fn prefetch_for_write<T: ?Sized>(_: *const T) {}

    /// None, since nothing is prefetched here.
    #[inline(always)]
    pub(crate) fn words_of<T>(_: &T) -> impl Iterator<Item = usize> {
        std::iter::empty()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_twins_find_exactly_the_wanted_bytes() {
        for (wanted, other) in [(b'.', b'/'), (0, 1), (0x80, 0), (0xff, 0x7f)] {
            for positions in (0..=0xffff_u32).step_by(7) {
                let bytes = std::array::from_fn(|at| if positions >> at & 1 == 1 { wanted } else { other });
                assert_eq!(super::positions_of(wanted, &bytes), positions);
                assert_eq!(super::portable::positions_of(wanted, &bytes), positions);
                let (wanted, tags) = (u16::from(wanted) * 3, bytes.map(|byte| u16::from(byte) * 3));
                assert_eq!(super::positions_of_tag(wanted, &tags), positions);
                assert_eq!(super::portable::positions_of_tag(wanted, &tags), positions);
            }
        }
    }
}
