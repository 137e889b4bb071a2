//! A management URL as people paste it, held so that no message can show its password.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use ureq::http::uri::Authority;

const USER_VARIABLE: &str = "LEVERET_USER";
const PASSWORD_VARIABLE: &str = "LEVERET_PASSWORD";
/// The user and the password that a new broker accepts from its own machine.
const GUEST: &str = "guest";

pub fn is_url(text: &str) -> bool {
    has_scheme(text, "http") || is_encrypted_url(text)
}

pub fn is_encrypted_url(text: &str) -> bool {
    has_scheme(text, "https")
}

fn has_scheme(text: &str, scheme: &str) -> bool {
    text.trim_start().split_once("://").is_some_and(|(found, _)| found.eq_ignore_ascii_case(scheme))
}

/// `name` as one segment of a path, as in `queues/%2F`.
pub fn escaped(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

pub struct Url {
    /// The scheme, host, port and any path that comes before `/api`. It has no credentials and no final slash.
    pub base: String,
    /// The vhost of a URL that ends in `/api/definitions/VHOST`.
    pub vhost: Option<String>,
    pub credentials: Credentials,
}

impl Url {
    /// Takes from the environment whichever of the user and the password the URL leaves out.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_with(text, |name| std::env::var(name).ok()).context(
            "the URL is not like https://user:password@host:15671 (percent-encode spaces and / ? # @ in a password)",
        )
    }

    fn parse_with(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        ensure!(is_url(text), "it starts with neither http:// nor https://");
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let (authority, after_host) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // Read as written, `user:12/34@host` names the host `user` and puts half the password in the path.
        ensure!(!after_host.contains('@'), "it has an @ after a /, ? or #");
        let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let parsed: Authority = host.parse().ok().context("its host is not valid")?;
        ensure!(!parsed.host().is_empty(), "it has no host");
        ensure!(parsed.host() == host || parsed.port().is_some(), "its port is not a number up to 65,535");

        // The management pages keep their own place after a `#`.
        let path = after_host.split('#').next().unwrap_or_default();
        ensure!(!path.contains('?'), "it has a query");
        let path = format!("{}/", path.trim_end_matches('/'));
        let (prefix, endpoint) = path.rsplit_once("/api/").unwrap_or((path.trim_end_matches('/'), ""));
        let vhost = endpoint.strip_prefix("definitions/").and_then(|rest| rest.strip_suffix('/')).map(decoded);

        let (user, password) = login.split_once(':').map_or((login, None), |(user, password)| (user, Some(password)));
        let from_environment = |name| variable(name).filter(|value| !value.is_empty()).unwrap_or_else(|| GUEST.into());
        let credentials = Credentials {
            user: if user.is_empty() { from_environment(USER_VARIABLE) } else { decoded(user) },
            password: password.map_or_else(|| from_environment(PASSWORD_VARIABLE), decoded),
        };
        Ok(Self { base: format!("{}://{host}{prefix}", scheme.to_ascii_lowercase()), vhost, credentials })
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// It has neither `Debug` nor `Display`, so that it cannot be printed by mistake.
pub struct Credentials {
    user: String,
    password: String,
}

impl Credentials {
    pub const ADVICE: &str = "give a user and a password in the URL, or in LEVERET_USER and LEVERET_PASSWORD";

    /// The value of the `Authorization` header.
    pub fn header(&self) -> String {
        format!("Basic {}", self.token())
    }

    /// Whether `text` gives the password away, as a server's error might if it quotes the request.
    pub fn show_in(&self, text: &str) -> bool {
        text.contains(&self.token()) || (!self.password.is_empty() && text.contains(&self.password))
    }

    fn token(&self) -> String {
        STANDARD.encode(format!("{}:{}", self.user, self.password))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<Url> {
        Url::parse_with(text, |name| Some(name.to_lowercase()))
    }

    #[test]
    fn a_url_is_read_as_it_is_pasted() {
        for (text, base, vhost) in [
            ("http://localhost:15672", "http://localhost:15672", None),
            (" HTTPS://ann:pw@localhost/#/queues/%2F/work\r\n", "https://localhost", None),
            ("http://[::1]:15672/api", "http://[::1]:15672", None),
            ("http://localhost/rabbit/api/definitions", "http://localhost/rabbit", None),
            ("http://localhost/rabbit/", "http://localhost/rabbit", None),
            ("http://localhost/api/definitions/%2F", "http://localhost", Some("/")),
        ] {
            let url = parsed(text).unwrap();
            assert_eq!((&*url.base, url.vhost.as_deref()), (base, vhost));
        }
    }

    #[test]
    fn the_environment_fills_in_what_the_url_leaves_out() {
        for (login, user, password) in [
            ("", "leveret_user", "leveret_password"),
            ("ann@", "ann", "leveret_password"),
            ("a%40b:p%2F:@w@", "a@b", "p/:@w"),
        ] {
            let Url { credentials, .. } = parsed(&format!("http://{login}localhost")).unwrap();
            assert_eq!((&*credentials.user, &*credentials.password), (user, password));
        }
    }

    #[test]
    fn a_malformed_url_is_refused_without_being_quoted() {
        for text in [
            "ann:hunter2@localhost",
            "http://ann:hunter2",
            "http://ann:12/hunter2@localhost",
            "http://ann:hunter2#@localhost",
            "http://ann:hunter2@localhost:99999",
            "http://ann:hunter2@",
            "http://localhost/api/definitions?password=hunter2",
        ] {
            let message = format!("{:#}", parsed(text).err().expect(text));
            assert!(!message.contains("hunter2"), "{message}");
        }
    }
}
