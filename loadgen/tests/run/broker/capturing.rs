//! `capture` beside publishers and consumers whose rates are known.

use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection};
use leveret_loadgen::input::management::{Access, Client};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::time::sleep_until;

use super::{Node, setting};
use crate::signals::{result, signal};
use crate::{Shop, assert_close, checked};

const SECRET: &str = "hunter2";
const PAYLOAD_BYTES: usize = 10 * SECRET.len();
/// Messages a second, of which two in three are paid orders.
const RATE: u32 = 60;
/// The two consumers of `billing` finish 20 messages a second, and get 40.
const BILLING_DELAY: Duration = Duration::from_millis(100);

/// A vhost of the test's own, with a user who may only look at it.
struct Vhost {
    api: Client,
    url: String,
}

impl Vhost {
    fn create() -> Self {
        let url = setting("LEVERET_TEST_URL");
        let api = Client::new(&url.replace("://", "://guest:guest@"), &Access::default()).unwrap();
        let metadata = json!({"description": "The shop", "tags": ["a", "b"], "default_queue_type": "quorum"});
        let access = |pattern| json!({"configure": pattern, "write": pattern, "read": pattern});
        let limit = |length| json!({"pattern": "^audit", "definition": {"max-length": length}, "apply-to": "queues"});
        for (path, body) in [
            ("vhosts/live", metadata),
            ("permissions/live/guest", access(".*")),
            ("users/watcher", json!({"password": SECRET, "tags": "monitoring"})),
            ("permissions/live/watcher", access("^$")),
            ("exchanges/live/orders", json!({"type": "topic", "durable": true})),
            ("queues/live/billing", json!({"durable": true, "arguments": {"x-queue-type": "classic"}})),
            ("queues/live/audit", json!({"durable": true})),
            ("policies/live/limit", limit(90_000)),
            ("operator-policies/live/cap", limit(50_000)),
        ] {
            api.put(path, &body).unwrap();
        }
        for (queue, pattern) in [("billing", "*.paid"), ("audit", "#")] {
            api.post(&format!("bindings/live/e/orders/q/{queue}"), &json!({"routing_key": pattern})).unwrap();
        }
        Self { api, url }
    }

    fn watchers_url(&self) -> String {
        self.url.replace("://", &format!("://watcher:{SECRET}@"))
    }

    /// Whether it is traced, its metadata, and the names of its queues.
    fn state(&self) -> Value {
        let (vhost, queues) = (self.get("vhosts/live"), self.get("queues/live?columns=name&sort=name"));
        json!([vhost["tracing"], vhost["metadata"], queues])
    }

    fn get(&self, path: &str) -> Value {
        self.api.get(path).unwrap()
    }

    fn wait_for(&self, path: &str, is_ready: impl Fn(&Value) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !is_ready(&self.get(path)) {
            assert!(Instant::now() < deadline, "{}", self.get(path));
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

impl Drop for Vhost {
    fn drop(&mut self) {
        // RabbitMQ remembers tracing by the vhost's name, so it would carry over to the next test.
        let _ = self.api.put("vhosts/live", &json!({"tracing": false}));
        let _ = (self.api.delete("vhosts/live"), self.api.delete("users/watcher"));
    }
}

/// Starts a capture on a machine that has no certificate authorities of its own.
fn start(shop: &Shop, words: &str) -> Child {
    shop.write("none.pem", "");
    let mut command = shop.command(&format!("capture {words} --vhost live --json"));
    command.env("SSL_CERT_FILE", "none.pem").env_remove("SSL_CERT_DIR");
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Counts what the test's clients really did, which on a busy machine can be less than they were asked for.
#[derive(Clone, Default)]
struct Counter(Arc<AtomicU32>);

impl Counter {
    fn add_one(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    fn take(&self) -> f64 {
        self.0.swap(0, Relaxed).into()
    }
}

/// Keeps to a timetable, so that the publisher catches up after the machine has held it back.
async fn publish(channel: Channel, rate: u32, count: u32, published: Counter) {
    let start = tokio::time::Instant::now();
    let mut headers = FieldTable::default();
    headers.insert("token".into(), AMQPValue::LongString(SECRET.into()));
    let (properties, payload) = (BasicProperties::default().with_headers(headers), SECRET.repeat(10));
    for index in 0..count {
        sleep_until(start + Duration::from_secs(1) * index / rate).await;
        let key = if index % 3 == 0 { "{eu}.placed" } else { "{eu}.paid" };
        let (options, payload) = (Default::default(), payload.as_bytes());
        channel.basic_publish("orders".into(), key.into(), options, payload, properties.clone()).await.unwrap();
        published.add_one();
    }
}

/// Keeps to a timetable too. That gives a steady speed here, because the consumers with a delay always have work.
async fn consume(channel: Channel, queue: &str, delay: Duration, finished: Counter) -> lapin::Result<()> {
    channel.basic_qos(5, Default::default()).await?;
    let mut deliveries = channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default()).await?;
    let mut due = tokio::time::Instant::now();
    while let Some(delivery) = deliveries.next().await {
        due += delay;
        sleep_until(due).await;
        delivery?.ack(Default::default()).await?;
        finished.add_one();
    }
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn a_capture_finds_the_rates_and_predicts_the_backlog_at_five_times_the_traffic() {
    let (node, shop, vhost, runtime) = (Node::take(), Shop::new(), Vhost::create(), Runtime::new().unwrap());
    let connection = runtime.block_on(Connection::connect(&format!("{}/live", node.uri), Default::default())).unwrap();
    let channel = || runtime.block_on(connection.create_channel()).unwrap();
    let counters: [Counter; 3] = Default::default();
    let [published, billed, audited] = &counters;
    let publisher = runtime.spawn(publish(channel(), RATE, u32::MAX, published.clone()));
    for (queue, count, delay, finished) in
        [("billing", 2, BILLING_DELAY, billed), ("audit", 3, Duration::ZERO, audited)]
    {
        (0..count).for_each(|_| drop(runtime.spawn(consume(channel(), queue, delay, finished.clone()))));
    }
    vhost.wait_for("queues/live/billing", |queue| queue["messages_ready"].as_u64() > Some(40));

    // One capture traces over HTTPS until its time is up. The other only reads, and Ctrl-C ends it.
    shop.write("ca.pem", &std::fs::read_to_string(setting("LEVERET_TEST_CA_FILE")).unwrap());
    let (before, began, _) = (vhost.state(), Instant::now(), counters.each_ref().map(Counter::take));
    let reading = start(&shop, &format!("{} -o read", vhost.watchers_url()));
    let tls_url = setting("LEVERET_TEST_TLS_URL");
    let traced = result(start(&shop, &format!("{tls_url} --ca-file ca.pem -o traced -z 30s --trace")), 0);
    let [publish_rate, billing_rate, audit_rate] =
        counters.each_ref().map(|it| it.take() / began.elapsed().as_secs_f64());
    signal(&reading, "INT");
    let captures = [("read", result(reading, 130)), ("traced", traced)];
    assert_eq!(vhost.state(), before);

    // The peak itself: five times the rate for six seconds, into an empty queue.
    publisher.abort();
    let (peak, peak_count) = (channel(), 6 * 5 * RATE);
    let (depth, peak_time) = runtime.block_on(async {
        peak.queue_purge("billing".into(), Default::default()).await.unwrap();
        let began = Instant::now();
        publish(peak.clone(), 5 * RATE, peak_count, Counter::default()).await;
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let billing = peak.queue_declare("billing".into(), passive, Default::default()).await.unwrap();
        (billing.message_count(), began.elapsed())
    });
    let scale = f64::from(peak_count) / peak_time.as_secs_f64() / publish_rate;

    for (folder, capture) in captures {
        let (billing, audit) = (&capture["queues"]["billing"], &capture["queues"]["audit"]);
        let words = format!("simulate {folder}/scenario.toml --scale {scale:.3} -z {}ms", peak_time.as_millis());
        let simulated = shop.json(&words, 0);
        for (figure, found, real) in [
            ("publish rate", &capture["publish_rate"], publish_rate),
            ("rate into audit", &audit["publish_rate"], publish_rate),
            ("rate into billing", &billing["publish_rate"], publish_rate * 2.0 / 3.0),
            ("rate out of audit", &audit["consume_rate"], audit_rate),
            ("rate out of billing", &billing["consume_rate"], billing_rate),
            ("delay of billing", &billing["speed"]["delay_seconds"], 2.0 / billing_rate),
            ("peak depth", &simulated["per_queue"]["billing"]["peak_depth"], depth.into()),
        ] {
            println!("{folder}: the {figure} was {real:.3}, and Leveret gives {found}");
            assert_close(found, real, 10.0);
        }
        assert_eq!([&billing["consumers"], &audit["consumers"]], [2, 3]);
        assert_eq!([&billing["speed"]["basis"], &audit["speed"]["basis"]], ["measured", "bound"]);
        assert!(simulated["warnings"].to_string().contains(r#"worst case for \"audit\""#), "{simulated}");

        let files = ["scenario.toml", "definitions.json"].map(|file| shop.read(&format!("{folder}/{file}")));
        assert!(!format!("{capture}{files:?}").contains(SECRET) && !files[1].contains("password"));
    }
    let size = format!("size = {PAYLOAD_BYTES} ");
    for (folder, start_of_line, basis) in [
        ("read", "key = ", "# guess"),
        ("read", "delay = ", "# measured"),
        ("read", "delay_at_most = ", "# bound"),
        ("traced", r#"key = "{{eu}}.paid""#, "# measured"),
        ("traced", &size, "# measured"),
    ] {
        let scenario = shop.read(&format!("{folder}/scenario.toml"));
        assert!(scenario.lines().any(|line| line.starts_with(start_of_line) && line.contains(basis)), "{scenario}");
    }
    shop.text(&format!("diff traced/definitions.json {} --vhost live", vhost.url), 0);
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn a_signal_or_an_error_leaves_tracing_as_it_was() {
    let (_node, shop, vhost) = (Node::take(), Shop::new(), Vhost::create());
    for (was_tracing, signal_name) in [(false, Some("INT")), (false, Some("TERM")), (false, None), (true, Some("INT"))]
    {
        if was_tracing {
            vhost.api.put("vhosts/live", &json!({"tracing": true})).unwrap();
        }
        let (before, capture) = (vhost.state(), start(&shop, &format!("{} -o out --trace", vhost.url)));
        let firehose = "exchanges/live/amq.rabbitmq.trace/bindings/source";
        vhost.wait_for(firehose, |bindings| bindings[0].is_object());
        vhost.wait_for("vhosts/live", |vhost| vhost["tracing"] == true);
        match signal_name {
            Some(name) => signal(&capture, name),
            // Without its queue, the capture fails at its next reading.
            None => {
                let queue = &vhost.get(firehose)[0]["destination"];
                vhost.api.delete(&format!("queues/live/{}", queue.as_str().unwrap())).unwrap();
            }
        }
        checked(capture.wait_with_output().unwrap(), if signal_name.is_some() { 130 } else { 2 });
        assert_eq!(vhost.state(), before);
    }
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn closing_the_terminal_leaves_tracing_as_it_was() {
    let (_node, folder, vhost) = (Node::take(), tempfile::tempdir().unwrap(), Vhost::create());
    let before = vhost.state();
    // `script` gives the capture a terminal, which hangs up when `script` is killed.
    let words = format!("exec '{}' capture {} --vhost live -o out --trace", env!("CARGO_BIN_EXE_leveret"), vhost.url);
    let mut script = Command::new("script");
    script.args(["-qc", &words, "/dev/null"]).current_dir(folder.path());
    let mut terminal = script.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().expect("util-linux is installed");
    vhost.wait_for("vhosts/live", |vhost| vhost["tracing"] == true);
    terminal.kill().unwrap();
    terminal.wait().unwrap();
    vhost.wait_for("queues/live?columns=name&sort=name", |queues| *queues == before[2]);
    assert_eq!(vhost.state(), before);
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn a_missing_permission_or_a_wrong_certificate_is_named_and_changes_nothing() {
    let (_node, shop, vhost) = (Node::take(), Shop::new(), Vhost::create());
    let (before, url) = (vhost.state(), vhost.watchers_url());
    for (words, cause) in [
        (format!("check {url}"), "the tag \"administrator\""),
        (format!("capture {url} -o out --vhost live --trace"), "the tag \"administrator\""),
        (format!("capture {url} -o out --vhost /"), "not authorised to access virtual host"),
        (format!("capture {url} -o out --vhost absent"), "no vhost \"absent\""),
        (format!("check {}", url.replace("watcher", "nobody")), "refused the login"),
        (format!("capture {} -o out", setting("LEVERET_TEST_TLS_URL")), "not trusted"),
    ] {
        let (_, error) = shop.text(&words, 2);
        assert!(error.contains(cause) && !error.contains(SECRET), "{error}");
    }
    assert_eq!(vhost.state(), before);
}
