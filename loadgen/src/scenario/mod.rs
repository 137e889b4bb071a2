//! Scenarios: TOML files that name a topology and describe its traffic. `docs/scenarios.md` is the reference.

pub mod fields;
mod file;
pub mod limits;
mod load;
mod queue;
mod stream;
mod template;
mod text;

pub use self::fields::Allowance;
pub use self::file::{Scenario, ScenarioFile};
pub use self::load::{Arrival, Load, Phase};
pub use self::queue::{Consumers, Pace};
