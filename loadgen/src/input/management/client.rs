//! Requests to the management API, each bounded in time and size.
//!
//! The credentials go to the host in the URL and nowhere else: the client follows no redirect and uses no proxy.

use std::io;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::{Method, Request, Response, StatusCode, Uri, header};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::Access;
use super::url::{Credentials, Url, escaped, is_encrypted_url};
use crate::support::terminal::{clip, thousands};
use crate::support::tls::{self, Identity, Tls, TlsFiles};

/// The most bytes in a reply, or in all the pages of a list. The definitions of a million bindings fit.
const MAX_REPLY_BYTES: u64 = 256_000_000;
const MAX_REFUSAL_BYTES: u64 = 64_000;
/// The largest page that RabbitMQ allows.
const PAGE_SIZE: usize = 500;
const MAX_PAGES: u64 = 2000;

const IS_IT_THE_API: &str = "is that the address of the management API? Its usual ports are 15672, and 15671 for https";

pub struct Client {
    url: Url,
    agent: Agent,
    timeout: Duration,
}

#[derive(Deserialize)]
struct Page<T> {
    items: Vec<T>,
    page_count: u64,
}

impl Client {
    /// Touches no network.
    pub fn new(url: &str, access: &Access) -> Result<Self> {
        let (url, timeout) = (Url::parse(url)?, access.timeout());
        let mut config = Agent::config_builder()
            .max_redirects(0)
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(timeout))
            .user_agent(concat!("leveret/", env!("CARGO_PKG_VERSION")));
        if is_encrypted_url(&url.base) {
            config = config.tls_config(tls_config(&access.tls.load_with(&TlsFiles::default())?)?);
        }
        Ok(Self { url, agent: config.build().into(), timeout })
    }

    /// The URL, without its credentials.
    pub fn name(&self) -> &str {
        &self.url.base
    }

    /// The vhost that the URL names, if it names one.
    pub fn vhost(&self) -> Option<&str> {
        self.url.vhost.as_deref()
    }

    /// The broker's export, or that of the URL's vhost, as the broker wrote it.
    pub fn definitions(&self) -> Result<Vec<u8>> {
        let path = self.vhost().map_or("definitions".into(), |vhost| format!("definitions/{}", escaped(vhost)));
        let reply = self.send(Method::GET, &path, None)?;
        ensure!(reply.trim_ascii_start().starts_with(b"{"), "{}: the reply is not JSON; {IS_IT_THE_API}", self.name());
        Ok(reply)
    }

    /// `path` is what comes after `/api/`.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.parse(path, &self.send(Method::GET, path, None)?)
    }

    /// Every page of a list, with only these fields of each item.
    pub fn list<T: DeserializeOwned>(&self, path: &str, columns: &[&str]) -> Result<Vec<T>> {
        let (mut items, mut bytes, columns) = (Vec::new(), 0, columns.join(","));
        for number in 1.. {
            let query = format!("{path}?page={number}&page_size={PAGE_SIZE}&sort=name&columns={columns}");
            let reply = match self.send(Method::GET, &query, None) {
                // The list has become shorter since the page before.
                Err(error) if number > 1 && error.is::<Absent>() => break,
                reply => reply?,
            };
            let page: Page<T> = self.parse(path, &reply)?;
            bytes += reply.len() as u64;
            if bytes > MAX_REPLY_BYTES || page.page_count > MAX_PAGES {
                let most = thousands(MAX_PAGES * PAGE_SIZE as u64);
                bail!("{}: the list passes the limit of {most} items or {}", self.place(path), size_limit());
            }
            items.extend(page.items);
            if number >= page.page_count {
                break;
            }
        }
        Ok(items)
    }

    pub fn put(&self, path: &str, body: &Value) -> Result<()> {
        self.send(Method::PUT, path, Some(body)).map(drop)
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Vec<u8>> {
        self.send(Method::POST, path, Some(body))
    }

    /// Succeeds too if there was nothing to delete.
    pub fn delete(&self, path: &str) -> Result<()> {
        match self.send(Method::DELETE, path, None) {
            Err(error) if error.is::<Absent>() => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Vec<u8>> {
        let verb = if method == Method::GET { "read" } else { "change" };
        self.exchange(method, path, body).with_context(|| format!("cannot {verb} {}", self.place(path)))
    }

    fn exchange(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Vec<u8>> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/api/{path}", self.url.base))
            .header(header::AUTHORIZATION, self.url.credentials.header())
            .header(header::ACCEPT, "application/json");
        let response = match body {
            Some(body) => {
                self.agent.run(request.header(header::CONTENT_TYPE, "application/json").body(body.to_string())?)
            }
            None => self.agent.run(request.body(())?),
        };
        let response = response.map_err(|error| self.explain(error))?;
        if !response.status().is_success() {
            return Err(self.explain_refusal(response));
        }
        if response.body().content_length().is_some_and(|bytes| bytes > MAX_REPLY_BYTES) {
            return Err(self.explain(ureq::Error::BodyExceedsLimit(MAX_REPLY_BYTES)));
        }
        response.into_body().with_config().limit(MAX_REPLY_BYTES).read_to_vec().map_err(|error| self.explain(error))
    }

    fn parse<T: DeserializeOwned>(&self, path: &str, reply: &[u8]) -> Result<T> {
        serde_json::from_slice(reply).map_err(|error| {
            let (place, cause) = (self.place(path), self.aside(&error.to_string()));
            anyhow!("{place}: the reply is not what RabbitMQ sends{cause}; {IS_IT_THE_API}")
        })
    }

    fn place(&self, path: &str) -> String {
        format!("{}/api/{}", self.url.base, path.split('?').next().unwrap_or_default())
    }

    /// A server's words in brackets, unless there are none or they give the password away.
    fn aside(&self, words: &str) -> String {
        let is_withheld = words.is_empty() || self.url.credentials.show_in(words);
        if is_withheld { String::new() } else { format!(" ({})", clip(words.trim(), 200)) }
    }

    /// Says what to try about a request that got no whole reply.
    fn explain(&self, error: ureq::Error) -> Error {
        let tls_error = match &error {
            ureq::Error::Rustls(cause) => Some(cause),
            ureq::Error::Io(cause) => tls::error_within(cause),
            _ => None,
        };
        if let Some(problem) = tls_error.and_then(tls::certificate_problem) {
            return anyhow!(problem);
        }
        match error {
            ureq::Error::Timeout(_) => {
                anyhow!("no whole answer within {:?}; check the host and port, or raise --broker-timeout", self.timeout)
            }
            ureq::Error::BodyExceedsLimit(_) => anyhow!("the reply passes the limit of {}", size_limit()),
            ureq::Error::Io(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => {
                anyhow!("{cause}; is the broker running, with its management plugin on that port?")
            }
            ureq::Error::Io(cause) => anyhow!("{cause}; {IS_IT_THE_API}"),
            other => anyhow!("the answer cannot be read{}; {IS_IT_THE_API}", self.aside(&other.to_string())),
        }
    }

    fn explain_refusal(&self, mut response: Response<Body>) -> Error {
        let status = response.status();
        if status.is_redirection() {
            let location = response.headers().get(header::LOCATION).and_then(|value| origin(value.to_str().ok()?));
            let target = self.aside(&location.map(|origin| format!("to {origin}")).unwrap_or_default());
            return anyhow!("it redirects{target}, and credentials follow no redirect; give the final URL");
        }
        let body = response.body_mut().with_config().limit(MAX_REFUSAL_BYTES).read_to_vec().unwrap_or_default();
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let reason = body["reason"].as_str().unwrap_or_default();
        let aside = self.aside(reason);
        match (status, reason) {
            _ if body["error"] == "page_out_of_range" => Absent.into(),
            (_, "Not administrator user") => anyhow!("only a user with the tag \"administrator\" may do that"),
            (_, "Not management user") => anyhow!("the user has no tag that opens the management API"),
            (StatusCode::UNAUTHORIZED, "" | "Not_Authorized" | "Login failed") => {
                anyhow!("the broker refused the login; {}", Credentials::ADVICE)
            }
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => anyhow!("the user lacks a permission{aside}"),
            (StatusCode::NOT_FOUND, "") => anyhow!("the answer is {status}; {IS_IT_THE_API}"),
            (StatusCode::NOT_FOUND, _) => Absent.into(),
            _ => anyhow!("the answer is {status}{aside}"),
        }
    }
}

/// The API has answered that an object or a page does not exist.
#[derive(Debug)]
struct Absent;

impl std::fmt::Display for Absent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the broker has no such thing")
    }
}

impl std::error::Error for Absent {}

fn size_limit() -> String {
    format!("{} MB", MAX_REPLY_BYTES / 1_000_000)
}

/// The scheme, host and port of `url`. The rest of a redirect may hold a token.
fn origin(url: &str) -> Option<String> {
    let url: Uri = url.parse().ok()?;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    Some(format!("{}://{}{port}", url.scheme()?, url.host()?))
}

fn tls_config(tls: &Tls) -> Result<TlsConfig> {
    let convert = |all: &[CertificateDer]| Vec::from_iter(all.iter().map(|der| Certificate::from_der(der).to_owned()));
    let identity = tls.identity.as_ref().map(|Identity { chain, key_pem }| {
        PrivateKey::from_pem(key_pem.as_bytes()).map(|key| ClientCert::new_with_certs(&convert(chain), key))
    });
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(tls.config.crypto_provider().clone())
        .root_certs(RootCerts::new_with_certs(&convert(&tls.authorities)))
        .client_cert(identity.transpose()?)
        .build())
}
