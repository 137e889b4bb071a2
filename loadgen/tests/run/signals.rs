//! A run that is stopped or interrupted.

#![cfg(target_os = "linux")]

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::Value;

use crate::{Shop, checked, number};

/// Starts `leveret`, and returns once it has a publisher's thread.
pub fn running(shop: &Shop, words: &str) -> Child {
    let mut child = shop.command(words).arg("--json").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    let is_publisher = |task: fs::DirEntry| fs::read(task.path().join("comm")).is_ok_and(|name| name == b"publisher\n");
    while !fs::read_dir(format!("/proc/{}/task", child.id())).unwrap().flatten().any(is_publisher) {
        assert!(child.try_wait().unwrap().is_none() && Instant::now() < deadline, "the run never began");
        thread::sleep(Duration::from_millis(1));
    }
    child
}

pub fn signal(child: &Child, name: &str) {
    let kill = format!("kill -{name} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

pub fn result(child: Child, status: i32) -> Value {
    serde_json::from_str(&checked(child.wait_with_output().unwrap(), status).0).unwrap()
}

#[test]
fn stopping_the_process_shows_in_p99() {
    let shop = Shop::new();
    let child = running(&shop, "run SHOP --rate 5000 --count 10000");
    signal(&child, "STOP");
    thread::sleep(Duration::from_millis(500));
    signal(&child, "CONT");

    let result = result(child, 0);
    assert_eq!(result["published"], 10_000);
    assert!(number(&result["latency_ns"]["p99"]) > 400e6, "{}", result["latency_ns"]["p99"]);
}

#[test]
fn consumers_that_were_kept_from_their_work_are_reported() {
    let shop = Shop::new();
    let child = running(&shop, "run SHOP -r 400 -C 400 --consumer-count audit=2 --consumer-delay audit=10ms");
    signal(&child, "STOP");
    thread::sleep(Duration::from_millis(500));
    signal(&child, "CONT");

    let result = result(child, 0);
    assert!(result["warnings"].to_string().contains("of their time to a slow machine"), "{result}");
}

#[test]
fn ctrl_c_leaves_out_the_round_that_it_cut_short() {
    let shop = Shop::new();
    let child = running(&shop, "run shop.json shop.json -z 5m");
    signal(&child, "INT");
    let result = result(child, 130);
    assert!(result["partial"] == true && result["rounds"] == 0 && result["fastest"].is_null(), "{result}");
}

#[test]
fn ctrl_c_still_reports() {
    let shop = Shop::new();
    for words in ["run SHOP -z 5m", "run SHOP -C 1G --consumer-delay audit=1s", "sweep SHOP -z 5m"] {
        let child = running(&shop, words);
        signal(&child, "INT");
        let result = result(child, 130);
        assert_eq!(result["partial"], true);
        assert_eq!(result["delivered"], result["expected"]);
        assert!(result["warnings"].to_string().contains("interrupted"), "{result}");
    }
}
