//! Tracing: routing a message and recording what happened at each exchange. It runs the same [`Walk`] as ordinary
//! routing, with an observer attached.

use super::walk::{Observer, Walk, expand};
use super::{ExchangeEntry, Snapshot, check_message, routing_keys};
use crate::buffer::Buffer;
use crate::matching::{Hit, Input, Matcher, Target, Workspace};
use crate::{Binding, ExchangeId, ExchangeKind, ExchangeRef, Header, Headers, QueueId, RouteError, limits};

/// What happened to a message at one exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hop {
    /// The exchange.
    pub exchange: ExchangeId,
    /// The queues whose bindings matched, by id.
    pub queues: Vec<QueueId>,
    /// The exchanges whose bindings matched, by id, whether or not they had been visited before.
    pub exchanges: Vec<ExchangeId>,
    /// The alternate exchange, if nothing matched and there is one.
    pub alternate: Option<ExchangeId>,
}

impl Observer for Vec<Hop> {
    fn visited(&mut self, entry: &ExchangeEntry, hits: &[Hit], alternate: Option<ExchangeId>) {
        let mut hop = Hop { exchange: entry.id, queues: Vec::new(), exchanges: Vec::new(), alternate };
        for hit in hits {
            expand(&entry.matcher, hit.target, &mut hop.queues, |exchange| hop.exchanges.push(exchange));
        }
        hop.queues.sort_unstable();
        hop.queues.dedup();
        hop.exchanges.sort_unstable();
        hop.exchanges.dedup();
        self.push(hop);
    }
}

impl Snapshot {
    /// Routes a message as [`route`](Self::route) does, and returns each exchange that it visits. Allocates.
    ///
    /// ```
    /// use leveret::{Binding, Router};
    ///
    /// let router = Router::new();
    /// let audit = router.declare_queue("audit")?;
    /// router.add_binding(&Binding::exchange("amq.topic", "amq.fanout", "login.*"))?;
    /// router.bind("amq.fanout", "audit", "")?;
    ///
    /// let hops = router.snapshot().trace("amq.topic", "login.failed", &[])?;
    /// assert_eq!(hops[0].exchanges, [hops[1].exchange]);
    /// assert_eq!(hops[1].queues, [audit]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn trace<'e>(
        &self,
        exchange: impl Into<ExchangeRef<'e>>,
        key: impl AsRef<[u8]>,
        headers: &[Header],
    ) -> Result<Vec<Hop>, RouteError> {
        self.trace_from(self.entrance(exchange.into())?, key.as_ref(), headers)
    }

    pub(super) fn trace_from(
        &self,
        entry: &ExchangeEntry,
        key: &[u8],
        headers: &[Header],
    ) -> Result<Vec<Hop>, RouteError> {
        let mut hops = Vec::new();
        Walk::default().run(self, entry, key, headers, &mut Vec::new(), &mut hops)?;
        Ok(hops)
    }
}

impl Binding {
    /// Whether a message would match this binding if it were the only one on an exchange of this kind.
    /// A binding or a message that would be refused matches nothing. Allocates.
    ///
    /// ```
    /// use leveret::{Binding, ExchangeKind};
    ///
    /// let binding = Binding::queue("logs", "errors", "*.error");
    /// assert!(binding.matches(&ExchangeKind::Topic, b"db.error", &[]));
    /// assert!(!binding.matches(&ExchangeKind::Direct, b"db.error", &[]));
    /// ```
    pub fn matches(&self, kind: &ExchangeKind, key: &[u8], headers: &[Header]) -> bool {
        let mut matcher = Matcher::new(kind, &Headers::new());
        let is_sound = limits::check_binding(&self.key, &self.arguments).is_ok()
            && check_message(key, headers).is_ok()
            && matcher.add(&self.key, &self.arguments, Target::default(), "").is_ok();
        let (mut workspace, mut hits) = (Workspace::default(), Buffer::default());
        is_sound
            && routing_keys(key, headers).any(|key| {
                matcher.find(Input { key, headers }, &mut workspace, &mut hits);
                !hits.is_empty()
            })
    }
}
