//! The arguments with which `run` and `bench` take several sources, and repeat their measurements.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::input::messages::STANDARD_INPUT;
use crate::input::{SourceArgs, presets};
use crate::load_test::repeat::DEFAULT_ROUNDS;

/// Every source stays loaded, and each further one widens the intervals of all.
const MOST_SOURCES: usize = 16;

#[derive(clap::Args, Debug)]
pub struct RepeatArgs {
    #[command(flatten)]
    pub source: SourceArgs,

    /// More sources, to measure in turn with the first and say which is faster
    #[arg(value_name = "OTHER", value_hint = clap::ValueHint::FilePath)]
    others: Vec<String>,

    /// Measure each source this many times, and give the median and the spread [default: 16 for several sources]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    repeat: Option<u16>,
}

impl RepeatArgs {
    /// `None` for a single measurement of a single source.
    pub fn rounds(&self) -> Option<usize> {
        self.repeat.map(usize::from).or((!self.others.is_empty()).then_some(DEFAULT_ROUNDS))
    }

    /// The paths that these arguments name, if they are files.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.source.files().chain(self.others.iter().map(Path::new))
    }

    /// The sources to load, in the order of the command line. A URL among them may hold a password, so output uses
    /// the names of the loaded sources.
    pub fn names(&self) -> Result<Vec<&str>> {
        let mut names = vec![self.source.source.as_deref().unwrap_or(presets::DEFAULT)];
        names.extend(self.others.iter().map(String::as_str));
        ensure!(names.len() <= MOST_SOURCES, "{} sources were given, and the limit is {MOST_SOURCES}", names.len());

        let is_pipe = |path: &Path| path == Path::new(STANDARD_INPUT) || path.metadata().is_ok_and(|it| !it.is_file());
        ensure!(
            self.others.is_empty() || !self.source.messages.as_deref().is_some_and(is_pipe),
            "each source reads --messages for itself, so that has to be a file and not a pipe; save the messages first"
        );
        let from_standard_input = names.iter().filter(|&&name| name == STANDARD_INPUT).count();
        ensure!(from_standard_input <= 1, "standard input can hold only one of the sources");
        Ok(names)
    }
}
