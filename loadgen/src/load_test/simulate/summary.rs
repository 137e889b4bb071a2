//! A simulation's result on one screen.

use std::fmt::{self, Display, Formatter};

use super::result::{CAVEAT, Simulation};
use crate::load_test::results::per_queue::notable;
use crate::load_test::results::{
    ABOUT_COPIES, DepthLines, QueueTable, list_counts, write_caveats, write_failures, write_rows, write_warnings,
};
use crate::support::terminal::{Palette, Tone, counted, escape, thousands};
use crate::support::units::{seconds, short};

const QUEUES_SHOWN: usize = 20;
const PHASES_SHOWN: usize = 6;

pub struct Summary<'a> {
    pub result: &'a Simulation,
    pub palette: Palette,
}

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { result, palette } = *self;
        write_warnings(f, palette, &result.warnings)?;
        writeln!(f, "{}, simulated: {}\n", palette.paint(Tone::Strong, escape(&result.source)), self.phases())?;

        let unroutable = (result.unroutable > 0).then(|| format!(", {} unroutable", thousands(result.unroutable)));
        let published = format!("{} in {}", thousands(result.published), seconds(result.publishing_seconds));
        write_rows(f, "Messages", [published + &unroutable.unwrap_or_default()])?;
        if result.expected > 0 {
            let about = palette.paint(Tone::Faint, ABOUT_COPIES).to_string();
            write_rows(f, "Copies", [list_counts(result.fates()), about])?;
        }
        let (label, meaning) = if result.partial {
            ("Stopped", "before the scenario had played out")
        } else {
            ("Finished", "when publishing had ended and no message moved any more")
        };
        write_rows(f, label, [format!("after {}, {meaning}", seconds(result.seconds))])?;

        let queues = &result.per_queue;
        if notable(queues).is_empty() {
            writeln!(f, "\n  No queue backs up, with the consumers that were described or assumed.")?;
        }
        write!(f, "{}", QueueTable { queues, rows: QUEUES_SHOWN, palette })?;
        writeln!(f, "{}", DepthLines { queues, rows: QUEUES_SHOWN })?;
        write_caveats(f, palette, &result.caveats)?;
        write_failures(f, palette, &result.failures)?;
        writeln!(f, "{}", palette.paint(Tone::Faint, CAVEAT))
    }
}

impl Summary<'_> {
    fn phases(&self) -> String {
        let phases = &self.result.phases;
        let shown =
            phases.iter().take(PHASES_SHOWN).map(|it| format!("{}/s for {}", short(it.rate), seconds(it.seconds)));
        let rest = (phases.len() > PHASES_SHOWN).then(|| counted(phases.len() - PHASES_SHOWN, "more phase"));
        shown.chain(rest).collect::<Vec<_>>().join(", then ")
    }
}
