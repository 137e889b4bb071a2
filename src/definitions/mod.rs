//! Reads and writes RabbitMQ's `definitions.json`.
//!
//! Reading accepts what brokers export and what people type: comments, trailing commas, a byte-order
//! mark, missing optional fields. Whatever has no plain meaning is refused with its place and cause.
//! Accounts are not loaded, so no error or warning can quote a user or a password.
//!
//! ```
//! use leveret::{Router, definitions::Definitions};
//!
//! let definitions = Definitions::from_slice(br#"{
//!     "queues": [{"name": "alarms"}],
//!     "bindings": [
//!         {"source": "amq.topic", "destination": "alarms", "destination_type": "queue", "routing_key": "*.fire"},
//!     ],
//! }"#)?;
//! let router = Router::new();
//! router.load(&definitions.vhosts["/"])?;
//! assert_eq!(router.reader().route("amq.topic", "kitchen.fire", &[])?.len(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod import;
pub mod outline;

mod document;
mod entry;
mod error;
mod exchange;
mod export;
mod json;
mod loader;
mod parameter;
mod pattern;
mod policy;
mod queue;
mod text;
mod vhost;
mod warning;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

pub use crate::settings::{ApplyTo, Policy, Version};
pub use error::Error;
pub use parameter::Parameter;
pub use text::{MAX_FILE_BYTES, read_text};
pub use warning::{Object, Warning, WarningRule};

use crate::{QueueOptions, QueueType, Topology};

/// The vhost of whatever does not name one.
const DEFAULT_VHOST: &str = "/";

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
    /// Reads a file, in time and memory linear in its size. Its queues follow the rules of the version of RabbitMQ
    /// that it names, or else of the newest.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::read_for(path, None)
    }

    /// Reads a file for a given version of RabbitMQ, whichever the file names. `None` leaves the choice to the file.
    pub fn read_for(path: impl AsRef<Path>, version: Option<Version>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::parse(text::read_file(path), version).map_err(|error| error.in_file(path))
    }

    /// Reads the contents of a file.
    ///
    /// ```
    /// # use leveret::definitions::Definitions;
    /// let error = Definitions::from_slice(br#"{"exchanges": [{"name": "logs"}]}"#).unwrap_err();
    /// assert_eq!(error.to_string(), r#"line 1, column 31: exchanges[0]: exchange "logs": "type" is missing"#);
    /// ```
    pub fn from_slice(bytes: &[u8]) -> Result<Self, Error> {
        Self::from_slice_for(bytes, None)
    }

    /// Reads the contents of a file as [`read_for`](Self::read_for) does.
    ///
    /// ```
    /// # use leveret::definitions::{Definitions, Version};
    /// let file = br#"{"queues": [{"name": "jobs", "arguments": {"x-queue-type": "quorum"}}]}"#;
    /// let old = Definitions::from_slice_for(file, Some(Version::V3_13))?;
    /// assert_eq!(old.vhosts["/"].queues[0].settings().delivery_limit, None);
    /// # Ok::<(), leveret::definitions::Error>(())
    /// ```
    pub fn from_slice_for(bytes: &[u8], version: Option<Version>) -> Result<Self, Error> {
        Self::parse(read_text(bytes), version)
    }

    fn parse(text: io::Result<String>, version: Option<Version>) -> Result<Self, Error> {
        let mut loader = loader::Loader::default();
        document::parse(&text?, document::Syntax::Lenient, &mut loader)?;
        loader.finish(version)
    }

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

    /// Writes JSON that RabbitMQ imports and that reads back to the same routing, an entry to a line.
    pub fn write(&self, writer: impl io::Write) -> io::Result<()> {
        export::write(self, writer)
    }

    /// What [`write`](Self::write) writes, as a string.
    ///
    /// ```
    /// # use leveret::{Router, definitions::Definitions};
    /// let router = Router::new();
    /// router.declare_queue("jobs")?;
    /// let json = Definitions::from(router.topology()).to_json();
    /// assert_eq!(&*Definitions::from_slice(json.as_bytes())?.vhosts["/"].queues[0].name, "jobs");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn to_json(&self) -> String {
        let mut json = Vec::new();
        self.write(&mut json).expect("writing to memory does not fail");
        String::from_utf8(json).expect("JSON is UTF-8")
    }
}

/// The topology becomes the vhost `/`, with the policies that its exchanges and queues were loaded under.
impl From<Topology> for Definitions {
    fn from(topology: Topology) -> Self {
        let policies = policy::in_use(&topology, DEFAULT_VHOST);
        let stated_version = export::version_to_state(&topology);
        Self {
            vhosts: BTreeMap::from([(DEFAULT_VHOST.to_owned(), topology)]),
            policies,
            stated_version,
            ..Self::default()
        }
    }
}
