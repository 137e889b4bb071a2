//! Works out what a queue does with a message that is not consumed.
//!
//! For `--explain`, [`Follower::fates`] takes one step for each reason that the queue can have to give up on the
//! message. For `--reject`, [`Follower::journey`] follows the copies from queue to queue, until each stays in a queue,
//! is lost or goes round a loop.

pub(super) mod json;
pub(super) mod text;

use std::collections::VecDeque;

use ahash::AHashSet;
use leveret::dead_letter::DeadLetterError;
use leveret::{DeathReason, Queue, QueueId, QueueSettings, QueueType, Scratch, Snapshot};

use super::rings::Rings;
use crate::routing::Publish;
use crate::routing::follow::{self, Letter, Onward};

/// Copies can multiply with every queue that they pass, so a journey is not followed past this many.
pub(super) const MOST_STOPS: usize = 10_000;

/// What follows when a queue gives up on a message.
pub(super) enum Outcome<'a> {
    /// With no `queues`, it is lost there.
    DeadLettered {
        letter: Letter,
        queues: Vec<&'a str>,
        cut: Vec<&'a str>,
    },
    Failed(DeadLetterError),
    /// No queue accepts the dead letter, for the reason inside, and an at-least-once queue keeps it until one does.
    Held(Box<Outcome<'a>>),
    /// A stream keeps a message whatever its consumers do.
    Kept,
}

impl Outcome<'_> {
    pub fn is_loss(&self) -> bool {
        match self {
            Self::DeadLettered { queues, .. } => queues.is_empty(),
            // The broker has the plugin that the message came to.
            Self::Failed(error) => !matches!(error, DeadLetterError::Route(_)),
            Self::Held(_) | Self::Kept => false,
        }
    }
}

/// Each way in which one queue can give up on one message.
pub(super) struct Fates<'a> {
    pub queue: &'a Queue,
    pub settings: &'a QueueSettings,
    outcomes: Vec<(DeathReason, Outcome<'a>)>,
}

impl<'a> Fates<'a> {
    /// `None` if the queue never gives up for this reason.
    pub fn on(&self, reason: DeathReason) -> Option<&Outcome<'a>> {
        self.outcomes.iter().find(|(known, _)| *known == reason).map(|(_, outcome)| outcome)
    }
}

/// The copies of one message, from its first rejection on.
pub(super) struct Journey<'a> {
    /// Each comes after the one that led to it.
    pub stops: Vec<Stop<'a>>,
    /// It was cut short at [`MOST_STOPS`].
    pub is_partial: bool,
}

/// One copy in one queue.
pub(super) struct Stop<'a> {
    pub queue: &'a Queue,
    pub settings: &'a QueueSettings,
    /// The stop that it came from, if it was not published here.
    pub from: Option<usize>,
    /// The queue has had another copy already.
    pub is_duplicate: bool,
    pub next: Next<'a>,
}

pub(super) enum Next<'a> {
    Rests,
    /// It has been here before, and would go the same way again.
    Loops,
    Dies(DeathReason, Outcome<'a>),
}

pub(super) struct Follower<'a, 's> {
    pub snapshot: &'a Snapshot,
    pub scratch: &'s mut Scratch,
    pub rings: &'s mut Rings<'a>,
}

impl<'a> Follower<'a, '_> {
    pub fn fates(&mut self, message: &Publish, name: &str) -> Fates<'a> {
        let (id, queue, settings) = self.named(name);
        let letter = Letter::published(message);
        let reasons = [DeathReason::Rejected].into_iter().chain(follow::own_reasons(settings));
        Fates { queue, settings, outcomes: reasons.map(|reason| (reason, self.outcome(&letter, id, reason))).collect() }
    }

    /// Follows a message that has reached `queues`. The consumers of `rejecting` always reject it. Elsewhere nobody
    /// takes it, so it expires if it can.
    pub fn journey(&mut self, message: &Publish, queues: &[&'a str], rejecting: &[String]) -> Journey<'a> {
        let rejects = |name: &str| rejecting.iter().any(|rejecting| rejecting == name);
        let mut holders: AHashSet<&str> = queues.iter().copied().collect();
        let firsts = queues.iter().filter(|name| rejects(name));
        let mut pending: VecDeque<_> = firsts.map(|&name| (name, None)).collect();
        let (published, mut stops) = (Letter::published(message), Vec::new());

        while stops.len() < MOST_STOPS
            && let Some((name, from)) = pending.pop_front()
        {
            let (id, queue, settings) = self.named(name);
            let letter_after = |from: Option<usize>| from.and_then(|at| Stop::letter(&stops[at])).unwrap_or(&published);
            let letter = letter_after(from);
            let visits: Vec<_> = before(&stops, from).filter(|stop| *stop.queue.name == *name).collect();
            let leaves_alike =
                |visit: &&Stop| settings.dead_letter_key.is_some() || letter_after(visit.from).key == letter.key;

            let next = if visits.iter().any(leaves_alike) {
                Next::Loops
            } else if rejects(name) {
                Next::Dies(DeathReason::Rejected, self.outcome(letter, id, DeathReason::Rejected))
            } else if settings.message_ttl.is_some() {
                Next::Dies(DeathReason::Expired, self.outcome(letter, id, DeathReason::Expired))
            } else {
                Next::Rests
            };
            if let Next::Dies(_, Outcome::DeadLettered { queues, .. }) = &next {
                let room = (MOST_STOPS + 1).saturating_sub(pending.len());
                pending.extend(queues.iter().take(room).map(|&onward| (onward, Some(stops.len()))));
            }
            let is_duplicate = !holders.insert(name) && from.is_some() && visits.is_empty();
            stops.push(Stop { queue, settings, from, is_duplicate, next });
        }
        Journey { stops, is_partial: !pending.is_empty() }
    }

    fn named(&self, name: &str) -> (QueueId, &'a Queue, &'a QueueSettings) {
        let snapshot = self.snapshot;
        let found =
            snapshot.queue_id(name).and_then(|id| Some((id, snapshot.queue(id)?, snapshot.queue_settings(id)?)));
        found.expect("the router named this queue")
    }

    fn outcome(&mut self, letter: &Letter, queue: QueueId, reason: DeathReason) -> Outcome<'a> {
        let snapshot = self.snapshot;
        if snapshot.queue_settings(queue).is_some_and(|settings| settings.queue_type == QueueType::Stream) {
            return Outcome::Kept;
        }
        let outcome = match letter.die(snapshot, queue, reason, self.scratch) {
            Ok(dead) => {
                self.rings.watch(snapshot, || snapshot.trace_dead_letter(&dead));
                let Onward { letter, queues, cut } = dead.into();
                Outcome::DeadLettered { letter, queues: names(snapshot, &queues), cut: names(snapshot, &cut) }
            }
            Err(error) => Outcome::Failed(error),
        };
        if outcome.is_loss()
            && snapshot.queue_settings(queue).is_some_and(|settings| settings.dead_letters_at_least_once)
        {
            return Outcome::Held(outcome.into());
        }
        outcome
    }
}

impl Stop<'_> {
    /// The message as it leaves.
    fn letter(&self) -> Option<&Letter> {
        if let Next::Dies(_, Outcome::DeadLettered { letter, .. }) = &self.next { Some(letter) } else { None }
    }
}

impl<'a> Journey<'a> {
    /// The queues of the stops that are `wanted`, sorted and each once.
    pub fn queues(&self, wanted: impl Fn(&Stop<'a>) -> bool) -> Vec<&'a str> {
        let mut names: Vec<_> = self.stops.iter().filter(|stop| wanted(stop)).map(|stop| &*stop.queue.name).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub fn rests_in(&self) -> Vec<&'a str> {
        self.queues(|stop| matches!(stop.next, Next::Rests | Next::Dies(_, Outcome::Kept)))
    }

    pub fn lost_from(&self) -> Vec<&'a str> {
        self.queues(|stop| matches!(&stop.next, Next::Dies(_, outcome) if outcome.is_loss()))
    }

    pub fn held_in(&self) -> Vec<&'a str> {
        self.queues(|stop| matches!(stop.next, Next::Dies(_, Outcome::Held(_))))
    }

    pub fn loops_through(&self) -> Vec<&'a str> {
        let mut looping = AHashSet::new();
        for stop in self.stops.iter().filter(|stop| matches!(stop.next, Next::Loops)) {
            let round = before(&self.stops, stop.from).take_while(|earlier| earlier.queue.name != stop.queue.name);
            looping.extend(round.chain([stop]).map(|stop| &stop.queue.name));
        }
        self.queues(|stop| looping.contains(&stop.queue.name))
    }

    pub fn duplicated_in(&self) -> Vec<&'a str> {
        self.queues(|stop| stop.is_duplicate)
    }
}

/// The stop `from`, the one that led to it, and so on.
fn before<'s, 'a>(stops: &'s [Stop<'a>], from: Option<usize>) -> impl Iterator<Item = &'s Stop<'a>> {
    std::iter::successors(from, |&at| stops[at].from).map(|at| &stops[at])
}

/// Sorted.
pub(super) fn names<'a>(snapshot: &'a Snapshot, queues: &[QueueId]) -> Vec<&'a str> {
    let mut names: Vec<_> = queues.iter().filter_map(|&queue| snapshot.queue_name(queue)).collect();
    names.sort_unstable();
    names
}
