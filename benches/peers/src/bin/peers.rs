//! Runs the benchmarks, with the allocator that the `leveret` command has.

use std::process::ExitCode;

use leveret_loadgen::support::heap::Metered;
use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: Metered<MiMalloc> = Metered(MiMalloc);

fn main() -> anyhow::Result<ExitCode> {
    leveret_peers::main()
}
