//! `diff` for people: the changes grouped by cause, losses first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use super::comparison::Change;
use super::{NOT_PROOF, Report};
use crate::describe;
use crate::terminal::{self, Palette, Tone, counted};

/// How much is printed.
struct Shown {
    groups: usize,
    causes: usize,
    messages: usize,
    queues: usize,
}

const FEW: Shown = Shown { groups: 20, causes: 4, messages: 3, queues: 6 };
const ALL: Shown = Shown { groups: usize::MAX, causes: usize::MAX, messages: usize::MAX, queues: usize::MAX };

pub(super) fn print(report: &Report, all: bool) -> io::Result<()> {
    let (mut out, palette, shown) = (terminal::stdout(), Palette::stdout(), if all { ALL } else { FEW });
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for change in &report.changes {
        by_cause.entry((&change.causes, &change.message.vhost)).or_default().push(change);
    }
    let mut groups: Vec<_> = by_cause.into_values().collect();
    groups.sort_by_cached_key(|changes| Reverse((changes.iter().any(|change| is_loss(change)), changes.len())));

    for changes in groups.iter().take(shown.groups) {
        write_group(&mut out, palette, changes, &shown)?;
    }
    if groups.len() > shown.groups {
        writeln!(out, "… and {}; --all or --json lists them\n", counted(groups.len() - shown.groups, "more group"))?;
    }

    let tried = counted(report.messages_tried, "message");
    if report.changes.is_empty() {
        writeln!(out, "No differences in {tried}.\n{NOT_PROOF}")?;
    } else {
        let (changed, groups) = (counted(report.changes.len(), "message"), counted(groups.len(), "group"));
        let losses = terminal::thousands(report.changes.iter().filter(|change| is_loss(change)).count() as u64);
        writeln!(out, "{changed} routed differently, in {groups}; {losses} with a loss. Tried {tried}.")?;
    }
    out.flush()
}

fn is_loss(change: &Change) -> bool {
    !change.lost.is_empty() || change.new_error.is_some()
}

fn write_group(out: &mut impl Write, palette: Palette, changes: &[&Change], shown: &Shown) -> io::Result<()> {
    let causes = &changes[0].causes;
    for (place, cause) in causes.iter().take(shown.causes).enumerate() {
        writeln!(out, "{} {}", if place == 0 { "Because" } else { "    and" }, palette.paint(Tone::Strong, cause))?;
    }
    if causes.len() > shown.causes {
        writeln!(out, "    and {}", counted(causes.len() - shown.causes, "more edit"))?;
    }

    for change in changes.iter().take(shown.messages) {
        writeln!(out, "  {}", describe::message(&change.message))?;
        for (tone, verb, queues) in [(Tone::Bad, "loses", &change.lost), (Tone::Good, "gains", &change.gained)] {
            if !queues.is_empty() {
                writeln!(out, "    {} {}", palette.paint(tone, verb), describe::names(queues, shown.queues))?;
            }
        }
        match (change.old_error, change.new_error) {
            (_, Some(code)) => writeln!(out, "    {} ({code})", palette.paint(Tone::Bad, "is now refused"))?,
            (Some(code), None) => writeln!(out, "    is no longer refused ({code})")?,
            (None, None) if change.stranded => writeln!(out, "    {}", palette.paint(Tone::Bad, "is now unroutable"))?,
            (None, None) => {}
        }
    }
    if changes.len() > shown.messages {
        writeln!(out, "  … and {}", counted(changes.len() - shown.messages, "more message"))?;
    }
    writeln!(out)
}
