//! A first pass over a file, for what an entry is judged against wherever in the file that is.

use ahash::{AHashMap, AHashSet};

use super::Version;
use crate::definitions::DEFAULT_VHOST;
use crate::definitions::document::{LAVINMQ_VERSION, Reader, stated_version};
use crate::definitions::entry::Entry;
use crate::definitions::error::Cause;
use crate::definitions::exchange::DELAYED_TYPE;
use crate::definitions::vhost::predeclared;
use crate::definitions::warning::{Warning, WarningRule, Warnings};
use crate::topology::{DELAYED, OPTIONAL_EXCHANGES, RESERVED_PREFIX};
use crate::{QueueType, Value, headers};

/// The user that a new broker makes for itself, unless it loads definitions at boot.
pub(super) const DEFAULT_USER: &str = "guest";

#[derive(Default)]
pub(super) struct Survey {
    pub version: Option<Version>,
    pub is_from_lavinmq: bool,
    /// Whether it is for a whole broker. The import into one vhost ignores accounts and `vhost` fields.
    pub is_whole_broker: bool,
    pub users: AHashSet<String>,
    vhosts: AHashMap<String, Vhost>,
    /// The users and the vhosts that permissions name.
    permitted_users: AHashSet<String>,
    permitted_vhosts: AHashSet<String>,
}

#[derive(Default)]
struct Vhost {
    is_listed: bool,
    default_type: QueueType,
    /// Each exchange, with the type that it routes as.
    exchanges: AHashMap<String, String>,
    queues: AHashSet<String>,
}

impl Survey {
    pub fn has_vhost(&self, vhost: &str) -> bool {
        vhost == DEFAULT_VHOST || self.vhosts.get(vhost).is_some_and(|vhost| vhost.is_listed)
    }

    pub fn uses_vhost(&self, vhost: &str) -> bool {
        self.vhosts.contains_key(vhost)
    }

    pub fn default_type(&self, vhost: &str) -> QueueType {
        self.vhosts.get(vhost).map_or(QueueType::Classic, |vhost| vhost.default_type)
    }

    pub fn has_queue(&self, vhost: &str, name: &str) -> bool {
        self.vhosts.get(vhost).is_some_and(|vhost| vhost.queues.contains(name))
    }

    pub fn exchange_type(&self, vhost: &str, name: &str) -> Option<&str> {
        let declared = self.vhosts.get(vhost).and_then(|vhost| vhost.exchanges.get(name)).map(String::as_str);
        declared
            .or_else(|| predeclared(name).map(|exchange| exchange.options.kind.as_str()))
            .or_else(|| OPTIONAL_EXCHANGES.contains(&name).then_some("topic"))
    }

    /// A broker that loads definitions at boot makes neither `/` nor `guest`. A file with no accounts is not meant for
    /// that, as nobody could log in.
    pub fn missing_at_boot(&self) -> Vec<Warning> {
        let mut warnings = Warnings::default();
        let mut warn = |what: &str| {
            let text =
                format_args!("{what} is used but not listed, and a broker that loads this file at boot lacks it");
            warnings.add(WarningRule::MissingAtBoot, None, None, text);
        };
        let is_permitted = self.permitted_vhosts.contains(DEFAULT_VHOST);
        let lacks_root = if self.uses_vhost(DEFAULT_VHOST) {
            // If the file lists other vhosts, loading has the warning `unlisted-vhost` for this.
            (is_permitted || !self.users.is_empty()) && !self.vhosts.values().any(|vhost| vhost.is_listed)
        } else {
            is_permitted
        };
        if lacks_root {
            warn(r#"the vhost "/""#);
        }
        if self.permitted_users.contains(DEFAULT_USER) && !self.users.contains(DEFAULT_USER) {
            warn("the default user");
        }
        warnings.into_vec()
    }

    fn vhost(&mut self, name: &str) -> &mut Vhost {
        self.vhosts.entry(name.to_owned()).or_default()
    }
}

impl Reader for Survey {
    const SECTIONS: &[&str] = &["vhosts", "exchanges", "queues"];
    const WHOLE_FIELDS: &[&str] = &["users", "permissions"];

    fn entry(&mut self, section: &'static str, _: u32, entry: &mut Entry<'_>) -> Result<(), Cause> {
        self.is_whole_broker |= section == "vhosts" || entry.get("vhost").is_some();
        let Some(name) = entry.name("name") else { return Ok(()) };
        let vhost = entry.name("vhost").unwrap_or(DEFAULT_VHOST.into());
        match section {
            "vhosts" => {
                let default_type = text_in(entry.get("metadata"), "default_queue_type").and_then(QueueType::parse);
                let vhost = self.vhost(&name);
                (vhost.is_listed, vhost.default_type) = (true, default_type.unwrap_or_default());
            }
            _ if is_skipped(&name) => {}
            "exchanges" => {
                let kind = match entry.get("type").and_then(Value::as_str) {
                    Some(DELAYED) => text_in(entry.get("arguments"), DELAYED_TYPE),
                    other => other,
                };
                self.vhost(&vhost).exchanges.entry(name.into_owned()).or_insert(kind.unwrap_or_default().to_owned());
            }
            _ => drop(self.vhost(&vhost).queues.insert(name.into_owned())),
        }
        Ok(())
    }

    fn other_field(&mut self, name: &str, value: &Value<'_>) {
        self.is_from_lavinmq |= name == LAVINMQ_VERSION;
        if let ("users", Value::Array(users)) = (name, value) {
            self.is_whole_broker |= !users.is_empty();
            self.users.extend(users.iter().filter_map(|user| text_in(Some(user), "name")).map(str::to_owned));
        }
        if let ("permissions", Value::Array(permissions)) = (name, value) {
            let named = |field| permissions.iter().filter_map(move |it| text_in(Some(it), field)).map(str::to_owned);
            self.permitted_users.extend(named("user"));
            self.permitted_vhosts.extend(named("vhost"));
        }
        self.version = stated_version(name, value).or(self.version);
    }
}

/// The importer passes over exchanges and queues with reserved names, without a word.
pub(super) fn is_skipped(name: &str) -> bool {
    name.starts_with(RESERVED_PREFIX)
}

/// A string in a table.
pub(super) fn text_in<'v>(table: Option<&'v Value<'_>>, name: &str) -> Option<&'v str> {
    match table? {
        Value::Table(fields) => headers::find(fields, name)?.as_str(),
        _ => None,
    }
}
