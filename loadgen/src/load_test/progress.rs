//! The progress bar that a run, a simulation and repeated measurements show.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::plan::Settings;

/// A line of live progress on standard error. It draws nothing unless that is a terminal.
pub fn progress_bar(settings: &Settings, label: &'static str) -> ProgressBar {
    if settings.progress { bar(label, 1000) } else { ProgressBar::hidden() }
}

/// The same line, for work that has so many `steps`.
pub fn bar(label: &'static str, steps: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {bar:12} {wide_msg}").expect("the template is valid");
    let bar = ProgressBar::new(steps).with_style(style).with_prefix(label).with_finish(ProgressFinish::AndClear);
    bar.tick();
    bar
}
