//! Runs the benchmarks on the system allocator, which is what a program has unless it chooses another.

use std::alloc::System;
use std::process::ExitCode;

use leveret_loadgen::support::heap::Metered;

#[global_allocator]
static ALLOCATOR: Metered<System> = Metered(System);

fn main() -> anyhow::Result<ExitCode> {
    leveret_peers::main()
}
