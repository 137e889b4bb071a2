//! The handles that must be told when the engine ends.

use crate::sync::{Mutex, lock};
use std::sync::{Arc, Weak};

/// Locked only when a handle is made and at shutdown.
pub(super) struct Registry<T>(Mutex<Vec<Weak<T>>>);

impl<T> Registry<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub(super) fn add(&self, member: &Arc<T>) {
        let mut members = lock(&self.0);
        if members.len() == members.capacity() {
            // Leaving room for as many again keeps the sweeps' total cost linear.
            members.retain(|member| member.strong_count() > 0);
            let living = members.len();
            members.shrink_to(2 * living);
            members.reserve(living);
        }
        members.push(Arc::downgrade(member));
    }

    pub(super) fn members(&self) -> Vec<Arc<T>> {
        lock(&self.0).iter().filter_map(Weak::upgrade).collect()
    }
}
