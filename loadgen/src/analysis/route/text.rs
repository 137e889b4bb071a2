//! `route` for people: a line for each message, or with `--explain` a paragraph.

use std::io::{self, Write};

use leveret::explain::{Alternate, Step};
use leveret::policy::Origin;
use leveret::{Binding, ExchangeKind};

use super::answer::{Answer, Routed};
use super::fate::text::{write_fates, write_journey};
use crate::routing::{Publish, describe};
use crate::support::terminal::{Palette, Tone, counted, escape, quote};

pub(super) fn write(
    out: &mut impl Write,
    palette: Palette,
    message: &Publish,
    answer: &Answer<'_>,
    caveats: &[String],
) -> io::Result<()> {
    write!(out, "{}", palette.paint(Tone::Strong, describe::message(message)))?;
    let Routed { queues, steps, fates, journey, .. } = match answer {
        Answer::Routed(routed) => routed,
        Answer::Refused { code, reason } => {
            return writeln!(out, ": {} ({code}): {}", palette.paint(Tone::Bad, "refused"), escape(reason));
        }
    };
    match steps {
        None => write!(out, ": ")?,
        Some(steps) => {
            writeln!(out)?;
            steps.iter().try_for_each(|step| write_step(out, palette, step, queues.is_empty()))?;
            write!(out, "  ")?;
        }
    }
    if queues.is_empty() && message.is_direct_reply() {
        writeln!(out, "no queue")?;
    } else if queues.is_empty() {
        writeln!(out, "{}", palette.paint(Tone::Warning, "unroutable"))?;
    } else {
        let count = palette.paint(Tone::Good, counted(queues.len(), "queue"));
        writeln!(out, "{count}: {}", describe::names(queues, usize::MAX))?;
    }
    caveats.iter().try_for_each(|caveat| writeln!(out, "  {caveat}"))?;
    fates.iter().flatten().try_for_each(|fates| write_fates(out, palette, fates))?;
    journey.iter().try_for_each(|journey| write_journey(out, palette, journey))
}

fn write_step(out: &mut impl Write, palette: Palette, step: &Step<'_>, unroutable: bool) -> io::Result<()> {
    let kind = &step.exchange.options.kind;
    if step.exchange.name.is_empty() {
        let found = if unroutable { "no queue is named by the key" } else { "delivers by queue name" };
        writeln!(out, "  default exchange: {found}")?;
    } else {
        let outcome = match (step.matched.len(), step.bindings) {
            (_, 0) => "it has no bindings".into(),
            (matched, all) => format!("{matched} of {} matched", counted(all, "binding")),
        };
        writeln!(out, "  exchange {} ({}): {outcome}", quote(&step.exchange.name), escape(kind.as_str()))?;
    }

    for binding in &step.matched {
        writeln!(out, "    {} {}", palette.paint(Tone::Good, "matched"), arrow(binding, kind))?;
    }
    for miss in &step.nearest {
        writeln!(out, "    {} {}", palette.paint(Tone::Warning, "nearest"), arrow(miss.binding, kind))?;
        for reason in &miss.reasons {
            writeln!(out, "            {}", escape(&reason.to_string()))?;
        }
    }

    let (name, outcome) = match step.alternate {
        Some(Alternate::Taken(name)) => (name, "takes over"),
        Some(Alternate::Missing(name)) => (name, "does not exist"),
        // Worth a line only where someone wonders why it caught nothing.
        Some(Alternate::Suppressed(name)) if unroutable => (name, "is not used, because a binding matched"),
        _ => return Ok(()),
    };
    let origin = match step.exchange.alternate_setting().map(|setting| setting.origin) {
        Some(Origin::Policy(policy)) => format!(" ({})", describe::policy(policy)),
        _ => String::new(),
    };
    writeln!(out, "    alternate exchange {}{origin} {outcome}", quote(name))
}

fn arrow(binding: &Binding, kind: &ExchangeKind) -> String {
    let condition = match kind {
        ExchangeKind::Fanout => "always".into(),
        ExchangeKind::ConsistentHash => format!("by hash (weight {})", escape(&binding.key)),
        ExchangeKind::ModulusHash => "by hash".into(),
        _ => describe::condition(binding, kind),
    };
    format!("{condition} -> {}", describe::destination(&binding.destination))
}
