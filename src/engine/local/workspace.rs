//! Each thread's working space for routing. It belongs to no publisher, so an idle one keeps none of it.

use super::contention::Contention;
use crate::Scratch;
use crate::sync::Wakeup;
use std::cell::Cell;

#[derive(Default)]
pub(in crate::engine) struct Workspace {
    pub(in crate::engine) routing: Routing,
    /// Wake-ups that wait for a dispatcher's guard to go.
    pub(in crate::engine) wakeups: Vec<Wakeup>,
    pub(in crate::engine) contention: Contention,
}

#[derive(Default)]
pub(in crate::engine) struct Routing {
    pub(in crate::engine) scratch: Scratch,
    /// For [`Sorter`](crate::engine::deliver), by queue index.
    pub(in crate::engine) group_numbers: Vec<u32>,
}

thread_local!(static WORKSPACE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) });

/// Lends this thread's. After a panic in `work` it is made anew.
#[inline(always)]
pub(in crate::engine) fn with<R>(work: impl FnOnce(&mut Workspace) -> R) -> R {
    let mut workspace = WORKSPACE.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let output = work(&mut workspace);
    let _ = WORKSPACE.try_with(|place| place.set(Some(workspace)));
    output
}

/// Frees this thread's.
pub(in crate::engine) fn trim() {
    let _ = WORKSPACE.try_with(Cell::take);
}
