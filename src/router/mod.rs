//! A topology that can change while threads route on it.
//!
//! Writers take turns under a mutex. Each makes an [`Edit`] on a draft of the newest [`Snapshot`], which copies only
//! the pages that it changes. A commit swaps the draft in atomically, so a [`Reader`] takes no lock. The engine uses
//! the same [`Editor`] under a lock of its own.

mod edit;
mod editor;
mod ledger;
mod recent;
mod rules;
mod shorthand;

pub use edit::Edit;
pub(crate) use editor::{Editor, Event};
pub(crate) use shorthand::single_edits;

use crate::{ExchangeRef, Header, Query, QueueId, RouteError, Routes, Scratch, Snapshot, Topology};
use arc_swap::{ArcSwap, Cache};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Routes messages to queue ids, for a program that has queues of its own. It starts no thread.
///
/// Writers take turns, and each commit swaps in a new [`Snapshot`]. [`Reader`]s never wait for them. Clones share
/// one topology.
///
/// ```
/// use leveret::{ExchangeKind, Router};
///
/// let router = Router::new();
/// router.declare_exchange("orders", ExchangeKind::Topic)?;
/// let europe = router.declare_queue("europe")?;
/// let mut reader = router.reader();
/// assert_eq!(reader.route("orders", "order.eu.created", &[])?, []);
///
/// router.bind("orders", "europe", "order.eu.#")?;
/// assert_eq!(reader.route("orders", "order.eu.created", &[])?, [europe]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Router {
    editor: Arc<Mutex<Editor>>,
    newest: Arc<ArcSwap<Snapshot>>,
}

impl Router {
    /// A router with only the default and the `amq.*` exchanges.
    pub fn new() -> Self {
        let editor = Editor::new();
        let newest = Arc::new(ArcSwap::new(Arc::clone(editor.current())));
        Self { editor: Arc::new(Mutex::new(editor)), newest }
    }

    /// Makes several changes as one commit. If `changes` fails or panics, none of them happens.
    ///
    /// Waits for other writers, so `changes` must not edit or list this router except through its argument.
    ///
    /// ```
    /// use leveret::{Router, TopologyError};
    ///
    /// let router = Router::new();
    /// let outcome = router.edit(|edit| {
    ///     edit.declare_queue("audit")?;
    ///     edit.bind("misspelt", "audit", "#")
    /// });
    /// assert_eq!(outcome, Err(TopologyError::UnknownExchange("misspelt".into())));
    /// assert_eq!(router.snapshot().queue_id("audit"), None);
    /// ```
    pub fn edit<R, E>(&self, changes: impl FnOnce(&mut Edit) -> Result<R, E>) -> Result<R, E> {
        let mut editor = self.editor();
        let mut edit = editor.begin();
        let output = changes(&mut edit)?;
        if edit.commit().is_some() {
            self.newest.store(Arc::clone(editor.current()));
        }
        Ok(output)
    }

    single_edits!();

    /// The topology as it is now. Never waits.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.newest.load_full()
    }

    /// A handle for one thread to route with.
    pub fn reader(&self) -> Reader {
        Reader { newest: Cache::new(Arc::clone(&self.newest)), scratch: Scratch::new() }
    }

    /// A copy of every exchange, queue and binding. Writers wait while it is made.
    pub fn topology(&self) -> Topology {
        self.editor().topology()
    }

    fn editor(&self) -> MutexGuard<'_, Editor> {
        // An edit that panicked has rolled itself back.
        self.editor.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Default for Router {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Router").field(&self.snapshot()).finish()
    }
}

/// Routes on a [`Router`]'s newest snapshot. It never waits, and writes nothing shared unless the topology has changed.
///
/// An idle reader keeps alive the one snapshot that it last used.
#[derive(Debug)]
pub struct Reader {
    newest: Cache<Arc<ArcSwap<Snapshot>>, Arc<Snapshot>>,
    scratch: Scratch,
}

impl Reader {
    /// [`Snapshot::route`] on the newest snapshot.
    #[inline(always)]
    pub fn route<'e>(
        &mut self,
        exchange: impl Into<ExchangeRef<'e>>,
        key: impl AsRef<[u8]>,
        headers: &[Header],
    ) -> Result<&[QueueId], RouteError> {
        self.newest.load().route_in_place(exchange.into(), key.as_ref(), headers, &mut self.scratch)
    }

    /// [`Snapshot::route_batch`] on the newest snapshot.
    #[inline]
    pub fn route_batch<'a>(&mut self, queries: impl IntoIterator<Item = Query<'a>>) -> &Routes {
        self.newest.load().route_batch(queries, &mut self.scratch)
    }

    /// The newest snapshot.
    pub fn snapshot(&mut self) -> &Arc<Snapshot> {
        self.newest.load()
    }
}
