//! `leveret route` shows which queues a message reaches, and why.
//!
//! Each message is routed by the library, which also explains its steps for `--explain`. `fate` adds what happens if a
//! queue gives up on the message, and `rings` notes the consistent-hash exchanges that it passed. Together these make
//! an `answer`, which `text` or `json` prints. `expectation` compares the answer with the queues that a messages file
//! expects. `queue` starts from the other end, and finds the messages for a queue.

mod answer;
mod expectation;
mod fate;
mod json;
mod queue;
mod rings;
mod text;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use ahash::AHashSet;
use anyhow::{Context, Result, bail};
use leveret::explain::{Explainer, Explanation};
use leveret::{RouteError, Scratch, Snapshot, Topology, Value};

use self::answer::{Answer, Routed};
use self::expectation::{Comparison, Tally};
use self::fate::Follower;
use self::rings::Rings;
use crate::input::messages::Message;
use crate::input::{Source, SourceArgs};
use crate::routing::{Publish, vhost};
use crate::support::suggest;
use crate::support::terminal::{self, Palette, quote};

const EXAMPLES: &str = "\
Examples:
  leveret route definitions.json -e orders -k order.eu.created
  leveret route definitions.json -e notify -H channel=sms -H opted_in=true --explain
  leveret route definitions.json -e orders -k order.eu.created --reject billing
  leveret route definitions.json --messages sample.jsonl --json
  leveret route definitions.json --queue billing --messages sample.jsonl

A message in a file may have \"expect\": [QUEUE…]. Without --queue, route exits 1 unless it reaches exactly those.";

/// Show which queues a message reaches, and why
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("source", |source| source.required(true)))]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// Route one message published to this exchange ('' is the default exchange)
    #[arg(short, long, conflicts_with = "messages")]
    exchange: Option<String>,
    /// Its routing key [default: empty]
    #[arg(short, long, requires = "exchange", conflicts_with = "messages", visible_alias = "routing-key")]
    key: Option<String>,
    /// One of its headers; VALUE is JSON if it parses, else a string
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = parse_header)]
    #[arg(requires = "exchange", conflicts_with = "messages")]
    headers: Vec<(String, Value<'static>)>,
    /// Show each hop, the bindings that matched or nearly did, and what each queue does on reject, expiry and overflow
    #[arg(long)]
    explain: bool,
    /// Follow the message on after this queue's consumer has rejected it (repeat for more)
    #[arg(long, value_name = "QUEUE")]
    reject: Vec<String>,
    /// Start from this queue: what reaches it, what nearly does, where it loses messages, and how it gets duplicates
    #[arg(short, long, value_name = "NAME", conflicts_with_all = ["exchange", "key", "headers", "explain", "reject"])]
    queue: Option<String>,
    /// Print a line of JSON for each message, or with --queue one object
    #[arg(long)]
    json: bool,
}

fn parse_header(text: &str) -> Result<(String, Value<'static>), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE, such as region=eu or retries=3")?;
    if serde_json::from_str::<serde::de::IgnoredAny>(value).is_err() {
        return Ok((name.into(), value.to_owned().into()));
    }
    // It is JSON, so a value past a limit is an error rather than a string.
    Ok((name.into(), serde_json::from_str(value).map_err(|error| error.to_string())?))
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let source = args.source.load()?;
    if let Some(name) = &args.queue {
        check_queue("--queue", name, &source)?;
        return queue::execute(name, &source, args.source.vhost.is_some(), args.json);
    }
    let messages = messages(&args, &source)?;
    args.reject.iter().try_for_each(|queue| check_queue("--reject", queue, &source))?;

    // A vhost is loaded when the first message needs it.
    let snapshots: Vec<_> = source.definitions.vhosts.iter().map(|vhost| (vhost, OnceCell::new())).collect();
    let mut routers: BTreeMap<&str, _> = (snapshots.iter())
        .map(|((name, topology), snapshot)| (name.as_str(), Routing::new(topology, snapshot)))
        .collect();

    let (mut out, palette) = (terminal::stdout(), Palette::stdout());
    let (mut noted, mut tally) = (AHashSet::new(), Tally::default());
    let has_expectations = messages.iter().any(|message| message.expectation.is_some());
    for Message { publish: message, expectation, .. } in &messages {
        let vhost = message.vhost.as_deref().unwrap_or(&source.vhost);
        let answer = match routers.get_mut(vhost) {
            Some(routing) => routing.answer(message, &args)?,
            None => Answer::Refused { code: "not_found", reason: format!("no vhost is named {}", quote(vhost)) },
        };
        let comparison = expectation.as_ref().map(|expectation| Comparison::of(expectation, &answer));
        comparison.iter().for_each(|comparison| tally.add(comparison));
        let caveats = match &answer {
            Answer::Routed(routed) => routed.caveats(message, &source.definitions),
            Answer::Refused { .. } => Vec::new(),
        };
        if args.json {
            json::write(&mut out, &answer, &caveats, comparison.as_ref(), args.explain)?;
            caveats.into_iter().filter(|caveat| noted.insert(caveat.clone())).for_each(terminal::note);
        } else {
            text::write(&mut out, palette, message, &answer, &caveats)?;
            comparison.iter().try_for_each(|comparison| comparison.write(&mut out, palette))?;
        }
        // The exit status depends on every expectation, whether or not anyone still reads the output.
        if out.is_closed() && !has_expectations {
            break;
        }
    }
    if has_expectations && !args.json {
        writeln!(out, "{tally}")?;
    }
    out.flush()?;
    Ok(if tally.are_all_met() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn messages(args: &Args, source: &Source) -> Result<Vec<Message>> {
    let Some(exchange) = args.exchange.clone() else {
        return source
            .whole_messages()?
            .context("nothing to route: give -e EXCHANGE -k KEY, --messages FILE or --queue NAME");
    };
    let mut headers = BTreeMap::new();
    for (name, value) in &args.headers {
        if headers.insert(name.clone(), value.clone()).is_some() {
            bail!("header {} is given twice", quote(name));
        }
    }
    let routing_key = args.key.clone().unwrap_or_default();
    let message = Publish { headers: headers.into_iter().collect(), ..Publish::new(exchange, routing_key) };
    message.check_limits()?;
    Ok(vec![message.into()])
}

fn check_queue(flag: &str, name: &str, source: &Source) -> Result<()> {
    let queues = || source.definitions.vhosts.values().flat_map(|topology| &topology.queues).map(|queue| &*queue.name);
    if !queues().any(|queue| queue == name) {
        bail!("{flag}: no queue is named {}{}", quote(name), suggest::hint(name, queues()));
    }
    Ok(())
}

/// Answers for one vhost.
struct Routing<'a> {
    topology: &'a Topology,
    snapshot: &'a OnceCell<Arc<Snapshot>>,
    explainer: Option<Explainer<'a>>,
    scratch: Scratch,
    hints: suggest::Hints,
    rings: Rings<'a>,
}

impl<'a> Routing<'a> {
    fn new(topology: &'a Topology, snapshot: &'a OnceCell<Arc<Snapshot>>) -> Self {
        let (scratch, hints) = Default::default();
        Self { topology, snapshot, explainer: None, scratch, hints, rings: Rings::of(topology) }
    }

    fn answer(&mut self, message: &Publish, args: &Args) -> Result<Answer<'a>> {
        let snapshot: &'a Snapshot = match self.snapshot.get() {
            Some(snapshot) => snapshot,
            None => vhost::load(self.topology).map(|loaded| self.snapshot.get_or_init(|| loaded))?,
        };
        if args.explain && self.explainer.is_none() {
            self.explainer = Some(Explainer::new(snapshot, self.topology)?);
        }

        let Publish { exchange, routing_key, headers, .. } = message;
        let routed = match &mut self.explainer {
            Some(explainer) => (explainer.explain(exchange, routing_key, headers))
                .map(|Explanation { queues, steps, .. }| (queues, Some(steps))),
            None => (snapshot.route(exchange.as_str(), routing_key, headers, &mut self.scratch))
                .map(|queues| (fate::names(snapshot, queues), None)),
        };
        let (queues, steps) = match routed {
            Ok(routed) => routed,
            Err(error) => return Ok(self.refusal(&error, snapshot)),
        };

        self.rings.watch(snapshot, || snapshot.trace(&**exchange, routing_key, headers));
        let mut follower = Follower { snapshot, scratch: &mut self.scratch, rings: &mut self.rings };
        let fates = args.explain.then(|| queues.iter().map(|queue| follower.fates(message, queue)).collect());
        let journey = (!args.reject.is_empty()).then(|| follower.journey(message, &queues, &args.reject));
        Ok(Answer::Routed(Routed { queues, steps, fates, journey, rings: self.rings.take_passed() }))
    }

    fn refusal(&mut self, error: &RouteError, snapshot: &Snapshot) -> Answer<'a> {
        let hint = match error {
            // The management plugin's name for it.
            RouteError::UnknownExchange(name) if name == "amq.default" => "; the default exchange is \"\"".into(),
            RouteError::UnknownExchange(name) => {
                self.hints.hint(name, snapshot.exchanges().map(|(_, exchange)| &*exchange.name))
            }
            _ => String::new(),
        };
        Answer::Refused { code: error.code(), reason: format!("{error}{hint}") }
    }
}
