//! Working out where a dead letter goes, and with which key, headers and history, by RabbitMQ's rules.
//!
//! In RabbitMQ's terms, a message *dies* in a queue when it is rejected, expires, overflows or reaches the delivery
//! limit. The queue's dead-letter exchange then routes it like a new message, except that it is kept out of a queue
//! where that would close a cycle with no rejection in it. Nothing here moves a message, so the engine and the analyses
//! share this code.

use super::{Hop, Scratch, Snapshot, routing_keys};
use crate::limits::MAX_HEADERS;
use crate::{ExchangeId, Header, Headers, QueueId, RouteError, Value};
use std::{borrow::Cow, fmt, sync::Arc};

/// The headers that give the reason, the queue and the exchange of a death.
const FIRST_DEATH: [&str; 3] = ["x-first-death-reason", "x-first-death-queue", "x-first-death-exchange"];
const LAST_DEATH: [&str; 3] = ["x-last-death-reason", "x-last-death-queue", "x-last-death-exchange"];

/// Why a message was dead-lettered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DeathReason {
    /// A consumer rejected the message.
    Rejected,
    /// The message waited longer than its own TTL or the queue's.
    Expired,
    /// The queue was full.
    MaxLength,
    /// The message was put back more often than the delivery limit allows.
    DeliveryLimit,
}

impl DeathReason {
    /// RabbitMQ's name for it: `rejected`, `expired`, `maxlen` or `delivery_limit`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

impl fmt::Display for DeathReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The times that a message died in one queue for one reason: an entry of RabbitMQ's `x-death`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Death {
    /// The queue that the message died in.
    pub queue: Arc<str>,
    /// Why the message died.
    pub reason: DeathReason,
    /// How many times the message has died in this queue for this reason.
    pub count: u64,
    /// The exchange that the message had been published to, at the first of those times.
    pub exchange: Arc<str>,
    /// The message's routing key and the keys in its `CC`, at the first of those times.
    pub routing_keys: Arc<[Box<[u8]>]>,
}

/// A message that is about to be dead-lettered, as it is in its queue.
#[derive(Clone, Copy, Debug)]
pub struct Dying<'a> {
    /// The exchange that it was published to, or last dead-lettered to.
    pub exchange: &'a str,
    /// Its routing key.
    pub key: &'a [u8],
    /// Its headers, with `BCC`.
    pub headers: &'a [Header<'a>],
    /// Its deaths so far, newest first.
    pub deaths: &'a [Death],
}

/// A message as its queue's dead-letter exchange has routed it. If it has no [`queues`](Self::queues), it is lost.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter<'a> {
    /// The dead-letter exchange.
    pub exchange: &'a Arc<str>,
    /// That exchange's id.
    pub exchange_id: ExchangeId,
    /// Its routing key now.
    pub key: &'a [u8],
    /// Its headers now, with `x-first-death-*` and `x-last-death-*`, and with `BCC` if it keeps that.
    pub headers: Headers,
    /// Its deaths, this one first.
    pub deaths: Vec<Death>,
    /// The queues that get it.
    pub queues: Vec<QueueId>,
    /// The queues that the message is routed to but kept out of, because it has already died there with no rejection
    /// since.
    pub cut: Vec<QueueId>,
}

impl DeadLetter<'_> {
    /// The message as it lies in one of its [`queues`](Self::queues), to follow it further.
    pub fn message(&self) -> Dying<'_> {
        Dying { exchange: self.exchange, key: self.key, headers: &self.headers, deaths: &self.deaths }
    }

    /// The death headers come last, so that they cannot push a message over the limit.
    fn routed_headers(&self) -> &[Header<'static>] {
        &self.headers[..self.headers.len().min(MAX_HEADERS)]
    }
}

/// Why a dead letter is lost before any exchange has routed it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DeadLetterError {
    /// The queue has no dead-letter exchange.
    #[error("the queue has no dead-letter exchange")]
    NoExchange,
    /// The queue's dead-letter exchange does not exist.
    #[error("the dead-letter exchange {0:?} does not exist")]
    UnknownExchange(Arc<str>),
    /// The queue has been deleted.
    #[error("the queue has been deleted")]
    StaleQueue,
    /// The message cannot be routed.
    #[error(transparent)]
    Route(#[from] RouteError),
}

impl Snapshot {
    /// Works out what becomes of a message that `queue` dead-letters. Never waits, but allocates the new headers and
    /// history.
    ///
    /// The message keeps its key, `CC` and `BCC`, unless the queue has a dead-letter key, which replaces all three.
    /// An internal exchange takes dead letters, and alternate exchanges apply.
    ///
    /// ```
    /// use leveret::dead_letter::Dying;
    /// use leveret::{DeathReason, QueueOptions, Router, Scratch};
    ///
    /// let router = Router::new();
    /// let options = QueueOptions::default().dead_letter_exchange("").dead_letter_key("failed");
    /// let jobs = router.declare_queue_with("jobs", options)?;
    /// let failed = router.declare_queue("failed")?;
    ///
    /// let snapshot = router.snapshot();
    /// let job = Dying { exchange: "", key: b"jobs", headers: &[], deaths: &[] };
    /// let letter = snapshot.dead_letter(jobs, DeathReason::Rejected, job, &mut Scratch::new())?;
    /// assert_eq!(letter.queues, [failed]);
    /// assert_eq!((&*letter.deaths[0].queue, letter.deaths[0].count), ("jobs", 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn dead_letter<'a>(
        &'a self,
        queue: QueueId,
        reason: DeathReason,
        message: Dying<'a>,
        scratch: &mut Scratch,
    ) -> Result<DeadLetter<'a>, DeadLetterError> {
        let (name, settings) =
            self.queue(queue).map(|it| &it.name).zip(self.queue_settings(queue)).ok_or(DeadLetterError::StaleQueue)?;
        let exchange = settings.dead_letter_exchange.as_ref().ok_or(DeadLetterError::NoExchange)?;
        let entry = self.entry_named(exchange).ok_or_else(|| DeadLetterError::UnknownExchange(exchange.clone()))?;
        let new_key = settings.dead_letter_key.as_deref().map(str::as_bytes);
        let mut letter = DeadLetter {
            exchange: &entry.declared.name,
            exchange_id: entry.id,
            key: new_key.unwrap_or(message.key),
            headers: message.headers_after(name, reason, new_key.is_some()),
            deaths: message.deaths_after(name, reason),
            queues: Vec::new(),
            cut: Vec::new(),
        };
        let routed = self.route_from(entry, letter.key, letter.routed_headers(), scratch)?;
        let since_rejection = letter.deaths.iter().take_while(|death| death.reason != DeathReason::Rejected);
        let closes_cycle = |id: &QueueId| since_rejection.clone().any(|it| self.queue_name(*id) == Some(&it.queue));
        (letter.cut, letter.queues) = routed.iter().copied().partition(closes_cycle);
        Ok(letter)
    }

    /// The exchanges that a dead letter visits, in the form that [`trace`](Self::trace) returns for a published
    /// message.
    pub fn trace_dead_letter(&self, letter: &DeadLetter) -> Result<Vec<Hop>, RouteError> {
        let entry = self.entry(letter.exchange_id).ok_or(RouteError::StaleExchange)?;
        self.trace_from(entry, letter.key, letter.routed_headers())
    }
}

impl Dying<'_> {
    fn headers_after(&self, queue: &str, reason: DeathReason, has_new_key: bool) -> Headers {
        let is_first = self.deaths.is_empty();
        let is_replaced = |name: &str| {
            LAST_DEATH.contains(&name)
                || (is_first && FIRST_DEATH.contains(&name))
                || (has_new_key && matches!(name, "CC" | "BCC"))
        };
        let kept = self.headers.iter().filter(|(name, _)| !is_replaced(name));
        let mut headers = Vec::with_capacity(self.headers.len() + FIRST_DEATH.len() + LAST_DEATH.len());
        for (name, value) in kept {
            let known = FIRST_DEATH.into_iter().find(|known| known == name);
            headers.push((known.map_or_else(|| name.to_string().into(), Cow::Borrowed), value.clone().into_owned()));
        }
        for names in is_first.then_some(FIRST_DEATH).into_iter().chain([LAST_DEATH]) {
            let values: [Value; 3] = [reason.as_str().into(), queue.to_owned().into(), self.exchange.to_owned().into()];
            headers.extend(names.map(Cow::Borrowed).into_iter().zip(values));
        }
        headers.into_iter().collect()
    }

    /// A queue and a reason have one entry, which moves to the front when they recur.
    fn deaths_after(&self, queue: &Arc<str>, reason: DeathReason) -> Vec<Death> {
        let recurs = |death: &&Death| death.reason == reason && death.queue == *queue;
        let newest = match self.deaths.iter().find(recurs) {
            Some(earlier) => Death { count: earlier.count.saturating_add(1), ..earlier.clone() },
            None => Death {
                queue: queue.clone(),
                reason,
                count: 1,
                exchange: self.exchange.into(),
                routing_keys: self.disclosed_keys(),
            },
        };
        let mut deaths = Vec::with_capacity(self.deaths.len() + 1);
        deaths.push(newest);
        deaths.extend(self.deaths.iter().filter(|death| !recurs(death)).cloned());
        deaths
    }

    /// Consumers read the history, so it leaves `BCC` out.
    fn disclosed_keys(&self) -> Arc<[Box<[u8]>]> {
        match self.headers.iter().find(|(name, _)| name == "CC") {
            Some(cc) => routing_keys(self.key, std::slice::from_ref(cc)).map(Box::from).collect(),
            None => Arc::new([self.key.into()]),
        }
    }
}
