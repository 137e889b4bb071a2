//! A capture, in a few lines for the terminal.

use std::fmt::{self, Display, Formatter};

use super::Capture;
use super::consumers::{QueueActivity, Speed};
use super::mix::Origin;
use crate::support::terminal::{Palette, Tone, clip, counted, quote, thousands};
use crate::support::units::{seconds, short};

const QUEUES_SHOWN: usize = 15;
const NAME_WIDTH: usize = 40;

pub struct Summary<'a> {
    pub capture: &'a Capture,
    pub palette: Palette,
}

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let capture = self.capture;
        let broker = capture.broker();
        let (vhost, length) = (quote(&capture.vhost), seconds(capture.seconds));
        writeln!(f, "{broker}, vhost {vhost}, watched for {length}\n")?;
        let exchanges = counted(capture.exchanges.len(), "exchange");
        writeln!(f, "  Published   {}/s, to {exchanges}", short(capture.publish_rate))?;
        if capture.streams.iter().any(|stream| stream.origin == Origin::Traced) {
            writeln!(f, "  Keys        from {}", counted(capture.traced as usize, "traced message"))?;
        } else {
            writeln!(f, "  Keys        made up to give each queue its rate; --trace samples the real ones")?;
        }

        let mut queues =
            Vec::from_iter(capture.queues.iter().filter(|(_, it)| it.publish_rate + it.consume_rate > 0.0));
        queues.sort_by(|(_, a), (_, b)| b.messages.cmp(&a.messages).then(b.publish_rate.total_cmp(&a.publish_rate)));
        let shown = Vec::from_iter(queues.iter().take(QUEUES_SHOWN).map(|(name, it)| (clip(name, NAME_WIDTH), it)));
        let Some(width) = shown.iter().map(|(name, _)| name.chars().count().max("Queue".len())).max() else {
            return Ok(());
        };
        let line = |name: &str, [published, consumed, held, consumers, delay]: [&str; 5]| {
            format!("  {name:<width$}  {published:>11}  {consumed:>10}  {held:>9}  {consumers:>9}  {delay}")
        };
        let heading = line("Queue", ["Published/s", "Consumed/s", "Messages", "Consumers", "Time for a message"]);
        writeln!(f, "\n{}", self.palette.paint(Tone::Faint, heading))?;
        for (name, queue) in &shown {
            let (published, consumed) = (short(queue.publish_rate), short(queue.consume_rate));
            let (held, consumers) = (queue.messages.map_or("-".into(), thousands), thousands(queue.consumers));
            writeln!(f, "{}", line(name, [&published, &consumed, &held, &consumers, &delay(queue)]))?;
        }
        match queues.len() - shown.len() {
            0 => Ok(()),
            more => writeln!(f, "  and {}: see the scenario", counted(more, "more queue")),
        }
    }
}

fn delay(queue: &QueueActivity) -> String {
    match queue.speed {
        Speed::Measured { delay_seconds, .. } => format!("{}, measured", seconds(delay_seconds)),
        Speed::Bound { delay_seconds } => format!("at most {}", seconds(delay_seconds)),
        Speed::Stalled => "stalled".into(),
        Speed::Unacknowledged | Speed::Stream | Speed::Idle => "unknown".into(),
        Speed::NoConsumers => "-".into(),
    }
}
