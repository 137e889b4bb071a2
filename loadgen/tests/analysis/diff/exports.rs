//! What a broker's export has besides a topology: shovels, federation, accounts, a version and an unused `/`.

use serde_json::{Value, json};

use crate::{File, data, leveret, sketch};

fn sample(name: &str) -> String {
    data(&format!("mistakes/diff/{name}.json"))
}

fn with_parameter(component: &str, value: Value) -> File {
    File::of(json!({"parameters": [{"component": component, "name": "link", "value": value}]}))
}

#[test]
fn a_shovel_is_a_change_and_is_not_proven() {
    let (old, new) = (sample("no-shovel"), sample("shovel-added"));
    let ran = leveret(&["diff", &old, &new]);
    ran.assert_prints(1, &[r#"shovel "s""#, "Not examined: the messages that shovels", "Not proven"]);
    assert!(!ran.stdout.contains("Proven"), "{}", ran.stdout);
    let report = leveret(&["diff", &new, &old, "--json"]).json();
    assert_eq!((&report["proven"], &report["settings"][0]["kind"]), (&json!(false), &json!("shovel")));
    leveret(&["diff", &new, &new]).assert_prints(0, &["No differences", "Not examined"]);
}

#[test]
fn federation_is_a_change_whose_credentials_are_not_shown() {
    let upstream = |uri: &str| with_parameter("federation-upstream", json!({"uri": uri, "max-hops": 1}));
    let (old, new) = (upstream("amqp://SECRET:SECRET@east/shop"), upstream("amqps://west/shop?password=SECRET"));
    for format in ["--all", "--json"] {
        let ran = leveret(&["diff", &old, &new, format]);
        ran.assert_prints(1, &["amqp://east/shop", "amqps://west/shop"]);
        assert!(!format!("{}{}", ran.stdout, ran.stderr).contains("SECRET"), "{}", ran.stdout);
    }
    let policy = json!({"name": "p", "pattern": "^q", "definition": {"federation-upstream": "link"}});
    let [plain, federated] =
        [json!([]), json!([policy])].map(|it| File::of(json!({"queues": [{"name": "q"}], "policies": it})));
    leveret(&["diff", &plain, &federated]).assert_prints(1, &["Not proven"]);
}

#[test]
fn what_is_not_compared_is_named() {
    let accounts = File::of(json!({"users": [{"name": "SECRET"}], "permissions": [], "global_parameters": [{}]}));
    let plugin = with_parameter("unheard-of", json!("SECRET"));
    let report = leveret(&["diff", &accounts, &plugin, "--json"]).json();
    assert_eq!(report["not_examined"], json!(["global parameters", "the parameters of other plugins", "users"]));
    leveret(&["diff", &accounts, &plugin]).assert_prints(0, &["Not examined: global parameters; the parameters"]);
}

#[test]
fn every_broker_has_an_empty_root_vhost() {
    let (git, broker) = (sample("git"), sample("broker"));
    let nameless = File::of(json!({"queues": [{"name": "q"}]}));
    for [old, new] in [[&*git, &broker], [&broker, &git], [&nameless, &broker]] {
        leveret(&["diff", old, new]).assert_prints(0, &["No differences"]);
    }
    let used = File::of(json!({"queues": [{"name": "q", "vhost": "shop"}, {"name": "new", "vhost": "/"}]}));
    leveret(&["diff", &git, &used]).assert_prints(1, &[r#"vhost "/" was added"#]);
}

#[test]
fn the_end_of_replication_is_said_in_words() {
    let (mirrored, unmirrored) = (sample("mirrored"), sample("unmirrored"));
    leveret(&["diff", &mirrored, &unmirrored]).assert_prints(1, &[r#""plain""#, "are no longer replicated"]);
    assert_eq!(leveret(&["diff", &unmirrored, &mirrored, "--json"]).json()["unreplicated"], json!([]));

    let of_type = |name| File::of(json!({"queues": [{"name": "q", "arguments": {"x-queue-type": name}}]}));
    let report = leveret(&["diff", &of_type("quorum"), &of_type("classic"), "--json"]).json();
    assert_eq!(report["unreplicated"], json!([{"queue": "q"}]));
}

#[test]
fn on_a_stream_the_policy_decides_retention() {
    let ran = leveret(&["diff", &sample("stream-bytes"), &sample("stream-bytes-2")]);
    ran.assert_prints(1, &[r#"9000000 (policy "p") → 8000000 (policy "p")"#]);
}

#[test]
fn a_file_without_a_version_takes_the_others() {
    let queues = json!([{"name": "q", "arguments": {"x-queue-type": "quorum"}}]);
    let [none, old, new] = [json!(null), json!("3.13.7"), json!("4.1.0")]
        .map(|version| File::of(json!({"rabbit_version": version, "queues": queues})));
    leveret(&["diff", &none, &old]).assert_prints(0, &["No differences"]);
    leveret(&["diff", &old, &new]).assert_prints(1, &["not set → 20 (default)", "RabbitMQ 3.13 and 4.1 differ"]);
    let ran = leveret(&["diff", &old, &new, "--rabbitmq", "4.0", "--json"]);
    assert_eq!((ran.status, &ran.json()["rabbitmq"]), (0, &json!({"old": "4.0", "new": "4.0"})));
}

#[test]
fn a_comparison_of_nothing_is_refused() {
    let (empty, full) = (File::of("{}"), sketch().bind("amq.topic", "q", "a").file());
    leveret(&["diff", &empty, &empty]).assert_refuses("nothing was compared");
    leveret(&["diff", &full, &full, "--ignore", ""]).assert_refuses("nothing was compared");
    assert_eq!(leveret(&["diff", &empty, &full]).status, 1);
}
