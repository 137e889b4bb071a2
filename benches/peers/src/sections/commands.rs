//! Each command from start to exit, on definitions files of three sizes.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use leveret::definitions::Definitions;
use leveret_loadgen::units::{nanoseconds, short};

use crate::Bench;
use crate::command::{Finished, leveret, leveret_finding};
use crate::page::{Page, times};
use crate::workload::SEED;

type Timed = (&'static str, Finished);

/// A definitions file, and one that lacks its last binding.
struct Files {
    old: String,
    new: String,
    bytes: f64,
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
        definitions.vhosts.values_mut().for_each(|topology| drop(topology.bindings.pop()));
        Ok(Self { bytes: fs::metadata(&old)?.len() as f64, new: write("new", &definitions)?, old })
    }

    /// Routing one message costs next to nothing, so the first of these is the cost of loading.
    fn questions(&self) -> Result<Vec<Timed>> {
        let Self { old, new, .. } = self;
        Ok(vec![
            ("route", leveret(&["route", old, "-e", "x", "-k", "a.b.c"])?),
            ("route --explain", leveret(&["route", old, "-e", "x", "-k", "a.b.c", "--explain"])?),
            ("check", leveret_finding(&["check", old])?),
            ("diff", leveret_finding(&["diff", old, new])?),
        ])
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
    let tenth = Files::write(bench, folder.path(), 100_000)?.each_command()?;
    let files = Files::write(bench, folder.path(), 1_000_000)?;
    let large = files.questions()?;

    let (mut page, (_, load)) = (Page::new("Commands"), &large[0]);
    page.at_most("Loading 1,000,000 bindings against 100,000", load.seconds / tenth[0].1.seconds, 20.0, times);
    page.at_most("Peak memory while loading, against the file's size", load.peak_bytes / files.bytes, 4.0, times);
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
         allows twice that for cache misses. `diff` loads two files.",
        short(files.bytes)
    ));
    let cell =
        |(_, finished): &Timed| format!("{}, {}B", nanoseconds(finished.seconds * 1e9), short(finished.peak_bytes));
    let row = |(place, (name, _)): (usize, &Timed)| {
        let cells = [&small, &tenth, &large].map(|timed| timed.get(place).map(cell).unwrap_or_default());
        [format!("`{name}`")].into_iter().chain(cells).collect()
    };
    page.table(&["Command", "1,000 bindings", "100,000", "1,000,000"], small.iter().enumerate().map(row));
    Ok(page)
}
