//! Treiber's stack, emptied only as a whole, which makes it a many-producer queue.
//!
//! A push becomes visible in one compare-and-swap. A producer that is paused anywhere therefore hides nobody
//! else's items, as one can in queues that swap first and link afterwards. Nothing is ever popped from the shared
//! end, so there is no ABA problem and no deferred reclamation.

#![allow(unsafe_code)]

use super::UnsafeCell;
use super::atomic::AtomicPtr;
use super::atomic::Ordering::{Acquire, Relaxed, Release};
use std::ops::{Deref, DerefMut};
use std::{marker::PhantomData, ptr};

#[repr(C)]
struct Node<T> {
    /// In a cell so that loom checks who touches the node.
    next: UnsafeCell<*mut Node<T>>,
    item: T,
}

impl<T> Node<T> {
    fn replace_next(&mut self, next: *mut Self) -> *mut Self {
        // SAFETY: `&mut self` is exclusive.
        self.next.with_mut(|link| unsafe { link.replace(next) })
    }
}

/// A boxed item that can be pushed, taken and pushed again without being moved or allocated anew.
pub(crate) struct Link<T>(Box<Node<T>>);

// SAFETY: outside a stack or chain, a node points nowhere, and is just a box.
unsafe impl<T: Send> Send for Link<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Link<T> {}

impl<T> Link<T> {
    pub(crate) fn new(item: T) -> Self {
        Self(Box::new(Node { next: UnsafeCell::new(ptr::null_mut()), item }))
    }

    #[inline(always)]
    pub(crate) fn address(&self) -> *const u8 {
        ptr::from_ref(&*self.0).cast()
    }
}

impl<T> Deref for Link<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0.item
    }
}

impl<T> DerefMut for Link<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0.item
    }
}

pub(crate) struct Stack<T> {
    newest: AtomicPtr<Node<T>>,
    items: PhantomData<*mut T>,
}

// SAFETY: items move between threads, but no two threads ever hold a reference to one.
unsafe impl<T: Send> Send for Stack<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for Stack<T> {}

impl<T> Default for Stack<T> {
    fn default() -> Self {
        Self { newest: AtomicPtr::new(ptr::null_mut()), items: PhantomData }
    }
}

impl<T> Stack<T> {
    pub(crate) fn push(&self, item: T) {
        self.push_link(Link::new(item));
    }

    #[inline]
    pub(crate) fn push_link(&self, link: Link<T>) {
        let node = Box::into_raw(link.0);
        let mut newest = self.newest.load(Relaxed);
        loop {
            // SAFETY: the node is ours alone until the exchange succeeds.
            unsafe { (*node).replace_next(newest) };
            // Release: pairs with the Acquire in `take_all`, so the node's contents are visible there.
            match self.newest.compare_exchange(newest, node, Release, Relaxed) {
                Ok(_) => return,
                Err(newer) => newest = newer,
            }
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.newest.load(Relaxed).is_null()
    }

    /// Everything pushed so far, oldest first.
    #[inline]
    pub(crate) fn take_all(&self) -> Chain<T> {
        let mut chain = Chain::default();
        // Acquire: pairs with the Release of each push, as every later write here is a read-modify-write.
        let mut node = if self.is_empty() { ptr::null_mut() } else { self.newest.swap(ptr::null_mut(), Acquire) };
        // SAFETY: the swap made these nodes ours alone.
        while let Some(taken) = unsafe { node.as_mut() } {
            let older = taken.replace_next(chain.oldest);
            chain.oldest = std::mem::replace(&mut node, older);
        }
        chain
    }
}

impl<T> Drop for Stack<T> {
    fn drop(&mut self) {
        self.take_all();
    }
}

/// Items taken from a [`Stack`], oldest first.
pub(crate) struct Chain<T> {
    oldest: *mut Node<T>,
}

// SAFETY: a chain owns its nodes, as a `Box` does.
unsafe impl<T: Send> Send for Chain<T> {}

impl<T> Default for Chain<T> {
    fn default() -> Self {
        Self { oldest: ptr::null_mut() }
    }
}

impl<T> Chain<T> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.oldest.is_null()
    }

    #[inline]
    pub(crate) fn front(&mut self) -> Option<&mut T> {
        // SAFETY: a chain owns its nodes.
        unsafe { self.oldest.as_mut() }.map(|node| &mut node.item)
    }

    #[inline]
    pub(crate) fn next_link(&mut self) -> Option<Link<T>> {
        // SAFETY: the node came from `Box::into_raw`, and the next line takes it out of the chain that owns it.
        let mut node = (!self.is_empty()).then(|| unsafe { Box::from_raw(self.oldest) })?;
        self.oldest = node.replace_next(ptr::null_mut());
        Some(Link(node))
    }
}

impl<T> Iterator for Chain<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.next_link().map(|link| link.0.item)
    }
}

impl<T> Drop for Chain<T> {
    fn drop(&mut self) {
        while let Some(item) = self.next() {
            // Should the item's destructor panic, unwinding drops the rest.
            let mut rest = Self { oldest: std::mem::replace(&mut self.oldest, ptr::null_mut()) };
            drop(item);
            std::mem::swap(self, &mut rest);
        }
    }
}
