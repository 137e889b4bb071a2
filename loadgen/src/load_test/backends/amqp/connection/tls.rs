//! Whom to trust and who to be, from the flags and from a URI's parameters.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use leveret::definitions::read_text;

use crate::support::suggest;
use crate::support::terminal::{clip, quote};

/// The parameters that the client reads for itself.
const CLIENT_PARAMETERS: [&str; 5] = ["auth_mechanism", "channel_max", "connection_timeout", "frame_max", "heartbeat"];
const TLS_PARAMETERS: [&str; 5] = ["cacertfile", "certfile", "keyfile", "verify", "server_name_indication"];

/// PEM files.
#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
pub struct TlsFiles {
    /// Also trust the certificate authorities in this PEM file for amqps://
    #[arg(long, value_name = "FILE", requires = "uri")]
    ca_file: Option<PathBuf>,

    /// Show the broker this PEM certificate; ?auth_mechanism=external in the URI logs in with it
    #[arg(long, value_name = "FILE", requires = "uri")]
    cert_file: Option<PathBuf>,

    /// The certificate's private key, unencrypted [default: in --cert-file]
    #[arg(long, value_name = "FILE", requires = "uri")]
    key_file: Option<PathBuf>,
}

impl TlsFiles {
    /// Reads the query of a URI for `host`, and refuses any parameter that would have no effect.
    pub fn from_query(query: &str, host: &str, is_encrypted: bool) -> Result<Self> {
        let (mut files, mut seen) = (Self::default(), Vec::new());
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            ensure!(!seen.contains(&name), "it has {name} twice");
            ensure!(is_encrypted || !TLS_PARAMETERS.contains(&&*name), "{name} is for amqps://");
            match &*name {
                "cacertfile" => files.ca_file = Some(PathBuf::from(&*value)),
                "certfile" => files.cert_file = Some(PathBuf::from(&*value)),
                "keyfile" => files.key_file = Some(PathBuf::from(&*value)),
                "verify" => ensure!(
                    value == "verify_peer",
                    "verify can only be verify_peer; name the broker's authority with cacertfile or --ca-file"
                ),
                "server_name_indication" => ensure!(
                    value.eq_ignore_ascii_case(host),
                    "server_name_indication can only be the URI's host, against which the certificate is checked"
                ),
                known if CLIENT_PARAMETERS.contains(&known) => {}
                unknown => {
                    let hint = suggest::hint(unknown, CLIENT_PARAMETERS.into_iter().chain(TLS_PARAMETERS));
                    bail!("the parameter {} is not supported{hint}", quote(&clip(unknown, 40)));
                }
            }
            seen.push(name);
        }
        Ok(files)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Reads a URI's files together with those of the `flags`.
    pub fn load(&self, flags: &Self) -> Result<OwnedTLSConfig> {
        let authorities = [&self.ca_file, &flags.ca_file].into_iter().flatten();
        let authorities = authorities.map(|path| read_pem(path, "CERTIFICATE", "--ca-file"));
        let authorities = authorities.collect::<Result<Vec<_>>>()?;

        let certificate = either(&self.cert_file, &flags.cert_file, "certfile and --cert-file")?;
        let key = either(&self.key_file, &flags.key_file, "keyfile and --key-file")?;
        ensure!(certificate.is_some() || key.is_none(), "a key needs its certificate: give --cert-file or certfile");
        let identity = certificate.map(|certificate| {
            let pem = read_pem(certificate, "CERTIFICATE", "--cert-file")?;
            let key = read_pem(key.unwrap_or(certificate), "PRIVATE KEY", "--key-file")?;
            ensure!(!key.contains("ENCRYPTED"), "the private key is encrypted; `openssl pkey` writes it out plain");
            Ok(OwnedIdentity::PKCS8 { pem: pem.into(), key: key.into() })
        });
        let cert_chain = (!authorities.is_empty()).then(|| authorities.join("\n"));
        Ok(OwnedTLSConfig { identity: identity.transpose()?, cert_chain })
    }
}

fn either<'a>(first: &'a Option<PathBuf>, second: &'a Option<PathBuf>, names: &str) -> Result<Option<&'a Path>> {
    ensure!(first.is_none() || second.is_none() || first == second, "{names} name different files; give one");
    Ok(first.as_deref().or(second.as_deref()))
}

fn read_pem(path: &Path, label: &str, flag: &str) -> Result<String> {
    let read = || {
        let text = read_text(File::open(path)?)?;
        ensure!(text.contains(&format!("{label}-----")), "it holds no PEM {}", label.to_lowercase());
        Ok(text)
    };
    read().with_context(|| format!("cannot use {} as {flag}", path.display()))
}
