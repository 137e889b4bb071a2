//! A message on its way from queue to queue, for `route` and `check`. The rules are those of
//! [`Snapshot::dead_letter`]; this keeps its answers so that they can be followed further.

use std::sync::Arc;

use leveret::dead_letter::{DeadLetter, DeadLetterError, Dying};
use leveret::{Death, DeathReason, Headers, Overflow, QueueId, QueueSettings, Scratch, Snapshot};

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
