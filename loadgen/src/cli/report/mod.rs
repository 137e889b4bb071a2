//! Writes a result as one HTML file that opens offline, for `--html`. `run`, `sweep`, `simulation` and `rounds` each
//! build one kind of page, from the shared parts in `page`, `chart`, `queues` and `topology`.
//!
//! A page is markup, one style sheet and inline SVG. It has no script and fetches nothing, and its content security
//! policy holds it to that. The templates escape whatever they are given, so users' names stay text.

mod chart;
mod page;
mod queues;
mod rounds;
mod run;
mod simulation;
mod sweep;
mod topology;

pub use self::rounds::rounds_page;
pub use self::run::run_page;
pub use self::simulation::simulation_page;
pub use self::sweep::sweep_page;
