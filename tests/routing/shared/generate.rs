//! Seeded changes and messages, drawn from few enough names and words that they often meet.

use leveret::{Binding, ExchangeKind, ExchangeOptions, Headers, Value};
use rand::prelude::*;

use super::model::{Change, Model, Publish, words};

pub const KINDS: [ExchangeKind; 4] =
    [ExchangeKind::Direct, ExchangeKind::Fanout, ExchangeKind::Topic, ExchangeKind::Headers];
/// The kinds that RabbitMQ does not have.
pub const SUBJECT_KINDS: [ExchangeKind; 2] = [ExchangeKind::Mqtt, ExchangeKind::Nats];
pub const EXCHANGES: usize = 6;

pub struct Generator {
    pub rng: SmallRng,
    pub queues: usize,
    /// The kinds of the exchanges that it declares.
    kinds: Vec<ExchangeKind>,
    words: Vec<String>,
    max_words: usize,
    wildcard_share: f64,
    header_names: Vec<String>,
}

impl Generator {
    /// The seed also picks the shape: how many words, how long the keys, how many wildcards.
    pub fn new(seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut words = ["a", "b", "", "q0", "q1", "a\0", "a*", "##", "é"].map(String::from).to_vec();
        // Pairs that differ only at one end, around the widths at which words are packed or compared.
        for length in [7, 8, 9, 15, 16, 17, 31, 32, 33, 40, 70] {
            let stem = "w".repeat(length - 1);
            words.extend([format!("{stem}w"), format!("{stem}x"), format!("x{stem}")]);
        }
        if rng.random() {
            words.shuffle(&mut rng);
        }
        words.truncate(*[2, 4, 12, 42].choose(&mut rng).unwrap());
        let mut header_names = ["x-h", "BCC", "a-header-name-longer-than-thirty-two-bytes"].map(String::from).to_vec();
        header_names.extend((0..*[1, 4, 12, 80].choose(&mut rng).unwrap()).map(|index| format!("h{index}")));
        Self {
            queues: *[3, 12, 150].choose(&mut rng).unwrap(),
            max_words: *[2, 4, 4, 9, 20, 70].choose(&mut rng).unwrap(),
            wildcard_share: *[0.0, 0.1, 0.4, 0.8].choose(&mut rng).unwrap(),
            kinds: KINDS.to_vec(),
            words,
            header_names,
            rng,
        }
    }

    /// Adds enough words for thousands of distinct keys.
    pub fn widened(mut self) -> Self {
        self.words.extend((0..100).map(|index| format!("n{index}")));
        Self { max_words: 5, queues: 150, ..self }
    }

    /// Also declares MQTT and NATS exchanges, and writes keys in their syntaxes.
    pub fn with_subjects(mut self) -> Self {
        self.kinds.extend(SUBJECT_KINDS);
        self.words.extend(["$s".to_owned(), "a b".to_owned()]);
        self
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    pub fn exchange(&mut self) -> String {
        format!("e{}", self.rng.random_range(0..EXCHANGES))
    }

    fn queue(&mut self) -> String {
        format!("q{}", self.rng.random_range(0..self.queues))
    }

    fn word(&mut self, wildcard_share: f64) -> String {
        if self.chance(wildcard_share) {
            return if self.chance(0.6) { "*" } else { "#" }.to_owned();
        }
        self.words.choose(&mut self.rng).unwrap().clone()
    }

    fn dotted(&mut self, max_words: usize, wildcard_share: f64) -> Vec<String> {
        (0..self.rng.random_range(0..=max_words)).map(|_| self.word(wildcard_share)).collect()
    }

    fn key(&mut self) -> String {
        self.dotted(self.max_words, 0.02).join(".")
    }

    /// A key that the pattern matches, or nearly does.
    fn key_near(&mut self, pattern: &str) -> String {
        let mut key = Vec::new();
        for word in words(pattern) {
            match word {
                "#" => key.extend(self.dotted(3, 0.02)),
                _ if word == "*" || self.chance(0.03) => key.push(self.word(0.02)),
                _ => key.push(word.to_owned()),
            }
        }
        clipped(key.join("."))
    }

    fn value(&mut self) -> Value<'static> {
        match self.rng.random_range(0..16) {
            0 => Value::Void,
            1 => Value::Bool(self.rng.random()),
            2 | 3 => Value::Int(*[0, 1, -1, i64::MAX, i64::MAX - 1].choose(&mut self.rng).unwrap()),
            4 => Value::Float(*[0.0, -0.0, 1.0, 0.1 + 0.2].choose(&mut self.rng).unwrap()),
            5 => Value::Array((0..self.rng.random_range(0..3)).map(|_| self.value()).collect()),
            6 => Value::Table((0..self.rng.random_range(0..2)).map(|_| ("k".into(), self.value())).collect()),
            7 => "1".into(),
            _ => self.word(0.0).into(),
        }
    }

    fn fields(&mut self, most: usize) -> Vec<(String, Value<'static>)> {
        let count = self.rng.random_range(0..=most);
        let names: Vec<_> = self.header_names.choose_multiple(&mut self.rng, count).cloned().collect();
        names.into_iter().map(|name| (name, self.value())).collect()
    }

    /// A pattern in the syntax of `kind`. Most of those for MQTT and NATS are ones that the protocol allows.
    fn pattern(&mut self, kind: &ExchangeKind) -> String {
        let mut words = self.dotted(self.max_words, self.wildcard_share);
        if SUBJECT_KINDS.contains(kind) && self.chance(0.9) {
            let is_forbidden = |word: &str| word.contains(['\0', ' ']) || word == "##";
            words.retain(|word| !is_forbidden(word) && (*kind == ExchangeKind::Mqtt || !word.is_empty()));
            words.iter_mut().rev().skip(1).filter(|word| *word == "#").for_each(|word| *word = "*".into());
        }
        clipped(translated(&words.join("."), &ExchangeKind::Topic, kind))
    }

    pub fn binding(&mut self, source: &str, kind: &ExchangeKind) -> Binding {
        let key = self.pattern(kind);
        let binding = match self.chance(0.15) {
            true => Binding::exchange(source, self.exchange(), key),
            false => Binding::queue(source, self.queue(), key),
        };
        if *kind != ExchangeKind::Headers && self.chance(0.9) {
            return binding;
        }
        let most = if self.chance(0.1) { 12 } else { 3 };
        let mut arguments = self.fields(most);
        if self.chance(0.7) {
            let mode = ["all", "any", "all-with-x", "any-with-x"].choose(&mut self.rng).unwrap();
            arguments.push(("x-match".to_owned(), if self.chance(0.02) { "neither" } else { mode }.into()));
        }
        binding.arguments(Headers::from_iter(arguments))
    }

    pub fn options(&mut self) -> ExchangeOptions {
        let (internal, auto_delete) = (self.chance(0.1), self.chance(0.25));
        let alternate = self.chance(0.3).then(|| self.exchange());
        let mut options = ExchangeOptions::new(self.kinds.choose(&mut self.rng).unwrap().clone());
        (options.internal, options.auto_delete, options.alternate) = (internal, auto_delete, alternate);
        options
    }

    /// The same binding with its arguments in another order, or now and then one that differs in a detail.
    fn like(&mut self, mut binding: Binding) -> Binding {
        let mut arguments = binding.arguments.to_vec();
        arguments.shuffle(&mut self.rng);
        match self.rng.random_range(0..10) {
            0 => drop(arguments.pop()),
            1..4 => binding = Binding::queue(binding.source, self.queue(), binding.key),
            _ => {}
        }
        binding.arguments(Headers::from_iter(arguments))
    }

    pub fn change(&mut self, model: &Model) -> Change {
        let existing = model.bindings.choose(&mut self.rng).cloned();
        match (self.rng.random_range(0..100), existing) {
            (0..8, _) => Change::DeclareExchange(self.exchange(), self.options()),
            (8..14, _) => Change::DeclareQueue(self.queue()),
            (14, _) => Change::DeleteExchange(self.exchange()),
            (15, _) => Change::DeleteExchangeIfUnused(self.exchange()),
            (16..18, _) => Change::DeleteQueue(self.queue()),
            (18..21, _) => Change::SetPolicyAlternate(self.exchange(), self.chance(0.7).then(|| self.exchange())),
            (21..45, Some(binding)) => Change::Unbind(self.like(binding)),
            (45..60, Some(binding)) => Change::Bind(self.like(binding)),
            _ => {
                let source = self.exchange();
                let kind = model.exchanges.get(&source).map_or(&ExchangeKind::Direct, |options| &options.kind);
                Change::Bind(self.binding(&source, kind))
            }
        }
    }

    /// Mostly a message aimed at one of the bindings.
    pub fn publish(&mut self, model: &Model) -> Publish {
        let mut publish = Publish { exchange: self.exchange(), key: clipped(self.key()), headers: Headers::default() };
        let mut headers = if self.chance(0.5) { self.fields(14) } else { Vec::new() };
        if let Some(binding) = model.bindings.choose(&mut self.rng).filter(|_| self.chance(0.8)) {
            let kind = &model.exchanges[&*binding.source].kind;
            let pattern = translated(&binding.key, kind, &ExchangeKind::Topic);
            let key = if self.chance(0.2) { pattern } else { self.key_near(&pattern) };
            publish.key = translated(&key, &ExchangeKind::Topic, kind);
            if self.chance(0.7) {
                publish.exchange = binding.source.to_string();
            }
            for (name, value) in binding.arguments.iter().filter(|_| self.chance(0.9)) {
                headers.retain(|(other, _)| other != name);
                headers.push((name.to_string(), value.clone()));
            }
        }
        headers.retain(|(name, _)| name != "BCC" || self.chance(0.1));
        for name in ["CC", "BCC"] {
            if self.chance(0.06) {
                headers.retain(|(other, _)| other != name);
                headers.push((name.to_owned(), Value::Array([clipped(self.key()).into(), self.value()].into())));
            }
        }
        if self.chance(0.04) {
            (publish.exchange, publish.key) = (String::new(), self.queue());
        }
        Publish { headers: headers.into_iter().collect(), ..publish }
    }
}

/// A key or a pattern of one kind of exchange, with the separator and the wildcards of another.
fn translated(text: &str, from: &ExchangeKind, to: &ExchangeKind) -> String {
    let symbols = |kind: &ExchangeKind| match kind {
        ExchangeKind::Mqtt => ['/', '+', '#'],
        ExchangeKind::Nats => ['.', '*', '>'],
        _ => ['.', '*', '#'],
    };
    let (from, to) = (symbols(from), symbols(to));
    text.chars().map(|old| from.iter().position(|&symbol| symbol == old).map_or(old, |at| to[at])).collect()
}

fn clipped(mut key: String) -> String {
    key.truncate(key.floor_char_boundary(300));
    key
}
