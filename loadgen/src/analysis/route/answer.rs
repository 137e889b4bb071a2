//! What `route` found for one message, before it is written as text or as JSON.

use leveret::explain::Step;

use super::fate::{Fates, Journey};

/// What became of one message.
pub(super) enum Answer<'a> {
    Routed(Routed<'a>),
    Refused { code: &'static str, reason: String },
}

pub(super) struct Routed<'a> {
    /// Sorted.
    pub(super) queues: Vec<&'a str>,
    /// With `--explain`, the steps that led to the queues, and what each of those may do with the message.
    pub(super) steps: Option<Vec<Step<'a>>>,
    pub(super) fates: Option<Vec<Fates<'a>>>,
    /// With `--reject`.
    pub(super) journey: Option<Journey<'a>>,
    /// The consistent-hash exchanges that made a choice for it, or for a dead letter of it.
    pub(super) rings: Vec<&'a str>,
}
