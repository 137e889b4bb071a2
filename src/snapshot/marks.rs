//! A set of small numbers.

/// A bit for each index. Users unmark what they marked, so that emptying it never costs its whole size.
#[derive(Default)]
pub(super) struct Marks(Vec<u64>);

impl Marks {
    /// Returns whether the mark is new.
    #[inline]
    pub(super) fn mark(&mut self, index: usize) -> bool {
        if index / 64 >= self.0.len() {
            self.0.resize((index / 64 + 1).next_power_of_two(), 0);
        }
        let (word, bit) = (&mut self.0[index / 64], 1 << (index % 64));
        let is_new = *word & bit == 0;
        *word |= bit;
        is_new
    }

    #[inline]
    pub(super) fn unmark(&mut self, index: usize) {
        self.0[index / 64] &= !(1 << (index % 64));
    }
}
