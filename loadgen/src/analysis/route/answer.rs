//! What `route` found for one message, before it is written as text or as JSON.

use std::collections::BTreeSet;

use leveret::QueueType;
use leveret::definitions::Definitions;
use leveret::explain::Step;

use super::fate::{Fates, Journey};
use crate::routing::{AMQP_KEY_BYTES, Publish, describe, follow};
use crate::support::terminal::quote;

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

impl Routed<'_> {
    /// What this answer for `message` assumes or leaves out, as clauses.
    pub(super) fn caveats(&self, message: &Publish, definitions: &Definitions) -> Vec<String> {
        let why = "a consistent hash goes by bind order, which an export does not keep";
        let about_ring = |ring: &&str| format!("the pick of {} is one of the possible ones: {why}", quote(ring));
        let mut caveats: Vec<_> = self.rings.iter().map(about_ring).collect();
        if message.is_direct_reply() {
            caveats.push("the broker delivers a direct reply itself, without a queue".into());
        }
        if message.has_overlong_key() {
            caveats.push(format!("AMQP cannot send a key of more than {AMQP_KEY_BYTES} bytes"));
        }

        let stops = self.journey.iter().flat_map(|journey| &journey.stops).map(|stop| stop.queue);
        let queues: Vec<_> = self.fates.iter().flatten().map(|fates| fates.queue).chain(stops).collect();
        let mut settings: BTreeSet<_> = queues.iter().flat_map(|queue| follow::unmodelled_settings(queue)).collect();
        settings.extend(self.steps.iter().flatten().flat_map(|step| step.exchange.ignored_settings()));
        if !settings.is_empty() {
            let settings = Vec::from_iter(settings);
            caveats.push(format!("the effect of {} is not followed", describe::names(&settings, usize::MAX)));
        }
        if queues.is_empty() {
            return caveats;
        }
        if message.expiration.is_some() {
            caveats.push("the message's own expiration is not followed".into());
        }
        caveats.extend(describe::shovels(definitions).map(|it| format!("the effect of {it} is not followed")));
        if queues.iter().any(|queue| queue.settings().queue_type == QueueType::Quorum) {
            caveats.extend(describe::assumed_version(definitions).map(|it| format!("quorum queues follow {it}")));
        }
        caveats
    }
}
