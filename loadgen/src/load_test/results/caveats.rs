//! What a run or a simulation has to assume, and what it does not model.

use std::collections::{BTreeMap, BTreeSet};

use leveret::definitions::{Definitions, Version, import};
use leveret::{ExchangeKind, QueueType};
use serde::{Deserialize, Serialize};

use crate::input::traffic::Purpose;
use crate::load_test::plan::{Plan, Queue, Role};
use crate::routing::describe;
use crate::support::terminal::{clip, counted, quote};

/// How many queues one sentence names.
const NAMED: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Caveats {
    /// What the figures rest on, although the user has not said it.
    pub assumptions: Vec<String>,
    /// The settings and shovels that had no effect, and would have one on RabbitMQ, and what RabbitMQ would refuse.
    pub not_modelled: Vec<String>,
    /// What loading the source left out, added or had to choose. Loading has printed these already.
    pub source_warnings: Vec<String>,
}

/// How a plan was played.
#[derive(Clone, Copy, PartialEq)]
pub enum Play {
    Simulation,
    Run(Purpose),
}

impl Caveats {
    pub fn of(plan: &Plan, play: Play) -> Self {
        let on_engine = play != Play::Run(Purpose::Broker);
        let mut assumptions = Vec::new();
        let mut note = |applies: &dyn Fn(&Queue) -> bool, before: &str, after: &str| {
            let names: Vec<_> =
                reached(plan).filter(|queue| applies(queue)).map(|queue| clip(&queue.name, 80)).collect();
            if !names.is_empty() {
                assumptions.push(format!("{before} {}{after}", describe::names(&names, NAMED)));
            }
        };

        let got_a_consumer = |queue: &Queue| queue.role == Role::Plain && !queue.is_described;
        // Reading a preset's queues at full speed is all that a run on it sets out to do.
        if play == Play::Simulation || plan.source.preset.is_none() {
            note(
                &got_a_consumer,
                "a consumer that takes no time reads",
                "; describe the real ones with --consumer-count and --consumer-delay",
            );
        }
        note(
            &|queue| got_a_consumer(queue) && queue.passes_on_by_expiry(),
            "nothing waits for its TTL in",
            ", because of that consumer; a delay queue needs --consumer-count QUEUE=0",
        );
        let got_consumers_by_pattern =
            |queue: &Queue| queue.role.is_consumed() && queue.is_described && !queue.is_described_by_name;
        note(
            &|queue| got_consumers_by_pattern(queue) && queue.passes_on_by_expiry(),
            "the consumers that a pattern describes also read",
            ", where messages would otherwise wait for their TTL; a delay queue needs --consumer-count QUEUE=0",
        );
        note(
            &|queue| requeues_by_reject(queue) && !queue.settings.counts_nacks,
            "consumers requeue with basic.reject in",
            ", which counts towards the delivery limit; basic.nack (--nack) would not",
        );
        if play != Play::Simulation {
            note(
                &Queue::may_reorder,
                "priorities or delays explain any order of delivery in",
                ", so order is not checked",
            );
            note(
                &|queue| !queue.role.is_consumed() && queue.intake.is_some_and(|intake| intake.has_mixed_expirations),
                "a message that has expired behind another moves on when the run counts what is left in",
                "; `leveret simulate` leaves it there",
            );
        }
        if on_engine {
            note(
                &|queue| queue.settings.queue_type == QueueType::Quorum,
                &format!("RabbitMQ {}'s rules for quorum queues apply to", plan.source.definitions.version()),
                "; choose another version with --rabbitmq",
            );
            note(
                &|queue| queue.gets_delayed && queue.is_limited(),
                "a delayed message takes its room at once in",
                "; on RabbitMQ it waits in the exchange",
            );
            note(
                &|queue| is_in_overflow_mesh(plan, queue),
                "a chain reaction of dead letters is cut off, and its rest counted as dropped, if it starts in",
                "; RabbitMQ would play it to the end",
            );
            note(
                &|queue| queue.settings.dead_letters_at_least_once,
                "each dead letter is offered only once by",
                "; RabbitMQ would try again, and count the ones that it holds towards the length limit",
            );
        } else {
            note(
                &|queue| queue.gets_delayed,
                "the delayed exchange still holds whatever has not reached",
                "; AMQP cannot tell such a copy from a lost one",
            );
        }
        assumptions.extend(hash_order(plan));
        if (0..plan.cycle_len()).any(|position| plan.is_direct_reply(position)) {
            assumptions.push("each direct reply gets to its requester, which needs no queue".into());
        }

        let mut not_modelled = if on_engine { ignored_settings(plan) } else { Vec::new() };
        not_modelled.extend(describe::shovels(&plan.source.definitions).map(|it| format!("the effect of {it}")));
        let is_played = |name: &str| plan.vhosts.iter().any(|vhost| vhost.name == name);
        if plan.source.preset.is_none() {
            not_modelled.extend(refusals(&plan.source.definitions, is_played));
        }
        let warnings = plan.source.warnings().filter(|warning| warning.vhost.as_deref().is_none_or(is_played));
        Self { assumptions, not_modelled, source_warnings: warnings.map(ToString::to_string).collect() }
    }
}

/// A phrase for each part of the played vhosts that RabbitMQ would refuse to create. If no version is stated, only what
/// every version refuses counts.
///
/// This judges the topology as it was loaded, so the syntax and the accounts of a hand-written file do not matter.
fn refusals(definitions: &Definitions, is_played: impl Fn(&str) -> bool) -> Vec<String> {
    let file = definitions.to_json();
    let judge = |version| import::judge(&file, Some(version)).map(|verdict| verdict.refusals).unwrap_or_default();
    let mut refusals = judge(definitions.version());
    refusals.retain(|refusal| refusal.vhost.as_deref().is_none_or(&is_played));
    for &version in Version::ALL {
        if definitions.stated_version.is_none() && !refusals.is_empty() {
            let places = BTreeSet::from_iter(judge(version).into_iter().map(|refusal| refusal.place));
            refusals.retain(|refusal| places.contains(&refusal.place));
        }
    }
    let broker = format!("RabbitMQ {}", definitions.version());
    let named = refusals.iter().take(NAMED).map(|it| format!("{broker}'s refusal of {}: {}", it.what, it.why));
    let rest = refusals.len().saturating_sub(NAMED);
    let rest = (rest > 0).then(|| format!("{} by {broker}; see `leveret check`", counted(rest, "more refusal")));
    named.chain(rest).collect()
}

/// The queues that a published message or a dead letter may get to.
fn reached<'a>(plan: &'a Plan) -> impl Iterator<Item = &'a Queue> {
    plan.queues.iter().filter(|queue| queue.intake.is_some() || queue.gets_dead_letters)
}

/// A preset has no broker behind it whose bind order could differ.
fn hash_order(plan: &Plan) -> Option<String> {
    let exchanges = plan.vhosts.iter().flat_map(|vhost| &vhost.topology.exchanges);
    let hashes = exchanges.filter(|exchange| exchange.options.kind == ExchangeKind::ConsistentHash);
    let names = Vec::from_iter(hashes.map(|exchange| clip(&exchange.name, 80)));
    (!names.is_empty() && plan.source.preset.is_none()).then(|| {
        let names = describe::names(&names, NAMED);
        format!("the bindings of {names} were made in the file's order; in another order, a hash picks other queues")
    })
}

fn requeues_by_reject(queue: &Queue) -> bool {
    let failure = queue.role.pool().and_then(|pool| pool.failure);
    queue.settings.delivery_limit.is_some() && failure.is_some_and(|failure| failure.requeue && !failure.nack)
}

/// Whether each dead letter of this queue may push dead letters out of several others, so that their number explodes.
fn is_in_overflow_mesh(plan: &Plan, queue: &Queue) -> bool {
    const FEWEST_QUEUES: usize = 3;
    let passes_on_overflow = |queue: &&Queue| queue.is_limited() && queue.gets_dead_letters && queue.onward.is_some();
    let recipients = queue.onward.iter().flat_map(|list| list.iter()).map(|&index| &plan.queues[index as usize]);
    passes_on_overflow(&queue) && recipients.filter(passes_on_overflow).nth(FEWEST_QUEUES - 1).is_some()
}

/// A phrase for each setting that has no effect here, on a queue that gets messages or on any exchange.
fn ignored_settings(plan: &Plan) -> Vec<String> {
    let mut holders = BTreeMap::<_, Vec<_>>::new();
    for queue in reached(plan) {
        for setting in &queue.unmodelled_settings {
            holders.entry((&**setting, "queue")).or_default().push(clip(&queue.name, 80));
        }
    }
    for exchange in plan.vhosts.iter().flat_map(|vhost| &vhost.topology.exchanges) {
        for setting in exchange.ignored_settings() {
            holders.entry((setting, "exchange")).or_default().push(clip(&exchange.name, 80));
        }
    }
    let phrase = |((setting, kind), names): ((&str, _), Vec<_>)| {
        // A stream is the one type of queue that the engine lacks.
        let value = if setting == "x-queue-type" { r#": "stream""# } else { "" };
        format!("the effect of {}{value} on {}", quote(&clip(setting, 80)), describe::listed(kind, &names, NAMED))
    };
    holders.into_iter().map(phrase).collect()
}
