//! Child processes, above all the `leveret` command. The program `on-mimalloc` holds the command's code, allocator and
//! build settings, so it plays that part.

use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

const ROLE: &str = "LEVERET_PEERS_CHILD";

pub fn on_mimalloc() -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name("on-mimalloc"))
}

/// If this process was started as the command, runs it, and ends standard error with its peak memory.
pub fn serve() -> Option<ExitCode> {
    env::var_os(ROLE)?;
    let status = leveret_loadgen::cli::main();
    let description = fs::read_to_string("/proc/self/status").unwrap_or_default();
    eprintln!("\n{}", description.lines().find(|line| line.starts_with("VmHWM:")).unwrap_or_default());
    Some(status)
}

pub struct Finished {
    pub seconds: f64,
    pub peak_bytes: f64,
    pub stdout: Vec<u8>,
}

impl Finished {
    pub fn json(&self) -> Result<serde_json::Value> {
        Ok(serde_json::from_slice(&self.stdout)?)
    }

    /// A field of the JSON that was printed.
    pub fn number(&self, field: &str) -> Result<f64> {
        self.json()?[field].as_f64().with_context(|| format!("the result has no {field}"))
    }
}

/// Runs `leveret` and expects it to succeed.
pub fn leveret(arguments: &[&str]) -> Result<Finished> {
    finish(Command::new(on_mimalloc()?).args(arguments), &[0])
}

/// For commands that exit with 1 when they have found something.
pub fn leveret_finding(arguments: &[&str]) -> Result<Finished> {
    finish(Command::new(on_mimalloc()?).args(arguments), &[0, 1])
}

/// Runs `leveret` on the first `count` of the cores that this process may use.
pub fn leveret_on_cores(count: usize, arguments: &[&str]) -> Result<Finished> {
    let description = fs::read_to_string("/proc/self/status")?;
    let allowed =
        description.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).context("no CPU list")?;
    let mut cores = Vec::new();
    for range in allowed.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend((first.parse::<usize>()?..=last.parse()?).map(|core| core.to_string()));
    }
    let chosen = cores.get(..count).with_context(|| format!("this needs {count} cores"))?.join(",");
    finish(Command::new("taskset").args(["-c", &chosen]).arg(on_mimalloc()?).args(arguments), &[0])
}

fn finish(command: &mut Command, accepted: &[i32]) -> Result<Finished> {
    let start = Instant::now();
    let output = command.env(ROLE, "1").stdin(Stdio::null()).output().context("cannot start the command")?;
    let (seconds, stderr) = (start.elapsed().as_secs_f64(), String::from_utf8_lossy(&output.stderr));
    let is_accepted = output.status.code().is_some_and(|code| accepted.contains(&code));
    // `check` and `diff` give the reason for their status on standard output.
    ensure!(is_accepted, "{}: {:.1000}{stderr}", output.status, String::from_utf8_lossy(&output.stdout));
    let kibibytes: f64 = stderr.split_whitespace().nth_back(1).context("no peak memory")?.parse()?;
    Ok(Finished { seconds, peak_bytes: kibibytes * 1024.0, stdout: output.stdout })
}

/// Gives one of the benchmarks' other programs a request in JSON as its argument, and reads the JSON that it prints.
pub fn ask<T: DeserializeOwned>(program: &mut Command, request: impl Serialize) -> Result<T> {
    let output = program.arg(serde_json::to_string(&request)?).output();
    let output = output.with_context(|| format!("cannot start {}", program.get_program().display()))?;
    ensure!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}
