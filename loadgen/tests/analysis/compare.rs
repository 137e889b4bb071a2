use serde_json::{Value, json};

use crate::{File, Ran, leveret, shop};

fn run_result() -> Value {
    json!({
        "format_version": 1, "machine": {"cpu": "Some CPU", "cores": 2}, "source": "direct-1k", "rate": 1000.0,
        "messages_per_second": 1000.0, "deliveries_per_second": 2000.0, "lost": 0, "rate_held": true,
        "expected": 10_000, "dropped": 0,
        "latency_ns": {"p50": 100, "p99": 400, "p999": 900, "max": 5000, "saturated": false},
    })
}

fn with(mut result: Value, pointer: &str, value: impl Into<Value>) -> Value {
    *result.pointer_mut(pointer).unwrap() = value.into();
    result
}

fn compare(a: &Value, b: &Value, flags: &[&str]) -> Ran {
    leveret(&[&["compare", &File::of(a), &File::of(b)], flags].concat())
}

#[test]
fn only_a_move_the_wrong_way_past_the_threshold_fails() {
    for (pointer, value, status) in [
        ("/messages_per_second", 850, 1),
        ("/messages_per_second", 950, 0),
        ("/messages_per_second", 5000, 0),
        ("/latency_ns/p99", 460, 1),
        ("/latency_ns/p99", 430, 0),
        ("/latency_ns/p99", 40, 0),
        ("/latency_ns/max", 500_000, 0),
        ("/lost", 1, 1),
    ] {
        let ran = compare(&run_result(), &with(run_result(), pointer, value), &["--threshold", "10%"]);
        assert_eq!((ran.status, &*ran.stderr), (status, ""), "{pointer} {value}: {}", ran.stdout);
    }
    let slower = with(run_result(), "/messages_per_second", 850);
    compare(&run_result(), &slower, &["--threshold", "20%"]).assert_prints(0, &["No regression past 20%", "0.85"]);

    let report = compare(&run_result(), &with(slower, "/latency_ns/p50", 50), &["--json", "--threshold", "10%"]).json();
    assert_eq!(
        (&report["ratios"]["messages_per_second"], &report["ratios"]["latency_ns.p50"]),
        (&json!(0.85), &json!(0.5))
    );
    assert_eq!(report["regressions"], json!(["messages_per_second"]));
}

#[test]
fn single_runs_say_so_and_regress_only_by_a_wide_margin() {
    for (pointer, value, status, verdict) in [
        ("/messages_per_second", 950, 0, "No regression"),
        ("/messages_per_second", 700, 0, "Inconclusive: 1 figure"),
        ("/messages_per_second", 500, 1, "1 regression"),
        ("/latency_ns/p50", 200, 0, "Inconclusive: 1 figure"),
        ("/latency_ns/p50", 1000, 1, "1 regression"),
        ("/latency_ns/p99", 2000, 0, "Inconclusive: 1 figure"),
        ("/latency_ns/p99", 4000, 1, "1 regression"),
        ("/lost", 1, 1, "1 regression"),
    ] {
        let ran = compare(&run_result(), &with(run_result(), pointer, value), &[]);
        ran.assert_prints(status, &[verdict, "Single runs have no spread", "--repeat"]);
        assert_eq!(ran.stderr.contains("noise could explain"), verdict.starts_with("Inconclusive"), "{ran:?}");
    }
}

/// What `--repeat` saves, with these values in its rounds.
fn rounds(pointer: &str, values: &[u64]) -> Value {
    let runs: Vec<_> = values.iter().map(|&value| with(run_result(), pointer, value)).collect();
    json!({"format_version": 1, "results": [{"runs": runs}]})
}

#[test]
fn rounds_regress_only_as_far_as_their_spread_supports() {
    const RATE: &str = "/messages_per_second";
    let steady = rounds(RATE, &[1000, 1010, 990, 1005, 995]);
    for (b, status, listed_under) in [
        (rounds(RATE, &[800, 810, 790, 805, 100]), 1, "regressions"),
        (rounds(RATE, &[800, 1100, 500, 1000, 600]), 0, "inconclusive"),
        (rounds("/lost", &[0, 0, 1, 0, 0]), 1, "regressions"),
    ] {
        let ran = compare(&steady, &b, &["--json"]);
        let report = ran.json();
        assert_eq!((ran.status, report[listed_under].as_array().unwrap().len()), (status, 1), "{report}");
        assert!(report["single_runs"] == false && report["intervals"]["messages_per_second"]["low"].is_number());
    }

    // A single run that lies among the baseline's rounds is no regression at any threshold.
    let (unsteady, single) = (rounds(RATE, &[700, 1000, 1300]), with(run_result(), RATE, 750));
    compare(&unsteady, &single, &["--threshold", "1%"]).assert_prints(0, &["Inconclusive", "Single runs"]);
    compare(&steady, &rounds(RATE, &[]), &[]).assert_refuses("no finished round");
}

#[test]
fn a_greater_share_of_dropped_copies_is_a_regression_at_a_fixed_rate() {
    let dropping = |dropped: u64, expected: u64| with(with(run_result(), "/dropped", dropped), "/expected", expected);
    for (a, b, status) in [
        (dropping(0, 10_000), dropping(300, 10_000), 1),
        (dropping(100, 10_000), dropping(300, 10_000), 1),
        (dropping(100, 10_000), dropping(300, 30_000), 0),
        (dropping(100, 10_000), dropping(0, 10_000), 0),
        (dropping(0, 10_000), with(dropping(300, 10_000), "/latency_ns/saturated", true), 0),
    ] {
        assert_eq!(compare(&a, &b, &[]).status, status, "{a} against {b}");
    }
}

#[test]
fn latency_flat_out_is_shown_and_not_judged() {
    let flat_out = with(run_result(), "/latency_ns/saturated", true);
    compare(&flat_out, &with(flat_out.clone(), "/latency_ns/p99", 4000), &[]).assert_prints(0, &["queueing flat out"]);
}

#[test]
fn another_machine_or_workload_is_a_warning() {
    for (pointer, warning) in [("/machine/cpu", "machines differ"), ("/source", "workloads differ")] {
        let ran = compare(&run_result(), &with(run_result(), pointer, "other"), &["--json"]);
        assert!(ran.status == 0 && ran.stderr.contains(warning) && ran.stderr.contains("\"other\""), "{ran:?}");
        assert_eq!(ran.json()["warnings"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_sweep_that_sustains_no_rate_any_more_has_regressed() {
    let sweep = |rate: Value| json!({"format_version": 1, "points": [], "max_sustained_rate": rate});
    compare(&sweep(json!(5000)), &sweep(Value::Null), &[]).assert_prints(1, &["none", "regression"]);
    compare(&sweep(Value::Null), &sweep(json!(5000)), &[]).assert_prints(0, &["better"]);
}

#[test]
fn what_is_not_a_comparable_result_is_refused() {
    compare(&run_result(), &with(run_result(), "/format_version", 99), &[]).assert_refuses("format version 99");
    compare(&run_result(), &json!([1]), &[]).assert_refuses("no \"format_version\"");
    compare(&run_result(), &json!({"format_version": 1, "ns_per_message": 5}), &[]).assert_refuses("two of a kind");
    leveret(&["compare", &shop(), &shop()]).assert_refuses("leveret diff");
    leveret(&["compare", &File::of("{"), &shop()]).assert_refuses("line 1");
    leveret(&["compare", "absent.json", &shop()]).assert_refuses("absent.json");
}

#[test]
fn what_the_commands_print_compares() {
    for (command, figure, worse) in [
        (&["run", "-C", "2000", "--warmup", "0s"][..], "/messages_per_second", json!(0.001)),
        (&["bench", "--passes", "1", "--pass-time", "1ms"], "/ns_per_message", json!(1e12)),
        (&["sweep", "--values", "500", "-C", "20", "--warmup", "0s"], "/points/0/messages_per_second", json!(0.001)),
    ] {
        let result = leveret(&[command, &[&shop(), "--json"]].concat()).json();
        let same = compare(&result, &result, &["--json"]);
        assert_eq!((same.status, &*same.stderr), (0, ""));
        assert!(same.json()["ratios"].as_object().unwrap().values().all(|ratio| *ratio == 1.0));
        compare(&result, &with(result.clone(), figure, worse), &[]).assert_prints(1, &["1 regression"]);
    }
}
