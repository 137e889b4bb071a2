//! How these commands end.

use std::fmt::Display;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use crate::terminal;

/// Prints a result as JSON, with its warnings and failures on standard error, or else as `text`.
pub fn print(json: bool, result: &impl Serialize, notices: [&[String]; 2], text: impl Display) -> Result<ExitCode> {
    let [warnings, failures] = notices;
    if json {
        warnings.iter().for_each(terminal::warn);
        failures.iter().for_each(terminal::error);
        terminal::print_json(result)?;
    } else {
        terminal::print(text)?;
    }
    Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
