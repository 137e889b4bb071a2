//! The report on a queue, for people: a heading for each question, and a list under it.

use std::io::{self, Write};

use super::Report;
use crate::analysis::route::fate::Fates;
use crate::analysis::route::fate::text::write_fates;
use crate::routing::{Publish, describe};
use crate::support::terminal::{self, Output, Palette, Tone, counted, quote, thousands};

/// How many entries each list shows. JSON has them all.
const SHOWN: usize = 10;

/// `fates` are those of `message`.
pub(super) fn print(report: &Report<'_>, fates: &Fates<'_>, message: &Publish) -> io::Result<()> {
    let mut page = Page { out: terminal::stdout(), palette: Palette::stdout() };
    let share = report.reached.zip(report.messages);
    let share = share.map(|(reached, all)| format!(": {} of {}", thousands(reached as u64), counted(all, "message")));
    let heading = format!("What reaches queue {} in vhost {}", quote(report.queue), quote(report.vhost));
    let ways = report.ways.iter().map(|way| entry(&way.description, way.messages, way.example.as_ref()));
    page.list(&(heading + &share.unwrap_or_default()), ways, "")?;

    let misses = report.near_misses.iter().map(|miss| entry(&miss.description, miss.messages, Some(&miss.example)));
    let no_miss = match report.messages {
        Some(_) => "No message of the sample misses it narrowly.",
        None => "Nothing that the other bindings take. Pass --messages to try real ones.",
    };
    page.list("What nearly reaches it", misses, no_miss)?;

    page.heading(&format!("What it does with {}, if no consumer accepts it", describe::message(message)))?;
    write_fates(&mut page.out, page.palette, fates)?;
    writeln!(page.out)?;

    let losses = report.losses.iter().map(|loss| entry(&loss.description, None, loss.example.as_ref()));
    page.list("Where it loses messages", losses, "No loss was found in the topology.")?;

    let duplicates = report.duplicates.iter().map(|it| entry(&it.description, None, Some(&it.example)));
    let no_duplicate = "None was found in the topology. A redelivery, or a publisher's retry, can still cause one.";
    page.list("How it can get duplicates", duplicates, no_duplicate)?;

    let findings = report.findings.iter();
    let findings =
        findings.map(|it| format!("{}[{}]: {}\n    fix: {}", it.severity.name(), it.rule, it.message, it.remedy));
    page.list("What `check` says about it", findings, "No error or warning.")?;
    report.caveats.iter().try_for_each(|caveat| writeln!(page.out, "{caveat}"))?;
    page.out.flush()
}

fn entry(description: &str, messages: Option<usize>, example: Option<&Publish>) -> String {
    let count = messages.map(|messages| format!(" ({})", counted(messages, "message"))).unwrap_or_default();
    let example = example.map(|example| format!("\n    example: {}", describe::message(example))).unwrap_or_default();
    format!("{description}{count}{example}")
}

struct Page {
    out: Output,
    palette: Palette,
}

impl Page {
    fn heading(&mut self, heading: &str) -> io::Result<()> {
        writeln!(self.out, "{}", self.palette.paint(Tone::Strong, heading))
    }

    fn list(
        &mut self,
        heading: &str,
        entries: impl ExactSizeIterator<Item = String>,
        if_empty: &str,
    ) -> io::Result<()> {
        self.heading(heading)?;
        let count = entries.len();
        entries.take(SHOWN).try_for_each(|entry| writeln!(self.out, "  {entry}"))?;
        if count == 0 {
            writeln!(self.out, "  {if_empty}")?;
        } else if count > SHOWN {
            writeln!(self.out, "  and {} more; --json lists them", thousands((count - SHOWN) as u64))?;
        }
        writeln!(self.out)
    }
}
