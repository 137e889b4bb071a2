//! Each thread's working space for routing. It belongs to no publisher, so an idle one keeps none of it.

use super::contention::Contention;
use crate::Scratch;
use crate::sync::Wakeup;
use std::cell::Cell;

#[derive(Default)]
pub(super) struct Workspace {
    pub(super) routing: Routing,
    /// Wake-ups that wait for a dispatcher's guard to go.
    pub(super) wakeups: Vec<Wakeup>,
    pub(super) contention: Contention,
}

#[derive(Default)]
pub(super) struct Routing {
    pub(super) scratch: Scratch,
    /// For [`Sorter`](super::deliver), by queue index.
    pub(super) group_numbers: Vec<u32>,
}

thread_local!(static WORKSPACE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) });

/// Lends this thread's. After a panic in `work` it is made anew.
#[inline(always)]
pub(super) fn with<R>(work: impl FnOnce(&mut Workspace) -> R) -> R {
    let mut workspace = WORKSPACE.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let output = work(&mut workspace);
    let _ = WORKSPACE.try_with(|place| place.set(Some(workspace)));
    output
}

/// Frees this thread's.
pub(super) fn trim() {
    let _ = WORKSPACE.try_with(Cell::take);
}
