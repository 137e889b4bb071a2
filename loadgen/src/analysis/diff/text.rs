//! `diff` for people: messages grouped by cause with losses first, then dead letters, settings and the verdict.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use ahash::RandomState;
use indexmap::{IndexMap, IndexSet};
use leveret::Value;

use super::report::{Change, DeadLetterChange, Report, SettingChange, SettingEdit, Undecided, Unreplicated};
use crate::routing::describe;
use crate::support::terminal::{self, Output, Palette, Tone, counted, escape, quote, thousands};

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
    let mut page = Page { out: terminal::stdout(), palette: Palette::stdout(), shown: if all { ALL } else { FEW } };
    let groups = by_cause(&report.changes);
    page.first_few(&groups, "more group", |page, changes| page.group(changes))?;
    page.first_few(&report.dead_letters, "more dead-letter route", Page::dead_letter)?;
    page.first_few(&by_edit(&report.settings), "more changed setting", Page::setting)?;
    page.unreplicated(&report.unreplicated)?;
    page.redeclarations(&report.settings)?;
    page.first_few(&report.undecided, "more undecided exchange", Page::undecided)?;
    page.verdict(report, groups.len())?;
    page.out.flush()
}

fn by_cause(changes: &[Change]) -> Vec<Vec<&Change>> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for change in changes {
        by_cause.entry((&change.causes, &change.message.vhost)).or_default().push(change);
    }
    let mut groups: Vec<_> = by_cause.into_values().collect();
    groups.sort_by_cached_key(|changes| Reverse((changes.iter().any(|change| is_loss(change)), changes.len())));
    groups
}

fn is_loss(change: &Change) -> bool {
    !change.lost.is_empty() || change.new_error.is_some()
}

/// Exchanges, queues or policies of one vhost.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Objects<'a> {
    kind: &'static str,
    vhost: Option<&'a str>,
}

type Alike<'a> = ((Objects<'a>, &'a SettingEdit), Vec<&'a Arc<str>>);

impl<'a> Objects<'a> {
    fn like(change: &'a SettingChange) -> Self {
        Self { kind: change.kind, vhost: change.vhost.as_deref() }
    }

    /// `queues "a", "b" in vhost "shop"`.
    fn named(self, names: &[&Arc<str>], most: usize) -> String {
        let kind = match (self.kind, names.len()) {
            (kind, 1) => kind.to_owned(),
            ("policy", _) => "policies".to_owned(),
            (kind, _) => format!("{kind}s"),
        };
        format!("{kind} {}{}", describe::names(names, most), in_vhost(self.vhost))
    }
}

fn by_edit(changes: &[SettingChange]) -> Vec<Alike<'_>> {
    let mut by_edit = IndexMap::<_, Vec<_>, RandomState>::default();
    for change in changes {
        by_edit.entry((Objects::like(change), &change.edit)).or_default().push(&change.name);
    }
    by_edit.into_iter().collect()
}

fn in_vhost(vhost: Option<&str>) -> String {
    vhost.map(|vhost| format!(" in vhost {}", quote(vhost))).unwrap_or_default()
}

struct Page {
    out: Output,
    palette: Palette,
    shown: Shown,
}

impl Page {
    /// Writes each of the first few `items` as a paragraph.
    fn first_few<T>(&mut self, items: &[T], more: &str, write: fn(&mut Self, &T) -> io::Result<()>) -> io::Result<()> {
        for item in items.iter().take(self.shown.groups) {
            write(self, item)?;
            writeln!(self.out)?;
        }
        if items.len() > self.shown.groups {
            writeln!(
                self.out,
                "… and {}; --all or --json lists them\n",
                counted(items.len() - self.shown.groups, more)
            )?;
        }
        Ok(())
    }

    fn group(&mut self, changes: &[&Change]) -> io::Result<()> {
        let (Self { out, palette, shown }, causes) = (self, &changes[0].causes);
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
            let bad = |text| palette.paint(Tone::Bad, text);
            match (change.old_error, change.new_error) {
                (_, Some(code)) => writeln!(out, "    {} ({code})", bad("is now refused"))?,
                (Some(code), None) => writeln!(out, "    is no longer refused ({code})")?,
                (None, None) if change.stranded => writeln!(out, "    {}", bad("is now unroutable"))?,
                (None, None) => {}
            }
        }
        if changes.len() > shown.messages {
            writeln!(out, "  … and {}", counted(changes.len() - shown.messages, "more message"))?;
        }
        Ok(())
    }

    fn dead_letter(
        &mut self,
        DeadLetterChange { queue, message, reason, old, new }: &DeadLetterChange,
    ) -> io::Result<()> {
        let Self { out, palette, shown } = self;
        writeln!(
            out,
            "Dead letters of {} go elsewhere",
            palette.paint(Tone::Strong, format!("queue {}", quote(queue)))
        )?;
        writeln!(out, "  {}, once it dies there ({reason})", describe::message(message))?;
        match old[..] {
            [] => writeln!(out, "    was lost")?,
            _ => writeln!(out, "    went to {}", describe::names(old, shown.queues))?,
        }
        match new[..] {
            [] => writeln!(out, "    {}", palette.paint(Tone::Bad, "is now lost")),
            _ => writeln!(out, "    now goes to {}", describe::names(new, shown.queues)),
        }
    }

    fn setting(&mut self, ((objects, edit), names): &Alike<'_>) -> io::Result<()> {
        let value = |value: &Option<Value>, origin: &Option<String>| match value.as_ref().zip(origin.as_ref()) {
            Some((value, origin)) => format!("{} ({origin})", describe::json(value)),
            None => "not set".to_owned(),
        };
        let setting = self.palette.paint(Tone::Strong, escape(&edit.setting));
        writeln!(self.out, "Setting {setting} of {}", objects.named(names, self.shown.queues))?;
        writeln!(self.out, "  {} → {}", value(&edit.old, &edit.old_origin), value(&edit.new, &edit.new_origin))
    }

    fn unreplicated(&mut self, queues: &[Unreplicated]) -> io::Result<()> {
        for of_vhost in queues.chunk_by(|a, b| a.vhost == b.vhost) {
            let objects = Objects { kind: "queue", vhost: of_vhost[0].vhost.as_deref() };
            let names = objects.named(&Vec::from_iter(of_vhost.iter().map(|it| &it.queue)), self.shown.groups);
            let verb = if of_vhost.len() == 1 { "is" } else { "are" };
            writeln!(self.out, "The {names} {verb} {}", self.palette.paint(Tone::Bad, "no longer replicated"))?;
            writeln!(
                self.out,
                "  One node holds a queue's messages, which are out of reach while that node is down.\n"
            )?;
        }
        Ok(())
    }

    fn redeclarations(&mut self, changes: &[SettingChange]) -> io::Result<()> {
        let mut by_kind = IndexMap::<_, IndexSet<_, RandomState>, RandomState>::default();
        for change in changes.iter().filter(|change| change.edit.redeclare) {
            by_kind.entry(Objects::like(change)).or_default().insert(&change.name);
        }
        if by_kind.is_empty() {
            return Ok(());
        }
        let advice = self.palette.paint(Tone::Warning, "Delete and declare again");
        writeln!(self.out, "{advice}, since a broker never changes a declaration and an import skips it")?;
        for (objects, names) in by_kind {
            let loss = if objects.kind == "queue" { "messages and bindings are" } else { "bindings are" };
            let names = objects.named(&Vec::from_iter(names), self.shown.groups);
            writeln!(self.out, "  {names}: {loss} lost")?;
        }
        writeln!(self.out)
    }

    fn undecided(&mut self, Undecided { vhost, exchange, reason }: &Undecided) -> io::Result<()> {
        let (label, vhost) = (self.palette.paint(Tone::Warning, "Undecided"), in_vhost(vhost.as_deref()));
        writeln!(self.out, "{label} for exchange {}{vhost}: {reason}", quote(exchange))
    }

    fn verdict(&mut self, report: &Report, groups: usize) -> io::Result<()> {
        let (out, tried) = (&mut self.out, counted(report.messages_tried, "message"));
        let is_sample = report.is_sample;
        if !report.changes.is_empty() {
            let (changed, groups) = (counted(report.changes.len(), "message"), counted(groups, "group"));
            let losses = thousands(report.changes.iter().filter(|change| is_loss(change)).count() as u64);
            let tried = if is_sample { format!(" Tried {tried}.") } else { String::new() };
            writeln!(out, "{changed} routed differently, in {groups}; {losses} with a loss.{tried}")?;
        } else if report.proven && report.has_differences() {
            writeln!(out, "Proven for all keys and headers: every publish reaches the same queues.")?;
        } else if report.proven {
            writeln!(out, "No differences. Proven for all keys and headers, and no setting differs.")?;
        } else if is_sample && report.has_differences() {
            writeln!(out, "Every publish reaches the same queues, of {tried} tried.")?;
        } else if is_sample {
            writeln!(out, "No differences in {tried}.")?;
        }
        if let Some(note) = report.note {
            writeln!(out, "{note}")?;
        }
        if !report.dead_letters.is_empty() {
            writeln!(out, "Dead letters go elsewhere from {}.", counted(report.dead_letters.len(), "queue"))?;
        }
        if !report.settings.is_empty() {
            writeln!(out, "{} changed.", counted(report.settings.len(), "setting"))?;
        }
        if report.ignored > 0 {
            writeln!(out, "Left out by --ignore: {}.", counted(report.ignored, "name"))?;
        }
        if !report.not_examined.is_empty() {
            writeln!(out, "Not examined: {}.", report.not_examined.join("; "))?;
        }
        if report.changes_a_link() {
            writeln!(out, "Not proven: a shovel or federation changes, so messages may end up elsewhere.")?;
        }
        if !report.undecided.is_empty() {
            let exchanges: IndexSet<_, RandomState> =
                report.undecided.iter().map(|it| (&it.vhost, &it.exchange)).collect();
            let count = counted(exchanges.len(), "exchange");
            writeln!(out, "Not proven: {count} undecided. Try your own traffic there with --messages.")?;
        }
        match report.loss {
            Some(true) => writeln!(out, "Failed: a queue loses messages or may do so, or must be declared again.")?,
            Some(false) => writeln!(out, "Passed: no queue loses a route, and nothing must be declared again.")?,
            None => {}
        }
        Ok(())
    }
}
