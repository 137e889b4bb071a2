//! The thread that binds and unbinds during a run, for `--churn`.

use std::thread;

use anyhow::Result;

use super::control::{Control, Stage};
use crate::load_test::backend_api::Backend;
use crate::load_test::plan::{ChurnPlan, PATIENCE, Schedule};

/// Makes `rate` changes a second until publishing ends. Returns how many it made.
pub fn make_changes(plan: &ChurnPlan, backend: &impl Backend, rate: f64, control: &Control) -> u64 {
    control.clock.wait_for_start();
    let (mut schedule, mut made) = (Schedule::steady(rate), 0);
    let outcome: Result<()> = plan
        .changes()
        .take_while(|_| wait_for_turn(&mut schedule, control))
        .try_for_each(|(change, (vhost, binding))| backend.change(*vhost, change, binding).map(|()| made += 1));
    control.note(outcome);
    made
}

/// Sleeps until the next change is due, unless publishing ends first.
fn wait_for_turn(schedule: &mut Schedule, control: &Control) -> bool {
    while control.stage() == Stage::Publishing {
        let rest = control.clock.until(schedule.due());
        if rest.is_zero() {
            schedule.advance();
            return true;
        }
        // Each wake-up takes a core from the threads being measured, so changes go in small groups.
        thread::sleep(rest.clamp(PATIENCE / 20, PATIENCE));
    }
    false
}
