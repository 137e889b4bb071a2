//! Reads a broker's product and version from its greeting.
//!
//! A broker answers the protocol header with `connection.start`, which names the product and its version. The AMQP
//! client does not pass those on. So this module opens a socket of its own, reads that one frame, and hangs up before
//! any credentials are due.

use std::io::{Read, Write};
use std::time::Duration;

use lapin::protocol::{AMQPClass, connection, parse_class};
use lapin::tcp::{AMQPUriTcpExt, RustlsConnector};
use lapin::uri::{AMQPScheme, AMQPUri};

use crate::support::terminal::clip;

const PROTOCOL_HEADER: &[u8] = b"AMQP\x00\x00\x09\x01";

/// RabbitMQ's greeting has about 500 bytes, so a much longer frame is something else.
const LONGEST_GREETING: u32 = 1 << 16;

/// Such as `RabbitMQ 4.2.5`, or `None` if the broker does not say. Each read and write waits for `limit` at most.
pub fn product(uri: &AMQPUri, tls: Option<&RustlsConnector>, limit: Duration) -> Option<String> {
    let mut stream = AMQPUri { scheme: AMQPScheme::AMQP, ..uri.clone() }.connect().ok()?;
    stream.set_nonblocking(false).ok()?;
    stream.set_read_timeout(Some(limit)).ok()?;
    stream.set_write_timeout(Some(limit)).ok()?;
    if let Some(tls) = tls {
        stream = stream.into_rustls(tls, &uri.authority.host).ok()?;
    }
    stream.write_all(PROTOCOL_HEADER).ok()?;
    stream.flush().ok()?;
    read_product(stream)
}

fn read_product(mut stream: impl Read) -> Option<String> {
    // A frame opens with its type, its channel and the length of its payload.
    let mut header = [0; 7];
    stream.read_exact(&mut header).ok()?;
    let [_, _, _, length @ ..] = header;
    let mut payload = Vec::new();
    stream.take(u32::from_be_bytes(length).min(LONGEST_GREETING).into()).read_to_end(&mut payload).ok()?;

    let (_, AMQPClass::Connection(connection::AMQPMethod::Start(start))) = parse_class(&payload[..]).ok()? else {
        return None;
    };
    let property = |name: &str| Some(start.server_properties.inner().get(name)?.as_long_string()?.to_string());
    Some(clip(&format!("{} {}", property("product")?, property("version")?), 80))
}

#[cfg(test)]
mod tests {
    use super::read_product;

    #[test]
    fn a_greeting_gives_the_product_and_anything_else_gives_none() {
        let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
        let table = [&b"\x07productS"[..], &sized(b"RabbitMQ"), b"\x07versionS", &sized(b"4.2.5")].concat();
        let start = [&[0, 10, 0, 10, 0, 9][..], &sized(&table), &sized(b"PLAIN"), &sized(b"en_US")].concat();
        let frame = [&[1, 0, 0][..], &sized(&start), &[0xce]].concat();

        assert_eq!(read_product(&frame[..]).as_deref(), Some("RabbitMQ 4.2.5"));
        for other in [&frame[..30], b"", b"HTTP/1.1 400 Bad Request\r\n\r\n"] {
            assert_eq!(read_product(other), None);
        }
    }
}
