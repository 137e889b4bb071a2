//! A load keeps to its memory, or is refused at once.

use serde_json::{Value, json};

use crate::{Shop, counts};

#[test]
fn what_cannot_fit_is_refused_with_the_setting_to_change() {
    for (words, setting) in [
        ("run SHOP -z 1h -s 16M -x 100", "--size"),
        ("run fanout-1k -z 1h -x 1000 --memory 20M", "--publishers"),
        ("simulate SHOP -r 1G -z 1h", "lower the rate"),
    ] {
        assert!(Shop::new().text(words, 2).1.contains(setting), "{words}");
    }
}

#[test]
fn queues_hold_no_more_than_the_memory_allows() {
    let shop = Shop::with_queues(&[("work", json!({}))]);
    let result = shop.json("run SHOP -z 300ms -s 100k -x 8 --memory 20M --consumer-delay work=stalled", 0);
    assert!(matches!(counts(&result, ["queued"]), [1..=200]), "{result}");

    let (summary, _) = shop.text("simulate SHOP -r 1M -z 1h --memory 10M --consumer-count work=0", 1);
    assert!(summary.contains("that --memory allows"), "{summary}");
}

#[test]
fn a_loop_that_multiplies_is_stopped() {
    let back = json!({"x-dead-letter-exchange": "amq.fanout"});
    let names = ["a", "b", "c", "d", "e", "f"];
    let bindings = names.map(|name| json!({"source": "amq.fanout", "destination": name, "destination_type": "queue"}));
    let shop = Shop::with_queues(&[("a", json!({}))]);
    let queues = names.map(|name| json!({"name": name, "arguments": back}));
    shop.write("shop.json", &json!({"queues": queues, "bindings": bindings}).to_string());
    let rejects = names.map(|name| format!("--reject {name}=1")).join(" ");
    assert!(shop.json(&format!("simulate SHOP -C 1 --memory 10M {rejects}"), 1)["endless_loop"].is_string());
    assert_eq!(shop.json(&format!("run SHOP -C 1 --memory 10M {rejects}"), 1)["partial"], true);
}

#[test]
fn many_vhosts_share_their_threads() {
    let shop = Shop::new();
    let each = |entry: fn(String) -> Value| (0..2000).map(|vhost| entry(format!("v{vhost}"))).collect::<Vec<_>>();
    let (vhosts, queues) = (each(|name| json!({"name": name})), each(|vhost| json!({"vhost": vhost, "name": "q"})));
    shop.write("shop.json", &json!({"vhosts": vhosts, "queues": queues}).to_string());
    shop.write_messages(each(|vhost| json!({"vhost": vhost, "exchange": "", "routing_key": "q"})));

    let result = shop.json("run SHOP -C 4000", 0);
    assert_eq!(counts(&result, ["delivered", "workers", "consumers"]), [4000, 0, 16]);
    assert_eq!(result["per_queue"]["v0/q"]["received"], 2);
    assert!(shop.text("run SHOP --workers 1", 2).1.contains("--workers counts for each of the 2,000 vhosts"));
}
