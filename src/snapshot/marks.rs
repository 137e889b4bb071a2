//! A set of small numbers that is emptied in constant time.

/// An index is in the set if its stamp is the current one.
pub(super) struct Marks {
    stamps: Vec<u32>,
    current: u32,
}

impl Default for Marks {
    fn default() -> Self {
        Self { stamps: Vec::new(), current: 1 }
    }
}

impl Marks {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.current = self.current.checked_add(1).unwrap_or_else(|| {
            self.stamps.fill(0);
            1
        });
    }

    /// Returns whether the mark is new.
    #[inline(always)]
    pub(super) fn mark(&mut self, index: usize) -> bool {
        if index >= self.stamps.len() {
            self.grow(index);
        }
        std::mem::replace(&mut self.stamps[index], self.current) != self.current
    }

    #[cold]
    fn grow(&mut self, index: usize) {
        // Fresh zeroed memory costs nothing until it is touched.
        let mut stamps = vec![0; (index + 1).next_power_of_two().max(64)];
        stamps[..self.stamps.len()].copy_from_slice(&self.stamps);
        self.stamps = stamps;
    }
}
