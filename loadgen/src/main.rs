use std::process::ExitCode;

use leveret_loadgen::support::heap::Metered;
use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: Metered<MiMalloc> = Metered(MiMalloc);

fn main() -> ExitCode {
    leveret_loadgen::cli::main()
}
