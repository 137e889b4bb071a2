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
mod model;
mod parameter;
mod pattern;
mod policy;
mod queue;
mod text;
mod vhost;
mod warning;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

pub use crate::settings::{ApplyTo, Policy, Version};
pub use error::Error;
pub use model::Definitions;
pub use parameter::Parameter;
pub use text::{MAX_FILE_BYTES, read_text};
pub use warning::{Object, Warning, WarningRule};

use crate::Topology;
use model::DEFAULT_VHOST;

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
