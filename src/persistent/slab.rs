//! A persistent array of optional values, indexed by small integers.
//!
//! It is a radix tree of shared pages. Each node counts the values below it, so the lowest free index is found without
//! a scan, and ids stay small as queues and exchanges come and go.

use super::{BRANCH_BITS, BRANCHES};
use std::sync::Arc;

#[derive(Clone)]
enum Node<V> {
    Empty,
    Leaf { values: Arc<[Option<V>; BRANCHES]>, len: u32 },
    Branch { children: Arc<[Node<V>; BRANCHES]>, len: u32 },
}

#[derive(Clone)]
pub(crate) struct Slab<V> {
    root: Node<V>,
    /// Each child of the root spans `1 << shift` indices.
    shift: u32,
}

impl<V> Default for Slab<V> {
    fn default() -> Self {
        Self { root: Node::Empty, shift: 0 }
    }
}

impl<V: Clone> Slab<V> {
    fn span(&self) -> usize {
        BRANCHES << self.shift
    }

    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> Option<&V> {
        if let Node::Leaf { values, .. } = &self.root {
            return values.get(index)?.as_ref();
        }
        let (mut node, mut shift) = (&self.root, self.shift);
        if index >= self.span() {
            return None;
        }
        loop {
            match node {
                Node::Leaf { values, .. } => return values[index % BRANCHES].as_ref(),
                Node::Branch { children, .. } => node = &children[(index >> shift) % BRANCHES],
                Node::Empty => return None,
            }
            shift -= BRANCH_BITS;
        }
    }

    /// Changes, fills or empties one place.
    pub(crate) fn update<R>(&mut self, index: usize, change: impl FnOnce(&mut Option<V>) -> R) -> R {
        while index >= self.span() {
            let (len, mut children) = (self.root.len(), [const { Node::Empty }; BRANCHES]);
            std::mem::swap(&mut children[0], &mut self.root);
            self.root = Node::Branch { children: Arc::new(children), len };
            self.shift += BRANCH_BITS;
        }
        self.root.update(index, self.shift, change)
    }

    /// Fills or empties one place, and returns what was there.
    pub(crate) fn set(&mut self, index: usize, value: Option<V>) -> Option<V> {
        self.update(index, |place| std::mem::replace(place, value))
    }

    /// The lowest index that holds nothing.
    pub(crate) fn first_vacant(&self) -> usize {
        self.root.first_vacant(self.shift)
    }

    /// One more than the highest index in use.
    pub(crate) fn end(&self) -> usize {
        self.root.end(self.shift)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &V> {
        (0..self.end()).filter_map(|index| self.get(index))
    }
}

impl<V: Clone> Node<V> {
    fn len(&self) -> u32 {
        match self {
            Self::Empty => 0,
            Self::Leaf { len, .. } | Self::Branch { len, .. } => *len,
        }
    }

    fn update<R>(&mut self, index: usize, shift: u32, change: impl FnOnce(&mut Option<V>) -> R) -> R {
        let at = (index >> shift) % BRANCHES;
        let result = match self {
            Self::Empty => {
                *self = match shift {
                    0 => Self::Leaf { values: Arc::new([const { None }; BRANCHES]), len: 0 },
                    _ => Self::Branch { children: Arc::new([const { Self::Empty }; BRANCHES]), len: 0 },
                };
                return self.update(index, shift, change);
            }
            Self::Leaf { values, len } => {
                let place = &mut Arc::make_mut(values)[at];
                *len -= u32::from(place.is_some());
                let result = change(place);
                *len += u32::from(place.is_some());
                result
            }
            Self::Branch { children, len } => {
                let child = &mut Arc::make_mut(children)[at];
                *len -= child.len();
                let result = child.update(index, shift - BRANCH_BITS, change);
                *len += child.len();
                result
            }
        };
        if self.len() == 0 {
            *self = Self::Empty;
        }
        result
    }

    fn first_vacant(&self, shift: u32) -> usize {
        match self {
            Self::Empty => 0,
            Self::Leaf { values, .. } => values.iter().position(Option::is_none).unwrap_or(BRANCHES),
            Self::Branch { children, .. } => children
                .iter()
                .position(|child| (child.len() as usize) < 1 << shift)
                .map_or(BRANCHES << shift, |at| (at << shift) + children[at].first_vacant(shift - BRANCH_BITS)),
        }
    }

    fn end(&self, shift: u32) -> usize {
        match self {
            Self::Empty => 0,
            Self::Leaf { values, .. } => values.iter().rposition(Option::is_some).map_or(0, |at| at + 1),
            Self::Branch { children, .. } => children
                .iter()
                .rposition(|child| child.len() > 0)
                .map_or(0, |at| (at << shift) + children[at].end(shift - BRANCH_BITS)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Slab;

    #[test]
    fn reuses_the_lowest_index_and_leaves_clones_alone() {
        let mut slab = Slab::default();
        for expected in 0..3000 {
            assert_eq!((slab.first_vacant(), slab.end()), (expected, expected));
            slab.set(expected, Some(expected));
        }
        let before = slab.clone();
        (1500..3000).chain([1100, 70]).for_each(|index| assert_eq!(slab.set(index, None), Some(index)));
        assert_eq!((slab.first_vacant(), slab.end(), slab.get(1100), slab.get(1 << 20)), (70, 1500, None, None));
        assert!(before.iter().copied().eq(0..3000));
    }
}
