//! Just enough of an MQTT 3.1.1 client and of a NATS client to ask a server what matches. A client library would refuse
//! to send the forbidden patterns and keys, and the server's answer to those is part of the question.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

pub trait Client: Sized {
    fn connect(address: &str) -> io::Result<Self>;
    /// Returns whether the server accepted the pattern.
    fn subscribe(&mut self, pattern: &str) -> io::Result<bool>;
    fn publish(&mut self, key: &str, payload: &str) -> io::Result<()>;
    /// The payloads that arrive before the answer to a ping, or `None` if the server reports an error or hangs up.
    fn ping(&mut self) -> io::Result<Option<Vec<String>>>;
}

fn open(address: &str) -> io::Result<BufReader<TcpStream>> {
    let stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    Ok(BufReader::new(stream))
}

/// Hanging up is how a server refuses, so it is an answer and not a failure.
fn unless_hung_up<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match result {
        Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) => Ok(None),
        other => other.map(Some),
    }
}

pub struct Mqtt(BufReader<TcpStream>);

impl Mqtt {
    // The first byte of each type of packet.
    const CONNECT: u8 = 0x10;
    const CONNACK: u8 = 0x20;
    const PUBLISH: u8 = 0x30;
    const SUBSCRIBE: u8 = 0x82;
    const SUBACK: u8 = 0x90;
    const PINGREQ: u8 = 0xc0;
    const PINGRESP: u8 = 0xd0;

    fn text(text: &str) -> Vec<u8> {
        [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
    }

    /// A packet's length is written seven bits at a time, with the top bit set on all bytes but the last.
    fn send(&mut self, kind: u8, parts: &[&[u8]]) -> io::Result<()> {
        let body = parts.concat();
        let (mut packet, mut len) = (vec![kind], body.len());
        while len >= 0x80 {
            packet.push(len as u8 | 0x80);
            len >>= 7;
        }
        packet.push(len as u8);
        packet.extend(body);
        self.0.get_mut().write_all(&packet)
    }

    fn receive(&mut self) -> io::Result<(u8, Vec<u8>)> {
        let mut next_byte = || self.0.by_ref().bytes().next().unwrap_or(Err(ErrorKind::UnexpectedEof.into()));
        let (kind, mut len) = (next_byte()?, 0);
        for shift in (0..).step_by(7) {
            let byte = next_byte()?;
            len |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        let mut body = vec![0; len];
        self.0.read_exact(&mut body)?;
        Ok((kind, body))
    }

    fn payloads_until_pong(&mut self) -> io::Result<Vec<String>> {
        self.send(Self::PINGREQ, &[])?;
        let mut payloads = Vec::new();
        loop {
            let (kind, body) = self.receive()?;
            if kind == Self::PINGRESP {
                return Ok(payloads);
            }
            assert_eq!(kind, Self::PUBLISH);
            let topic_len = usize::from(u16::from_be_bytes([body[0], body[1]]));
            payloads.push(String::from_utf8_lossy(&body[2 + topic_len..]).into_owned());
        }
    }
}

impl Client for Mqtt {
    fn connect(address: &str) -> io::Result<Self> {
        let mut client = Self(open(address)?);
        let (version, clean_session, keep_alive_seconds) = (4, 2, 600_u16.to_be_bytes());
        client.send(
            Self::CONNECT,
            &[&Self::text("MQTT"), &[version, clean_session], &keep_alive_seconds, &Self::text("")],
        )?;
        assert_eq!(client.receive()?, (Self::CONNACK, vec![0, 0]));
        Ok(client)
    }

    fn subscribe(&mut self, pattern: &str) -> io::Result<bool> {
        let (packet_id, at_most_once) = ([0, 1], [0]);
        self.send(Self::SUBSCRIBE, &[&packet_id, &Self::text(pattern), &at_most_once])?;
        let granted = (Self::SUBACK, [&packet_id[..], &at_most_once].concat());
        Ok(unless_hung_up(self.receive())? == Some(granted))
    }

    fn publish(&mut self, key: &str, payload: &str) -> io::Result<()> {
        self.send(Self::PUBLISH, &[&Self::text(key), payload.as_bytes()])
    }

    fn ping(&mut self) -> io::Result<Option<Vec<String>>> {
        unless_hung_up(self.payloads_until_pong())
    }
}

pub struct Nats(BufReader<TcpStream>);

impl Nats {
    fn send(&mut self, line: &str) -> io::Result<()> {
        self.0.get_mut().write_all(format!("{line}\r\n").as_bytes())
    }

    fn receive(&mut self) -> io::Result<String> {
        self.0.by_ref().lines().next().unwrap_or(Err(ErrorKind::UnexpectedEof.into()))
    }

    fn payloads_until_pong(&mut self) -> io::Result<Option<Vec<String>>> {
        self.send("PING")?;
        let mut payloads = Vec::new();
        loop {
            let line = self.receive()?;
            match line.split(' ').next() {
                Some("PONG") => return Ok(Some(payloads)),
                Some("-ERR") => return Ok(None),
                Some("MSG") => payloads.push(self.receive()?),
                Some("PING") => self.send("PONG")?,
                _ => assert!(line.starts_with("INFO "), "nats-server sent {line:?}"),
            }
        }
    }
}

impl Client for Nats {
    fn connect(address: &str) -> io::Result<Self> {
        let mut client = Self(open(address)?);
        client.send(r#"CONNECT {"verbose":false,"pedantic":false}"#)?;
        assert_eq!(client.ping()?, Some(Vec::new()));
        Ok(client)
    }

    fn subscribe(&mut self, pattern: &str) -> io::Result<bool> {
        self.send(&format!("SUB {pattern} 1"))?;
        Ok(self.ping()?.is_some())
    }

    fn publish(&mut self, key: &str, payload: &str) -> io::Result<()> {
        self.send(&format!("PUB {key} {}\r\n{payload}", payload.len()))
    }

    fn ping(&mut self) -> io::Result<Option<Vec<String>>> {
        unless_hung_up(self.payloads_until_pong()).map(Option::flatten)
    }
}
