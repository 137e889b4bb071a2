//! A direct exchange: a hash map from keys to targets.

use super::targets::Target;
use super::{CHUNK, Hit, Input};
use crate::buffer::Buffer;
use crate::persistent::TextMap;

/// Also serves as the table of queue names, which are the bindings of the default exchange.
pub(crate) type Direct = TextMap<Target>;

impl Direct {
    pub(super) fn update(&mut self, key: &str, apply: impl FnOnce(Option<Target>) -> Option<Target>) {
        self.set(key.as_bytes(), apply(self.get(key.as_bytes())));
    }

    /// Appends the hits of a chunk, with the cache misses of its lookups overlapped.
    #[inline(never)]
    pub(crate) fn find_each(&self, inputs: &[Input], hits: &mut Buffer<Hit>) {
        let mut hits = hits.append(inputs.len());
        self.get_each::<CHUNK>(inputs.iter().map(|input| input.key), |message, target, found| {
            hits.push_if(found, Hit { target, message: message as u8 });
        });
    }
}
