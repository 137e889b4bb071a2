//! An unbounded lock-free queue of messages, for any number of threads at either end.
//!
//! It is a linked list of arrays, called *segments*, after Ramalhete and Correia's lazy-index array queue. An item is
//! one message or a [`Run`] of messages. Every item has a position, and each position has a slot that is written once.
//! A push is one compare-and-swap on the first empty slot, so a producer that is pre-empted never leaves a reserved but
//! empty slot for consumers to wait at. A pop is one compare-and-swap on the head's position. The two ends share only
//! the slots.
//!
//! A producer leaves [`Notes`] beside its item, which anyone may read without taking the item.
//!
//! Once both ends have left a segment, the segment is *retired*: the list releases it when no thread with an
//! [epoch](super::epoch) guard can still be reading it.

#![allow(unsafe_code)]

use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::atomic::{AtomicPtr, AtomicU64};
use super::epoch::{self, Guard};
use super::{HeapHint, Run, Shared};
use crate::cpu::{prefetch, prefetch_for_write};
use std::mem::offset_of;
use std::ptr::{self, NonNull};
use std::{marker::PhantomData, sync::Arc};

/// The number of slots in a segment. It is a power of two, so that a slot's address follows from its position without a
/// look at its segment.
const SLOTS: u64 = if cfg!(leveret_loom) { 2 } else { 64 };
/// The bit of a slot that tells a run from a single message.
const IS_RUN: usize = 1;

pub(crate) enum Item<T> {
    One(Shared<T>),
    Run(Run<T>),
}

/// Why no single message could be taken.
pub(crate) enum NoSingle {
    Empty,
    RunIsNext,
}

/// What a producer leaves beside its item. The notes are written just before the item, so when two producers race for
/// one slot, the notes may be the loser's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Notes {
    /// Usually the item's [`HeapHint`]. A consumer may not read an item before it has taken it, and that is too late to
    /// prefetch the item's heap memory.
    pub(crate) hint: usize,
    /// When the item was pushed.
    pub(crate) time: u32,
}

#[derive(Default)]
struct Slot {
    item: AtomicPtr<()>,
    hint: std::sync::atomic::AtomicUsize,
}

/// One array of slots. It lives in an `Arc`, of which the list holds one reference and each [`Cursor`] on the segment
/// holds another.
#[repr(C)]
struct Segment {
    /// The id of the list, by which a cursor from another list is recognised.
    list: u64,
    /// The position of the first slot.
    start: u64,
    next: AtomicPtr<Segment>,
    slots: [Slot; SLOTS as usize],
    /// The [`Notes::time`] of each slot. The times are kept outside the slots, because most consumers never read them.
    times: [std::sync::atomic::AtomicU32; SLOTS as usize],
}

#[repr(C)]
struct End {
    /// Null until the first push.
    segment: AtomicPtr<Segment>,
    position: AtomicU64,
}

/// The tail comes first and takes [`TAIL_BYTES`](Self::TAIL_BYTES), so that a struct which contains the list can place
/// the tail and the head on different cache lines.
#[repr(C)]
pub(crate) struct List<T> {
    /// The tail's position is only a hint, which can lag behind the first empty slot and is never ahead of it.
    tail: End,
    head: End,
    id: u64,
    owns: PhantomData<Item<T>>,
}

/// A consumer's own reference to the segment that it last popped from. The reference keeps the segment alive, so a pop
/// needs an epoch guard only when the head has moved to another segment.
#[derive(Default)]
pub(crate) struct Cursor(Option<Arc<Segment>>);

impl<T> Item<T> {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::Run(run) => run.as_slice().len(),
        }
    }

    #[inline(always)]
    fn into_raw(self) -> *mut () {
        match self {
            Self::One(value) => value.into_raw().as_ptr(),
            Self::Run(run) => run.into_raw().as_ptr().map_addr(|address| address | IS_RUN),
        }
    }

    /// # Safety
    ///
    /// `raw` must come from [`into_raw`](Self::into_raw) for the same type, and be used once.
    #[inline(always)]
    unsafe fn from_raw(raw: *mut ()) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let pointer = NonNull::new_unchecked(raw.map_addr(|address| address & !IS_RUN));
            if is_run(raw) { Self::Run(Run::from_raw(pointer)) } else { Self::One(Shared::from_raw(pointer)) }
        }
    }
}

#[inline(always)]
fn is_run(raw: *mut ()) -> bool {
    raw.addr() & IS_RUN != 0
}

impl Segment {
    /// Where the slot with this index is, counting on into the next segment. It is good only for prefetching.
    #[inline(always)]
    fn address_of_slot(&self, index: usize) -> *const Slot {
        match index.checked_sub(SLOTS as usize) {
            None => &self.slots[index],
            Some(later) => {
                self.next.load(Relaxed).wrapping_byte_add(offset_of!(Self, slots)).cast::<Slot>().wrapping_add(later)
            }
        }
    }

    #[inline(always)]
    fn slot(&self, position: u64) -> Option<&Slot> {
        (position.wrapping_sub(self.start) < SLOTS).then(|| &self.slots[(position % SLOTS) as usize])
    }
}

/// The segment that `link` leads to. The result borrows both the link and the guard, so it can outlive neither the list
/// nor the guard.
#[inline(always)]
fn follow<'a>(link: &'a AtomicPtr<Segment>, _: &'a Guard) -> Option<Linked<'a>> {
    // Acquire: pairs with the compare-and-swap that set the link.
    NonNull::new(link.load(Acquire)).map(|pointer| Linked(pointer, PhantomData))
}

/// A segment that stays allocated for as long as a guard lasts. Either this segment or an earlier one in the list had
/// not been retired when the guard was made.
#[derive(Clone, Copy)]
struct Linked<'a>(NonNull<Segment>, PhantomData<&'a Guard>);

impl<'a> Linked<'a> {
    #[inline(always)]
    fn get(self) -> &'a Segment {
        // SAFETY: segments are retired in order, and a retired one outlives the guard.
        unsafe { self.0.as_ref() }
    }

    fn to_arc(self) -> Arc<Segment> {
        // SAFETY: the pointer came from `Arc::into_raw`, and the list's own count lasts as long as the guard.
        unsafe {
            Arc::increment_strong_count(self.0.as_ptr());
            Arc::from_raw(self.0.as_ptr())
        }
    }
}

/// The list's reference to a segment that has been unlinked. Dropping this, on any thread, releases the reference.
struct Retired(NonNull<Segment>);

// SAFETY: it stands for an `Arc<Segment>`.
unsafe impl Send for Retired {}

impl Drop for Retired {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `Arc::into_raw`, and whoever unlinked the segment made this one `Retired`.
        unsafe { Arc::decrement_strong_count(self.0.as_ptr()) };
    }
}

/// Moves the head or the tail from one segment to the next. Returns `false` if another thread has already moved it.
fn step(end: &End, from: Option<Linked>, to: Linked) -> bool {
    let from = from.map_or(ptr::null_mut(), |from| from.0.as_ptr());
    // Release: pairs with the Acquire in `follow`. Nothing is read through the old value.
    end.segment.compare_exchange(from, to.0.as_ptr(), Release, Relaxed).is_ok()
}

impl<T> List<T> {
    pub(crate) const TAIL_BYTES: usize = size_of::<End>();

    pub(crate) fn new() -> Self {
        let end = || End { segment: AtomicPtr::new(ptr::null_mut()), position: AtomicU64::new(0) };
        Self { tail: end(), head: end(), id: crate::id::unique_number(), owns: PhantomData }
    }

    /// How many items have been popped.
    #[inline(always)]
    pub(crate) fn head(&self) -> u64 {
        // Acquire: pairs with the Release in `take`, so the caller sees what was done before those pops.
        self.head.position.load(Acquire)
    }

    /// How many items have been pushed. It can be too low while, or just after, producers race.
    #[inline(always)]
    pub(crate) fn tail_hint(&self) -> u64 {
        // Acquire: pairs with the Release in `fill`, so the slots before it are visibly full.
        self.tail.position.load(Acquire)
    }

    /// [`tail`](Self::tail) for a caller that is about to push. It also prefetches the cache lines that the push will
    /// write.
    #[inline(always)]
    pub(crate) fn tail_before_push(&self, guard: &Guard) -> u64 {
        prefetch_for_write(&raw const self.tail);
        let position = self.tail_hint();
        if let Some(slot) = follow(&self.tail.segment, guard).and_then(|segment| segment.get().slot(position)) {
            prefetch_for_write(slot);
            prefetch_for_write(ptr::from_ref(slot).wrapping_add(8));
            if slot.item.load(Acquire).is_null() {
                return position;
            }
        }
        self.tail(guard)
    }

    /// How many items have been pushed.
    #[inline(never)]
    pub(crate) fn tail(&self, guard: &Guard) -> u64 {
        let (mut position, mut link) = (self.tail_hint(), &self.tail.segment);
        while let Some(segment) = follow(link, guard).map(Linked::get) {
            position = position.max(segment.start);
            while segment.slot(position).is_some_and(|slot| !slot.item.load(Acquire).is_null()) {
                position += 1;
            }
            if segment.slot(position).is_some() {
                break;
            }
            link = &segment.next;
        }
        position
    }

    /// Where the next push will probably write, to prefetch.
    #[inline(always)]
    pub(crate) fn tail_address(&self, guard: &Guard) -> *const u8 {
        let slot = follow(&self.tail.segment, guard).and_then(|segment| segment.get().slot(self.tail_hint()));
        slot.map_or(ptr::null(), |slot| ptr::from_ref(slot).cast())
    }

    /// [`push_with_notes`](Self::push_with_notes), with empty notes.
    pub(crate) fn push_before(&self, limit: u64, item: Item<T>, guard: &Guard) -> Result<u64, Item<T>> {
        self.push_with_notes(limit, item, Notes::default(), guard)
    }

    /// Appends an item, unless its position would be `limit` or more. Returns the position.
    #[inline(always)]
    pub(crate) fn push_with_notes(
        &self,
        limit: u64,
        item: Item<T>,
        notes: Notes,
        guard: &Guard,
    ) -> Result<u64, Item<T>> {
        let raw = item.into_raw();
        let position = self.tail_hint();
        let segment = follow(&self.tail.segment, guard).map(Linked::get).filter(|it| it.slot(position).is_some());
        if position < limit && segment.is_some_and(|segment| self.fill(segment, position, raw, notes)) {
            return Ok(position);
        }
        // SAFETY: the pointer went into no slot.
        self.search_and_fill(limit, raw, notes, guard).ok_or_else(|| unsafe { Item::from_raw(raw) })
    }

    /// Puts an item into the first empty slot before `limit`, and returns its position.
    #[inline(never)]
    fn search_and_fill(&self, limit: u64, raw: *mut (), notes: Notes, guard: &Guard) -> Option<u64> {
        let mut segment = follow(&self.tail.segment, guard).unwrap_or_else(|| self.extend(None, guard));
        let mut position = self.tail_hint().max(segment.get().start);
        while position < limit {
            if segment.get().slot(position).is_none() {
                segment = self.extend(Some(segment), guard);
            } else if self.fill(segment.get(), position, raw, notes) {
                return Some(position);
            } else {
                position += 1;
            }
        }
        None
    }

    /// Returns `false` if another producer has filled the slot. The position must be one of the segment's.
    #[inline(always)]
    fn fill(&self, segment: &Segment, position: u64, raw: *mut (), notes: Notes) -> bool {
        let index = (position % SLOTS) as usize;
        let slot = &segment.slots[index];
        if !slot.item.load(Relaxed).is_null() {
            return false;
        }
        slot.hint.store(notes.hint, Relaxed);
        segment.times[index].store(notes.time, Relaxed);
        // Release: pairs with the Acquire in `front`. Relaxed is enough for a slot that is found full, because this
        // thread never reads another producer's item. And a thread that acquires this slot or the tail's position sees
        // as full every slot that this thread has seen as full.
        let is_filled = slot.item.compare_exchange(ptr::null_mut(), raw, Release, Relaxed).is_ok();
        if is_filled {
            self.tail.position.store(position + 1, Release);
        }
        is_filled
    }

    /// Returns the segment after `full`, or the first segment if `full` is `None`. Allocates the segment if need be,
    /// and moves the tail there.
    #[cold]
    fn extend<'a>(&'a self, full: Option<Linked<'a>>, guard: &'a Guard) -> Linked<'a> {
        let (link, start) = full.map_or((&self.head.segment, 0), |full| (&full.get().next, full.get().start + SLOTS));
        if follow(link, guard).is_none() {
            let (slots, times) = (std::array::from_fn(|_| Slot::default()), std::array::from_fn(|_| 0.into()));
            let next = AtomicPtr::new(ptr::null_mut());
            let segment = Arc::new(Segment { list: self.id, start, next, slots, times });
            let new = Arc::into_raw(segment).cast_mut();
            // Release: pairs with the Acquire in `follow`, through which we read the winner's segment too.
            if link.compare_exchange(ptr::null_mut(), new, Release, Relaxed).is_err() {
                drop(NonNull::new(new).map(Retired));
            }
        }
        let next = follow(link, guard).expect("it has just been linked");
        step(&self.tail, full, next);
        next
    }

    /// Takes the oldest item, unless its position is `limit` or more. Returns the position too.
    pub(crate) fn pop_before(&self, limit: u64, cursor: &mut Cursor) -> Option<(u64, Item<T>)> {
        self.pop_if(cursor, |position| position < limit)
    }

    /// Takes the oldest item if `may_take` allows its position. Returns the position too.
    ///
    /// `may_take` is called after the head has been read. So if another thread has set a flag and then popped an
    /// earlier item, `may_take` sees the flag.
    #[inline(always)]
    pub(crate) fn pop_if(&self, cursor: &mut Cursor, may_take: impl Fn(u64) -> bool) -> Option<(u64, Item<T>)> {
        loop {
            let (position, raw) = self.front(cursor).filter(|&(position, _)| may_take(position))?;
            if self.take(position, 1) {
                // SAFETY: the slot is of this list, and we alone have moved the head past it.
                return Some((position, unsafe { Item::from_raw(raw) }));
            }
        }
    }

    /// [`pop_if`](Self::pop_if) for an item that is a single message.
    #[inline(always)]
    pub(crate) fn pop_single(
        &self,
        cursor: &mut Cursor,
        may_take: impl Fn() -> bool,
    ) -> Result<(u64, Shared<T>), NoSingle> {
        loop {
            let (position, raw) = self.front(cursor).filter(|_| may_take()).ok_or(NoSingle::Empty)?;
            if is_run(raw) {
                return Err(NoSingle::RunIsNext);
            }
            if self.take(position, 1) {
                // SAFETY: as in `pop_if`, and the slot holds a single message.
                return Ok((position, unsafe { Shared::from_raw(NonNull::new_unchecked(raw)) }));
            }
        }
    }

    /// Takes up to `most` single messages in one step, stopping before a run or at the segment's end. Returns the
    /// position of the first.
    #[inline]
    pub(crate) fn pop_singles(
        &self,
        most: usize,
        cursor: &mut Cursor,
        may_take: impl Fn() -> bool,
        into: &mut Vec<Shared<T>>,
    ) -> Result<u64, NoSingle> {
        loop {
            let (position, _) = self.front(cursor).filter(|_| may_take()).ok_or(NoSingle::Empty)?;
            let segment = cursor.0.as_ref().expect("the cursor is on the head's segment");
            let slots = &segment.slots[(position - segment.start) as usize..];
            let is_single =
                |slot: &&Slot| NonNull::new(slot.item.load(Acquire)).is_some_and(|raw| !is_run(raw.as_ptr()));
            let count = slots.iter().take(most).take_while(is_single).count();
            if count == 0 {
                return Err(NoSingle::RunIsNext);
            }
            if self.take(position, count as u64) {
                // SAFETY: as in `pop_if`. The slots were seen to hold single messages, and never change.
                let single = |slot: &Slot| unsafe { Shared::from_raw(NonNull::new_unchecked(slot.item.load(Relaxed))) };
                into.extend(slots[..count].iter().map(single));
                return Ok(position);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self, cursor: &mut Cursor) -> bool {
        self.front(cursor).is_none()
    }

    /// The notes of the oldest item.
    pub(crate) fn first_notes(&self) -> Option<Notes> {
        let mut cursor = Cursor::default();
        self.front(&mut cursor).map(|(position, _)| cursor.notes_at(position))
    }

    /// Starts loading the slots from the head on, as far as the end of the next segment.
    #[inline(always)]
    pub(crate) fn prefetch_slots(&self, count: usize, cursor: &Cursor) {
        let Some(segment) = &cursor.0 else { return };
        let first = self.head().wrapping_sub(segment.start) as usize;
        for index in (first..first.saturating_add(count).min(2 * SLOTS as usize)).step_by(64 / size_of::<Slot>()) {
            prefetch(segment.address_of_slot(index));
        }
    }

    #[inline(always)]
    fn take(&self, position: u64, count: u64) -> bool {
        // Release: pairs with the Acquire in `head`. The item itself was acquired through its slot.
        self.head.position.compare_exchange(position, position + count, Release, Relaxed).is_ok()
    }

    /// The head's position and what its slot holds. The cursor is then on that slot's segment.
    #[inline(always)]
    fn front(&self, cursor: &mut Cursor) -> Option<(u64, *mut ())> {
        loop {
            let position = self.head();
            if let Some(segment) = cursor.0.as_ref().filter(|segment| segment.list == self.id) {
                if let Some(slot) = segment.slot(position) {
                    let raw = slot.item.load(Acquire);
                    return (!raw.is_null()).then_some((position, raw));
                }
                if segment.next.load(Relaxed).is_null() {
                    return None;
                }
            } else if self.head.segment.load(Relaxed).is_null() {
                return None;
            }
            self.catch_up(cursor);
        }
    }

    /// Puts the cursor on the head's segment, and retires those before it.
    #[cold]
    fn catch_up(&self, cursor: &mut Cursor) {
        let guard = &epoch::pin();
        let Some(mut segment) = follow(&self.head.segment, guard) else { return };
        while self.head() >= segment.get().start + SLOTS
            && let Some(next) = follow(&segment.get().next, guard)
        {
            // The tail must be off the segment before it is retired.
            step(&self.tail, Some(segment), next);
            if step(&self.head, Some(segment), next) {
                let retired = Retired(segment.0);
                guard.defer(move || drop(retired));
            }
            segment = next;
        }
        cursor.0 = Some(segment.to_arc());
    }
}

impl Cursor {
    /// The notes of an item that has just been popped with this cursor.
    #[inline(always)]
    pub(crate) fn notes_at(&self, position: u64) -> Notes {
        let (segment, index) = (self.0.as_ref().expect("the cursor has been used"), (position % SLOTS) as usize);
        Notes { hint: segment.slots[index].hint.load(Relaxed), time: segment.times[index].load(Relaxed) }
    }

    /// Starts loading the slot at this position.
    #[inline(always)]
    pub(crate) fn prefetch_slot(&self, position: u64) {
        if let Some(segment) = &self.0 {
            prefetch(segment.address_of_slot(position.wrapping_sub(segment.start) as usize));
        }
    }

    /// Where the item at this position and its heap memory are, to prefetch.
    #[inline(always)]
    pub(crate) fn addresses_at(&self, position: u64) -> Option<(*const u8, HeapHint)> {
        let slot = self.slot(position)?;
        let raw = slot.item.load(Relaxed);
        (!raw.is_null()).then(|| (raw.cast_const().cast(), HeapHint(slot.hint.load(Relaxed))))
    }

    #[inline(always)]
    fn slot(&self, position: u64) -> Option<&Slot> {
        self.0.as_ref()?.slot(position)
    }
}

impl<T> Drop for List<T> {
    fn drop(&mut self) {
        let (head, mut items) = (self.head(), Vec::new());
        let mut next = NonNull::new(self.head.segment.load(Relaxed));
        while let Some(retired) = next.map(Retired) {
            // SAFETY: nobody else has the list any more, and `retired` holds its count of the segment.
            let segment = unsafe { retired.0.as_ref() };
            let slots = segment.slots.iter().skip(head.saturating_sub(segment.start) as usize);
            for raw in slots.map(|slot| slot.item.load(Relaxed)).take_while(|raw| !raw.is_null()) {
                // SAFETY: the head has not passed this slot, so the item is still ours.
                items.push(unsafe { Item::<T>::from_raw(raw) });
            }
            next = NonNull::new(segment.next.load(Relaxed));
        }
    }
}
