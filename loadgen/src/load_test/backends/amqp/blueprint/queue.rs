//! The arguments that give a queue's copy all that the original has from its arguments and its policies.

use std::collections::BTreeMap;
use std::time::Duration;

use leveret::policy::Standing;
use leveret::{Headers, Queue, QueueOptions, QueueType, Value};

use crate::load_test::backends::amqp::namespace::Namespace;

const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";

/// The settings that a classic queue's copy goes without, because some version of RabbitMQ refuses each as an
/// argument: 3.13 the leader locator, and 4.3 the other two. The file's version says nothing about the broker's.
const NOT_FOR_CLASSIC: [&str; 3] = ["queue-leader-locator", "queue-master-locator", "consumer-timeout"];

/// The settings of a policy that say how a queue is stored, with their arguments and the types that take those. The
/// ones that say what becomes of a message are in a queue's effective options already.
const STORAGE: [(&str, &str, &[QueueType]); 9] = {
    use QueueType::{Classic, Quorum, Stream};
    [
        ("queue-mode", "x-queue-mode", &[Classic]),
        ("queue-version", "x-queue-version", &[Classic]),
        ("queue-leader-locator", "x-queue-leader-locator", &[Quorum, Stream]),
        ("max-in-memory-length", "x-max-in-memory-length", &[Quorum]),
        ("max-in-memory-bytes", "x-max-in-memory-bytes", &[Quorum]),
        ("target-group-size", "x-quorum-target-group-size", &[Quorum]),
        ("initial-cluster-size", "x-initial-cluster-size", &[Stream]),
        ("stream-max-segment-size-bytes", "x-stream-max-segment-size-bytes", &[Stream]),
        ("stream-filter-size-bytes", "x-stream-filter-size-bytes", &[Stream]),
    ]
};

type Arguments = BTreeMap<String, Value<'static>>;

/// Whether this setting of the queue's winning policy is one that its copy is declared with.
pub fn has_argument(queue: &Queue, setting: &str) -> bool {
    setting != "expires" && (queue.setting(setting).is_some() || STORAGE.iter().any(|&(name, ..)| name == setting))
}

/// The settings that the queue has from an argument or a policy, and that its copy goes without.
pub fn withheld(queue: &Queue) -> impl Iterator<Item = &'static str> {
    let is_classic = queue.settings().queue_type == QueueType::Classic;
    let is_set = |setting: &&str| {
        let mut winners = queue.policies().filter(|&(_, standing)| standing == Standing::Wins);
        queue.options.arguments.get(&format!("x-{setting}")).is_some()
            || winners.any(|(policy, _)| policy.definition.get(setting).is_some())
    };
    NOT_FOR_CLASSIC.into_iter().filter(move |setting| is_classic && is_set(setting))
}

pub fn copy(space: &Namespace, queue: &Queue, lifetime: Option<Duration>) -> Queue {
    let settings = queue.settings();
    let effective = queue.effective_options().to_arguments();
    let mut arguments: Arguments = effective.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
    for (policy, _) in queue.policies().filter(|&(_, standing)| standing == Standing::Wins) {
        for (setting, argument, _) in STORAGE.iter().filter(|(.., types)| types.contains(&settings.queue_type)) {
            if let Some(value) = policy.definition.get(setting) {
                arguments.entry((*argument).into()).or_insert_with(|| value.clone());
            }
        }
    }
    for setting in withheld(queue) {
        arguments.remove(&format!("x-{setting}"));
    }
    // RabbitMQ 4.3 refuses the first version of classic queues.
    arguments.retain(|name, value| (&**name, &*value) != ("x-queue-version", &Value::Int(1)));
    let dead_letter_exchange = settings.dead_letter_exchange.map(|name| space.entrance(&name));
    confine(
        space.copy_of(&queue.name),
        settings.queue_type,
        arguments,
        dead_letter_exchange.unwrap_or_else(|| space.own("nowhere")),
        lifetime,
    )
}

/// A queue that the run needs for itself.
pub fn own(run: &Namespace, name: String, lifetime: Option<Duration>) -> Queue {
    confine(name, QueueType::Classic, Arguments::new(), run.own("nowhere"), lifetime)
}

/// States what the broker's own defaults and policies must not decide. It is durable, since RabbitMQ 4.3 has no other
/// kind of shared queue.
fn confine(
    name: String,
    queue_type: QueueType,
    mut arguments: Arguments,
    dead_letter_exchange: String,
    lifetime: Option<Duration>,
) -> Queue {
    arguments.insert("x-queue-type".into(), queue_type.as_str().into());
    // A stream refuses the argument, and never dead-letters.
    if queue_type != QueueType::Stream {
        arguments.insert(DEAD_LETTER_EXCHANGE.into(), dead_letter_exchange.into());
    }
    arguments.extend(lifetime.map(|lifetime| ("x-expires".into(), Value::Int(lifetime.as_millis() as i64))));
    Queue { name: name.into(), options: QueueOptions::default().arguments(arguments.into_iter().collect::<Headers>()) }
}
