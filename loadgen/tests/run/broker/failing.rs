//! A broker that fails in the middle of a run.

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use serde_json::Value;

use super::{Node, assert_faultless};
use crate::signals::{result, running};
use crate::{Shop, counts};

/// The run ended early for `reason`, and each expected copy has exactly one fate.
#[track_caller]
fn assert_partial(result: &Value, reason: &str) {
    assert!(result["partial"] == true && result["warnings"][0].to_string().contains(reason), "{result}");
    let [expected, delivered, unconfirmed, lost] = counts(result, ["expected", "delivered", "unconfirmed", "lost"]);
    assert!(delivered > 0 && delivered + unconfirmed + lost == expected, "{result}");
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn a_stopped_broker_ends_the_run_and_its_leftovers_expire_after_a_restart() {
    let (node, shop) = (Node::take(), Shop::new());
    let child = running(&shop, &format!("run SHOP --uri {} -r 1000 -z 5m --expire-after 3s", node.uri));
    node.ctl(&["stop_app"]);
    let output = child.wait_with_output().unwrap();
    node.ctl(&["start_app"]);

    let (out, err) = crate::checked(output, 1);
    assert_partial(&serde_json::from_str(&out).unwrap(), "the run ended early");
    assert!(err.contains("cannot clean up") && err.contains("expires"), "{err}");
    node.await_clean();
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn blocked_publishers_end_the_run_with_nothing_lost() {
    let (node, shop) = (Node::take(), Shop::new());
    let child = running(&shop, &format!("run SHOP --uri {} -r 1000 -z 5m", node.uri));
    node.ctl(&["set_vm_memory_high_watermark", "absolute", "1"]);
    let output = child.wait_with_output().unwrap();
    node.ctl(&["set_vm_memory_high_watermark", "0.6"]);

    let result = serde_json::from_str(&crate::checked(output, 1).0).unwrap();
    assert_partial(&result, "blocked publishers for 10s: low on memory");
    assert_faultless(&result);
    assert!(result["unconfirmed"].as_u64() > Some(0), "{result}");
    node.assert_clean();
}

/// Listens in front of `broker`. It passes on a client's first 100 kB, swallows the next 10 kB, and hangs up.
fn failing_network(broker: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (uri, broker) = (format!("amqp://{}", listener.local_addr().unwrap()), broker.replace("amqp://", ""));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&broker).unwrap();
            let (mut replies, mut back) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut replies, &mut back));
            thread::spawn(move || {
                io::copy(&mut (&client).take(100_000), &mut &server)?;
                io::copy(&mut (&client).take(10_000), &mut io::sink())?;
                client.shutdown(Shutdown::Both).and(server.shutdown(Shutdown::Both))
            });
        }
    });
    uri
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn messages_that_never_reached_the_broker_are_unconfirmed_and_not_lost() {
    let (node, shop) = (Node::take(), Shop::new());
    let result = result(running(&shop, &format!("run SHOP --uri {} -r 1000 -z 5m", failing_network(&node.uri))), 1);
    assert_partial(&result, "publishing failed");
    assert_faultless(&result);
    assert!(result["unconfirmed"].as_u64() > Some(50), "{result}");
    node.assert_clean();
}
