//! Loom's models of credit, and of a whole engine. `scripts/loom.sh` runs them.
//!
//! Loom sees into neither rtrb nor crossbeam's epochs, so stand-ins take their place. The models therefore check how the
//! engine uses those crates, and not the crates themselves.
//!
//! The constants are smaller here: for example, a queue counts as large from a capacity of 3. Every model that uses a
//! `Publisher` forces its path, because the usual choice reads the clock and loom needs runs that it can repeat.

mod credit;
mod dropping;
mod ends;
mod hand_over;
mod shared;
mod store;
mod wakeups;

use super::queue::Queue;
use crate::sync::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sync::models::{assert_synchronizes, explore, explore_fully_fenced, ready_if, spawn};
use crate::sync::thread::JoinHandle;
use crate::{Builder, Consumer, Engine, Message, Overflow, Path, Publisher, QueueOptions, RecvError, Refusal};
use loom::alloc::Track;
use std::sync::{Arc, Mutex};

type Payload = Track<u32>;

fn holding(capacity: usize) -> QueueOptions {
    QueueOptions::default().capacity(capacity)
}

/// Starts an engine that has one queue, named `q`.
fn start(builder: Builder, options: QueueOptions) -> Arc<Engine<Payload>> {
    let engine = builder.ring_size(4).start().unwrap();
    engine.declare_queue_with("q", options).unwrap();
    Arc::new(engine)
}

/// A call on this engine takes the direct path, and a publisher delivers in bulk where it can get credit.
fn without_workers(options: QueueOptions) -> Arc<Engine<Payload>> {
    start(Builder::new().workers(0).force_path(Path::Bulk), options)
}

fn queue_of(engine: &Engine<Payload>) -> Arc<Queue<Payload>> {
    engine.core().queue_named("q").unwrap()
}

fn publish(engine: &Engine<Payload>, number: u32) -> Result<(), Refusal> {
    engine.publish("", "q", Track::new(number)).map(drop).map_err(Refusal::from)
}

fn publish_on_a_thread(engine: &Arc<Engine<Payload>>, number: u32) -> JoinHandle<Result<(), Refusal>> {
    spawn(engine, move |engine| publish(engine, number))
}

fn send(publisher: &mut Publisher<Payload>, numbers: &[u32]) -> Result<(), Refusal> {
    publisher.send_batch(&mut numbers.iter().map(|&number| Message::new("", "q", Track::new(number))).collect())
}

fn ready(consumer: &mut Consumer<Payload>) -> Vec<u32> {
    consumer.try_iter().map(|delivery| *delivery.payload().get_ref()).collect()
}

fn receive(consumer: &mut Consumer<Payload>) -> Result<u32, RecvError> {
    consumer.recv().map(|delivery| *delivery.payload().get_ref())
}
