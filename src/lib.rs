//! A lock-free routing engine with RabbitMQ's exchange rules: direct, fanout, topic and headers exchanges, bindings
//! between exchanges, alternate exchanges, and `CC` and `BCC`.
//!
//! Each layer is useful alone:
//!
//! | Start from | If you want |
//! | --- | --- |
//! | [`Engine`] | a message bus inside your program, with back-pressure, work queues, retries and dead letters |
//! | [`Router`] | only the routing, in front of queues of your own, with a topology that changes under load |
//! | [`Snapshot`] | the routing of one fixed topology |
//!
//! ```
//! use leveret::{Engine, ExchangeKind};
//!
//! let engine = Engine::start()?;
//! engine.declare_exchange("orders", ExchangeKind::Topic)?;
//! engine.declare_queue("europe")?;
//! engine.bind("orders", "europe", "order.eu.#")?;
//! let mut europe = engine.consume("europe")?;
//! engine.publish("orders", "order.eu.created", 42)?;
//! assert_eq!(europe.recv()?.routing_key(), "order.eu.created");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # What you give up
//!
//! It lives in one process: there is no listener and no disk. Changes to the topology take turns under a mutex, which no
//! message ever touches. A queue takes a lock of its own for messages that have a TTL, a priority, a delay or a
//! weight, and for those that a consumer puts back.
//!
//! # Speed
//!
//! The plain calls are the fast ones: a busy [`Publisher`] hands its messages to a worker by itself. The batch calls
//! ([`Publisher::send_batch`], [`Consumer::recv_batch`], [`Reader::route_batch`]) gain most where a message has many
//! copies. The library picks no allocator, runtime or logger.
//!
//! # Features
//!
//! `definitions`, on by default, reads and writes RabbitMQ's `definitions.json`.

#![warn(missing_docs, missing_debug_implementations)]

pub mod dead_letter;
#[cfg(feature = "definitions")]
pub mod definitions;
pub mod explain;
pub mod limits;
pub mod policy;

mod ablation;
mod buffer;
mod clock;
mod cpu;
mod engine;
mod error;
mod hash;
mod headers;
mod id;
mod matching;
mod persistent;
mod queue_map;
mod router;
mod settings;
mod snapshot;
mod sync;
mod topology;
mod value;

pub use clock::ManualClock;
#[doc(hidden)]
pub use engine::Path;
pub use engine::{
    Address, Batch, Builder, ConsumeError, Consumer, Delivery, Engine, EngineError, EngineStats, Envelope,
    ExchangeStats, Flushed, Group, Held, IntoIter, Membership, Message, Metrics, Outcome, PublishError, PublishSink,
    Publisher, QueueStats, RecvError, RecvTimeoutError, Refusal, Returned, SharedConsumer,
};
pub use error::{RouteError, SubjectError, TopologyError};
pub use headers::Headers;
pub use id::{ExchangeId, ExchangeRef, QueueId};
pub use limits::LimitError;
pub use queue_map::QueueMap;
pub use router::{Edit, Reader, Router};
pub use settings::{Overflow, Queue, QueueOptions, QueueSettings, QueueType};
pub use snapshot::{BindingId, Death, DeathReason, Query, Routes, Scratch, Snapshot};
pub use sync::Wait;
pub use topology::{Binding, Destination, Exchange, ExchangeKind, ExchangeOptions, Topology};
pub use value::{Header, Value};

// Some unit tests share their code with the integration tests, which know the crate by this name.
#[cfg(test)]
extern crate self as leveret;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/guides/embedding.md")]
struct Embedding;

#[cfg(doctest)]
#[doc = include_str!("../docs/guides/gateways.md")]
struct Gateways;

#[cfg(doctest)]
#[doc = include_str!("../docs/guides/work-queues.md")]
struct WorkQueues;
