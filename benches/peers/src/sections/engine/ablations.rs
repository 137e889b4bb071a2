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
use leveret_loadgen::support::units::short;

use crate::command::ask;
use crate::page::{Page, percent};
use crate::trial::{Samples, Trial, greatest, interleave};

const VARIABLE: &str = "LEVERET_WITHOUT";
const WITH: &str = "With";
const WITHOUT: &str = "Without";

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

pub fn measure(bench: &Bench) -> Result<Page> {
    let (program, mut page, mut rows) = (build()?, Page::new("Ablations"), Vec::new());
    page.preface =
        Some("How much faster each speed-up makes the job where it gains most, from publish to receive.".into());
    for (speedup, jobs) in SPEEDUPS {
        let mut gains = Vec::new();
        for &(setup, preset) in jobs {
            let samples = compare(bench, &program, speedup, setup, preset);
            let samples = samples.with_context(|| format!("{speedup}: {setup} on {preset}"))?;
            let gain = samples.ratio(WITH, WITHOUT) - 1.0;
            let [with, without] = [WITH, WITHOUT].map(|name| samples.cell(name, short));
            rows.push(vec![speedup.to_owned(), setup.to_string(), preset.to_owned(), with, without, percent(gain)]);
            gains.push(gain);
        }
        page.at_least(speedup, greatest(gains), 0.1, percent);
    }
    page.text(format_args!(
        "Messages a second, in the jobs and settings of [the library's calls](calls.md). \
         [The design](../docs/reference/design.md) \
         describes each speed-up. Both columns come from one build with `--cfg leveret_ablation`, in processes that take \
         turns, and `{VARIABLE}` names the speed-up to leave out. Rings and workers are left out by `workers(0)`. That \
         build asks at run time whether each speed-up is on, so its rates are not those of a usual build."
    ));
    page.table(&["Speed-up", "Job", "Workload", WITH, WITHOUT, "Gain"], rows);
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

fn compare(bench: &Bench, program: &Path, speedup: &str, setup: Setup, preset: &str) -> Result<Samples> {
    let run = |setup: Setup, left_out: Option<&str>| {
        let mut command = Command::new(program);
        command.env_remove(VARIABLE).envs(left_out.map(|name| (VARIABLE, name)));
        ask(&mut command, (bench, preset, setup))
    };
    let without = || if speedup == WORKERS { run(setup.without_workers(), None) } else { run(setup, Some(speedup)) };
    interleave(bench.rounds(9), [Trial::new(WITH, || run(setup, None)), Trial::new(WITHOUT, without)])
}
