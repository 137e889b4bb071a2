//! Mistakes that show in one binding, given the type of its exchange.

use std::fmt::Display;

use ahash::AHashSet;
use leveret::explain::{HeaderTests, MatchMode};
use leveret::{Binding, Destination, ExchangeKind};

use super::Severity::{self, Error, Warning};
use super::finding::{Finding, rule};
use super::scope::{NAMED, Scope, grouped};
use crate::routing::describe;
use crate::support::suggest;
use crate::support::terminal::{escape, quote};

/// RabbitMQ refuses a pattern with more `#` than this from version 4.3.5 on.
const MOST_HASHES: usize = 2;

pub(super) fn inspect(scope: Scope<'_>, findings: &mut Vec<Finding>) {
    let (vhost, bindings) = (scope.vhost, &scope.vhost.topology.bindings);
    let (mut with_dotted_keys, mut unconditional) = (None, Vec::new());
    for binding in bindings.iter().filter(|binding| !scope.ignore.touches(binding)) {
        let kind = vhost.kind_of(binding);
        let mut subject = Subject { binding, kind, findings };
        match kind {
            ExchangeKind::Direct => subject.direct_key(),
            ExchangeKind::Topic if &*binding.key == "*" => {
                let dotted: &AHashSet<&str> = with_dotted_keys.get_or_insert_with(|| {
                    bindings.iter().filter(|other| other.key.contains('.')).map(|other| &*other.source).collect()
                });
                subject.lone_star(dotted.contains(&*binding.source));
            }
            ExchangeKind::Topic => subject.pattern(),
            ExchangeKind::Fanout => subject.unused_key(),
            ExchangeKind::Headers if tests_nothing(binding) => unconditional.push(binding),
            ExchangeKind::Headers => {
                subject.unused_key();
                subject.conditions();
            }
            _ => continue,
        }
        subject.unused_arguments();
        subject.self_binding();
    }
    misspelt_keys(scope, findings);
    for bindings in grouped(unconditional, |binding| &binding.source).values() {
        // One that gets everything is usually meant to.
        if bindings.iter().any(|binding| binding.destination != bindings[0].destination) {
            findings.push(all_get_everything(bindings));
        } else {
            bindings
                .iter()
                .for_each(|binding| Subject { binding, kind: &ExchangeKind::Headers, findings }.unused_key());
        }
    }
}

/// Where every other binding of an exchange has its destination's name as the key, a near miss is a slip.
fn misspelt_keys(scope: Scope<'_>, findings: &mut Vec<Finding>) {
    /// One binding that is named after its destination may be chance, and two are a convention.
    const LEAST_NAMED: usize = 2;
    // The exit of a delay ladder has `#.` before the name, for the digits of the delay.
    fn address(binding: &Binding) -> &str {
        binding.key.strip_prefix("#.").unwrap_or(&binding.key)
    }

    for bindings in grouped(&scope.vhost.topology.bindings, |binding| &binding.source).values() {
        let kind = scope.vhost.kind_of(bindings[0]);
        let mut others = bindings.iter().filter(|binding| address(binding) != binding.destination.name());
        let (Some(&odd), None) = (others.next(), others.next()) else { continue };
        let (key, name) = (address(odd), odd.destination.name());
        if matches!(kind, ExchangeKind::Direct | ExchangeKind::Topic)
            && bindings.len() > LEAST_NAMED
            && bindings.iter().filter(|binding| binding.destination == odd.destination).count() == 1
            && suggest::closest(key, [name]).is_some()
        {
            let meant = format!("{}{name}", &odd.key[..odd.key.len() - key.len()]);
            let problem = "narrowly misses its destination's name, which the other bindings of the exchange use as key";
            let remedy = format!("bind {}", quote(&meant));
            Subject { binding: odd, kind, findings }.report(Warning, rule::MISSPELT_KEY, problem, remedy);
        }
    }
}

/// Whether a headers binding is written to match every message.
fn tests_nothing(binding: &Binding) -> bool {
    binding
        .arguments
        .iter()
        .all(|(name, mode)| name == "x-match" && mode.as_str().is_some_and(|it| it.starts_with("all")))
}

fn all_get_everything(bindings: &[&Binding]) -> Finding {
    let (source, destinations) = (&bindings[0].source, grouped(bindings, |binding| &binding.destination));
    let names: Vec<_> = destinations.keys().map(|destination| destination.name()).collect();
    let has_keys = bindings.iter().any(|binding| !binding.key.is_empty());
    let message = format!(
        "the bindings from the headers exchange {} to {} test no header{}, so each of them gets every message",
        quote(source),
        describe::names(&names, NAMED),
        if has_keys { ", and their keys are ignored" } else { "" },
    );
    let other_type = if has_keys { "a topic exchange to filter by key" } else { "a fanout exchange if that is meant" };
    let remedy = format!("give each binding a header to test among its arguments, or use {other_type}");
    let queues =
        destinations.keys().filter_map(|it| if let Destination::Queue(name) = it { Some(name.clone()) } else { None });
    let finding = Finding::new(Warning, rule::NO_CONDITIONS, message, remedy).at_exchange(source);
    finding.at_queues(queues.collect()).for_any_message()
}

struct Subject<'a> {
    binding: &'a Binding,
    kind: &'a ExchangeKind,
    findings: &'a mut Vec<Finding>,
}

impl Subject<'_> {
    fn report(&mut self, severity: Severity, rule: &'static str, problem: impl Display, remedy: impl Into<String>) {
        let message = format!("{} {problem}", describe::binding(self.binding, self.kind));
        self.findings.push(Finding::new(severity, rule, message, remedy).at_binding(self.binding));
    }

    fn direct_key(&mut self) {
        let key = &*self.binding.key;
        let whole_word = key.split('.').any(is_wildcard);
        if whole_word || key.contains('*') {
            self.report(
                if whole_word { Error } else { Warning },
                rule::WILDCARD_ON_DIRECT,
                "matches only that very key: * and # are ordinary characters on a direct exchange",
                "bind each key that is sent, or use a topic exchange",
            );
        }
        self.whitespace();
    }

    fn lone_star(&mut self, keys_have_dots: bool) {
        if keys_have_dots {
            let problem = "matches only keys of one word, and this exchange has longer ones";
            self.report(Warning, rule::LONE_STAR, problem, "bind \"#\" to receive everything");
        }
    }

    fn pattern(&mut self) {
        let key = &*self.binding.key;
        if key.is_empty() {
            let problem = "matches only messages whose routing key is empty";
            return self.report(Warning, rule::EMPTY_PATTERN, problem, "bind \"#\" to receive everything");
        }
        if !self.foreign_wildcard() {
            self.partial_wildcard();
        }
        if key.split('.').any(str::is_empty) {
            let repaired = key.split('.').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(".");
            let problem = "has an empty word, so it matches only keys with the same stray dot";
            self.report(Warning, rule::EMPTY_WORD, problem, format!("bind {}", quote(&repaired)));
        }
        if key.split('.').filter(|&word| word == "#").count() > MOST_HASHES {
            let problem = "has more than two #, which RabbitMQ refuses from version 4.3.5 on";
            self.report(Warning, rule::TOO_MANY_HASHES, problem, "split it into patterns with at most two # each");
        }
        self.whitespace();
    }

    /// Whether the pattern is written for MQTT (`a/+/#`) or NATS (`a.>`).
    fn foreign_wildcard(&mut self) -> bool {
        let key = &*self.binding.key;
        let words = || key.split(['.', '/']);
        let slashed = key.split('.').any(|word| word.contains('/') && word.split('/').any(is_wildcard));
        if !slashed && !words().any(|word| word == "+" || word == ">") {
            return false;
        }
        let translated = words().map(|word| match word {
            "+" => "*",
            ">" => "*.#",
            word => word,
        });
        let remedy = format!("bind {}, and publish keys with dots", quote(&translated.collect::<Vec<_>>().join(".")));
        let problem = "is not an AMQP pattern: only dots separate words, and only * and # are wildcards";
        self.report(Error, rule::FOREIGN_WILDCARD, problem, remedy);
        true
    }

    fn partial_wildcard(&mut self) {
        let key = &*self.binding.key;
        let is_partial = |word: &str| word.contains(['*', '#']) && !is_wildcard(word.trim());
        let Some(word) = key.split('.').find(|word| is_partial(word)) else { return };
        let repaired: Vec<_> =
            (key.split('.')).map(|word| if is_partial(word) { as_whole_words(word) } else { word.into() }).collect();
        self.report(
            // `c#` and `#general` are words that people do send.
            if word.contains('*') || word.chars().all(|c| c == '#') { Error } else { Warning },
            rule::PARTIAL_WILDCARD,
            format_args!("takes {} literally: * and # are wildcards only as whole words", quote(word)),
            format!("give the wildcard a word of its own, as in {}", quote(&repaired.join("."))),
        );
    }

    fn whitespace(&mut self) {
        let key = &*self.binding.key;
        if key.split('.').any(|word| word.trim() != word) || escape(key) != key {
            let problem = "has white space or an invisible character, which keys must then have too";
            self.report(Warning, rule::STRAY_WHITESPACE, problem, "bind the key without it");
        }
    }

    fn unused_key(&mut self) {
        let Binding { key, destination, .. } = self.binding;
        // A wildcard says what happens anyway, and some clients fill in the queue's name when given no key.
        if key.is_empty() || is_wildcard(key) || &**key == destination.name() {
            return;
        }
        let kind = self.kind;
        self.report(
            Warning,
            rule::IGNORED_KEY,
            format_args!("has the key {}, which a {kind} exchange ignores", quote(key)),
            "use a topic exchange to filter by key or, if the key is not meant to matter, bind with an empty one",
        );
    }

    fn unused_arguments(&mut self) {
        let (arguments, kind) = (&self.binding.arguments, self.kind);
        if *kind != ExchangeKind::Headers && arguments.get("x-match").is_some() {
            self.report(
                Warning,
                rule::IGNORED_ARGUMENTS,
                format_args!("does not test {}: a {kind} exchange ignores headers", describe::json(arguments)),
                "remove the arguments, or use a headers exchange to filter by header",
            );
        }
    }

    fn conditions(&mut self) {
        let arguments = &self.binding.arguments;
        let Ok(HeaderTests { mode, tests }) = HeaderTests::of(arguments) else { return };
        let (effect, with_x) = match mode {
            MatchMode::All => ("every message", "all-with-x"),
            MatchMode::Any => ("no message", "any-with-x"),
        };
        let names = || arguments.iter().map(|(name, _)| &**name).filter(|&name| name != "x-match");

        let misnamed = names().find(|name| arguments.get("x-match").is_none() && means_x_match(self.binding, name));
        if let Some(name) = misnamed {
            let problem = format_args!("has {} where \"x-match\" is meant", quote(name));
            return self.report(Error, rule::MISNAMED_ARGUMENT, problem, "rename it to \"x-match\"");
        }
        if names().count() > tests.len() {
            let ignored: Vec<_> = names().filter(|name| name.starts_with("x-")).collect();
            let ignored = describe::names(&ignored, 3);
            let (severity, problem) = match tests.len() {
                0 => (
                    Error,
                    format!("matches {effect}: {ignored} is not tested, as names that start with x- are left out"),
                ),
                _ => (Warning, format!("does not test {ignored}: names that start with x- are left out")),
            };
            let remedy = format!("set \"x-match\" to \"{with_x}\", or rename the header");
            self.report(severity, rule::IGNORED_CONDITION, problem, remedy);
        } else if tests.is_empty() && mode == MatchMode::Any {
            let problem = "matches no message: \"any\" needs at least one header to test";
            self.report(
                Error,
                rule::NO_CONDITIONS,
                problem,
                "add a header to test, or use \"all\" to match everything",
            );
        }
    }

    fn self_binding(&mut self) {
        if matches!(&self.binding.destination, Destination::Exchange(name) if *name == self.binding.source) {
            let problem = "delivers nothing, yet counts as a match and so keeps out any alternate exchange";
            self.report(Warning, rule::SELF_BINDING, problem, "remove it, or check whether a queue was meant");
        }
    }
}

pub(super) fn is_wildcard(word: &str) -> bool {
    word == "*" || word == "#"
}

/// `review*` as `review.#`.
fn as_whole_words(word: &str) -> String {
    let mut words: Vec<_> = word.split(['*', '#']).flat_map(|literal| ["#", literal]).skip(1).collect();
    words.retain(|word| !word.is_empty());
    words.dedup();
    words.join(".")
}

/// Whether this argument holds a matching mode under a name like `x_match`.
fn means_x_match(binding: &Binding, name: &str) -> bool {
    let mode = binding.arguments.get(name).and_then(|value| value.as_str());
    matches!(mode, Some("all" | "any" | "all-with-x" | "any-with-x")) && suggest::closest(name, ["x-match"]).is_some()
}
