//! Whom to trust and who to be on a TLS connection to a broker, over AMQP and HTTPS alike.
//!
//! [`TlsFiles`] names PEM files, and [`Tls`] holds their contents beside the system's authorities. A machine with no
//! authorities of its own, such as a bare container, trusts only the files.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use leveret::definitions::read_text;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{AlertDescription, CertificateError, ClientConfig, RootCertStore};

/// Each flag names this heading itself, because a heading for the whole group would also cover the flags after it.
pub const HELP_HEADING: &str = "Reaching a broker";

/// PEM files.
#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
pub struct TlsFiles {
    /// Also trust the certificate authorities in this PEM file, for https:// and amqps://
    #[arg(long, value_name = "FILE", help_heading = HELP_HEADING)]
    pub ca_file: Option<PathBuf>,

    /// Show the broker this PEM certificate; ?auth_mechanism=external in an amqps:// URI logs in with it
    #[arg(long, value_name = "FILE", help_heading = HELP_HEADING)]
    pub cert_file: Option<PathBuf>,

    /// The certificate's private key, unencrypted [default: in --cert-file]
    #[arg(long, value_name = "FILE", help_heading = HELP_HEADING)]
    pub key_file: Option<PathBuf>,
}

impl TlsFiles {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Reads the files of the flags, together with those that a URI names.
    pub fn load_with(&self, of_uri: &Self) -> Result<Tls> {
        let mut authorities = rustls_native_certs::load_native_certs().certs;
        for path in [&self.ca_file, &of_uri.ca_file].into_iter().flatten() {
            authorities.extend(read_pem(path, "--ca-file", certificates)?);
        }
        let certificate = either(&self.cert_file, &of_uri.cert_file, "certfile and --cert-file")?;
        let key = either(&self.key_file, &of_uri.key_file, "keyfile and --key-file")?;
        ensure!(certificate.is_some() || key.is_none(), "a key needs its certificate: give --cert-file or certfile");
        let identity = match certificate {
            None => None,
            Some(certificate) => Some(Identity {
                chain: read_pem(certificate, "--cert-file", certificates)?,
                key_pem: read_pem(key.unwrap_or(certificate), "--key-file", |pem| {
                    private_key(pem).and(Ok(pem.into()))
                })?,
            }),
        };
        Tls::new(authorities, identity)
    }
}

pub struct Tls {
    pub authorities: Vec<CertificateDer<'static>>,
    pub identity: Option<Identity>,
    /// The same two, as rustls takes them.
    pub config: Arc<ClientConfig>,
}

/// A client certificate.
pub struct Identity {
    pub chain: Vec<CertificateDer<'static>>,
    /// The text of the PEM file that holds the private key.
    pub key_pem: String,
}

impl Tls {
    fn new(authorities: Vec<CertificateDer<'static>>, identity: Option<Identity>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().cloned());
        #[expect(deprecated, reason = "the AMQP client uses ring too, and the other provider is slow to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let builder = builder.with_root_certificates(roots);
        let config = match &identity {
            None => builder.with_no_client_auth(),
            Some(Identity { chain, key_pem }) => builder
                .with_client_auth_cert(chain.clone(), private_key(key_pem)?)
                .map_err(|error| anyhow!("cannot use the client certificate: {}", explain(&error)))?,
        };
        Ok(Self { authorities, identity, config: config.into() })
    }
}

/// What to do about an error that concerns a certificate. `None` for any other error.
pub fn certificate_problem(error: &rustls::Error) -> Option<String> {
    use rustls::Error::{AlertReceived, InconsistentKeys, InvalidCertificate};
    Some(match error {
        InvalidCertificate(CertificateError::UnknownIssuer) => {
            "its certificate is from an authority that is not trusted; name that with --ca-file".into()
        }
        InvalidCertificate(_) => error.to_string(),
        AlertReceived(AlertDescription::CertificateRequired) => {
            "it wants a client certificate; give one with --cert-file and --key-file".into()
        }
        AlertReceived(AlertDescription::UnknownCA) => {
            "it does not trust the authority of the client certificate".into()
        }
        InconsistentKeys(_) => "the private key is not the certificate's".into(),
        _ => return None,
    })
}

/// The TLS error that `error` wraps, if it wraps one.
pub fn error_within(error: &std::io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

fn explain(error: &rustls::Error) -> String {
    certificate_problem(error).unwrap_or_else(|| error.to_string())
}

fn either<'a>(first: &'a Option<PathBuf>, second: &'a Option<PathBuf>, names: &str) -> Result<Option<&'a Path>> {
    ensure!(first.is_none() || second.is_none() || first == second, "{names} name different files; give one");
    Ok(first.as_deref().or(second.as_deref()))
}

fn read_pem<T>(path: &Path, flag: &str, parse: fn(&str) -> Result<T>) -> Result<T> {
    let read = || parse(&read_text(File::open(path)?)?);
    read().with_context(|| format!("cannot use {} as {flag}", path.display()))
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
    ensure!(!found.is_empty(), "it holds no PEM certificate");
    let (_, damaged) = RootCertStore::empty().add_parsable_certificates(found.iter().cloned());
    ensure!(damaged == 0, "it holds a damaged certificate");
    Ok(found)
}

fn private_key(pem: &str) -> Result<PrivateKeyDer<'static>> {
    ensure!(!pem.contains("ENCRYPTED"), "the private key is encrypted; `openssl pkey` writes it out plain");
    // The parser's own error may quote a line of the key.
    PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok().context("it holds no PEM private key")
}
