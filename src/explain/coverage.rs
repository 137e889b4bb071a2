//! Counting the messages that match each binding.

use super::index::Probes;
use crate::{Header, RouteError, Topology, TopologyError};

/// Counts how many messages match each binding. Recording one costs about what routing it does, and less when many
/// bindings share a key or a fanout.
///
/// ```
/// use leveret::Router;
/// use leveret::explain::Coverage;
///
/// let router = Router::new();
/// router.declare_queue("log")?;
/// router.bind("amq.direct", "log", "error")?;
/// router.bind("amq.direct", "log", "fatal")?;
/// let topology = router.topology();
///
/// let mut coverage = Coverage::new(&topology)?;
/// coverage.record("amq.direct", "error", &[], 40)?;
/// coverage.record("amq.direct", "info", &[], 900)?;
///
/// let mut hits: Vec<_> = topology.bindings.iter().map(|binding| &*binding.key).zip(coverage.hits()).collect();
/// hits.sort();
/// assert_eq!(hits, [("error", 40), ("fatal", 0)]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Coverage {
    probes: Probes,
    by_probe: Vec<u64>,
}

impl Coverage {
    /// Starts every binding of `topology` at zero, in about the time that loading it takes.
    ///
    /// # Errors
    /// If its exchanges or bindings do not load.
    pub fn new(topology: &Topology) -> Result<Self, TopologyError> {
        let probes = Probes::new(topology)?;
        Ok(Self { by_probe: vec![0; probes.count()], probes })
    }

    /// Adds `times` to every binding that this message matches on its walk.
    ///
    /// # Errors
    /// The same refusals as [`Snapshot::route`](crate::Snapshot::route). A refused message counts nowhere.
    pub fn record(
        &mut self,
        exchange: &str,
        key: impl AsRef<[u8]>,
        headers: &[Header<'_>],
        times: u64,
    ) -> Result<(), RouteError> {
        for probe in self.probes.reached(exchange, key.as_ref(), headers)? {
            self.by_probe[probe] = self.by_probe[probe].saturating_add(times);
        }
        Ok(())
    }

    /// The count of each binding, in the order of [`Topology::bindings`].
    pub fn hits(&self) -> impl ExactSizeIterator<Item = u64> {
        self.probes.of_binding.iter().map(|&probe| self.by_probe[probe])
    }
}
