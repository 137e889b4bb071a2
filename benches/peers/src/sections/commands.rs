//! Each command from start to exit, on a small and a large definitions file.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use leveret::definitions::Definitions;
use leveret_loadgen::units::{nanoseconds, short};

use crate::Bench;
use crate::command::{Finished, leveret, leveret_finding};
use crate::page::{Page, times};
use crate::workload::SEED;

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

    /// Routing one message costs next to nothing, so this is the cost of loading.
    fn load(&self) -> Result<Finished> {
        leveret(&["route", &self.old, "-e", "x", "-k", "a.b.c"])
    }

    fn each_command(&self) -> Result<Vec<(&'static str, Finished)>> {
        let Self { old, new, .. } = self;
        let (load, run) = (self.load()?, leveret(&["run", old, "--count", "100000", "--json"])?);
        let saved = format!("{old}.result");
        fs::write(&saved, &run.stdout)?;
        Ok(vec![
            ("route", load),
            ("route --explain", leveret(&["route", old, "-e", "x", "-k", "a.b.c", "--explain"])?),
            ("check", leveret_finding(&["check", old])?),
            ("diff", leveret_finding(&["diff", old, new])?),
            ("run --count 100000", run),
            (
                "sweep --values 50k,100k --count 10000",
                leveret_finding(&["sweep", old, "--values", "50k,100k", "--count", "10000"])?,
            ),
            ("bench --passes 1", leveret(&["bench", old, "--passes", "1"])?),
            ("compare", leveret(&["compare", &saved, &saved])?),
        ])
    }
}

pub fn measure(bench: &Bench) -> Result<Page> {
    let folder = tempfile::tempdir()?;
    let small = Files::write(bench, folder.path(), 1000)?.each_command()?;
    let tenth = Files::write(bench, folder.path(), 100_000)?.load()?;
    let files = Files::write(bench, folder.path(), 1_000_000)?;
    let large = files.each_command()?;

    let (mut page, (_, load)) = (Page::new("Commands"), &large[0]);
    page.at_most("Loading 1,000,000 bindings against 100,000", load.seconds / tenth.seconds, 20.0, times);
    page.at_most("Peak memory while loading, against the file's size", load.peak_bytes / files.bytes, 4.0, times);
    for (name, finished) in &large[1..4] {
        page.at_most(
            format_args!("`{name}` on 1,000,000 bindings against loading them"),
            finished.seconds / load.seconds,
            5.0,
            times,
        );
    }
    page.text(format_args!(
        "Time from start to exit and peak resident memory, from one run each. The files have the shape of topic-fleet-1m, \
         and the large one takes {}B. `route` with one message stands for loading. Linear loading gives 10×, and the target \
         allows twice that for cache misses. `diff` loads two files.",
        short(files.bytes)
    ));
    let cells = |finished: &Finished| [nanoseconds(finished.seconds * 1e9), format!("{}B", short(finished.peak_bytes))];
    let row = |((name, small), (_, large)): (&(&str, _), &(&str, _))| {
        [format!("`{name}`")].into_iter().chain(cells(small)).chain(cells(large)).collect()
    };
    page.table(
        &["Command", "1,000 bindings", "Memory", "1,000,000 bindings", "Memory"],
        small.iter().zip(&large).map(row),
    );
    Ok(page)
}
