//! `--ignore`: the exchanges and queues that `check` and `diff` leave out of their reports.

use leveret::Binding;
use regex::Regex;

/// Patterns for the names to leave out.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Ignore {
    /// Leave out the exchanges and queues with this pattern anywhere in their name (repeat for more)
    #[arg(long = "ignore", value_name = "REGEX")]
    patterns: Vec<Regex>,
}

impl Ignore {
    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Whether the exchange or queue with this name is left out.
    pub fn matches(&self, name: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.is_match(name))
    }

    /// Whether either end of `binding` is left out.
    pub fn touches(&self, binding: &Binding) -> bool {
        self.matches(&binding.source) || self.matches(binding.destination.name())
    }
}
