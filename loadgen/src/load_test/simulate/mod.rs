//! Plays a scenario on the real engine with a simulated clock.
//!
//! `feed` publishes the plan's messages, and a `station` is one queue with its consumers. `player` moves the clock
//! straight from one event to the next, so no time is spent waiting. Everything runs on one thread, so the same seed
//! gives the same answer.

mod feed;
mod player;
mod result;
mod station;
mod summary;
mod worklist;

use std::time::Duration;

use anyhow::{Result, ensure};
use leveret::{Builder, ManualClock};

use self::player::{Player, Stop};
pub use self::result::{CAVEAT, Simulation};
pub use self::summary::Summary;
use super::backend_api::{Backend, Stamp};
use super::backends::engine::Engines;
use super::plan::{Plan, Pool, Service, Settings};
use super::progress::progress_bar;
use super::results::per_queue::{self, Account, QueueFigures};
use super::results::{Caveats, Play, PlayedPhase};
use crate::input::scenario::Phase;
use crate::support::interrupt;
use crate::support::provenance::Provenance;
use crate::support::terminal::quote;
use crate::support::units::{seconds, short};

/// More copies than this would take hours to play.
const MOST_COPIES: f64 = 2e10;

/// Stands for no limit, and leaves the engine room to add to it.
const UNBOUNDED: usize = usize::MAX >> 4;

/// A simulation's result, and the details that are not saved with it.
pub struct Outcome {
    pub result: Simulation,
    /// How often each message of the plan's cycle was published.
    pub times_sent: Vec<u64>,
}

/// `settings` must have a rate.
pub fn play(plan: &Plan, settings: &Settings) -> Result<Outcome> {
    let scheduled: f64 = settings.schedule().iter().map(Phase::messages).sum();
    let messages = settings.count.map_or(scheduled, |count| scheduled.min(count as f64));
    let copies = messages * plan.fan_out().max(1) as f64;
    ensure!(
        copies <= MOST_COPIES,
        "that would be {} copies, and a simulation is limited to {}; lower the rate, the duration or the count",
        short(copies),
        short(MOST_COPIES)
    );

    let clock = ManualClock::new();
    let builder = Builder::new().workers(0).clock(clock.clone()).default_capacity(UNBOUNDED).message_limit(UNBOUNDED);
    let engines = Engines::start_with(plan, builder)?;
    let mut player = Player::new(plan, settings, &engines, clock)?;
    interrupt::defer();
    player.play(&progress_bar(settings, "simulating"), messages)?;

    let times_sent = plan.expectations.times_sent(std::iter::once(0..player.feed.sent));
    let mut result = figures(plan, settings, &engines, &player);
    result.unroutable = (0..plan.cycle_len()).filter(|&it| plan.is_unroutable(it)).map(|it| times_sent[it]).sum();
    judge(&mut result, plan, settings, &player);
    result.warnings.extend(plan.warnings.iter().cloned());
    Ok(Outcome { result, times_sent })
}

fn figures(plan: &Plan, settings: &Settings, engines: &Engines<Stamp>, player: &Player) -> Simulation {
    let publishing = if player.stop.is_some() { player.now.min(player.feed.end()) } else { player.feed.end() };
    let (published, end) = (player.feed.sent, player.now.max(publishing));
    let phases = Phase::cut_short(&settings.schedule(), Duration::from_nanos(publishing.max(1)));
    let busiest_rate = phases.iter().map(|phase| phase.rate).fold(0.0, f64::max);
    let accounts = accounts(plan, engines, player, end);
    let per_queue = per_queue::describe(plan, accounts.iter().enumerate(), busiest_rate / published.max(1) as f64);
    let total = |figure| per_queue::total(&per_queue, figure);
    Simulation {
        provenance: Provenance::today(),
        source: plan.source.name.clone(),
        seed: plan.source.seed,
        phases: phases.iter().map(PlayedPhase::from).collect(),
        published,
        expected: plan.expectations.copies(0..published),
        delivered: total(|queue| queue.received),
        dead_lettered: total(|queue| queue.dead_lettered),
        processed: total(|queue| queue.processed),
        parked: total(QueueFigures::parked),
        dropped: total(|queue| queue.dropped),
        held_dead_letters: total(|queue| queue.held_dead_letters),
        queued: total(|queue| queue.backlog() + queue.delayed),
        caveats: Caveats::of(plan, Play::Simulation),
        publishing_seconds: publishing as f64 / 1e9,
        seconds: end as f64 / 1e9,
        partial: player.stop.is_some(),
        per_queue,
        ..Simulation::default()
    }
}

fn accounts(plan: &Plan, engines: &Engines<Stamp>, player: &Player, end: u64) -> Vec<Account> {
    let mut accounts = vec![Account::default(); plan.queues.len()];
    engines.queue_counts(|queue, counts| {
        let account = &mut accounts[queue];
        account.dead_lettered = counts.dead_lettered.known();
        let (mut dropped, mut refused) = (counts.dropped.known(), counts.rejected.known());
        account.held_dead_letters = plan.queues[queue].take_held_dead_letters(&mut dropped, &mut refused);
        account.dropped = dropped + refused;
        account.delayed = counts.delayed.known();
        // That holds for an untimed queue. A station knows better.
        account.service.received = counts.arrived;
        account.service.left_over = counts.depth;
    });
    for station in &player.stations {
        let account = &mut accounts[station.queue];
        account.service = Service { left_over: account.service.left_over, ..station.service };
        account.timed_wait = station.timed_wait;
        account.history = station.history.clone();
        account.history.close(end);
    }
    accounts
}

fn judge(result: &mut Simulation, plan: &Plan, settings: &Settings, player: &Player) {
    let moment = seconds(result.seconds);
    if let Some(stop) = player.stop {
        let how = if stop == Stop::Interrupted { "interrupted" } else { "stopped early" };
        result.warnings.push(format!("{how}: these figures cover only the first {moment}"));
    }
    match player.stop {
        None | Some(Stop::Interrupted) => {}
        Some(Stop::Loop(queue)) => {
            result.endless_loop = Some(plan.queues[queue].name.to_string());
            result.failures.push(per_queue::endless_loop(&plan.queues[queue].name));
        }
        Some(Stop::OutOfMemory) => result.failures.push(format!(
            "the backlog filled the {}B that --memory allows; raise that, or add consumers",
            short(settings.memory as f64)
        )),
        Some(Stop::Blocked) => result
            .failures
            .push("a full queue blocked publishers for good; give it consumers, or an overflow that drops".into()),
    }
    result.failures.extend(per_queue::check_dropped(result.dropped, result.expected, settings.max_dropped));

    let warnings = &mut result.warnings;
    if result.unroutable > 0 && result.expected == 0 {
        warnings.push(per_queue::NOTHING_ROUTED.into());
    }
    warnings.extend(per_queue::concerns(&result.per_queue, result.dropped));
    warnings.extend(per_queue::shortages(&result.per_queue));
    warnings.extend(per_queue::unread(&result.per_queue));
    if let Some(station) = player.stations.iter().find(|station| station.overflowed_while_idle) {
        warnings.push(format!(
            "queue {} overflowed with messages that came at one instant, although a consumer was free; RabbitMQ would \
             have handed some of them straight to its consumers",
            quote(&plan.queues[station.queue].name)
        ));
    }
    if player.time_blocked > 0 {
        let time = seconds(player.time_blocked as f64 / 1e9);
        warnings.push(format!("publishers waited {time} for room in a full queue; RabbitMQ has no queue that blocks"));
    }
    warnings.extend(per_queue::delay_queues(&result.per_queue));
    warnings.extend(assumptions(plan));
}

/// What the answer rests on, and the user has not said.
fn assumptions(plan: &Plan) -> impl Iterator<Item = String> {
    let is_instant = |pool: &Pool| pool.consumers > 1 && pool.delay.is_none();
    let instant = plan.queues.iter().find(|queue| queue.role.pool().is_some_and(is_instant)).map(|queue| {
        format!("the consumers of queue {} have no delay, so they keep up with any rate", quote(&queue.name))
    });
    let shares = (plan.is_made_up && plan.expectations.routes().len() > 1).then(|| {
        "each queue's share of the traffic is made up from the bindings; give the real one with --messages or a \
         scenario's streams"
            .into()
    });
    instant.into_iter().chain(shares)
}
