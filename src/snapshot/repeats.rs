//! Removing duplicates, so that each queue gets one copy of a message and each exchange is visited once.

use crate::QueueId;

/// A set of small numbers that is emptied in constant time: a number is in it if its stamp is the current one.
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

    /// Adds a number to the set. Returns whether it was new.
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

/// Up to this many queues are compared with each other directly, which avoids touching a table that has a stamp for
/// every queue.
const FEW: usize = 12;

/// Removes the duplicates from `queues[start..]`, keeping each queue's first occurrence.
#[inline(never)]
pub(super) fn drop_repeats(queues: &mut Vec<QueueId>, start: usize, marks: &mut Marks) {
    let found = &mut queues[start..];
    let mut kept = 0;
    if found.len() <= FEW {
        for at in 0..found.len() {
            let queue = found[at];
            found[kept] = queue;
            kept += usize::from(!found[..kept].contains(&queue));
        }
    } else {
        marks.clear();
        for at in 0..found.len() {
            let queue = found[at];
            found[kept] = queue;
            kept += usize::from(marks.mark(queue.index()));
        }
    }
    queues.truncate(start + kept);
}
