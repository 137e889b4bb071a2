//! Getting through to a broker, and saying why not.

use std::net::TcpListener;

use serde_json::json;

use super::{Node, assert_exact, setting};
use crate::{Shop, checked};

const PASSWORD: &str = "hunter2";

/// The run is refused with all of `phrases`, and without the password.
#[track_caller]
fn assert_refused(shop: &Shop, words: &str, phrases: &[&str]) {
    let (out, err) = shop.text(words, 2);
    assert!(out.is_empty() && !err.contains(PASSWORD), "{out}{err}");
    assert!(phrases.iter().all(|phrase| err.contains(phrase)), "not all of {phrases:?} in: {err}");
}

#[test]
fn a_silent_or_closed_port_is_named() {
    let (shop, listener) = (Shop::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    let words = format!("run SHOP --uri amqp://ann:{PASSWORD}@{address} --broker-timeout 2s");
    assert_refused(&shop, &words, &[&format!("cannot connect to amqp://{address}"), "no answer within 1s"]);
    drop(listener);
    assert_refused(&shop, &words, &["is the broker running"]);
}

#[test]
fn what_a_broker_should_not_get_is_refused_before_connecting() {
    let (shop, listener) = (Shop::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let uri = format!("amqp://ann:{PASSWORD}@{}", listener.local_addr().unwrap());
    assert_refused(&shop, &format!("run SHOP --uri {uri} --workers 2"), &["--workers"]);
    assert_refused(&shop, &format!("run SHOP --uri {uri} --queue-capacity 9"), &["--queue-capacity"]);
    assert_refused(&shop, &format!("sweep SHOP --uri {uri} --vary workers"), &["--workers"]);
    assert_refused(&shop, &format!("run SHOP --uri {uri} --ca-file shop.json"), &["--ca-file", "amqps://"]);
    assert_refused(&shop, &format!("run SHOP --uri {}", uri.replace("amqp", "http")), &["broker URI 1"]);
    assert_refused(&shop, &format!("run {uri}"), &["--uri"]);
    assert_refused(&shop, &format!("run SHOP {uri}"), &["--uri"]);
    assert_refused(&shop, &format!("sweep SHOP {uri}"), &["unexpected argument"]);
    assert_refused(&shop, "run SHOP --uri=", &["--uri is empty"]);
    assert_refused(&shop, "run SHOP --persistent", &["--uri"]);
    for (key, cause) in [("k".repeat(256), "255 bytes"), (["*"; 40].join("."), "exponential")] {
        shop.write_messages([json!({"exchange": "orders", "routing_key": key})]);
        assert_refused(&shop, &format!("run SHOP --uri {uri}"), &[cause]);
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err(), "something connected");
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn a_refusal_names_its_cause_and_never_the_password() {
    let (node, shop) = (Node::take(), Shop::new());
    let uri = node.uri.replace("://", &format!("://ann:{PASSWORD}@"));
    assert_refused(&shop, &format!("run SHOP --uri {uri}"), &["user name and password"]);
    assert_refused(&shop, &format!("run SHOP --uri {}/absent", node.uri), &["vhost \"absent\"", "not found"]);

    // Binding a queue takes write access to it, which this user has to all but one.
    node.ctl(&["add_user", "ann", PASSWORD]);
    node.ctl(&["set_permissions", "ann", "^leveret-", "^leveret-(?!.*[.]locked$)", "^leveret-"]);
    let (out, err) = shop.text(&format!("run SHOP --uri {uri} -C 10 --json --html report.html"), 0);
    let page = std::fs::read_to_string(shop.0.path().join("report.html")).unwrap();
    assert!(![out, err, page].concat().contains(PASSWORD));

    let binding =
        json!({"source": "amq.topic", "destination": "locked", "destination_type": "queue", "routing_key": "a.#"});
    for (definitions, phrases) in [
        (json!({"queues": [{"name": "locked"}], "bindings": [binding]}), ["cannot bind", "\"a.#\"", "ACCESS_REFUSED"]),
        (json!({"exchanges": [{"name": "dice", "type": "x-random"}]}), ["dice", "x-random", "plugin"]),
        (json!({"queues": [{"name": "q", "arguments": {"x-max-priority": 999}}]}), ["queue", ".q", "x-max-priority"]),
    ] {
        shop.write("shop.json", &definitions.to_string());
        shop.write_messages([json!({"exchange": "amq.topic", "routing_key": "a"})]);
        assert_refused(&shop, &format!("run SHOP --uri {uri}"), &phrases);
    }
    node.ctl(&["delete_user", "ann"]);
    node.assert_clean();
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn tls_checks_the_authority_and_the_name() {
    let (node, shop, uri) = (Node::take(), Shop::new(), setting("LEVERET_TEST_TLS_URI"));
    shop.write("ca.pem", &std::fs::read_to_string(setting("LEVERET_TEST_CA_FILE")).unwrap());
    assert_exact(&shop.json(&format!("run SHOP --uri {uri} --ca-file ca.pem -C 1000"), 0));

    // The topology comes over HTTPS, on a machine that has no authorities of its own.
    let url = setting("LEVERET_TEST_TLS_URL");
    shop.write("none.pem", "");
    for words in [format!("run SHOP --uri {uri} -C 10"), format!("graph {url}")] {
        let mut command = shop.command(&format!("{words} --ca-file ca.pem"));
        checked(command.env("SSL_CERT_FILE", "none.pem").env_remove("SSL_CERT_DIR").output().unwrap(), 0);
    }
    assert_refused(&shop, &format!("graph {url}"), &["not trusted", "--ca-file"]);
    let by_number = url.replace("localhost", "127.0.0.1");
    assert_refused(&shop, &format!("graph {by_number} --ca-file ca.pem"), &["not valid for name"]);
    assert_refused(&shop, &format!("graph {}", url.replace("https", "http")), &["management API"]);

    assert_refused(&shop, &format!("run SHOP --uri {uri}"), &["not trusted", "--ca-file"]);
    let by_number = uri.replace("localhost", "127.0.0.1");
    assert_refused(&shop, &format!("run SHOP --uri {by_number} --ca-file ca.pem"), &["not valid for name"]);
    assert_refused(&shop, &format!("run SHOP --uri {}", uri.replace("amqps", "amqp")), &["without TLS?"]);
    assert_refused(&shop, &format!("run SHOP --uri {}", node.uri.replace("amqp", "amqps")), &["over TLS?"]);
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn a_client_certificate_logs_in() {
    let (node, shop, uri) = (Node::take(), Shop::new(), setting("LEVERET_TEST_TLS_URI"));
    // The node's own certificate serves as a client's.
    let authority = std::path::PathBuf::from(setting("LEVERET_TEST_CA_FILE"));
    for file in ["ca.pem", "ca.key", "server.pem", "server.key"] {
        shop.write(file, &std::fs::read_to_string(authority.with_file_name(file)).unwrap());
    }
    node.ctl(&["add_user", "CN=localhost", "unused"]);
    node.ctl(&["set_permissions", "CN=localhost", "^leveret-", "^leveret-", "^leveret-"]);
    let external = format!("run SHOP -C 10 --uri {uri}?auth_mechanism=external&cacertfile=ca.pem");
    assert_exact(&shop.json(&format!("{external}&certfile=server.pem&keyfile=server.key"), 0));
    assert_exact(&shop.json(&format!("{external} --cert-file server.pem --key-file server.key"), 0));
    assert_refused(&shop, &external, &["cannot connect"]);
    assert_refused(&shop, &format!("{external} --cert-file server.pem"), &["--key-file", "no PEM private key"]);
    assert_refused(&shop, &format!("{external} --cert-file server.pem --key-file ca.key"), &["not the certificate's"]);
    node.ctl(&["delete_user", "CN=localhost"]);
}
