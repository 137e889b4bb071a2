//! Topologies as they are kept in git: folders, several files, and the Topology Operator's manifests.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{File, Ran, command, data, leveret, ran};

/// A folder in which commands run.
pub struct Repository(TempDir);

impl Repository {
    pub fn of(files: &[(&str, &str)]) -> Self {
        let repository = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| repository.write(name, text));
        repository
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        ran(command(args).current_dir(&self.0))
    }

    /// Each finding of `check` as `rule file:line`.
    pub fn findings(&self, args: &[&str]) -> Vec<String> {
        let report = self.run(&[&["check", "--json"], args].concat()).json();
        let place = |it: &Value| format!("{} {}:{}", it["rule"], it["file"], it["line"]).replace('"', "");
        report["findings"].as_array().unwrap().iter().map(place).collect()
    }
}

/// A manifest of six lines, the last of which separates it from the next.
pub fn resource(kind: &str, name: &str, spec: &str) -> String {
    let spec = format!("spec: {{rabbitmqClusterReference: {{name: main}}, {spec}}}");
    format!("apiVersion: rabbitmq.com/v1beta1\nkind: {kind}\nmetadata:\n  name: {name}\n{spec}\n---\n")
}

fn jobs() -> String {
    resource("Queue", "jobs", "name: jobs, durable: true")
}

#[test]
fn each_kind_has_the_operators_defaults() {
    let manifests = [
        resource("Vhost", "v", "name: /, defaultQueueType: classic, limits: {queues: 9}"),
        resource("Exchange", "a", "name: a"),
        resource("Exchange", "b", "name: b, type: headers, durable: yes, autoDelete: true"),
        resource("Queue", "q", "name: q"),
        resource("Queue", "r", "name: r, type: quorum, durable: true, arguments: {x-queue-type: classic}"),
        resource("Binding", "ab", "source: a, destination: b"),
        resource("Binding", "bq", "source: b, destination: q, destinationType: queue, arguments: {paid: yes, id: 5.0}"),
        resource("Policy", "p", "name: p, pattern: '^[aq]$', definition: {alternate-exchange: b, message-ttl: 60_000}"),
        resource("OperatorPolicy", "o", "name: o, pattern: r, definition: {max-length: 7}"),
        resource("SuperStream", "s", "name: unused, partitions: 1, routingKeys: [eu]"),
        resource("Shovel", "m", "name: m, uriSecret: {name: uris}, srcQueue: q, destExchangeKey: k"),
        resource("Federation", "f", "name: f, messageTTL: 5, trustUserId: true, prefetch-count: 2"),
        resource("User", "u", "tags: []"),
    ];
    let parameter = |component, name, value| json!({"component": component, "name": name, "value": value});
    let binding = |source, destination, kind, key, arguments| json!({"source": source, "destination": destination, "destination_type": kind, "routing_key": key, "arguments": arguments});
    let expected = json!({
        "exchanges": [
            {"name": "a", "type": "direct", "durable": false},
            {"name": "b", "type": "headers", "durable": true, "auto_delete": true},
            {"name": "s", "type": "direct", "durable": true},
        ],
        "queues": [
            {"name": "q", "durable": false},
            {"name": "r", "durable": true, "arguments": {"x-queue-type": "quorum"}},
            {"name": "s-eu", "durable": true, "arguments": {"x-queue-type": "stream"}},
        ],
        "bindings": [
            binding("a", "b", "exchange", "", json!({})),
            binding("b", "q", "queue", "", json!({"paid": true, "id": 5})),
            binding("s", "s-eu", "queue", "eu", json!({"x-stream-partition-order": 0})),
        ],
        "policies": [{"name": "p", "pattern": "^[aq]$", "apply-to": "all", "definition": {"alternate-exchange": "b", "message-ttl": 60000}}],
        "parameters": [
            parameter("vhost-limits", "limits", json!({"max-queues": 9})),
            parameter("operator_policy", "o", json!({"pattern": "r", "apply-to": "queues", "definition": {"max-length": 7}})),
            parameter("shovel", "m", json!({"src-queue": "q", "dest-exchange-key": "k"})),
            parameter("federation-upstream", "f", json!({"message-ttl": 5, "trust-user-id": true, "prefetch-count": 2})),
        ],
    });
    let repository = Repository::of(&[("all.yaml", &manifests.concat()), ("expected.json", &expected.to_string())]);
    repository.run(&["diff", "all.yaml", "expected.json"]).assert_prints(0, &["manifests for users and permissions"]);
}

#[test]
fn a_folder_is_merged_and_unrelated_files_are_passed_over() {
    let binding =
        r#"{"source": "amq.topic", "destination": "jobs", "destination_type": "queue", "routing_key": "job.#"}"#;
    let repository = Repository::of(&[
        ("services/jobs/queue.yml", &jobs()),
        ("shared/bindings.json", &format!(r#"{{"bindings": [{binding}]}}"#)),
        ("function.json", r#"{"bindings": [{"type": "httpTrigger", "name": "request"}]}"#),
        ("result.json", r#"{"format_version": 1, "queues": [{"name": "other"}]}"#),
        ("chart/templates/web.yaml", "{{- if .Values.web }}\nkind: Deployment\n{{- end }}"),
        ("network.tf", r#"resource "aws_vpc" "main" {}"#),
        (".old/queue.yaml", &resource("Queue", "old", "name: old")),
    ]);
    let summary = "No mistakes found in 1 queue and 1 binding.";
    repository.run(&["check", "."]).assert_prints(0, &[summary, r#""function.json", "result.json""#, "the 2 files"]);
    repository.run(&["check", "services", "shared/bindings.json", "services/jobs"]).assert_prints(0, &[summary]);
    repository.run(&["route", ".", "-e", "amq.topic", "-k", "job.x"]).assert_prints(0, &[r#"1 queue: "jobs""#]);

    repository.write("shared/broken.json", format!(r#"{{"bindings" [{binding}]}}"#));
    repository.run(&["check", "."]).assert_refuses("shared/broken.json: line 1, column 13: not valid JSON");
}

#[test]
fn manifests_are_read_however_they_were_saved() {
    let text = ["shared", "billing", "shipping"].map(|name| data(&format!("manifests/shop/main/{name}.yaml")));
    let text = text.map(|path| fs::read_to_string(path).unwrap()).join("---\n");
    let as_item = |document: &str| format!("- {}\n", document.trim_end().replace('\n', "\n  "));
    let repository = Repository::of(&[]);
    for variant in [
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("# {{{{ a note }}}}\n---\n---\n{}...\n", text.replace("---\n", "---\n\u{feff}")).into_bytes(),
        format!("kind: List\nitems:\n{}", String::from_iter(text.split("---\n").map(as_item))).into_bytes(),
    ] {
        // Without an extension, as in a pipe, only the contents show the format.
        repository.write("variant", variant);
        repository.run(&["diff", "variant", &data("manifests/shop/main")]).assert_prints(0, &["No differences"]);
    }
}

#[test]
fn other_formats_are_refused_by_name() {
    let helm = jobs().replace("  name: jobs", "  name: {{ .Release.Name }}");
    for (name, text, source, cause) in [
        ("main.tf", "", "main.tf", "main.tf: this is Terraform"),
        ("infra/main.tf", r#"resource "rabbitmq_queue" "jobs" {}"#, ".", "infra/main.tf: this is Terraform"),
        ("piped", r#"resource "rabbitmq_queue" "jobs" {}"#, "piped", "this is Terraform"),
        ("chart/Chart.yaml", "name: shop", "chart", "chart: this is a Helm chart"),
        ("chart/templates/queue.yaml", &helm, ".", "queue.yaml: line 4: this is a template of a Helm chart"),
        (
            "q.yaml",
            &resource("Queue", "q", "name: '${STAGE}.jobs'"),
            "q.yaml",
            "line 5: this is an unrendered template",
        ),
        ("q.yaml", &jobs().replace("---", "#@ end"), "q.yaml", "an unrendered template for ytt"),
        ("d.json.j2", r#"{"queues": [{"name": "{{ name }}"}]}"#, ".", "d.json.j2: this is an unrendered template"),
        ("d.json", "{\"queues\": [\n{% for q in queues %}", "d.json", "line 2: this is an unrendered template"),
        ("app.yaml", "apiVersion: v1\nkind: ConfigMap", "app.yaml", "found no RabbitMQ definitions"),
    ] {
        Repository::of(&[(name, text)]).run(&["check", source]).assert_refuses(cause);
    }
}

#[test]
fn a_faulty_manifest_is_refused_with_its_line() {
    let binding = |rest| resource("Binding", "b", &format!("source: amq.topic, destination: jobs, {rest}"));
    for (text, cause) in [
        (binding("routing_key: a"), r#"line 11: the operator has no field "routing_key"; did you mean "routingKey"?"#),
        (binding("routingKey: no"), r#"line 11: "routingKey" must be a string"#),
        (binding("destinationType: Queue"), r#"a.yaml:7: "destination_type" is "Queue""#),
        (resource("Queue", "q", "name: q, durable: 'true'"), r#""durable" must be true or false"#),
        (resource("Queue", "q", "durable: true"), r#"line 7: the resource has no "spec.name""#),
        (resource("queue", "q", "name: q"), r#"did you mean "Queue"?"#),
        (resource("SuperStream", "s", "name: s, partitions: 1000000000"), "must be from 1 to 1000"),
        (jobs().replace("rabbitmq.com", "rabbitmq.io"), r#"line 7: "apiVersion" must start with rabbitmq.com/"#),
        (jobs().replace("---\n", "") + &binding(""), r#"line 13: "kind" is given twice"#),
        (jobs().replace("kind: ", "kind:\u{a0}"), "Line 8 has a no-break space"),
        ("a: [".into(), "not valid YAML"),
    ] {
        Repository::of(&[("a.yaml", &(jobs() + &text))]).run(&["route", "a.yaml", "-e", ""]).assert_refuses(cause);
    }
}

#[test]
fn what_makes_the_cluster_differ_from_the_manifests_is_a_warning() {
    let repository = Repository::of(&[
        ("a.yaml", &(jobs() + &resource("Queue", "jobs", "name: mail, durable: true, exclusive: true"))),
        ("b.yaml", &resource("Queue", "far", "name: far, durable: true").replace("main", "other, type: quorum")),
        ("c.yaml", &resource("Queue", "c", "name: c, durable: true").replace("---", "arguments: {}")),
        ("d.yaml", &(resource("QueueBinding", "d", "source: d") + &resource("SchemaReplication", "d", "endpoints: d"))),
        ("kustomization.yaml", "resources: [a.yaml]\npatches: [{path: longer.yaml}]"),
    ]);
    let expected = [
        "patches-not-applied kustomization.yaml:1",
        "resource-named-twice a.yaml:7",
        "several-clusters b.yaml:1",
        "unknown-field a.yaml:11",
        "unknown-field b.yaml:5",
        "unknown-field c.yaml:6",
        "unknown-kind d.yaml:1",
    ];
    assert_eq!(repository.findings(&["."]), expected);
    assert_eq!(repository.run(&["graph", "."]).stderr.matches("warning:").count(), expected.len());
}

#[test]
fn a_vhost_need_not_be_declared_unless_another_is() {
    let repository = Repository::of(&[("a.yaml", &resource("Queue", "q", "name: q, vhost: shpo, durable: true"))]);
    assert_eq!(repository.findings(&["."]), [""; 0]);
    repository.write("b.yaml", resource("Vhost", "shop", "name: shop"));
    assert_eq!(repository.findings(&["."]), ["import-refused a.yaml:1"]);
}

#[test]
fn merging_hides_no_fault_of_a_single_file() {
    let repository = Repository::of(&[
        ("a.json", "{\"rabbit_version\": \"3.13.7\",\n\"queues\": [{\"name\": \"a\"},]}"),
        ("b.json", r#"{"rabbit_version": "4.2.5", "queues": [{"name": "b"}]}"#),
    ]);
    repository.run(&["check", "."]).assert_refuses("this is for RabbitMQ 4.2, and a.json for 3.13");
    assert_eq!(repository.findings(&[".", "--rabbitmq", "4.2"]), ["import-refused a.json:2"]);
}

#[test]
fn only_files_are_merged() {
    let file = File::of("{}");
    leveret(&["check", &file, "direct-1k"]).assert_refuses("only those can be merged");
    assert!(!leveret(&["check", &file, "amqp://ann:secret@localhost"]).stderr.contains("secret"));
}
