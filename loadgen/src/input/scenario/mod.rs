//! Reads scenarios, which are TOML files that name a topology and describe its traffic.
//! `docs/reference/scenarios.md` is the reference.
//!
//! [`ScenarioFile`] parses the file, and checks it against its topology to make a [`Scenario`]. `load`, `queue` and
//! `stream` each read one kind of table, and `names` matches queue names that have a `*`. `text` keeps the file's text,
//! so that an error can give its line.

pub mod fields;
mod file;
pub mod limits;
mod load;
mod names;
mod queue;
mod stream;
mod template;
mod text;

pub use self::fields::{Allowance, Delay};
pub use self::file::{Scenario, ScenarioFile};
pub use self::load::{Arrival, Load, Phase};
pub use self::names::QueueNames;
pub use self::queue::{Consumers, Pace};
