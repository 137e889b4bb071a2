//! A direct exchange: a hash map from each binding key to its target, so a message costs one lookup.

use super::targets::Target;
use crate::persistent::TextMap;

/// The same type serves as the table of queue names, which are the bindings of the default exchange.
pub(crate) type Direct = TextMap<Target>;

impl Direct {
    pub(super) fn update(&mut self, key: &str, apply: impl FnOnce(Option<Target>) -> Option<Target>) {
        self.set(key.as_bytes(), apply(self.get(key.as_bytes())));
    }
}
