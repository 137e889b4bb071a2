//! Times the library's interfaces on the system allocator, and prints the rates for `peers` to read.

use leveret_peers::{Bench, sections::interfaces};

fn main() -> anyhow::Result<()> {
    let bench = Bench { quick: std::env::args().any(|argument| argument == "--quick") };
    println!("{}", serde_json::to_string(&interfaces::rates(&bench)?)?);
    Ok(())
}
