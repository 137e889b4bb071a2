//! Does for `peers` whatever needs mimalloc: it plays the `leveret` command, and measures the comparisons that name
//! that allocator.

use std::process::ExitCode;

use leveret_loadgen::support::heap::Metered;
use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: Metered<MiMalloc> = Metered(MiMalloc);

fn main() -> anyhow::Result<ExitCode> {
    leveret_peers::main_on_mimalloc()
}
