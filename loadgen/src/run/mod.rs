//! One load test, which accounts for every copy.
//!
//! A [`plan::Plan`] says where each message should go. The [`driver`] sends them through a [`backend`], keeping a
//! ledger of what arrives, and what it finds is assessed into a [`result::RunResult`].

mod assess;
pub mod backend;
pub mod budget;
mod census;
mod churn;
mod consuming;
mod control;
mod dead_letters;
pub mod driver;
mod duty;
pub mod engine;
mod expectation;
mod findings;
pub mod history;
pub mod latency;
pub mod ledger;
pub mod monitor;
pub mod pace;
pub mod payload;
pub mod per_queue;
pub mod plan;
pub mod pool;
mod predict;
mod publishing;
pub mod queue;
pub mod queue_table;
pub mod result;
pub mod settings;
pub mod summary;
mod tally;
mod verdict;

use anyhow::Result;

pub use self::assess::Outcome;
use self::budget::Budget;
use self::engine::Engines;
use self::payload::{Boxed, Inline};
use self::plan::Plan;
pub use self::settings::Settings;

/// Runs a plan on a fresh engine. One plan serves any rate, length, and number of threads.
pub fn follow(plan: &Plan, settings: &Settings) -> Result<Outcome> {
    settings.check()?;
    Budget::check(plan, settings)?;
    if plan.sizes().all(|size| size <= size_of::<Inline>()) {
        driver::drive(&Engines::<Inline>::start(plan, settings)?, plan, settings)
    } else {
        driver::drive(&Engines::<Boxed>::start(plan, settings)?, plan, settings)
    }
}
