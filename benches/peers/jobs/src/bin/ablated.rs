//! Runs one job and prints its messages a second. The library leaves out the speed-up that `LEVERET_WITHOUT` names.
//!
//! The section `ablations` builds and starts this program. Its one argument is a JSON array of a [`Bench`], a preset's
//! name and a [`Setup`].

use anyhow::{Context, Result, bail};
use leveret_jobs::Bench;
use leveret_jobs::case::Case;
use leveret_jobs::setup::Setup;
use leveret_jobs::workload::Workload;

fn main() -> Result<()> {
    if !cfg!(leveret_ablation) {
        bail!("this was built without `--cfg leveret_ablation`, so it can leave nothing out");
    }
    let request = std::env::args().nth(1).context("no job was named")?;
    let (bench, preset, setup): (Bench, String, Setup) = serde_json::from_str(&request)?;
    let case = Case::new(Workload::named(&bench, &preset)?, bench.millis(180))?;
    // The first run is not counted, because a new process has yet to get its memory from the kernel.
    leveret_jobs::rate(case, setup)?;
    println!("{}", leveret_jobs::rate(case, setup)?);
    Ok(())
}
