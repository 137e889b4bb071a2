//! How a queue can get one message twice.
//!
//! Routing gives a queue at most one copy of a publish, so a second copy always comes as a dead letter. The suspects
//! are therefore the queues from which a chain of dead letters may lead here. Messages that reach a suspect are followed
//! on from it, as `--reject` follows them.

use ahash::RandomState;
use indexmap::{IndexMap, IndexSet};
use leveret::QueueId;
use serde::Serialize;

use super::examples::Examples;
use crate::analysis::route::fate::Follower;
use crate::routing::search::{Node, Question};
use crate::routing::{Publish, describe};

/// These bound the work, which in a mesh of dead-letter routes would grow with the square of the topology.
const MOST_SUSPECTS: usize = 500;
const MOST_STOPS: usize = 500_000;

/// One cause of a second copy.
#[derive(Serialize)]
pub(super) struct Duplicate<'a> {
    /// The queues that have to give up on the example.
    queues: Vec<&'a str>,
    pub description: String,
    pub example: Publish,
}

/// `messages` are tried first, and then a made-up message for each suspect.
pub(super) fn find<'a, 'm>(
    examples: &Examples<'a>,
    follower: &mut Follower<'a, '_>,
    messages: impl Iterator<Item = &'m Publish>,
) -> Vec<Duplicate<'a>> {
    let (suspects, target) = (suspects(examples), examples.id);
    let mut messages = IndexSet::<_, RandomState>::from_iter(messages.cloned());
    for &suspect in &suspects {
        let reaching = |queues: &[QueueId]| examples.find(Node::Queue(suspect), queues, &Question::default());
        messages.extend(reaching(&[suspect, target]).or_else(|| reaching(&[suspect])));
    }

    let (mut duplicates, mut stops) = (IndexMap::<_, _, RandomState>::default(), 0);
    for message in &messages {
        let reached = examples.route(message);
        let names = Vec::from_iter(reached.iter().map(|&queue| examples.name(queue)));
        // The first suspect whose dead letter brings the message here, if the publish itself did not.
        let mut first_bringer = None;
        for suspect in reached.iter().filter(|queue| suspects.contains(*queue)).map(|&queue| examples.name(queue)) {
            let journey = follower.journey(message, &names, &[suspect.to_owned()]);
            let mut arrivals = journey.stops.iter().filter(|stop| stop.queue.name == examples.queue.name);
            if arrivals.clone().any(|stop| stop.is_duplicate) {
                duplicates.entry(vec![suspect]).or_insert(message);
            } else if !reached.contains(&target)
                && arrivals.next().is_some()
                && let first = *first_bringer.get_or_insert(suspect)
                && first != suspect
            {
                duplicates.entry(vec![first, suspect]).or_insert(message);
            }
            stops += names.len() + journey.stops.len();
            if journey.is_partial || stops > MOST_STOPS {
                examples.note_partial();
                return described(duplicates);
            }
        }
    }
    described(duplicates)
}

/// The queue itself, and the queues from which dead letters may get to it, nearest first.
fn suspects(examples: &Examples<'_>) -> IndexSet<QueueId, RandomState> {
    let (mut suspects, mut visited) = (IndexSet::from_iter([examples.id]), 0);
    while let Some(&queue) = suspects.get_index(visited) {
        visited += 1;
        suspects.extend(examples.possible_feeders(queue));
        if suspects.len() > MOST_SUSPECTS {
            suspects.truncate(MOST_SUSPECTS);
            examples.note_partial();
            break;
        }
    }
    suspects
}

fn described<'a>(duplicates: IndexMap<Vec<&'a str>, &Publish, RandomState>) -> Vec<Duplicate<'a>> {
    let duplicate = |(queues, example): (Vec<_>, &Publish)| {
        let names = describe::names(&queues, usize::MAX).to_string();
        let description = match queues.len() {
            1 => format!("when {names} gives up on a message, a dead letter brings this queue a second copy"),
            _ => format!("when both {names} give up on a message, each sends this queue a copy"),
        };
        Duplicate { queues, description, example: example.clone() }
    };
    duplicates.into_iter().map(duplicate).collect()
}
