//! The figures that a load test produces, and their text for a terminal.
//!
//! [`RunResult`] is the document that `--json` prints, and [`Summary`] shows it on one screen. [`latency`] turns
//! histograms into percentiles. A run and a simulation describe their queues in the same way: [`History`] records a
//! queue's depth over time, [`per_queue`] works out its figures, and [`QueueTable`] lays them out. [`Caveats`]
//! says what either had to assume.

mod caveats;
mod history;
pub mod latency;
pub mod per_queue;
mod queue_table;
mod run_result;
mod summary;

pub use self::caveats::{Caveats, Play};
pub use self::history::{Curve, History};
pub use self::queue_table::{ABOUT_HEADINGS, DepthLines, HEADINGS, QueueTable, cells, write_table};
pub use self::run_result::{
    Churn, Copies, HeldBack, IdleBinding, Interval, LISTED, Latency, MOST_QUEUES, Percentile, PlayedPhase, QueueResult,
    RunResult, Shortfall, UnroutableKey, list_counts,
};
pub use self::summary::{
    ABOUT_COPIES, IN_PROCESS, Summary, write_caveats, write_ending, write_failures, write_provenance, write_rows,
    write_warnings,
};
