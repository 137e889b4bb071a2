//! Accounts for every copy that one consumer receives.
//!
//! A *lane* is one publisher's messages to one queue. It knows the one ticket that should come next, so a clean
//! delivery costs a comparison and a step along the queue's list, and a clean run allocates nothing. Anything else
//! is looked up in that list: absent, it was misrouted; ahead, it opens a gap; in a gap, it was reordered; otherwise
//! it is a duplicate. Gaps still open at the end are the missing copies.
//!
//! In a queue with priorities or delays, a copy that fills a gap is no fault.

use std::collections::VecDeque;
use std::ops::Range;

use ahash::{AHashMap, AHashSet};

use crate::load_test::backend_api::{Discards, INDEX_BITS, QueueCounts, index_of, ticket};
use crate::load_test::plan::{Expectations, LANE_BYTES};
use crate::load_test::results::Copies;

/// A queue that discards opens gaps all the time, so a lane keeps only its latest. A copy that turns up from before
/// those counts as a duplicate, which fails the run all the same. In a queue that may reorder, such a copy makes up for
/// one of the forgotten ones.
const REMEMBERED_GAPS: usize = 256;

/// What one publisher sent.
#[derive(Clone, Debug, Default)]
pub struct Published {
    pub indexes: Range<u64>,
    /// Tickets that were never confirmed.
    pub unconfirmed: Vec<Range<u64>>,
}

#[derive(Clone, Copy)]
struct Lane {
    /// The ticket of this lap's position zero.
    lap_start: u64,
    /// The entry of the list that should come next, and the list's bounds. The list is never empty.
    cursor: u32,
    first: u32,
    end: u32,
}

const _: () = assert!(size_of::<Lane>() <= LANE_BYTES, "the memory budget must cover a lane");

impl Lane {
    /// Steps on if `ticket` is the one that should come next.
    #[inline(always)]
    fn take(&mut self, ticket: u64, positions: &[u32], cycle_len: u64) -> bool {
        if ticket != self.lap_start + u64::from(positions[self.cursor as usize]) {
            return false;
        }
        self.cursor += 1;
        if self.cursor == self.end {
            std::hint::cold_path();
            self.cursor = self.first;
            self.lap_start += cycle_len;
        }
        true
    }

    /// A lane that awaits its queue's `rank`th copy.
    fn at(rank: u64, publisher: usize, list: Range<u32>, expected: &Expectations) -> Self {
        let (laps, entry) = (rank / list.len() as u64, rank % list.len() as u64);
        let lap_start = ticket(publisher, laps * expected.cycle_len() as u64);
        Self { lap_start, cursor: list.start + entry as u32, first: list.start, end: list.end }
    }

    fn rank(&self, expected: &Expectations) -> u64 {
        let (laps, _) = expected.split(index_of(self.lap_start));
        laps * u64::from(self.end - self.first) + u64::from(self.cursor - self.first)
    }
}

/// The ranks that a lane has skipped, in ascending order.
#[derive(Default)]
struct Gaps {
    open: VecDeque<Range<u64>>,
    /// How many ranks were in the gaps that are no longer kept, and where the last of those gaps ended.
    forgotten: u64,
    forgotten_until: u64,
}

impl Gaps {
    fn open(&mut self, ranks: Range<u64>) {
        self.open.push_back(ranks);
        if self.open.len() > REMEMBERED_GAPS
            && let Some(oldest) = self.open.pop_front()
        {
            self.forgotten += oldest.end - oldest.start;
            self.forgotten_until = oldest.end;
        }
    }

    /// Takes `rank` out of its gap, if it is in one.
    fn fill(&mut self, rank: u64) -> bool {
        let at = self.open.partition_point(|gap| gap.end <= rank);
        let Some(gap) = self.open.get(at).filter(|gap| gap.contains(&rank)).cloned() else { return false };
        self.open.remove(at);
        for rest in [rank + 1..gap.end, gap.start..rank].into_iter().filter(|rest| !rest.is_empty()) {
            self.open.insert(at, rest);
        }
        true
    }

    /// Takes `rank` for one of the forgotten ranks, if it can be one.
    fn fill_forgotten(&mut self, rank: u64) -> bool {
        let is_possible = rank < self.forgotten_until && self.forgotten > 0;
        self.forgotten -= u64::from(is_possible);
        is_possible
    }

    fn within(&self, ranks: &Range<u64>) -> u64 {
        self.open.iter().map(|gap| overlap(gap, ranks)).sum()
    }
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> u64 {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}

/// Each queue's row of lanes in the ledger that it belongs to. One table serves all the ledgers of a run.
pub struct Rows(Vec<u32>);

impl Rows {
    /// The row of a queue that should get nothing. It lies beyond every ledger's lanes.
    const NONE: u32 = u32::MAX;

    /// `shares` lists each ledger's queues.
    pub fn new<'a>(expected: &Expectations, queue_count: usize, shares: impl Iterator<Item = &'a [usize]>) -> Self {
        let mut rows = vec![Self::NONE; queue_count];
        for share in shares {
            for (row, &queue) in (0..).zip(share.iter().filter(|&&queue| !expected.list(queue).is_empty())) {
                rows[queue] = row;
            }
        }
        Self(rows)
    }
}

pub struct Ledger<'a> {
    expected: &'a Expectations,
    rows: &'a [u32],
    publishers: usize,
    /// A row for each queue, with a lane for each publisher.
    lanes: Vec<Lane>,
    gaps: AHashMap<usize, Gaps>,
    faults: AHashMap<usize, Copies>,
    /// The queues in which copies may overtake each other.
    reordering: AHashSet<usize>,
}

impl<'a> Ledger<'a> {
    /// Opens the accounts of `queues`, for publishers whose first messages have the indexes in `starts`.
    pub fn new(expected: &'a Expectations, rows: &'a Rows, queues: &[usize], starts: &[u64]) -> Self {
        let lists = queues.iter().map(|&queue| expected.list(queue)).filter(|list| !list.is_empty());
        let row = |list: Range<u32>| {
            starts.iter().enumerate().map(move |(publisher, &start)| {
                Lane::at(expected.rank(list.clone(), start), publisher, list.clone(), expected)
            })
        };
        let lanes = lists.flat_map(row).collect();
        Self {
            expected,
            rows: &rows.0,
            publishers: starts.len(),
            lanes,
            gaps: AHashMap::new(),
            faults: AHashMap::new(),
            reordering: AHashSet::new(),
        }
    }

    /// Accepts the copies of these queues in any order.
    pub fn allowing_any_order(self, queues: impl IntoIterator<Item = usize>) -> Self {
        Self { reordering: queues.into_iter().collect(), ..self }
    }

    /// Enters consecutive deliveries from one queue.
    #[inline(always)]
    pub fn enter(&mut self, queue: usize, mut tickets: impl Iterator<Item = u64>) {
        let (positions, cycle_len) = (self.expected.positions(), self.expected.cycle_len() as u64);
        let mut pending = tickets.next();
        while let Some(ticket) = pending {
            if let Some(at) = self.lane_of(queue, ticket) {
                // A copy of the lane stays in registers for as long as its publisher's run lasts.
                let mut lane = self.lanes[at];
                if lane.take(ticket, positions, cycle_len) {
                    pending = tickets.find(|&ticket| !lane.take(ticket, positions, cycle_len));
                    self.lanes[at] = lane;
                    continue;
                }
            }
            self.enter_unexpected(queue, ticket);
            pending = tickets.next();
        }
    }

    #[inline(always)]
    fn lane_of(&self, queue: usize, ticket: u64) -> Option<usize> {
        let publisher = (ticket >> INDEX_BITS) as usize;
        let at = (self.rows[queue] as usize).saturating_mul(self.publishers).saturating_add(publisher);
        (publisher < self.publishers && at < self.lanes.len()).then_some(at)
    }

    #[cold]
    fn enter_unexpected(&mut self, queue: usize, ticket: u64) {
        let rank = |index| self.expected.rank(self.expected.list(queue), index);
        let (rank, following) = (rank(index_of(ticket)), rank(index_of(ticket) + 1));
        let Some(at) = self.lane_of(queue, ticket).filter(|_| following > rank) else {
            self.faults.entry(queue).or_default().misrouted += 1;
            return;
        };
        let (awaited, gaps) = (self.lanes[at].rank(self.expected), self.gaps.entry(at).or_default());
        if rank > awaited {
            gaps.open(awaited..rank);
            self.lanes[at] = Lane::at(following, at % self.publishers, self.expected.list(queue), self.expected);
        } else if self.reordering.contains(&queue) {
            if !gaps.fill(rank) && !gaps.fill_forgotten(rank) {
                self.faults.entry(queue).or_default().duplicated += 1;
            }
        } else if gaps.fill(rank) {
            self.faults.entry(queue).or_default().reordered += 1;
        } else {
            self.faults.entry(queue).or_default().duplicated += 1;
        }
    }

    /// Closes a queue's account, given what was published, what the queue says it got rid of, and how many copies
    /// besides the missing ones should be among those.
    pub fn settle(&self, queue: usize, published: &[Published], counts: QueueCounts, others: u64) -> Copies {
        let mut copies = self.faults.get(&queue).copied().unwrap_or_default();
        let (mut missing, mut in_doubt) = (0, 0);
        let no_gaps = Gaps::default();
        for (publisher, sent) in published.iter().enumerate() {
            let Some(at) = self.lane_of(queue, ticket(publisher, 0)) else { break };
            let (awaited, gaps) = (self.lanes[at].rank(self.expected), self.gaps.get(&at).unwrap_or(&no_gaps));
            let rank = |ticket| self.expected.rank(self.expected.list(queue), index_of(ticket));
            let ranks = |tickets: &Range<u64>| rank(tickets.start)..rank(tickets.end);
            let absent = |ranks: Range<u64>| gaps.within(&ranks) + overlap(&(awaited..u64::MAX), &ranks);

            let due = ranks(&sent.indexes);
            let never_sent = due.end..awaited.max(due.end);
            copies.misrouted += never_sent.end - never_sent.start - gaps.within(&never_sent);
            copies.expected += due.end - due.start;
            missing += (absent(due.clone()) + gaps.forgotten).min(due.end - due.start);
            in_doubt += sent.unconfirmed.iter().map(ranks).map(absent).sum::<u64>();
        }
        copies.delivered = copies.expected - missing + copies.duplicated + copies.misrouted;
        explain(missing + others, in_doubt, counts, &mut copies);
        copies
    }
}

/// Puts `missing` copies down to their causes, the most certain first. What no cause explains is lost.
fn explain(mut missing: u64, in_doubt: u64, counts: QueueCounts, copies: &mut Copies) {
    let mut claim = |wanted: u64| {
        let granted = wanted.min(missing);
        missing -= granted;
        granted
    };
    let mut causes = [
        (counts.dead_lettered, &mut copies.dead_lettered),
        (counts.dropped, &mut copies.dropped),
        (counts.rejected, &mut copies.rejected),
    ];
    for (discards, total) in &mut causes {
        **total = claim(discards.known());
        if let Discards::Counted(count) = *discards {
            // More thrown away than is missing: some copy met two fates.
            copies.duplicated += count - std::mem::replace(*total, count);
        }
    }
    copies.delayed = claim(counts.delayed.known());
    copies.unconfirmed = claim(in_doubt);
    for (_, total) in causes.into_iter().filter(|(discards, _)| *discards == Discards::Uncounted) {
        *total = claim(u64::MAX);
    }
    if counts.delayed == Discards::Uncounted {
        copies.delayed = claim(u64::MAX);
    }
    copies.lost = missing;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Queue 0 gets the even indexes, queue 1 the odd ones and queue 2 none.
    fn settle(queue: usize, tickets: &[u64], published: &[Published], counts: QueueCounts) -> Copies {
        let (expected, queues) = (Expectations::of(&[&[0], &[1], &[0], &[1]], 3), [0, 1, 2]);
        let rows = Rows::new(&expected, 3, [&queues[..]].into_iter());
        let starts: Vec<_> = published.iter().map(|sent| sent.indexes.start).collect();
        let mut ledger = Ledger::new(&expected, &rows, &queues, &starts);
        tickets.chunks(3).for_each(|run| ledger.enter(queue, run.iter().copied()));
        let copies = ledger.settle(queue, published, counts, 0);
        assert_eq!(copies.delivered, tickets.len() as u64);
        copies
    }

    fn sent(indexes: Range<u64>) -> Published {
        Published { indexes, unconfirmed: Vec::new() }
    }

    fn faults(copies: Copies) -> [u64; 4] {
        copies.faults().map(|(_, count)| count)
    }

    #[test]
    fn each_fault_is_told_from_the_others() {
        let rows: [(&[u64], _); 11] = [
            // Lost, duplicated, reordered, misrouted.
            (&[0, 2, 4, 6, 8], [0, 0, 0, 0]),
            (&[0, 4, 6, 8], [1, 0, 0, 0]),
            (&[2, 4], [3, 0, 0, 0]),
            (&[], [5, 0, 0, 0]),
            (&[0, 2, 2, 4, 6, 8, 0], [0, 2, 0, 0]),
            (&[0, 2, 2, 6, 8], [1, 1, 0, 0]),
            (&[0, 8, 4, 2, 6], [0, 0, 3, 0]),
            (&[0, 4, 2, 2, 6, 8], [0, 1, 1, 0]),
            (&[0, 2, 3, 6, 8], [1, 0, 0, 1]),
            (&[0, 2, 4, 6, 8, 14], [0, 0, 0, 1]),
            (&[0, 2, u64::MAX, ticket(1, 4), 4, 6, 8], [0, 0, 0, 2]),
        ];
        for (tickets, expected) in rows {
            assert_eq!(faults(settle(0, tickets, &[sent(0..10)], QueueCounts::default())), expected, "{tickets:?}");
        }
        assert_eq!(faults(settle(2, &[0], &[sent(0..10)], QueueCounts::default())), [0, 0, 0, 1]);
    }

    #[test]
    fn publishers_may_interleave_and_start_anywhere() {
        let tickets = [ticket(1, 7), 1, 3, ticket(1, 9), ticket(1, 11), 5];
        let copies = settle(1, &tickets, &[sent(0..6), sent(6..12)], QueueCounts::default());
        assert_eq!(copies, Copies { expected: 6, delivered: 6, ..Copies::default() });
    }

    #[test]
    fn discards_explain_no_more_than_they_count() {
        let outcome = |dropped| {
            let copies = settle(0, &[4, 8], &[sent(0..10)], QueueCounts { dropped, ..QueueCounts::default() });
            (copies.dropped, copies.lost, copies.duplicated)
        };
        assert_eq!([2, 3, 4].map(Discards::Counted).map(outcome), [(2, 1, 0), (3, 0, 0), (4, 0, 1)]);
        assert_eq!([Discards::Uncounted, Discards::Inferred(4)].map(outcome), [(3, 0, 0); 2]);
    }

    #[test]
    fn forgotten_gaps_still_count() {
        let tickets: Vec<_> = (0..4000).step_by(4).collect();
        assert_eq!(settle(0, &tickets, &[sent(0..4000)], QueueCounts::default()).lost, 1000);
    }

    #[test]
    fn a_queue_that_may_reorder_still_shows_what_was_lost_or_duplicated() {
        let expected = Expectations::of(&[&[0]], 1);
        let rows = Rows::new(&expected, 1, [&[0][..]].into_iter());
        let faults_with = |last: &[u64]| {
            let mut ledger = Ledger::new(&expected, &rows, &[0], &[0]).allowing_any_order([0]);
            ledger.enter(0, (1..4000).step_by(2).chain((0..3998).step_by(2)).chain(last.iter().copied()));
            faults(ledger.settle(0, &[sent(0..4000)], QueueCounts::default(), 0))
        };
        assert_eq!([&[3998][..], &[], &[3998, 0]].map(faults_with), [[0; 4], [1, 0, 0, 0], [0, 1, 0, 0]]);
    }

    #[test]
    fn unconfirmed_copies_are_not_lost() {
        let published = Published { indexes: 0..12, unconfirmed: vec![4..5, 7..12] };
        let copies = settle(0, &[0, 8], &[published], QueueCounts::default());
        assert_eq!((copies.unconfirmed, copies.lost), (2, 2));
    }
}
