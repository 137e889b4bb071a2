//! [`Edit`]: changes to a topology that take effect together or not at all.
//!
//! Each change is checked against RabbitMQ's [rules], and then applied to a draft snapshot and to the
//! [ledger](super::ledger). A commit makes the draft current. Dropping the edit without a commit discards the draft and
//! rolls the ledger back.

use super::editor::{Editor, Event};
use super::ledger::{Details, Ends, Line};
use super::rules;
use crate::matching::{Matcher, Target};
use crate::persistent::TextMap;
use crate::settings::keys;
use crate::snapshot::{ExchangeEntry, QueueEntry};
use crate::topology::{OPTIONAL_EXCHANGES, PREDECLARED, TRACE_EXCHANGE, without_line_breaks};
use crate::{
    Binding, Destination, Exchange, ExchangeId, ExchangeKind, ExchangeOptions, Headers, Overflow, Queue, QueueId,
    QueueOptions, Snapshot, Topology, TopologyError, limits,
};
use std::{borrow::Cow, fmt, sync::Arc};

type Result<T> = std::result::Result<T, TopologyError>;

/// A topology in the middle of being changed. See [`Router::edit`](crate::Router::edit).
///
/// Each change sees the changes before it. Other threads see none of them until all are committed. As in RabbitMQ, line
/// breaks in names are dropped.
pub struct Edit<'a> {
    editor: &'a mut Editor,
    draft: Arc<Snapshot>,
    events: Vec<Event>,
}

impl Editor {
    /// A topology with only the predeclared exchanges.
    pub(crate) fn new() -> Self {
        let mut editor = Self::empty();
        let mut edit = editor.begin();
        for (name, kind) in PREDECLARED {
            edit.create_exchange(name, ExchangeOptions { internal: name == TRACE_EXCHANGE, ..kind.into() });
        }
        edit.commit();
        editor
    }

    pub(crate) fn begin(&mut self) -> Edit<'_> {
        Edit { draft: Arc::clone(self.current()), editor: self, events: Vec::new() }
    }
}

/// A binding whose names are borrowed.
struct Link<'a> {
    source: &'a str,
    destination: &'a str,
    to_exchange: bool,
    key: &'a str,
    arguments: &'a Headers,
}

impl<'a> Link<'a> {
    fn plain(source: &'a str, destination: &'a str, key: &'a str) -> Self {
        Self { source, destination, to_exchange: false, key, arguments: Headers::none() }
    }

    fn of(binding: &'a Binding) -> Self {
        let Binding { source, destination, key, arguments } = binding;
        let to_exchange = matches!(destination, Destination::Exchange(_));
        Self { source, destination: destination.name(), to_exchange, key, arguments }
    }
}

impl Edit<'_> {
    /// Declares an exchange. Declaring it again with the same options does nothing.
    pub fn declare_exchange(&mut self, name: &str, options: impl Into<ExchangeOptions>) -> Result<ExchangeId> {
        let name = meant(name, &self.draft.exchange_names);
        if self.draft.exchange_id(&name).is_none() {
            rules::check_not_reserved(&name)?;
        }
        self.ensure_exchange(&name, options.into())
    }

    /// Declares a queue with the default options. See [`declare_queue_with`](Self::declare_queue_with).
    pub fn declare_queue(&mut self, name: &str) -> Result<QueueId> {
        self.declare_queue_with(name, QueueOptions::default())
    }

    /// Declares a queue. Declaring it again with the same options does nothing. An empty name is replaced by a
    /// generated one, which [`Snapshot::queue_name`] tells.
    pub fn declare_queue_with(&mut self, name: &str, options: QueueOptions) -> Result<QueueId> {
        let mut name = meant(name, &self.draft.queue_names);
        if name.is_empty() {
            name = rules::generated_queue_name(self.editor.next_generation()).into();
        } else if self.draft.queue_id(&name).is_none() {
            rules::check_not_reserved(&name)?;
        }
        let queue = Queue { name: name.into(), options };
        // RabbitMQ refuses this. A loaded file may still have it, so that the rest of the file can be examined.
        if queue.options.declared(&keys::DEAD_LETTER_KEY).is_some() && queue.setting("dead-letter-exchange").is_none() {
            queue.options.check_values(&queue.name)?;
            return Err(TopologyError::NoDeadLetterExchange(queue.name.to_string()));
        }
        self.ensure_queue(&queue)
    }

    /// Binds a queue to an exchange, with no arguments. Binding it again does nothing.
    pub fn bind(&mut self, exchange: &str, queue: &str, key: &str) -> Result<()> {
        self.link(Link::plain(exchange, queue, key))
    }

    /// Removes what [`bind`](Self::bind) made. Succeeds if there is no such binding.
    pub fn unbind(&mut self, exchange: &str, queue: &str, key: &str) -> Result<()> {
        self.unlink(Link::plain(exchange, queue, key))
    }

    /// Adds any binding: one with arguments, or one to an exchange. Adding it again does nothing.
    pub fn add_binding(&mut self, binding: &Binding) -> Result<()> {
        self.link(Link::of(binding))
    }

    /// Removes the identical binding. Succeeds if there is none.
    pub fn remove_binding(&mut self, binding: &Binding) -> Result<()> {
        self.unlink(Link::of(binding))
    }

    /// Deletes an exchange and the bindings from and to it. Succeeds if there is none.
    pub fn delete_exchange(&mut self, name: &str) -> Result<()> {
        let name = meant(name, &self.draft.exchange_names);
        rules::check_not_default(&name).and(rules::check_not_reserved(&name))?;
        self.destroy_exchanges(Vec::from_iter(self.draft.exchange_id(&name)));
        Ok(())
    }

    /// Deletes an exchange, unless a binding leads from it.
    pub fn delete_exchange_if_unused(&mut self, name: &str) -> Result<()> {
        let name = meant(name, &self.draft.exchange_names);
        rules::check_not_reserved(&name)?;
        match self.draft.exchange_id(&name).and_then(|id| self.editor.ledger.first_from(id.slot())) {
            Some(_) => Err(TopologyError::InUse(name.into())),
            None => self.delete_exchange(&name),
        }
    }

    /// Deletes a queue and its bindings. Succeeds if there is none.
    pub fn delete_queue(&mut self, name: &str) -> Result<()> {
        if let Some(id) = self.draft.queue_id(name) {
            self.destroy_queue(id);
        }
        Ok(())
    }

    /// Gives an exchange an alternate as a RabbitMQ policy does, or removes that alternate. This works on the
    /// predeclared exchanges too. An alternate that the exchange was declared with takes precedence.
    pub fn set_policy_alternate(&mut self, exchange: &str, alternate: Option<&str>) -> Result<()> {
        alternate.map_or(Ok(()), limits::check_name)?;
        let exchange = meant(exchange, &self.draft.exchange_names);
        let entry = self.draft.entry_named(&exchange).ok_or_else(|| TopologyError::UnknownExchange(exchange.into()))?;
        if entry.declared.policy_alternate.as_deref() != alternate {
            self.events.push(Event::AlternateChanged(entry.id));
            update_exchange(entry.id.slot(), &mut self.draft, |entry| {
                Arc::make_mut(&mut entry.declared).policy_alternate = alternate.map(String::from);
            });
        }
        Ok(())
    }

    /// Declares and binds everything in a topology, in addition to what is already here. Names are taken exactly as
    /// they are, so that the generated queues of an export load too. For a predeclared exchange, only the policies are
    /// loaded.
    pub fn load(&mut self, topology: &Topology) -> Result<()> {
        for exchange in &topology.exchanges {
            if !exchange.is_predeclared() {
                if !OPTIONAL_EXCHANGES.contains(&&*exchange.name) {
                    rules::check_not_reserved(&exchange.name)?;
                }
                self.ensure_exchange(&exchange.name, exchange.options.clone())?;
            } else if let Some(id) = self.draft.exchange_id(&exchange.name)
                && !exchange.options.policies.is_empty()
            {
                update_exchange(id.slot(), &mut self.draft, |entry| {
                    Arc::make_mut(&mut entry.declared).options.policies = exchange.options.policies.clone();
                });
            }
            if let Some(alternate) = &exchange.policy_alternate {
                self.set_policy_alternate(&exchange.name, Some(alternate))?;
            }
        }
        topology.queues.iter().try_for_each(|queue| self.ensure_queue(queue).map(drop))?;
        topology.bindings.iter().try_for_each(|binding| self.link(Link::of(binding)))
    }

    /// The topology with the changes so far.
    pub(crate) fn draft(&self) -> &Snapshot {
        &self.draft
    }

    fn ensure_exchange(&mut self, name: &str, options: ExchangeOptions) -> Result<ExchangeId> {
        rules::check_not_default(name)?;
        if let Some(entry) = self.draft.entry_named(name).filter(|entry| *entry.declared.name == *name) {
            return rules::check_same_exchange(name, &entry.declared.options, &options).map(|()| entry.id);
        }
        std::iter::once(name).chain(options.alternate.as_deref()).try_for_each(limits::check_name)?;
        limits::check_headers(&options.arguments)?;
        Ok(self.create_exchange(name, options))
    }

    fn create_exchange(&mut self, name: &str, options: ExchangeOptions) -> ExchangeId {
        let draft = Arc::make_mut(&mut self.draft);
        let id = ExchangeId::new(draft.exchanges.first_vacant() as u32, self.editor.next_generation());
        let matcher = Matcher::new(&options.kind, &options.arguments);
        draft.plugin_count += usize::from(matches!(options.kind, ExchangeKind::Plugin(_)));
        let declared = Arc::new(Exchange { name: name.into(), options, policy_alternate: None });
        draft.exchanges.set(id.index(), Some(Arc::new(ExchangeEntry::new(id, declared, matcher))));
        draft.exchange_names.set(name.as_bytes(), Some(id.into()));
        draft.exchange_hints.note(name, id);
        self.events.push(Event::ExchangeDeclared(id));
        id
    }

    fn ensure_queue(&mut self, queue: &Queue) -> Result<QueueId> {
        let Queue { name, options } = queue;
        options.check_values(name)?;
        let existing = self.draft.queue_id(name).and_then(|id| Some((id, self.draft.queue(id)?)));
        if let Some((id, old)) = existing.filter(|(_, old)| old.name == *name) {
            return rules::check_same_queue(name, &old.options, options).map(|()| id);
        }
        limits::check_name(name).and(limits::check_headers(&options.arguments))?;
        let id = QueueId::new(self.draft.queues.first_vacant() as u32, self.editor.next_generation());
        let (options, settings) = match self.editor.recent_queues.replace(id, options, &self.draft) {
            Some(alike) => (alike.declared.options.clone(), Arc::clone(&alike.settings)),
            None => (options.clone(), Arc::new(queue.settings())),
        };
        if settings.overflow == Overflow::Block && (settings.capacity == Some(0) || settings.max_bytes == Some(0)) {
            return Err(TopologyError::NoCapacity(name.to_string()));
        }
        let draft = Arc::make_mut(&mut self.draft);
        draft.queue_names.set(name.as_bytes(), Some(id.into()));
        let declared = Queue { name: Arc::clone(name), options };
        draft.queues.set(id.index(), Some(Arc::new(QueueEntry { id, declared, settings })));
        self.events.push(Event::QueueDeclared(id));
        Ok(id)
    }

    fn resolve(&self, link: &Link) -> Result<(Ends, Target)> {
        limits::check_name(link.source).and(limits::check_name(link.destination))?;
        limits::check_binding(link.key, link.arguments)?;
        let exchange = |name: &str| {
            let name = meant(name, &self.draft.exchange_names);
            rules::check_not_default(&name)?;
            self.draft.exchange_id(&name).ok_or_else(|| TopologyError::UnknownExchange(name.into()))
        };
        let queue = |name: &str| self.draft.queue_id(name).ok_or_else(|| TopologyError::UnknownQueue(name.into()));
        let target = if link.to_exchange {
            exchange(link.destination).map(Target::from)
        } else {
            queue(link.destination).map(Target::from)
        };
        match (exchange(link.source), target) {
            (Ok(source), Ok(target)) => Ok((Ends { source: source.slot(), destination: target.slot() }, target)),
            // That error takes precedence, because unbinding ignores a missing end but must still refuse the default
            // exchange.
            (_, Err(error @ TopologyError::DefaultExchange)) | (Err(error), _) | (_, Err(error)) => Err(error),
        }
    }

    fn link(&mut self, link: Link) -> Result<()> {
        let (ends, target) = self.resolve(&link)?;
        let arguments = rules::in_order(link.arguments);
        if let Err(line) = self.editor.ledger.find(ends, link.key, &arguments) {
            let names = if link.to_exchange { &self.draft.exchange_names } else { &self.draft.queue_names };
            let name = meant(link.destination, names);
            let add = |entry: &mut ExchangeEntry| entry.matcher.add(link.key, &arguments, target, &name);
            let order = update_exchange(ends.source, &mut self.draft, add)?;
            self.editor.ledger.insert(line, Details::new(link.key, arguments, order));
            Arc::make_mut(&mut self.draft).binding_count += 1;
            self.events.push(Event::Bound(ends.source, target));
        }
        Ok(())
    }

    fn unlink(&mut self, link: Link) -> Result<()> {
        let (ends, target) = match self.resolve(&link) {
            Err(TopologyError::UnknownExchange(_) | TopologyError::UnknownQueue(_)) => return Ok(()),
            other => other?,
        };
        if let Ok(line) = self.editor.ledger.find(ends, link.key, &rules::in_order(link.arguments)) {
            let abandoned = self.cut(line, target);
            self.destroy_exchanges(Vec::from_iter(abandoned));
        }
        Ok(())
    }

    /// Removes a binding. Returns its source if that is an auto-delete exchange with no binding left, which must now be
    /// deleted.
    fn cut(&mut self, line: Line, target: Target) -> Option<ExchangeId> {
        let (key, arguments, _) = self.editor.ledger.remove(line).parts();
        let auto_delete = update_exchange(line.ends.source, &mut self.draft, |source| {
            source.matcher.remove(key, arguments, target);
            source.declared.options.auto_delete.then_some(source.id)
        });
        Arc::make_mut(&mut self.draft).binding_count -= 1;
        self.events.push(Event::Unbound(line.ends.source, target));
        auto_delete.filter(|source| self.editor.ledger.first_from(source.slot()).is_none())
    }

    fn cut_all_to(&mut self, target: Target, abandoned: &mut Vec<ExchangeId>) {
        while let Some(line) = self.editor.ledger.first_to(target.slot()) {
            abandoned.extend(self.cut(line, target));
        }
    }

    /// Deletes a queue, unless it has been deleted already.
    pub(crate) fn destroy_queue(&mut self, id: QueueId) {
        let Some(name) = self.draft.queue(id).map(|queue| queue.name.clone()) else { return };
        let mut abandoned = Vec::new();
        self.cut_all_to(id.into(), &mut abandoned);
        let draft = Arc::make_mut(&mut self.draft);
        draft.queues.set(id.index(), None);
        draft.queue_names.set(name.as_bytes(), None);
        self.events.push(Event::QueueDeleted(id));
        self.destroy_exchanges(abandoned);
    }

    /// Deletes exchanges, and the auto-delete exchanges upstream that this leaves without a binding.
    fn destroy_exchanges(&mut self, mut to_delete: Vec<ExchangeId>) {
        while let Some(id) = to_delete.pop() {
            let draft = Arc::make_mut(&mut self.draft);
            let Some(entry) = draft.exchanges.set(id.index(), None) else { continue };
            draft.exchange_names.set(entry.declared.name.as_bytes(), None);
            draft.plugin_count -= usize::from(matches!(entry.declared.options.kind, ExchangeKind::Plugin(_)));
            while let Some(line) = self.editor.ledger.first_from(id.slot()) {
                self.editor.ledger.remove(line);
                draft.binding_count -= 1;
            }
            self.cut_all_to(id.into(), &mut to_delete);
            self.events.push(Event::ExchangeDeleted(id));
        }
    }

    /// Makes the draft the editor's current snapshot. Returns the changes as events, or `None` if nothing changed.
    pub(crate) fn commit(mut self) -> Option<Vec<Event>> {
        self.editor.adopt(&mut self.draft).then(|| std::mem::take(&mut self.events))
    }
}

fn update_exchange<R>(index: u32, draft: &mut Arc<Snapshot>, change: impl FnOnce(&mut ExchangeEntry) -> R) -> R {
    let exchanges = &mut Arc::make_mut(draft).exchanges;
    exchanges.update(index as usize, |entry| Arc::make_mut(entry.as_mut().expect("the exchange exists")).change(change))
}

/// Drops the line breaks from a name, unless `names` has it exactly as it is. Only a name that was loaded from a
/// topology can have line breaks.
fn meant<'n>(name: &'n str, names: &TextMap<Target>) -> Cow<'n, str> {
    without_line_breaks(name).filter(|_| names.get(name.as_bytes()).is_none()).map_or(name.into(), Cow::Owned)
}

/// Undoes whatever was not committed, also when the caller's closure panics.
impl Drop for Edit<'_> {
    fn drop(&mut self) {
        self.editor.ledger.roll_back();
    }
}

impl fmt::Debug for Edit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Edit").field("draft", &self.draft).finish_non_exhaustive()
    }
}
