//! Which thread reads which queues.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::load_test::plan::{Plan, Pool, Role};

/// Up to this many vhosts get threads of their own, and beyond that they share them.
const SEPARATE_VHOSTS: usize = 16;

/// The queues that one thread reads, in ascending order.
pub struct Duty {
    pub queues: Vec<usize>,
    pub manner: Manner,
}

#[derive(Clone, Copy)]
pub enum Manner {
    FullSpeed,
    /// It stands for all the consumers of one queue.
    Pooled(Pool),
    /// Nobody reads these queues while the scenario lasts.
    AfterTheRun,
}

impl Duty {
    /// Deals each vhost's plain queues out among `consumers` threads, the busiest first. A queue with a pool gets a
    /// thread of its own, so that it delays no other.
    pub fn all(plan: &Plan, consumers: usize) -> Vec<Self> {
        let (mut duties, mut unread) = (Vec::new(), Vec::new());
        let mut by_vhost = BTreeMap::<_, Vec<_>>::new();
        for (index, queue) in plan.queues.iter().enumerate() {
            match &queue.role {
                Role::Plain | Role::Churn => by_vhost.entry(queue.vhost % SEPARATE_VHOSTS).or_default().push(index),
                Role::Pooled(pool) => duties.push(Self { queues: vec![index], manner: Manner::Pooled(**pool) }),
                Role::Stalled | Role::Unread | Role::Delay => unread.push(index),
            }
        }
        let each = consumers.div_ceil(by_vhost.len().max(1));
        for mut queues in by_vhost.into_values() {
            queues.sort_by_key(|&queue| Reverse(plan.expectations.list(queue).len()));
            duties.extend((0..each.min(queues.len())).map(|hand| {
                let mut queues: Vec<_> = queues.iter().copied().skip(hand).step_by(each).collect();
                queues.sort_unstable();
                Self { queues, manner: Manner::FullSpeed }
            }));
        }
        if !unread.is_empty() {
            duties.push(Self { queues: unread, manner: Manner::AfterTheRun });
        }
        duties
    }
}
