//! How these commands give their result.

use std::fmt::Display;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use crate::load_test::repeat::{Measurement, Repeated, Summary};
use crate::support::terminal::{self, Palette};

#[derive(clap::Args, Debug)]
pub struct OutputArgs {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    /// Write a report that opens offline in a browser
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

impl OutputArgs {
    /// Prints a result as JSON, with its warnings and failures on standard error, or else as `text`.
    pub fn print(
        &self,
        result: &impl Serialize,
        warnings: &[String],
        failures: &[String],
        text: impl Display,
    ) -> Result<ExitCode> {
        if self.json {
            warnings.iter().for_each(terminal::warn);
            failures.iter().for_each(terminal::error);
            terminal::print_json(result)?;
        } else {
            terminal::print(text)?;
        }
        Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// Prints the result of sources that were measured in turn.
    pub fn print_rounds<M: Measurement>(&self, result: &Repeated<M>) -> Result<ExitCode> {
        self.print(result, &result.warnings, &result.failures, Summary { result, palette: Palette::stdout() })
    }
}
