//! A set of stations to see to.

use std::collections::VecDeque;

/// Stations in the order in which they were added, each at most once.
pub struct Worklist {
    order: VecDeque<u32>,
    is_listed: Vec<bool>,
}

impl Worklist {
    pub fn new(stations: usize) -> Self {
        Self { order: VecDeque::new(), is_listed: vec![false; stations] }
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn any(&self, test: impl Fn(u32) -> bool) -> bool {
        self.order.iter().copied().any(test)
    }

    #[inline]
    pub fn push(&mut self, station: u32) {
        if !std::mem::replace(&mut self.is_listed[station as usize], true) {
            self.order.push_back(station);
        }
    }

    #[inline]
    pub fn extend(&mut self, stations: &[u32]) {
        stations.iter().for_each(|&station| self.push(station));
    }

    #[inline]
    pub fn pop(&mut self) -> Option<u32> {
        self.order.pop_front().inspect(|&station| self.is_listed[station as usize] = false)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(u32) -> bool) {
        self.order.retain(|&station| {
            self.is_listed[station as usize] = keep(station);
            self.is_listed[station as usize]
        });
    }
}
