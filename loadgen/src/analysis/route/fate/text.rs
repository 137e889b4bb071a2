//! What queues do with a message, in words.

use std::io::{self, Write};

use leveret::dead_letter::DeadLetterError;
use leveret::policy::Standing;
use leveret::{DeathReason, Overflow, Queue, QueueSettings, RouteError};

use super::{Fates, Journey, MOST_STOPS, Next, Outcome, Stop};
use crate::routing::{describe, follow};
use crate::support::terminal::{Palette, Tone, counted, escape, quote, thousands};

/// How many queues a line names.
const NAMED: usize = 10;
/// Deeper stops of a journey are indented no further.
const MOST_INDENTS: usize = 20;

pub fn write_fates(out: &mut impl Write, palette: Palette, fates: &Fates<'_>) -> io::Result<()> {
    let (queue, settings) = (fates.queue, fates.settings);
    let outcome = |reason| fates.on(reason).map(|it| format!("{}{}", outcome(palette, queue, it), destinations(it)));
    writeln!(out, "  queue {}: {}{}", quote(&queue.name), settings.queue_type, origin(queue, "queue-type"))?;
    writeln!(out, "    on reject: {}", outcome(DeathReason::Rejected).unwrap_or_default())?;
    match outcome(DeathReason::Expired) {
        Some(outcome) => writeln!(out, "    on expiry {}: {outcome}", after_ttl(queue, settings))?,
        None => writeln!(out, "    on expiry: it has no TTL")?,
    }
    match (limits(queue, settings), outcome(DeathReason::MaxLength)) {
        (None, _) => writeln!(out, "    on overflow: it has no limit")?,
        (Some(limits), outcome) => {
            let victim = if settings.overflow == Overflow::DropHead { "the oldest" } else { "the newest" };
            let stays_out = if settings.overflow == Overflow::Block { "waits" } else { "is refused" };
            let outcome = outcome.map_or(stays_out.into(), |outcome| format!("is {outcome}"));
            let overflow = match follow::has_replaced_overflow(queue) {
                true => format!("drop-head, as a quorum queue has no reject-publish-dlx{}", origin(queue, "overflow")),
                false => format!("{}{}", settings.overflow, origin(queue, "overflow")),
            };
            writeln!(out, "    on overflow past {limits}, by {overflow}: {victim} {outcome}")?;
        }
    }
    if let Some((limit, outcome)) = settings.delivery_limit.zip(outcome(DeathReason::DeliveryLimit)) {
        writeln!(out, "    past its delivery limit of {limit}{}: {outcome}", origin(queue, "delivery-limit"))?;
    }
    for (policy, standing) in queue.policies() {
        let why = match standing {
            Standing::Wins => continue,
            Standing::Ties => "has the same priority as the one in force, and RabbitMQ may pick either".into(),
            Standing::Loses => "matches too, but has a lower priority".into(),
            Standing::Unsupported(setting) => format!("is passed over: this type of queue has no {}", quote(setting)),
        };
        writeln!(out, "    {} {why}", describe::policy(policy))?;
    }
    Ok(())
}

/// ` (argument)`, or nothing if the queue has no such setting.
fn origin(queue: &Queue, setting: &str) -> String {
    queue.setting(setting).map(|setting| format!(" ({})", describe::origin(setting.origin))).unwrap_or_default()
}

fn after_ttl(queue: &Queue, settings: &QueueSettings) -> String {
    format!("after {}{}", describe::duration(settings.message_ttl.unwrap_or_default()), origin(queue, "message-ttl"))
}

fn limits(queue: &Queue, settings: &QueueSettings) -> Option<String> {
    let length = settings.capacity.map(|length| counted(length, "message") + &origin(queue, "max-length"));
    let bytes = settings.max_bytes.map(|bytes| thousands(bytes) + " bytes" + &origin(queue, "max-length-bytes"));
    length.into_iter().chain(bytes).reduce(|length, bytes| format!("{length} or {bytes}"))
}

/// All but the queues that get it.
fn outcome(palette: Palette, queue: &Queue, outcome: &Outcome<'_>) -> String {
    outcome_with(queue, outcome, &palette.paint(Tone::Bad, "lost").to_string())
}

/// The same without colour, for a text that JSON has too.
pub fn plain_outcome(queue: &Queue, outcome: &Outcome<'_>) -> String {
    outcome_with(queue, outcome, "lost")
}

/// `lost` is the word for a dead letter that no queue accepts.
fn outcome_with(queue: &Queue, outcome: &Outcome<'_>, lost: &str) -> String {
    let exchange_origin = origin(queue, "dead-letter-exchange");
    match outcome {
        Outcome::Held(cause) => outcome_with(queue, cause, "held in the queue by its at-least-once strategy"),
        Outcome::Kept => "kept, as a stream keeps every message".into(),
        Outcome::Failed(DeadLetterError::NoExchange) => format!("{lost}, as there is no dead-letter exchange"),
        Outcome::Failed(DeadLetterError::UnknownExchange(name)) => {
            format!("{lost}, as the dead-letter exchange {}{exchange_origin} does not exist", quote(name))
        }
        Outcome::Failed(DeadLetterError::Route(RouteError::Unsupported { exchange, kind })) => {
            format!("dead-lettered as far as {}, whose type {} has unknown rules", quote(exchange), quote(kind))
        }
        Outcome::Failed(error) => format!("not followed: {}", escape(&error.to_string())),
        Outcome::DeadLettered { letter, queues, cut } => {
            let key = match origin(queue, "dead-letter-routing-key") {
                origin if origin.is_empty() => format!("its own key {}", quote(&letter.key)),
                origin => format!("the key {}{origin}", quote(&letter.key)),
            };
            let sent = format!("dead-lettered to {}{exchange_origin} with {key}", describe::exchange(&letter.exchange));
            let cycle = format!("RabbitMQ keeps it out of {} to break a cycle", describe::names(cut, NAMED));
            match (queues.is_empty(), cut.is_empty()) {
                (false, true) => sent,
                (false, false) => format!("{sent}, though {cycle}"),
                (true, true) => format!("{sent} and {lost}, as that reaches no queue"),
                (true, false) => format!("{sent} and {lost}, as {cycle}"),
            }
        }
    }
}

fn destinations(outcome: &Outcome<'_>) -> String {
    match outcome {
        Outcome::DeadLettered { queues, .. } if !queues.is_empty() => format!(" -> {}", describe::names(queues, NAMED)),
        _ => String::new(),
    }
}

/// A tree of the stops, and a line that sums them up.
pub fn write_journey(out: &mut impl Write, palette: Palette, journey: &Journey<'_>) -> io::Result<()> {
    let stops = &journey.stops;
    if stops.is_empty() {
        return writeln!(out, "  It reaches no queue that rejects it.");
    }
    // Stops are in the order of those that they came from.
    let after = |from| stops.partition_point(|it| it.from < from)..stops.partition_point(|it| it.from <= from);
    let mut pending: Vec<_> = after(None).rev().map(|at| (at, 1)).collect();
    while let Some((at, depth)) = pending.pop() {
        writeln!(out, "{}{}", "  ".repeat(depth.min(MOST_INDENTS)), stop(palette, &stops[at]))?;
        pending.extend(after(Some(at)).rev().map(|onward| (onward, depth + 1)));
    }

    let ends = [
        ("loops through", journey.loops_through(), " until a consumer accepts it"),
        ("is duplicated in", journey.duplicated_in(), ""),
        ("rests in", journey.queues(|stop| matches!(stop.next, Next::Rests) && !stop.is_duplicate), ""),
        ("is held in", journey.held_in(), " until a queue accepts the dead letter"),
        ("is lost from", journey.lost_from(), ""),
    ];
    for (verb, queues, proviso) in ends.iter().filter(|(_, queues, _)| !queues.is_empty()) {
        writeln!(out, "  It {verb} {}{proviso}.", describe::names(queues, NAMED))?;
    }
    if journey.is_partial {
        writeln!(out, "  Only the first {} were followed.", counted(MOST_STOPS, "stop"))?;
    }
    Ok(())
}

fn stop(palette: Palette, stop: &Stop<'_>) -> String {
    let Stop { queue, settings, .. } = *stop;
    let next = match &stop.next {
        Next::Rests => "rests".into(),
        Next::Loops => "back again, so it loops".into(),
        Next::Dies(DeathReason::Expired, it) => {
            format!("expires {}, then {}", after_ttl(queue, settings), outcome(palette, queue, it))
        }
        Next::Dies(_, it) => format!("rejected, then {}", outcome(palette, queue, it)),
    };
    let duplicate = stop.is_duplicate.then(|| format!("{}, ", palette.paint(Tone::Warning, "a duplicate")));
    format!("{}: {}{next}", quote(&queue.name), duplicate.unwrap_or_default())
}
