//! The way from one publisher to its worker.
//!
//! The topology travels down the ring too, just ahead of the first message that it applies to. So each message is
//! routed by the topology that was in force when it was published, however far the worker lags.

use super::account::Context;
use super::dispatch::Load;
use super::envelope::Blank;
use crate::Routes;
#[cfg(leveret_loom)]
use crate::sync::rtrb;

/// A ring starts this small and grows when it fills, so that quiet publishers cost little.
const FIRST_SIZE: usize = 32;
const GROWTH: usize = 8;
/// Slots that messages leave free: for a context ahead of them, and for routes, a farewell and a successor after them.
const RESERVED: usize = 4;

enum Entry<T> {
    Message(Blank<T>),
    /// The context of the messages that follow. `None` lets go of the last one.
    Context(Option<Box<Context<T>>>),
    /// Where the messages just before go.
    Routes(Box<Routes>),
    /// A larger ring takes over.
    Successor(Box<rtrb::Consumer<Entry<T>>>),
}

pub(super) struct Inlet<T> {
    slots: rtrb::Producer<Entry<T>>,
    size: usize,
    full_size: usize,
}

pub(super) struct Outlet<T> {
    slots: rtrb::Consumer<Entry<T>>,
    context: Option<Box<Context<T>>>,
}

pub(super) fn ring<T>(full_size: usize) -> (Inlet<T>, Outlet<T>) {
    let size = FIRST_SIZE.min(full_size);
    let (producer, consumer) = rtrb::RingBuffer::new(size + RESERVED);
    (Inlet { slots: producer, size, full_size }, Outlet { slots: consumer, context: None })
}

impl<T> Inlet<T> {
    /// How many of the `wanted` messages can be pushed now.
    #[inline]
    pub(super) fn room(&mut self, wanted: usize) -> usize {
        // This looks at the worker's position only if the last one seen leaves too little.
        match self.slots.write_chunk_uninit(wanted + RESERVED) {
            Ok(_) => wanted,
            Err(rtrb::chunks::ChunkError::TooFewSlots(free)) => self.room_or_grow(free).min(wanted),
        }
    }

    #[cold]
    fn room_or_grow(&mut self, free: usize) -> usize {
        if free > RESERVED || self.size == self.full_size {
            return free.saturating_sub(RESERVED);
        }
        // The smaller rings may all be full still, so together they must hold less than a full-sized one.
        self.size = if self.size * GROWTH > self.full_size / 2 { self.full_size } else { self.size * GROWTH };
        let (producer, consumer) = rtrb::RingBuffer::new(self.size + RESERVED);
        self.push_reserved(Entry::Successor(Box::new(consumer)));
        self.slots = producer;
        self.size
    }

    /// Whether the worker is more than one turn's worth of a full-sized ring behind.
    pub(super) fn is_backed_up(&self) -> bool {
        self.size == self.full_size && self.slots.slots() < self.size * 3 / 8
    }

    fn push_reserved(&mut self, entry: Entry<T>) {
        assert!(self.slots.push(entry).is_ok(), "messages leave room for this");
    }

    /// May be called once before each push of messages, and with `None` once after.
    pub(super) fn push_context(&mut self, context: Option<Context<T>>) {
        self.push_reserved(Entry::Context(context.map(Box::new)));
    }

    /// Pushes messages that there is [`room`](Self::room) for, with one write to the shared position.
    #[inline]
    pub(super) fn push(&mut self, messages: &mut Vec<Blank<T>>, routes: Option<Routes>) {
        let slots = self
            .slots
            .write_chunk_uninit(messages.len() + usize::from(routes.is_some()))
            .expect("the room was checked");
        slots.fill_from_iter(
            messages.drain(..).map(Entry::Message).chain(routes.map(|routes| Entry::Routes(routes.into()))),
        );
    }
}

impl<T> Outlet<T> {
    /// Takes up to `most` entries and passes on the messages among them, in stretches that share a context, each
    /// with whether the next one continues it. Returns how many entries it took.
    #[inline]
    pub(super) fn serve(
        &mut self,
        most: usize,
        load: &mut Load<T>,
        mut dispatch: impl FnMut(&Context<T>, &mut Load<T>, bool),
    ) -> usize {
        let (count, mut successor) = (self.slots.slots().min(most), None);
        // The slots are handed back only after the last dispatch, so that what is in flight never exceeds a ring.
        let mut entries = self.slots.read_chunk(count).expect("so many are there").into_iter();
        for entry in &mut entries {
            match entry {
                Entry::Message(message) => load.messages.push(message),
                Entry::Routes(routes) => load.attach(*routes),
                Entry::Context(next) => {
                    if let Some(last) = std::mem::replace(&mut self.context, next) {
                        dispatch(&last, load, self.context.as_ref().is_some_and(|next| next.continues(&last)));
                    }
                }
                Entry::Successor(slots) => successor = Some(*slots),
            }
        }
        if let Some(context) = self.context.as_ref().filter(|_| count > 0) {
            dispatch(context, load, false);
        }
        drop(entries);
        if let Some(slots) = successor {
            self.slots = slots;
        }
        count
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.slots.slots()
    }
}
