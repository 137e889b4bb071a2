//! What the loom models use in place of the pool's statics. These are made anew for each run of a model.
//!
//! Every model reuses blocks through its threads' own magazines. The depot is open only in the models that ask for it.
//! Its locks order the threads that trade with it, and that would hide a missing ordering in the other models.

use super::{Depot, Magazines};
use crate::sync::thread::JoinHandle;
use std::cell::{Cell, RefCell};

loom::lazy_static!(static ref DEPOT: Depot = Depot::default(););
loom::thread_local!(pub(in crate::sync) static MAGAZINES: Magazines = Magazines::default());

// Loom runs all the threads of a model on one real thread, so they share these.
thread_local! {
    pub(in crate::sync) static IS_DEPOT_OPEN: Cell<bool> = const { Cell::new(false) };
    static TRIMMERS: RefCell<Vec<JoinHandle<()>>> = const { RefCell::new(Vec::new()) };
}

pub(in crate::sync) fn depot() -> Option<&'static Depot> {
    IS_DEPOT_OPEN.get().then(|| &*DEPOT)
}

/// Keeps the handle of a thread that trims the depot, because a model must not end before its threads have.
pub(in crate::sync) fn detach(trimmer: JoinHandle<()>) {
    TRIMMERS.with_borrow_mut(|trimmers| trimmers.push(trimmer));
}

#[cfg(test)]
pub(in crate::sync) fn join_trimmers() {
    while let Some(trimmer) = TRIMMERS.with_borrow_mut(Vec::pop) {
        trimmer.join().unwrap();
    }
}
