//! Where the copy on the broker differs from what the file describes.

use leveret::Overflow;
use leveret::definitions::Policy;

use super::namespace::Namespace;
use super::queues::RemoteQueue;
use crate::run::plan::Plan;
use crate::terminal::{counted, quote};

/// The settings of a policy that decide where a message ends up. Loading a file folds them into its topology.
const ROUTING_SETTINGS: [&str; 5] =
    ["alternate-exchange", "max-length", "overflow", "dead-letter-exchange", "dead-letter-routing-key"];

/// Policies beyond this many are counted, not described.
const DESCRIBED: usize = 20;

pub fn list(plan: &Plan, queues: &[RemoteQueue], run: &Namespace) -> Vec<String> {
    let policies = plan.source.definitions.policies.iter();
    let mut policies = policies.filter(|policy| plan.vhosts.iter().any(|vhost| vhost.name == policy.vhost));
    let mut caveats: Vec<_> = policies.by_ref().take(DESCRIBED).map(describe).collect();
    if let more @ 1.. = policies.count() {
        caveats.push(format!("the same goes for {more} more of the file's policies"));
    }
    let all_queues = plan.vhosts.iter().flat_map(|vhost| &vhost.topology.queues);
    let blocking =
        all_queues.map(|queue| queue.settings()).filter(|it| it.capacity.is_some() && it.overflow == Overflow::Block);
    if let count @ 1.. = blocking.count() {
        caveats
            .push(format!("RabbitMQ has no queue that blocks when full, so {} had no limit", counted(count, "queue")));
    }
    if queues.iter().any(|queue| queue.is_stream) {
        let prefix = run.prefix();
        caveats
            .push(format!("streams cannot expire: had this run been killed, {prefix}-… would need deleting by hand"));
    }
    caveats
}

fn describe(policy: &Policy) -> String {
    let (applied, omitted): (Vec<_>, Vec<_>) =
        policy.definition.iter().map(|(setting, _)| &**setting).partition(|setting| ROUTING_SETTINGS.contains(setting));
    let fates = [("applied as arguments", applied), ("not applied", omitted)]
        .into_iter()
        .filter(|(_, settings)| !settings.is_empty())
        .map(|(fate, settings)| format!("; {fate}: {}", settings.join(", ")));
    format!("policy {} cannot be set over AMQP{}", quote(&policy.name), fates.collect::<String>())
}
