//! The publisher of a simulation.

use std::time::Duration;

use anyhow::Result;

use crate::load_test::backend_api::{Sender as _, Stamp};
use crate::load_test::backends::engine::Sender;
use crate::load_test::plan::{Plan, Schedule, Settings, ns};

/// Messages come due one by one, and are sent later, together, if it makes no difference when.
pub struct Feed<'a> {
    sender: Sender<'a, Stamp>,
    schedule: Schedule,
    deadline: u64,
    count: u64,
    cycle_len: usize,
    /// How many messages have come due, and how many of them the engine has taken.
    due: u64,
    pub sent: u64,
    /// Where the next message to come due is in the cycle.
    position: usize,
}

impl<'a> Feed<'a> {
    pub fn new(sender: Sender<'a, Stamp>, plan: &Plan, settings: &Settings) -> Self {
        Self {
            sender,
            schedule: Schedule::new(settings.schedule(), settings.arrival, 0, 1, plan.source.seed),
            deadline: settings.duration.map_or(Schedule::NEVER, ns),
            count: settings.count.unwrap_or(u64::MAX),
            cycle_len: plan.cycle_len(),
            due: 0,
            sent: 0,
            position: 0,
        }
    }

    /// When the next message is due, if there is one.
    #[inline]
    pub fn next_due(&self) -> Option<u64> {
        Some(self.schedule.due()).filter(|&due| due < self.deadline && self.due < self.count)
    }

    /// When the time for publishing ends, once there is no next message.
    pub fn end(&self) -> u64 {
        self.schedule.due().min(self.deadline)
    }

    #[inline]
    pub fn position(&self) -> usize {
        self.position
    }

    /// How many messages have come due and not been sent.
    #[inline]
    pub fn waiting(&self) -> u64 {
        self.due - self.sent
    }

    /// Lets the next message come due.
    #[inline]
    pub fn advance(&mut self) {
        self.position = if self.position + 1 == self.cycle_len { 0 } else { self.position + 1 };
        self.due += 1;
        self.schedule.advance();
    }

    /// Sends all that has come due, stamped with the time `now`. Returns whether the engine took it all.
    #[inline]
    pub fn send(&mut self, now: u64) -> Result<bool> {
        while let waiting @ 1.. = self.waiting() as usize {
            let first =
                self.position.checked_sub(waiting).unwrap_or_else(|| (self.sent % self.cycle_len as u64) as usize);
            let offered = waiting.min(self.cycle_len - first);
            let stamps = (0..offered).map(|offset| Stamp { ticket: self.sent + offset as u64, due: now, sent: now });
            let sent = self.sender.send(first, stamps, Duration::ZERO)?;
            self.sent += sent.accepted as u64;
            if sent.held.is_some() {
                break;
            }
        }
        Ok(self.sent == self.due)
    }
}
