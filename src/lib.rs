//! A lock-free routing engine with RabbitMQ's exchange rules.

#![warn(missing_docs, missing_debug_implementations)]

#[cfg(feature = "definitions")]
pub mod definitions;
pub mod explain;
pub mod limits;

mod cpu;
mod engine;
mod error;
mod hash;
mod headers;
mod id;
mod matching;
mod persistent;
mod router;
mod snapshot;
mod sync;
mod topology;
mod value;

pub use engine::{
    Batch, Builder, ConsumeError, Consumer, Delivery, Engine, EngineError, EngineStats, Envelope, ExchangeStats,
    Flushed, Group, Membership, Message, PublishError, Publisher, QueueStats, RecvError, Refusal, Returned,
};
pub use error::{RouteError, TopologyError};
pub use headers::Headers;
pub use id::{ExchangeId, ExchangeRef, QueueId};
pub use limits::LimitError;
pub use matching::{HeaderTests, MatchMode};
pub use router::{Edit, Reader, Router};
pub use snapshot::{Hop, Query, Routes, Scratch, Snapshot, routing_keys};
pub use sync::Wait;
pub use topology::{
    Binding, Destination, Exchange, ExchangeKind, ExchangeOptions, Overflow, Queue, QueueOptions, Topology,
};
pub use value::{Header, Value};
