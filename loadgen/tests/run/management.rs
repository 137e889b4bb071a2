//! A management URL as a source, and `capture`, against a server on loopback that stands in for a broker.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use serde_json::{Value, json};

use crate::{Shop, assert_close, checked};

const PASSWORD: &str = "hunter2";
/// `ann:hunter2` in base64.
const TOKEN: &str = "YW5uOmh1bnRlcjI=";

struct Server {
    /// With the credentials in it.
    url: String,
    /// The head of each request.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` is given the part of each request's target that follows `/api/`.
    fn start(answer: impl Fn(&str, &mut TcpStream) -> io::Result<()> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, requests) = (format!("http://ann:{PASSWORD}@{}", listener.local_addr().unwrap()), Arc::default());
        let server = Self { url, requests: Arc::clone(&requests) };
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let head = Vec::from_iter(lines).join("\n");
                requests.lock().unwrap().push(head.clone());
                // The client hangs up on a reply that it refuses.
                let _ = answer(head.split(' ').nth(1).unwrap_or_default().trim_start_matches("/api/"), &mut stream);
            }
        });
        server
    }
}

fn reply(stream: &mut TcpStream, status: &str, body: &str) -> io::Result<()> {
    write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

#[track_caller]
fn assert_no_credentials(text: &str) {
    assert!(!text.contains(PASSWORD) && !text.contains(TOKEN), "{text}");
}

#[track_caller]
fn assert_refused(words: &str, cause: &str) {
    let (out, error) = Shop::new().text(words, 2);
    assert!(out.is_empty() && error.contains(cause), "{out}{error}");
    assert_no_credentials(&error);
}

#[test]
fn every_command_reads_a_url_and_shows_no_credentials() {
    let shop = Shop::new();
    let definitions = shop.read("shop.json");
    let server = Server::start(move |_, stream| reply(stream, "200 OK", &definitions));
    for words in [
        "check URL --json",
        "diff shop.json URL --json",
        "graph URL",
        "route URL -e orders -k order.eu.paid --json",
        "run URL -C 10 --json --html page.html",
        "simulate URL -C 10 --json",
        "run shop.json URL -C 10 --repeat 2 --json --html rounds.html",
    ] {
        let (out, error) = shop.text(&words.replace("URL", &server.url), 0);
        assert_no_credentials(&(out + &error));
    }
    assert_no_credentials(&(shop.read("page.html") + &shop.read("rounds.html")));

    let mut command = shop.command(&format!("check {}/#/queues", server.url.replace("ann:hunter2@", "")));
    checked(command.env("LEVERET_USER", "ann").env("LEVERET_PASSWORD", PASSWORD).output().unwrap(), 0);
    shop.write("s.toml", &format!("topology = '{}'", server.url));
    assert_no_credentials(&shop.text("simulate s.toml", 2).1);
    let requests = server.requests.lock().unwrap();
    assert_eq!(requests.len(), 8);
    assert!(requests.iter().all(|head| head.starts_with("GET /api/definitions ") && head.contains(TOKEN)));
}

#[test]
fn credentials_follow_no_redirect_and_use_no_proxy() {
    let elsewhere = Server::start(|_, stream| reply(stream, "200 OK", "{}"));
    let location = elsewhere.url.clone();
    let server =
        Server::start(move |_, stream| reply(stream, &format!("302 Found\r\nlocation: {location}/{TOKEN}"), ""));
    assert_refused(&format!("check {}", server.url), "redirects (to http://127.0.0.1:");
    assert_refused(&format!("capture {} -o out", server.url), "redirects (to http://127.0.0.1:");
    checked(
        Shop::new().command(&format!("check {}", server.url)).env("ALL_PROXY", &elsewhere.url).output().unwrap(),
        2,
    );
    assert_eq!([&server, &elsewhere].map(|it| it.requests.lock().unwrap().len()), [3, 0]);
}

#[test]
fn a_refusal_or_a_strange_reply_is_put_into_words() {
    let quoting = json!({"reason": format!("bad header: Basic {TOKEN}")}).to_string();
    for (status, body, cause) in [
        ("401 Unauthorized", r#"{"reason": "Not_Authorized"}"#, "LEVERET_PASSWORD"),
        ("401 Unauthorized", r#"{"reason": "Not management user"}"#, "no tag"),
        ("403 Forbidden", r#"{"reason": "no\u001b[2J"}"#, r"lacks a permission (no\u{1b}[2J)"),
        ("400 Bad Request", &quoting, "400 Bad Request"),
        ("404 Not Found", "", "management API"),
        ("200 OK", "<html>Sign in</html>", "management API"),
    ] {
        let body = body.to_owned();
        let server = Server::start(move |_, stream| reply(stream, status, &body));
        assert_refused(&format!("check {}", server.url), cause);
        assert_refused(&format!("capture {} -o out", server.url), cause);
    }
    let server = Server::start(|_, stream| stream.write_all(b"AMQP\0\0\x09\x01"));
    assert_refused(&format!("check {}", server.url), "management API");
}

#[test]
fn a_silent_closed_or_endless_broker_is_given_up_on() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let words = format!("check http://ann:{PASSWORD}@{} --broker-timeout 1s", listener.local_addr().unwrap());
    assert_refused(&words, "no whole answer within 1s");
    assert_refused(&words.replace("http", "https"), "no whole answer within 1s");
    assert_refused(&words.replace("check", "capture -o out"), "no whole answer within 1s");
    drop(listener);
    assert_refused(&words, "is the broker running");

    let announced = Server::start(|_, stream| write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: 9000000000\r\n\r\n"));
    assert_refused(&format!("check {}", announced.url), "limit of 256 MB");
    assert_refused(&format!("capture {} -o out", announced.url), "limit of 256 MB");
    let endless = Server::start(|_, stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        std::iter::repeat(&[b' '; 1 << 16]).try_for_each(|spaces| stream.write_all(spaces))
    });
    assert_refused(&format!("check {} --broker-timeout 2m", endless.url), "limit of 256 MB");
}

/// A broker with four pages of queues. Only the last one has traffic, and its name needs escaping everywhere.
fn paged_broker(busy: &'static str, page_count: u64) -> Server {
    let start = Instant::now();
    Server::start(move |target, stream| {
        let sent = (start.elapsed().as_secs_f64() * 100.0).floor();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let queue =
            |name: &str| json!({"name": name, "vhost": "/", "durable": true, "type": "classic", "arguments": {}});
        let page = |item: Value| json!({"items": [item], "page_count": page_count});
        let body = match (path, query.split('&').next().unwrap_or_default()) {
            ("overview", _) => json!({"rabbitmq_version": "4.2.5"}),
            ("vhosts", _) => json!([{"name": "/"}]),
            ("exchanges/%2F", "page=1") => page(json!({"name": "", "message_stats": {"publish_in": sent}})),
            ("exchanges/%2F", _) => return reply(stream, "400 Bad Request", r#"{"error": "page_out_of_range"}"#),
            ("queues/%2F", "page=1") => {
                // But for its consumer, it looks like a delay queue.
                let mut item = queue("idle");
                item["consumers"] = 1.into();
                item["arguments"] = json!({"x-message-ttl": 1000, "x-dead-letter-exchange": "amq.direct"});
                page(item)
            }
            ("queues/%2F", "page=2") => page(queue("amq.gen-1")),
            ("queues/%2F", "page=3") => page(queue("leveret-0123456789abcdef-trace")),
            ("queues/%2F", _) => {
                let mut item = queue(busy);
                item["consumers"] = 0.into();
                item["message_stats"] = json!({"publish": sent});
                page(item)
            }
            _ => json!([]),
        };
        reply(stream, "200 OK", &body.to_string())
    })
}

#[test]
fn a_capture_reads_every_page_and_changes_nothing() {
    const BUSY: &str = "a\"{b}*\\\n\u{7f}é";
    let (shop, server) = (Shop::new(), paged_broker(BUSY, 4));
    let capture = shop.json(&format!("capture {} -o out -z 10s", server.url), 0);
    assert_close(&capture["queues"][BUSY]["publish_rate"], 100.0, 10.0);
    assert!(capture["queues"].as_object().unwrap().keys().eq([BUSY, "idle"]), "{capture}");
    assert!(capture["warnings"].to_string().contains("1 exclusive or server-named queue"), "{capture}");
    assert!(server.requests.lock().unwrap().iter().all(|head| head.starts_with("GET ")));
    assert_no_credentials(
        &[capture.to_string(), shop.read("out/scenario.toml"), shop.read("out/definitions.json")].concat(),
    );

    assert!(shop.read("out/scenario.toml").contains("name = \"idle\"\nconsumers = 1 "));

    let simulated = shop.json("simulate out/scenario.toml --scale 5", 0);
    assert!(!simulated["warnings"].to_string().contains("delay queue"), "{simulated}");
    assert_close(&simulated["per_queue"][BUSY]["depth"], 5000.0, 20.0);
    assert_eq!(simulated["per_queue"][BUSY]["depth"], simulated["published"]);

    assert_refused(&format!("capture {} -o out", paged_broker(BUSY, u64::MAX).url), "passes the limit");
    assert_refused(&format!("capture {} -o out -z 1s", server.url), "the least is 10s");
}
