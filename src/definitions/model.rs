//! What a definitions file holds once it has been read. The loader makes it, and the export writes it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Error, Object, Parameter, Warning, policy};
use crate::settings::{Policy, Version};
use crate::{QueueOptions, QueueType, Topology};

/// The vhost of whatever does not name one.
pub(super) const DEFAULT_VHOST: &str = "/";

/// The routing topology of a whole broker.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definitions {
    /// Each vhost's topology, with its policies matched to its exchanges and queues. One that was read from a file
    /// loads into a new [`Router`](crate::Router) without error.
    pub vhosts: BTreeMap<String, Topology>,
    /// The type that a vhost gives to queues that state none, where that is not classic.
    pub default_queue_types: BTreeMap<String, QueueType>,
    /// The policies and operator policies, in file order.
    pub policies: Vec<Policy>,
    /// What was left out, may not mean what its author thought, or has no effect here. At most 50 of a rule are
    /// listed, and one more counts the rest.
    pub warnings: Vec<Warning>,
    /// By vhost, the queues that the file binds and does not declare. They have been added to its topology.
    pub undeclared_queues: BTreeMap<String, BTreeSet<Arc<str>>>,
    /// The queues that shovels fill and the exchanges that they read, each with its vhost. These need no binding.
    pub shovelled: Vec<(Arc<str>, Object)>,
    /// The version of RabbitMQ that was asked for, or else the nearest to the file's `rabbit_version`. Change it with
    /// [`set_version`](Self::set_version).
    pub stated_version: Option<Version>,
    /// The file's `rabbit_version`, such as `3.8.9`, if its rules are not known and the nearest version stands in for it.
    pub unknown_release: Option<String>,
    /// Whether the file names no vhost, as the export of one vhost does not. Its topology is then filed under `/`,
    /// until [`name_vhost`](Self::name_vhost) is called.
    pub is_nameless: bool,
    /// The shovels, federation upstreams and vhost limits, in file order. [`write`](Self::write) leaves them out,
    /// because their credentials are not kept.
    pub parameters: Vec<Parameter>,
    /// The parts of the file that have entries and are not loaded, such as `users`.
    pub unread: BTreeSet<&'static str>,
}

impl Definitions {
    /// The version of RabbitMQ whose rules the queues follow: the stated one, or else the newest.
    pub fn version(&self) -> Version {
        self.stated_version.unwrap_or(Version::NEWEST)
    }

    /// Gives the export of one vhost the name of that vhost. Definitions that name their vhosts are left as they are.
    pub fn name_vhost(&mut self, name: &str) {
        /// Such an export has one vhost, so each map has one entry at most.
        fn rename<T>(by_vhost: &mut BTreeMap<String, T>, name: &str) {
            if let Some((_, value)) = by_vhost.pop_first() {
                by_vhost.insert(name.to_owned(), value);
            }
        }
        if !self.is_nameless {
            return;
        }
        rename(&mut self.vhosts, name);
        rename(&mut self.undeclared_queues, name);
        self.policies.iter_mut().for_each(|policy| name.clone_into(&mut policy.vhost));
        self.parameters.iter_mut().for_each(|parameter| name.clone_into(&mut parameter.vhost));
        let of_warnings = self.warnings.iter_mut().filter_map(|warning| warning.vhost.as_mut());
        let of_shovels = self.shovelled.iter_mut().map(|(vhost, _)| vhost);
        of_warnings.chain(of_shovels).for_each(|vhost| *vhost = name.into());
    }

    /// Makes every queue follow the rules of `version`. The warnings stay as they were when the file was read.
    pub fn set_version(&mut self, version: Version) {
        self.stated_version = Some(version);
        self.unknown_release = None;
        for queue in self.vhosts.values_mut().flat_map(|topology| &mut topology.queues) {
            queue.options.version = version;
        }
    }

    /// Puts a queue that the file does not have under the version, and its vhost's policies and default type, as a broker does.
    ///
    /// ```
    /// # use leveret::{QueueOptions, Router, definitions::Definitions};
    /// let file = br#"{"policies": [{"name": "short", "pattern": "^reply", "definition": {"max-length": 9}}]}"#;
    /// let options = Definitions::from_slice(file)?.apply_policies("/", "reply.7", QueueOptions::default())?;
    ///
    /// let router = Router::new();
    /// let reply = router.declare_queue_with("reply.7", options)?;
    /// assert_eq!(router.snapshot().queue_settings(reply).unwrap().capacity, Some(9));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn apply_policies(&self, vhost: &str, queue: &str, options: QueueOptions) -> Result<QueueOptions, Error> {
        let options = QueueOptions { default_type: self.default_queue_type(vhost), version: self.version(), ..options };
        let policies = Vec::from_iter(self.policies.iter().filter(|policy| policy.vhost == vhost));
        let matching = policy::Rules::compile(&policies, policy::Deadline::start())
            .and_then(|mut rules| rules.matching(options.type_in_force().into(), queue));
        Ok(QueueOptions { policies: matching.map_err(Error::new)?, ..options })
    }

    /// The type that `vhost` gives to queues that state none.
    pub fn default_queue_type(&self, vhost: &str) -> QueueType {
        self.default_queue_types.get(vhost).copied().unwrap_or_default()
    }
}
