//! One load test, which accounts for every copy.
//!
//! A [`plan::Plan`] says where each message should go. The [`driver`] sends them through a [`backend`], keeping a
//! ledger of what arrives, and what it finds is assessed into a [`result::RunResult`].

mod assess;
pub mod backend;
mod churn;
mod consuming;
mod control;
pub mod driver;
pub mod engine;
mod expectation;
mod findings;
pub mod latency;
mod ledger;
mod monitor;
mod pace;
pub mod payload;
pub mod plan;
mod publishing;
pub mod result;
pub mod settings;
pub mod summary;
mod verdict;

use anyhow::Result;

pub use self::assess::Outcome;
use self::engine::Engines;
use self::payload::{Boxed, Inline};
use self::plan::Plan;
pub use self::settings::Settings;

/// Runs a plan on a fresh engine. One plan serves any rate, length, and number of threads.
pub fn follow(plan: &Plan, settings: &Settings) -> Result<Outcome> {
    settings.check()?;
    if plan.sizes().all(|size| size <= size_of::<Inline>()) {
        driver::drive(&Engines::<Inline>::start(plan, settings.engine)?, plan, settings)
    } else {
        driver::drive(&Engines::<Boxed>::start(plan, settings.engine)?, plan, settings)
    }
}
