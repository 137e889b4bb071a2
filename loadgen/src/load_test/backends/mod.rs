//! The two things that a load test can run against: the in-process [`engine`], and a RabbitMQ broker (`amqp`).
//!
//! Each implements the traits in [`backend_api`](super::backend_api), and has a `follow` function that loads a plan's
//! topology and hands it to the driver. [`BackendChoice`] calls the one that the user asked for.

#[cfg(feature = "amqp")]
pub mod amqp;
pub mod engine;

use anyhow::Result;

use super::drive::Outcome;
use super::plan::{Plan, Settings};
use crate::input::traffic::Purpose;

/// The backend that the flags asked for.
pub enum BackendChoice {
    Engine,
    #[cfg(feature = "amqp")]
    Broker(amqp::Cluster, Box<amqp::BrokerArgs>),
}

impl BackendChoice {
    pub fn purpose(&self) -> Purpose {
        if matches!(self, Self::Engine) { Purpose::Engine } else { Purpose::Broker }
    }

    /// Runs a plan on a fresh engine, or on a fresh copy of its topology on the broker.
    pub fn follow(&self, plan: &Plan, settings: &Settings) -> Result<Outcome> {
        match self {
            Self::Engine => engine::follow(plan, settings),
            #[cfg(feature = "amqp")]
            Self::Broker(cluster, args) => amqp::follow(cluster, args, plan, settings),
        }
    }
}
