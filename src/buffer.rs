//! A reusable list that can be appended to without branching.

/// Like a `Vec` whose spare capacity is initialised, so that an item can be written before it is known to be wanted.
pub(crate) struct Buffer<T> {
    items: Vec<T>,
    len: usize,
}

/// What spare capacity holds. It is never read.
pub(crate) trait Filler {
    fn filler() -> Self;
}

impl<T: Default> Filler for T {
    fn filler() -> Self {
        T::default()
    }
}

impl Filler for crate::QueueId {
    fn filler() -> Self {
        Self::from_bits(0)
    }
}

impl<T> Default for Buffer<T> {
    fn default() -> Self {
        Self { items: Vec::new(), len: 0 }
    }
}

impl<T: Copy + Filler> Buffer<T> {
    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        self.len = 0;
    }

    /// Makes room for `extra` more calls of [`Appender::push_if`].
    #[inline(always)]
    pub(crate) fn append(&mut self, extra: usize) -> Appender<'_, T> {
        if self.items.len() < self.len + extra {
            self.grow(extra);
        }
        Appender { items: &mut self.items, len: self.len, committed: &mut self.len }
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, item: T) {
        self.append(1).push_if(true, item);
    }

    /// Sorts the items, and keeps one of each key.
    pub(crate) fn dedup_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K) {
        self.items.truncate(self.len);
        self.items.sort_unstable_by_key(&key);
        self.items.dedup_by_key(|item| key(item));
        self.len = self.items.len();
    }

    #[cold]
    fn grow(&mut self, extra: usize) {
        self.items.resize((self.len + extra).next_power_of_two().max(16), T::filler());
    }
}

impl<T> std::ops::Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.items[..self.len]
    }
}

impl<T> std::ops::DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items[..self.len]
    }
}

/// Keeps the length in a register while a loop appends.
pub(crate) struct Appender<'a, T> {
    items: &'a mut [T],
    len: usize,
    committed: &'a mut usize,
}

impl<T> Appender<'_, T> {
    #[inline(always)]
    pub(crate) fn push_if(&mut self, wanted: bool, item: T) {
        self.items[self.len] = item;
        self.len += usize::from(wanted);
    }
}

impl<T> Drop for Appender<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.committed = self.len;
    }
}
