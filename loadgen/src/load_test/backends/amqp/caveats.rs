//! Where the copy on the broker differs from what the file describes.

use std::collections::{BTreeMap, BTreeSet};

use leveret::policy::{Policy, Standing};
use leveret::{Overflow, QueueType};

use super::blueprint::{has_argument, withheld};
use super::connection::args::BrokerArgs;
use crate::load_test::plan::Plan;
use crate::support::terminal::{clip, counted, quote};

/// Policies beyond this many are counted, not described.
const DESCRIBED: usize = 20;

pub fn list(plan: &Plan, args: &BrokerArgs) -> Vec<String> {
    let mut caveats = policies(plan);
    let queues = plan.vhosts.iter().flat_map(|vhost| &vhost.topology.queues);
    for setting in queues.flat_map(withheld).collect::<BTreeSet<_>>() {
        caveats
            .push(format!("classic queues had no {setting}, because some versions of RabbitMQ refuse that argument"));
    }
    let blocking = plan.queues.iter().filter(|queue| queue.is_limited() && queue.settings.overflow == Overflow::Block);
    if let count @ 1.. = blocking.count() {
        caveats
            .push(format!("RabbitMQ has no queue that blocks when full, so {} had no limit", counted(count, "queue")));
    }
    let transient = plan.vhosts.iter().flat_map(|vhost| &vhost.topology.queues).filter(|queue| !queue.options.durable);
    if let (true, count @ 1..) = (args.persistent, transient.count()) {
        caveats.push(format!(
            "every queue was durable, including {} that the file has as transient",
            counted(count, "queue")
        ));
    }
    if plan.queues.iter().any(|queue| queue.settings.queue_type == QueueType::Stream) {
        caveats.push("streams cannot expire: had this run been killed, they would need `leveret clean`".into());
    }
    caveats
}

/// The settings of winning policies that no argument can give.
fn policies(plan: &Plan) -> Vec<String> {
    let mut omitted = BTreeMap::<&str, BTreeSet<&str>>::new();
    let wins = |&(_, standing): &(&Policy, Standing)| standing == Standing::Wins;
    for topology in plan.vhosts.iter().map(|vhost| &vhost.topology) {
        let of_queues =
            topology.queues.iter().flat_map(|queue| queue.policies().filter(wins).map(move |it| (it.0, Some(queue))));
        let of_exchanges = topology.exchanges.iter().flat_map(|it| it.policies().filter(wins).map(|it| (it.0, None)));
        for (policy, queue) in of_queues.chain(of_exchanges) {
            let is_omitted = |setting: &&str| match queue {
                Some(queue) => {
                    let is_named_already = withheld(queue).any(|name| name == *setting);
                    *setting != "alternate-exchange" && !has_argument(queue, setting) && !is_named_already
                }
                None => setting.starts_with("federation"),
            };
            for setting in policy.definition.iter().map(|(setting, _)| &**setting).filter(is_omitted) {
                omitted.entry(&policy.name).or_default().insert(setting);
            }
        }
    }
    let describe = |(name, settings): (&&str, &BTreeSet<&str>)| {
        let settings = clip(&Vec::from_iter(settings.iter().copied()).join(", "), 200);
        format!("policy {} cannot be set over AMQP, and was given as arguments; not applied: {settings}", quote(name))
    };
    let mut caveats: Vec<_> = omitted.iter().take(DESCRIBED).map(describe).collect();
    if let more @ 1.. = omitted.len().saturating_sub(DESCRIBED) {
        caveats.push(format!("the same goes for {more} more of the file's policies"));
    }
    caveats
}
