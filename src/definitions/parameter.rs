//! The runtime parameters that move or limit messages: shovels, federation upstreams and a vhost's limits.
//!
//! Their values hold URIs with credentials. Those are removed while the file is read, so that nothing can show them.

use crate::Value;

/// What stands in for a secret, and for a URI too malformed to tell its credentials from its host.
const WITHHELD: &str = "(withheld)";

/// A shovel, a federation upstream, a set of upstreams or a vhost's limits. It has no effect on routing here.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// The vhost that it belongs to.
    pub vhost: String,
    /// `shovel`, `federation-upstream`, `federation-upstream-set` or `vhost-limits`.
    pub component: &'static str,
    /// Its name, unique in the vhost and the component.
    pub name: String,
    /// Its value. Of each URI only the scheme, the host, the port and the vhost are kept.
    pub value: Value<'static>,
}

impl Parameter {
    const VHOST_LIMITS: &str = "vhost-limits";

    /// `None` for any other component, because its secrets could be anywhere in its value.
    pub(super) fn new(vhost: &str, component: &str, name: &str, value: &Value<'_>) -> Option<Self> {
        let known = ["shovel", "federation-upstream", "federation-upstream-set", Self::VHOST_LIMITS];
        let component = known.into_iter().find(|known| *known == component)?;
        Some(Self { vhost: vhost.to_owned(), component, name: name.to_owned(), value: without_secrets("", value) })
    }

    /// Whether it carries messages from one place to another, as shovels and federation do.
    pub fn moves_messages(&self) -> bool {
        self.component != Self::VHOST_LIMITS
    }
}

/// `field` is the name under which the value stands.
fn without_secrets(field: &str, value: &Value<'_>) -> Value<'static> {
    let field = field.to_ascii_lowercase();
    if ["password", "secret", "token", "authorization"].iter().any(|word| field.contains(word)) {
        return WITHHELD.into();
    }
    match value {
        Value::Str(text) if field.ends_with("uri") || field.ends_with("uris") || text.contains("://") => {
            address(text).map_or(WITHHELD.into(), Value::from)
        }
        Value::Array(members) => Value::Array(members.iter().map(|member| without_secrets(&field, member)).collect()),
        Value::Table(fields) => {
            Value::Table(fields.iter().map(|(name, it)| (name.to_string().into(), without_secrets(name, it))).collect())
        }
        other => other.clone().into_owned(),
    }
}

/// A URI without its user and password, and without its query, which can hold the password of a TLS key.
fn address(uri: &str) -> Option<String> {
    let (scheme, rest) = uri.split_once("://").filter(|(scheme, _)| matches!(*scheme, "amqp" | "amqps"))?;
    let (rest, query) = rest.split_once(['?', '#']).unwrap_or((rest, ""));
    let place = rest.rsplit('@').next()?;
    // With an `@` after the `?`, or with a port that is no number, what looks like the host may be a credential.
    let host = place.split('/').next()?.rsplit(']').next()?;
    let has_sound_port = host.split_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok());
    (has_sound_port && !query.contains('@')).then(|| format!("{scheme}://{place}"))
}
