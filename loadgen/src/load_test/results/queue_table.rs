//! The queues' figures as a table, for a terminal and for a page alike.

use std::fmt::{self, Display, Formatter};

use super::history::Curve;
use super::per_queue::{PerQueue, QueueFigures, Reading, notable};
use crate::support::terminal::{Palette, Tone, clip, counted, thousands};
use crate::support::units::seconds;

pub const HEADINGS: [&str; 9] =
    ["Consumers", "Needed", "Received", "Dead-lettered", "Dropped", "Left", "Peak depth", "Longest wait", "Drain"];

/// Explains the headings that are too short to explain themselves.
pub const ABOUT_HEADINGS: &str =
    "Needed: the fewest consumers that keep up. Left: still queued at the end. Drain: from the peak until empty.";

const NAME_WIDTH: usize = 32;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const CURVE_WIDTH: usize = 48;

/// One for each of the [`HEADINGS`].
pub fn cells(queue: &QueueFigures) -> [String; 9] {
    let consumers = match queue.reading {
        Reading::Consumed | Reading::Unread => thousands(queue.consumers as u64),
        Reading::Stalled => "stalled".into(),
        Reading::DelayQueue => "0 (delay)".into(),
    };
    [
        consumers,
        queue.consumers_needed.map_or("-".into(), thousands),
        thousands(queue.received),
        thousands(queue.dead_lettered),
        thousands(queue.dropped),
        thousands(queue.depth),
        thousands(queue.peak_depth),
        seconds(queue.longest_wait_seconds),
        queue.drain_seconds.map_or("never".into(), seconds),
    ]
}

/// The first `rows` of the notable queues. It prints nothing if there are none.
pub struct QueueTable<'a> {
    pub queues: &'a PerQueue,
    pub rows: usize,
    pub palette: Palette,
}

impl Display for QueueTable<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let notable = notable(self.queues);
        if notable.is_empty() {
            return Ok(());
        }
        let row = |name: String, cells: [String; 9]| [name].into_iter().chain(cells).collect::<Vec<_>>();
        let mut rows = vec![row("Queue".into(), HEADINGS.map(String::from))];
        rows.extend(notable.iter().take(self.rows).map(|&(name, queue)| row(clip(name, NAME_WIDTH), cells(queue))));
        writeln!(f)?;
        write_table(f, self.palette, &rows)?;
        if let more @ 1.. = notable.len().saturating_sub(self.rows) {
            writeln!(f, "  and {}: see --json", counted(more, "more queue"))?;
        }
        writeln!(f, "  {}", self.palette.paint(Tone::Faint, ABOUT_HEADINGS))
    }
}

/// Lines up `rows`, the first of which holds the headings. The first column is set to the left, and the rest to the right.
pub fn write_table(f: &mut Formatter, palette: Palette, rows: &[Vec<String>]) -> fmt::Result {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &[String]| {
        let figures = (1..row.len()).map(|column| format!("  {:>1$}", row[column], width(column)));
        format!("  {:<2$}{}", row[0], figures.collect::<String>(), width(0))
    };
    writeln!(f, "{}", palette.paint(Tone::Faint, line(&rows[0])))?;
    rows[1..].iter().try_for_each(|row| writeln!(f, "{}", line(row)))
}

/// A line of bars for each of the first `rows` notable queues that backed up.
pub struct DepthLines<'a> {
    pub queues: &'a PerQueue,
    pub rows: usize,
}

impl Display for DepthLines<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let curves = notable(self.queues).into_iter().take(self.rows);
        let curves: Vec<_> =
            curves.filter_map(|(name, queue)| Some((clip(name, NAME_WIDTH), queue.backlog_curve()?))).collect();
        let Some(width) = curves.iter().map(|(name, _)| name.chars().count()).max() else { return Ok(()) };
        writeln!(f, "\n  Depth over time")?;
        for (name, curve) in curves {
            let length = seconds(curve.step_seconds * curve.depths.len() as f64);
            let peak = thousands(curve.depths.iter().copied().max().unwrap_or(0));
            writeln!(f, "  {name:<width$}  {}  up to {peak}, over {length}", bars(curve))?;
        }
        Ok(())
    }
}

fn bars(Curve { depths, .. }: &Curve) -> String {
    let peak = depths.iter().copied().max().unwrap_or(0).max(1);
    let bar = |column: usize| {
        let steps = column * depths.len() / CURVE_WIDTH..((column + 1) * depths.len()).div_ceil(CURVE_WIDTH);
        let depth = depths[steps].iter().copied().max().unwrap_or(0);
        BARS[(depth * (BARS.len() as u64 - 1)).div_ceil(peak) as usize]
    };
    (0..CURVE_WIDTH).map(bar).collect()
}
