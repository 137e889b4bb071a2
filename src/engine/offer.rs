//! Messages that are looked at first and taken afterwards, so that refused ones stay with the caller.

use super::message::Message;
use std::collections::VecDeque;

pub(super) trait Offer<'a, T> {
    fn len(&self) -> usize;
    fn front(&self) -> Option<&Message<'a, T>>;
    fn pop_front(&mut self) -> Message<'a, T>;
}

impl<'a, T> Offer<'a, T> for Option<Message<'a, T>> {
    #[inline(always)]
    fn len(&self) -> usize {
        usize::from(self.is_some())
    }

    #[inline(always)]
    fn front(&self) -> Option<&Message<'a, T>> {
        self.as_ref()
    }

    #[inline(always)]
    fn pop_front(&mut self) -> Message<'a, T> {
        self.take().expect("it has been looked at")
    }
}

/// A caller's `Vec`, which gets back what was not taken even if a future is cancelled.
pub(super) struct Borrowed<'v, 'a, T> {
    home: &'v mut Vec<Message<'a, T>>,
    rest: VecDeque<Message<'a, T>>,
}

impl<'v, 'a, T> Borrowed<'v, 'a, T> {
    pub(super) fn new(home: &'v mut Vec<Message<'a, T>>) -> Self {
        Self { rest: std::mem::take(home).into(), home }
    }
}

impl<'a, T> Offer<'a, T> for Borrowed<'_, 'a, T> {
    #[inline(always)]
    fn len(&self) -> usize {
        self.rest.len()
    }

    #[inline(always)]
    fn front(&self) -> Option<&Message<'a, T>> {
        self.rest.front()
    }

    #[inline(always)]
    fn pop_front(&mut self) -> Message<'a, T> {
        self.rest.pop_front().expect("it has been looked at")
    }
}

impl<T> Drop for Borrowed<'_, '_, T> {
    fn drop(&mut self) {
        *self.home = std::mem::take(&mut self.rest).into();
    }
}
