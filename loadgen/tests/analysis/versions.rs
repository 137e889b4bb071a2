//! What every command does with a file's version, with its accounts and with the export of one vhost.

use serde_json::json;

use crate::{data, leveret, sketch};

#[test]
fn every_command_that_reads_a_topology_takes_a_version() {
    for command in ["run", "sweep", "simulate", "bench", "route", "check", "diff", "graph"] {
        leveret(&[command, "--help"]).assert_prints(0, &["--rabbitmq <VERSION>"]);
    }
}

#[test]
fn the_flag_overrides_the_files_version() {
    let file = data("mistakes/versions/313-leader-locator.json");
    let mentions_dead_letters = |flags: &[&str]| {
        let ran = leveret(&[&["route", &file, "-e", "", "-k", "jobs", "--reject", "jobs"], flags].concat());
        ran.stdout.contains(r#""dead""#)
    };
    assert!(!mentions_dead_letters(&[]));
    assert!(mentions_dead_letters(&["--rabbitmq", "4.1"]));
}

#[test]
fn every_command_that_plays_a_topology_warns_of_a_setting_that_is_not_modelled() {
    let file = data("mistakes/versions/43-delayed-retry.json");
    for command in [
        &["run", "-r", "100", "-z", "100ms"][..],
        &["simulate", "-r", "10", "-z", "1s"],
        &["sweep", "--rate", "100", "-z", "100ms"],
    ] {
        let ran = leveret(&[command, &[&file]].concat());
        let text = format!("{}{}", ran.stdout, ran.stderr);
        assert_eq!(text.matches(r#""x-delayed-retry-type""#).count(), 1, "{command:?}: {text}");
    }
}

#[test]
fn every_answer_about_a_quorum_queue_names_a_version_that_was_assumed() {
    let file = sketch().queue("q", json!({"x-queue-type": "quorum"})).file();
    for command in [&["check"][..], &["route", "-e=", "-k=q", "--explain"], &["route", "--queue=q"], &["diff", &file]] {
        for format in [&[][..], &["--json"]] {
            let says_so = |flags: &[&str]| {
                let ran = leveret(&[command, &[&file], format, flags].concat());
                ran.stdout.contains("RabbitMQ 4.3, as the source names no version")
            };
            assert!(says_so(&[]) && !says_so(&["--rabbitmq=4.3"]), "{command:?} {format:?}");
        }
    }
}

#[test]
fn route_and_graph_say_that_they_leave_shovels_out() {
    let file = data("mistakes/diff/shovel-added.json");
    for question in [&["-e=events", "-k=order.placed", "--explain"][..], &["--queue=audit"]] {
        for format in [&[][..], &["--json"]] {
            leveret(&[&["route", &file], question, format].concat()).assert_prints(0, &["the effect of shovel"]);
        }
    }
    assert!(leveret(&["graph", &file]).stderr.contains(r#"leaves out shovel "s""#));
}

#[test]
fn the_export_of_one_vhost_takes_the_samples_name() {
    let [file, sample] = ["export.json", "sample.jsonl"].map(|it| data(&format!("mistakes/versions/one-vhost-{it}")));
    leveret(&["route", &file, "--messages", &sample, "--json"]).assert_prints(0, &[r#"["q"]"#]);
    leveret(&["route", &file, "--vhost", "shop", "-e", "", "-k", "q", "--json"]).assert_prints(0, &[r#"["q"]"#]);
    leveret(&["simulate", &file, "--messages", &sample, "-r", "10", "-z", "1s"]).assert_prints(0, &[]);
    leveret(&["diff", &file, &file, "--messages", &sample]).assert_prints(0, &["No differences in 1 message"]);
}

#[test]
fn check_reports_on_accounts_and_ignored_fields() {
    let sample = |name| data(&format!("mistakes/import/{name}.json"));
    leveret(&["check", &sample("user-exists-on-broker")]).assert_prints(1, &["--existing-user"]);
    leveret(&["check", &sample("user-exists-on-broker"), "--existing-user", "operator"]).assert_prints(0, &[]);
    leveret(&["check", &sample("boot-no-vhost"), "--strict"]).assert_prints(1, &["missing-at-boot"]);
    leveret(&["check", &sample("misspelt-vhost-field"), "--strict"]).assert_prints(1, &["ignored-field"]);
    let ran = leveret(&["check", &sample("password-hash-placeholder")]);
    ran.assert_prints(1, &["base64"]);
    assert!(!format!("{}{}", ran.stdout, ran.stderr).contains("change_me"));
}

#[test]
fn check_says_which_version_stands_in_for_an_unknown_one() {
    let file = |release: &str| crate::File::of(json!({"rabbit_version": release, "queues": [{"name": "q"}]}));
    for (release, nearest) in [("3.8.9", "3.13"), ("5.1.0", "4.3")] {
        let says = format!("Assumed: RabbitMQ {nearest}, as the nearest to the source's version \"{release}\"");
        leveret(&["check", &file(release)]).assert_prints(0, &[&says]);
        assert!(!leveret(&["check", &file(release), "--rabbitmq", nearest]).stdout.contains("Assumed"));
    }
    assert!(!leveret(&["check", &file("4.1.3")]).stdout.contains("Assumed"));
}
