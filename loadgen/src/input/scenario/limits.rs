//! The most that a setting may ask for, in a scenario or by a flag.

use std::ops::RangeInclusive;

pub const MAX_PAYLOAD_BYTES: u64 = crate::input::messages::MAX_PAYLOAD_BYTES as u64;

/// Of each kind: publishers, consumers, workers, and those that stand for one queue's consumers.
pub const MAX_THREADS: u64 = 1024;

pub const MAX_COUNT: u64 = 1_000_000_000_000_000;
pub const MAX_CAPACITY: u64 = 1_000_000_000;

/// Of one queue. It is the largest prefetch that AMQP can ask for.
pub const MAX_CONSUMERS: u64 = 65_535;

pub const MAX_REJECT_TIMES: u64 = 1000;

/// `{id}` has 24 bits for a message's place in the cycle.
pub const MAX_CYCLE: u64 = 10_000_000;

/// Events a second, unless there are none.
pub const RATES: RangeInclusive<f64> = 0.001..=1e10;
