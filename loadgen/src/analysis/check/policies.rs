//! Policies that do less than they say. Only one applies to an exchange or a queue, and policies never merge.

use std::mem::discriminant;
use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use leveret::policy::{ApplyTo, Origin, Policy, Standing};
use leveret::{DeathReason, Exchange, Header, Headers, Queue, QueueId, QueueType};

use super::Severity::Warning;
use super::finding::{Finding, rule};
use super::scope::{NAMED, Scope, grouped, listed};
use crate::routing::describe;
use crate::support::terminal::quote;

const ALTERNATE: &str = "alternate-exchange";

/// The settings that decide what becomes of a queue's messages.
const OF_QUEUES: [&str; 10] = [
    "dead-letter-exchange",
    "dead-letter-routing-key",
    "dead-letter-strategy",
    "delivery-limit",
    "expires",
    "max-age",
    "max-length",
    "max-length-bytes",
    "message-ttl",
    "overflow",
];

/// These only refine another setting, so a policy that replaces that one need not repeat them.
const RIDERS: [&str; 3] = ["dead-letter-routing-key", "dead-letter-strategy", "overflow"];

#[derive(Clone, Copy)]
enum Object<'a> {
    Exchange(&'a Exchange),
    Queue(&'a Queue),
}

impl<'a> Object<'a> {
    fn name(self) -> &'a Arc<str> {
        match self {
            Self::Exchange(exchange) => &exchange.name,
            Self::Queue(queue) => &queue.name,
        }
    }

    fn is_queue(self) -> bool {
        matches!(self, Self::Queue(_))
    }

    fn policies(self) -> Vec<(&'a Policy, Standing<'a>)> {
        match self {
            Self::Exchange(exchange) => exchange.policies().collect(),
            Self::Queue(queue) => queue.policies().collect(),
        }
    }

    /// Whether this setting would make a difference to it.
    fn heeds(self, setting: &str) -> bool {
        let Self::Queue(queue) = self else { return setting == ALTERNATE || setting.starts_with("federation-") };
        match (setting, queue.settings().queue_type) {
            ("delivery-limit" | "dead-letter-strategy", kind) => kind == QueueType::Quorum,
            ("max-age", kind) => kind == QueueType::Stream,
            ("max-length-bytes", _) => true,
            (_, kind) => {
                kind != QueueType::Stream && (OF_QUEUES.contains(&setting) || setting.starts_with("federation-"))
            }
        }
    }

    /// Whether it has this setting of its own, or from a policy of which `counts` holds.
    fn has(self, setting: &str, counts: impl Fn(&Policy) -> bool) -> bool {
        let in_force = match self {
            Self::Exchange(exchange) if setting == ALTERNATE => exchange.alternate_setting(),
            Self::Queue(queue) if OF_QUEUES.contains(&setting) => queue.setting(setting),
            _ => {
                let gives = |policy: &Policy| policy.definition.get(setting).is_some() && counts(policy);
                return self.policies().iter().any(|&(policy, standing)| standing == Standing::Wins && gives(policy));
            }
        };
        in_force.is_some_and(|setting| match setting.origin {
            Origin::Policy(policy) => counts(policy),
            origin => origin != Origin::Default,
        })
    }
}

/// A policy matches an object, and some of its settings are not in force there.
struct Loss<'a> {
    object: Object<'a>,
    policy: &'a Policy,
    standing: Standing<'a>,
    winner: Option<&'a Policy>,
    settings: Vec<&'a Header<'static>>,
}

/// Policies are told apart by this.
fn identity(policy: &Policy) -> (&str, bool) {
    (&policy.name, policy.operator)
}

/// How many objects each policy matches.
struct Breadths<'a>(AHashMap<(&'a str, bool), usize>);

impl Breadths<'_> {
    fn is_narrower(&self, policy: &Policy, other: &Policy) -> bool {
        let breadth = |policy: &Policy| self.0.get(&identity(policy)).copied().unwrap_or(0);
        (breadth(policy), other.pattern.len()) < (breadth(other), policy.pattern.len())
    }
}

/// `keepers` are the queues that get nothing but what others have failed on.
pub(super) fn inspect(scope: Scope<'_>, keepers: &AHashSet<QueueId>, findings: &mut Vec<Finding>) {
    let snapshot = scope.vhost.snapshot;
    let exchanges = || snapshot.exchanges().map(|(_, exchange)| Object::Exchange(exchange));
    let objects = || snapshot.queues().map(|(_, queue)| Object::Queue(queue)).chain(exchanges());

    let mut breadths = Breadths(AHashMap::new());
    for object in objects() {
        for (policy, _) in object.policies().into_iter().filter(|(policy, _)| is_meant_for(policy, object)) {
            *breadths.0.entry(identity(policy)).or_default() += 1;
        }
    }
    let reported = objects().filter(|object| !scope.ignore.matches(object.name()));
    let keepers: AHashSet<_> = keepers.iter().map(|&queue| &**scope.name(queue)).collect();
    let losses = reported.flat_map(|object| losses(object, &breadths, &keepers));
    // A broad policy that clashes with many narrow ones is one cause.
    let causes = grouped(losses, |loss| (identity(loss.broad(&breadths)), discriminant(&loss.standing)));
    findings.extend(causes.values().map(|losses| finding(losses, &breadths)));

    // A file with no queues is for applications that declare their own.
    if snapshot.queues().next().is_some() {
        let mut active: AHashSet<_> = breadths.0.keys().copied().collect();
        active.extend(causes.values().flatten().filter_map(|loss| loss.rival()).map(identity));
        let idle = scope.policies.iter().filter(|policy| !active.contains(&identity(policy)));
        findings.extend(idle.map(|policy| matches_nothing(policy)));
    }
}

/// A TTL means nothing to an exchange, nor an alternate exchange to a queue.
fn is_meant_for(policy: &Policy, object: Object<'_>) -> bool {
    let is_foreign = |(name, _): &Header<'_>| match object {
        Object::Exchange(_) => OF_QUEUES.contains(&&**name),
        Object::Queue(_) => name == ALTERNATE,
    };
    policy.definition.is_empty() || !policy.definition.iter().all(is_foreign)
}

fn matches_nothing(policy: &Policy) -> Finding {
    let kind = match policy.apply_to {
        ApplyTo::All => "exchange or queue",
        ApplyTo::Exchanges => "exchange",
        ApplyTo::Queues => "queue",
        ApplyTo::ClassicQueues => "classic queue",
        ApplyTo::QuorumQueues => "quorum queue",
        ApplyTo::Streams => "stream",
    };
    let message = format!(
        "{} has no effect: its pattern {} matches no {kind} that takes {}",
        describe::policy(policy),
        quote(&policy.pattern),
        describe::json(&policy.definition),
    );
    let remedy = "correct its pattern or its \"apply-to\", or remove it, unless applications declare what it is for";
    Finding::new(Warning, rule::POLICY_MATCHES_NOTHING, message, remedy).at_policy(Some(policy))
}

fn losses<'a>(object: Object<'a>, breadths: &Breadths<'_>, keepers: &AHashSet<&str>) -> Vec<Loss<'a>> {
    let policies = object.policies();
    let beaten = policies.iter().filter(|(_, standing)| *standing != Standing::Wins);
    let losses = beaten.map(|&(policy, standing)| {
        let wins = |(other, standing): &&(&Policy, _)| *standing == Standing::Wins && other.operator == policy.operator;
        let winner = policies.iter().find(wins).map(|&(winner, _)| winner);
        let settings = match (standing, winner) {
            (Standing::Ties, Some(winner)) => {
                [differing(object, policy, winner), differing(object, winner, policy)].concat()
            }
            (Standing::Loses, Some(winner)) if breadths.is_narrower(policy, winner) => {
                differing(object, policy, winner)
            }
            _ => missing(object, policy, keepers),
        };
        Loss { object, policy, standing, winner, settings }
    });
    losses.filter(|loss| !loss.settings.is_empty()).collect()
}

/// What would change if `policy` took the place of `rival`.
fn differing<'a>(object: Object<'a>, policy: &'a Policy, rival: &Policy) -> Vec<&'a Header<'static>> {
    let differs = |(name, value): &&Header<'static>| rival.definition.get(name) != Some(value);
    let is_open = |(name, _): &&Header<'static>| object.heeds(name) && !object.has(name, |_| false);
    policy.definition.iter().filter(differs).filter(is_open).collect()
}

/// What a broad policy sets that the object goes without. To give it another value is what narrow policies are for.
fn missing<'a>(object: Object<'a>, policy: &'a Policy, keepers: &AHashSet<&str>) -> Vec<&'a Header<'static>> {
    // A catch-all is rightly kept off the places that it sends messages to.
    let is_exempt = match object {
        Object::Exchange(exchange) => {
            policy.definition.get(ALTERNATE).and_then(|it| it.as_str()) == Some(&exchange.name)
        }
        Object::Queue(queue) => keepers.contains(&*queue.name),
    };
    let is_missing = |(name, _): &&Header<'static>| object.heeds(name) && !object.has(name, |_| true);
    let missing: Vec<_> = policy.definition.iter().filter(is_missing).collect();
    if is_exempt || missing.iter().all(|(name, _)| RIDERS.contains(&&**name)) { Vec::new() } else { missing }
}

impl<'a> Loss<'a> {
    /// The policy that is to blame, if one is.
    fn rival(&self) -> Option<&'a Policy> {
        self.winner.filter(|_| !matches!(self.standing, Standing::Unsupported(_)))
    }

    fn broad(&self, breadths: &Breadths<'_>) -> &'a Policy {
        self.rival().filter(|rival| breadths.is_narrower(self.policy, rival)).unwrap_or(self.policy)
    }
}

fn finding(losses: &[Loss<'_>], breadths: &Breadths<'_>) -> Finding {
    let (Loss { policy, standing, settings, .. }, broad) = (&losses[0], losses[0].broad(breadths));
    let contenders = losses.iter().flat_map(|loss| [Some(loss.policy), loss.rival()]).flatten();
    let narrow = grouped(contenders.filter(|&other| identity(other) != identity(broad)), |&other| identity(other));
    let narrow: Vec<_> = narrow.values().map(|same| same[0]).collect();

    let alike = losses.iter().filter(|loss| (loss.policy, loss.rival()) == (policy, losses[0].rival()));
    let (name, objects, lost) = (describe::policy(policy), objects(alike), table(settings.iter().copied()));
    let (rule, mut message) = match (*standing, losses[0].rival()) {
        (Standing::Ties, Some(winner)) => {
            let (first, priority) = (describe::policy(winner), policy.priority);
            let [own, rivals] = [policy, winner].map(|policy| describe::json(&policy.definition));
            let effect = format!("RabbitMQ applies either {rivals} or {own}, never both, and may change its pick");
            (rule::POLICY_TIE, format!("{first} and {name} both match {objects} with priority {priority}, so {effect}"))
        }
        (_, Some(winner)) => {
            let [first, second] =
                [winner, policy].map(|it| format!("{} (priority {})", describe::policy(it), it.priority));
            let effect = format!("{lost} is not in force there: policies do not merge");
            (rule::POLICY_HIDDEN, format!("{first} wins over {second} on {objects}, so {effect}"))
        }
        (standing, None) => {
            let lacking = quote(if let Standing::Unsupported(setting) = standing { setting } else { "" });
            let effect = format!("{lost} is not in force there");
            (
                rule::POLICY_HIDDEN,
                format!("{name} is passed over on {objects}, whose type has no {lacking}, so {effect}"),
            )
        }
    };
    if let [_, others @ ..] = &narrow[..]
        && !others.is_empty()
    {
        message += &format!("; {} clashes likewise with {}", quote(&broad.name), policy_names(others));
    }
    let remedy = match narrow.is_empty() {
        true => format!("give {objects} a policy with a higher priority and only {lost}"),
        false => merge(&narrow, broad),
    };

    let names = |of_queues| {
        losses.iter().filter(move |loss| loss.object.is_queue() == of_queues).map(|it| it.object.name().clone())
    };
    let finding =
        Finding::new(Warning, rule, message, remedy).at_queues(grouped(names(true), Arc::clone).into_keys().collect());
    let finding =
        Finding { exchange: names(false).next(), ..finding.at_policy(narrow.first().copied().or(Some(policy))) };
    let is_about_dead_letters = settings.iter().any(|(name, _)| name == "dead-letter-exchange");
    if is_about_dead_letters { finding.upon(DeathReason::Rejected) } else { finding.for_any_message() }
}

/// `queues "a", "b" and exchange "c"`.
fn objects<'a>(losses: impl Iterator<Item = &'a Loss<'a>>) -> String {
    let kinds = grouped(losses.map(|loss| loss.object), |object| if object.is_queue() { "queue" } else { "exchange" });
    let lists = kinds.iter().map(|(noun, objects)| listed(noun, &Vec::from_iter(objects.iter().map(|it| it.name()))));
    lists.collect::<Vec<_>>().join(" and ")
}

fn policy_names(policies: &[&Policy]) -> String {
    describe::names(&Vec::from_iter(policies.iter().map(|policy| &policy.name)), NAMED).to_string()
}

/// The narrow policies should win and have it all, since a change to the broad one would reach other objects too.
fn merge(narrow: &[&Policy], broad: &Policy) -> String {
    let low: Vec<_> = narrow.iter().copied().filter(|policy| policy.priority <= broad.priority).collect();
    let raise = (!low.is_empty()).then(|| format!("give {} a priority above {}", policy_names(&low), broad.priority));

    let lacks = |policy: &Policy, (name, _): &Header<'_>| policy.definition.get(name).is_none();
    let absent: Vec<_> = broad.definition.iter().filter(|it| narrow.iter().any(|policy| lacks(policy, it))).collect();
    let proviso = if narrow.len() > 1 { " where it is missing" } else { "" };
    let add = (!absent.is_empty()).then(|| format!("add {} to {}{proviso}", table(absent), policy_names(narrow)));
    raise.into_iter().chain(add).collect::<Vec<_>>().join(", and ")
}

fn table<'a>(settings: impl IntoIterator<Item = &'a Header<'static>>) -> String {
    describe::json(&settings.into_iter().cloned().collect::<Headers>())
}
