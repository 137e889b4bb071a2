//! A run that is stopped, interrupted or watched from outside.

#![cfg(target_os = "linux")]

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::Value;

use crate::{Shop, checked, number};

fn start(shop: &Shop, words: &str) -> Child {
    shop.command(words).arg("--json").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Starts `leveret`, and returns once it has a publisher's thread.
pub fn running(shop: &Shop, words: &str) -> Child {
    let mut child = start(shop, words);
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

/// Twelve full queues that dead-letter to each other, where RabbitMQ's rules let one message make 12! dead letters.
const MESH: &str = "dead-letter-mesh.json --consumer-count *=0 --memory 200M";

/// The most memory that a process has had so far, or `None` once the process has ended.
fn peak_kilobytes(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
}

/// The time that a running process has spent in its own code.
fn hundredths_of_cpu_time(child: &mut Child) -> u64 {
    assert!(child.try_wait().unwrap().is_none(), "the process has ended");
    let stat = fs::read_to_string(format!("/proc/{}/stat", child.id())).unwrap();
    stat.split_whitespace().nth(13).unwrap().parse().unwrap()
}

#[test]
fn a_mesh_of_dead_letters_keeps_to_the_memory() {
    let shop = Shop::copy_of("tests/data/simulate");
    for command in ["simulate", "run"] {
        let child = start(&shop, &format!("{command} {MESH} -C 20"));
        let pid = child.id();
        let waiting = thread::spawn(move || result(child, 0));
        let mut peak = 0;
        while let Some(so_far) = peak_kilobytes(pid) {
            peak = so_far;
            thread::sleep(Duration::from_millis(5));
        }
        assert!((1..200_000).contains(&peak), "{command} took {peak} kB");
        let result = waiting.join().unwrap();
        assert!(result["partial"] == false && number(&result["dropped"]) > 10_000.0, "{result}");
        assert!(result["assumptions"].to_string().contains("chain reaction of dead letters is cut off"), "{result}");
    }
}

#[test]
fn ctrl_c_ends_a_mesh_of_dead_letters() {
    let shop = Shop::copy_of("tests/data/simulate");
    for command in ["simulate", "run"] {
        let mut child = start(&shop, &format!("{command} {MESH} -z 1h"));
        // Setting up takes a small part of this, so the signal comes in the middle of a chain reaction.
        while hundredths_of_cpu_time(&mut child) < 100 {
            thread::sleep(Duration::from_millis(5));
        }
        signal(&child, "INT");
        assert_eq!(result(child, 130)["partial"], true);
    }
}
