//! `run` and `bench` with several sources or `--repeat`, and `compare` on what they save.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use serde_json::{Value, json};

use crate::{Shop, number};

const QUICK_BENCH: &str = "--passes 1 --pass-time 1us";

/// `slow.toml` and `quick.toml` play the shop, with a consumer that needs 20 ms for a message or none at all.
fn two_designs() -> Shop {
    let shop = Shop::new();
    let scenario = "topology = 'shop.json'\nmessages = 'seen.jsonl'\n";
    shop.write("quick.toml", scenario);
    shop.write("slow.toml", &format!("{scenario}[[queue]]\nname = 'audit'\ndelay = '20ms'\n"));
    shop
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

#[test]
fn each_source_has_the_median_and_spread_of_its_own_rounds() {
    for (words, figure) in [
        ("run -C 40", "/messages_per_second"),
        ("run -C 40 -r 10k", "/latency_ns/p50"),
        (&format!("bench {QUICK_BENCH}"), "/ns_per_message"),
    ] {
        let result = two_designs().json(&format!("{words} shop.json quick.toml --repeat 3 --messages seen.jsonl"), 0);
        assert_eq!(result["figure"], figure[1..].replace('/', "."));
        assert!(result["rounds"] == 3 && result["partial"] == false && result["verdict"].is_string(), "{result}");
        for (entry, source) in items(&result["results"]).iter().zip(["shop.json", "quick.toml"]) {
            let runs = items(&entry["runs"]);
            assert!(entry["source"] == source && runs.iter().all(|run| run["source"] == source), "{entry}");
            let mut samples: Vec<_> = runs.iter().map(|run| number(run.pointer(figure).unwrap())).collect();
            assert_eq!(entry["samples"], json!(samples));
            samples.sort_by(f64::total_cmp);
            assert_eq!([&entry["spread"]["min"], &entry["median"], &entry["spread"]["max"]].map(number)[..], samples);
        }
    }
}

#[test]
fn a_design_that_is_held_up_is_found_in_the_terminal_the_json_and_the_page() {
    let shop = two_designs();
    let words = "run slow.toml quick.toml -C 20";
    let result = shop.json(words, 0);
    assert!(result["rounds"] == 16 && result["fastest"] == 1, "{}", result["verdict"]);
    assert!(number(&result["results"][1]["relative_speed"]["low"]) > 1.0);

    let (summary, _) = shop.text(&format!("{words} --html report.html"), 0);
    for shown in [summary, shop.read("report.html")] {
        for part in ["quick.toml is ", " ± ", " times faster than slow.toml", "Middle half", "do not predict"] {
            assert!(shown.contains(part), "no {part:?} in {shown}");
        }
    }
}

#[test]
fn too_few_rounds_are_inconclusive_and_a_source_may_meet_itself() {
    let shop = Shop::new();
    let (summary, _) = shop.text(&format!("bench shop.json shop.json --repeat 2 {QUICK_BENCH}"), 0);
    for part in ["shop.json (1)", "shop.json (2)", "inconclusive: it takes at least 3 rounds"] {
        assert!(summary.contains(part), "no {part:?} in {summary}");
    }
    assert!(shop.page(&format!("bench SHOP {QUICK_BENCH}"), 0).contains("Time to route"));
}

#[test]
fn a_source_that_is_a_url_is_named_without_its_password() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (shop, address) = (Shop::new(), listener.local_addr().unwrap());
    let definitions = shop.read("shop.json");
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}", definitions.len());
            write!(client, "{head}\r\n\r\n{definitions}").unwrap();
        }
    });
    for command in ["run -C 10", &format!("bench {QUICK_BENCH}")] {
        let words = format!("{command} shop.json http://ann:hunter2@{address} --repeat 3 --json --html report.html");
        let (out, err) = shop.text(&words, 0);
        let shown = [out, err, shop.read("report.html")].concat();
        assert!(shown.contains(&address.to_string()) && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn sources_that_do_different_work_get_a_warning() {
    let result = Shop::new().json("run fanout-16 shop.json -C 40 --repeat 1", 0);
    assert!(result["warnings"][0].as_str().unwrap().contains("16.00 in fanout-16"), "{result}");
}

#[test]
fn a_limit_that_a_round_misses_or_a_run_that_ends_early_fails_the_whole() {
    let shop = two_designs();
    let result = shop.json("run quick.toml -C 40 --repeat 2 --max-p99 1ns --hgrm all.hgrm", 1);
    assert!(items(&result["failures"]).len() == 1 && result["rounds"] == 2, "{result}");
    assert!(shop.read("all.hgrm").contains("Total count    =          100]"));

    let stuck = "run quick.toml slow.toml -C 1M --consumer-delay audit=stalled --queue-capacity 10 --html report.html";
    let result = shop.json(stuck, 1);
    assert!(result["partial"] == true && result["rounds"] == 0 && result["fastest"].is_null(), "{result}");
    assert!(shop.read("report.html").contains("ended short of its count"));
}

#[test]
fn what_cannot_be_compared_is_refused_before_any_run() {
    let shop = two_designs();
    shop.write("paced.toml", "topology = 'shop.json'\n[load]\nrate = 100\n");
    for (words, cause) in [
        ("quick.toml absent.json", "absent.json"),
        ("quick.toml paced.toml", "give all a --rate"),
        ("quick.toml --repeat 0", "--repeat"),
        ("quick.toml slow.toml --hgrm out", "only one source"),
        ("quick.toml slow.toml --html slow.toml", "already reads or writes"),
        ("shop.json shop.json --messages -", "not a pipe"),
        ("- -", "only one of the sources"),
        ("shop.json fanout-16 --consumer-delay audit=1ms", "fanout-16"),
        (&"shop.json ".repeat(17), "the limit is 16"),
    ] {
        let (out, error) = shop.text(&format!("run {words} -z 1h"), 2);
        assert!(out.is_empty() && error.contains(cause), "{words}: {error}");
    }
}

#[test]
fn saved_rounds_compare_with_one_another_and_with_a_single_run() {
    let shop = Shop::new();
    for words in ["run SHOP -C 40", &format!("bench SHOP {QUICK_BENCH}")] {
        for (file, more) in [("one.json", ""), ("three.json", "--repeat 3"), ("pair.json", "shop.json --repeat 3")] {
            shop.write(file, &shop.json(&format!("{words} {more}"), 0).to_string());
        }
        let same = shop.json("compare three.json three.json", 0);
        assert!(same["single_runs"] == false && same["ratios"]["bindings"] == 1.0, "{same}");
        assert_eq!(shop.json("compare pair.json pair.json", 0)["ratios"]["results[1].bindings"], 1.0);
        assert_eq!(shop.json("compare one.json three.json --threshold 1e9%", 0)["rounds"], json!([1, 3]));
        assert!(shop.text("compare three.json pair.json", 2).1.contains("1 source and pair.json 2 sources"));
    }
}
