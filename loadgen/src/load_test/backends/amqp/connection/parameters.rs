//! The parameters in the query of an AMQP URI.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use crate::support::suggest;
use crate::support::terminal::{clip, quote};
use crate::support::tls::TlsFiles;

/// The parameters that the client reads for itself.
const CLIENT_PARAMETERS: [&str; 5] = ["auth_mechanism", "channel_max", "connection_timeout", "frame_max", "heartbeat"];
const TLS_PARAMETERS: [&str; 5] = ["cacertfile", "certfile", "keyfile", "verify", "server_name_indication"];

/// Reads the query of a URI for `host`, and refuses any parameter that would have no effect.
pub fn tls_files(query: &str, host: &str, is_encrypted: bool) -> Result<TlsFiles> {
    let (mut files, mut seen) = (TlsFiles::default(), Vec::new());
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
