//! Each thread's buffers for routing and delivering, which are reused so that a message needs no allocation.
//!
//! The buffers belong to the thread and not to a publisher, so an idle publisher keeps none of them.

use super::contention::Contention;
use crate::Scratch;
use crate::sync::Wakeup;
use std::cell::Cell;

#[derive(Default)]
pub(in crate::engine) struct Workspace {
    pub(in crate::engine) routing: Routing,
    /// Wake-ups that are deferred until the thread has finished pushing and has dropped its epoch guard.
    pub(in crate::engine) wakeups: Vec<Wakeup>,
    pub(in crate::engine) contention: Contention,
}

#[derive(Default)]
pub(in crate::engine) struct Routing {
    pub(in crate::engine) scratch: Scratch,
    /// The table in which a [`Sorter`](crate::engine::deliver::Sorter) finds each queue's group, by the queue's index.
    pub(in crate::engine) group_numbers: Vec<u32>,
}

thread_local!(static WORKSPACE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) });

/// Calls `work` with this thread's workspace. A nested call gets a new workspace, and so does the next call after a
/// panic in `work`.
#[inline(always)]
pub(in crate::engine) fn with<R>(work: impl FnOnce(&mut Workspace) -> R) -> R {
    let mut workspace = WORKSPACE.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let output = work(&mut workspace);
    let _ = WORKSPACE.try_with(|place| place.set(Some(workspace)));
    output
}

/// Frees this thread's workspace.
pub(in crate::engine) fn trim() {
    let _ = WORKSPACE.try_with(Cell::take);
}
