//! The sources' figures as a table, for a terminal and for a page alike.

use std::fmt::{self, Display, Formatter};

use super::ranking::LEAST_RATIO;
use super::result::{Contender, Measurement, Repeated};
use crate::load_test::results::{write_caveats, write_failures, write_provenance, write_table, write_warnings};
use crate::load_test::statistics::{Ratio, Spread};
use crate::support::terminal::{Palette, Tone, clip, counted, escape};

const NAME_WIDTH: usize = 48;

/// The headings, and then a row for each source. The deciding figure comes first.
pub fn rows<M: Measurement>(result: &Repeated<M>) -> Vec<Vec<String>> {
    let deciding = &result.figure.column;
    let others = || M::COLUMNS.iter().filter(|column| column.heading != deciding.heading);
    let headings = ["Source", deciding.heading, "Middle half"].into_iter().chain(others().map(|it| it.heading));
    let row = |contender: &Contender<M>| {
        let Spread { p25, median, p75, .. } = contender.spread;
        let [p25, median, p75] = [p25, median, p75].map(deciding.format);
        let mut row = vec![clip(&contender.label, NAME_WIDTH), median, format!("{p25} to {p75}")];
        row.extend(others().map(|column| (column.format)(contender.median_of(column.read))));
        row
    };
    let mut rows = vec![headings.map(String::from).collect::<Vec<_>>()];
    rows.extend(result.results.iter().map(row));

    if result.results.iter().any(|contender| contender.relative_speed.is_some()) {
        rows[0].push("Speed against the first".into());
        let show = |Ratio { ratio, low, high }| format!("{ratio:.2}× ({low:.2} to {high:.2})");
        for (row, contender) in rows[1..].iter_mut().zip(&result.results) {
            row.push(contender.relative_speed.map_or("-".into(), show));
        }
    }
    rows
}

/// What the verdict rests on, in a sentence or two.
pub fn about_intervals<M>(result: &Repeated<M>) -> String {
    let (heading, confidence) = (result.figure.column.heading, 100.0 * result.confidence);
    let basis = format!("Judged round by round on \"{heading}\", with {confidence:.0}% confidence.");
    if result.fastest.is_some() {
        return basis;
    }
    let least = 100.0 * (LEAST_RATIO - 1.0);
    format!("{basis}\nA larger --repeat narrows the range. A difference within {least:.0}% stays inconclusive.")
}

pub struct Summary<'a, M> {
    pub result: &'a Repeated<M>,
    pub palette: Palette,
}

impl<M: Measurement> Display for Summary<'_, M> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { result, palette } = *self;
        write_warnings(f, palette, &result.warnings)?;
        if result.rounds > 0 {
            writeln!(f, "Medians of {}", counted(result.rounds, "round"))?;
            result.conditions().iter().try_for_each(|conditions| writeln!(f, "{}", escape(conditions)))?;
            writeln!(f)?;
            write_table(f, palette, &rows(result))?;
            writeln!(f)?;
        }
        if result.results.len() > 1 {
            let tone = if result.fastest.is_some() { Tone::Strong } else { Tone::Warning };
            writeln!(f, "{}", palette.paint(tone, escape(&result.verdict)))?;
            writeln!(f, "{}\n", palette.paint(Tone::Faint, about_intervals(result)))?;
        }
        write_caveats(f, palette, &result.caveats)?;
        write_failures(f, palette, &result.failures)?;
        let caveat = result.results[0].runs.first().and_then(M::caveat);
        write_provenance(f, palette, &result.provenance, caveat)
    }
}
