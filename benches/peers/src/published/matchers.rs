//! Published matchers, behind the interface of the plain tables.

use a_tree::{ATree, AttributeDefinition};
use ahash::{AHashMap, RandomState};
use dashmap::DashMap;
use hermes_broker_core::trie::{SlotId, TrieNode};
use leveret_jobs::workload::{Binding, Header, Value, Workload};
use rmqtt::topic::Topic;
use rmqtt::trie::TopicTree;
use smallvec::SmallVec;
use zenoh_keyexpr::keyexpr_tree::{IKeyExprTree, IKeyExprTreeMut, IKeyExprTreeNode, IKeyExprTreeNodeMut, KeBoxTree};
use zenoh_keyexpr::{OwnedKeyExpr, keyexpr};

use crate::baseline::tables::{Found, Matcher, Queues, split};

/// The fastest published topic matcher we found. Its `>` is one or more words, so `a.#` is `a.>` and `a`.
#[derive(Default)]
pub struct Hermes(TrieNode);

impl Hermes {
    /// It has no wildcard for several words in the middle of a pattern.
    pub fn suits(workload: &Workload) -> bool {
        !workload.topology.bindings.iter().any(|binding| binding.key.contains("#."))
    }
}

impl Matcher for Hermes {
    fn bind(&mut self, binding: &Binding) {
        let slot = SlotId(binding.queue.into());
        let mut words: Vec<_> = binding.key.split('.').collect();
        if words.pop_if(|word| *word == "#").is_some() {
            self.0.insert(&[&words[..], &[">"]].concat(), slot);
        }
        self.0.insert(&words, slot);
    }

    fn route(&self, key: &str, _: &[Header], found: &mut Found) {
        let mut words = SmallVec::new();
        split(key, &mut words);
        found.hermes.clear();
        self.0.lookup(&words, &mut found.hermes);
        found.queues.extend(found.hermes.iter().map(|slot| slot.0 as u32));
    }
}

/// The tree of subscriptions in the rmqtt broker. It takes filters and topics in MQTT's syntax.
#[derive(Default)]
pub struct Rmqtt(TopicTree<u32>);

impl Rmqtt {
    fn parse(text: &str) -> Topic {
        text.parse().expect("the presets have plain words")
    }
}

impl Matcher for Rmqtt {
    fn bind(&mut self, binding: &Binding) {
        self.0.insert(&Self::parse(binding.key), binding.queue);
    }

    fn route(&self, key: &str, _: &[Header], found: &mut Found) {
        let topic = Self::parse(key);
        for (_, queues) in self.0.matches(&topic).iter() {
            queues.into_iter().for_each(|&queue| found.add(&[queue]));
        }
    }
}

/// A direct table that, like Leveret's, can be changed while it is read.
#[derive(Default)]
pub struct Sharded(DashMap<Box<str>, Queues, RandomState>);

impl Matcher for Sharded {
    fn bind(&mut self, binding: &Binding) {
        self.0.entry(binding.key.into()).or_default().push(binding.queue);
    }

    fn route(&self, key: &str, _: &[Header], found: &mut Found) {
        if let Some(queues) = self.0.get(key) {
            found.add_distinct(&queues);
        }
    }
}

/// Zenoh's tree of key expressions, where `/` parts words and `**` is `#`.
pub struct Zenoh(KeBoxTree<Queues>);

impl Zenoh {
    pub fn expression(key: &str) -> OwnedKeyExpr {
        OwnedKeyExpr::autocanonize(key.replace('.', "/").replace('#', "**")).expect("presets have plain words")
    }

    pub fn build(workload: &Workload) -> Self {
        let mut tree = KeBoxTree::<Queues>::new();
        for binding in workload.bindings() {
            let node = tree.node_mut_or_create(&Self::expression(binding.key));
            let mut queues = node.take_weight().unwrap_or_default();
            queues.push(binding.queue);
            node.insert_weight(queues);
        }
        Self(tree)
    }

    pub fn route(&self, key: &keyexpr, found: &mut Found) {
        self.0.nodes_including(key).filter_map(|node| node.weight()).for_each(|queues| found.add(queues));
    }
}

/// An index of boolean expressions. A subscription is a binding's place and its queue.
pub struct Expressions {
    tree: ATree<(usize, u32)>,
}

impl Expressions {
    pub fn build(workload: &Workload) -> Self {
        let bindings: Vec<_> = workload.bindings().collect();
        let examples: AHashMap<_, _> = bindings.iter().flat_map(|binding| binding.conditions.iter().copied()).collect();
        let attribute = |(name, value)| match value {
            Value::Bool(_) => AttributeDefinition::boolean(name),
            Value::Int(_) => AttributeDefinition::integer(name),
            Value::Text(_) => AttributeDefinition::string(name),
        };
        let attributes: Vec<_> = examples.into_iter().map(attribute).collect();
        let mut tree = ATree::new(&attributes).expect("each name comes once");
        let test = |&(name, value): &Header| match value {
            Value::Bool(true) => name.to_owned(),
            Value::Bool(false) => format!("(not {name})"),
            Value::Int(number) => format!("{name} = {number}"),
            Value::Text(text) => format!("{name} = '{text}'"),
        };
        for (place, binding) in bindings.iter().enumerate() {
            let tests: Vec<_> = binding.conditions.iter().map(test).collect();
            let expression = tests.join(if binding.any { " or " } else { " and " });
            tree.insert(&(place, binding.queue), &expression).expect("the expression is well formed");
        }
        Self { tree }
    }

    pub fn route(&self, headers: &[Header], found: &mut Found) {
        let mut event = self.tree.make_event();
        // No binding tests the trace id, and an unknown attribute would cost an error.
        for &(name, value) in headers.iter().filter(|(name, _)| *name != "trace") {
            let _ = match value {
                Value::Bool(flag) => event.with_boolean(name, flag),
                Value::Int(number) => event.with_integer(name, number),
                Value::Text(text) => event.with_string(name, text),
            };
        }
        let event = event.build().expect("missing attributes are undefined");
        let report = self.tree.search(&event).expect("the event fits the tree");
        report.matches().iter().for_each(|&&(_, queue)| found.add(&[queue]));
    }
}
