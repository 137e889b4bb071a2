//! `leveret route` shows which queues a message reaches, and why.
//!
//! Each message is routed by the library, which also explains its steps for `--explain`. `fate` adds what happens if a
//! queue gives up on the message, and `rings` notes the consistent-hash exchanges that it passed. Together these make
//! an `answer`, which `text` or `json` prints.

mod answer;
mod fate;
mod json;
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
use self::fate::Follower;
use self::rings::Rings;
use crate::input::{Source, SourceArgs};
use crate::routing::{Publish, vhost};
use crate::support::suggest;
use crate::support::terminal::{self, Palette, quote};

const EXAMPLES: &str = "\
Examples:
  leveret route definitions.json -e orders -k order.eu.created
  leveret route definitions.json -e notify -H channel=sms -H opted_in=true --explain
  leveret route definitions.json -e orders -k order.eu.created --reject billing
  leveret route definitions.json --messages sample.jsonl --json";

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
    /// Print a line of JSON for each message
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
    let messages = messages(&args, &source)?;
    args.reject.iter().try_for_each(|queue| check_queue(queue, &source))?;

    // A vhost is loaded when the first message needs it.
    let snapshots: Vec<_> = source.definitions.vhosts.iter().map(|vhost| (vhost, OnceCell::new())).collect();
    let mut routers: BTreeMap<&str, _> = (snapshots.iter())
        .map(|((name, topology), snapshot)| (name.as_str(), Routing::new(topology, snapshot)))
        .collect();

    let (mut out, palette) = (terminal::stdout(), Palette::stdout());
    let mut noted = AHashSet::new();
    for message in &messages {
        let vhost = message.vhost.as_deref().unwrap_or(&source.vhost);
        let answer = match routers.get_mut(vhost) {
            Some(routing) => routing.answer(message, &args)?,
            None => Answer::Refused { code: "not_found", reason: format!("no vhost is named {}", quote(vhost)) },
        };
        if args.json {
            let caveats = if let Answer::Routed(routed) = &answer { routed.caveats(message) } else { Vec::new() };
            json::write(&mut out, &answer, &caveats, args.explain)?;
            caveats.into_iter().filter(|caveat| noted.insert(caveat.clone())).for_each(terminal::note);
        } else {
            text::write(&mut out, palette, message, &answer)?;
        }
        if out.is_closed() {
            break;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn messages(args: &Args, source: &Source) -> Result<Vec<Publish>> {
    let Some(exchange) = args.exchange.clone() else {
        return source.given_messages()?.context("nothing to route: give -e EXCHANGE -k KEY, or --messages FILE");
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
    Ok(vec![message])
}

fn check_queue(name: &str, source: &Source) -> Result<()> {
    let queues = || source.definitions.vhosts.values().flat_map(|topology| &topology.queues).map(|queue| &*queue.name);
    if !queues().any(|queue| queue == name) {
        bail!("--reject: no queue is named {}{}", quote(name), suggest::hint(name, queues()));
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
