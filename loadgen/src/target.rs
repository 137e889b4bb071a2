//! What a load test is aimed at.

use anyhow::Result;

#[cfg(feature = "amqp")]
use crate::amqp;
use crate::run::plan::Plan;
use crate::run::{self, Outcome, Settings};
use crate::traffic::Purpose;

pub enum Target {
    Engine,
    #[cfg(feature = "amqp")]
    Broker(amqp::Cluster, Box<amqp::BrokerArgs>),
}

impl Target {
    pub fn purpose(&self) -> Purpose {
        if matches!(self, Self::Engine) { Purpose::Engine } else { Purpose::Broker }
    }

    /// Runs a plan on a fresh engine, or on a fresh copy of its topology on the broker.
    pub fn follow(&self, plan: &Plan, settings: &Settings) -> Result<Outcome> {
        match self {
            Self::Engine => run::follow(plan, settings),
            #[cfg(feature = "amqp")]
            Self::Broker(cluster, args) => amqp::follow(cluster, args, plan, settings),
        }
    }
}
