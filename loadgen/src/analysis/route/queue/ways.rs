//! What reaches a queue: bindings, alternate exchanges, the dead letters of other queues, shovels and its own name.

use ahash::AHashMap;
use anyhow::Result;
use leveret::explain::{Alternate, Explainer};
use leveret::{Binding, DeathReason, Destination, ExchangeId, QueueId};
use serde::Serialize;

use super::Sample;
use super::examples::Examples;
use crate::routing::search::{Condition, Demand, Entry, Node, Picker, Question};
use crate::routing::{Publish, describe, follow};
use crate::support::terminal::quote;

/// One step that can bring a message to the queue, or nearer to it.
#[derive(Serialize)]
pub(super) struct Way<'a> {
    kind: Kind,
    /// The exchange or, for dead letters, the queue that the message comes from.
    from: Option<&'a str>,
    pub description: String,
    /// A message that takes this step and reaches the queue. For dead letters, it does so once `from` gives up on it.
    pub example: Option<Publish>,
    /// How many messages of the sample do the same. A sample does not show dead letters or shovels.
    pub messages: Option<usize>,
    #[serde(skip)]
    pub binding: Option<&'a Binding>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Binding,
    Alternate,
    DeadLetters,
    Shovel,
    Name,
}

impl<'a> Way<'a> {
    fn new(kind: Kind, from: Option<&'a str>, description: String, example: Option<Publish>) -> Self {
        Self { kind, from, description, example, messages: None, binding: None }
    }

    /// The example, if it reaches the queue as soon as it is published.
    pub fn direct_example(&self) -> Option<&Publish> {
        self.example.as_ref().filter(|_| self.kind != Kind::DeadLetters)
    }
}

/// The nearest steps come first. `arriving` are the messages of the sample that reach the queue.
pub(super) fn find<'a>(
    examples: &Examples<'a>,
    arriving: Option<&Sample<'_>>,
    is_shovelled: bool,
) -> Result<Vec<Way<'a>>> {
    let (snapshot, queue) = (examples.vhost.snapshot, Node::Queue(examples.id));
    let mut bindings_into = AHashMap::<_, Vec<_>>::new();
    for binding in &examples.vhost.topology.bindings {
        let destination = match &binding.destination {
            Destination::Queue(name) => (*name == examples.queue.name).then_some(queue),
            Destination::Exchange(name) => snapshot.exchange_id(name).map(Node::Exchange),
        };
        bindings_into.entry(destination).or_default().extend(destination.map(|_| binding));
    }

    let mut ways = Vec::new();
    for node in [queue].into_iter().chain(examples.upstream(queue).into_iter().map(Node::Exchange)) {
        let bindings = bindings_into.get(&Some(node)).into_iter().flatten();
        ways.extend(bindings.filter_map(|binding| by_binding(examples, binding, node)));
        let alternates = examples.graph.edges_into(node).iter().filter(|edge| edge.condition.is_none());
        ways.extend(alternates.filter_map(|edge| by_alternate(examples, edge.from, node.exchange()?)));
    }
    ways.extend(examples.possible_feeders(examples.id).into_iter().filter_map(|it| by_dead_letters(examples, it)));
    if is_shovelled {
        ways.push(Way::new(Kind::Shovel, None, "what a shovel moves to it".into(), None));
    }
    ways.push(Way::new(Kind::Name, Some(""), "its name as the key, on the default exchange".into(), None));
    if let Some(arriving) = arriving {
        count(examples, arriving, &mut ways)?;
    }
    Ok(ways)
}

/// `None` for a binding to an exchange, if no message that matches the binding goes on to the queue.
fn by_binding<'a>(examples: &Examples<'a>, binding: &'a Binding, destination: Node) -> Option<Way<'a>> {
    let (kind, source) = (examples.vhost.kind_of(binding), examples.vhost.snapshot.exchange_id(&binding.source)?);
    let onward = destination.exchange().map_or_else(Question::default, |exchange| going_on(examples, exchange));
    let mut questions = Vec::new();
    Condition::each_of(binding, kind, Picker::of(&binding.source, kind), |condition| {
        questions.push(onward.clone().demanding([Demand::Match(condition)]));
    });
    if destination.exchange().is_some() && !questions.iter().any(|question| examples.is_possible(question)) {
        return None;
    }
    let example = questions.iter().find_map(|question| examples.find(Node::Exchange(source), &[examples.id], question));
    let way = Way::new(Kind::Binding, Some(&binding.source), describe::binding(binding, kind), example);
    Some(Way { binding: Some(binding), ..way })
}

fn by_alternate<'a>(examples: &Examples<'a>, from: ExchangeId, alternate: ExchangeId) -> Option<Way<'a>> {
    let question = going_on(examples, alternate).demanding([Demand::MissAll(Entry::new(examples.graph, from))]);
    let [source, alternate] = [from, alternate].map(|id| &*examples.graph.exchange(id).name);
    examples.is_possible(&question).then(|| {
        let (from_text, to_text) = (describe::exchange(source), quote(alternate));
        let description = format!("what no binding of {from_text} matches, by its alternate exchange {to_text}");
        Way::new(
            Kind::Alternate,
            Some(source),
            description,
            examples.find(Node::Exchange(from), &[examples.id], &question),
        )
    })
}

/// Asks for a message that goes on from `exchange` to the queue.
fn going_on<'a>(examples: &Examples<'a>, exchange: ExchangeId) -> Question<'a> {
    Question::default().reaching(Entry::new(examples.graph, exchange), Node::Queue(examples.id))
}

/// `None` if no message that can be in `feeder` reaches the queue as a dead letter.
fn by_dead_letters<'a>(examples: &Examples<'a>, feeder: QueueId) -> Option<Way<'a>> {
    let (entry, settings) = (examples.dead_letter_entry(feeder)?, examples.vhost.snapshot.queue_settings(feeder)?);
    let upstream = examples.upstream(Node::Queue(feeder));
    [DeathReason::Rejected].into_iter().chain(follow::own_reasons(settings)).find_map(|reason| {
        let headers = &examples.death_headers(feeder, reason);
        let question = Question::default().reaching(Entry { headers, ..entry }, Node::Queue(examples.id));
        // An internal exchange counts here, because dead letters can enter there.
        let from = |&exchange| question.clone().reaching(Entry::new(examples.graph, exchange), Node::Queue(feeder));
        upstream.iter().any(|exchange| examples.is_possible(&from(exchange))).then(|| {
            let (name, exchange) = (examples.name(feeder), &examples.graph.exchange(entry.exchange).name);
            let description =
                format!("dead letters of queue {}, through {}", quote(name), describe::exchange(exchange));
            Way::new(
                Kind::DeadLetters,
                Some(name),
                description,
                examples.find(Node::Queue(feeder), &[feeder], &question),
            )
        })
    })
}

/// Counts the messages that take each step, and makes the first of them the step's example.
fn count(examples: &Examples<'_>, arriving: &Sample<'_>, ways: &mut [Way<'_>]) -> Result<()> {
    let mut explainer = Explainer::new(examples.vhost.snapshot, examples.vhost.topology)?;
    let mut taken = AHashMap::new();
    for (&message, &times) in arriving {
        for step in explainer.explain(&message.exchange, &message.routing_key, &message.headers)?.steps {
            let mut steps = Vec::from_iter(step.matched.iter().map(|&binding| (Kind::Binding, Some(binding))));
            steps.extend(matches!(step.alternate, Some(Alternate::Taken(_))).then_some((Kind::Alternate, None)));
            steps.extend(step.exchange.name.is_empty().then_some((Kind::Name, None)));
            for (kind, binding) in steps {
                taken.entry((kind, Some(&*step.exchange.name), binding)).or_insert((0, message)).0 += times;
            }
        }
    }
    for way in ways.iter_mut().filter(|way| !matches!(way.kind, Kind::DeadLetters | Kind::Shovel)) {
        let taken = taken.get(&(way.kind, way.from, way.binding));
        way.messages = Some(taken.map_or(0, |&(messages, _)| messages));
        way.example = taken.map(|&(_, first)| first.clone()).or(way.example.take());
    }
    Ok(())
}
