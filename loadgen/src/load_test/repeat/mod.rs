//! Measures one or more sources again and again, in turn, and says which is the fastest.
//!
//! [`take_turns`] plays the rounds, and each round measures every source once. `ranking` compares the sources round by
//! round, and puts the outcome into one sentence. [`Repeated`] is the document that `--json` prints, and [`Summary`]
//! shows it in a terminal. What one turn measures is up to a [`Measurement`]: `runs` has that for `run`, and
//! [`bench`](super::bench) has its own.

mod ranking;
mod result;
mod runs;
mod summary;

use anyhow::{Context, Result};

pub use self::result::{Column, Contender, Figure, Measurement, Repeated, Rounds};
pub use self::runs::deciding_figure;
pub use self::summary::{Summary, about_intervals, rows};
use super::progress::bar;
use super::statistics::order;
use crate::support::interrupt;
use crate::support::terminal::clip;

/// Enough rounds to find a difference of 1.5 times on a noisy machine. The tests of `ranking` hold it to that.
pub const DEFAULT_ROUNDS: usize = 16;

/// Measures each of the named sources once in every round. `measure` gets the index of a source.
///
/// Ctrl-C, an error or a measurement that ends early stops the rounds, and the unfinished round is left out. An error in
/// the first round is returned, because there is nothing to report yet.
pub fn take_turns<M: Measurement>(
    names: &[String],
    rounds: usize,
    mut measure: impl FnMut(usize) -> Result<M>,
) -> Result<Rounds<M>> {
    let mut played = Rounds::new(names);
    let progress = bar("measuring", (rounds * names.len()) as u64);
    interrupt::defer();
    for round in 0..rounds {
        let mut turns = Vec::new();
        for source in order(round, names.len()) {
            if interrupt::requested() {
                return Ok(played.cut_short(None));
            }
            let name = &played.labels[source];
            progress.set_message(format!("round {} of {rounds}: {}", round + 1, clip(name, 80)));
            match measure(source).and_then(M::finished).with_context(|| name.clone()) {
                Ok(measurement) => turns.push((source, measurement)),
                Err(_) if interrupt::requested() => return Ok(played.cut_short(None)),
                Err(error) if round == 0 && !error.is::<result::EndedEarly>() => return Err(error),
                Err(error) => return Ok(played.cut_short(Some(format!("{error:#}")))),
            }
            progress.inc(1);
        }
        for (source, measurement) in turns {
            played.by_source[source].push(measurement);
        }
    }
    Ok(played)
}
