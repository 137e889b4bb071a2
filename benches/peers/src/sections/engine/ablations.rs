//! What each of the engine's speed-ups gains from publish to receive.
//!
//! Only a build with `--cfg leveret_ablation` can leave a speed-up out, and it chooses once for each process. So this
//! section makes such a build of the program `ablated`, and starts that program for every sample.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use leveret_jobs::Bench;
use leveret_jobs::setup::PayloadKind::{Inline, Struct};
use leveret_jobs::setup::{Job, LARGE_CAPACITY, Setup};

use crate::command::ask;
use crate::distance::crossing_nanoseconds;
use crate::page::{Page, percent};
use crate::trial::{greatest, least, median, turns};

const VARIABLE: &str = "LEVERET_WITHOUT";

/// `Builder::workers(0)` leaves this speed-up out. Each of the others has the name that [`VARIABLE`] takes.
const WORKERS: &str = "Rings and workers";

const ONE_THREAD: Setup = Setup::of(Job::OneThread);
const THREADS: Setup = Setup::of(Job::Threads);
const TASKS: Setup = Setup::of(Job::Tasks);
const LARGE_THREADS: Setup = THREADS.capacity(LARGE_CAPACITY);
const LARGE_BATCHES: Setup = Setup::of(Job::Batches).capacity(LARGE_CAPACITY);
const OWN_BATCHES: Setup = LARGE_BATCHES.without_workers();

/// Each speed-up, with the jobs and workloads where it should matter most.
const SPEEDUPS: [(&str, &[(Setup, &str)]); 9] = [
    ("Pool", &[(ONE_THREAD, "direct-6"), (THREADS.payload(Inline), "direct-6"), (TASKS, "direct-6")]),
    ("LateDrop", &[(THREADS, "direct-6"), (TASKS, "direct-6")]),
    ("HeaderReuse", &[(ONE_THREAD, "headers-traced-40"), (THREADS, "headers-traced-40")]),
    ("Prefetch", &[(THREADS, "direct-6"), (THREADS.payload(Struct), "direct-6"), (TASKS, "topic-repeat-12")]),
    ("Gathering", &[(THREADS, "direct-6"), (THREADS.payload(Inline), "direct-6"), (THREADS, "direct-1k")]),
    ("Backoff", &[(TASKS, "fanout-16"), (Setup::of(Job::Handlers), "fanout-16")]),
    ("Runs", &[(LARGE_BATCHES, "fanout-16"), (LARGE_THREADS, "fanout-16")]),
    ("Bulk", &[(OWN_BATCHES, "fanout-16"), (OWN_BATCHES, "direct-6")]),
    (WORKERS, &[(LARGE_THREADS, "fanout-16"), (LARGE_THREADS, "direct-1k"), (LARGE_BATCHES, "topic-tenants-14")]),
];

/// One run with a speed-up and one without, back to back.
struct Pair {
    gain: f64,
    /// How long a cache line took between the cores, before and after the two runs.
    crossings: [f64; 2],
}

pub fn measure(bench: &Bench) -> Result<Page> {
    let program = build()?;
    let cases = SPEEDUPS.iter().flat_map(|&(speedup, jobs)| jobs.iter().map(move |&job| (speedup, job, Vec::new())));
    let mut cases = Vec::from_iter(cases);
    // Each round goes through all the cases, so that each case meets the cores both near and far.
    for round in 0..bench.rounds(13) {
        for (speedup, (setup, preset), pairs) in &mut cases {
            let pair = measure_pair(bench, &program, speedup, *setup, preset, round);
            pairs.push(pair.with_context(|| format!("{speedup}: {setup} on {preset}"))?);
        }
    }
    let crossings = || cases.iter().flat_map(|(.., pairs)| pairs).flat_map(|pair| pair.crossings);
    let boundary = 2.5 * least(crossings());
    let gains = |pairs: &[Pair]| {
        [false, true].map(|is_far| {
            let is_in_state = |pair: &&Pair| pair.crossings.iter().all(|&crossing| (crossing > boundary) == is_far);
            median(pairs.iter().filter(is_in_state).map(|pair| pair.gain))
        })
    };

    let mut page = Page::new("Ablations");
    page.preface =
        Some("How much faster each speed-up makes the job where it gains most, from publish to receive.".into());
    for (name, _) in SPEEDUPS {
        let own_cases = cases.iter().filter(|(speedup, ..)| *speedup == name);
        page.at_least(name, greatest(own_cases.flat_map(|(.., pairs)| gains(pairs))), 0.1, percent);
    }
    page.text(format_args!(
        "The jobs and settings are those of [the library's calls](calls.md), and \
         [the design](../docs/reference/design.md) describes each speed-up. A gain is the median over pairs of runs, one \
         with the speed-up and one without. Both runs use one build with `--cfg leveret_ablation`, in which `{VARIABLE}` \
         names the speed-up to leave out. Rings and workers are left out by `workers(0)`."
    ));
    page.text(format_args!(
        "The host moves this machine's two cores about, and a cache line took from {:.0} to {:.0} ns to cross between \
         them. Several speed-ups exist to save such crossings, so the gains are given twice. The cores count as near if \
         a crossing took at most {boundary:.0} ns both before and after a pair of runs, and as far if it took longer both \
         times. A dash means that no pair was measured in that state.",
        least(crossings()),
        greatest(crossings()),
    ));
    let rows = cases.iter().map(|(speedup, (setup, preset), pairs)| {
        let [near, far] = gains(pairs).map(|gain| if gain.is_nan() { "-".to_owned() } else { percent(gain) });
        vec![(*speedup).to_owned(), setup.to_string(), (*preset).to_owned(), near, far]
    });
    page.table(&["Speed-up", "Job", "Workload", "Gain, cores near", "Gain, cores far"], rows);
    Ok(page)
}

/// Builds `ablated` and returns its path. It has a target directory of its own inside this program's, because other
/// compiler flags would otherwise rebuild every dependency on each run.
fn build() -> Result<PathBuf> {
    let target = env::current_exe()?.ancestors().nth(2).context("no target directory")?.join("ablation");
    let status = Command::new(env!("CARGO"))
        .args(["build", "--release", "--locked", "--package", "leveret-jobs", "--bin", "ablated"])
        .args(["--manifest-path", concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")])
        .env("CARGO_TARGET_DIR", &target)
        .env("RUSTFLAGS", format!("{} --cfg leveret_ablation", env::var("RUSTFLAGS").unwrap_or_default()))
        .status()
        .context("cannot start cargo")?;
    ensure!(status.success(), "the ablation build failed");
    Ok(target.join("release/ablated"))
}

fn measure_pair(
    bench: &Bench,
    program: &Path,
    speedup: &str,
    setup: Setup,
    preset: &str,
    round: usize,
) -> Result<Pair> {
    let before = crossing_nanoseconds();
    let sides = if speedup == WORKERS {
        [(setup, None), (setup.without_workers(), None)]
    } else {
        [(setup, None), (setup, Some(speedup))]
    };
    let mut rates = [0.0_f64; 2];
    for side in turns(round, sides.len()) {
        let (setup, left_out) = sides[side];
        let mut command = Command::new(program);
        command.env_remove(VARIABLE).envs(left_out.map(|name| (VARIABLE, name)));
        rates[side] = ask(&mut command, (bench, preset, setup))?;
    }
    let [with, without] = rates;
    Ok(Pair { gain: with / without - 1.0, crossings: [before, crossing_nanoseconds()] })
}
