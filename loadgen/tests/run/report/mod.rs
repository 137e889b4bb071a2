//! `--html`. The tests that open a report in Chromium are ignored by default; `CHROMIUM` may name the program.

use std::process::Command;
use std::{env, fs};

use maud::{PreEscaped, html};
use serde_json::{Value, json};

use crate::{Shop, checked, number};

const HOSTILE: &str = "<img src=x onerror=a>\"";

/// Markup and a terminal escape wherever a user's text can go.
fn hostile_report() -> String {
    let (shop, exchange) = (Shop::new(), "</title></svg><script>a</script>\u{1b}[2J");
    let binding = |key: String| {
        json!({
            "source": exchange, "destination": HOSTILE, "destination_type": "queue", "routing_key": key,
        })
    };
    let definitions = json!({
        "exchanges": [{"name": exchange, "type": "direct"}],
        "queues": [{"name": HOSTILE}],
        "bindings": [binding(HOSTILE.into()), binding(format!("{HOSTILE}.*"))],
    });
    shop.write("<img>.json", &definitions.to_string());
    shop.write_messages([HOSTILE, exchange].map(|key| json!({"exchange": exchange, "routing_key": key})));
    shop.page("run <img>.json --messages seen.jsonl -C 100", 0)
}

#[test]
fn edges_carry_the_messages_that_took_them() {
    let page = Shop::new().page("run SHOP -C 4000", 0);
    for text in [
        "4,000 published to orders",
        "orders → audit\n3,000 messages by 1 binding\norder.#",
        "orders → europe\n2,000 messages",
        "orders → asia\n0 messages",
        "4,000 in, 1,000 unmatched",
        "Every copy accounted for",
        "do not predict a broker",
    ] {
        assert!(page.contains(text), "no {text:?} in {page}");
    }
}

#[test]
fn the_drawing_shows_keys_types_and_dead_letters() {
    let page = Shop::from_case("definitions/shop").page("run SHOP -C 100", 0);
    for text in [">order.eu.#</text>", ">classic · max 100,000</text>", "orders.eu → shop.dlx\ndead letters\nas orders"]
    {
        assert!(page.contains(text), "no {text:?} in {page}");
    }
}

#[test]
fn names_stay_text() {
    let page = hostile_report();
    assert!(page.contains("&lt;img src=x onerror=a&gt;&quot;"));
    assert!(["<img", "<script", "\u{1b}"].iter().all(|active| !page.contains(active)), "{page}");
}

#[test]
fn a_simulation_charts_each_queue_that_backs_up_and_keeps_its_name_text() {
    let shop = Shop::with_queues(&[(HOSTILE, json!({})), ("idle", json!({}))]);
    shop.write("load.toml", &format!("topology = 'shop.json'\n[[queue]]\nname = '{HOSTILE}'\ndelay = '1s'"));
    let page = shop.page("simulate load.toml --messages seen.jsonl -r 10 -z 10s", 0);
    assert!(page.contains("1 queue short of consumers") && page.contains("Peak of 90, empty 89.1 s later"), "{page}");
    assert!(page.matches("<figure").count() == 1 && !page.contains("<img"));
}

#[test]
fn only_queues_that_backed_up_are_charted() {
    // Each burst of two leaves one message waiting for a millisecond in `europe`.
    let words = "simulate SHOP -r 1000 -z 10s --consumer-delay audit=10ms --consumer-delay europe=1500us";
    let shop = Shop::new();
    assert_eq!(shop.json(words, 0)["per_queue"]["europe"]["peak_depth"], 1);
    let page = shop.page(words, 0);
    assert!(page.contains("<h2>audit</h2>") && !page.contains("<h2>europe</h2>"), "{page}");
}

#[test]
fn the_rate_that_was_asked_for_is_drawn_phase_by_phase() {
    let shop = Shop::new();
    // On an axis up to 400, the rates of 100 and 400 lie at three quarters of the height and at the top.
    let page = shop.page("simulate SHOP --phase 100:1s --phase 400:3s", 0);
    assert!(page.contains("<polyline points=\"0.0,75.0 25.0,75.0 25.0,0.0 100.0,0.0 \">"), "{page}");

    let page = shop.page("run SHOP --phase 100:100ms --phase 0:100ms --phase 400:1h -C 50", 0);
    let (_, line) = page.split_once("<svg class=\"reference\"").unwrap();
    let corners = line.split_once("points=\"").unwrap().1.split_once('"').unwrap().0.split_whitespace();
    let depths: Vec<f64> = corners.map(|corner| corner.split_once(',').unwrap().1.parse().unwrap()).collect();
    assert!(matches!(depths[..], [low, _, 100.0, 100.0, high, _] if high < low), "{depths:?}");
    assert!(!shop.page("run SHOP -C 50", 0).contains("asked for"));
}

#[test]
fn a_large_topology_is_abridged() {
    let shop = Shop::new();
    let names = |prefix: &str, count: usize| (0..count).map(|n| format!("{prefix}{n}")).collect::<Vec<_>>();
    let (exchanges, queues) = (names("x", 200), names("q", 5000));
    let bindings = (0..100_000).map(|n| {
        let (source, queue) = (&exchanges[n / 500], &queues[n % 5000]);
        // Each of these is a finding.
        json!({"source": source, "destination": queue, "destination_type": "queue", "routing_key": format!("k{n}.*")})
    });
    let definitions = json!({
        "exchanges": exchanges.iter().map(|name| json!({"name": name, "type": "direct"})).collect::<Value>(),
        "queues": queues.iter().map(|name| json!({"name": name})).collect::<Value>(),
        "bindings": bindings.collect::<Value>(),
    });
    shop.write("large.json", &definitions.to_string());
    let page = shop.page("run large.json -C 2000", 0);
    assert!(
        page.contains("184 more exchanges") && page.contains("more queues") && page.contains("of 100,000 mistakes")
    );
    assert!(page.matches("class=\"name\"").count() < 60 && page.matches("<path").count() < 250);
}

#[test]
fn a_failed_run_still_writes_its_page_and_a_bad_path_fails_first() {
    let shop = Shop::new();
    assert!(shop.page("run SHOP -C 100 --max-p99 1ns", 1).contains("above the limit of 1 ns"));
    for command in ["run", "sweep"] {
        assert!(shop.text(&format!("{command} SHOP -z 5m --html absent/report.html"), 2).1.contains("cannot write"));
    }
}

/// What `probe.js` finds in `page`, in a window this wide.
fn view(page: &str, width: u32, dark: bool) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let harness = html! {
        meta charset="utf-8";
        script { (PreEscaped(include_str!("probe.js"))) }
        iframe srcdoc=(page) width=(width) height="900" {}
    };
    fs::write(folder.path().join("harness.html"), harness.into_string()).unwrap();
    let output = Command::new(env::var("CHROMIUM").unwrap_or("chromium".into()))
        // Its sandbox does not start as root, which is how containers run tests.
        .args(["--headless", "--no-sandbox", "--dump-dom", "--host-resolver-rules=MAP * ~NOTFOUND"])
        .arg(format!("--blink-settings=preferredColorScheme={}", u8::from(!dark)))
        .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
        .arg(folder.path().join("harness.html"))
        .output();
    let document = checked(output.expect("Chromium should be installed"), 0).0;
    let bytes = document.rsplit_once("<body>").unwrap().1.split([' ', '<']).map_while(|byte| byte.parse().ok());
    serde_json::from_slice(&bytes.collect::<Vec<u8>>()).unwrap()
}

#[track_caller]
fn assert_readable(seen: &Value, charts: usize) {
    for fault in ["sidewaysScroll", "brokenLinks", "active"] {
        assert_eq!(seen[fault], 0, "{fault} in {seen}");
    }
    assert_eq!(seen["collisions"], json!([]));
    let lines = seen["lines"].as_array().unwrap();
    assert!(lines.len() == charts && lines.iter().all(|width| number(width) > 50.0), "{seen}");
    assert!(number(&seen["smallestName"]) >= 10.0, "{seen}");
    assert!((number(&seen["ink"]) - number(&seen["background"])).abs() > 150.0, "{seen}");
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_shows_the_shop_wide_and_narrow_in_light_and_dark() {
    let page = Shop::from_case("definitions/shop").page("run SHOP -r 2000 -z 1s", 0);
    for (width, dark) in [(1280, false), (360, true)] {
        let seen = view(&page, width, dark);
        assert_readable(&seen, 3);
        assert_eq!(number(&seen["background"]) < 128.0, dark);
        assert!(seen["names"].as_array().unwrap().len() >= 12 + 40 && number(&seen["marks"]) >= 11.0, "{seen}");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_shows_a_sweep() {
    assert_readable(&view(&Shop::new().page("sweep SHOP --values 200,2000 -z 300ms", 0), 360, false), 1);
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_shows_sources_that_took_turns_and_keeps_their_names_text() {
    let shop = Shop::new();
    shop.write("<img>.json", &shop.read("shop.json"));
    let page = shop.page("run SHOP <img>.json -C 100 --repeat 4", 0);
    for width in [1280, 360] {
        assert_readable(&view(&page, width, false), 1);
    }
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_shows_a_simulation() {
    let page = Shop::copy_of("scenarios").page("simulate peak.toml --phase 500:20s --phase 100:4m", 0);
    for width in [1280, 360] {
        assert_readable(&view(&page, width, false), 3);
    }
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_runs_no_markup_from_names() {
    let seen = view(&hostile_report(), 360, false);
    assert!(seen["active"] == 0 && seen["sidewaysScroll"] == 0, "{seen}");
    assert!(
        seen["names"].as_array().unwrap().iter().any(|name| name.as_str().unwrap().starts_with("<img src=x")),
        "{seen}"
    );
}
