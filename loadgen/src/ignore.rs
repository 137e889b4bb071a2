//! `--ignore`: the exchanges and queues that `check` and `diff` leave out.

use leveret::{Binding, Topology};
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

    /// Removes what is left out from `topology`, with the bindings from and to it.
    pub fn prune(&self, topology: &mut Topology) {
        topology.exchanges.retain(|exchange| !self.matches(&exchange.name));
        topology.queues.retain(|queue| !self.matches(&queue.name));
        topology.bindings.retain(|binding| !self.touches(binding));
    }
}

#[cfg(test)]
mod tests {
    use leveret::Router;

    use super::*;

    #[test]
    fn a_name_goes_with_its_bindings() {
        let router = Router::new();
        for queue in ["orders", "gen-1", "reply.tmp"] {
            router.declare_queue(queue).unwrap();
            router.bind("amq.fanout", queue, "").unwrap();
        }
        let mut topology = router.topology();
        Ignore { patterns: ["^gen-", "tmp"].map(|pattern| pattern.parse().unwrap()).into() }.prune(&mut topology);
        assert_eq!(topology.queues.len(), 1);
        assert_eq!(topology.bindings, [Binding::queue("amq.fanout", "orders", "")]);
    }
}
