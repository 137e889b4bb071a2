//! What each queue should receive, worked out before the clock starts.
//!
//! Publishers repeat a cycle of messages, so a queue expects a fixed list of the cycle's positions, lap after lap.
//! Queues that get the same messages share one list, so a 100,000-way fanout stores a single one.

use std::ops::Range;

use ahash::AHashMap;

/// The most copies examined, and the most kept in distinct routes. They bound set-up to seconds and a gigabyte.
const MOST_EXAMINED: usize = 1 << 28;
const MOST_KEPT: usize = 1 << 25;

/// A set of queues that some message reaches.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    id: u32,
    copies: u32,
}

/// Collects the route of each message in the cycle.
#[derive(Default)]
pub struct Builder {
    routes: AHashMap<Box<[u32]>, Route>,
    cycle: Vec<Route>,
    examined: usize,
    kept: usize,
}

impl Builder {
    /// Names the route to these distinct queues.
    pub fn route(&mut self, queues: &[u32]) -> Route {
        self.examined += queues.len();
        if let Some(&known) = self.routes.get(queues) {
            return known;
        }
        let route = Route { id: self.routes.len() as u32, copies: queues.len() as u32 };
        self.routes.insert(queues.into(), route);
        self.kept += queues.len();
        route
    }

    /// Appends a message to the cycle.
    pub fn push(&mut self, route: Route) {
        self.cycle.push(route);
    }

    /// Whether the cycle should end here, for the cost of its fan-out.
    pub fn is_full(&self) -> bool {
        self.examined > MOST_EXAMINED || self.kept > MOST_KEPT
    }

    pub fn finish(self, queue_count: usize) -> Expectations {
        let mut routes = vec![Vec::new(); self.routes.len()];
        for (queues, route) in self.routes {
            routes[route.id as usize] = queues.into_vec();
        }
        let leaders = leaders(&routes, queue_count);
        let is_leader = |queue: &u32| leaders[*queue as usize] == *queue;
        let led: Vec<Vec<_>> = routes.iter().map(|route| route.iter().copied().filter(is_leader).collect()).collect();
        let reached = |route: &Route| led[route.id as usize].iter().map(|&queue| queue as usize);

        // A counting sort: each leader's list starts empty at its place, and grows into it.
        let mut lengths = vec![0; queue_count];
        self.cycle.iter().flat_map(reached).for_each(|queue| lengths[queue] += 1);
        let starts = running_totals(lengths.into_iter());
        let mut lists: Vec<_> = starts.iter().map(|&start| start as u32..start as u32).collect();
        let mut positions = vec![0; starts[queue_count] as usize];
        for (position, route) in self.cycle.iter().enumerate() {
            for queue in reached(route) {
                positions[lists[queue].end as usize] = position as u32;
                lists[queue].end += 1;
            }
        }
        Expectations {
            positions,
            lists: leaders.iter().map(|&leader| lists[leader as usize].clone()).collect(),
            copies_before: running_totals(self.cycle.iter().map(|route| route.copies.into())),
            route_ids: self.cycle.iter().map(|route| route.id).collect(),
            routes,
        }
    }
}

/// For each queue, the first queue that is in exactly the same routes. Each route splits the classes that it cuts.
fn leaders(routes: &[Vec<u32>], queue_count: usize) -> Vec<u32> {
    #[derive(Clone, Copy, Default)]
    struct Class {
        /// The last route that took members away, counted from one, and the class that they went to.
        split_by: u32,
        heir: u32,
    }
    let mut classes = vec![Class::default()];
    let mut class_of = vec![0; queue_count];
    for (split_by, route) in (1..).zip(routes) {
        for &queue in route {
            let old = class_of[queue as usize] as usize;
            if classes[old].split_by != split_by {
                classes[old] = Class { split_by, heir: classes.len() as u32 };
                classes.push(Class::default());
            }
            class_of[queue as usize] = classes[old].heir;
        }
    }
    let mut first_members = AHashMap::new();
    (0..).zip(class_of).map(|(queue, class)| *first_members.entry(class).or_insert(queue)).collect()
}

/// Zero, then the total after each value.
fn running_totals(values: impl Iterator<Item = u64>) -> Vec<u64> {
    let totals = values.scan(0, |total, value| {
        *total += value;
        Some(*total)
    });
    std::iter::once(0).chain(totals).collect()
}

/// Every queue's list. A message's *index* counts on through the laps; its *position* is its place within one.
#[derive(Debug)]
pub struct Expectations {
    positions: Vec<u32>,
    lists: Vec<Range<u32>>,
    copies_before: Vec<u64>,
    routes: Vec<Vec<u32>>,
    route_ids: Vec<u32>,
}

impl Expectations {
    pub fn cycle_len(&self) -> usize {
        self.copies_before.len() - 1
    }

    /// All the lists, end to end.
    pub fn positions(&self) -> &[u32] {
        &self.positions
    }

    /// Where a queue's ascending list lies in [`Self::positions`].
    pub fn list(&self, queue: usize) -> Range<u32> {
        self.lists[queue].clone()
    }

    /// The distinct sets of queues that messages reach.
    pub fn routes(&self) -> &[Vec<u32>] {
        &self.routes
    }

    /// Which of [`Self::routes`] a message takes.
    #[inline]
    pub fn route_at(&self, position: usize) -> usize {
        self.route_ids[position] as usize
    }

    /// How many of the messages with these indexes reach a queue.
    pub fn copies_for(&self, queue: usize, indexes: &Range<u64>) -> u64 {
        self.rank(self.list(queue), indexes.end) - self.rank(self.list(queue), indexes.start)
    }

    /// How often each message of the cycle is among those with these indexes.
    pub fn times_sent(&self, shares: impl IntoIterator<Item = Range<u64>>) -> Vec<u64> {
        // Each share adds its whole laps everywhere, one more before where it ended and one fewer before its start.
        let (mut everywhere, mut steps) = (0, vec![0_i64; self.cycle_len()]);
        for indexes in shares {
            let [(first_lap, start), (last_lap, end)] = [indexes.start, indexes.end].map(|at| self.split(at));
            everywhere += last_lap - first_lap;
            steps[start] += 1;
            steps[end] -= 1;
        }
        let step = |times: &mut u64, step| {
            *times = times.wrapping_add_signed(step);
            Some(*times)
        };
        steps.into_iter().scan(everywhere, step).collect()
    }

    pub fn is_unroutable(&self, position: usize) -> bool {
        self.copies_before[position] == self.copies_before[position + 1]
    }

    /// How many copies the messages with these indexes make.
    pub fn copies(&self, indexes: Range<u64>) -> u64 {
        let before = |index| {
            let (laps, position) = self.split(index);
            laps * self.copies_before[self.cycle_len()] + self.copies_before[position]
        };
        before(indexes.end) - before(indexes.start)
    }

    /// How many of the messages before `index` reach the queue with this list.
    pub fn rank(&self, list: Range<u32>, index: u64) -> u64 {
        let (laps, position) = self.split(index);
        let list = &self.positions[list.start as usize..list.end as usize];
        laps * list.len() as u64 + list.partition_point(|&earlier| (earlier as usize) < position) as u64
    }

    /// An index as whole laps and a position.
    pub fn split(&self, index: u64) -> (u64, usize) {
        let length = self.cycle_len() as u64;
        (index / length, (index % length) as usize)
    }

    #[cfg(test)]
    pub fn of(cycle: &[&[u32]], queue_count: usize) -> Self {
        let mut builder = Builder::default();
        for queues in cycle {
            let route = builder.route(queues);
            builder.push(route);
        }
        builder.finish(queue_count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_with_the_same_messages_share_a_list() {
        let expected = Expectations::of(&[&[0, 1, 3], &[], &[3, 2, 0], &[0, 1, 3]], 5);
        let positions = |queue| expected.list(queue).map(|at| expected.positions()[at as usize]).collect::<Vec<_>>();
        assert_eq!([0, 1, 2, 3, 4].map(positions), [vec![0, 2, 3], vec![0, 3], vec![2], vec![0, 2, 3], vec![]]);
        assert_eq!(expected.positions().len(), 6);
    }

    #[test]
    fn counts_run_on_through_the_laps() {
        let expected = Expectations::of(&[&[0, 1], &[], &[1]], 2);
        assert_eq!([0..0, 0..3, 1..4, 2..10].map(|indexes| expected.copies(indexes)), [0, 3, 3, 9]);
        assert_eq!([0, 1, 2, 3, 7].map(|index| expected.rank(expected.list(1), index)), [0, 1, 1, 2, 5]);
        assert_eq!([0, 1, 2].map(|position| expected.is_unroutable(position)), [false, true, false]);
    }
}
