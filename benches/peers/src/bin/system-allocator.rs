//! Measures a section's part on the system allocator, and prints the figures for `peers` to read.

use leveret_peers::Bench;
use leveret_peers::sections::{calls, interfaces};

fn main() -> anyhow::Result<()> {
    let has = |wanted: &str| std::env::args().any(|argument| argument == wanted);
    let bench = Bench { quick: has("--quick") };
    let json = if has("calls") {
        serde_json::to_string(&calls::default_rows(&bench)?)?
    } else {
        serde_json::to_string(&interfaces::rates(&bench)?)?
    };
    println!("{json}");
    Ok(())
}
