//! What the loom models use in place of the crates and statics that loom cannot see into.
//!
//! Each stand-in orders memory no more than the engine relies on. A stand-in that ordered more would hide a missing
//! ordering elsewhere.

#![allow(unsafe_code)]

pub(crate) mod epoch;
pub(crate) mod rtrb;
pub(crate) mod thread;

use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{sync::Mutex, task::Waker};

/// As in the `atomic-waker` crate, `take` is certain to find a waker only if something else orders it after `register`.
#[derive(Default)]
pub(crate) struct AtomicWaker {
    /// Loom does not see this lock, so it orders nothing.
    waker: Mutex<Option<Waker>>,
    is_registered: AtomicBool,
}

impl AtomicWaker {
    pub(crate) fn register(&self, waker: &Waker) {
        *self.waker.lock().unwrap() = Some(waker.clone());
        self.is_registered.store(true, Relaxed);
    }

    pub(crate) fn take(&self) -> Option<Waker> {
        self.is_registered.load(Relaxed).then(|| self.waker.lock().unwrap().take())?
    }
}
