//! RabbitMQ's rules, and those of MQTT and NATS, written the slow, obvious way, sharing no logic with the library.

use std::collections::{BTreeMap, BTreeSet};

use leveret::{Binding, Destination, Edit, ExchangeKind, ExchangeOptions, Header, Headers, TopologyError, Value};

use super::Answer;

#[derive(Clone, Debug)]
pub enum Change {
    DeclareExchange(String, ExchangeOptions),
    DeclareQueue(String),
    Bind(Binding),
    Unbind(Binding),
    DeleteExchange(String),
    DeleteExchangeIfUnused(String),
    DeleteQueue(String),
    SetPolicyAlternate(String, Option<String>),
}

impl Change {
    /// Makes the change in the library.
    pub fn apply(&self, edit: &mut Edit) -> Result<(), TopologyError> {
        match self {
            Self::DeclareExchange(name, options) => edit.declare_exchange(name, options.clone()).map(drop),
            Self::DeclareQueue(name) => edit.declare_queue(name).map(drop),
            Self::Bind(binding) => edit.add_binding(binding).map(drop),
            Self::Unbind(binding) => edit.remove_binding(binding).map(drop),
            Self::DeleteExchange(name) => edit.delete_exchange(name).map(drop),
            Self::DeleteExchangeIfUnused(name) => edit.delete_exchange_if_unused(name).map(drop),
            Self::DeleteQueue(name) => edit.delete_queue(name).map(drop),
            Self::SetPolicyAlternate(name, alternate) => edit.set_policy_alternate(name, alternate.as_deref()),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Publish {
    pub exchange: String,
    pub key: String,
    pub headers: Headers,
}

#[derive(Clone, Default)]
pub struct Model {
    pub exchanges: BTreeMap<String, ExchangeOptions>,
    pub queues: BTreeSet<String>,
    pub bindings: Vec<Binding>,
    pub policy_alternates: BTreeMap<String, Option<String>>,
}

impl Model {
    /// Makes the change unless RabbitMQ would refuse it, and says which.
    pub fn apply(&mut self, change: &Change) -> bool {
        match change.clone() {
            Change::DeclareExchange(name, options) => {
                return *self.exchanges.entry(name).or_insert(options.clone()) == options;
            }
            Change::DeclareQueue(name) => drop(self.queues.insert(name)),
            Change::Bind(binding) => {
                let Some(source) = self.exchanges.get(&*binding.source) else { return false };
                let arrives = match &binding.destination {
                    Destination::Queue(name) => self.queues.contains(&**name),
                    Destination::Exchange(name) => self.exchanges.contains_key(&**name),
                };
                if !arrives || (source.kind == ExchangeKind::Headers && match_mode(&binding.arguments).is_none()) {
                    return false;
                }
                if !allows_pattern(&source.kind, &binding.key) {
                    return false;
                }
                if !self.bindings.iter().any(|other| identical(other, &binding)) {
                    self.bindings.push(binding);
                }
            }
            Change::Unbind(binding) => self.remove_bindings(&|other| identical(other, &binding)),
            Change::DeleteExchangeIfUnused(name) if self.is_source(&name) => return false,
            Change::DeleteExchange(name) | Change::DeleteExchangeIfUnused(name) => self.delete_exchange(&name),
            Change::DeleteQueue(name) => {
                self.queues.remove(&name);
                self.remove_bindings(&|binding| binding.destination == Destination::Queue(name.as_str().into()));
            }
            Change::SetPolicyAlternate(name, _) if !self.exchanges.contains_key(&name) => return false,
            Change::SetPolicyAlternate(name, alternate) => drop(self.policy_alternates.insert(name, alternate)),
        }
        true
    }

    fn is_source(&self, exchange: &str) -> bool {
        self.bindings.iter().any(|binding| &*binding.source == exchange)
    }

    fn delete_exchange(&mut self, name: &str) {
        self.exchanges.remove(name);
        self.policy_alternates.remove(name);
        let destination = Destination::Exchange(name.into());
        self.remove_bindings(&|binding| &*binding.source == name || binding.destination == destination);
    }

    fn remove_bindings(&mut self, doomed: &dyn Fn(&Binding) -> bool) {
        let removed: Vec<_> = self.bindings.extract_if(.., |binding| doomed(binding)).collect();
        for Binding { source, .. } in removed {
            if self.exchanges.get(&*source).is_some_and(|options| options.auto_delete) && !self.is_source(&source) {
                self.delete_exchange(&source);
            }
        }
    }

    pub fn route(&self, publish: &Publish) -> Answer {
        if !publish.exchange.is_empty() && self.exchanges.get(&publish.exchange).ok_or("not_found")?.internal {
            return Err("access_refused");
        }
        let mut keys = vec![publish.key.as_str()];
        for name in ["CC", "BCC"] {
            match publish.headers.get(name) {
                Some(Value::Array(members)) => keys.extend(members.iter().filter_map(Value::as_str)),
                Some(_) => return Err("precondition_failed"),
                None => {}
            }
        }
        if publish.exchange.is_empty() {
            return Ok(self.queues.iter().filter(|queue| keys.contains(&queue.as_str())).cloned().collect());
        }
        let headers: Vec<_> = publish.headers.iter().filter(|(name, _)| name != "BCC").cloned().collect();
        let key_words: Vec<_> = keys.iter().map(|key| words(key)).collect();

        let (mut visited, mut pending, mut queues) = (BTreeSet::new(), vec![&*publish.exchange], BTreeSet::new());
        while let Some(name) = pending.pop() {
            let Some(options) = self.exchanges.get(name).filter(|_| visited.insert(name)) else { continue };
            let matches = |binding: &&Binding| match options.kind {
                ExchangeKind::Direct => keys.contains(&&*binding.key),
                ExchangeKind::Topic => key_words.iter().any(|key| topic_matches(&words(&binding.key), key)),
                ExchangeKind::Mqtt => keys.iter().any(|key| mqtt_matches(&binding.key, key)),
                ExchangeKind::Nats => keys.iter().any(|key| nats_matches(&binding.key, key)),
                ExchangeKind::Headers => headers_match(&binding.arguments, &headers),
                _ => true,
            };
            let matched: Vec<_> = self.bindings.iter().filter(|b| &*b.source == name).filter(matches).collect();
            if matched.is_empty() {
                let by_policy = self.policy_alternates.get(name).and_then(Option::as_deref);
                pending.extend(options.alternate.as_deref().or(by_policy));
            }
            for binding in matched {
                match &binding.destination {
                    Destination::Queue(queue) => drop(queues.insert(queue.to_string())),
                    Destination::Exchange(exchange) => pending.push(exchange),
                }
            }
        }
        Ok(queues.into_iter().collect())
    }
}

fn identical(a: &Binding, b: &Binding) -> bool {
    (&a.key, &a.source, &a.destination, a.arguments.len()) == (&b.key, &b.source, &b.destination, b.arguments.len())
        && a.arguments.iter().all(|argument| b.arguments.contains(argument))
}

pub fn words(key: &str) -> Vec<&str> {
    if key.is_empty() { Vec::new() } else { key.split('.').collect() }
}

pub fn topic_matches(pattern: &[&str], key: &[&str]) -> bool {
    // How many of the key's words the pattern so far can have taken, in rising order.
    let mut taken = vec![0];
    for &word in pattern {
        let Some(&fewest) = taken.first() else { break };
        let fits = |&count: &usize| key.get(count).is_some_and(|&next| word == "*" || word == next);
        taken = match word {
            "#" => (fewest..=key.len()).collect(),
            _ => taken.into_iter().filter(fits).map(|count| count + 1).collect(),
        };
    }
    taken.contains(&key.len())
}

fn is_mqtt_text(text: &str) -> bool {
    !text.is_empty() && !text.contains(char::is_control)
}

fn is_nats_subject(text: &str) -> bool {
    !text.split('.').any(str::is_empty) && !text.contains([' ', '\t', '\r', '\n'])
}

fn allows_pattern(kind: &ExchangeKind, pattern: &str) -> bool {
    match kind {
        ExchangeKind::Mqtt => {
            let before_hash = pattern.strip_suffix("/#").unwrap_or(pattern);
            let is_sound = |level: &str| level == "+" || !level.contains(['+', '#']);
            let has_sound_levels = pattern == "#" || before_hash.split('/').all(is_sound);
            is_mqtt_text(pattern) && has_sound_levels && !pattern.starts_with("$share/")
        }
        ExchangeKind::Nats => is_nats_subject(pattern) && !pattern.rsplit('.').skip(1).any(|token| token == ">"),
        _ => true,
    }
}

fn mqtt_matches(filter: &str, topic: &str) -> bool {
    if !is_mqtt_text(topic) || topic.contains(['+', '#']) || (topic.starts_with('$') && filter.starts_with(['+', '#']))
    {
        return false;
    }
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        if wanted == "#" {
            return true;
        } else if !levels.next().is_some_and(|level| wanted == "+" || wanted == level) {
            return false;
        }
    }
    levels.next().is_none()
}

fn nats_matches(pattern: &str, subject: &str) -> bool {
    if !is_nats_subject(subject) {
        return false;
    }
    let mut tokens = subject.split('.');
    for wanted in pattern.split('.') {
        match tokens.next() {
            Some(_) if wanted == ">" => return true,
            Some(token) if wanted == "*" || wanted == token => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

fn match_mode(arguments: &Headers) -> Option<&str> {
    let mode = arguments.get("x-match").map_or(Some("all"), Value::as_str)?;
    ["all", "any", "all-with-x", "any-with-x"].contains(&mode).then_some(mode)
}

fn headers_match(arguments: &Headers, headers: &[Header<'_>]) -> bool {
    let mode = match_mode(arguments).unwrap();
    let is_empty = |value: &Value<'_>| [Value::Array([].into()), Value::Table([].into())].contains(value);
    let mut passes = (arguments.iter())
        .filter(|(name, _)| name != "x-match" && (mode.ends_with("-with-x") || !name.starts_with("x-")))
        .map(|(name, wanted)| {
            let found = headers.iter().find(|(other, _)| other == name).map(|(_, value)| value);
            found
                .is_some_and(|found| *wanted == Value::Void || wanted == found || (is_empty(wanted) && is_empty(found)))
        });
    if mode.starts_with("all") { passes.all(|pass| pass) } else { passes.any(|pass| pass) }
}
