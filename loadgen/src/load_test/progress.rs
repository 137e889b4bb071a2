//! The progress bar that a run and a simulation show.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::plan::Settings;

/// A line of live progress on standard error. It draws nothing unless that is a terminal.
pub fn progress_bar(settings: &Settings, label: &'static str) -> ProgressBar {
    if !settings.progress {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{prefix} {bar:12} {wide_msg}").expect("the template is valid");
    let bar = ProgressBar::new(1000).with_style(style).with_prefix(label).with_finish(ProgressFinish::AndClear);
    bar.tick();
    bar
}
