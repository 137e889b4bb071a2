//! A job and its settings. Leveret and its opponents are given the same one.

use std::fmt;

use leveret::Builder;
use leveret_loadgen::support::terminal::thousands;
use serde::{Deserialize, Serialize};

use crate::payload::Order;

/// The capacity of every queue and channel, unless a comparison names another.
pub const CAPACITY: usize = 1024;
/// The capacity that Leveret gives a queue which states none.
pub const LARGE_CAPACITY: usize = 65_536;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Job {
    /// One thread sends a few messages, and then receives their copies.
    OneThread,
    /// One thread sends, and another receives from all queues.
    Threads,
    /// As `Threads`, with many messages in each call.
    Batches,
    /// One thread sends, and several share the only queue.
    WorkQueue,
    /// Several tasks send, each with its own `Publisher`, and each queue has a task.
    Tasks,
    /// As `Tasks`, but all send through one shared `Engine`.
    Handlers,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum PayloadKind {
    Bytes,
    Inline,
    Struct,
    /// The same struct, declared with `Builder::plain_payloads`.
    PlainStruct,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Setup {
    pub job: Job,
    pub payload: PayloadKind,
    pub capacity: usize,
    pub has_workers: bool,
}

impl Setup {
    pub const fn of(job: Job) -> Self {
        Self { job, payload: PayloadKind::Bytes, capacity: CAPACITY, has_workers: true }
    }

    pub const fn payload(self, payload: PayloadKind) -> Self {
        Self { payload, ..self }
    }

    pub const fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    pub const fn without_workers(self) -> Self {
        Self { has_workers: false, ..self }
    }

    pub(crate) fn builder(self) -> Builder {
        let mut builder = Builder::new().default_capacity(self.capacity);
        if self.payload == PayloadKind::PlainStruct {
            builder = builder.plain_payloads(Order::heap_bytes);
        }
        if !self.has_workers {
            builder = builder.workers(0);
        }
        builder
    }
}

/// Names the job, and each setting that is not the usual one.
impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.job {
            Job::OneThread => "One thread",
            Job::Threads => "Two threads",
            Job::Batches => "Batches",
            Job::WorkQueue => "Four consumers with acknowledgements",
            Job::Tasks => "Tasks",
            Job::Handlers => "Handlers that share an `Engine`",
        })?;
        f.write_str(match self.payload {
            PayloadKind::Bytes => "",
            PayloadKind::Inline => ", an inline payload",
            PayloadKind::Struct => ", the program's own struct",
            PayloadKind::PlainStruct => ", the program's own struct with `plain_payloads`",
        })?;
        if self.capacity != CAPACITY {
            write!(f, ", capacity {}", thousands(self.capacity as u64))?;
        }
        f.write_str(if self.has_workers { "" } else { ", no workers" })
    }
}
