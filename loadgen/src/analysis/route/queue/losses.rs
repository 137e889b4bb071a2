//! Where a queue's messages are lost: when the queue gives up on one, further along its dead letters' way, or together
//! with the queue.

use std::time::Duration;

use ahash::RandomState;
use indexmap::IndexMap;
use leveret::{DeathReason, Overflow, QueueType, Value};
use serde::Serialize;

use super::examples::Examples;
use crate::analysis::route::fate::text::plain_outcome;
use crate::analysis::route::fate::{Follower, Next, Outcome};
use crate::routing::search::{Entry, Node, Question, Target};
use crate::routing::{Publish, describe};
use crate::support::terminal::quote;

const OCCASIONS: [(DeathReason, &str); 4] = [
    (DeathReason::Rejected, "on reject"),
    (DeathReason::Expired, "on expiry"),
    (DeathReason::MaxLength, "on overflow"),
    (DeathReason::DeliveryLimit, "past its delivery limit"),
];

/// One way to lose messages.
#[derive(Serialize)]
pub(super) struct Loss {
    /// The queue that the messages are lost from.
    queue: String,
    cause: &'static str,
    pub description: String,
    /// A message that is lost this way. There is none where every message is.
    pub example: Option<Publish>,
}

/// `arrivals` are messages that reach the queue.
pub(super) fn find<'a>(examples: &Examples<'a>, follower: &mut Follower<'a, '_>, arrivals: &[Publish]) -> Vec<Loss> {
    let name = &*examples.queue.name;
    let mut losses = IndexMap::<_, _, RandomState>::default();
    let mut add = |queue: &str, reason: DeathReason, outcome: &Outcome<'_>, message: &Publish, description| {
        let (queue, cause) = (queue.to_owned(), reason.as_str());
        let example = (queue != name || matches!(outcome, Outcome::DeadLettered { .. })).then(|| message.clone());
        losses.entry((queue.clone(), cause)).or_insert(Loss { queue, cause, description, example });
    };
    for message in arrivals.iter().chain(&with_unroutable_dead_letter(examples)) {
        let fates = follower.fates(message, name);
        for (reason, occasion) in OCCASIONS {
            if let Some(outcome) = fates.on(reason).filter(|outcome| outcome.is_loss()) {
                add(name, reason, outcome, message, format!("{occasion}: {}", plain_outcome(fates.queue, outcome)));
            }
        }
        for stop in follower.journey(message, &[name], &[name.to_owned()]).stops {
            if let Next::Dies(reason, outcome) = &stop.next
                && stop.from.is_some()
                && outcome.is_loss()
            {
                let (death, end) = (describe::death(&stop.queue.name, *reason), plain_outcome(stop.queue, outcome));
                add(&stop.queue.name, *reason, outcome, message, format!("a dead letter, once {death}: {end}"));
            }
        }
    }
    losses.into_values().chain(by_settings(examples)).collect()
}

/// A message that reaches the queue and whose dead letter reaches none, which the plainest examples may not be.
fn with_unroutable_dead_letter(examples: &Examples<'_>) -> Option<Publish> {
    let headers = &examples.death_headers(examples.id, DeathReason::Rejected);
    let entry = Entry { headers, ..examples.dead_letter_entry(examples.id)? };
    let question = Question::default().avoiding(entry, Target::AnyQueue);
    // Any queue can be sent a message by its name, but that is rarely how a queue with bindings gets its messages.
    examples.find(Node::Queue(examples.id), &[examples.id], &question).filter(|message| !message.exchange.is_empty())
}

/// The losses that involve no dead letter.
fn by_settings(examples: &Examples<'_>) -> Vec<Loss> {
    let (queue, mut losses) = (examples.queue, Vec::new());
    if queue.settings().overflow == Overflow::RejectPublish {
        let text = "on overflow: the newest is refused, which only a publisher that waits for confirms notices";
        losses.push(("refused", text.to_owned()));
    }
    if !queue.options.durable {
        losses.push(("not-durable", "on a restart of its node: the queue is gone, as it is not durable".into()));
    }
    if queue.options.auto_delete {
        losses
            .push(("auto-delete", "when its last consumer leaves: the queue is deleted, as it is auto-delete".into()));
    }
    if let Some(setting) = queue.setting("expires")
        && let Value::Int(milliseconds) = setting.value
    {
        let time = describe::duration(Duration::from_millis(milliseconds.unsigned_abs()));
        let origin = describe::origin(setting.origin);
        losses.push(("expires", format!("after {time} without a consumer ({origin}): the queue is deleted")));
    }
    if queue.settings().queue_type == QueueType::Stream {
        for name in ["max-age", "max-length-bytes"].into_iter().filter(|name| queue.setting(name).is_some()) {
            losses.push(("retention", format!("past its {}: the stream drops its oldest messages", quote(name))));
        }
    }
    let loss = |(cause, description)| Loss { queue: queue.name.to_string(), cause, description, example: None };
    losses.into_iter().map(loss).collect()
}
