//! A message on its way from queue to queue, for `route` and `check`. The rules are those of
//! [`Snapshot::dead_letter`]; this keeps its answers so that they can be followed further.

use std::sync::Arc;

use leveret::dead_letter::{DeadLetter, DeadLetterError, Dying};
use leveret::policy::Origin;
use leveret::{Death, DeathReason, Headers, Overflow, Queue, QueueId, QueueSettings, QueueType, Scratch, Snapshot};

use super::publish::Publish;

/// A message as it lies in a queue.
#[derive(Clone, Debug)]
pub struct Letter {
    pub exchange: Arc<str>,
    pub key: String,
    pub headers: Headers,
    /// Newest first.
    pub deaths: Vec<Death>,
}

impl Letter {
    pub fn published(message: &Publish) -> Self {
        let (key, headers) = (message.routing_key.clone(), message.headers.clone());
        Self { exchange: message.exchange.as_str().into(), key, headers, deaths: Vec::new() }
    }

    /// What becomes of it when `queue` gives up on it.
    pub fn die<'a>(
        &'a self,
        snapshot: &'a Snapshot,
        queue: QueueId,
        reason: DeathReason,
        scratch: &mut Scratch,
    ) -> Result<DeadLetter<'a>, DeadLetterError> {
        let Self { exchange, key, headers, deaths } = self;
        snapshot.dead_letter(queue, reason, Dying { exchange, key: key.as_bytes(), headers, deaths }, scratch)
    }
}

/// A dead letter, and where its exchange has sent it.
#[derive(Clone, Debug)]
pub struct Onward {
    pub letter: Letter,
    pub queues: Vec<QueueId>,
    /// The queues that RabbitMQ keeps it out of, to break a cycle.
    pub cut: Vec<QueueId>,
}

impl From<DeadLetter<'_>> for Onward {
    fn from(DeadLetter { exchange, key, headers, deaths, mut queues, mut cut, .. }: DeadLetter<'_>) -> Self {
        queues.sort_unstable();
        cut.sort_unstable();
        let key = String::from_utf8_lossy(key).into_owned();
        Self { letter: Letter { exchange: exchange.clone(), key, headers, deaths }, queues, cut }
    }
}

/// The reasons for which a queue gives up on a message without a consumer rejecting it.
pub fn own_reasons(settings: &QueueSettings) -> impl Iterator<Item = DeathReason> + use<> {
    let reasons = [
        (DeathReason::Expired, settings.message_ttl.is_some()),
        (DeathReason::MaxLength, matches!(settings.overflow, Overflow::DropHead | Overflow::RejectPublishDlx)),
        (DeathReason::DeliveryLimit, settings.delivery_limit.is_some()),
    ];
    reasons.into_iter().filter_map(|(reason, applies)| applies.then_some(reason))
}

/// Whether `queue` asks for the overflow `reject-publish-dlx` and gets `drop-head`, because it is a quorum queue.
pub fn has_replaced_overflow(queue: &Queue) -> bool {
    let asked = queue.setting("overflow").and_then(|setting| match setting.origin {
        Origin::Argument => queue.options.arguments.get("x-overflow"),
        Origin::Policy(policy) => policy.definition.get("overflow"),
        Origin::Options | Origin::Default => None,
    });
    asked.is_some_and(|value| value.as_str() == Some(Overflow::RejectPublishDlx.as_str()))
        && queue.settings().queue_type == QueueType::Quorum
}

/// The arguments and policy keys of `queue` whose effect is not followed here.
pub fn unmodelled_settings(queue: &Queue) -> impl Iterator<Item = &str> {
    // The engine has neither at-least-once dead letters nor streams, but following a message allows for both.
    let is_followed = |name: &str| name.ends_with("dead-letter-strategy") || name == "x-queue-type";
    queue.ignored_settings().into_iter().filter(move |name| !is_followed(name))
}
