//! Brokers' URIs, held so that no message or debug print can show a password.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use lapin::uri::{AMQPScheme, AMQPUri};

use super::parameters;
use crate::support::tls::TlsFiles;

/// A `--uri` as typed. Taking one cannot fail, because the argument parser would quote it in its error.
#[derive(Clone)]
pub struct SecretUri(String);

impl From<&str> for SecretUri {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for SecretUri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretUri(..)")
    }
}

/// One node. It displays as scheme, host and port.
#[derive(Debug)]
pub struct Address {
    uri: AMQPUri,
    pub tls: TlsFiles,
}

impl Address {
    /// Reads each URI; one value may hold several, with white space between. A blank value holds none.
    pub fn parse_all(values: &[SecretUri]) -> Result<Vec<Self>> {
        let uris = values.iter().flat_map(|value| value.0.split_whitespace());
        (1..)
            .zip(uris)
            .map(|(place, text)| {
                let uri = Self::parse(text).with_context(|| {
                    format!(
                        "broker URI {place} is not like amqp://user:password@host:5672/vhost \
                         (percent-encode spaces and / ? # @ within its parts)"
                    )
                })?;
                let (_, query) = text.split_once('?').unwrap_or_default();
                let tls = parameters::tls_files(query, &uri.authority.host, uri.scheme == AMQPScheme::AMQPS);
                Ok(Self { uri, tls: tls.with_context(|| format!("cannot use broker URI {place}"))? })
            })
            .collect()
    }

    fn parse(text: &str) -> Result<AMQPUri> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let known = ["amqp", "amqps"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
        ensure!(known, "it starts with neither amqp:// nor amqps://");
        // Read as written, `user:12/34@host` names the host `user` and puts half the password in the vhost.
        let after_host = rest.find(['/', '?', '#']).map_or("", |end| &rest[end..]);
        ensure!(!after_host.contains('@'), "it has an @ after a /, ? or #");

        let mut uri: AMQPUri = text.parse().map_err(|cause: String| anyhow!(cause))?;
        // Strictly, a trailing slash names the vhost "". People who type one mean the default.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        Ok(uri)
    }

    pub fn is_encrypted(&self) -> bool {
        self.uri.scheme == AMQPScheme::AMQPS
    }

    pub fn vhost(&self) -> &str {
        &self.uri.vhost
    }

    /// How long connecting may take, if the URI sets a limit.
    pub fn connection_timeout(&self) -> Option<Duration> {
        self.uri.query.connection_timeout()
    }

    /// For the client alone: its `Display` shows the password.
    pub fn with_credentials(&self) -> AMQPUri {
        self.uri.clone()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, host, port) = (&self.uri.scheme, &self.uri.authority.host, self.uri.authority.port);
        if host.contains(':') { write!(f, "{scheme}://[{host}]:{port}") } else { write!(f, "{scheme}://{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_shows_no_credentials() {
        for (uri, shown, vhost) in [
            ("amqp://ann:hunter2@localhost", "amqp://localhost:5672", "/"),
            ("amqps://ann:hun@ter2@localhost/", "amqps://localhost:5671", "/"),
            (" AMQP://[::1]:1234/a%2Fb\r\n", "amqp://[::1]:1234", "a/b"),
        ] {
            let address = Address::parse_all(&[uri.into()]).unwrap().remove(0);
            assert_eq!((address.to_string().as_str(), address.vhost()), (shown, vhost));
        }
    }

    #[test]
    fn no_parameter_is_ignored() {
        let parsed = |uri: &str| Address::parse_all(&[uri.into()]).map_err(|error| format!("{error:#}"));
        let honoured = "amqps://localhost?heartbeat=5&verify=verify_peer&server_name_indication=localhost";
        assert!(parsed(honoured).unwrap()[0].tls.is_empty());
        assert!(!parsed("amqps://localhost?certfile=a%20b.pem").unwrap()[0].tls.is_empty());
        for (uri, cause) in [
            ("amqps://localhost?verify=verify_none", "only be verify_peer"),
            ("amqps://localhost?server_name_indication=other", "only be the URI's host"),
            ("amqps://localhost?cacertfiel=a", "did you mean \"cacertfile\""),
            ("amqps://localhost?password=hunter2", "\"password\" is not supported"),
            ("amqps://localhost?certfile=a&certfile=b", "certfile twice"),
            ("amqp://localhost?cacertfile=a", "is for amqps://"),
        ] {
            let error = parsed(uri).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn one_value_may_hold_several_uris_or_none() {
        let values = ["amqp://localhost:1 amqp://localhost:2", "", "amqp://localhost:3"].map(SecretUri::from);
        assert_eq!(Address::parse_all(&values).unwrap().len(), 3);
    }

    #[test]
    fn a_malformed_uri_is_refused_without_being_quoted() {
        for uri in [
            "ann:hunter2@localhost",
            "hunter2://localhost",
            "amqp://ann:hunter2",
            "amqp://localhost:12/hunter2@localhost",
            "amqp://ann:hunter2#@localhost",
            "amqp://ann:hunter2 x@localhost",
            "amqp://ann:hunter2@localhost:99999",
        ] {
            let message = format!("{:#}", Address::parse_all(&[uri.into()]).expect_err(uri));
            assert!(message.starts_with("broker URI 1 is not like") && !message.contains("hunter2"), "{message}");
        }
    }
}
