//! How far apart this machine's cores are at the moment. On a shared host, that changes from minute to minute.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::Instant;

use crate::trial::median;

/// A lap is short, so that most laps are not interrupted.
const CROSSINGS_IN_A_LAP: u32 = 1000;
const LAPS: u32 = 50;

/// Passes a counter back and forth between two threads, and returns the median time for one way.
pub fn crossing_nanoseconds() -> f64 {
    let counter = AtomicU32::new(0);
    // One thread raises the counter when it is even, and the other when it is odd.
    let play = |parity: u32| {
        median((0..LAPS).map(|lap| {
            let (start, first) = (Instant::now(), lap * CROSSINGS_IN_A_LAP);
            for turn in (first + parity..first + CROSSINGS_IN_A_LAP).step_by(2) {
                while counter.load(Acquire) != turn {}
                counter.store(turn + 1, Release);
            }
            start.elapsed().as_nanos() as f64 / f64::from(CROSSINGS_IN_A_LAP)
        }))
    };
    thread::scope(|scope| {
        scope.spawn(|| play(1));
        play(0)
    })
}
