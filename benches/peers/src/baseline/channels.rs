//! Published channels behind one interface.

use tokio::sync::mpsc;

/// Both ends of a channel that any number of threads can use.
pub trait Channel: Send + Sync {
    type Item;
    const NAME: &str;

    fn bounded(capacity: usize) -> Self;
    fn unbounded() -> Self;
    fn send(&self, item: Self::Item);
    fn recv(&self) -> Self::Item;
    fn try_recv(&self) -> Option<Self::Item>;
}

/// A bounded channel between tasks. Its receiver sees the end when the senders are gone.
pub trait TaskChannel<T>: 'static {
    type Sender: Send + Sync + 'static;
    type Receiver: Send + 'static;
    const NAME: &str;

    fn bounded(capacity: usize) -> (Self::Sender, Self::Receiver);
    fn send(sender: &Self::Sender, item: T) -> impl Future<Output = ()> + Send;
    fn recv(receiver: &mut Self::Receiver) -> impl Future<Output = Option<T>> + Send;
}

macro_rules! channel {
    ($name:ident, $label:literal, $($module:ident)::+, $send:ident, $recv:ident, $flatten:expr) => {
        pub struct $name<T>($($module)::+::Sender<T>, $($module)::+::Receiver<T>);

        impl<T: Send> Channel for $name<T> {
            type Item = T;
            const NAME: &str = $label;

            fn bounded(capacity: usize) -> Self {
                let (sender, receiver) = $($module)::+::bounded(capacity);
                Self(sender, receiver)
            }

            fn unbounded() -> Self {
                let (sender, receiver) = $($module)::+::unbounded();
                Self(sender, receiver)
            }

            #[inline]
            fn send(&self, item: T) {
                assert!(self.0.$send(item).is_ok(), "we have the receiver");
            }

            #[inline]
            fn recv(&self) -> T {
                self.1.$recv().expect("we have the sender")
            }

            #[inline]
            fn try_recv(&self) -> Option<T> {
                self.1.try_recv().ok().and_then($flatten)
            }
        }
    };
}

channel!(Crossbeam, "crossbeam", crossbeam::channel, send, recv, Some);
channel!(Flume, "flume", flume, send, recv, Some);
channel!(Kanal, "kanal", kanal, send, recv, std::convert::identity);
channel!(AsyncChannel, "async-channel", async_channel, send_blocking, recv_blocking, Some);

macro_rules! task_channel {
    ($name:ident, $label:literal, $sender:ty, $receiver:ty, $bounded:path, $send:ident, $recv:ident, $some:expr) => {
        pub struct $name;

        impl<T: Send + Unpin + 'static> TaskChannel<T> for $name {
            type Sender = $sender;
            type Receiver = $receiver;
            const NAME: &str = $label;

            fn bounded(capacity: usize) -> ($sender, $receiver) {
                $bounded(capacity)
            }

            #[inline]
            async fn send(sender: &$sender, item: T) {
                assert!(sender.$send(item).await.is_ok(), "the receiver outlives the senders");
            }

            #[inline]
            async fn recv(receiver: &mut $receiver) -> Option<T> {
                $some(receiver.$recv().await)
            }
        }
    };
}

type Array<T> = crossfire::mpsc::Array<T>;

task_channel!(TokioTasks, "tokio", mpsc::Sender<T>, mpsc::Receiver<T>, mpsc::channel, send, recv, Option::from);
task_channel!(
    KanalTasks,
    "kanal",
    kanal::AsyncSender<T>,
    kanal::AsyncReceiver<T>,
    kanal::bounded_async,
    send,
    recv,
    Result::ok
);
task_channel!(
    FlumeTasks,
    "flume",
    flume::Sender<T>,
    flume::Receiver<T>,
    flume::bounded,
    send_async,
    recv_async,
    Result::ok
);
task_channel!(
    Tachyonix,
    "tachyonix",
    tachyonix::Sender<T>,
    tachyonix::Receiver<T>,
    tachyonix::channel,
    send,
    recv,
    Result::ok
);
task_channel!(
    Crossfire,
    "crossfire",
    crossfire::MAsyncTx<Array<T>>,
    crossfire::AsyncRx<Array<T>>,
    crossfire::mpsc::bounded_async,
    send,
    recv,
    Result::ok
);
