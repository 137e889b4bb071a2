//! `"expect"` in a messages file, which makes each message a routing test.

use std::fmt;
use std::io::{self, Write};

use serde::Serialize;

use super::answer::Answer;
use crate::input::messages::Expectation;
use crate::routing::describe;
use crate::support::terminal::{Palette, Tone, counted, thousands};

/// How the queues that a message reached differ from the expected ones.
#[derive(Serialize)]
pub(super) struct Comparison<'a> {
    /// A refused message meets no expectation, not even that of no queue, because its publisher gets an error.
    met: bool,
    line: usize,
    missing: Vec<&'a str>,
    unexpected: Vec<&'a str>,
}

impl<'a> Comparison<'a> {
    pub fn of(Expectation { queues: expected, line }: &'a Expectation, answer: &Answer<'a>) -> Self {
        let reached = if let Answer::Routed(routed) = answer { &routed.queues[..] } else { &[] };
        let missing = expected.iter().map(String::as_str).filter(|queue| reached.binary_search(queue).is_err());
        let missing = Vec::from_iter(missing);
        let unexpected = Vec::from_iter(reached.iter().copied().filter(|&queue| !expected.contains(queue)));
        let met = matches!(answer, Answer::Routed(_)) && missing.is_empty() && unexpected.is_empty();
        Self { met, line: *line, missing, unexpected }
    }

    /// Writes a line, unless the expectation is met.
    pub fn write(&self, out: &mut impl Write, palette: Palette) -> io::Result<()> {
        if self.met {
            return Ok(());
        }
        let [missing, unexpected] = [&self.missing, &self.unexpected].map(|names| describe::names(names, usize::MAX));
        let fault = match (self.missing.is_empty(), self.unexpected.is_empty()) {
            (false, false) => format!("it should reach {missing}, and should not reach {unexpected}"),
            (false, true) => format!("it should reach {missing}"),
            (true, false) => format!("it should not reach {unexpected}"),
            (true, true) => "it should not be refused".to_owned(),
        };
        writeln!(out, "  {} (line {}): {fault}", palette.paint(Tone::Bad, "not as expected"), self.line)
    }
}

/// How many expectations there were, and how many were met. It displays as a sentence.
#[derive(Default)]
pub(super) struct Tally {
    all: usize,
    met: usize,
}

impl Tally {
    pub fn add(&mut self, comparison: &Comparison<'_>) {
        self.all += 1;
        self.met += usize::from(comparison.met);
    }

    pub fn are_all_met(&self) -> bool {
        self.met == self.all
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} met.", thousands(self.met as u64), counted(self.all, "expectation"))
    }
}
