//! Each command from start to exit, on definitions files of four sizes.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use leveret::definitions::Definitions;
use leveret::{Binding, Topology};
use leveret_jobs::Bench;
use leveret_jobs::workload::SEED;
use leveret_loadgen::support::units::{nanoseconds, short};

use crate::command::{Finished, leveret, leveret_finding};
use crate::page::{Page, times};

type Timed = (&'static str, Finished);

/// How many bindings [`edit`] changes.
const EDITS: usize = 8;

/// A definitions file, and one with a few edits.
struct Files {
    old: String,
    new: String,
    bytes: f64,
}

/// Removes, widens, rewrites and moves bindings all over the table. A rewriting routes alike, which `diff` must prove.
fn edit(topology: &mut Topology) {
    let (bindings, stride) = (&mut topology.bindings, topology.queues.len() / EDITS);
    let count = bindings.len();
    for number in (0..EDITS).rev() {
        let place = number * (count / EDITS);
        let binding = bindings.swap_remove(place);
        let with_key = |key: String| Binding { key: key.into(), ..binding.clone() };
        let stem = binding.key.strip_suffix(".#");
        bindings.extend(match (number % 4, stem) {
            (0, _) => vec![],
            (1, _) => vec![with_key(format!("#.{}", binding.key))],
            (2, Some(stem)) => vec![with_key(stem.to_owned()), with_key(format!("{stem}.*.#"))],
            _ => vec![Binding::queue(&*binding.source, &*topology.queues[number * stride].name, &*binding.key)],
        });
    }
}

impl Files {
    fn write(bench: &Bench, folder: &Path, bindings: usize) -> Result<Self> {
        let (topology, _) = bench.preset("topic-fleet-1m")?.resized(bench.count(bindings))?.generate(SEED);
        let mut definitions = Definitions::from(topology);
        let write = |name: &str, definitions: &Definitions| -> Result<String> {
            // Brokers export without white space, and the presets' names hold none.
            let mut json = Vec::new();
            definitions.write(&mut json)?;
            json.retain(|byte| !byte.is_ascii_whitespace());
            let path = folder.join(format!("{name}-{bindings}.json"));
            fs::write(&path, json)?;
            Ok(path.to_str().context("the temporary folder's name is not UTF-8")?.to_owned())
        };
        let old = write("old", &definitions)?;
        definitions.vhosts.values_mut().for_each(edit);
        Ok(Self { bytes: fs::metadata(&old)?.len() as f64, new: write("new", &definitions)?, old })
    }

    /// Routing one message costs next to nothing, so the first of these is the cost of loading.
    fn questions(&self) -> Result<Vec<Timed>> {
        let old = &self.old;
        Ok(vec![
            ("route", leveret(&["route", old, "-e", "x", "-k", "a.b.c"])?),
            ("route --explain", leveret(&["route", old, "-e", "x", "-k", "a.b.c", "--explain"])?),
            ("check", leveret_finding(&["check", old])?),
            ("diff", self.diff()?),
            ("graph", leveret(&["graph", old])?),
        ])
    }

    fn diff(&self) -> Result<Finished> {
        let finished = leveret_finding(&["diff", &self.old, &self.new, "--json"])?;
        let report = finished.json()?;
        ensure!(report["proven"] == true && report["changes"][0].is_object(), "diff did not decide the edits");
        Ok(finished)
    }

    fn each_command(&self) -> Result<Vec<Timed>> {
        let (old, mut timed) = (&*self.old, self.questions()?);
        let (run, saved) = (leveret(&["run", old, "--count", "100000", "--json"])?, format!("{old}.result"));
        fs::write(&saved, &run.stdout)?;
        let sweep = leveret_finding(&["sweep", old, "--values", "50k,100k", "--count", "10000"])?;
        timed.extend([
            ("run --count 100000", run),
            ("sweep --values 50k,100k --count 10000", sweep),
            ("bench --passes 1", leveret(&["bench", old, "--passes", "1"])?),
            ("compare", leveret(&["compare", &saved, &saved])?),
        ]);
        Ok(timed)
    }
}

pub fn measure(bench: &Bench) -> Result<Page> {
    let folder = tempfile::tempdir()?;
    let small = Files::write(bench, folder.path(), 1000)?.each_command()?;
    let medium = Files::write(bench, folder.path(), 10_000)?;
    let (few_edits, medium) = (medium.diff()?, medium.questions()?);
    let tenth = Files::write(bench, folder.path(), 100_000)?.each_command()?;
    let files = Files::write(bench, folder.path(), 1_000_000)?;
    let large = files.questions()?;

    let (mut page, (_, load)) = (Page::new("Commands"), &large[0]);
    page.at_most("Loading 1,000,000 bindings against 100,000", load.seconds / tenth[0].1.seconds, 20.0, times);
    page.at_most("Peak memory while loading, against the file's size", load.peak_bytes / files.bytes, 4.0, times);
    page.at_most(
        format_args!("`diff` of 10,000 bindings with {EDITS} edits"),
        few_edits.seconds * 1e9,
        1e9,
        nanoseconds,
    );
    for (name, finished) in &large[1..] {
        page.at_most(
            format_args!("`{name}` on 1,000,000 bindings against loading them"),
            finished.seconds / load.seconds,
            5.0,
            times,
        );
    }
    page.text(format_args!(
        "Time from start to exit and peak resident memory, from one run each. The files have the shape of topic-fleet-1m, \
         and the largest takes {}B. `route` with one message stands for loading. Linear loading gives 10×, and the target \
         allows twice that for cache misses. `diff` loads two files, which differ by {EDITS} edits.",
        short(files.bytes)
    ));
    let cell =
        |(_, finished): &Timed| format!("{}, {}B", nanoseconds(finished.seconds * 1e9), short(finished.peak_bytes));
    let row = |(place, (name, _)): (usize, &Timed)| {
        let cells = [&small, &medium, &tenth, &large].map(|timed| timed.get(place).map(cell).unwrap_or_default());
        [format!("`{name}`")].into_iter().chain(cells).collect()
    };
    page.table(&["Command", "1,000 bindings", "10,000", "100,000", "1,000,000"], small.iter().enumerate().map(row));
    Ok(page)
}
