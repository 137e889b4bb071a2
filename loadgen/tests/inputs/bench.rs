use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::data;

#[test]
fn bench_counts_the_copies_that_rabbitmq_delivered() {
    for (case, threads) in [("definitions/shop", "1"), ("conformance/vhosts", "2"), ("conformance/cc-bcc", "1")] {
        let output = Command::new(env!("CARGO_BIN_EXE_leveret"))
            .current_dir(data(case))
            .args(["bench", "definitions.json", "--messages", "messages.jsonl", "--json", "--threads", threads])
            .args(["--passes", "2", "--pass-time", "1us"])
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let result: Value = serde_json::from_slice(&output.stdout).unwrap();

        let expected = fs::read_to_string(data(case).join("expected.jsonl")).unwrap();
        let answers = expected.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let copies: Vec<_> = answers.filter_map(|answer| Some(answer["queues"].as_array()?.len())).collect();
        assert_eq!(result["messages"], copies.len(), "{case}");
        assert_eq!(result["deliveries_per_message"], copies.iter().sum::<usize>() as f64 / copies.len() as f64);
        for field in ["ns_per_message", "ns_per_message_batched", "bind_ns", "bytes_per_binding", "load_seconds"] {
            assert!(result[field].as_f64().unwrap() > 0.0, "{case}: {field}");
        }
    }
}
