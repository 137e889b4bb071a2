//! Consumers in `for` loops. Both kinds of consumer, owned or borrowed, become an iterator that calls `recv`.

use super::consumer::Consumer;
use super::held::Held;
use super::shared::SharedConsumer;
use crate::engine::message::Delivery;

/// Waits for each of a consumer's messages in turn, and ends when no more will come.
#[derive(Debug)]
pub struct IntoIter<C>(C);

macro_rules! iterate {
    ($consumer:ty, $item:ty) => {
        impl<T> IntoIterator for $consumer {
            type Item = $item;
            type IntoIter = IntoIter<Self>;

            fn into_iter(self) -> IntoIter<Self> {
                IntoIter(self)
            }
        }

        impl<T> Iterator for IntoIter<$consumer> {
            type Item = $item;

            #[inline]
            fn next(&mut self) -> Option<$item> {
                self.0.recv().ok()
            }
        }
    };
}

iterate!(Consumer<T>, Delivery<T>);
iterate!(&mut Consumer<T>, Delivery<T>);
iterate!(SharedConsumer<T>, Held<T>);
iterate!(&mut SharedConsumer<T>, Held<T>);
