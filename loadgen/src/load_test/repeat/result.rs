//! What the rounds measured, and the `--json` document that is made from it.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use super::ranking::Ranking;
use crate::load_test::results::Caveats;
use crate::load_test::statistics::{CONFIDENCE, Ratio, Spread};
use crate::support::provenance::Provenance;
use crate::support::terminal::counted;

/// Sources whose messages reach more than this many times as many queues as another's do different work.
const UNLIKE_FAN_OUT: f64 = 1.05;

/// Picks one of the lists in [`Caveats`].
type CaveatList = fn(&Caveats) -> &Vec<String>;

/// The result of one source's turn in one round.
pub trait Measurement: Serialize + Sized + 'static {
    /// The figures that are shown beside the deciding one.
    const COLUMNS: &[Column<Self>];

    /// Fails with [`EndedEarly`] if the measurement covers only a part of its turn.
    fn finished(self) -> Result<Self>;

    fn provenance(&self) -> &Provenance;

    fn seed(&self) -> u64;

    /// What the messages went through.
    fn target(&self) -> String;

    /// With how many threads they did, and under what load.
    fn load(&self) -> String;

    /// What the figures do not tell.
    fn caveat(&self) -> Option<&'static str>;

    /// How many queues a message reached, on average.
    fn fan_out(&self) -> f64;

    fn warnings(&self) -> Vec<String>;

    /// What was assumed or not modelled, if the measurement played the topology.
    fn caveats(&self) -> Option<&Caveats> {
        None
    }

    /// The checks and limits that failed.
    fn failures(&self) -> &[String];
}

/// Why a measurement ended early. Unlike other errors, it is a finding and not a mistake in the input.
#[derive(Debug)]
pub struct EndedEarly(pub String);

impl fmt::Display for EndedEarly {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for EndedEarly {}

/// One number of a measurement, and how to show it.
pub struct Column<M> {
    pub heading: &'static str,
    pub read: fn(&M) -> f64,
    pub format: fn(f64) -> String,
}

/// The number that decides which source is faster.
#[derive(Serialize)]
#[serde(bound = "")]
pub struct Figure<M> {
    /// Its dotted path in the JSON of one measurement.
    #[serde(rename = "figure")]
    pub path: &'static str,
    pub higher_is_better: bool,
    #[serde(skip)]
    pub column: Column<M>,
}

/// The measurements of the rounds that were finished.
pub struct Rounds<M> {
    names: Vec<String>,
    /// The names, with a number after each that was given more than once.
    pub(super) labels: Vec<String>,
    /// For each source, one measurement for each round.
    pub by_source: Vec<Vec<M>>,
    partial: bool,
    failure: Option<String>,
}

/// What `--json` prints for several sources, or with `--repeat`.
#[derive(Serialize)]
pub struct Repeated<M> {
    #[serde(flatten)]
    pub provenance: Provenance,
    #[serde(flatten)]
    pub figure: Figure<M>,
    /// Those that were finished.
    pub rounds: usize,
    /// The rounds ended early; a warning or a failure says why.
    pub partial: bool,
    pub verdict: String,
    /// The index in `results` of the source that is surely faster than every other.
    pub fastest: Option<usize>,
    pub confidence: f64,
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub caveats: Caveats,
    /// Any entry makes the exit status 1.
    pub failures: Vec<String>,
    /// In the order of the command line.
    pub results: Vec<Contender<M>>,
}

/// One source's figures over all the rounds.
#[derive(Serialize)]
pub struct Contender<M> {
    pub source: String,
    #[serde(skip)]
    pub label: String,
    /// These three are of the deciding figure.
    pub median: f64,
    pub spread: Spread,
    pub samples: Vec<f64>,
    /// How many times as fast as the first source it is. `None` for that source, and if there is no interval.
    pub relative_speed: Option<Ratio>,
    /// The whole result of each round.
    pub runs: Vec<M>,
}

impl<M: Measurement> Rounds<M> {
    pub(super) fn new(names: &[String]) -> Self {
        let label = |(index, name): (usize, &String)| match names.iter().filter(|other| *other == name).count() {
            1 => name.clone(),
            _ => format!("{name} ({})", index + 1),
        };
        Self {
            names: names.to_vec(),
            labels: names.iter().enumerate().map(label).collect(),
            by_source: names.iter().map(|_| Vec::new()).collect(),
            partial: false,
            failure: None,
        }
    }

    /// One round of one source.
    pub fn once(name: &str, measurement: M) -> Self {
        Self { by_source: vec![vec![measurement]], ..Self::new(&[name.into()]) }
    }

    /// Marks the rounds as ended early: by `failure`, or else by the user.
    pub(super) fn cut_short(self, failure: Option<String>) -> Self {
        Self { partial: true, failure, ..self }
    }

    /// Compares the sources by `figure`.
    pub fn judge(self, figure: Figure<M>) -> Repeated<M> {
        let samples = |runs: &Vec<M>| runs.iter().map(figure.column.read).collect::<Vec<_>>();
        let speed = |sample: f64| if figure.higher_is_better { sample } else { sample.recip() };
        let speeds = self.by_source.iter().map(|runs| samples(runs).into_iter().map(speed).collect());
        let ranking = Ranking { labels: &self.labels, speeds: speeds.collect() };

        let mut results = Vec::new();
        for (index, (source, runs)) in self.names.into_iter().zip(self.by_source).enumerate() {
            let samples = samples(&runs);
            let spread = Spread::of(samples.clone()).unwrap_or_default();
            let relative_speed = ranking.ratio(index, 0).filter(|_| index > 0);
            let label = self.labels[index].clone();
            results.push(Contender { source, label, median: spread.median, spread, samples, relative_speed, runs });
        }

        let rounds = results[0].runs.len();
        let cause = if self.failure.is_some() { "ended early" } else { "interrupted" };
        let ending = self.partial.then(|| format!("{cause}: these figures cover {}", counted(rounds, "whole round")));
        let doubts = ending.into_iter().chain(unlike_work(&results));
        let gather = |list: CaveatList| results.iter().flat_map(|contender| contender.caveats(list)).collect();
        Repeated {
            provenance: results[0].runs.first().map_or_else(Provenance::current, |run| run.provenance().clone()),
            figure,
            rounds,
            partial: self.partial,
            verdict: ranking.verdict(),
            fastest: ranking.fastest(),
            confidence: CONFIDENCE,
            warnings: doubts.chain(results.iter().flat_map(Contender::warnings)).collect(),
            caveats: Caveats {
                assumptions: gather(|caveats| &caveats.assumptions),
                not_modelled: gather(|caveats| &caveats.not_modelled),
                source_warnings: gather(|caveats| &caveats.source_warnings),
            },
            failures: self.failure.into_iter().chain(results.iter().flat_map(Contender::failures)).collect(),
            results,
        }
    }
}

impl<M: Measurement> Repeated<M> {
    /// How the sources were measured: one line if that is the same for all, and otherwise a line for each.
    pub fn conditions(&self) -> Vec<String> {
        let describe = |run: &M| format!("{}: {}", run.target(), run.load());
        let each: Vec<_> = self.results.iter().filter_map(|it| Some((&it.label, describe(it.runs.first()?)))).collect();
        match &each[..] {
            [(_, first), rest @ ..] if rest.iter().all(|(_, other)| other == first) => vec![first.clone()],
            _ => each.iter().map(|(label, conditions)| format!("{label}, {conditions}")).collect(),
        }
    }
}

impl<M: Measurement> Contender<M> {
    /// The median over the rounds.
    pub fn median_of(&self, read: fn(&M) -> f64) -> f64 {
        Spread::of(self.runs.iter().map(read).collect()).unwrap_or_default().median
    }

    fn warnings(&self) -> Vec<String> {
        self.remarks(M::warnings)
    }

    fn caveats(&self, list: CaveatList) -> Vec<String> {
        self.remarks(|run| run.caveats().map(list).cloned().unwrap_or_default())
    }

    fn failures(&self) -> Vec<String> {
        self.remarks(|run| run.failures().to_vec())
    }

    /// The remarks of the round that has the most. Remarks hold measured numbers, so each round words them differently,
    /// and listing them all would say the same thing many times.
    fn remarks(&self, of_round: impl Fn(&M) -> Vec<String>) -> Vec<String> {
        let rounds: Vec<_> = self.runs.iter().map(of_round).collect();
        let most = rounds.iter().map(Vec::len).max().unwrap_or(0);
        let Some(worst) = rounds.iter().position(|remarks| remarks.len() == most) else { return Vec::new() };
        let locate = |remark: &String| {
            let is_in_every_round = rounds.iter().all(|remarks| remarks.contains(remark));
            let round = if is_in_every_round { String::new() } else { format!(", round {}", worst + 1) };
            format!("{}{round}: {remark}", self.label)
        };
        rounds[worst].iter().map(locate).collect()
    }
}

/// A design that delivers less may be faster for that reason alone.
fn unlike_work<M: Measurement>(results: &[Contender<M>]) -> Option<String> {
    let mut fan_outs: Vec<_> = results.iter().map(|it| (it.median_of(M::fan_out), &it.label)).collect();
    fan_outs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let [(least, lightest), .., (most, heaviest)] = fan_outs[..] else { return None };
    (most > least * UNLIKE_FAN_OUT).then(|| {
        format!(
            "the sources do different work: on average a message reaches {least:.2} queues in {lightest} and \
             {most:.2} in {heaviest}; --messages gives them the same traffic, and `leveret diff` shows what they \
             route differently"
        )
    })
}
