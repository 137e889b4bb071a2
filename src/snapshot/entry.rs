//! An exchange as a snapshot holds it: its declaration, its matcher, and a few flags that are worked out at each change
//! so that routing need not work them out for each message.

use super::hints::ShortName;
use crate::id::unique_number;
use crate::matching::{Index, Matcher};
use crate::{Exchange, ExchangeId};
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct ExchangeEntry {
    pub(crate) id: ExchangeId,
    pub(crate) declared: Arc<Exchange>,
    pub(crate) matcher: Matcher,
    /// A number that is unique in the process, and new after each change. A cached answer is valid for as long as the
    /// edition stays the same.
    pub(super) edition: u64,
    // The remaining fields are derived, so that routing need not follow a pointer for them.
    pub(super) short_name: ShortName,
    pub(super) is_internal: bool,
    pub(super) has_alternate: bool,
    /// Whether this is a delayed exchange with an alternate. A message can then reach the alternate although a binding
    /// matched.
    pub(super) delays_to_alternate: bool,
    /// How many cache misses one hit makes up for on this exchange. Zero means that its answers are not cached by key.
    pub(super) cache_worth: u8,
    /// Whether the hits alone do not tell where a message goes, so that every message takes the full walk.
    pub(super) needs_walk: bool,
}

impl ExchangeEntry {
    pub(crate) fn new(id: ExchangeId, declared: Arc<Exchange>, matcher: Matcher) -> Self {
        let mut entry = Self {
            id,
            short_name: ShortName::of(&declared.name).unwrap_or_default(),
            declared,
            matcher,
            edition: 0,
            is_internal: false,
            has_alternate: false,
            delays_to_alternate: false,
            cache_worth: 0,
            needs_walk: false,
        };
        entry.change(|_| ());
        entry
    }

    /// Every change to the declaration or the bindings must go through here.
    pub(crate) fn change<R>(&mut self, change: impl FnOnce(&mut Self) -> R) -> R {
        let output = change(self);
        self.edition = unique_number();
        self.is_internal = self.declared.options.internal;
        // The default exchange uses its alternate only for a message that another exchange has passed to it.
        self.has_alternate = self.declared.alternate().is_some() && !self.is_default();
        self.delays_to_alternate = self.has_alternate && self.declared.options.is_delayed();
        self.cache_worth = self.matcher.cache_worth();
        self.needs_walk = self.delays_to_alternate || matches!(self.matcher.index(), Index::Unknown);
        output
    }

    #[inline]
    pub(crate) fn is_default(&self) -> bool {
        self.id.slot() == 0
    }
}
